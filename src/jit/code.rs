//! The part of the code cache that harts read without a lock.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU32, Ordering};

use bytemuck::allocation::try_zeroed_slice_box;

use super::x64::{Assembler, Thunks};
use crate::bus::PAGE_SIZE;
use crate::cpu::Mode;
use crate::cpu::tlb::CODE_IDS;
use crate::host::arena::{Arena, ArenaWriter};
use crate::host::background;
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
    /// The units whose page is being written as well as run.
    growing: Box<[AtomicBool]>,
}

impl Code {
    /// Leaves the thunks in `asm`, still to be written.
    pub fn new(size: usize, pages: usize, asm: &mut Assembler) -> io::Result<(Self, ArenaWriter)> {
        let (arena, writer) = Arena::new(size)?;
        let slots = Zeroed::<[Slots; CODE_IDS]>::new()?;
        Zeroed::mapping(&slots).prefer_huge_pages(HUGE_PAGE);
        let units = try_zeroed_slice_box(pages).map_err(|()| io::ErrorKind::OutOfMemory)?;
        let growing = bytemuck::zeroed_slice_box(CODE_IDS);
        asm.start(0, size as u32 / 2);
        let thunks = Thunks::emit(asm, arena.address(0), slots.as_ptr().expose_provenance() as u64);
        Ok((Self { arena, thunks, slots, units, growing }, writer))
    }

    /// Has a spare core take the page faults for the slots of the units that are next after this one.
    pub fn prepare_slots(self: &Arc<Self>, unit: u16) {
        let position = usize::from(unit) * size_of::<Slots>();
        if position % HUGE_PAGE == HUGE_PAGE / 2 {
            let code = self.clone();
            background::run(move || Zeroed::mapping(&code.slots).populate(position + HUGE_PAGE / 2, HUGE_PAGE));
        }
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

    pub fn set_growing(&self, unit: u16) {
        self.growing[usize::from(unit)].store(true, Ordering::Relaxed);
    }

    /// What one more run adds to the count of a block. A guest's own compiler makes code because it will run often.
    #[inline(always)]
    pub fn weight(&self, unit: u16) -> u32 {
        if self.growing[usize::from(unit)].load(Ordering::Relaxed) { 5 } else { 1 }
    }

    #[inline(always)]
    pub fn unit(&self, page: usize, mode: Mode) -> u16 {
        self.units[page][mode as usize].load(Ordering::SeqCst)
    }

    pub fn set_unit(&self, page: usize, mode: Mode, unit: u16) {
        self.units[page][mode as usize].store(unit, Ordering::SeqCst);
    }
}
