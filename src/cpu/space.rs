//! Memory as a debugger sees it: no permission is checked, no accessed bit set, no trap raised and no device touched.

use std::fmt;
use std::ops::{ControlFlow, Range};

use super::walk::{A, D, PPN, R, U, V, W, X, frame, high_bits_are_legal, levels, shift};
use super::{Access, Hart, Mode, Platform, Privilege, State, status};
use crate::bus::{PAGE_SIZE, PhysAddr, VirtAddr};
use crate::isa::Extensions;

/// A page table may lead back into itself, so a listing reads no more entries than this.
const LISTING_LIMIT: usize = 1 << 24;

/// The addresses that one value of `satp` gives meaning to. With zero they are physical.
#[derive(Clone, Copy)]
pub struct AddressSpace<'a> {
    platform: &'a Platform,
    satp: u64,
}

/// An entry of a page table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PageEntry {
    /// Where the entry itself is.
    pub slot: PhysAddr,
    /// Zero for the tables of 4 KiB pages.
    pub level: u32,
    pub bits: u64,
    extensions: Extensions,
}

impl PageEntry {
    /// The page or the next table.
    pub fn target(&self) -> PhysAddr {
        PhysAddr(frame(self.bits, self.slot) * PAGE_SIZE)
    }

    /// How many bytes of the address space it decides.
    pub fn size(&self) -> u64 {
        1 << shift(self.level)
    }

    pub fn is_leaf(&self) -> bool {
        self.bits & (R | X) != 0
    }

    /// Why every access through this entry is a page fault, if it is.
    pub fn flaw(&self) -> Option<&'static str> {
        let flaws = [
            (self.bits & V == 0, "the entry is not valid"),
            (self.bits & (R | W) == W, "the entry is writable but not readable"),
            (!high_bits_are_legal(self.bits, self.level, self.extensions), "the entry has reserved bits set"),
            (self.is_leaf() && !self.target().0.is_multiple_of(self.size()), "the superpage is misaligned"),
            (!self.is_leaf() && self.level == 0, "the last level holds a pointer"),
            (!self.is_leaf() && self.bits & (U | A | D) != 0, "a pointer has U, A or D set"),
        ];
        flaws.into_iter().find_map(|(present, flaw)| present.then_some(flaw))
    }

    /// What in a leaf without a flaw can have made an access a page fault.
    pub fn objection(&self, access: Access, mode: Mode, state: &State) -> Option<&'static str> {
        let (has, user) = (|bits| self.bits & bits != 0, mode == Mode::User);
        let readable = if state.status(status::MXR) { R | X } else { R };
        let objections = [
            (user && !has(U), "U-mode may not use the page: it lacks the U bit"),
            (!user && has(U) && access == Access::Fetch, "S-mode may not execute the page: it has the U bit"),
            (mode == Mode::Supervisor && has(U), "S-mode may not use the page: it has the U bit, and SUM is clear"),
            (access == Access::Fetch && !has(X), "the page is not executable"),
            (access == Access::Read && !has(readable), "the page is not readable"),
            (access == Access::Write && !has(W), "the page is not writable"),
            (!has(A), "the page lacks the A bit, which this hart leaves to software"),
            (access == Access::Write && !has(D), "the page lacks the D bit, which this hart leaves to software"),
        ];
        objections.into_iter().find_map(|(present, objection)| present.then_some(objection))
    }

    /// The low bits of an entry, such as `rw---ad`.
    pub fn attributes(bits: u64) -> String {
        "rwxugad".chars().zip(1..).map(|(letter, bit)| if bits >> bit & 1 != 0 { letter } else { '-' }).collect()
    }
}

impl fmt::Display for PageEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { level, slot, bits, .. } = *self;
        write!(f, "level {level}: entry at {slot} is {bits:#018x} {}", Self::attributes(bits))
    }
}

impl fmt::Display for AddressSpace<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.levels() {
            0 => f.write_str("paging is off"),
            levels => write!(f, "Sv{}, root table at {}", shift(levels), self.root()),
        }
    }
}

impl Hart {
    /// The address space that the hart's code runs in.
    pub fn space(&self) -> AddressSpace<'_> {
        let state = &self.core.state;
        AddressSpace::new(&self.platform, if state.privilege == Privilege::Machine { 0 } else { state.satp })
    }
}

impl<'a> AddressSpace<'a> {
    pub fn new(platform: &'a Platform, satp: u64) -> Self {
        Self { platform, satp }
    }

    /// How many levels the page table has. Zero without paging.
    pub fn levels(&self) -> u32 {
        levels(self.satp).unwrap_or(0)
    }

    pub fn root(&self) -> PhysAddr {
        PhysAddr((self.satp & PPN) * PAGE_SIZE)
    }

    pub fn translate(&self, address: VirtAddr) -> Option<PhysAddr> {
        self.walk(address, |_| ()).ok()
    }

    /// Translates an address or says why it cannot be, and shows `visit` each entry on the way.
    pub fn walk(&self, address: VirtAddr, mut visit: impl FnMut(PageEntry)) -> Result<PhysAddr, &'static str> {
        if self.levels() > 0 && self.canonical(address.0) != address {
            return Err("the address is not canonical");
        }
        let mut table = self.root();
        for level in (0..self.levels()).rev() {
            let entry = self.entry(table, level, address.0 >> shift(level) & 511).ok_or("the table is not in RAM")?;
            visit(entry);
            entry.flaw().map_or(Ok(()), Err)?;
            if entry.is_leaf() {
                return Ok(entry.target() + address.0 % entry.size());
            }
            table = entry.target();
        }
        Ok(PhysAddr(address.0))
    }

    /// Shows `visit` each usable leaf, by rising address. Breaks if `visit` does, or if the table is absurdly large.
    pub fn mappings(&self, mut visit: impl FnMut(VirtAddr, PageEntry) -> ControlFlow<()>) -> ControlFlow<()> {
        let mut tables = Vec::from_iter(self.levels().checked_sub(1).map(|level| (self.root(), level, 0, 0..512)));
        for _ in 0..LISTING_LIMIT {
            let Some((table, level, base, indices)) = tables.last_mut() else { return ControlFlow::Continue(()) };
            let Some((index, entry)) = indices.next().and_then(|at| Some((at, self.entry(*table, *level, at)?))) else {
                tables.pop();
                continue;
            };
            let address = *base + index * entry.size();
            match entry.flaw() {
                Some(_) => {}
                None if entry.is_leaf() => visit(self.canonical(address), entry)?,
                None => tables.push((entry.target(), entry.level - 1, address, 0..512)),
            }
        }
        ControlFlow::Break(())
    }

    /// Reads RAM or ROM, up to the first page that is neither. Returns how many bytes that was.
    pub fn read(&self, address: VirtAddr, bytes: &mut [u8]) -> usize {
        self.by_page(address, bytes.len(), |physical, part| {
            let part = &mut bytes[part];
            self.platform.ram.read(physical, part).is_ok() || self.platform.map.peek(physical, part)
        })
    }

    /// Writes RAM, read-only pages too, up to the first page that is not RAM. Returns how many bytes that was.
    pub fn write(&self, address: VirtAddr, bytes: &[u8]) -> usize {
        self.by_page(address, bytes.len(), |physical, part| self.platform.ram.write(physical, &bytes[part]).is_ok())
    }

    fn by_page(&self, start: VirtAddr, len: usize, mut copy: impl FnMut(PhysAddr, Range<usize>) -> bool) -> usize {
        let mut done = 0;
        while done < len {
            let address = start + done as u64;
            let end = len.min(done + (PAGE_SIZE - address.offset()) as usize);
            if !self.translate(address).is_some_and(|physical| copy(physical, done..end)) {
                break;
            }
            done = end;
        }
        done
    }

    fn entry(&self, table: PhysAddr, level: u32, index: u64) -> Option<PageEntry> {
        let (ram, slot) = (&self.platform.ram, table + 8 * index);
        Some(PageEntry {
            slot,
            level,
            bits: ram.load(ram.offset_of(slot, 8).ok()?, 8),
            extensions: self.platform.extensions,
        })
    }

    fn canonical(&self, address: u64) -> VirtAddr {
        let unused = 64 - shift(self.levels());
        VirtAddr(((address << unused) as i64 >> unused) as u64)
    }
}
