//! Internal snapshots, which are how an image keeps a state of the disk to go back to. They hold no machine state.
//!
//! Refcounts rise before anything new points to a cluster, and fall after the last thing that did, and each change
//! takes effect by one write to the header. So a crash costs only space. It can also leave a `COPIED` flag at odds with
//! a refcount that is too high, since no one write changes both. That is harmless, but `qemu-img check` objects.

use std::io;
use std::ops::Range;
use std::time::SystemTime;

use super::compressed::Unpacked;
use super::entry::{COPIED, Entry, Standard};
use super::header::{self, Header, MAX_L1_BYTES, MAX_SNAPSHOTS};
use super::refcount::Width;
use super::survey::{read_l1, read_l2};
use super::{Qcow2, big_endian, cut_off, damaged};
use crate::block::file::Medium;
use crate::block::{Marks, Storage};

/// The fixed part of an entry in the snapshot table.
const ENTRY_HEADER: u64 = 40;
/// QEMU's limit.
const MAX_TABLE_BYTES: u64 = 64 << 20;

pub struct Snapshot {
    pub l1_table: Range<u64>,
    id: Vec<u8>,
    name: Vec<u8>,
    /// All of its entry, with padding.
    entry: Vec<u8>,
}

/// Where the snapshot table is, and what it lists.
pub fn read_table(file: &dyn Medium, header: &Header) -> io::Result<(Range<u64>, Vec<Snapshot>)> {
    let (start, file_len) = (if header.nb_snapshots == 0 { 0 } else { header.snapshots_offset }, file.len()?);
    let check = |what, bytes: &Range<u64>| match bytes.start.is_multiple_of(header.cluster_size()) {
        true if bytes.end <= file_len => Ok(()),
        true => Err(cut_off(what)),
        false => Err(damaged(format!("{what} does not start at a cluster"))),
    };
    let (mut table, mut snapshots) = (start..start, Vec::new());
    check("its snapshot table", &table)?;
    for _ in 0..header.nb_snapshots {
        let start = table.end.next_multiple_of(8);
        let bytes = file.read_bytes(start, ENTRY_HEADER)?;
        let [l1_offset, l1_size, id_size, name_size, extra_size] =
            [0..8, 8..12, 12..14, 14..16, 36..40].map(|field| big_endian(&bytes[field]));
        table.end = start + ENTRY_HEADER + extra_size + id_size + name_size;
        check("its snapshot table", &table)?;
        if l1_size * 8 > MAX_L1_BYTES {
            return Err(damaged("a snapshot's L1 table is larger than 32 MiB"));
        } else if table.end - table.start > MAX_TABLE_BYTES {
            return Err(damaged("its snapshot table is larger than 64 MiB"));
        }
        let l1_table = l1_offset..l1_offset.saturating_add(l1_size * 8);
        check("a snapshot's L1 table", &l1_table)?;
        let mut entry = file.read_bytes(start, table.end - start)?;
        let (id, name) = entry[(ENTRY_HEADER + extra_size) as usize..].split_at(id_size as usize);
        let (id, name) = (id.to_vec(), name.to_vec());
        entry.resize(entry.len().next_multiple_of(8), 0);
        snapshots.push(Snapshot { l1_table, id, name, entry });
    }
    Ok((table, snapshots))
}

impl Marks for Qcow2 {
    fn names(&mut self) -> io::Result<Vec<String>> {
        let (_, snapshots) = read_table(&*self.file, &self.header)?;
        Ok(snapshots.iter().map(|snapshot| String::from_utf8_lossy(&snapshot.name).into()).collect())
    }

    fn add(&mut self, name: &str) -> io::Result<()> {
        let (table, mut snapshots) = self.begin()?;
        let active = self.header.l1_table.clone();
        self.raise_references(active.clone())?;
        self.update_copied_flags(active.clone())?;
        let l1_table = self.copy_l1(active)?;
        let numbers = snapshots.iter().filter_map(|snapshot| str::from_utf8(&snapshot.id).ok()?.parse::<u64>().ok());
        let id = numbers.max().unwrap_or(0).saturating_add(1).to_string().into_bytes();
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        // The time in the guest and the size of its state are zero. The extra data is that size again, and the disk's.
        let fields = [
            (8, l1_table.start),
            (4, (l1_table.end - l1_table.start) / 8),
            (2, id.len() as u64),
            (2, name.len() as u64),
            (4, now),
            (8, 0),
            (8, 0),
            (4, 16),
            (8, 0),
            (8, self.header.size),
        ];
        let fields = fields.into_iter().flat_map(|(len, value)| value.to_be_bytes().into_iter().skip(8 - len));
        let mut entry: Vec<_> = fields.chain(id.iter().copied()).chain(name.bytes()).collect();
        entry.resize(entry.len().next_multiple_of(8), 0);
        snapshots.push(Snapshot { l1_table, id, name: name.into(), entry });
        self.replace_snapshot_table(table, &snapshots)?;
        self.settle()
    }

    fn revert(&mut self, name: &str) -> io::Result<()> {
        let (_, snapshots) = self.begin()?;
        let (saved, old) = (snapshots[position(&snapshots, name)?].l1_table.clone(), self.header.l1_table.clone());
        if saved.end - saved.start != old.end - old.start {
            return Err(io::Error::other("it has been resized since"));
        } else if self.l2_tables(saved.clone())? == self.l2_tables(old.clone())? {
            return Ok(());
        }
        self.raise_references(saved.clone())?;
        let new = self.copy_l1(saved)?;
        // Those of a snapshot need not be right, and `qemu-img` leaves them wrong.
        self.update_copied_flags(new.clone())?;
        self.file.sync()?;
        self.write_header_field(header::L1_TABLE_OFFSET, new.start)?;
        self.header.l1_table = new;
        self.release_l1(old)?;
        self.settle()
    }

    fn remove(&mut self, name: &str) -> io::Result<()> {
        let (table, mut snapshots) = self.begin()?;
        let removed = snapshots.remove(position(&snapshots, name)?);
        self.replace_snapshot_table(table, &snapshots)?;
        self.release_l1(removed.l1_table)?;
        self.settle()?;
        self.update_copied_flags(self.header.l1_table.clone())?;
        self.file.sync()
    }
}

fn position(snapshots: &[Snapshot], name: &str) -> io::Result<usize> {
    let found = snapshots.iter().position(|snapshot| snapshot.name == name.as_bytes());
    found.ok_or_else(|| io::Error::other(format!("it has no internal snapshot '{name}'")))
}

impl Qcow2 {
    /// Whether its refcounts can count snapshots, and one refcount block covers a copy of its L1 table with ease.
    pub(super) fn takes_snapshots(&self) -> bool {
        self.header.refcount_order >= 4 && self.is_easily_placed(self.header.l1_table.end - self.header.l1_table.start)
    }

    fn is_easily_placed(&self, bytes: u64) -> bool {
        let per_block = Width { order: self.header.refcount_order }.count_in(self.header.cluster_size());
        bytes.div_ceil(self.header.cluster_size()) <= per_block / 2
    }

    /// Leaves nothing in the caches, so that the tables can be changed in the file.
    fn begin(&mut self) -> io::Result<(Range<u64>, Vec<Snapshot>)> {
        self.settle()?;
        self.tables.forget_all();
        self.unpacked = Unpacked::default();
        read_table(&*self.file, &self.header)
    }

    /// The offset of each L2 table, with its index.
    fn l2_tables(&self, l1_table: Range<u64>) -> io::Result<Vec<(u64, u64)>> {
        Ok(read_l1(&*self.file, &self.header, l1_table)?
            .into_iter()
            .map(|(index, table)| (index, table.offset))
            .collect())
    }

    /// The clusters that an L1 table refers to through one L2 table.
    fn references(&self, table: u64) -> io::Result<Vec<u64>> {
        let entries = read_l2(&*self.file, &self.header, table)?;
        let data = entries.into_iter().flat_map(|entry| entry.host_clusters(&self.header));
        Ok(data.chain(self.header.clusters(table..table + 1)).collect())
    }

    fn raise_references(&mut self, l1_table: Range<u64>) -> io::Result<()> {
        for (_, table) in self.l2_tables(l1_table)? {
            self.references(table)?.into_iter().try_for_each(|cluster| self.refcounts.raise(&*self.file, cluster))?;
            if self.refcounts.is_crowded() {
                self.refcounts.write_back(&mut *self.file)?;
            }
        }
        Ok(())
    }

    /// Gives up an L1 table to which the file no longer points.
    fn release_l1(&mut self, l1_table: Range<u64>) -> io::Result<()> {
        for (_, table) in self.l2_tables(l1_table.clone())? {
            self.references(table)?.into_iter().for_each(|cluster| self.refcounts.release(cluster..cluster + 1));
            if self.refcounts.is_crowded() {
                self.flush()?;
            }
        }
        self.refcounts.release(self.header.clusters(l1_table));
        Ok(())
    }

    /// Marks exactly those of an L1 table's clusters as its own whose refcount is one.
    fn update_copied_flags(&mut self, l1_table: Range<u64>) -> io::Result<()> {
        let bits = self.header.cluster_bits;
        let mut l1 = self.file.read_bytes(l1_table.start, l1_table.end - l1_table.start)?;
        let flag = |entry: &mut [u8], count: u64| entry[0] = entry[0] & 0x7f | u8::from(count == 1) << 7;
        for (index, table) in self.l2_tables(l1_table.clone())? {
            let old = self.file.read_bytes(table, self.header.cluster_size())?;
            let mut new = old.clone();
            for entry in new.chunks_mut(self.header.l2_entry_size() as usize) {
                if let Entry::Standard(Standard { host: Some(host), .. }) = Entry::decode(entry, &self.header)? {
                    flag(entry, self.refcounts.get(&*self.file, host.offset >> bits)?);
                }
            }
            if new != old {
                self.file.write_bytes(table, &mut new)?;
            }
            flag(&mut l1[index as usize * 8..], self.refcounts.get(&*self.file, table >> bits)?);
        }
        self.file.write_bytes(l1_table.start, &mut l1)
    }

    /// All that the copy points to is shared.
    fn copy_l1(&mut self, l1_table: Range<u64>) -> io::Result<Range<u64>> {
        let bytes = self.file.read_bytes(l1_table.start, l1_table.end - l1_table.start)?;
        self.store_table(bytes.chunks(8).flat_map(|entry| (big_endian(entry) & !COPIED).to_be_bytes()).collect())
    }

    fn replace_snapshot_table(&mut self, old: Range<u64>, snapshots: &[Snapshot]) -> io::Result<()> {
        let (count, bytes) =
            (snapshots.len() as u64, snapshots.iter().flat_map(|it| it.entry.clone()).collect::<Vec<_>>());
        if count > MAX_SNAPSHOTS || !self.is_easily_placed(bytes.len() as u64) {
            return Err(io::Error::other(
                "it has too many internal snapshots; delete some with `qemu-img snapshot -d`",
            ));
        }
        let offset = if count == 0 { 0 } else { self.store_table(bytes)?.start };
        self.file.sync()?;
        let mut fields = [&(count as u32).to_be_bytes()[..], &offset.to_be_bytes()].concat();
        self.file.write_bytes(header::NB_SNAPSHOTS, &mut fields)?;
        self.file.sync()?;
        (self.header.nb_snapshots, self.header.snapshots_offset) = (count, offset);
        self.refcounts.release(self.header.clusters(old));
        Ok(())
    }

    /// Writes a table to free clusters that lie together, and writes out all refcounts.
    fn store_table(&mut self, mut bytes: Vec<u8>) -> io::Result<Range<u64>> {
        let (len, cluster_size) = (bytes.len() as u64, self.header.cluster_size());
        let (wanted, mut too_short) = (len.div_ceil(cluster_size), Vec::new());
        let start = loop {
            let clusters = self.refcounts.find_space(&mut *self.file, wanted)?.clusters;
            clusters.clone().try_for_each(|cluster| self.refcounts.claim_for_table(&*self.file, cluster))?;
            if clusters.end - clusters.start == wanted {
                break clusters.start * cluster_size;
            }
            too_short.push(clusters);
        };
        too_short.into_iter().for_each(|clusters| self.refcounts.release(clusters));
        bytes.resize((wanted * cluster_size) as usize, 0);
        self.file.write_bytes(start, &mut bytes)?;
        self.refcounts.write_back(&mut *self.file)?;
        Ok(start..start + len)
    }
}
