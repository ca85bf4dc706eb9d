//! Has a spare core take the page faults that a guest is about to cause.
//!
//! The first touch of a huge page costs up to milliseconds in a virtual machine. Kernels hand out fresh memory in runs,
//! so the pages next to a run are the ones to fetch.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::background;
use super::memory::{HUGE_PAGE, Mapping};

/// How many huge pages beyond a run are fetched.
const REACH: usize = 4;
/// A guest that uses fewer huge pages than this is left alone.
const START: usize = 8;

#[derive(PartialEq, Eq)]
enum Page {
    Requested,
    Used,
}

pub struct Prefaulter {
    mapping: Arc<Mapping>,
    pages: Mutex<FxHashMap<usize, Page>>,
}

impl Prefaulter {
    pub fn new(mapping: Arc<Mapping>) -> Self {
        Self { mapping, pages: Mutex::default() }
    }

    /// The byte at `offset` is about to be used, perhaps for the first time.
    pub fn notice(&self, offset: usize) {
        let (page, mut pages) = (offset / HUGE_PAGE, self.pages.lock());
        if pages.insert(page, Page::Used) == Some(Page::Used) || pages.len() < START {
            return;
        }
        for direction in [1, -1] {
            let along = |distance: usize, direction: isize| page.checked_add_signed(distance as isize * direction);
            let used = |page: usize| pages.get(&page) == Some(&Page::Used);
            if (1..=2).filter_map(|distance| along(distance, -direction)).any(used) {
                for next in (1..=REACH).filter_map(|distance| along(distance, direction)) {
                    pages.entry(next).or_insert_with(|| {
                        let mapping = self.mapping.clone();
                        background::run(move || mapping.populate(next * HUGE_PAGE, HUGE_PAGE));
                        Page::Requested
                    });
                }
            }
        }
    }
}
