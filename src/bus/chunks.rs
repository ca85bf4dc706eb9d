//! Which parts of RAM have been used, and which still wait in a snapshot.
//!
//! Every way into RAM looks here first. So a snapshot is read only as far as the guest needs it, and saving one never
//! looks at RAM that the guest has left alone.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Release};

use bytemuck::allocation::try_zeroed_slice_box;
use parking_lot::{Mutex, RwLock};

pub const CHUNK_SIZE: usize = 64 << 10;

/// All zeros, and nobody has a pointer to it.
const BLANK: u8 = 0;
const PRESENT: u8 = 1;
/// Its contents are in the source, and nobody has a pointer to it.
const STORED: u8 = 2;

/// The contents of RAM, a chunk at a time.
pub trait RamSource: Send + Sync {
    /// The chunks that are not all zeros.
    fn chunks(&self) -> Vec<usize>;

    /// Gives one of those chunks. A hart is waiting for it in mid-instruction, so a source that fails must not return.
    fn fill(&self, chunk: usize, bytes: &mut [u8]);
}

pub(super) struct Chunks {
    states: Box<[AtomicU8]>,
    source: RwLock<Option<Arc<dyn RamSource>>>,
    /// Held while a chunk is filled. Chunks share them.
    filling: [Mutex<()>; 16],
}

impl Chunks {
    pub fn new(size: usize) -> Option<Self> {
        let states = try_zeroed_slice_box(size.div_ceil(CHUNK_SIZE)).ok()?;
        Some(Self { states, source: RwLock::default(), filling: Default::default() })
    }

    /// Whether these bytes lie in one chunk that is ready for use.
    #[inline(always)]
    pub fn is_ready(&self, offset: usize, len: usize) -> bool {
        offset % CHUNK_SIZE + len <= CHUNK_SIZE && self.states[offset / CHUNK_SIZE].load(Acquire) == PRESENT
    }

    /// Readies these bytes for use. While `fill` runs, nothing else can reach its chunk.
    pub fn prepare(&self, bytes: Range<usize>, fill: impl Fn(usize, &dyn RamSource)) {
        for chunk in bytes.start / CHUNK_SIZE..bytes.end.div_ceil(CHUNK_SIZE) {
            let state = &self.states[chunk];
            if state.load(Acquire) != PRESENT {
                let (source, _filling) = (self.source.read(), self.filling[chunk % self.filling.len()].lock());
                if let (STORED, Some(source)) = (state.load(Acquire), source.as_deref()) {
                    fill(chunk, source);
                }
                state.store(PRESENT, Release);
            }
        }
    }

    pub fn is_in_use(&self, chunk: usize) -> bool {
        self.states[chunk].load(Acquire) != BLANK
    }

    pub fn in_use(&self) -> impl Iterator<Item = usize> {
        (0..self.states.len()).filter(|&chunk| self.is_in_use(chunk))
    }

    /// Makes all contents come from `source`. `clear` gets each chunk that had others.
    pub fn replace(&self, source: Arc<dyn RamSource>, clear: impl Fn(usize)) {
        let mut current = self.source.write();
        for chunk in self.in_use() {
            if self.states[chunk].swap(BLANK, Release) == PRESENT {
                clear(chunk);
            }
        }
        source.chunks().into_iter().for_each(|chunk| self.states[chunk].store(STORED, Release));
        *current = Some(source);
    }
}
