//! A recording is a preamble and then parts. Each part can be checked alone, so any whole ones are of use.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use anyhow::{Result, ensure};

pub const MAGIC: &[u8; 16] = b"hartwell tape\r\n\x1a";
pub const VERSION: u32 = 1;
pub const PREAMBLE: u64 = 20;
const HEADER: usize = 25;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A physical address, and the contents of RAM from there at the start.
    Memory = 1,
    /// The rest of the machine at the start. It follows all `Memory`.
    Machine = 2,
    Answers = 3,
    /// The exit status.
    End = 4,
}

/// Where a part's contents are.
#[derive(Clone, Copy)]
pub struct Part {
    pub kind: Kind,
    /// With this part, the recording is complete up to this count of instructions.
    pub position: u64,
    offset: u64,
    len: u64,
    crc: u32,
}

pub fn write(file: &mut File, kind: Kind, position: u64, contents: &[u8]) -> io::Result<()> {
    let (len, crc) = (contents.len() as u64, crc32fast::hash(contents));
    let mut header = [&[kind as u8][..], &position.to_le_bytes(), &len.to_le_bytes(), &crc.to_le_bytes()].concat();
    header.extend(crc32fast::hash(&header).to_le_bytes());
    file.write_all(&header)?;
    file.write_all(contents)
}

/// A little-endian number of up to 8 bytes.
pub fn word(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte))
}

impl Part {
    /// The part that starts at `offset`, or None if the file ends before the part does.
    pub fn at(file: &File, offset: u64, file_len: u64) -> Result<Option<Self>> {
        let (mut header, offset) = ([0; HEADER], offset + HEADER as u64);
        if offset > file_len {
            return Ok(None);
        }
        file.read_exact_at(&mut header, offset - HEADER as u64)?;
        let kind =
            [Kind::Memory, Kind::Machine, Kind::Answers, Kind::End].into_iter().find(|&it| it as u8 == header[0]);
        let is_sound = u64::from(crc32fast::hash(&header[..21])) == word(&header[21..]);
        let Some(kind) = kind.filter(|_| is_sound) else { anyhow::bail!("it is damaged near byte {offset}") };
        let (position, len, crc) = (word(&header[1..9]), word(&header[9..17]), word(&header[17..21]) as u32);
        Ok((len <= file_len - offset).then_some(Self { kind, position, offset, len, crc }))
    }

    pub fn end(&self) -> u64 {
        self.offset + self.len
    }

    pub fn read(&self, file: &File, contents: &mut Vec<u8>) -> Result<()> {
        contents.resize(self.len as usize, 0);
        file.read_exact_at(contents, self.offset)?;
        ensure!(crc32fast::hash(contents) == self.crc, "it is damaged near byte {}", self.offset);
        Ok(())
    }
}
