//! The part of the code cache that harts read without a lock.

use std::io;
use std::sync::atomic::{AtomicU16, AtomicU32, Ordering};

use bytemuck::allocation::try_zeroed_slice_box;

use super::x64::{Assembler, Thunks};
use crate::bus::PAGE_SIZE;
use crate::cpu::Mode;
use crate::cpu::tlb::CODE_IDS;
use crate::host::arena::{Arena, ArenaWriter};
use crate::host::memory::{HUGE_PAGE, Zeroed};

/// A word for each place in a unit at which an instruction can start. From [`FIRST_ENTRY`] on it is the position of
/// an entry. Below, it counts the blocks that the interpreter has begun there.
pub type Slots = [AtomicU32; PAGE_SIZE as usize / 2];

pub const FIRST_ENTRY: u32 = 256;

/// One generation of compiled code. Nothing in it is ever reused, so a stale address or unit is harmless.
pub struct Code {
    pub arena: Arena,
    pub thunks: Thunks,
    /// Unit zero stands for none, and its slots stay empty.
    slots: Zeroed<[Slots; CODE_IDS]>,
    /// For each page of RAM and each mode, the unit without breakpoints.
    units: Box<[[AtomicU16; 4]]>,
}

impl Code {
    /// Leaves the thunks in `asm`, still to be written.
    pub fn new(size: usize, pages: usize, asm: &mut Assembler) -> io::Result<(Self, ArenaWriter)> {
        let (arena, writer) = Arena::new(size)?;
        let slots = Zeroed::<[Slots; CODE_IDS]>::new()?;
        Zeroed::mapping(&slots).prefer_huge_pages(HUGE_PAGE);
        let units = try_zeroed_slice_box(pages).map_err(|()| io::ErrorKind::OutOfMemory)?;
        asm.start(0, size as u32 / 2);
        let thunks = Thunks::emit(asm, arena.address(0), slots.as_ptr().expose_provenance() as u64);
        Ok((Self { arena, thunks, slots, units }, writer))
    }

    #[inline(always)]
    pub fn slot(&self, unit: u16, offset: u16) -> u32 {
        self.slots[usize::from(unit)][usize::from(offset / 2) % (PAGE_SIZE as usize / 2)].load(Ordering::Acquire)
    }

    /// Another hart's count can overwrite a new entry, which is then only made again.
    #[inline(always)]
    pub fn set_slot(&self, unit: u16, offset: u16, value: u32) {
        self.slots[usize::from(unit)][usize::from(offset / 2)].store(value, Ordering::Release);
    }

    #[inline(always)]
    pub fn unit(&self, page: usize, mode: Mode) -> u16 {
        self.units[page][mode as usize].load(Ordering::SeqCst)
    }

    pub fn set_unit(&self, page: usize, mode: Mode, unit: u16) {
        self.units[page][mode as usize].store(unit, Ordering::SeqCst);
    }
}
