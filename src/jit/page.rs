//! A page of guest code, as the region builder sees it.

use super::code::Code;
use super::region::{Instruction, Source};
use super::x64::{Labels, compiles};
use crate::bus::{PAGE_SIZE, VirtAddr};
use crate::cpu::{Access, Hart, Mode};
use crate::isa::{self, Op};

pub struct PageSource<'a> {
    pub hart: &'a Hart,
    pub code: &'a Code,
    pub unit: u16,
    pub mode: Mode,
    /// The page's number in RAM.
    pub page: usize,
    pub labels: &'a Labels,
    pub breakpoints: &'a [u16],
}

impl PageSource<'_> {
    /// Where the hart has the page now.
    fn address(&self) -> VirtAddr {
        VirtAddr(self.hart.core.tlb.code_pages[usize::from(self.unit)]).page()
    }

    /// The first half-word of the next virtual page, if the hart has that page at hand.
    fn tail(&self) -> Option<u16> {
        let (core, ram) = (&self.hart.core, &self.hart.platform().ram);
        let next = self.address() + PAGE_SIZE;
        Some(ram.load(ram.offset_at(core.tlb.lookup(self.mode, Access::Fetch, next)?), 2) as u16)
    }
}

impl Source for PageSource<'_> {
    #[inline(always)]
    fn decode(&self, offset: u16) -> Instruction {
        let platform = self.hart.platform();
        let half = |offset: u16| platform.ram.load(self.page * PAGE_SIZE as usize + usize::from(offset), 2) as u16;
        let low = u32::from(half(offset));
        let (length, straddles) = (isa::length(low) as u8, u64::from(offset) + isa::length(low) > PAGE_SIZE);
        let high = match length {
            2 => Some(0),
            _ if straddles => self.tail(),
            _ => Some(half(offset + 2)),
        };
        let op = high.map(|high| self.hart.decode(u32::from(high) << 16 | low));
        let op = op.filter(|&op| compiles(op, self.mode, platform.extensions) && !self.breakpoints.contains(&offset));
        let tail = high.filter(|_| straddles && op.is_some());
        let is_doubtful =
            matches!(op, Some(Op::LoadReserved { .. })) && self.hart.is_doubtful(self.address() + offset.into());
        Instruction { is_doubtful, ..Instruction::new(offset, length, op.unwrap_or(Op::Illegal), tail) }
    }

    fn has_run(&self, offset: u16) -> bool {
        self.code.slot(self.unit, offset) != 0
    }

    fn has_label(&self, offset: u16) -> bool {
        self.labels.contains_key(&offset)
    }
}
