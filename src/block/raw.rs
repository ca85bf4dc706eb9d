//! Raw images: the file is the disk, padded with zeros to a whole sector.

use std::io;

use super::file::Medium;
use super::format::{named_by_footer, named_by_header};
use super::{Buffer, Properties, SECTOR_SIZE, Storage};

pub struct Raw {
    file: Box<dyn Medium>,
    size: u64,
    /// The format was guessed, so the guest must not be able to change the next guess: a qcow2 header of its own
    /// could name any host file as the backing file.
    probed: bool,
}

impl Raw {
    pub fn new(file: Box<dyn Medium>, probed: bool) -> io::Result<Self> {
        Ok(Self { size: file.len()?.next_multiple_of(SECTOR_SIZE), file, probed })
    }

    /// Writes a sector that probing looks at. It goes through a copy, which the guest cannot change after the check.
    fn write_checked(&mut self, offset: u64, buffer: Buffer) -> io::Result<()> {
        let mut sector = [0; SECTOR_SIZE as usize];
        buffer.copy_to(&mut sector);
        let header = named_by_header(&sector).filter(|_| offset == 0);
        let footer = named_by_footer(&sector).filter(|_| offset + SECTOR_SIZE == self.size);
        if let Some(name) = header.or(footer) {
            let reason = format!("the write would make this raw image look like {name}; add format=raw to allow it");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, reason));
        }
        self.file.write_bytes(offset, &mut sector)
    }
}

impl Storage for Raw {
    fn properties(&self) -> Properties {
        Properties { size: self.size, ..Default::default() }
    }

    fn read(&mut self, offset: u64, buffer: Buffer) -> io::Result<()> {
        self.file.read(offset, buffer)
    }

    fn write(&mut self, mut offset: u64, mut buffer: Buffer) -> io::Result<()> {
        if self.probed && offset == 0 && !buffer.is_empty() {
            self.write_checked(0, buffer.take(SECTOR_SIZE))?;
            offset = SECTOR_SIZE;
        }
        if self.probed && offset + buffer.len() == self.size && !buffer.is_empty() {
            let front = buffer.take(buffer.len() - SECTOR_SIZE);
            self.write_checked(self.size - SECTOR_SIZE, buffer)?;
            buffer = front;
        }
        self.file.write(offset, buffer)
    }

    fn write_zeroes(&mut self, offset: u64, len: u64, unmap: bool) -> io::Result<()> {
        if unmap && self.file.punch_hole(offset, len)? { Ok(()) } else { self.file.write_zeroes(offset, len) }
    }

    fn discard(&mut self, offset: u64, len: u64) -> io::Result<()> {
        self.file.punch_hole(offset, len).map(drop)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.sync()
    }
}

crate::stateless!(Raw);
