//! Firmware and kernel files: ELF, raw and gzip, and the debug info in them.
//!
//! A file is read once, in bounded time and memory, into a private copy. Nothing here knows the board.

mod blob;
pub mod debug;
mod elf;
mod placed;
mod raw;

use std::io;
use std::ops::Range;
use std::path::Path;

pub use blob::{Blob, STREAM_LIMIT};

/// Why a file cannot be loaded. Each message reads on from the file's name.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the file is empty")]
    Empty,
    #[error("this is a character device, which has no end; name a file or a pipe")]
    Endless,
    #[error("the contents exceed {limit} bytes, which is all that there is room for")]
    TooLarge { limit: u64 },
    #[error("the file is cut off: it has {has} bytes, and its headers describe {needs}")]
    CutOff { has: u64, needs: u64 },
    #[error("the gzip data is cut off or damaged ({0})")]
    Gzip(io::Error),
    #[error("this is a program for {0}, not for 64-bit RISC-V")]
    Foreign(String),
    #[error("this is {0}; unpack it, and pass the ELF file or raw image inside")]
    Packed(&'static str),
    #[error("the file is malformed: {0}")]
    Malformed(String),
    #[error("this is not an ELF file")]
    NotElf,
    #[error("this ELF file has nothing to load; link it into an executable first")]
    NotLinked,
    #[error("the file has no addresses of its own; give addr=")]
    NoAddress,
    #[error(
        "it occupies {:#x}..{:#x}, but RAM is {:#x}..{:#x}; link it for RAM, or raise -m",
        .needs.start, .needs.end, .ram.start, .ram.end
    )]
    OutsideRam { needs: Range<u64>, ram: Range<u64> },
}

/// Bytes for one place in RAM.
#[derive(Debug)]
pub struct Segment {
    /// Physical addresses. What `data` leaves of them is zero.
    pub span: Range<u64>,
    pub data: Blob,
}

/// Firmware or a kernel, placed in RAM.
#[derive(Debug)]
pub struct Program {
    /// Sorted, disjoint, inside RAM, and at least one.
    pub segments: Vec<Segment>,
    /// The physical address of the entry point.
    pub entry: u64,
    /// The lowest address, which is where firmware enters a kernel. If the ELF header lies there, it is `entry`.
    pub start: u64,
}

impl Program {
    /// Reads a program. One that has no addresses of its own goes to `base`.
    pub fn read(path: &Path, base: u64, ram: &Range<u64>) -> Result<Self, Error> {
        let limit = ram.end - ram.start;
        Self::parse(&Blob::open(path, limit)?.unpacked(limit)?, base, ram)
    }

    fn parse(file: &Blob, base: u64, ram: &Range<u64>) -> Result<Self, Error> {
        if file.is_empty() {
            Err(Error::Empty)
        } else if file.has(0, &object::elf::ELFMAG) {
            elf::parse(file, base, ram)
        } else {
            raw::parse(file, base, ram)
        }
    }
}

/// Reads a file that is loaded as it is, such as an initrd.
pub fn read_data(path: &Path, limit: u64) -> Result<Blob, Error> {
    let file = Blob::open(path, limit)?;
    match file.len() {
        0 => Err(Error::Empty),
        len if len > limit => Err(Error::TooLarge { limit }),
        len => file.copy(0..len),
    }
}

fn check_inside(needs: &Range<u64>, ram: &Range<u64>) -> Result<(), Error> {
    if ram.start <= needs.start && needs.end <= ram.end {
        Ok(())
    } else {
        Err(Error::OutsideRam { needs: needs.clone(), ram: ram.clone() })
    }
}

#[cfg(test)]
mod tests;
