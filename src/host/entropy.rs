//! Sources of the randomness that a guest is given.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::rand::{GetRandomFlags, getrandom};

pub trait Entropy: Send {
    /// Fills a prefix of `bytes` without waiting, and returns its length. It is 0 if the source has run dry.
    fn fill(&mut self, bytes: &mut [u8]) -> usize;
}

/// The host kernel's generator.
pub struct HostEntropy;

impl Entropy for HostEntropy {
    fn fill(&mut self, bytes: &mut [u8]) -> usize {
        rustix::io::retry_on_intr(|| getrandom(&mut *bytes, GetRandomFlags::empty())).unwrap_or(0)
    }
}

/// The contents of a file or device, in order.
pub struct FileEntropy(File);

impl FileEntropy {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::from(rustix::fs::open(path, OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?);
        if file.metadata()?.is_dir() { Err(io::ErrorKind::IsADirectory.into()) } else { Ok(Self(file)) }
    }
}

impl Entropy for FileEntropy {
    fn fill(&mut self, bytes: &mut [u8]) -> usize {
        self.0.read(bytes).unwrap_or(0)
    }
}
