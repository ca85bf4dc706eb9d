//! Disk images. A device sees a [`Storage`]; [`Disk`] is the one that host files stand behind.

mod chain;
mod disk;
mod failure;
mod file;
mod format;
mod lock;
mod overlay;
mod qcow2;
mod raw;
#[cfg(test)]
mod tests;

use std::io;
use std::ops::Range;
use std::path::PathBuf;

pub use disk::{Cache, Disk, DiskOptions, OpenError};
pub use failure::{ErrorPolicy, OnError, TRY_AGAIN};
pub use format::Format;
pub use qcow2::{NEW_CLUSTER_SIZE, create_qcow2};
use serde::{Deserialize, Serialize};

pub use crate::host::buffer::Buffer;
use crate::state::Stateful;

pub const SECTOR_SIZE: u64 = 512;

/// What never changes about a disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Properties {
    /// In bytes: a whole number of sectors.
    pub size: u64,
    pub read_only: bool,
    /// Whether the device should start with its write cache off, and so flush after each write.
    pub write_through: bool,
}

/// All that a device knows of a disk. Offsets and lengths are in bytes, and cover whole sectors inside the disk.
///
/// After a failed call, or a crash before the next flush, each sector that the call covered holds its old contents
/// or its new ones. A call that fails with [`TRY_AGAIN`] must be made again.
pub trait Storage: Stateful + Send {
    fn properties(&self) -> Properties;

    fn read(&mut self, offset: u64, buffer: Buffer) -> io::Result<()>;

    fn write(&mut self, offset: u64, buffer: Buffer) -> io::Result<()>;

    /// `unmap` allows the host to take back the space.
    fn write_zeroes(&mut self, offset: u64, len: u64, unmap: bool) -> io::Result<()>;

    /// Lets the host take back the space. Each sector keeps its contents or becomes zeros.
    fn discard(&mut self, offset: u64, len: u64) -> io::Result<()>;

    /// Makes every completed call durable.
    fn flush(&mut self) -> io::Result<()>;

    /// Flushes, and leaves the image as tidy as a closed one. It can still be used.
    fn settle(&mut self) -> io::Result<()> {
        self.flush()
    }

    /// The bytes written since the disk was opened, in order, if it keeps them apart from the image.
    fn changes(&self) -> Option<Vec<Range<u64>>> {
        None
    }

    /// Only an image whose format can keep earlier states has these.
    fn marks(&mut self) -> Option<&mut dyn Marks> {
        None
    }
}

/// Named states that a writable image keeps, besides the present one. Each call is durable.
pub trait Marks {
    fn names(&mut self) -> io::Result<Vec<String>>;

    /// Keeps the present state.
    fn add(&mut self, name: &str) -> io::Result<()>;

    /// Undoes all writes since then. The mark stays.
    fn revert(&mut self, name: &str) -> io::Result<()>;

    fn remove(&mut self, name: &str) -> io::Result<()>;
}

/// The image and its backing files. It changes none of them.
pub fn files(options: &DiskOptions) -> Result<Vec<PathBuf>, OpenError> {
    let (_, files) = chain::open(options, false).map_err(|cause| OpenError { path: options.path.clone(), cause })?;
    Ok(files.into_iter().map(|file| file.path).collect())
}

/// Covers a range with zeros by ordinary writes.
fn write_zeros_with(range: Range<u64>, mut write: impl FnMut(u64, Buffer) -> io::Result<()>) -> io::Result<()> {
    const CHUNK: u64 = 1 << 20;
    let mut zeros = vec![0; CHUNK.min(range.end - range.start) as usize];
    for offset in range.clone().step_by(CHUNK as usize) {
        Buffer::of_bytes(&mut zeros, |mut zeros| write(offset, zeros.take(range.end - offset)))?;
    }
    Ok(())
}
