//! Walks over an image's tables when it is opened: to refuse a cut-off or tangled one, and to count references anew.
//!
//! Each table is read at most once and must lie in the file. A sparse file can be of any size, so there are limits too.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;

use super::entry::{Entry, Pointer, Standard};
use super::header::Header;
use super::refcount::Width;
use super::{cut_off, damaged, snapshots};
use crate::block::SECTOR_SIZE;
use crate::block::file::Medium;
use crate::state::is_zeros;

/// The most clusters whose references are counted in memory, at four bytes each.
const MAX_RECOUNTED: u64 = 1 << 26;
/// The most bytes of tables that one walk reads. With 64 KiB clusters they map 8 TiB.
const MAX_WALKED: u64 = 1 << 30;

#[derive(Default)]
pub struct Survey {
    file_len: u64,
    /// The cluster from which on the file will read as zeros when it grows.
    pub first_fresh: u64,
    pub refcount_table: Vec<u64>,
    /// The numbers of the clusters that hold the header and the active tables.
    pub metadata: BTreeSet<u64>,
    /// The active L2 tables, each with its index in the L1 table.
    l2_tables: Vec<(u64, Pointer)>,
}

impl Survey {
    pub fn new(file: &dyn Medium, header: &Header) -> io::Result<Self> {
        let file_len = file.len()?;
        let first_fresh = if file.can_extend() { file_len.div_ceil(header.cluster_size()) } else { u64::MAX };
        let mut survey = Self { file_len, first_fresh, metadata: [0].into(), ..Self::default() };
        survey.add_table(header, "its L1 table", header.l1_table.clone())?;
        survey.add_table(header, "its refcount table", header.refcount_table.clone())?;
        let l2_tables = read_l1(file, header, header.l1_table.clone())?;
        for (_, table) in &l2_tables {
            survey.add_table(header, "an L2 table", table.offset..table.offset + header.cluster_size())?;
        }
        survey.l2_tables = l2_tables;
        for entry in read_table(file, header.refcount_table.clone())? {
            let block = entry / SECTOR_SIZE * SECTOR_SIZE;
            if block != 0 {
                survey.add_table(header, "a refcount block", block..block.saturating_add(header.cluster_size()))?;
            }
            survey.refcount_table.push(block);
        }
        if header.is_dirty() || survey.counts_past_the_end(file, header)? {
            survey.check_data_is_present(file, header)?;
        }
        Ok(survey)
    }

    fn check_place(&self, header: &Header, what: &str, bytes: &Range<u64>) -> io::Result<()> {
        if !bytes.start.is_multiple_of(header.cluster_size()) {
            Err(damaged(format!("{what} does not start at a cluster")))
        } else if bytes.end > self.file_len {
            Err(cut_off(what))
        } else {
            Ok(())
        }
    }

    fn add_table(&mut self, header: &Header, what: &str, bytes: Range<u64>) -> io::Result<()> {
        self.check_place(header, what, &bytes)?;
        let apart = header.clusters(bytes).all(|cluster| self.metadata.insert(cluster));
        if apart { Ok(()) } else { Err(damaged(format!("{what} overlaps the header or another table"))) }
    }

    /// Whether a cluster that the file lacks in whole or in part may be in use. If not, the L2 tables need no look.
    /// If so, it may still be a harmless leak from a crash, or the short last cluster of a compressed image.
    fn counts_past_the_end(&self, file: &dyn Medium, header: &Header) -> io::Result<bool> {
        let width = Width { order: header.refcount_order };
        let (first, per_block) = (self.file_len >> header.cluster_bits, width.count_in(header.cluster_size()));
        let blocks = self.refcount_table.get((first / per_block) as usize..).unwrap_or_default();
        if blocks.iter().skip(1).any(|&block| block != 0) {
            return Ok(true);
        }
        let Some(&block @ 1..) = blocks.first() else { return Ok(false) };
        // From the byte that has the first refcount in question. A narrow neighbour in it only costs the closer look.
        let skip = ((first % per_block) << width.order) / 8;
        Ok(file.read_bytes(block + skip, header.cluster_size() - skip)?.iter().fold(0, |all, byte| all | byte) != 0)
    }

    /// Of a huge image only the last tables are checked. That is where a converted image maps the end of its file.
    fn check_data_is_present(&self, file: &dyn Medium, header: &Header) -> io::Result<()> {
        for &(index, table) in self.l2_tables.iter().rev().take((MAX_WALKED >> header.cluster_bits) as usize) {
            for (cluster, entry) in (0..).zip(read_l2(file, header, table.offset)?) {
                let on_disk = header.size.saturating_sub(index * header.l2_span() + cluster * header.cluster_size());
                let needed = match entry {
                    Entry::Compressed { start, end } => start.max(end - SECTOR_SIZE) + 1,
                    Entry::Standard(Standard { host: Some(host), allocated: allocated @ 1.., .. }) => {
                        host.offset + on_disk.min(u64::from(allocated.ilog2() + 1) * header.subcluster_size())
                    }
                    Entry::Standard(_) => 0,
                };
                if needed > self.file_len {
                    return Err(cut_off("some of its data"));
                }
            }
        }
        Ok(())
    }

    /// The true refcount of each cluster up to the last in use, leaving out the refcount table and its blocks.
    pub fn count_references(&self, file: &dyn Medium, header: &Header) -> io::Result<Vec<u32>> {
        let mut counts = Counts { counts: Vec::new(), limit: self.file_len.div_ceil(header.cluster_size()) };
        counts.add(0..1, 1)?;
        counts.add(header.clusters(header.l1_table.clone()), 1)?;

        // A cluster counts once for each L1 table that leads to it, even through the same L2 table.
        let mut shares = BTreeMap::<u64, u32>::new();
        let (snapshot_table, snapshots) = snapshots::read_table(file, header)?;
        counts.add(header.clusters(snapshot_table), 1)?;
        let l1_bytes: u64 = snapshots.iter().map(|snapshot| snapshot.l1_table.end - snapshot.l1_table.start).sum();
        let check_walk = |shared: usize| match l1_bytes + (shared + self.l2_tables.len()) as u64 * header.cluster_size()
        {
            ..=MAX_WALKED => Ok(()),
            _ => Err(too_large()),
        };
        check_walk(0)?;
        for snapshots::Snapshot { l1_table, .. } in snapshots {
            if counts.add(header.clusters(l1_table.clone()), 1)? {
                return Err(damaged("a snapshot's L1 table overlaps another table"));
            }
            for (_, table) in read_l1(file, header, l1_table)? {
                let share = shares.entry(table.offset).or_default();
                *share = share.saturating_add(1);
                check_walk(shares.len())?;
            }
        }
        let mut add_l2 = |offset: u64, times, active: Option<Pointer>| {
            let bytes = offset..offset + header.cluster_size();
            self.check_place(header, "a snapshot's L2 table", &bytes)?;
            let mut contradicted = counts.add(header.clusters(bytes), times)? && active.is_some_and(|l1| l1.copied);
            for entry in read_l2(file, header, offset)? {
                let shared = counts.add(entry.host_clusters(header), times)?;
                contradicted |= shared && active.is_some() && entry.own_cluster().is_some();
            }
            if contradicted { Err(damaged("a shared cluster is marked as having one user")) } else { Ok(()) }
        };
        shares.into_iter().try_for_each(|(offset, times)| add_l2(offset, times, None))?;
        self.l2_tables.iter().try_for_each(|&(_, table)| add_l2(table.offset, 1, Some(table)))?;
        Ok(counts.counts)
    }
}

struct Counts {
    counts: Vec<u32>,
    /// The number of clusters in the file.
    limit: u64,
}

impl Counts {
    /// Returns whether any of the clusters was counted before.
    fn add(&mut self, clusters: Range<u64>, times: u32) -> io::Result<bool> {
        // The last sector of a compressed cluster may be named but not used, so one cluster of slack is allowed.
        if clusters.end > self.limit + 1 {
            return Err(cut_off("some of its data"));
        } else if clusters.end > MAX_RECOUNTED {
            return Err(too_large());
        }
        self.counts.resize(self.counts.len().max(clusters.end as usize), 0);
        let counts = self.counts[clusters.start as usize..clusters.end as usize].iter_mut();
        Ok(counts.fold(false, |seen, count| seen | (std::mem::replace(count, count.saturating_add(times)) != 0)))
    }
}

fn too_large() -> io::Error {
    io::Error::other("it is too large to recount here; repair it with `qemu-img check -r all`")
}

fn read_table(file: &dyn Medium, bytes: Range<u64>) -> io::Result<Vec<u64>> {
    let bytes = file.read_bytes(bytes.start, bytes.end - bytes.start)?;
    Ok(bytes.as_chunks().0.iter().copied().map(u64::from_be_bytes).collect())
}

/// The L2 tables that an L1 table has, each with its index.
pub fn read_l1(file: &dyn Medium, header: &Header, bytes: Range<u64>) -> io::Result<Vec<(u64, Pointer)>> {
    let mut tables = Vec::new();
    for (index, entry) in (0..).zip(read_table(file, bytes)?) {
        tables.extend(Pointer::decode(entry, header)?.map(|table| (index, table)));
    }
    Ok(tables)
}

/// A table that maps nothing gives no entries.
pub fn read_l2(file: &dyn Medium, header: &Header, offset: u64) -> io::Result<Vec<Entry>> {
    let bytes = file.read_bytes(offset, header.cluster_size())?;
    if is_zeros(&bytes) {
        return Ok(Vec::new());
    }
    bytes.chunks(header.l2_entry_size() as usize).map(|entry| Entry::decode(entry, header)).collect()
}
