//! Direct-mapped caches from virtual pages to the host's addresses: a fetch table and a data table for each mode.
//!
//! The tables are large, so that they rarely miss. Logs of the filled slots make a flush cost only what was filled.
//! Each field has an array of its own, so that compiled code can scale a slot's number as it loads.

use bytemuck::Zeroable;

use super::{Access, Mode};
use crate::bus::{PAGE_SIZE, VirtAddr};

/// A run of slots.
#[derive(Clone, Copy)]
pub struct Table {
    pub start: usize,
    /// A power of two.
    pub len: usize,
}

/// The slots of each data table.
pub const DATA_LEN: usize = 1 << 16;
/// The slots of each fetch table. Those tables come first.
const FETCH_LEN: usize = 1 << 13;
const FETCH_SLOTS: usize = Mode::ALL.len() * FETCH_LEN;
const SLOTS: usize = FETCH_SLOTS + Mode::ALL.len() * DATA_LEN;

/// How many pages of compiled code the fetch tables can tell apart.
pub const CODE_IDS: usize = 1 << 16;

impl Table {
    #[inline(always)]
    pub const fn of(mode: Mode, access: Access) -> Self {
        match access {
            Access::Fetch => Self { start: mode as usize * FETCH_LEN, len: FETCH_LEN },
            _ => Self { start: FETCH_SLOTS + mode as usize * DATA_LEN, len: DATA_LEN },
        }
    }

    #[inline(always)]
    const fn slot(self, address: VirtAddr) -> usize {
        self.start + ((address.0 / PAGE_SIZE) as usize & (self.len - 1))
    }

    fn all(modes: &[Mode]) -> impl Iterator<Item = Self> {
        modes.iter().flat_map(|&mode| [Self::of(mode, Access::Read), Self::of(mode, Access::Fetch)])
    }
}

/// A tag that no page of this slot has. It is zero wherever it can be, so that untouched memory is an empty table.
fn vacant(slot: usize) -> u64 {
    if slot.is_multiple_of(FETCH_LEN) { PAGE_SIZE } else { 0 }
}

/// Which flushes end an entry.
#[derive(Clone, Copy, PartialEq, Eq, Zeroable)]
#[repr(u8)]
pub enum Lifetime {
    /// It belongs to the current address space.
    Local = 0,
    /// It is the same in all address spaces.
    Global,
    /// It does not depend on the page table.
    Machine,
}

/// How the page of an entry may be written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Writes {
    /// The entry does not say.
    Unknown,
    /// Freely, but it holds compiled code, so each write must be reported.
    Reported,
    Direct,
}

/// What compiled code does not read of an entry.
#[derive(Clone, Copy, Zeroable)]
#[repr(align(4))]
struct Note {
    lifetime: Lifetime,
    /// The set of logs that hold this slot.
    logged: u8,
    reported_writes: bool,
}

#[derive(Zeroable)]
struct Log {
    len: usize,
    slots: [u32; SLOTS],
}

#[derive(Zeroable)]
#[repr(C, align(64))]
pub struct Tlb {
    /// The virtual page, if it may be read, or in a fetch table executed.
    pub read: [u64; SLOTS],
    /// The virtual page, if it may be written directly.
    pub write: [u64; SLOTS],
    /// The page's address on the host.
    pub host: [u64; SLOTS],
    /// That less the virtual page.
    pub addend: [u64; SLOTS],
    /// The compiler's number for the page, or zero.
    pub code: [u16; FETCH_SLOTS],
    /// For each of those numbers, its entry's virtual page plus one. Zero if no entry has the number.
    pub code_pages: [u64; CODE_IDS],
    notes: [Note; SLOTS],
    logs: [Log; 3],
}

impl Tlb {
    pub(super) fn init(&mut self) {
        for Table { start, .. } in Table::all(&Mode::ALL) {
            (self.read[start], self.write[start]) = (vacant(start), vacant(start));
        }
    }

    /// The host's address for the page.
    #[inline(always)]
    pub fn lookup(&self, mode: Mode, access: Access, address: VirtAddr) -> Option<u64> {
        let slot = Table::of(mode, access).slot(address);
        let tag = if access == Access::Write { self.write[slot] } else { self.read[slot] };
        (tag == address.page().0).then(|| self.host[slot])
    }

    /// As [`Self::lookup`], for a page with [`Writes::Reported`].
    #[inline(always)]
    pub(super) fn lookup_reported(&self, mode: Mode, address: VirtAddr) -> Option<u64> {
        let slot = Table::of(mode, Access::Write).slot(address);
        self.lookup(mode, Access::Read, address).filter(|_| self.notes[slot].reported_writes)
    }

    /// The number of the page's compiled code, or zero.
    #[inline(always)]
    pub fn code_at(&self, mode: Mode, address: VirtAddr) -> u16 {
        let slot = Table::of(mode, Access::Fetch).slot(address);
        if self.read[slot] == address.page().0 { self.code[slot] } else { 0 }
    }

    #[inline]
    pub(super) fn fill(&mut self, table: Table, address: VirtAddr, host: u64, writes: Writes, lifetime: Lifetime) {
        let (slot, page) = (table.slot(address), address.page().0);
        self.detach_slot(slot);
        (self.read[slot], self.host[slot], self.addend[slot]) = (page, host, host.wrapping_sub(page));
        self.write[slot] = if writes == Writes::Direct { page } else { vacant(slot) };
        let note = &mut self.notes[slot];
        (note.lifetime, note.reported_writes) = (lifetime, writes == Writes::Reported);
        if note.logged & 1 << lifetime as u8 == 0 {
            note.logged |= 1 << lifetime as u8;
            let log = &mut self.logs[lifetime as usize];
            log.slots[log.len] = slot as u32;
            log.len += 1;
        }
    }

    /// Numbers the fetch entry for `address`. Only one entry at a time can have each number.
    pub fn attach_code(&mut self, mode: Mode, address: VirtAddr, code: u16) {
        self.detach_code(mode, code);
        self.code[Table::of(mode, Access::Fetch).slot(address)] = code;
        self.code_pages[usize::from(code)] = address.page().0 + 1;
    }

    pub fn detach_code(&mut self, mode: Mode, code: u16) {
        if let Some(page) = std::mem::take(&mut self.code_pages[usize::from(code)]).checked_sub(1) {
            self.code[Table::of(mode, Access::Fetch).slot(VirtAddr(page))] = 0;
        }
    }

    pub fn detach_all_code(&mut self) {
        self.each_filled(Self::detach_slot);
    }

    pub(super) fn revoke_writes(&mut self) {
        self.each_filled(|tlb, slot| tlb.write[slot] = vacant(slot));
    }

    /// Drops the entries for the aligned range of `size` bytes around `address`.
    pub(super) fn flush_range(&mut self, address: VirtAddr, size: u64) {
        let start = VirtAddr(address.0 & !(size - 1));
        for table in Table::all(&[Mode::User, Mode::Supervisor, Mode::SupervisorSum]) {
            for page in (0..size).step_by(PAGE_SIZE as usize).map(|offset| start + offset) {
                if self.read[table.slot(page)] == page.0 {
                    self.clear(table.slot(page));
                }
            }
        }
    }

    /// Drops one page from the data tables of all modes.
    pub(super) fn flush_data(&mut self, address: VirtAddr) {
        for mode in Mode::ALL {
            self.clear(Table::of(mode, Access::Read).slot(address));
        }
    }

    pub(super) fn flush_all_data(&mut self) {
        self.each_filled(|tlb, slot| {
            if slot >= FETCH_SLOTS {
                tlb.clear(slot);
            }
        });
    }

    pub(super) fn flush_machine(&mut self) {
        self.flush(Lifetime::Machine);
    }

    pub(super) fn flush(&mut self, lifetime: Lifetime) {
        for index in 0..std::mem::take(&mut self.logs[lifetime as usize].len) {
            let slot = self.logs[lifetime as usize].slots[index] as usize;
            self.notes[slot].logged &= !(1 << lifetime as u8);
            if self.notes[slot].lifetime == lifetime {
                self.clear(slot);
            }
        }
    }

    fn each_filled(&mut self, visit: impl Fn(&mut Self, usize)) {
        for log in 0..self.logs.len() {
            for index in 0..self.logs[log].len {
                visit(self, self.logs[log].slots[index] as usize);
            }
        }
    }

    #[inline]
    fn clear(&mut self, slot: usize) {
        self.detach_slot(slot);
        (self.read[slot], self.write[slot]) = (vacant(slot), vacant(slot));
    }

    #[inline]
    fn detach_slot(&mut self, slot: usize) {
        if let Some(code @ 1..) = self.code.get_mut(slot) {
            self.code_pages[usize::from(std::mem::take(code))] = 0;
        }
    }
}
