//! Fetching and decoding for the interpreter.

use super::{Access, Exception, Hart};
use crate::bus::{PAGE_SIZE, VirtAddr};
use crate::isa::{self, Decoder, Op};

const CACHE_BITS: u32 = 12;
/// The last offset in a page at which any instruction fits.
const LAST_WORD: u64 = PAGE_SIZE - 4;

/// Meanings by instruction bits, not by address, so that no write to memory can make one stale.
pub struct DecodeCache(Box<[(u32, Op); 1 << CACHE_BITS]>);

impl Default for DecodeCache {
    /// Inlined, it would put the whole table in its caller's stack frame.
    #[inline(never)]
    fn default() -> Self {
        Self(Box::new([(0, Op::Illegal); 1 << CACHE_BITS]))
    }
}

/// A slot of the cache, with the bits whose meaning it holds.
#[derive(Clone, Copy)]
pub struct Guess {
    slot: usize,
    bits: u32,
}

impl DecodeCache {
    /// The slot for these bits.
    #[inline(always)]
    pub fn guess(&self, bits: u32) -> Guess {
        let slot = (bits.wrapping_mul(0x9e37_79b1) >> (32 - CACHE_BITS)) as usize;
        Guess { slot, bits: self.0[slot].0 }
    }

    /// Returns the slot that holds the meaning of `bits`. The cache has not changed since `guess` was made.
    #[inline(always)]
    pub fn confirm(&mut self, guess: Guess, bits: u32, decoder: &Decoder) -> usize {
        if guess.bits == bits { guess.slot } else { self.enter(bits, decoder) }
    }

    #[inline(never)]
    fn enter(&mut self, bits: u32, decoder: &Decoder) -> usize {
        let guess = self.guess(bits);
        if guess.bits != bits {
            self.0[guess.slot] = (bits, decoder.decode(bits));
        }
        guess.slot
    }

    #[inline(always)]
    pub fn meaning(&self, slot: usize) -> &Op {
        &self.0[slot % (1 << CACHE_BITS)].1
    }
}

/// Cuts off what follows a compressed instruction.
#[inline(always)]
fn first_instruction(word: u32) -> u32 {
    std::hint::select_unpredictable(isa::length(word) == 4, word, word & 0xffff)
}

impl Hart {
    /// The meaning of the instruction that starts with these bits.
    #[inline]
    pub fn decode(&self, word: u32) -> Op {
        let bits = first_instruction(word);
        match self.decoded.as_ref().map(|cache| (cache, cache.guess(bits))) {
            Some((cache, guess)) if guess.bits == bits => *cache.meaning(guess.slot),
            _ => self.platform.decoder.decode(bits),
        }
    }

    /// Where in RAM the page of `pc` starts, if it is in the TLB.
    #[inline(always)]
    pub(super) fn fetch_page(&self) -> Option<usize> {
        let state = &self.core.state;
        Some(self.platform.ram.offset_at(self.core.tlb.lookup(state.mode(), Access::Fetch, VirtAddr(state.pc))?))
    }

    /// The instruction at `pc`, unless that is near the end of the page. `page` is from [`Self::fetch_page`].
    #[inline(always)]
    pub(super) fn peek(&self, page: Option<usize>, pc: VirtAddr) -> Option<u32> {
        let offset = page.filter(|_| pc.offset() <= LAST_WORD)? + pc.offset() as usize;
        Some(first_instruction(self.platform.ram.instruction_word(offset)))
    }

    #[inline(never)]
    pub(super) fn fetch(&mut self, pc: VirtAddr) -> Result<u32, Exception> {
        let mut half = |address| {
            let place = self.resolve(address, 2, Access::Fetch)?;
            self.read(place, 2).map(|bits| bits as u32).ok_or(Access::Fetch.access_fault(address))
        };
        let low = half(pc)?;
        Ok(if isa::length(low) == 4 { half(pc + 2)? << 16 | low } else { low })
    }
}
