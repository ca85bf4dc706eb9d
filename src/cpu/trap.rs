//! Exceptions and interrupts: which one is taken, in which mode, and the way back.

use std::time::Duration;

use super::interrupt::{MEI, MSI, MTI, SEI, SSI, STI};
use super::{Hart, Privilege, State, Trap, envcfg, status};
use crate::isa::Extension;

/// Exception codes, as in `mcause`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    FetchMisaligned = 0,
    FetchAccess = 1,
    IllegalInstruction = 2,
    Breakpoint = 3,
    LoadMisaligned = 4,
    LoadAccess = 5,
    StoreMisaligned = 6,
    StoreAccess = 7,
    UserEcall = 8,
    SupervisorEcall = 9,
    MachineEcall = 11,
    FetchPage = 12,
    LoadPage = 13,
    StorePage = 15,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exception {
    pub cause: Cause,
    pub tval: u64,
}

impl Exception {
    /// The interpreter fills in the instruction's bits.
    pub const ILLEGAL: Self = Self { cause: Cause::IllegalInstruction, tval: 0 };

    /// An illegal instruction, unless `allowed`.
    pub(super) fn require(allowed: bool) -> Result<(), Self> {
        if allowed { Ok(()) } else { Err(Self::ILLEGAL) }
    }
}

const INTERRUPT: u64 = Trap::INTERRUPT;
const BY_PRIORITY: [u64; 6] = [MEI, MSI, MTI, SEI, SSI, STI];

impl Hart {
    /// Reads `mtime`, and so brings the timer interrupts up to date.
    pub fn read_clock(&mut self) -> u64 {
        self.tell_time();
        self.now = self.platform.timebase.mtime();
        self.now
    }

    /// `mip`, as of the last reading of the clock.
    #[inline]
    pub fn pending(&self) -> u64 {
        let state = &self.core.state;
        let mut pending = state.mip | self.line.levels();
        if self.now >= self.line.mtimecmp() {
            pending |= MTI;
        }
        if state.menvcfg & envcfg::STCE != 0 {
            pending = pending & !STI | if self.now >= state.stimecmp { STI } else { 0 };
        }
        pending
    }

    /// The interrupts that only a global enable bit, or the privilege, can be holding back.
    #[inline]
    pub fn due(&self) -> u64 {
        self.pending() & self.core.state.mie
    }

    /// How long until a timer can end a `wfi`.
    pub fn until_timer(&self) -> Duration {
        let state = &self.core.state;
        let machine = (state.mie & MTI != 0).then(|| self.line.mtimecmp());
        let supervisor = (state.mie & STI != 0 && state.menvcfg & envcfg::STCE != 0).then_some(state.stimecmp);
        self.platform.timebase.until(machine.into_iter().chain(supervisor).min().unwrap_or(u64::MAX))
    }

    /// Takes the most urgent of the interrupts in `due` that is enabled, if any.
    pub(super) fn take_interrupt(&mut self, due: u64) {
        let state = &self.core.state;
        let enabled = |privilege, bit| state.privilege < privilege || state.privilege == privilege && state.status(bit);
        let (candidates, to) = if due & !state.mideleg != 0 && enabled(Privilege::Machine, status::MIE) {
            (due & !state.mideleg, Privilege::Machine)
        } else if enabled(Privilege::Supervisor, status::SIE) {
            (due & state.mideleg, Privilege::Supervisor)
        } else {
            return;
        };
        if let Some(bit) = BY_PRIORITY.into_iter().find(|bit| candidates & bit != 0) {
            self.enter_trap(to, INTERRUPT | u64::from(bit.trailing_zeros()), 0);
        }
    }

    /// Ends the instruction at `pc` with an exception.
    pub(super) fn take_exception(&mut self, exception: Exception) {
        let state = &mut self.core.state;
        state.count_unretired_step();
        let delegated = state.privilege < Privilege::Machine && state.medeleg >> exception.cause as u32 & 1 != 0;
        let to = if delegated { Privilege::Supervisor } else { Privilege::Machine };
        self.enter_trap(to, exception.cause as u64, exception.tval);
    }

    fn enter_trap(&mut self, to: Privilege, cause: u64, tval: u64) {
        self.counters.traps += 1;
        let State { pc, privilege: from, steps, .. } = self.core.state;
        let trap = Trap { cause, pc, tval, from, to, steps };
        super::log::trap(self.id, trap);
        self.record_trap(trap);
        self.chain.trapped(trap, &self.core.state);
        let state = &mut self.core.state;
        let (enable, previous_enable, previous_privilege) = stack_fields(to);
        let saved_enable = if state.status(enable) { previous_enable } else { 0 };
        let saved_privilege = (state.privilege as u64) << previous_privilege.trailing_zeros();
        state.set_status(enable | previous_enable | previous_privilege, saved_enable | saved_privilege);
        let registers = if to == Privilege::Machine { &mut state.machine } else { &mut state.supervisor };
        (registers.epc, registers.cause, registers.tval) = (state.pc, cause, tval);
        state.pc = trap.handler(registers.tvec);
        state.privilege = to;
        state.reservation = 0;
    }

    /// `mret` or `sret`. Returns where execution goes on.
    pub(super) fn leave_trap(&mut self, from: Privilege) -> u64 {
        let state = &mut self.core.state;
        let (enable, previous_enable, previous_privilege) = stack_fields(from);
        let (to, epc) = match from {
            Privilege::Machine => (state.previous_privilege(), state.machine.epc),
            _ if state.status(status::SPP) => (Privilege::Supervisor, state.supervisor.epc),
            _ => (Privilege::User, state.supervisor.epc),
        };
        let restored = if state.status(previous_enable) { enable } else { 0 };
        let mprv = if to == Privilege::Machine { 0 } else { status::MPRV };
        let lowered = if self.platform.extensions.has(Extension::U) { previous_privilege } else { 0 };
        state.set_status(enable | previous_enable | lowered | mprv, restored | previous_enable);
        state.privilege = to;
        state.reservation = 0;
        self.chain.returned(from, epc, state);
        self.record_return();
        epc
    }
}

/// The fields `xIE`, `xPIE` and `xPP`.
fn stack_fields(privilege: Privilege) -> (u64, u64, u64) {
    match privilege {
        Privilege::Machine => (status::MIE, status::MPIE, status::MPP),
        _ => (status::SIE, status::SPIE, status::SPP),
    }
}
