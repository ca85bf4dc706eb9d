//! What a stopped machine offers in deterministic mode: positions, alarms, and runs of an exact length.

use serde::{Deserialize, Serialize};

use super::turns::{self, Goal, Outcome, Turn};
use super::{Mark, Status, Stopped};

/// How many instructions other harts may run while a step waits for its hart to wake.
const STEP_PATIENCE: u64 = 20_000_000;

/// Work for a certain guest time or count of instructions. The other of the two is never reached.
pub(super) struct Alarm {
    nanos: u64,
    instructions: u64,
    work: Box<dyn FnOnce(&mut Stopped) + Send>,
}

/// What decides a run from here on, besides the harts, the devices and the clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TurnsState {
    turn: Turn,
    random_words: u64,
}

impl Stopped {
    /// How many instructions all harts have begun since power-on.
    pub fn instructions(&self) -> u64 {
        turns::instructions(&self.processors)
    }

    /// In deterministic mode, runs `work` once, when guest time reaches `nanos`. It replaces any alarm of that name.
    ///
    /// If all harts sleep, time passes up to the alarm. Apart from that the guest cannot notice it.
    pub fn set_alarm(&mut self, name: &'static str, nanos: u64, work: impl FnOnce(&mut Self) + Send + 'static) {
        self.alarms.insert(name, Alarm { nanos, instructions: u64::MAX, work: Box::new(work) });
    }

    /// As [`Self::set_alarm`], for a count of instructions.
    pub fn set_waypoint(
        &mut self,
        name: &'static str,
        instructions: u64,
        work: impl FnOnce(&mut Self) + Send + 'static,
    ) {
        self.alarms.insert(name, Alarm { nanos: u64::MAX, instructions, work: Box::new(work) });
    }

    /// In deterministic mode, the hart that runs or has last run.
    pub fn hart_in_turn(&self) -> Option<usize> {
        self.turns.as_ref()?.turn.hart
    }

    pub fn cancel_alarm(&mut self, name: &str) {
        self.alarms.remove(name);
    }

    pub fn turns_state(&self) -> TurnsState {
        let turn = self.turns.as_ref().map(|turns| turns.turn).unwrap_or_default();
        TurnsState { turn, random_words: self.board().gate.drawn() }
    }

    pub fn set_turns_state(&mut self, TurnsState { turn, random_words }: TurnsState) {
        let is_valid = turn.hart.is_none_or(|hart| hart < self.processors.len());
        self.turns.iter_mut().for_each(|turns| turns.turn = if is_valid { turn } else { Turn::default() });
        self.board().gate.set_drawn(random_words);
    }

    /// In deterministic mode, runs the machine on this thread until guest time is `nanos`, and never waits for the host.
    ///
    /// It returns sooner if the machine is paused or turned off, if nothing can ever happen, or if `is_done`, which is
    /// asked after each turn. Where it returns does not change the run.
    pub fn run_until(&mut self, nanos: u64, mut is_done: impl FnMut(&mut Self) -> bool) {
        self.resume();
        while self.status() == Status::Running && self.board().clock.nanos() < nanos {
            let turn_ended =
                self.take_turns(!0, Goal { nanos, on_loan: true, one_turn: true, ..Goal::NONE }) == Outcome::TurnEnded;
            let is_stuck = !turn_ended && !self.control().has_demands();
            self.settle();
            if is_stuck || turn_ended && is_done(self) {
                return;
            }
        }
    }

    /// Follows the schedule until a hart has executed one instruction.
    pub(super) fn step_in_turn(&mut self, hart: usize) {
        let mark = Some(Mark::after_steps(hart, self.hart(hart).core.state.steps + 1));
        let instructions = self.instructions() + STEP_PATIENCE;
        self.take_turns(!0, Goal { instructions, mark, on_loan: true, ..Goal::NONE });
    }

    /// Runs towards a goal, and serves the alarms on the way. Only the harts in the mask `chosen` pause at a hit.
    pub(super) fn take_turns(&mut self, chosen: u64, goal: Goal) -> Outcome {
        self.processors.iter_mut().for_each(|processor| processor.is_muted = chosen >> processor.hart.id() & 1 == 0);
        let status = self.status();
        loop {
            let goal = self.alarms.values().fold(goal, |goal, alarm| Goal {
                nanos: goal.nanos.min(alarm.nanos),
                instructions: goal.instructions.min(alarm.instructions),
                ..goal
            });
            let mut outcome = Outcome::Stopped;
            self.in_guest_time(|machine| {
                let turns = machine.turns.as_mut().expect("the machine is deterministic");
                outcome = turns.run(&mut machine.processors, &machine.surroundings, goal);
            });
            let (now, done) = (self.board().clock.nanos(), self.instructions());
            let due = self.alarms.iter().find(|(_, alarm)| alarm.nanos <= now || alarm.instructions <= done);
            let due = due.map(|(&name, _)| name).filter(|_| !self.control().has_demands());
            let Some(alarm) = due.and_then(|name| self.alarms.remove(name)) else { return outcome };
            (alarm.work)(self);
            if outcome != Outcome::Stopped || self.status() != status {
                return outcome;
            }
        }
    }
}
