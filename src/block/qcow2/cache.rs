//! A bounded cache of an image's tables, in slices of at most a page.
//!
//! A changed slice reaches the file only in `write_back`, never by eviction, so its owner decides the order of writes.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::io;
use std::ops::Range;

use crate::block::file::Medium;

/// Slices are known by where they start in the file. None is both clean and dirty.
pub struct TableCache {
    slice_size: u64,
    capacity: usize,
    clean: HashMap<u64, Vec<u8>>,
    dirty: BTreeMap<u64, Vec<u8>>,
}

impl TableCache {
    pub fn new(cluster_size: u64, bytes: u64) -> Self {
        let slice_size = cluster_size.min(4096);
        Self { slice_size, capacity: (bytes / slice_size) as usize, clean: HashMap::new(), dirty: BTreeMap::new() }
    }

    /// The bytes from `offset` to the end of its slice.
    pub fn get(&mut self, file: &dyn Medium, offset: u64) -> io::Result<&[u8]> {
        let (start, within) = self.split(offset);
        if let Some(slice) = self.dirty.get(&start) {
            return Ok(&slice[within..]);
        }
        if self.clean.len() + self.dirty.len() >= self.capacity && !self.clean.contains_key(&start) {
            // The map's order is random, so this drops a random quarter: hits pay for no bookkeeping.
            let mut keep = [false, true, true, true].into_iter().cycle();
            self.clean.retain(|_, _| keep.next() == Some(true));
        }
        let slice = match self.clean.entry(start) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(file.read_bytes(start, self.slice_size)?),
        };
        Ok(&slice[within..])
    }

    /// Like `get`, and marks the slice as changed.
    pub fn get_mut(&mut self, file: &dyn Medium, offset: u64) -> io::Result<&mut [u8]> {
        let (start, within) = self.split(offset);
        self.get(file, offset)?;
        let slice = self.dirty.entry(start).or_insert_with(|| self.clean.remove(&start).expect("it was just loaded"));
        Ok(&mut slice[within..])
    }

    pub fn is_dirty(&self) -> bool {
        !self.dirty.is_empty()
    }

    /// Whether the owner should write back before it changes more.
    pub fn is_crowded(&self) -> bool {
        self.dirty.len() > self.capacity / 2
    }

    /// After a failure, the slices that were not written are still dirty.
    pub fn write_back(&mut self, file: &mut dyn Medium) -> io::Result<()> {
        while let Some(mut entry) = self.dirty.first_entry() {
            file.write_bytes(*entry.key(), entry.get_mut())?;
            let (start, slice) = entry.remove_entry();
            self.clean.insert(start, slice);
        }
        Ok(())
    }

    /// Drops what is known of a cluster's earlier use.
    pub fn forget(&mut self, cluster: Range<u64>) {
        for start in cluster.step_by(self.slice_size as usize) {
            self.clean.remove(&start);
        }
    }

    pub fn forget_all(&mut self) {
        self.clean.clear();
    }

    fn split(&self, offset: u64) -> (u64, usize) {
        let within = offset & (self.slice_size - 1);
        (offset - within, within as usize)
    }
}
