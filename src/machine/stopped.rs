//! The machine as plain data, which it is whenever its harts do not run.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::control::Demand;
use super::deterministic::Alarm;
use super::processor::{Processor, Surroundings};
use super::replay::{Probes, Timeline};
use super::turns::{Goal, Turn, Turns};
use super::{Board, Boot, Config, Control, Event, Reason, Status, trace};
use crate::bus::PowerRequest;
use crate::cpu::{Hart, Hit, SLICE, Stop, Triggers};

/// How long [`Stopped::run_briefly`] waits for a device or a timer when all harts sleep.
const IDLE_WAIT: Duration = Duration::from_micros(50);

/// Decides whether a hit pauses the machine. It runs on the hart's thread, while other harts may go on.
///
/// If another hart pauses the machine first, a breakpoint or watchpoint is hit again later, but nothing else is.
pub type Judge = Arc<dyn Fn(&mut Hart, Hit) -> bool + Send + Sync>;

/// What one user of the run control looks out for.
#[derive(Clone)]
pub struct Probe {
    pub triggers: Triggers,
    pub judge: Judge,
}

impl Probe {
    /// A probe that pauses the machine at each hit.
    pub fn stopping(triggers: Triggers) -> Self {
        Self { triggers, judge: Arc::new(|_, _| true) }
    }
}

/// What [`Control::with`](super::Control::with) lends. Back ends still deliver input to their devices meanwhile.
pub struct Stopped {
    board: Board,
    config: Config,
    pub(super) processors: Vec<Processor>,
    pub(super) surroundings: Arc<Surroundings>,
    /// The scheduler, in deterministic mode.
    pub(super) turns: Option<Turns>,
    /// The checkpoints of a replay that can go backwards.
    pub(super) timeline: Option<Timeline>,
    pub(super) alarms: BTreeMap<&'static str, Alarm>,
    /// The harts that run when the machine does, as a bit mask.
    chosen: u64,
    /// Whether the harts have yet to be told of a change to the probes.
    probes_changed: bool,
}

impl Stopped {
    pub(super) fn new(board: Board, config: Config, processors: Vec<Processor>, surroundings: Surroundings) -> Self {
        let turns =
            config.icount.map(|icount| Turns::new(icount, config.seed.or(icount.interleaving).unwrap_or(0), &board));
        Self {
            turns,
            timeline: None,
            alarms: BTreeMap::new(),
            board,
            config,
            processors,
            surroundings: Arc::new(surroundings),
            chosen: !0,
            probes_changed: false,
        }
    }

    pub fn board(&self) -> &Board {
        &self.board
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn control(&self) -> &Control {
        &self.surroundings.control
    }

    pub fn status(&self) -> Status {
        self.surroundings.control.status()
    }

    pub fn harts(&self) -> impl ExactSizeIterator<Item = &Hart> {
        self.processors.iter().map(|processor| &processor.hart)
    }

    /// # Panics
    /// If there is no such hart, as do [`Self::hart_mut`] and [`Self::step`].
    pub fn hart(&self, id: usize) -> &Hart {
        &self.processors[id].hart
    }

    pub fn hart_mut(&mut self, id: usize) -> &mut Hart {
        &mut self.processors[id].hart
    }

    /// Whether the built-in SBI has been asked to start a hart, which has yet to notice.
    pub fn is_starting(&self, id: usize) -> bool {
        self.surroundings.sbi.as_ref().is_some_and(|sbi| sbi.is_starting(id))
    }

    pub fn probe(&self, name: &str) -> Option<&Probe> {
        self.surroundings.probes.get(name)
    }

    /// Adds or replaces a probe. It outlasts a reset. The harts see only the net change, when they next execute.
    pub fn set_probe(&mut self, name: &'static str, probe: Probe) {
        Arc::make_mut(&mut self.surroundings).probes.insert(name, probe);
        self.probes_changed = true;
    }

    pub fn remove_probe(&mut self, name: &str) {
        self.probes_changed |= Arc::make_mut(&mut self.surroundings).probes.remove(name).is_some();
    }

    pub(super) fn replace_probes(&mut self, probes: Probes) -> Probes {
        self.probes_changed = true;
        std::mem::replace(&mut Arc::make_mut(&mut self.surroundings).probes, probes)
    }

    pub fn pause(&mut self) {
        self.meet(Demand::Pause(Reason::Asked));
    }

    /// Lets all harts run once this loan ends, unless the machine is shut down.
    pub fn resume(&mut self) {
        self.resume_only(!0);
    }

    /// As [`Self::resume`], for the harts in a bit mask. A mask without any of them stands for all.
    ///
    /// In deterministic mode the others keep their turns, but pass their breakpoints and watchpoints.
    pub fn resume_only(&mut self, harts: u64) {
        self.chosen = if harts.trailing_zeros() as usize >= self.processors.len() { !0 } else { harts };
        if matches!(self.status(), Status::Paused(reason) if reason != Reason::Shutdown) {
            self.announce(Event::Resumed);
        }
    }

    /// Executes one instruction on one hart, with interrupts held back. An exception ends at its handler's start.
    /// In deterministic mode the schedule goes on until then, with its interrupts.
    ///
    /// Returns false if the step did more: a probe paused the machine, or the guest reset it or turned it off.
    pub fn step(&mut self, hart: usize) -> bool {
        if self.is_off() {
            return false;
        }
        match self.turns {
            Some(_) => self.step_in_turn(hart),
            None => self.in_guest_time(|machine| machine.processors[hart].step(&machine.surroundings)),
        }
        !self.settle()
    }

    /// Runs one hart on this thread as it would run by itself, for `steps` instructions or until it has to wait.
    /// The result is as for [`Self::step`]. In deterministic mode, where only the schedule gives turns, nothing runs.
    pub fn take_turn(&mut self, hart: usize, steps: u64) -> bool {
        if self.is_off() || self.turns.is_some() {
            return !self.is_off();
        }
        self.in_guest_time(|machine| machine.processors[hart].take_turn(steps, &machine.surroundings));
        !self.settle()
    }

    /// Gives each hart one turn on this thread, with interrupts, and tells nobody. Returns false if the machine is off.
    pub fn run_briefly(&mut self) -> bool {
        if self.is_off() {
            return false;
        }
        if self.turns.is_some() {
            self.take_turns(!0, Goal { instructions: self.instructions() + SLICE, on_loan: true, ..Goal::NONE });
            self.settle();
            return true;
        }
        self.in_guest_time(|machine| {
            let mut idle = true;
            for processor in &mut machine.processors {
                processor.hart.line().set_away(false);
                processor.hart.read_clock();
                idle &= processor.run(processor.hart.core.state.steps + SLICE, &machine.surroundings) == Stop::Idle;
                processor.hart.line().set_away(true);
            }
            if idle {
                std::thread::sleep(IDLE_WAIT);
            }
        });
        self.settle();
        true
    }

    pub(super) fn is_off(&self) -> bool {
        matches!(self.status(), Status::Paused(Reason::Shutdown) | Status::Ended(_))
    }

    /// Resets the machine, which goes on running if it was. Under `-no-reboot` this shuts it down.
    ///
    /// While it is being recorded, that happens between two turns. A replay is left as it is.
    pub fn reset(&mut self) {
        if self.board.gate.is_recording() {
            self.board.gate.ask_for_reset();
        } else if !self.is_replay() {
            self.power(PowerRequest::Reset, false);
        }
    }

    /// The engines' counts of their work, summed over the harts.
    pub fn counters(&self) -> Vec<(&'static str, u64)> {
        let mut sums: Vec<_> = self.processors[0].counters().collect();
        for processor in &self.processors[1..] {
            sums.iter_mut().zip(processor.counters()).for_each(|((_, sum), (_, count))| *sum += count);
        }
        sums.extend(self.processors[0].jit.iter().flat_map(|jit| jit.compiler().counters()));
        sums
    }

    /// Has `scheduler` run the chosen harts until they are recalled, if the machine should run.
    pub(super) fn run(&mut self, scheduler: impl FnOnce(&mut Vec<Processor>, u64, &Arc<Surroundings>)) {
        self.settle();
        if self.status() == Status::Running && !self.surroundings.control.must_stop() {
            match self.turns {
                Some(_) if self.is_replay() => self.run_replay(),
                Some(_) => _ = self.take_turns(self.chosen, Goal::NONE),
                None => self.in_guest_time(|it| scheduler(&mut it.processors, it.chosen, &it.surroundings)),
            }
            self.settle();
        }
    }

    pub(super) fn in_guest_time(&mut self, execute: impl FnOnce(&mut Self)) {
        if std::mem::take(&mut self.probes_changed) {
            let triggers: Arc<[_]> = self.surroundings.probes.values().map(|probe| probe.triggers.clone()).collect();
            self.processors.iter_mut().for_each(|processor| processor.hart.set_triggers(triggers.clone()));
        }
        self.board.clock.resume();
        execute(self);
        self.board.clock.pause();
    }

    /// Meets the open demands. Returns whether any was about the status.
    pub(super) fn settle(&mut self) -> bool {
        let mut any = false;
        while let Some(demand) = self.surroundings.control.take_demand() {
            any |= !matches!(demand, Demand::Work(_));
            self.meet(demand);
        }
        any
    }

    fn meet(&mut self, demand: Demand) {
        match (demand, self.status()) {
            (_, Status::Ended(_)) | (Demand::Power(_), Status::Paused(Reason::Shutdown)) => {}
            (Demand::Power(request), _) => self.power(request, true),
            (Demand::Pause(reason), Status::Running) => self.announce(Event::Paused(reason)),
            (Demand::Pause(_), Status::Paused(Reason::Shutdown)) | (Demand::Pause(Reason::Asked), _) => {}
            (Demand::Pause(reason), Status::Paused(_)) => self.surroundings.control.restate(reason),
            (Demand::Work(work), _) => work(self),
            (Demand::Quit, _) => {
                self.end_recording(0);
                self.announce(Event::Shutdown { by_guest: false, for_reset: false });
                self.announce(Event::Ended(0));
            }
        }
    }

    fn power(&mut self, request: PowerRequest, by_guest: bool) {
        let status = match request {
            PowerRequest::Off { status } => status,
            PowerRequest::Reset if self.config.no_reboot => 0,
            PowerRequest::Reset => {
                self.power_on();
                if self.status() != Status::Running {
                    self.surroundings.control.restate(Reason::Reset);
                }
                return self.announce(Event::Reset { by_guest });
            }
        };
        if self.is_replay() {
            return self.turn_replay_off();
        }
        self.end_recording(status);
        self.announce(Event::Shutdown { by_guest, for_reset: request == PowerRequest::Reset });
        self.announce(if self.config.no_shutdown { Event::Paused(Reason::Shutdown) } else { Event::Ended(status) });
    }

    pub(super) fn power_on(&mut self) {
        let boot = self.board.reset();
        self.turns.iter_mut().for_each(|turns| turns.turn = Turn::default());
        for Processor { hart, .. } in &mut self.processors {
            match (boot, &self.surroundings.sbi) {
                (Boot::Sbi { entry, fdt }, Some(sbi)) => {
                    sbi.boot(hart, entry, fdt);
                    sbi.start_if_asked(hart);
                }
                (Boot::Rom(entry) | Boot::Sbi { entry, .. }, _) => {
                    hart.reset(self.board.images.start_of(hart.id()).unwrap_or(entry))
                }
            }
            trace::log_reset(hart);
        }
    }

    fn announce(&self, event: Event) {
        self.surroundings.control.announce(event);
    }
}
