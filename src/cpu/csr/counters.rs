//! Counters. Each instruction takes one cycle, and the performance counters count nothing.

use super::Csr;
use crate::cpu::{Hart, Privilege, State};

/// Bits of the enable and inhibit registers.
const CY: u64 = 1;
pub const TM: u64 = 2;
const IR: u64 = 4;

pub const CSRS: &[Csr] = &[
    Csr::new("cycle").allowed(enabled).read(|hart, _| hart.core.state.counter(CY)),
    Csr::new("time").allowed(enabled).read(|hart, _| hart.read_clock()),
    Csr::new("instret").allowed(enabled).read(|hart, _| hart.core.state.counter(IR)),
    Csr::new("hpmcounter").allowed(enabled),
    Csr::new("mcycle")
        .read(|hart, _| hart.core.state.counter(CY))
        .write(|hart, _, value| hart.core.state.set_counter(CY, value)),
    Csr::new("minstret")
        .read(|hart, _| hart.core.state.counter(IR))
        .write(|hart, _, value| hart.core.state.set_counter(IR, value)),
    Csr::new("mhpmcounter"),
    Csr::new("mcountinhibit").read(|hart, _| hart.core.state.mcountinhibit).write(inhibit),
    Csr::new("mhpmevent"),
];

fn enabled(hart: &Hart, number: u16) -> bool {
    let state = &hart.core.state;
    let granted = match state.privilege {
        Privilege::Machine => !0,
        Privilege::Supervisor => state.mcounteren,
        Privilege::User => state.mcounteren & state.scounteren,
    };
    granted >> (number % 32) & 1 != 0
}

/// The instruction that does this still counts by the old setting.
fn inhibit(hart: &mut Hart, _: u16, value: u64) {
    let state = &mut hart.core.state;
    let after = [CY, IR].map(|which| (which, state.counter(which).wrapping_add(state.counts(which).into())));
    state.mcountinhibit = value & (CY | IR);
    for (which, value) in after {
        state.set_counter(which, value);
    }
}

impl State {
    fn counts(&self, which: u64) -> bool {
        self.mcountinhibit & which == 0
    }

    fn counter(&self, which: u64) -> u64 {
        let stored = if which == CY { self.mcycle } else { self.minstret };
        if self.counts(which) { stored.wrapping_add(self.steps) } else { stored }
    }

    /// Sets what the next instruction will read.
    fn set_counter(&mut self, which: u64, value: u64) {
        let stored = if self.counts(which) { value.wrapping_sub(self.steps + 1) } else { value };
        *if which == CY { &mut self.mcycle } else { &mut self.minstret } = stored;
    }

    /// Takes a step that ended in an exception out of `minstret`.
    pub(in crate::cpu) fn count_unretired_step(&mut self) {
        self.minstret = self.minstret.wrapping_sub(self.counts(IR).into());
    }
}
