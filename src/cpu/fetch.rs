//! Fetching and decoding for the interpreter.

use super::{Access, Exception, Hart};
use crate::bus::{PAGE_SIZE, VirtAddr};
use crate::isa::{self, Op};

const CACHE_BITS: u32 = 12;

/// Meanings by instruction bits, not by address, so that no write to memory can make one stale.
pub struct DecodeCache(Box<[(u32, Op); 1 << CACHE_BITS]>);

impl Default for DecodeCache {
    fn default() -> Self {
        Self(Box::new([(0, Op::Illegal); 1 << CACHE_BITS]))
    }
}

impl Hart {
    #[inline(always)]
    pub(super) fn decode(&mut self, bits: u32) -> Op {
        let slot = &mut self.decoded.0[(bits.wrapping_mul(0x9e37_79b1) >> (32 - CACHE_BITS)) as usize];
        if slot.0 != bits {
            *slot = (bits, self.platform.decoder.decode(bits));
        }
        slot.1
    }

    /// Where in RAM the page of `pc` starts, if it is in the TLB.
    #[inline(always)]
    pub(super) fn fetch_page(&self) -> Option<usize> {
        let state = &self.core.state;
        let entry = self.core.tlb.lookup(state.mode(), Access::Fetch, VirtAddr(state.pc))?;
        Some(entry.host as usize - self.platform.ram.host_base())
    }

    /// The instruction at `pc`. `page` is from [`Self::fetch_page`].
    #[inline(always)]
    pub(super) fn fetch(&mut self, page: Option<usize>) -> Result<u32, Exception> {
        let pc = VirtAddr(self.core.state.pc);
        match page {
            Some(page) if pc.offset() <= PAGE_SIZE - 4 => {
                let bits = self.platform.ram.load(page + pc.offset() as usize, 4) as u32;
                Ok(if isa::length(bits) == 4 { bits } else { bits & 0xffff })
            }
            _ => self.fetch_by_halves(pc),
        }
    }

    #[inline(never)]
    fn fetch_by_halves(&mut self, pc: VirtAddr) -> Result<u32, Exception> {
        let mut half = |address| {
            let place = self.resolve(address, 2, Access::Fetch)?;
            self.read(place, 2).map(|bits| bits as u32).ok_or(Access::Fetch.access_fault(address))
        };
        let low = half(pc)?;
        Ok(if isa::length(low) == 4 { half(pc + 2)? << 16 | low } else { low })
    }
}
