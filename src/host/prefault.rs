//! Has a spare core take the page faults that a guest is about to cause.
//!
//! The first touch of a huge page costs up to milliseconds in a virtual machine. Kernels hand out fresh memory in runs,
//! so the pages next to a run are the ones to fetch.

use std::sync::Arc;
use std::thread;

use crossbeam_channel::Sender;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::memory::{HUGE_PAGE, Mapping};

/// How many huge pages beyond a run are fetched.
const REACH: usize = 4;
/// A guest that uses fewer huge pages than this gets no thread.
const START: usize = 8;

#[derive(PartialEq, Eq)]
enum Page {
    Requested,
    Used,
}

#[derive(Default)]
struct State {
    pages: FxHashMap<usize, Page>,
    /// Dropping it ends the thread.
    requests: Option<Sender<usize>>,
}

pub struct Prefaulter {
    mapping: Arc<Mapping>,
    state: Mutex<State>,
}

impl Prefaulter {
    pub fn new(mapping: Arc<Mapping>) -> Self {
        Self { mapping, state: Mutex::default() }
    }

    /// The byte at `offset` is about to be used, perhaps for the first time.
    pub fn notice(&self, offset: usize) {
        let (page, State { pages, requests }) = (offset / HUGE_PAGE, &mut *self.state.lock());
        if pages.insert(page, Page::Used) == Some(Page::Used) || pages.len() < START {
            return;
        }
        for direction in [1, -1] {
            let along = |distance: usize, direction: isize| page.checked_add_signed(distance as isize * direction);
            let used = |page: usize| pages.get(&page) == Some(&Page::Used);
            if (1..=2).filter_map(|distance| along(distance, -direction)).any(used) {
                for next in (1..=REACH).filter_map(|distance| along(distance, direction)) {
                    pages.entry(next).or_insert_with(|| {
                        let _ = requests.get_or_insert_with(|| self.start()).send(next);
                        Page::Requested
                    });
                }
            }
        }
    }

    fn start(&self) -> Sender<usize> {
        let ((requests, pages), mapping) = (crossbeam_channel::unbounded::<usize>(), self.mapping.clone());
        let work = move || pages.into_iter().for_each(|page| mapping.populate(page * HUGE_PAGE, HUGE_PAGE));
        // Without the thread, the guest only takes its own faults.
        let _ = thread::Builder::new().name("prefault".into()).spawn(work);
        requests
    }
}
