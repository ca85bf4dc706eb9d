//! The host file under an image.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};

use rustix::fs::{FallocateFlags, FsWord, fallocate, fstatfs};
use rustix::io::{Errno, retry_on_intr};

use super::{Buffer, lock, write_zeros_with};

const EXT4_SUPER_MAGIC: FsWord = 0xef53;
/// The shortest write that gains from having its space allocated first.
const MIN_PREALLOCATED: u64 = 256 << 10;

/// Bytes on the host. Until `sync` returns, a power cut may keep any subset of the changed sectors.
pub trait Medium: Send {
    fn len(&self) -> io::Result<u64>;

    /// What lies past the end reads as zeros.
    fn read(&self, offset: u64, buffer: Buffer) -> io::Result<()>;

    fn write(&mut self, offset: u64, buffer: Buffer) -> io::Result<()>;

    /// A block device cannot. If it is made larger from outside, the new part may hold anything.
    fn can_extend(&self) -> bool;

    /// Makes the file longer, with zeros that take no space.
    fn extend(&mut self, len: u64) -> io::Result<()>;

    /// Turns a range into zeros that take no space. Returns false if the host cannot.
    fn punch_hole(&mut self, offset: u64, len: u64) -> io::Result<bool>;

    /// Once this has failed it always fails: the host may have dropped the data, and would not say so twice.
    fn sync(&mut self) -> io::Result<()>;

    /// A hint that a range past the end is about to be written.
    fn expect_write(&mut self, _offset: u64, _len: u64) {}

    fn write_zeroes(&mut self, offset: u64, len: u64) -> io::Result<()> {
        write_zeros_with(offset..offset + len, |offset, zeros| self.write(offset, zeros))
    }

    fn read_bytes(&self, offset: u64, len: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len as usize];
        Buffer::of_bytes(&mut bytes, |buffer| self.read(offset, buffer))?;
        Ok(bytes)
    }

    fn write_bytes(&mut self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        Buffer::of_bytes(bytes, |buffer| self.write(offset, buffer))
    }
}

/// A regular file or a block device.
pub struct HostFile {
    file: File,
    /// Whether `sync` waits for the host's disk at all.
    durable: bool,
    is_on_ext4: bool,
    unsynced: bool,
    sync_failure: Option<Errno>,
}

impl HostFile {
    pub fn new(file: File, durable: bool) -> Self {
        let is_on_ext4 = fstatfs(&file).is_ok_and(|system| system.f_type == EXT4_SUPER_MAGIC);
        Self { file, durable, is_on_ext4, unsynced: false, sync_failure: None }
    }

    /// Locks the image for as long as this lives.
    pub fn claim(&self, writable: bool, shared: bool) -> io::Result<()> {
        lock::claim(&self.file, writable, shared)
    }

    /// Returns false if the file system, or a device with larger sectors, cannot do this.
    fn fallocate(&mut self, mode: FallocateFlags, offset: u64, len: u64) -> io::Result<bool> {
        self.unsynced = true;
        match retry_on_intr(|| fallocate(&self.file, mode | FallocateFlags::KEEP_SIZE, offset, len)) {
            Ok(()) => Ok(true),
            Err(Errno::OPNOTSUPP | Errno::NOSYS | Errno::NODEV | Errno::INVAL) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }
}

impl Drop for HostFile {
    fn drop(&mut self) {
        let _ = crate::host::lock::unlock(&self.file);
    }
}

impl Medium for HostFile {
    fn len(&self) -> io::Result<u64> {
        // Unlike the metadata, this also gives the size of a block device.
        (&self.file).seek(SeekFrom::End(0))
    }

    fn read(&self, offset: u64, buffer: Buffer) -> io::Result<()> {
        buffer.read_from(&self.file, offset)
    }

    fn write(&mut self, offset: u64, buffer: Buffer) -> io::Result<()> {
        self.unsynced = true;
        buffer.write_to(&self.file, offset)
    }

    fn can_extend(&self) -> bool {
        self.file.metadata().is_ok_and(|metadata| metadata.is_file())
    }

    fn extend(&mut self, len: u64) -> io::Result<()> {
        self.unsynced = true;
        self.file.set_len(len)
    }

    fn punch_hole(&mut self, offset: u64, len: u64) -> io::Result<bool> {
        self.fallocate(FallocateFlags::PUNCH_HOLE, offset, len)
    }

    fn sync(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.unsynced) && self.durable && self.sync_failure.is_none() {
            self.sync_failure = retry_on_intr(|| rustix::fs::fdatasync(&self.file)).err();
        }
        self.sync_failure.map_or(Ok(()), |error| Err(error.into()))
    }

    /// ext4 would account for each block by itself, which takes a third of the write's time. Elsewhere this can cost
    /// a round trip, or turn compression off.
    fn expect_write(&mut self, offset: u64, len: u64) {
        if self.is_on_ext4 && len >= MIN_PREALLOCATED {
            // If it matters, the write fails too.
            let _ = self.fallocate(FallocateFlags::empty(), offset, len);
        }
    }

    fn write_zeroes(&mut self, offset: u64, len: u64) -> io::Result<()> {
        if self.fallocate(FallocateFlags::ZERO_RANGE, offset, len)? {
            return Ok(());
        }
        write_zeros_with(offset..offset + len, |offset, zeros| self.write(offset, zeros))
    }
}
