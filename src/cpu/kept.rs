//! The translations that a hart keeps in deterministic mode.
//!
//! A guest can tell whether a TLB holds an entry: by changing the page table without a fence, which even Linux does to
//! the A bit. But what the real TLB holds depends on the engine, on watchpoints and on snapshots. So here each leaf
//! that a walk finds is kept until the guest fences it, and the real TLB only ever holds copies of these.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::tlb::Lifetime;
use super::walk::shift;
use super::{Access, Hart, Mode};
use crate::bus::VirtAddr;
use crate::state::Value;

/// With more leaves than this at the start of its turn, a hart forgets them all.
const LIMIT: usize = 1 << 21;
const LEVELS: u32 = 5;

/// What a leaf was found for. Fetches are kept apart, so that no load or store can take a page from the running code.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Data,
    SupervisorFetch,
    UserFetch,
}

impl Purpose {
    const ALL: [Self; 3] = [Self::Data, Self::SupervisorFetch, Self::UserFetch];

    pub fn of(access: Access, mode: Mode) -> Self {
        match (access, mode) {
            (Access::Fetch, Mode::User) => Self::UserFetch,
            (Access::Fetch, _) => Self::SupervisorFetch,
            _ => Self::Data,
        }
    }

    fn class(self, level: u32) -> u32 {
        3 * level + self as u32
    }

    fn key(self, address: VirtAddr, level: u32) -> u64 {
        address.0 >> shift(level) << 4 | u64::from(self.class(level))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Leaf {
    /// The entry's flags, and its frame as in an ordinary entry.
    pub pte: u64,
    pub level: u32,
    pub lifetime: Lifetime,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Value", try_from = "Value")]
struct Leaves {
    by_key: FxHashMap<u64, u64>,
    /// The set of classes that `by_key` may have.
    classes: u16,
}

/// Keys and entries in one string of bytes, because a replay saves very many of them very often.
impl From<Leaves> for Value {
    fn from(leaves: Leaves) -> Self {
        Self::Bytes(
            Vec::from_iter(leaves.by_key.into_iter().flat_map(|(key, pte)| [key, pte].map(u64::to_le_bytes)))
                .into_flattened(),
        )
    }
}

impl TryFrom<Value> for Leaves {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let words = value.as_bytes().ok_or("translations are not bytes")?.as_chunks().0;
        let pair = |&[key, pte]: &[[u8; 8]; 2]| (u64::from_le_bytes(key), u64::from_le_bytes(pte) & !(!0 << 54));
        let by_key: FxHashMap<_, _> = words.as_chunks().0.iter().map(pair).collect();
        Ok(Self { classes: by_key.keys().fold(0, |classes, key| classes | 1 << (key & 15)), by_key })
    }
}

impl Leaves {
    fn may_have(&self, purpose: Purpose, level: u32) -> bool {
        self.classes >> purpose.class(level) & 1 != 0
    }
}

/// The local leaves and the global ones.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Translations([Leaves; 2]);

impl Translations {
    #[inline]
    pub(super) fn find(&self, address: VirtAddr, purpose: Purpose) -> Option<Leaf> {
        (0..LEVELS).find_map(|level| {
            [Lifetime::Local, Lifetime::Global].into_iter().find_map(|lifetime| {
                let leaves = Some(&self.0[lifetime as usize]).filter(|leaves| leaves.may_have(purpose, level))?;
                Some(Leaf { pte: *leaves.by_key.get(&purpose.key(address, level))?, level, lifetime })
            })
        })
    }

    pub(super) fn keep(&mut self, address: VirtAddr, purpose: Purpose, Leaf { pte, level, lifetime }: Leaf) {
        let leaves = &mut self.0[lifetime as usize];
        leaves.classes |= 1 << purpose.class(level);
        leaves.by_key.insert(purpose.key(address, level), pte);
    }

    pub(super) fn forget(&mut self, address: VirtAddr, purpose: Purpose) {
        for (leaves, level) in (0..2).flat_map(|leaves| (0..LEVELS).map(move |level| (leaves, level))) {
            if self.0[leaves].may_have(purpose, level) {
                self.0[leaves].by_key.remove(&purpose.key(address, level));
            }
        }
    }

    pub(super) fn forget_page(&mut self, address: VirtAddr) {
        Purpose::ALL.into_iter().for_each(|purpose| self.forget(address, purpose));
    }

    pub(super) fn forget_all(&mut self, lifetime: Lifetime) {
        let Leaves { by_key, classes } = &mut self.0[lifetime as usize];
        let len = by_key.len();
        by_key.clear();
        // Clearing costs by the room, and the next address space may be small.
        by_key.shrink_to((4 * len).max(4096));
        *classes = 0;
    }
}

impl Hart {
    /// What the hart keeps, in deterministic mode. It is part of the state that decides the run.
    pub fn translations(&self) -> Option<&Translations> {
        self.walks.kept.as_ref()
    }

    /// With `Some`, the hart keeps translations from now on, and begins with these.
    pub fn set_translations(&mut self, translations: Option<Translations>) {
        self.flush_tlb();
        self.walks.kept = translations;
    }

    /// Bounds the memory that kept translations take. The caller does this at reproducible points.
    pub fn limit_translations(&mut self) {
        if self.translations().is_some_and(|kept| kept.0.iter().any(|leaves| leaves.by_key.len() > LIMIT)) {
            self.flush_tlb();
        }
    }
}
