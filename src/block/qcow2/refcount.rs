//! Refcounts: finds free clusters, and keeps count of those in use. Clusters are known here by their numbers.
//!
//! A stored refcount may be too high, which only leaks, and is never too low: see the order in `Qcow2::flush`.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;

use super::cache::TableCache;
use super::header::{Header, MAX_REFCOUNT_TABLE_BYTES, REFCOUNT_TABLE_OFFSET};
use super::survey::Survey;
use super::{big_endian, damaged};
use crate::block::file::Medium;

/// How many releases may wait for a flush.
const MAX_RELEASED: usize = 1 << 16;

/// How refcounts are packed: `1 << order` bits each, big-endian, and from the low end of a byte if narrower.
#[derive(Clone, Copy)]
pub struct Width {
    pub order: u32,
}

impl Width {
    fn max(self) -> u64 {
        u64::MAX >> (64 - (1 << self.order))
    }

    /// How many refcounts fit in so many bytes.
    pub fn count_in(self, bytes: u64) -> u64 {
        (bytes * 8) >> self.order
    }

    /// The bytes that hold a refcount, and its shift within them.
    fn locate(self, index: u64) -> (Range<usize>, u32) {
        let bit = (index << self.order) as usize;
        (bit / 8..(bit + (1 << self.order)).div_ceil(8), bit as u32 % 8)
    }

    fn get(self, block: &[u8], index: u64) -> u64 {
        let (bytes, shift) = self.locate(index);
        big_endian(&block[bytes]) >> shift & self.max()
    }

    fn set(self, block: &mut [u8], index: u64, count: u64) {
        let (bytes, shift) = self.locate(index);
        let bytes = &mut block[bytes];
        let merged = big_endian(bytes) & !(self.max() << shift) | count << shift;
        bytes.copy_from_slice(&merged.to_be_bytes()[8 - bytes.len()..]);
    }
}

/// Free clusters that lie together.
pub struct Space {
    pub clusters: Range<u64>,
    /// They lie past the end of the file, and so are known to read as zeros.
    pub fresh: bool,
}

pub struct Refcounts {
    cluster_size: u64,
    width: Width,
    per_block: u64,
    /// Where each refcount block is in the file, or zero.
    table: Vec<u64>,
    table_offset: u64,
    /// The entries of the table that the file lacks.
    new_blocks: Vec<usize>,
    blocks: TableCache,
    /// No cluster before this one is free.
    first_free: u64,
    /// No cluster from this one on has ever been written.
    first_fresh: u64,
    /// References that are gone from the tables in memory, but perhaps not yet from those in the file.
    released: Vec<u64>,
    /// The clusters of the header and the active tables, which a damaged image must not get us to overwrite.
    metadata: BTreeSet<u64>,
}

impl Refcounts {
    pub fn new(header: &Header, survey: Survey, cache_bytes: u64) -> Self {
        let (cluster_size, width) = (header.cluster_size(), Width { order: header.refcount_order });
        Self {
            cluster_size,
            width,
            per_block: width.count_in(cluster_size),
            table: survey.refcount_table,
            table_offset: header.refcount_table.start,
            new_blocks: Vec::new(),
            blocks: TableCache::new(cluster_size, cache_bytes),
            first_free: 0,
            first_fresh: survey.first_fresh,
            released: Vec::new(),
            metadata: survey.metadata,
        }
    }

    /// Finds between one and `wanted` free clusters. They stay free until `claim`, so a failed write undoes nothing.
    pub fn find_space(&mut self, file: &mut dyn Medium, wanted: u64) -> io::Result<Space> {
        loop {
            match self.table.get((self.first_free / self.per_block) as usize).copied() {
                None => self.grow_table(file)?,
                Some(0) => self.add_block(file)?,
                Some(_) => {
                    // A slice at a time, since the first search passes every cluster of the image.
                    let (offset, first) = self.locate(self.first_free)?;
                    let (width, slice) = (self.width, self.blocks.get(file, offset)?);
                    let count = width.count_in(slice.len() as u64);
                    let free = (first..count).find(|&index| width.get(slice, index) == 0);
                    self.first_free += free.unwrap_or(count) - first;
                    if free.is_some() {
                        break;
                    }
                }
            }
        }
        let mut clusters = self.first_free..self.first_free + 1;
        let limit = (clusters.start + wanted).min(clusters.end.next_multiple_of(self.per_block));
        while clusters.end < limit && self.get(file, clusters.end)? == 0 {
            clusters.end += 1;
        }
        Ok(Space { fresh: self.prepare(clusters.clone())?, clusters })
    }

    /// Gives a free cluster its first reference.
    pub fn claim(&mut self, file: &dyn Medium, cluster: u64) -> io::Result<()> {
        self.set(file, cluster, 1)
    }

    pub fn claim_for_table(&mut self, file: &dyn Medium, cluster: u64) -> io::Result<()> {
        self.claim(file, cluster)?;
        self.metadata.insert(cluster);
        Ok(())
    }

    /// Gives a cluster that is in use one more reference.
    pub fn raise(&mut self, file: &dyn Medium, cluster: u64) -> io::Result<()> {
        match self.get(file, cluster)? {
            0 => Err(damaged("a cluster in use has a refcount of zero")),
            count if count == self.width.max() => Err(io::Error::other("a cluster has too many references")),
            count => self.set(file, cluster, count + 1),
        }
    }

    /// Drops a reference to each cluster, at the next `apply_releases`.
    pub fn release(&mut self, clusters: Range<u64>) {
        self.released.extend(clusters);
    }

    /// Fails unless these clusters can be ones that hold guest data.
    pub fn check_data(&self, clusters: Range<u64>) -> io::Result<()> {
        if clusters.is_empty() {
            return Ok(());
        } else if clusters.end > self.first_fresh {
            return Err(damaged("an L2 entry points past the end of the file"));
        }
        self.check_not_metadata(clusters)
    }

    pub fn is_crowded(&self) -> bool {
        self.blocks.is_crowded() || self.released.len() >= MAX_RELEASED
    }

    /// Writes every changed refcount. They are durable after the next `sync`.
    pub fn write_back(&mut self, file: &mut dyn Medium) -> io::Result<()> {
        self.blocks.write_back(file)?;
        if !self.new_blocks.is_empty() {
            file.sync()?;
            for &index in &self.new_blocks {
                file.write_bytes(self.table_offset + 8 * index as u64, &mut self.table[index].to_be_bytes())?;
            }
            self.new_blocks.clear();
        }
        Ok(())
    }

    /// Lowers the refcounts of released clusters. No durable table may hold those references any more.
    pub fn apply_releases(&mut self, file: &mut dyn Medium) -> io::Result<()> {
        let mut released = std::mem::take(&mut self.released);
        released.sort_unstable();
        let mut freed = Vec::new();
        for cluster in released {
            let count = self.get(file, cluster)?;
            let count = count.checked_sub(1).ok_or_else(|| damaged("a cluster in use has a refcount of zero"))?;
            self.set(file, cluster, count)?;
            if count == 0 {
                self.first_free = self.first_free.min(cluster);
                self.metadata.remove(&cluster);
                freed.push(cluster);
            }
            if self.blocks.is_crowded() {
                self.blocks.write_back(file)?;
            }
        }
        for run in freed.chunk_by(|a, b| a + 1 == *b) {
            // Only host space depends on this.
            let _ = file.punch_hole(run[0] * self.cluster_size, run.len() as u64 * self.cluster_size);
        }
        Ok(())
    }

    /// Replaces all refcounts with `counts`, which leave out the refcounts' own clusters.
    pub fn rebuild(&mut self, file: &mut dyn Medium, counts: &[u32]) -> io::Result<()> {
        if counts.iter().any(|&count| u64::from(count) > self.width.max()) {
            return Err(damaged("a cluster has more references than its refcount can hold"));
        }
        let start = self.metadata.last().map_or(0, |last| last + 1).max(counts.len() as u64);
        let count = |cluster: u64| counts.get(cluster as usize).map_or(0, |&count| count.into());
        self.replace_table(file, 0, start, count)?;
        self.metadata.retain(|&cluster| cluster >= start || count(cluster) != 0);
        Ok(())
    }

    /// Where a cluster's refcount is: the offset of its 8-byte word in the file, and its index in that word.
    fn locate(&self, cluster: u64) -> io::Result<(u64, u64)> {
        let block = self.table.get((cluster / self.per_block) as usize).filter(|&&block| block != 0);
        let block = block.ok_or_else(|| damaged("a cluster in use has no refcount"))?;
        let (index, per_word) = (cluster % self.per_block, self.width.count_in(8));
        Ok((block + index / per_word * 8, index % per_word))
    }

    pub fn get(&mut self, file: &dyn Medium, cluster: u64) -> io::Result<u64> {
        let (offset, index) = self.locate(cluster)?;
        Ok(self.width.get(self.blocks.get(file, offset)?, index))
    }

    fn set(&mut self, file: &dyn Medium, cluster: u64, count: u64) -> io::Result<()> {
        let (offset, index) = self.locate(cluster)?;
        self.width.set(self.blocks.get_mut(file, offset)?, index, count);
        Ok(())
    }

    fn check_not_metadata(&self, clusters: Range<u64>) -> io::Result<()> {
        match self.metadata.range(clusters).next() {
            Some(cluster) => Err(damaged(format!("cluster {cluster} holds a table, but counts as free or as data"))),
            None => Ok(()),
        }
    }

    /// Comes before any write to free clusters. Returns whether they were fresh.
    fn prepare(&mut self, clusters: Range<u64>) -> io::Result<bool> {
        self.check_not_metadata(clusters.clone())?;
        let fresh = clusters.start >= self.first_fresh;
        self.first_fresh = self.first_fresh.max(clusters.end);
        Ok(fresh)
    }

    /// Makes the missing block for `first_free`. All that it covers is free, so it goes there and counts itself.
    fn add_block(&mut self, file: &mut dyn Medium) -> io::Result<()> {
        let (cluster, index) = (self.first_free, (self.first_free / self.per_block) as usize);
        self.prepare(cluster..cluster + 1)?;
        let mut block = vec![0; self.cluster_size as usize];
        self.width.set(&mut block, cluster % self.per_block, 1);
        file.write_bytes(cluster * self.cluster_size, &mut block)?;
        self.table[index] = cluster * self.cluster_size;
        self.new_blocks.push(index);
        self.metadata.insert(cluster);
        Ok(())
    }

    /// Moves to a larger table, which goes at `first_free`: the first cluster that the present one cannot cover.
    fn grow_table(&mut self, file: &mut dyn Medium) -> io::Result<()> {
        let old = self.table_offset / self.cluster_size;
        let old = old..old + self.table.len() as u64 * 8 / self.cluster_size;
        self.replace_table(file, self.table.len(), self.first_free, |_| 0)?;
        self.release(old);
        Ok(())
    }

    /// Writes new blocks to follow the first `kept`, and a table for them all, into the clusters from `start`.
    /// Then switches the image over in one step. `count` gives the refcounts of the other clusters in the new blocks.
    fn replace_table(
        &mut self,
        file: &mut dyn Medium,
        kept: usize,
        start: u64,
        count: impl Fn(u64) -> u64,
    ) -> io::Result<()> {
        // The new clusters need refcounts too, which may need more clusters.
        let (mut table_start, mut end) = (start + 1, start + 2);
        loop {
            let blocks = end.div_ceil(self.per_block);
            if blocks * 8 > MAX_REFCOUNT_TABLE_BYTES {
                let reason = "its refcount table is at the limit of 8 MiB; convert it to a larger cluster size";
                return Err(io::Error::new(io::ErrorKind::FileTooLarge, reason));
            }
            let table_clusters = (2 * blocks * 8).min(MAX_REFCOUNT_TABLE_BYTES).div_ceil(self.cluster_size);
            let after_blocks = start + blocks - kept as u64;
            if (table_start, end) == (after_blocks, after_blocks + table_clusters) {
                break;
            }
            (table_start, end) = (after_blocks, after_blocks + table_clusters);
        }
        self.prepare(start..end)?;

        let mut table = self.table[..kept].to_vec();
        let mut block = vec![0; self.cluster_size as usize];
        for place in start..table_start {
            for (index, cluster) in (0..self.per_block).zip(table.len() as u64 * self.per_block..) {
                self.width.set(&mut block, index, if (start..end).contains(&cluster) { 1 } else { count(cluster) });
            }
            file.write_bytes(place * self.cluster_size, &mut block)?;
            table.push(place * self.cluster_size);
        }
        let (table_offset, table_clusters) = (table_start * self.cluster_size, end - table_start);
        table.resize((table_clusters * self.cluster_size / 8) as usize, 0);
        file.write_bytes(table_offset, &mut table.iter().flat_map(|entry| entry.to_be_bytes()).collect::<Vec<_>>())?;
        file.sync()?;
        let mut fields = [&table_offset.to_be_bytes()[..], &(table_clusters as u32).to_be_bytes()].concat();
        file.write_bytes(REFCOUNT_TABLE_OFFSET, &mut fields)?;
        file.sync()?;

        (self.table, self.table_offset) = (table, table_offset);
        self.new_blocks.clear();
        self.metadata.extend(start..end);
        Ok(())
    }
}
