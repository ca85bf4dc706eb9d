//! A hart with its engine, and what any scheduler does when that engine returns.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::control::Demand;
use super::gate::Gate;
use super::trace::Tracer;
use super::{Control, Probe, Reason};
use crate::cpu::{Hart, Hit, Privilege, Stop};
use crate::jit::Runner;
use crate::sbi::Sbi;
use crate::semihosting::Semihosting;

/// A hart and the engine that runs it.
pub struct Processor {
    pub hart: Hart,
    /// Without it, the hart only interprets.
    pub jit: Option<Runner>,
    /// Whether its breakpoints and watchpoints are passed, because it only runs to keep the schedule.
    pub is_muted: bool,
    /// Runs the hart in place of either engine.
    pub tracer: Option<Box<Tracer>>,
}

/// What a running hart needs from the machine.
#[derive(Clone)]
pub struct Surroundings {
    pub control: Control,
    pub gate: Arc<Gate>,
    pub sbi: Option<Arc<Sbi>>,
    pub semihosting: Option<Arc<Semihosting>>,
    pub probes: BTreeMap<&'static str, Probe>,
}

impl Processor {
    /// Executes until `State::steps` is `limit`, or until there is a reason to stop that concerns the scheduler.
    pub fn run(&mut self, limit: u64, surroundings: &Surroundings) -> Stop {
        let sbi = surroundings.sbi.as_deref();
        loop {
            let hart = &mut self.hart;
            let stop = match (&mut self.tracer, &mut self.jit) {
                (Some(tracer), _) => tracer.run(hart, limit),
                (None, Some(jit)) => jit.run(hart, limit),
                (None, None) => hart.interpret(limit),
            };
            hart.end_solo();
            if !matches!(stop, Stop::Limit | Stop::Yield | Stop::Idle | Stop::Spin | Stop::Hit) {
                hart.meet_clock();
            }
            match stop {
                Stop::Sbi => sbi.expect("only a machine with an SBI has its harts call it").call(hart),
                Stop::Semihosting => {
                    let semihosting = surroundings.semihosting.as_ref().expect("the hart was told of it");
                    if !surroundings.gate.semihosting(semihosting, hart) {
                        return Stop::Spin;
                    }
                }
                Stop::Hit => judge(hart, self.is_muted, surroundings),
                Stop::Idle if sbi.is_some_and(|sbi| sbi.start_if_asked(hart)) => {}
                _ => {
                    hart.show_progress();
                    return stop;
                }
            }
        }
    }

    /// Does all that comes before the next instruction, such as taking an interrupt. Returns None if it may now run.
    pub fn ready(&mut self, surroundings: &Surroundings) -> Option<Stop> {
        let steps = self.hart.core.state.steps;
        let stop = self.run(steps, surroundings);
        if stop != Stop::Limit {
            return Some(stop);
        }
        // No other thread drops compiled code in deterministic mode, so that request has just been served.
        match self.hart.attend(steps + 1, |_| ())? {
            Stop::Hit => judge(&mut self.hart, self.is_muted, surroundings),
            Stop::Idle if surroundings.sbi.as_ref().is_some_and(|sbi| sbi.start_if_asked(&mut self.hart)) => {}
            stop => return Some(stop),
        }
        Some(Stop::Limit)
    }

    pub fn counters(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let jit = self.jit.iter().flat_map(|jit| jit.counters.named());
        [("instructions", self.hart.core.state.steps)].into_iter().chain(self.hart.counters.named()).chain(jit)
    }

    /// Interprets one instruction, and takes no interrupt. This ends a `wfi`, which may end at any time.
    pub fn step(&mut self, surroundings: &Surroundings) {
        let hart = &mut self.hart;
        // Under the built-in SBI, only a hart that waits to be started is in M-mode.
        if let Some(sbi) = surroundings.sbi.as_ref().filter(|_| hart.core.state.privilege == Privilege::Machine) {
            sbi.start_if_asked(hart);
            return;
        }
        hart.core.state.waiting = false;
        let steps = hart.core.state.steps;
        self.catch_up(surroundings);
        self.hart.interpret_block(steps + 1);
        self.catch_up(surroundings);
        self.hart.line().set_away(true);
    }

    pub fn take_turn(&mut self, steps: u64, surroundings: &Surroundings) {
        // A request to yield may be left over from the last run.
        self.catch_up(surroundings);
        self.hart.read_clock();
        self.run(self.hart.core.state.steps + steps, surroundings);
        self.hart.line().set_away(true);
    }

    /// Serves requests and stops, and begins no instruction.
    fn catch_up(&mut self, surroundings: &Surroundings) {
        while self.run(self.hart.core.state.steps, surroundings) != Stop::Limit {}
    }
}

/// Shows a hit to each probe that asked for it, and goes past it unless one of them objects.
fn judge(hart: &mut Hart, is_muted: bool, Surroundings { control, probes, .. }: &Surroundings) {
    let (hit, mut objector) = (hart.hit(), None);
    for (&name, probe) in probes.iter().filter(|(_, probe)| probe.triggers.cover(&hit)) {
        if (probe.judge)(hart, hit) {
            objector.get_or_insert(name);
        }
    }
    match objector.filter(|_| !is_muted || !matches!(hit, Hit::Breakpoint(_) | Hit::Access(_))) {
        Some(probe) => control.demand(Demand::Pause(Reason::Hit { hart: hart.id(), hit, probe })),
        // A judge may put the hart to sleep until its next interrupt.
        None if hart.core.state.waiting => {}
        None => hart.pass_hit(),
    }
}
