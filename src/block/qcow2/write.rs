//! Changes the disk: writes, with copy-on-write where needed, and zeroing and discarding through the tables.
//!
//! Data goes to the file first and the tables in memory change last, so a failed write leaves the old mapping.

use std::io;
use std::ops::Range;

use super::entry::{COPIED, Entry, Pointer, Standard};
use super::refcount::Space;
use super::{Qcow2, next_boundary};
use crate::block::{Buffer, Storage, write_zeros_with};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Clear {
    /// The range must read as zeros, and keeps the clusters that it owns.
    Zero,
    ZeroAndUnmap,
    /// Whole clusters are given up where the format can then read them as zeros. The rest stays.
    Discard,
}

impl Qcow2 {
    pub(super) fn write_range(&mut self, mut offset: u64, mut buffer: Buffer) -> io::Result<()> {
        while !buffer.is_empty() {
            self.make_room()?;
            let table = self.own_l2_table(offset)?;
            let end = next_boundary(offset, self.header.l2_span()).min(offset + buffer.len());
            let (space, end) = self.place(table, offset..end)?;
            self.write_run(table, offset, buffer.take(end - offset), space)?;
            offset = end;
        }
        Ok(())
    }

    /// Chooses host clusters that lie together for as much of a range as it can. Returns where that part ends.
    fn place(&mut self, table: u64, range: Range<u64>) -> io::Result<(Space, u64)> {
        let (bits, guest) = (self.header.cluster_bits, self.header.clusters(range.clone()));
        let own = self.l2_entry(table, range.start)?.own_cluster();
        let mut count = 1;
        while guest.start + count < guest.end
            && self.l2_entry(table, (guest.start + count) << bits)?.own_cluster()
                == own.map(|host| host + (count << bits))
        {
            count += 1;
        }
        let space = match own {
            Some(host) => Space { clusters: host >> bits..(host >> bits) + count, fresh: false },
            None => self.refcounts.find_space(&mut *self.file, count)?,
        };
        self.refcounts.check_data(space.clusters.clone())?;
        let end = (guest.start + (space.clusters.end - space.clusters.start)) << bits;
        Ok((space, end.min(range.end)))
    }

    /// Writes to the host clusters that `place` chose, and maps them.
    fn write_run(&mut self, table: u64, offset: u64, data: Buffer, space: Space) -> io::Result<()> {
        let (cluster_size, end) = (self.header.cluster_size(), offset + data.len());
        let guest_start = offset - offset % cluster_size;
        let host_of = |guest: u64| space.clusters.start * cluster_size + (guest - guest_start);

        let filled_start = offset - offset % self.fill_unit(table, offset)?;
        let filled_end = end.next_multiple_of(self.fill_unit(table, end - 1)?);
        if space.fresh {
            self.file.expect_write(host_of(offset), data.len());
        }
        if space.fresh && !end.is_multiple_of(cluster_size) {
            self.file.extend(space.clusters.end * cluster_size)?;
        }
        self.carry_over(filled_start..offset, host_of(filled_start), space.fresh)?;
        self.file.write(host_of(offset), data)?;
        self.carry_over(end..filled_end, host_of(end), space.fresh)?;

        for guest in (guest_start..end).step_by(cluster_size as usize) {
            let filled = self.header.subclusters(guest.max(filled_start)..filled_end.min(guest + cluster_size));
            let old = self.l2_entry(table, guest)?;
            let (allocated, zero) = match old {
                Entry::Standard(old) => (old.allocated | filled, old.zero & !filled),
                Entry::Compressed { .. } => (filled, 0),
            };
            if old.own_cluster().is_none() {
                self.refcounts.claim(&*self.file, host_of(guest) / cluster_size)?;
            }
            let host = Some(Pointer { offset: host_of(guest), copied: true });
            self.replace_entry(table, guest, old, Standard { host, allocated, zero })?;
        }
        Ok(())
    }

    /// The size of the aligned piece around a byte that a write to it must fill in the host cluster.
    fn fill_unit(&mut self, table: u64, offset: u64) -> io::Result<u64> {
        let entry = self.l2_entry(table, offset)?;
        Ok(match (entry, entry.own_cluster()) {
            (Entry::Standard(own), Some(_)) if own.allocated & self.header.subclusters(offset..offset + 1) != 0 => 1,
            (_, Some(_)) | (Entry::Standard(Standard { allocated: 0, .. }), _) => self.header.subcluster_size(),
            (_, None) => self.header.cluster_size(),
        })
    }

    /// Copies what a range of the disk reads as now to its new place in the file.
    fn carry_over(&mut self, range: Range<u64>, host: u64, fresh: bool) -> io::Result<()> {
        if range.is_empty() || (fresh && self.is_known_zero(range.clone())?) {
            return Ok(());
        }
        Buffer::of_bytes(&mut vec![0; (range.end - range.start) as usize], |old| {
            self.read_range(range.start, old)?;
            self.file.write(host, old)
        })
    }

    pub(super) fn clear_range(&mut self, Range { mut start, end }: Range<u64>, how: Clear) -> io::Result<()> {
        while start < end {
            self.make_room()?;
            let table = self.l2_table(start)?;
            if table.is_none() && (how == Clear::Discard || start >= self.backing_size) {
                start = next_boundary(start, self.header.l2_span());
                continue;
            }
            let part = start..next_boundary(start, self.header.cluster_size()).min(end);
            let old = table.map_or(Ok(Entry::UNALLOCATED), |table| self.l2_entry(table.offset, start))?;
            match self.cleared(old, part.clone(), how) {
                Some(new) if old == Entry::Standard(new) => {}
                Some(new) => {
                    let table = self.own_l2_table(start)?;
                    self.replace_entry(table, start, old, new)?;
                }
                None if how == Clear::Discard || self.is_known_zero(part.clone())? => {}
                None => write_zeros_with(part.clone(), |offset, zeros| self.write_range(offset, zeros))?,
            }
            start = part.end;
        }
        Ok(())
    }

    /// The entry that clears a part of one cluster, if an entry can.
    fn cleared(&self, old: Entry, part: Range<u64>, how: Clear) -> Option<Standard> {
        let header = &self.header;
        let covers =
            |unit| part.start.is_multiple_of(unit) && (part.end.is_multiple_of(unit) || part.end == header.size);
        if how == Clear::Discard && old.host_clusters(header).is_empty() {
            return None;
        }
        if covers(header.cluster_size()) && (how != Clear::Zero || old.own_cluster().is_none()) {
            let zero = if part.start < self.backing_size { header.all_subclusters() } else { 0 };
            return (zero == 0 || header.has_zero_flags()).then_some(Standard { zero, ..Standard::default() });
        }
        let Entry::Standard(old) = old else { return None };
        let mask = header.subclusters(part.clone());
        let flagged = Standard { allocated: old.allocated & !mask, zero: old.zero | mask, ..old };
        (how != Clear::Discard && header.has_zero_flags() && covers(header.subcluster_size())).then_some(flagged)
    }

    /// Changes an entry of a table that `own_l2_table` gave, and lets go of the clusters that it no longer names.
    fn replace_entry(&mut self, table: u64, offset: u64, old: Entry, new: Standard) -> io::Result<()> {
        if old == Entry::Standard(new) {
            return Ok(());
        }
        let kept = matches!(old, Entry::Standard(old) if old.host == new.host);
        let released = if kept { 0..0 } else { old.host_clusters(&self.header) };
        self.refcounts.check_data(released.clone())?;
        let position = self.l2_position(table, offset);
        new.encode(&self.header, self.tables.get_mut(&*self.file, position)?);
        self.refcounts.release(released);
        Ok(())
    }

    /// Where the L2 table for a byte is, once it exists and no snapshot shares it.
    fn own_l2_table(&mut self, offset: u64) -> io::Result<u64> {
        let cluster_size = self.header.cluster_size();
        let old = self.l2_table(offset)?;
        let mut contents = match old {
            Some(Pointer { offset, copied: true }) => return Ok(offset),
            // The refcounts of the clusters in it already count each snapshot, so they stay as they are.
            Some(shared) => self.file.read_bytes(shared.offset, cluster_size)?,
            None => vec![0; cluster_size as usize],
        };
        let cluster = self.refcounts.find_space(&mut *self.file, 1)?.clusters.start;
        let table = cluster * cluster_size;
        // Written now even if it is empty, so that a full host disk fails this request and not a later flush.
        self.file.write_bytes(table, &mut contents)?;
        self.tables.forget(table..table + cluster_size);
        self.refcounts.claim_for_table(&*self.file, cluster)?;
        let position = self.l1_position(offset);
        self.tables.get_mut(&*self.file, position)?[..8].copy_from_slice(&(table | COPIED).to_be_bytes());
        if let Some(shared) = old {
            self.refcounts.release(self.header.clusters(shared.offset..shared.offset + 1));
        }
        Ok(table)
    }

    /// Bounds the changes that wait in memory for a guest that does not flush.
    fn make_room(&mut self) -> io::Result<()> {
        if self.tables.is_crowded() || self.refcounts.is_crowded() { self.flush() } else { Ok(()) }
    }
}
