//! The deterministic scheduler: one thread runs the harts in turn, and time follows the count of instructions.
//!
//! Each decision follows from the seed and from what the guest has done. A run can be cut between any two instructions
//! and taken up again with no effect, so the guest cannot tell where an engine returned or a debugger stopped.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::control::Demand;
use super::gate::{Gate, Question};
use super::processor::{Processor, Surroundings};
use super::replay::hash;
use super::{Board, Control, Icount, Mark};
use crate::bus::{HartLine, PowerRequest, Timebase};
use crate::cpu::{Hart, Pace, Stop, envcfg, interrupt};
use crate::host::clock::Clock;
use crate::host::entropy::random_word;

/// The turn of a machine's only hart, in instructions. Input waits for its end.
const LONE_TURN: u64 = 1 << 21;
/// With several harts, a turn's length is drawn from below one of these. Short turns expose races in short code.
const TURN_BOUNDS: [u64; 4] = [1 << 11, 1 << 19, 1 << 19, 1 << 20];
/// How many instructions' time a `pause` or `wrs` takes. A busy wait thereby costs the host little.
const PAUSE: u64 = 128;
/// Deadlines from here on, 146 years after power-on, never come.
const NEVER: u64 = 1 << 62;

/// A recording has a hash of the harts about every 2^this instructions.
const CHECK_SHIFT: u32 = 20;

/// Whose turn it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Turn {
    /// None before the first turn.
    pub hart: Option<usize>,
    /// The machine's count of instructions at its start.
    began: u64,
    /// In guest time.
    ends_at: u64,
    /// How many harts in a row have been found asleep.
    asleep: usize,
}

/// Where a run stops at the latest.
#[derive(Clone, Copy)]
pub(super) struct Goal {
    /// The machine's count of instructions.
    pub instructions: u64,
    pub nanos: u64,
    pub mark: Option<Mark>,
    /// Whether the caller has the machine on loan. It is then not recalled for others, and never waits for the host.
    pub on_loan: bool,
    /// Whether to stop at the end of the first turn that it takes part in.
    pub one_turn: bool,
}

impl Goal {
    pub const NONE: Self =
        Self { instructions: u64::MAX, nanos: u64::MAX, mark: None, on_loan: false, one_turn: false };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    /// At the goal's mark.
    Arrived,
    /// As the goal's `one_turn` asks.
    TurnEnded,
    Stopped,
}

pub(super) struct Turns {
    pub turn: Turn,
    pub seed: u64,
    icount: Icount,
    clock: Arc<Clock>,
    timebase: Arc<Timebase>,
    gate: Arc<Gate>,
}

pub(super) fn instructions(processors: &[Processor]) -> u64 {
    processors.iter().map(|processor| processor.hart.core.state.steps).sum()
}

impl Turns {
    pub fn new(icount: Icount, seed: u64, board: &Board) -> Self {
        let (clock, timebase, gate) = (board.clock.clone(), board.timebase.clone(), board.gate.clone());
        Self { turn: Turn::default(), seed, icount, clock, timebase, gate }
    }

    /// Runs until the goal is reached or the run control wants the machine. On loan, also until nothing can happen.
    pub fn run(&mut self, processors: &mut [Processor], surroundings: &Surroundings, goal: Goal) -> Outcome {
        let control = &surroundings.control;
        while !if goal.on_loan { control.has_demands() } else { control.must_stop() } {
            let (done, now, end) =
                (instructions(processors), self.clock.nanos(), goal.instructions.min(self.gate.end()));
            if goal.mark.is_some_and(|mark| !mark.lies_ahead_of(mark.count_in(processors))) {
                return Outcome::Arrived;
            } else if done >= end || now >= goal.nanos {
                break;
            }
            let Some(id) = self.turn.hart.filter(|_| now < self.turn.ends_at) else {
                if self.next_turn(processors, control, goal) || !goal.on_loan {
                    continue;
                }
                break;
            };
            // A hart returns after each instruction that can set a timer, so no deadline is ever passed by.
            self.turn.ends_at = self.turn.ends_at.min(self.next_deadline(processors, false));
            let in_time = (self.turn.ends_at.min(goal.nanos) - now).div_ceil(1 << self.icount.shift);
            let mark = goal.mark.filter(|mark| mark.hart.is_none_or(|hart| hart == id));
            let budget =
                mark.map_or(u64::MAX, |mark| mark.count - mark.count_in(processors)).min(in_time).min(end - done);
            let Some(stop) = self.execute(&mut processors[id], surroundings, budget) else { return Outcome::Arrived };
            self.conclude(stop, instructions(processors));
            if goal.one_turn && self.clock.nanos() >= self.turn.ends_at {
                return Outcome::TurnEnded;
            }
        }
        Outcome::Stopped
    }

    /// Without a budget, only readies the hart for its next instruction, and returns None if that may run.
    fn execute(&self, processor: &mut Processor, surroundings: &Surroundings, budget: u64) -> Option<Stop> {
        let (shift, steps) = (self.icount.shift, processor.hart.core.state.steps);
        processor.hart.pace = Some(Pace { origin: self.clock.nanos().wrapping_sub(steps << shift), shift });
        processor.hart.read_clock();
        let stop =
            if budget == 0 { processor.ready(surroundings) } else { Some(processor.run(steps + budget, surroundings)) };
        processor.hart.tell_time();
        processor.hart.pace = None;
        processor.hart.line().set_away(true);
        stop
    }

    fn conclude(&mut self, stop: Stop, done: u64) {
        let turn = &mut self.turn;
        if done != turn.began {
            turn.asleep = 0;
        }
        match stop {
            Stop::Idle => (turn.ends_at, turn.asleep) = (0, turn.asleep + 1),
            Stop::Spin => {
                turn.ends_at = 0;
                self.clock.set_nanos(self.clock.nanos() + (PAUSE << self.icount.shift));
            }
            _ => {}
        }
    }

    /// Lets input in, and begins a turn. Returns false if all harts sleep on, in which case only time may have passed.
    fn next_turn(&mut self, processors: &mut [Processor], control: &Control, goal: Goal) -> bool {
        let (done, now) = (instructions(processors), self.clock.nanos());
        let news = self.gate.news(now);
        let all_sleep = self.turn.asleep >= processors.len() && self.clock.next_deadline() > now;
        let wake = if all_sleep && news.is_none() { self.next_deadline(processors, true) } else { now };
        self.gate.reach(done, Duration::from_nanos(if self.icount.sleep || wake >= NEVER { wake - now } else { 0 }));
        if wake > now && !self.gate.is_replaying() {
            self.wait(processors[0].hart.line(), wake.min(goal.nanos), goal.on_loan);
            if self.clock.nanos() < wake {
                return false;
            }
        }
        if done >> CHECK_SHIFT != self.turn.began >> CHECK_SHIFT {
            self.gate.check(|| hash(processors, done, self.turn.began));
        }
        let arrival = self.gate.ask(Question::Arrival, || news);
        match arrival.as_ref().map_or(wake, |arrival| arrival.nanos) {
            nanos if (now..=wake.min(NEVER)).contains(&nanos) => self.clock.set_nanos(nanos),
            _ => self.gate.diverge("the recording has no input that wakes the harts".into()),
        }
        let has_fired = self.clock.fire();
        if let Some(arrival) = &arrival {
            arrival.ports.iter().for_each(|&port| self.gate.admit(port));
            if arrival.reset {
                control.demand(Demand::Power(PowerRequest::Reset));
            }
        }
        if done != self.turn.began {
            // The last hart may have stored to what the others have reserved.
            let others = processors.iter_mut().filter(|processor| Some(processor.hart.id()) != self.turn.hart);
            others.for_each(|processor| processor.hart.core.state.reservation = 0);
        }
        let hart = self.turn.hart.map_or(0, |hart| (hart + 1) % processors.len());
        processors[hart].hart.limit_translations();
        let random = random_word(!self.seed, done);
        let length =
            if processors.len() == 1 { LONE_TURN } else { 1 + (random >> 2) % TURN_BOUNDS[random as usize % 4] };
        self.turn = Turn {
            hart: Some(hart),
            began: done,
            ends_at: self.clock.nanos() + (length << self.icount.shift),
            asleep: if all_sleep || has_fired || arrival.is_some() { 0 } else { self.turn.asleep },
        };
        true
    }

    /// Lets idle time pass, up to `end`. A knock or the run control ends a wait for the host early.
    fn wait(&self, line: &HartLine, end: u64, on_loan: bool) {
        let now = self.clock.nanos();
        if self.icount.sleep && !on_loan {
            let began = Instant::now();
            line.sleep(Duration::from_nanos(end - now));
            self.clock.set_nanos(end.min(now + began.elapsed().as_nanos() as u64));
        } else if end < NEVER {
            self.clock.set_nanos(end);
        } else if !on_loan {
            line.sleep(Duration::MAX);
        }
    }

    /// When the next timer of a hart or a device expires. `waking` leaves out those that cannot end a `wfi`.
    fn next_deadline(&self, processors: &[Processor], waking: bool) -> u64 {
        let mtime = self.timebase.mtime();
        let comparators = processors.iter().flat_map(|processor| comparators(&processor.hart));
        let ahead = comparators.filter(|&(ticks, wakes)| ticks > mtime && (wakes || !waking));
        let of_harts = ahead.map(|(ticks, _)| ticks).min().map_or(u64::MAX, |ticks| self.timebase.moment(ticks));
        of_harts.min(self.clock.next_deadline().max(self.clock.nanos() + 1))
    }
}

/// A hart's timers, each with whether its interrupt is enabled.
fn comparators(hart: &Hart) -> [(u64, bool); 2] {
    let state = &hart.core.state;
    [
        (hart.line().mtimecmp(), state.mie & interrupt::MTI != 0),
        (state.stimecmp, state.mie & interrupt::STI != 0 && state.menvcfg & envcfg::STCE != 0),
    ]
}
