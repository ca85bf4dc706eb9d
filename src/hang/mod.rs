//! Notices a guest that can never go on, and explains how it got there.
//!
//! Harts only keep their chain of traps and show a pulse. A [`Watchdog`] reads the pulses from outside, and stops the
//! machine for a closer look only when they stand still. Looking changes nothing that the guest can see.

mod explain;
mod halt;
mod names;
mod refusal;
mod sleep;
mod watch;

pub use explain::{explain, whereabouts};
pub use names::Names;
pub use watch::Watchdog;

use crate::cpu::{Cause, Hart, Link, TrapLoop};
use crate::machine::Stopped;

pub enum Hang {
    Loop {
        hart: usize,
        traps: TrapLoop,
    },
    /// The last of these traps went to a handler that does nothing but halt.
    Parked {
        hart: usize,
        traps: Vec<Link>,
    },
    /// All harts sleep. Each of these waits for something, which cannot come for the reasons given.
    Asleep(Vec<(usize, Vec<String>)>),
}

impl Hang {
    /// Only a trap loop can be too young to be sure of.
    pub fn is_certain(&self) -> bool {
        !matches!(self, Self::Loop { traps: TrapLoop { is_endless: false, .. }, .. })
    }
}

/// The hang that the machine is in, if any.
pub fn find(machine: &Stopped) -> Option<Hang> {
    let in_traps = machine.harts().filter_map(|hart| {
        let looping = hart.trap_loop().map(|traps| Hang::Loop { hart: hart.id(), traps });
        looping.or_else(|| parked(hart))
    });
    in_traps.min_by_key(|hang| !hang.is_certain()).or_else(|| sleep::deadlock(machine).map(Hang::Asleep))
}

fn parked(hart: &Hart) -> Option<Hang> {
    let (traps, state) = (hart.open_traps(), &hart.core.state);
    let Link { trap, tvec, .. } = traps.last()?;
    // A program may end itself with one of these.
    let deliberate = [Cause::Breakpoint, Cause::UserEcall, Cause::SupervisorEcall, Cause::MachineEcall];
    let is_moved = state.privilege == trap.to && *tvec != state.tvec(trap.to);
    let is_parked = !deliberate.iter().any(|&cause| trap.is(cause))
        && !is_moved
        && !state.takes_interrupts()
        && halt::is_halted_by(hart, trap.handler(state.tvec(state.privilege)), trap.pc);
    is_parked.then(|| Hang::Parked { hart: hart.id(), traps: traps.to_vec() })
}
