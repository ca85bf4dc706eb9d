//! Direct-mapped caches from virtual pages to the host's addresses: a data table and a fetch table for each mode.
//!
//! The tables are large, so that they rarely miss. Logs of the filled slots make a flush cost only what was filled.

use bytemuck::Zeroable;

use super::{Access, Mode};
use crate::bus::{PAGE_SIZE, VirtAddr};

/// A run of [`Tlb::entries`].
#[derive(Clone, Copy)]
pub struct Table {
    pub start: usize,
    /// A power of two.
    pub len: usize,
}

/// The data tables and then the fetch tables, each in the order of [`Mode`].
const SIZES: [usize; 8] = [1 << 16, 1 << 16, 1 << 14, 1 << 14, 1 << 13, 1 << 13, 1 << 10, 1 << 10];
const TABLES: [Table; 8] = {
    let (mut tables, mut index) = ([Table { start: 0, len: SIZES[0] }; 8], 1);
    while index < 8 {
        tables[index] = Table { start: tables[index - 1].start + SIZES[index - 1], len: SIZES[index] };
        index += 1;
    }
    tables
};
const SLOTS: usize = TABLES[7].start + TABLES[7].len;

/// How many pages of compiled code the fetch tables can tell apart.
pub const CODE_IDS: usize = 1 << 16;

impl Table {
    #[inline(always)]
    pub const fn of(mode: Mode, access: Access) -> Self {
        TABLES[mode as usize + if matches!(access, Access::Fetch) { 4 } else { 0 }]
    }

    #[inline(always)]
    const fn slot(self, address: VirtAddr) -> usize {
        self.start + ((address.0 / PAGE_SIZE) as usize & (self.len - 1))
    }

    /// The tables that depend on the page table.
    fn paged() -> impl Iterator<Item = Self> {
        Mode::ALL[..3].iter().flat_map(|&mode| [Self::of(mode, Access::Read), Self::of(mode, Access::Fetch)])
    }
}

/// A tag that no page of this slot has. It is zero wherever it can be, so that untouched memory is an empty table.
fn vacant(slot: usize) -> u64 {
    if slot.is_multiple_of(1 << 10) && TABLES.iter().any(|table| table.start == slot) { PAGE_SIZE } else { 0 }
}

#[derive(Clone, Copy, Zeroable)]
#[repr(C, align(32))]
pub struct Entry {
    /// The virtual page, if it may be read, or in a fetch table executed.
    pub read: u64,
    /// The virtual page, if it may be written directly.
    pub write: u64,
    /// The page's address on the host.
    pub host: u64,
    /// In a fetch table, the compiler's number for the page, or zero.
    pub code: u32,
    lifetime: Lifetime,
    /// The set of logs that hold this slot.
    logged: u8,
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

#[derive(Zeroable)]
struct Log {
    len: usize,
    slots: [u32; SLOTS],
}

#[derive(Zeroable)]
#[repr(C)]
pub struct Tlb {
    pub entries: [Entry; SLOTS],
    /// For each number in [`Entry::code`], that entry's virtual page plus one. Zero if no entry has the number.
    pub code_pages: [u64; CODE_IDS],
    logs: [Log; 3],
}

impl Tlb {
    pub(super) fn init(&mut self) {
        for table in TABLES {
            self.clear(table.start);
        }
    }

    #[inline(always)]
    pub fn lookup(&self, mode: Mode, access: Access, address: VirtAddr) -> Option<&Entry> {
        let entry = &self.entries[Table::of(mode, access).slot(address)];
        (address.page().0 == if access == Access::Write { entry.write } else { entry.read }).then_some(entry)
    }

    pub(super) fn fill(&mut self, table: Table, address: VirtAddr, host: u64, writable: bool, lifetime: Lifetime) {
        let slot = table.slot(address);
        self.clear(slot);
        let entry = &mut self.entries[slot];
        (entry.read, entry.host, entry.lifetime) = (address.page().0, host, lifetime);
        if writable {
            entry.write = entry.read;
        }
        if entry.logged & 1 << lifetime as u8 == 0 {
            entry.logged |= 1 << lifetime as u8;
            let log = &mut self.logs[lifetime as usize];
            log.slots[log.len] = slot as u32;
            log.len += 1;
        }
    }

    /// Numbers the fetch entry for `address`. Only one entry at a time can have each number.
    pub fn attach_code(&mut self, mode: Mode, address: VirtAddr, code: u32) {
        self.detach_code(mode, code);
        self.entries[Table::of(mode, Access::Fetch).slot(address)].code = code;
        self.code_pages[code as usize] = address.page().0 + 1;
    }

    pub fn detach_code(&mut self, mode: Mode, code: u32) {
        if let Some(page) = std::mem::take(&mut self.code_pages[code as usize]).checked_sub(1) {
            self.entries[Table::of(mode, Access::Fetch).slot(VirtAddr(page))].code = 0;
        }
    }

    pub fn detach_all_code(&mut self) {
        self.each_filled(Self::detach_slot);
    }

    pub(super) fn revoke_writes(&mut self) {
        self.each_filled(|tlb, slot| tlb.entries[slot].write = vacant(slot));
    }

    /// Drops the entries for the aligned range of `size` bytes around `address`.
    pub(super) fn flush_range(&mut self, address: VirtAddr, size: u64) {
        let start = VirtAddr(address.0 & !(size - 1));
        for table in Table::paged() {
            for page in (0..size).step_by(PAGE_SIZE as usize).map(|offset| start + offset) {
                if self.entries[table.slot(page)].read == page.0 {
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
            if slot < Table::of(Mode::User, Access::Fetch).start {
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
            self.entries[slot].logged &= !(1 << lifetime as u8);
            if self.entries[slot].lifetime == lifetime {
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
        let entry = &mut self.entries[slot];
        (entry.read, entry.write) = (vacant(slot), vacant(slot));
    }

    #[inline]
    fn detach_slot(&mut self, slot: usize) {
        let code = std::mem::take(&mut self.entries[slot].code);
        if code != 0 {
            self.code_pages[code as usize] = 0;
        }
    }
}
