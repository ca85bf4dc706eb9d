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
        let requests = self.line.take_requests();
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
        let (page, start) = (self.fetch_page(), self.core.state.steps);
        self.attention = false;
        while !(BREAKPOINTS && self.stops_at_breakpoint()) {
            let pc = self.core.state.pc;
            let outcome = self.fetch(page).and_then(|bits| {
                let op = self.decode(bits);
                self.execute(op, pc.wrapping_add(isa::length(bits))).map_err(|exception| match exception.cause {
                    Cause::IllegalInstruction => Exception { tval: bits.into(), ..exception },
                    _ => exception,
                })
            });
            let state = &mut self.core.state;
            state.steps += 1;
            match outcome {
                Ok(next) => state.pc = next,
                // A watchpoint has held the instruction up.
                Err(_) if self.stop.is_some() => {
                    state.steps -= 1;
                    break;
                }
                Err(exception) => {
                    self.take_exception(exception);
                    break;
                }
            }
            if self.attention || state.steps >= limit || (state.pc ^ pc) >= PAGE_SIZE {
                break;
            }
        }
        self.counters.interpreted += self.core.state.steps - start;
    }
}
