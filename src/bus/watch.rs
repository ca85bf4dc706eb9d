//! Notices writes to the pages of RAM that hold compiled code.
//!
//! A page is either watched or open to direct writes through some harts' TLBs. Both sides announce themselves first
//! and look for the other second, so at least one of them sees the other. Every other write reports afterwards.

use std::ops::Range;
use std::sync::atomic::{
    AtomicBool, AtomicU64,
    Ordering::{Relaxed, SeqCst},
    fence,
};
use std::sync::{OnceLock, Weak};

use bytemuck::allocation::try_zeroed_slice_box;
use vm_memory::bitmap::{Bitmap, RefSlice, WithBitmapSlice};

use super::PAGE_SIZE;

const PAGE: usize = PAGE_SIZE as usize;

/// Whoever keeps compiled code.
pub trait CodeListener: Send + Sync {
    /// These bytes of a watched page have just been written.
    fn written(&self, page: usize, bytes: Range<usize>);
}

/// Pages are numbered from the start of RAM.
pub struct CodeWatch {
    watched: Box<[AtomicBool]>,
    /// For each page, the set of harts that may write it directly.
    writers: Box<[AtomicU64]>,
    /// The pages that have been written, or opened to a hart, since [`Self::take_written`].
    written: Box<[AtomicBool]>,
    listener: OnceLock<Weak<dyn CodeListener>>,
}

impl CodeWatch {
    pub(super) fn new(pages: usize) -> Option<Self> {
        let (watched, writers) = (try_zeroed_slice_box(pages).ok()?, try_zeroed_slice_box(pages).ok()?);
        Some(Self { watched, writers, written: try_zeroed_slice_box(pages).ok()?, listener: OnceLock::new() })
    }

    /// # Panics
    /// If there is a listener already.
    pub fn listen(&self, listener: Weak<dyn CodeListener>) {
        assert!(self.listener.set(listener).is_ok(), "RAM has one code cache");
    }

    /// Starts watching a page. Returns the harts that must give up writing it before its contents can be trusted.
    pub fn watch(&self, page: usize) -> u64 {
        self.watched[page].store(true, SeqCst);
        self.writers[page].load(SeqCst)
    }

    pub fn is_watched(&self, page: usize) -> bool {
        self.watched[page].load(Relaxed)
    }

    pub fn unwatch(&self, page: usize) {
        self.watched[page].store(false, SeqCst);
    }

    /// Whether `hart` may write the page directly. `held` collects the pages to pass to [`Self::release`].
    pub fn acquire(&self, page: usize, hart: usize, held: &mut Vec<u32>) -> bool {
        let (writers, bit) = (&self.writers[page], 1 << hart);
        if writers.load(SeqCst) & bit == 0 {
            if self.watched[page].load(SeqCst) {
                return false;
            }
            writers.fetch_or(bit, SeqCst);
            self.written[page].store(true, Relaxed);
            held.push(page as u32);
        }
        !self.watched[page].load(SeqCst)
    }

    /// The pages that may have changed since the last call, in order. Each hart must first give up its direct writes.
    pub fn take_written(&self) -> Vec<usize> {
        let pages: Vec<_> = (0..self.written.len()).filter(|&page| self.written[page].load(Relaxed)).collect();
        pages.iter().for_each(|&page| self.written[page].store(false, Relaxed));
        pages
    }

    /// Records that `hart` no longer writes these pages directly.
    pub fn release(&self, hart: usize, held: &mut Vec<u32>) {
        for page in held.drain(..) {
            self.writers[page as usize].fetch_and(!(1 << hart), SeqCst);
        }
    }
}

impl<'a> WithBitmapSlice<'a> for CodeWatch {
    type S = RefSlice<'a, Self>;
}

/// `vm-memory` calls `mark_dirty` after each write, so devices need do nothing.
impl Bitmap for CodeWatch {
    fn mark_dirty(&self, offset: usize, len: usize) {
        if len == 0 {
            return;
        }
        let (end, mut is_fenced) = (offset + len, false);
        for page in offset / PAGE..end.div_ceil(PAGE) {
            self.written[page].store(true, Relaxed);
            // The listener's lock orders the write as the fence does.
            let mut is_watched = self.is_watched(page);
            if !is_watched && !std::mem::replace(&mut is_fenced, true) {
                fence(SeqCst);
                is_watched = self.is_watched(page);
            }
            if is_watched && let Some(listener) = self.listener.get().and_then(Weak::upgrade) {
                listener.written(page, offset.saturating_sub(page * PAGE)..(end - page * PAGE).min(PAGE));
            }
        }
    }

    /// Nothing is remembered, so any byte may have been written.
    fn dirty_at(&self, _offset: usize) -> bool {
        true
    }

    fn slice_at(&self, offset: usize) -> RefSlice<'_, Self> {
        RefSlice::new(self, offset)
    }
}
