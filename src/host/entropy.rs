//! Sources of the randomness that a guest is given.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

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

/// A stream that follows from a seed. It is no secret.
pub struct SeededEntropy {
    pub seed: u64,
    /// How many words have been used, by all who share the stream.
    pub drawn: Arc<AtomicU64>,
}

impl Entropy for SeededEntropy {
    fn fill(&mut self, bytes: &mut [u8]) -> usize {
        for piece in bytes.chunks_mut(8) {
            let word = random_word(self.seed, self.drawn.fetch_add(1, Relaxed));
            piece.copy_from_slice(&word.to_le_bytes()[..piece.len()]);
        }
        bytes.len()
    }
}

/// A word of a seed's stream, by SplitMix64. Recordings rely on these values, so no library chooses them.
pub fn random_word(seed: u64, index: u64) -> u64 {
    let mix = |mut word: u64| {
        word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        word ^ word >> 31
    };
    mix(mix(seed).wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seed_zero_gives_the_stream_of_splitmix64() {
        let mut bytes = [0; 9];
        SeededEntropy { seed: 0, drawn: Arc::default() }.fill(&mut bytes);
        assert_eq!(bytes[..8], 0xe220_a839_7b1d_cdaf_u64.to_le_bytes());
        assert_eq!(bytes[8], random_word(0, 1) as u8);
        assert_ne!(random_word(1, 0), random_word(0, 0));
    }
}
