//! The temporary layer of `-snapshot`.
//!
//! Written sectors lie at their own offsets in a sparse file that has no name, and a bitmap in memory says which
//! they are. So a write never copies from the image below, and nothing needs to be durable.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::PathBuf;

use anyhow::ensure;
use serde::{Deserialize, Serialize};

use super::file::{HostFile, Medium};
use super::{Buffer, Properties, SECTOR_SIZE, Storage};
use crate::state::{self, Loader, Piece, Saver, Stateful, Value};

/// The bytes of disk that one word of the bitmap covers.
const WORD_SPAN: u64 = 64 * SECTOR_SIZE;
const CHUNK_WORDS: usize = 64;
const CHUNK_SPAN: u64 = CHUNK_WORDS as u64 * WORD_SPAN;

/// A set of sectors, addressed by byte. Only the chunks that have a member take memory.
#[derive(Default)]
struct SectorSet(BTreeMap<u64, Box<[u64; CHUNK_WORDS]>>);

impl SectorSet {
    /// The chunk, word and bit of a sector.
    fn locate(offset: u64) -> (u64, usize, u64) {
        (offset / CHUNK_SPAN, (offset % CHUNK_SPAN / WORD_SPAN) as usize, offset % WORD_SPAN / SECTOR_SIZE)
    }

    fn insert(&mut self, Range { mut start, end }: Range<u64>) {
        while start < end {
            let (chunk, word, bit) = Self::locate(start);
            let count = (64 - bit).min((end - start) / SECTOR_SIZE);
            self.0.entry(chunk).or_insert_with(|| Box::new([0; CHUNK_WORDS]))[word] |= u64::MAX >> (64 - count) << bit;
            start += count * SECTOR_SIZE;
        }
    }

    /// Whether the first sector is a member, and for how many bytes of the range that stays so.
    fn run(&self, range: Range<u64>) -> (bool, u64) {
        let bits_from = |offset| {
            let (chunk, word, bit) = Self::locate(offset);
            (self.0.get(&chunk).map_or(0, |words| words[word] >> bit), 64 - bit)
        };
        let member = bits_from(range.start).0 & 1 != 0;
        let mut offset = range.start;
        while offset < range.end {
            let (bits, count) = bits_from(offset);
            let alike = count.min(if member { bits.trailing_ones() } else { bits.trailing_zeros() }.into());
            offset += alike * SECTOR_SIZE;
            if alike < count {
                break;
            }
        }
        (member, offset.min(range.end) - range.start)
    }

    fn ranges(&self) -> Vec<Range<u64>> {
        let mut ranges = Vec::<Range<u64>>::new();
        for chunk in self.0.keys() {
            let (mut offset, end) = (chunk * CHUNK_SPAN, (chunk + 1) * CHUNK_SPAN);
            while offset < end {
                let (member, len) = self.run(offset..end);
                match ranges.last_mut() {
                    _ if !member => {}
                    Some(last) if last.end == offset => last.end += len,
                    _ => ranges.push(offset..offset + len),
                }
                offset += len;
            }
        }
        ranges
    }
}

pub struct Overlay {
    base: Box<dyn Storage>,
    file: HostFile,
    written: SectorSet,
}

impl Overlay {
    pub fn new(base: Box<dyn Storage>) -> io::Result<Self> {
        // /tmp is often in memory, and an overlay can grow as large as its disk.
        let chosen = std::env::var_os("TMPDIR").filter(|directory| !directory.is_empty()).map(PathBuf::from);
        let file = match &chosen {
            Some(directory) => tempfile::tempfile_in(directory),
            None => tempfile::tempfile_in("/var/tmp").or_else(|_| tempfile::tempfile_in("/tmp")),
        };
        let file = file.map_err(|error| {
            let directory = chosen.unwrap_or("/var/tmp or /tmp".into());
            io::Error::other(format!(
                "cannot make its temporary overlay in {}: {error}; set TMPDIR to a writable directory",
                directory.display()
            ))
        })?;
        Ok(Self { base, file: HostFile::new(file, false), written: SectorSet::default() })
    }
}

impl Storage for Overlay {
    fn properties(&self) -> Properties {
        self.base.properties()
    }

    fn read(&mut self, mut offset: u64, mut buffer: Buffer) -> io::Result<()> {
        while !buffer.is_empty() {
            match self.written.run(offset..offset + buffer.len()) {
                (true, len) => self.file.read(offset, buffer.take(len)).map(|()| offset += len)?,
                (false, len) => self.base.read(offset, buffer.take(len)).map(|()| offset += len)?,
            }
        }
        Ok(())
    }

    fn write(&mut self, offset: u64, buffer: Buffer) -> io::Result<()> {
        self.file.write(offset, buffer)?;
        self.written.insert(offset..offset + buffer.len());
        Ok(())
    }

    fn write_zeroes(&mut self, offset: u64, len: u64, _unmap: bool) -> io::Result<()> {
        if !self.file.punch_hole(offset, len)? {
            self.file.write_zeroes(offset, len)?;
        }
        self.written.insert(offset..offset + len);
        Ok(())
    }

    fn discard(&mut self, offset: u64, len: u64) -> io::Result<()> {
        self.file.punch_hole(offset, len).map(drop)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn changes(&self) -> Option<Vec<Range<u64>>> {
        Some(self.written.ranges())
    }
}

/// Some of what the guest has written.
#[derive(Serialize, Deserialize)]
struct Extent {
    start: u64,
    len: u64,
    /// `None` for zeros.
    data: Option<Piece>,
}

impl Stateful for Overlay {
    fn save(&mut self, saver: &mut Saver) -> anyhow::Result<Value> {
        let Some(archive) = &mut saver.archive else { return Ok(Value::Null) };
        let mut extents = Vec::new();
        for range in self.written.ranges() {
            for start in range.clone().step_by(CHUNK_SPAN as usize) {
                let len = CHUNK_SPAN.min(range.end - start);
                let bytes = self.file.read_bytes(start, len)?;
                let data = (!state::is_zeros(&bytes)).then(|| archive.put(&bytes)).transpose()?;
                extents.push(Extent { start, len, data });
            }
        }
        state::encode(&extents)
    }

    fn restore(&mut self, value: &Value, loader: &Loader) -> anyhow::Result<()> {
        let Some(archive) = loader.archive else { return Ok(()) };
        self.file.punch_hole(0, self.file.len()?)?;
        self.written = SectorSet::default();
        for Extent { start, len, data } in state::decode::<Option<Vec<Extent>>>(value)?.unwrap_or_default() {
            let inside =
                start.saturating_add(len) <= self.properties().size && (start | len).is_multiple_of(SECTOR_SIZE);
            ensure!(
                inside && len != 0 && data.is_none_or(|data| data.len == len),
                "a write is not to whole sectors of the disk"
            );
            match data {
                Some(data) => Buffer::of_bytes(&mut archive.read(data)?, |data| self.write(start, data))?,
                None => self.write_zeroes(start, len, true)?,
            }
        }
        Ok(())
    }
}
