//! Sv39, Sv48 and Sv57 page tables, and what makes a hart forget what it read in them.

use rustc_hash::FxHashSet;

use super::kept::{Leaf, Purpose, Translations};
use super::tlb::Lifetime;
use super::{Access, Exception, Hart, Mode, Privilege, envcfg, status};
use crate::bus::{PAGE_SIZE, PhysAddr, Request, VirtAddr};
use crate::isa::{Extension, Extensions};

pub(super) const V: u64 = 1;
pub(super) const R: u64 = 1 << 1;
pub(super) const W: u64 = 1 << 2;
pub(super) const X: u64 = 1 << 3;
pub(super) const U: u64 = 1 << 4;
const G: u64 = 1 << 5;
pub(super) const A: u64 = 1 << 6;
pub(super) const D: u64 = 1 << 7;
const PBMT: u64 = 3 << 61;
const N: u64 = 1 << 63;
/// Clear in an ordinary entry.
const HIGH_BITS: u64 = !0 << 54;
pub(super) const PPN: u64 = (1 << 44) - 1;

const SHORTCUTS: usize = 256;
/// More superpages than this in the TLB, and it is flushed.
const SUPERPAGE_LIMIT: usize = 1 << 16;

/// How many levels the page table has under this `satp`: zero without paging. None if the mode is reserved.
pub(super) fn levels(satp: u64) -> Option<u32> {
    match satp >> 60 {
        0 => Some(0),
        mode @ 8..=10 => Some(mode as u32 - 5),
        _ => None,
    }
}

/// The physical page number in the entry at `slot`. Each of the sixteen entries of a 64 KiB page has its own part.
pub(super) fn frame(pte: u64, slot: PhysAddr) -> u64 {
    let number = pte >> 10 & PPN;
    if pte & N == 0 { number } else { number & !15 | (slot.0 / 8 % 16) }
}

/// Whether an entry's high bits are all ones that Svnapot and Svpbmt define. Memory types change nothing here.
pub(super) fn high_bits_are_legal(pte: u64, level: u32, extensions: Extensions) -> bool {
    let napot = extensions.has(Extension::Svnapot) && level == 0 && pte >> 10 & 15 == 8;
    let typed = extensions.has(Extension::Svpbmt) && pte & PBMT != PBMT;
    let legal = if napot { N } else { 0 } | if typed { PBMT } else { 0 };
    pte & HIGH_BITS & !(if pte & (R | X) != 0 { legal } else { 0 }) == 0
}

fn asid(satp: u64) -> u16 {
    (satp >> 44) as u16
}

/// The size of a leaf at `level`, as a power of two.
pub(super) fn shift(level: u32) -> u32 {
    12 + 9 * level
}

/// Names the superpage at `level` that holds `address`.
fn superpage(address: VirtAddr, level: u32) -> u64 {
    address.0 >> shift(level) << 3 | u64::from(level)
}

pub struct Translation {
    pub address: PhysAddr,
    /// Whether the page can be read whatever `mstatus.MXR` is.
    pub readable: bool,
    /// Whether the page can be written with no change to its entry.
    pub writable: bool,
    pub executable: bool,
    pub lifetime: Lifetime,
}

impl Translation {
    #[inline]
    fn by(Leaf { pte, level, lifetime }: Leaf, address: VirtAddr) -> Self {
        let address = PhysAddr((pte >> 10) * PAGE_SIZE) + (address.0 & ((1 << shift(level)) - 1));
        Self { address, readable: pte & R != 0, writable: pte & (W | D) == W | D, executable: pte & X != 0, lifetime }
    }
}

/// A point part of the way through a walk.
#[derive(Clone, Copy, Default)]
struct Position {
    /// The table's place in RAM.
    table: PhysAddr,
    level: u32,
    global: bool,
}

/// Where the last walk in a 2 MiB range found its leaf.
#[derive(Clone, Copy, Default)]
struct Shortcut {
    range: u64,
    epoch: u64,
    position: Position,
}

pub struct Cache {
    shortcuts: Box<[Shortcut; SHORTCUTS]>,
    /// Shortcuts from other epochs are stale.
    epoch: u64,
    /// The local and the global superpages that the TLB may hold pieces of.
    superpages: [FxHashSet<u64>; 2],
    /// In deterministic mode these take the place of the shortcuts.
    pub kept: Option<Translations>,
}

impl Default for Cache {
    fn default() -> Self {
        Self {
            shortcuts: Box::new([Shortcut::default(); SHORTCUTS]),
            epoch: 1,
            superpages: Default::default(),
            kept: None,
        }
    }
}

impl Hart {
    /// Translates an address, and sets the A and D bits that this access needs.
    #[inline]
    pub(super) fn translate(
        &mut self,
        address: VirtAddr,
        access: Access,
        mode: Mode,
    ) -> Result<Translation, Exception> {
        let satp = self.core.state.satp;
        let levels = levels(satp).unwrap_or(0);
        if mode == Mode::Machine || levels == 0 {
            let lifetime = if mode == Mode::Machine { Lifetime::Machine } else { Lifetime::Global };
            let address = PhysAddr(address.0);
            return Ok(Translation { address, readable: true, writable: true, executable: true, lifetime });
        }
        if self.walks.kept.is_some()
            && let Some(translation) = self.recall(address, access, mode)
        {
            return Ok(translation);
        }
        let (page_fault, access_fault) = (access.page_fault(address), access.access_fault(address));
        let range = address.0 >> shift(1);
        let shortcut = self.walks.shortcuts[range as usize % SHORTCUTS];
        let mut at = shortcut.position;
        if (shortcut.range, shortcut.epoch) != (range, self.walks.epoch) {
            if !matches!(address.0 as i64 >> (shift(levels) - 1), 0 | -1) {
                return Err(page_fault);
            }
            at = Position { table: PhysAddr((satp & PPN) * PAGE_SIZE), level: levels - 1, global: false };
        }
        loop {
            let slot = at.table + 8 * (address.0 >> shift(at.level) & 511);
            let rights = self.pmp.rights(slot, 8, Privilege::Supervisor);
            let ram = &self.platform.ram;
            let offset = ram.offset_of(slot, 8).ok().filter(|_| rights.allow(Access::Read)).ok_or(access_fault)?;
            let mut pte = ram.load(offset, 8);
            if pte & V == 0 || pte & (R | W) == W {
                return Err(page_fault);
            }
            let frame = if pte & HIGH_BITS == 0 {
                pte >> 10
            } else {
                self.extended_frame(pte, slot, at.level).ok_or(page_fault)?
            };
            let (target, global) = (PhysAddr(frame * PAGE_SIZE), at.global || pte & G != 0);
            if pte & (R | X) == 0 {
                if at.level == 0 || pte & (U | A | D) != 0 {
                    return Err(page_fault);
                }
                at = Position { table: target, level: at.level - 1, global };
                continue;
            }
            let within = (1 << shift(at.level)) - 1;
            if target.0 & within != 0 || !self.leaf_allows(pte, access, mode) {
                return Err(page_fault);
            }
            let needed = if access == Access::Write { A | D } else { A };
            if pte & needed != needed {
                if !self.updates_entries() {
                    return Err(page_fault);
                } else if !rights.allow(Access::Write) {
                    return Err(access_fault);
                } else if ram.update(offset, 8, |now| (now == pte).then_some(pte | needed)) != pte {
                    continue;
                }
                ram.written(offset, 8);
                pte |= needed;
            }
            let lifetime = if global { Lifetime::Global } else { Lifetime::Local };
            let leaf = Leaf { pte: frame << 10 | pte & 0xff, level: at.level, lifetime };
            self.remember_superpage(address, leaf);
            match &mut self.walks.kept {
                Some(kept) => kept.keep(address, Purpose::of(access, mode), leaf),
                None => {
                    self.walks.shortcuts[range as usize % SHORTCUTS] =
                        Shortcut { range, epoch: self.walks.epoch, position: at };
                }
            }
            return Ok(Translation::by(leaf, address));
        }
    }

    /// The kept translation, if it allows the access as it is. If it does not, it is forgotten.
    #[inline(never)]
    fn recall(&mut self, address: VirtAddr, access: Access, mode: Mode) -> Option<Translation> {
        let purpose = Purpose::of(access, mode);
        let leaf = self.walks.kept.as_ref()?.find(address, purpose)?;
        if self.leaf_allows(leaf.pte, access, mode) && (access != Access::Write || leaf.pte & D != 0) {
            self.remember_superpage(address, leaf);
            return Some(Translation::by(leaf, address));
        }
        self.walks.kept.as_mut()?.forget(address, purpose);
        if leaf.level == 0 {
            self.core.tlb.flush_data(address)
        } else {
            self.core.tlb.flush_all_data()
        }
        None
    }

    #[cold]
    fn extended_frame(&self, pte: u64, slot: PhysAddr, level: u32) -> Option<u64> {
        let enabled = pte & PBMT == 0 || self.core.state.menvcfg & envcfg::PBMTE != 0;
        (enabled && high_bits_are_legal(pte, level, self.platform.extensions)).then(|| frame(pte, slot))
    }

    /// Whether the hart sets A and D itself. As in QEMU, it does when it has neither extension.
    fn updates_entries(&self) -> bool {
        let has = |extension| self.platform.extensions.has(extension);
        self.core.state.menvcfg & envcfg::ADUE != 0 || !has(Extension::Svadu) && !has(Extension::Svade)
    }

    fn leaf_allows(&self, pte: u64, access: Access, mode: Mode) -> bool {
        let owner = match mode {
            Mode::User => pte & U != 0,
            Mode::SupervisorSum if access != Access::Fetch => true,
            _ => pte & U == 0,
        };
        let any_of = match access {
            Access::Read if self.core.state.status(status::MXR) => R | X,
            Access::Read => R,
            Access::Write => W,
            Access::Fetch => X,
        };
        owner && pte & any_of != 0
    }

    #[inline]
    fn remember_superpage(&mut self, address: VirtAddr, Leaf { level, lifetime, .. }: Leaf) {
        if level > 0 {
            if self.walks.superpages[lifetime as usize].len() >= SUPERPAGE_LIMIT && self.walks.kept.is_none() {
                // Not at once: compiled code that waits for this walk relies on its fetch entry.
                self.line.post(Request::FlushTlb);
            }
            self.walks.superpages[lifetime as usize].insert(superpage(address, level));
        }
    }

    /// The TLB holds one address space, so a switch drops all but the global entries.
    /// Without even Sv39, `satp` is always zero.
    pub(super) fn write_satp(&mut self, satp: u64) {
        let old = self.core.state.satp;
        let has = |levels: u32| self.platform.extensions.has(Extension::PAGING[levels.saturating_sub(3) as usize]);
        if levels(satp).is_some_and(has) && satp != old {
            self.core.state.satp = satp;
            if levels(satp) == levels(old) {
                self.flush_local()
            } else {
                self.flush_tlb()
            }
            self.enter_space(old);
        }
    }

    /// `sfence.vma`. None stands for all.
    pub fn fence_translations(&mut self, address: Option<VirtAddr>, space: Option<u16>) {
        match (address, space) {
            (_, Some(space)) if space != asid(self.core.state.satp) => {}
            (None, None) => self.flush_tlb(),
            (None, Some(_)) => self.flush_local(),
            (Some(address), _) => self.flush_page(address),
        }
    }

    fn flush_page(&mut self, address: VirtAddr) {
        self.counters.page_flushes += 1;
        self.walks.epoch += 1;
        self.walks.kept.iter_mut().for_each(|kept| kept.forget_page(address));
        let sets = &mut self.walks.superpages;
        if (2..5).any(|level| sets.iter().any(|set| set.contains(&superpage(address, level)))) {
            self.counters.full_flushes += 1;
            self.drop_entries(Lifetime::Local);
            return self.drop_entries(Lifetime::Global);
        }
        let in_superpage = sets[0].remove(&superpage(address, 1)) | sets[1].remove(&superpage(address, 1));
        self.core.tlb.flush_range(address, 1 << shift(in_superpage.into()));
    }

    pub(super) fn flush_local(&mut self) {
        self.counters.local_flushes += 1;
        self.forget_translations(Lifetime::Local);
    }

    pub(super) fn flush_tlb(&mut self) {
        self.counters.full_flushes += 1;
        self.forget_translations(Lifetime::Local);
        self.forget_translations(Lifetime::Global);
    }

    fn forget_translations(&mut self, lifetime: Lifetime) {
        self.walks.kept.iter_mut().for_each(|kept| kept.forget_all(lifetime));
        self.drop_entries(lifetime);
    }

    fn drop_entries(&mut self, lifetime: Lifetime) {
        self.walks.epoch += 1;
        self.walks.superpages[lifetime as usize].clear();
        self.core.tlb.flush(lifetime);
    }
}
