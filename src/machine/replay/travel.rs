//! Moving about in a replay. Going back is going forwards from a checkpoint.
//!
//! A long journey is made in legs of some milliseconds, so that its maker can give up between them.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;

use super::timeline::Timeline;
use crate::cpu::{Hart, Hit};
use crate::machine::turns::{Goal, Outcome};
use crate::machine::{Mark, Probe, Reason, Status, Stopped};

/// In instructions.
const LEG: u64 = 1 << 22;
/// A checkpoint is left this far before a journey's end, since one step back is usually followed by more.
const RUN_UP: u64 = 1 << 16;

pub type Probes = BTreeMap<&'static str, Probe>;

/// How a leg has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leg {
    /// On the way.
    More,
    Arrived,
    /// A probe has objected, and the status says which.
    Hit,
    /// The recording goes no further.
    End,
}

impl Stopped {
    /// The positions that a replay can go to. None if the machine is no replay, or keeps no checkpoints.
    pub fn history(&self) -> Option<RangeInclusive<u64>> {
        Some(self.timeline.as_ref()?.start()..=self.board().gate.ending()?.0)
    }

    /// How many checkpoints a replay has, and the bytes that count towards their limit.
    pub fn checkpoints(&self) -> Option<(usize, u64)> {
        self.timeline.as_ref().map(Timeline::size)
    }

    /// Replays one leg towards `mark`, and leaves the machine paused.
    pub fn play(&mut self, mark: Option<Mark>) -> Result<Leg> {
        self.pause();
        self.control().restate(Reason::Asked);
        let is_far =
            |mark: &Mark| mark.is_late && mark.count.saturating_sub(mark.count_in(&self.processors)) > 2 * RUN_UP;
        let run_up = mark.filter(is_far).map(|mark| Mark { count: mark.count - RUN_UP, is_late: false, ..mark });
        let has_arrived = self.run_leg(Goal { mark: run_up.or(mark), on_loan: true, ..Goal::NONE }) == Outcome::Arrived;
        if has_arrived && run_up.is_some() {
            self.with_timeline(Timeline::keep);
        }
        self.settle();
        self.require_fidelity()?;
        Ok(match self.status() {
            Status::Ended(_) => bail!(crate::machine::Ended),
            Status::Paused(Reason::Hit { .. }) => Leg::Hit,
            _ if has_arrived && run_up.is_none() => Leg::Arrived,
            _ if self.instructions() >= self.board().gate.end() => Leg::End,
            _ => Leg::More,
        })
    }

    /// As [`Self::play`], with these probes in place of the machine's.
    pub fn play_with(&mut self, probes: &Probes, mark: Option<Mark>) -> Result<Leg> {
        let own = self.replace_probes(probes.clone());
        let leg = self.play(mark);
        self.replace_probes(own);
        leg
    }

    /// Goes to the nearest known point from which `mark` can be reached. That may be the present.
    pub fn approach(&mut self, mark: Mark) -> Result<()> {
        let timeline = self.timeline.as_ref().context("only a replay under gdb can go to another position")?;
        if !mark.lies_ahead_of(mark.count_in(&self.processors)) || timeline.before(mark).position > self.instructions()
        {
            self.rewind(mark);
        }
        Ok(())
    }

    /// Goes all the way to `mark`, or to the end, unseen by any probe.
    pub fn go_to(&mut self, mark: Mark) -> Result<()> {
        self.approach(mark)?;
        while self.play_with(&Probes::new(), Some(mark))? == Leg::More {}
        Ok(())
    }

    fn rewind(&mut self, mark: Mark) {
        self.with_timeline(|timeline, machine| timeline.rewind(machine, mark));
    }

    pub(super) fn run_leg(&mut self, goal: Goal) -> Outcome {
        let (began, end) = (Instant::now(), self.instructions() + LEG);
        let outcome = self.take_turns(!0, Goal { instructions: end, ..goal });
        // An open demand, such as a reset, is part of the last instruction.
        let is_clean = self.instructions() == end && !self.control().has_demands();
        if is_clean && self.board().gate.divergence().is_none() {
            self.with_timeline(|timeline, machine| timeline.pass(machine, began.elapsed()));
        }
        outcome
    }

    fn with_timeline(&mut self, work: impl FnOnce(&mut Timeline, &mut Self)) {
        if let Some(mut timeline) = self.timeline.take() {
            work(&mut timeline, self);
            self.timeline = Some(timeline);
        }
    }
}

/// A hit in the past.
#[derive(Clone, Copy, Debug)]
pub struct Sighting {
    pub hart: usize,
    /// The hart's count of instructions.
    pub steps: u64,
    pub hit: Hit,
}

impl Sighting {
    /// Where one who goes backwards meets it: at a breakpoint's instruction, but on the later side of an access.
    pub fn mark(&self) -> Mark {
        match self.hit {
            Hit::Breakpoint(_) => Mark::before_step(self.hart, self.steps),
            Hit::Access(_) => Mark::after_steps(self.hart, self.steps + 1),
            Hit::Trap(_) | Hit::Return => Mark::after_steps(self.hart, self.steps),
        }
    }
}

/// Looks for the last hit before the present that a probe objects to, one stretch between checkpoints at a time.
pub struct Search {
    probes: Probes,
    last: Arc<Mutex<Option<Sighting>>>,
    /// The stretch that is being replayed.
    from: u64,
    to: u64,
    is_under_way: bool,
}

impl Search {
    pub fn new(machine: &Stopped, Probe { triggers, judge }: Probe) -> Self {
        let last = Arc::new(Mutex::new(None));
        let seen = last.clone();
        let judge = Arc::new(move |hart: &mut Hart, hit| {
            if judge(hart, hit) {
                *seen.lock() = Some(Sighting { hart: hart.id(), steps: hart.core.state.steps, hit });
            }
            false
        });
        let (probes, from) = (Probes::from([("search", Probe { triggers, judge })]), machine.instructions());
        Self { probes, last, from, to: from, is_under_way: false }
    }

    /// Makes one leg. Once the search is over, gives what it has found, and leaves the machine anywhere.
    pub fn advance(&mut self, machine: &mut Stopped) -> Result<Option<Option<Sighting>>> {
        if !self.is_under_way {
            let found = self.last.lock().take();
            if found.is_some() || machine.history().is_none_or(|history| self.from <= *history.start()) {
                return Ok(Some(found));
            }
            machine.rewind(Mark::at(self.from - 1));
            (self.to, self.from) = (self.from, machine.instructions());
        }
        self.is_under_way = machine.play_with(&self.probes, Some(Mark::after(self.to)))? == Leg::More;
        Ok(None)
    }

    /// No hit lies between this position and where the search began.
    pub fn cleared_from(&self) -> u64 {
        if self.is_under_way || self.last.lock().is_some() { self.to } else { self.from }
    }
}
