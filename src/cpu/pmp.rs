//! Physical memory protection, with a grain of four bytes.

use std::fmt;
use std::ops::Range;

use super::{Access, Hart, Privilege, State};
use crate::bus::PhysAddr;
use crate::isa::{CsrName, Extension};

pub const ENTRIES: usize = CsrName::named("pmpaddr").count as usize;

const R: u8 = 1;
const W: u8 = 2;
const X: u8 = 4;
const MATCHING: u8 = 3 << 3;
const TOR: u8 = 1 << 3;
const NA4: u8 = 2 << 3;
const NAPOT: u8 = 3 << 3;
const LOCKED: u8 = 1 << 7;
/// `pmpaddr` holds bits 55 to 2 of an address.
const ADDRESS: u64 = (1 << 54) - 1;

/// Which kinds of access are allowed.
#[derive(Clone, Copy)]
pub struct Rights(u8);

impl Rights {
    pub fn allow(self, access: Access) -> bool {
        let bit = match access {
            Access::Read => R,
            Access::Write => W,
            Access::Fetch => X,
        };
        self.0 & bit != 0
    }
}

/// An entry that matches something.
pub struct PmpEntry {
    pub index: usize,
    pub range: Range<u64>,
    config: u8,
}

impl fmt::Display for PmpEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { index, range: Range { start, end }, config } = self;
        let [r, w, x] =
            [(R, 'r'), (W, 'w'), (X, 'x')].map(|(bit, letter)| if config & bit != 0 { letter } else { '-' });
        let lock = if config & LOCKED != 0 { ", locked" } else { "" };
        write!(f, "entry {index} ({start:#x}..{end:#x}, {r}{w}{x}{lock})")
    }
}

impl State {
    /// By priority.
    pub fn pmp_entries(&self) -> impl Iterator<Item = PmpEntry> {
        let entries = (0..ENTRIES).map(|index| {
            let (config, address) = (self.pmpcfg[index], self.pmpaddr[index]);
            let words = match config & MATCHING {
                TOR => index.checked_sub(1).map_or(0, |below| self.pmpaddr[below])..address,
                NA4 => address..address + 1,
                NAPOT => address & (address + 1)..(address | (address + 1)) + 1,
                _ => 0..0,
            };
            PmpEntry { index, range: words.start << 2..words.end << 2, config }
        });
        entries.filter(|entry| !entry.range.is_empty())
    }
}

/// The entries that match anything, by priority.
#[derive(Default)]
pub struct Regions(Vec<(Range<u64>, u8)>);

impl Regions {
    fn of(state: &State) -> Self {
        Self(state.pmp_entries().map(|entry| (entry.range, entry.config)).collect())
    }

    /// What may be done to all of these bytes at once. Nothing, if the entry that decides covers only some.
    #[inline]
    pub fn rights(&self, address: PhysAddr, len: u64, privilege: Privilege) -> Rights {
        let (start, end) = (address.0, address.0.saturating_add(len));
        let machine = privilege == Privilege::Machine;
        Rights(match self.0.iter().find(|(range, _)| range.start < end && start < range.end) {
            Some((range, _)) if start < range.start || range.end < end => 0,
            Some((_, config)) if !machine || config & LOCKED != 0 => *config,
            _ if machine => R | W | X,
            _ => 0,
        })
    }
}

impl Hart {
    pub fn pmp_allows(&self, address: PhysAddr, access: Access, privilege: Privilege) -> bool {
        self.pmp.rights(address, 1, privilege).allow(access)
    }

    /// Writes the eight entries' configurations from `first` on.
    pub(super) fn write_pmpcfg(&mut self, first: usize, value: u64) {
        for (config, byte) in self.core.state.pmpcfg[first..].iter_mut().zip(value.to_le_bytes()) {
            if *config & LOCKED == 0 {
                // Writable but not readable is reserved.
                *config = byte & (LOCKED | MATCHING | X | R | if byte & R != 0 { W } else { 0 });
            }
        }
        self.pmp_changed();
    }

    pub(super) fn write_pmpaddr(&mut self, entry: usize, value: u64) {
        let state = &mut self.core.state;
        let bounds_locked = state.pmpcfg.get(entry + 1).is_some_and(|next| next & (LOCKED | MATCHING) == LOCKED | TOR);
        if state.pmpcfg[entry] & LOCKED == 0 && !bounds_locked {
            state.pmpaddr[entry] = value & ADDRESS;
            self.pmp_changed();
        }
    }

    pub(super) fn pmp_changed(&mut self) {
        self.pmp = if self.platform.extensions.has(Extension::Pmp) {
            Regions::of(&self.core.state)
        } else {
            Regions(vec![(0..u64::MAX, R | W | X)])
        };
        self.core.tlb.flush_machine();
        self.flush_tlb();
    }
}
