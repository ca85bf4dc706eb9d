//! The interpreter's loop, and what a hart does between blocks on either engine.

use super::{Cause, Exception, Hart, interrupt};
use crate::bus::{PAGE_SIZE, Request, VirtAddr};
use crate::isa;

/// How many instructions a hart runs between looks at the clock and, in compiled code, at other threads' requests.
pub const SLICE: u64 = 20_000;

/// Why a hart has returned to the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// It has run as many instructions as it was told to.
    Limit,
    /// It was asked to.
    Yield,
    /// It is in `wfi`, and no interrupt is due.
    Idle,
    /// It is in a loop that waits for another hart.
    Spin,
    /// It has executed an `ecall` that the built-in SBI must now answer.
    Sbi,
    /// It has executed the `ebreak` of a semihosting call, which must now be answered.
    Semihosting,
    /// It has met one of its triggers: see [`Hart::hit`].
    Hit,
}

impl Hart {
    /// Interprets until `State::steps` is `limit`, or until there is another reason to stop.
    pub fn interpret(&mut self, limit: u64) -> Stop {
        loop {
            if let Some(stop) = self.attend(limit, |_| ()) {
                return stop;
            }
            self.interpret_block(limit);
        }
    }

    /// Serves requests and takes an interrupt. Unless this gives a reason to stop, the next instruction may run.
    #[inline(always)]
    pub fn attend(&mut self, limit: u64, forget_code: impl FnOnce(&mut Self)) -> Option<Stop> {
        if self.line.requests() != 0 && self.serve_requests(forget_code) && self.stop.is_none() {
            return Some(Stop::Yield);
        }
        if self.stop.is_some() {
            return self.stop.take();
        }
        if self.core.state.steps >= limit {
            return Some(Stop::Limit);
        }
        let due = self.due();
        if due != 0 {
            self.core.state.waiting = false;
            self.take_interrupt(due);
            if self.stop.is_some() {
                return self.stop.take();
            }
        }
        self.core.state.waiting.then_some(Stop::Idle)
    }

    /// Returns whether the hart must yield.
    #[inline(never)]
    fn serve_requests(&mut self, forget_code: impl FnOnce(&mut Self)) -> bool {
        let mut requests = self.line.take_requests();
        while Request::Hold.is_in(requests) {
            self.hold();
            requests = requests & !(Request::Hold as u32) | self.line.take_requests();
        }
        if Request::FlushTlb.is_in(requests) {
            self.flush_tlb();
        } else if Request::FlushAddressSpace.is_in(requests) {
            self.flush_local();
        }
        if Request::RevokeWrites.is_in(requests) {
            self.revoke_writes();
        }
        if Request::ForgetCode.is_in(requests) {
            forget_code(self);
        }
        if Request::SupervisorSoftware.is_in(requests) {
            self.core.state.mip |= interrupt::SSI;
        }
        if Request::Yield.is_in(requests) && self.stop.is_some() {
            // The stop is reported first, so this has to wait.
            self.line.post(Request::Yield);
        }
        Request::Yield.is_in(requests)
    }

    /// Interprets at least one instruction, unless a trigger holds it up. It ends after a branch, a jump, a trap or
    /// anything else that needs [`Self::attend`], at the end of the page, or when `State::steps` is `limit`.
    #[inline]
    pub fn interpret_block(&mut self, limit: u64) {
        if self.breakpoints_in(VirtAddr(self.core.state.pc)).is_empty() {
            self.interpret_straight::<false>(limit);
        } else {
            self.interpret_straight::<true>(limit);
        }
    }

    #[inline(never)]
    pub(super) fn interpret_straight<const BREAKPOINTS: bool>(&mut self, limit: u64) {
        let mut decoded = self.decoded.take().unwrap_or_default();
        let (page, mut pc, start) = (self.fetch_page(), self.core.state.pc, self.core.state.steps);
        let mut guess = decoded.guess(self.peek(page, VirtAddr(pc)).unwrap_or(0));
        self.attention = false;
        while !(BREAKPOINTS && self.stops_at_breakpoint()) {
            let bits = match self.peek(page, VirtAddr(pc)).map_or_else(|| self.fetch(VirtAddr(pc)), Ok) {
                Ok(bits) => bits,
                Err(exception) => {
                    self.fail(exception, 0);
                    break;
                }
            };
            let slot = decoded.confirm(guess, bits, &self.platform.decoder);
            let end = pc.wrapping_add(isa::length(bits));
            // The host mispredicts most dispatches. This way the next meaning is at hand when it has recovered.
            guess = decoded.guess(self.peek(page, VirtAddr(end)).unwrap_or(0));
            let next = match self.execute(decoded.meaning(slot), end) {
                Ok(next) => next,
                Err(exception) => {
                    self.fail(exception, bits);
                    break;
                }
            };
            let state = &mut self.core.state;
            (state.pc, state.steps) = (next, state.steps + 1);
            if self.attention || state.steps >= limit || (next ^ pc) >= PAGE_SIZE {
                break;
            }
            pc = next;
        }
        self.counters.interpreted += self.core.state.steps - start;
        self.decoded = Some(decoded);
    }

    /// Ends the instruction that has these bits with an exception, unless a watchpoint has held it up.
    #[inline(never)]
    fn fail(&mut self, exception: Exception, bits: u32) {
        if self.stop.is_none() {
            self.core.state.steps += 1;
            let tval = if exception.cause == Cause::IllegalInstruction { bits.into() } else { exception.tval };
            self.take_exception(Exception { tval, ..exception });
        }
    }
}
