//! Finds where the bytes of the disk are, and reads them.

use std::io;
use std::ops::Range;

use super::entry::{Entry, Pointer, Standard};
use super::{Qcow2, big_endian, next_boundary};
use crate::block::Buffer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Source {
    /// At this offset.
    File(u64),
    Zeros,
    Backing,
    Compressed {
        start: u64,
        end: u64,
    },
}

impl Qcow2 {
    /// Where in the file the L1 entry for a byte of the disk is.
    pub(super) fn l1_position(&self, offset: u64) -> u64 {
        self.header.l1_table.start + offset / self.header.l2_span() * 8
    }

    /// Where in the file the L2 entry for a byte of the disk is, given its table.
    pub(super) fn l2_position(&self, table: u64, offset: u64) -> u64 {
        table + ((offset % self.header.l2_span()) >> self.header.cluster_bits) * self.header.l2_entry_size()
    }

    pub(super) fn l2_table(&mut self, offset: u64) -> io::Result<Option<Pointer>> {
        let position = self.l1_position(offset);
        Pointer::decode(big_endian(&self.tables.get(&*self.file, position)?[..8]), &self.header)
    }

    pub(super) fn l2_entry(&mut self, table: u64, offset: u64) -> io::Result<Entry> {
        let position = self.l2_position(table, offset);
        Entry::decode(self.tables.get(&*self.file, position)?, &self.header)
    }

    /// Where a byte is, and an offset up to which the bytes after it follow on.
    fn locate(&mut self, offset: u64) -> io::Result<(Source, u64)> {
        let backing_size = self.backing_size;
        let unallocated = |end: u64| {
            if offset < backing_size { (Source::Backing, end.min(backing_size)) } else { (Source::Zeros, end) }
        };
        let Some(table) = self.l2_table(offset)? else {
            return Ok(unallocated(next_boundary(offset, self.header.l2_span())));
        };
        let (cluster_size, subcluster_size) = (self.header.cluster_size(), self.header.subcluster_size());
        let cluster_end = next_boundary(offset, cluster_size);
        let Standard { host, allocated, zero } = match self.l2_entry(table.offset, offset)? {
            Entry::Standard(standard) => standard,
            Entry::Compressed { start, end } => return Ok((Source::Compressed { start, end }, cluster_end)),
        };
        let index = offset % cluster_size / subcluster_size;
        let has = |mask: u32| mask >> index & 1 != 0;
        let end_of = |mask: u32| {
            let count = u64::from((mask >> index).trailing_ones());
            cluster_end.min((offset / subcluster_size + count) * subcluster_size)
        };
        Ok(match host {
            Some(host) if has(allocated) => (Source::File(host.offset + offset % cluster_size), end_of(allocated)),
            _ if has(zero) => (Source::Zeros, end_of(zero)),
            _ => unallocated(end_of(!(allocated | zero))),
        })
    }

    /// Where a range starts, and how much of it one access can get from there.
    fn extent(&mut self, range: Range<u64>) -> io::Result<(Source, u64)> {
        let (source, mut end) = self.locate(range.start)?;
        while end < range.end {
            let sequel = match source {
                Source::File(host) => Source::File(host + (end - range.start)),
                Source::Zeros | Source::Backing => source,
                Source::Compressed { .. } => break,
            };
            match self.locate(end)? {
                (next, next_end) if next == sequel => end = next_end,
                _ => break,
            }
        }
        Ok((source, end.min(range.end) - range.start))
    }

    /// Whether the tables alone show that a range reads as zeros.
    pub(super) fn is_known_zero(&mut self, range: Range<u64>) -> io::Result<bool> {
        Ok(self.extent(range.clone())? == (Source::Zeros, range.end - range.start))
    }

    /// Also reads the part of the last cluster that lies past the end of the disk.
    pub(super) fn read_range(&mut self, mut offset: u64, mut buffer: Buffer) -> io::Result<()> {
        while !buffer.is_empty() {
            let (source, len) = self.extent(offset..offset + buffer.len())?;
            let part = buffer.take(len);
            match (source, &mut self.backing) {
                (Source::File(host), _) => self.file.read(host, part)?,
                (Source::Backing, Some(backing)) => backing.read(offset, part)?,
                (Source::Zeros | Source::Backing, _) => part.zero(),
                (Source::Compressed { start, end }, _) => {
                    let cluster = self.unpacked.get(&*self.file, &self.header, start..end)?;
                    part.copy_from(&cluster[offset as usize % cluster.len()..]);
                }
            }
            offset += len;
        }
        Ok(())
    }
}
