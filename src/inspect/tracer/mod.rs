//! Debugs one process of the guest, as `ptrace` would from inside.
//!
//! A stop pauses the whole machine. While it runs, a thread that must stay stopped is held: each time that the kernel
//! returns to it, its hart sleeps until the next interrupt, so the kernel takes it for a thread that computes.

mod contents;
mod debuggee;
mod past;
mod signals;

use std::sync::Arc;

pub use contents::File;
use parking_lot::Mutex;
pub use past::{Milestone, Observer};

use self::debuggee::{Debuggee, Step};
use super::call::{Argument, run_until};
use super::registers::is_in_transit;
use super::space::may_be_starting;
use super::{Error, Kernel, Linux, Registers, Result, Space, Task, Thread, Tid, states};
use crate::cpu::{Hart, Privilege, Triggers, Watchpoint};
use crate::machine::{Probe, Reason, Status, Stopped};

const SIGKILL: u8 = 9;
/// More instructions than it takes to get into or out of the kernel, through firmware too.
const TRANSIT_LIMIT: usize = 4000;

/// Signals have Linux's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The awaited program is at its first instruction. The thread's number is the process's.
    Started,
    /// The same for a program that the process has gone on to execute. Its breakpoints and watchpoints are gone.
    Exec,
    Breakpoint(Tid),
    /// The thread is about to make this access.
    Watchpoint(Tid, Watchpoint),
    Stepped(Tid),
    /// The signal is about to be delivered.
    Signal(Tid, u8),
    /// By [`Tracer::interrupt`].
    Interrupted(Tid),
    /// After this and `Killed`, the tracer has let go and the machine runs.
    Exited(u8),
    Killed(u8),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Action {
    /// Stop after one instruction, which may be a system call, or else at the start of a signal's handler.
    pub step: bool,
    /// The signal that the thread gets. One that it stopped for is discarded, unless it is named here.
    pub signal: Option<u8>,
}

/// Which threads run, and how.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub threads: Vec<(Tid, Action)>,
    pub others_run: bool,
}

impl Plan {
    pub const ALL: Self = Self { threads: Vec::new(), others_run: true };

    /// `None` for a thread that is held.
    fn action(&self, tid: Tid) -> Option<Action> {
        let listed = self.threads.iter().find(|(listed, _)| *listed == tid).map(|&(_, action)| action);
        listed.or(self.others_run.then(Action::default))
    }
}

/// Decides, on the hart's thread, whether a breakpoint that the process has reached stops it.
pub type Filter = Arc<dyn Fn(&mut Hart) -> bool + Send + Sync>;

type Found = Arc<Mutex<Option<Result<(Arc<Kernel>, Task)>>>>;

/// A machine has at most one. End it with [`Self::detach`] or [`Self::kill`], unless the process has ended.
pub struct Tracer {
    found: Found,
    debuggee: Option<Arc<Debuggee>>,
    filter: Option<Filter>,
    /// Whether a stop is awaited.
    running: bool,
}

impl Tracer {
    /// Has the machine pause when the guest executes a program of this name. [`Self::poll`] then gives `Started`.
    pub fn await_exec(linux: &Linux, machine: &mut Stopped, name: &str) -> Self {
        let (linux, name, found) = (linux.clone(), name.to_owned(), Found::default());
        let tracer = Self { found: found.clone(), debuggee: None, filter: None, running: true };
        let judge = move |hart: &mut Hart, _| {
            let state = &hart.core.state;
            if !may_be_starting(state) {
                return false;
            }
            let kernel = linux.kernel_on([state]);
            let is_other = |kernel: &Arc<Kernel>| !Space::starting(kernel, state).is_some_and(|it| it.is_called(&name));
            if kernel.as_ref().is_ok_and(is_other) {
                return false;
            }
            found.lock().get_or_insert(kernel.map(|kernel| (kernel, Task::on(state))));
            true
        };
        let triggers = Triggers { user_returns: true, ..Triggers::default() };
        machine.set_probe(debuggee::EVERYWHERE, Probe { triggers, judge: Arc::new(judge) });
        tracer
    }

    /// Pauses the machine, and takes hold of a process that is running.
    pub fn attach(linux: &Linux, machine: &mut Stopped, pid: Tid) -> Result<Self> {
        let kernel = linux.kernel(machine)?;
        let debuggee = Debuggee::new(machine, &kernel, kernel.leader(pid)?)?;
        machine.pause();
        debuggee.follow(machine, Plan::default());
        Ok(Self { found: Found::default(), debuggee: Some(debuggee), filter: None, running: false })
    }

    fn debuggee(&self) -> Result<&Arc<Debuggee>> {
        self.debuggee.as_ref().ok_or(Error::NotStarted)
    }

    /// Zero before the program has started and after it has ended.
    pub fn pid(&self) -> Tid {
        self.debuggee.as_ref().map_or(0, |debuggee| debuggee.pid)
    }

    pub fn threads(&self) -> Result<Vec<Thread>> {
        let debuggee = self.debuggee()?;
        debuggee.tasks()?.into_iter().map(|task| debuggee.kernel.thread(task)).collect()
    }

    /// Replaces the breakpoints and watchpoints. They apply to this process only, and only in user mode.
    pub fn set_triggers(&mut self, machine: &mut Stopped, triggers: &Triggers) {
        if let Some(debuggee) = &self.debuggee {
            debuggee.watch.lock().triggers = triggers.clone();
            debuggee.arm(machine);
        }
    }

    /// It counts from the next [`Self::resume`].
    pub fn set_breakpoint_filter(&mut self, filter: Filter) {
        self.filter = Some(filter);
    }

    /// Returns a stop that came at once. Otherwise the machine runs, and [`Self::poll`] will give the stop.
    ///
    /// A thread that is at a breakpoint stops there again, unless it steps. Only one thread can step.
    pub fn resume(&mut self, machine: &mut Stopped, plan: &Plan) -> Result<Option<Stop>> {
        let Some(debuggee) = self.debuggee.clone() else {
            machine.resume();
            return Ok(None);
        };
        self.running = true;
        if let Some(stop) = self.take_stop(machine) {
            return Ok(Some(stop));
        }
        let step = plan.threads.iter().find(|(_, action)| action.step).map(|&(tid, _)| {
            Ok(Step { tid, task: debuggee.task(tid)?, origin: self.registers(machine, tid)?.pc, executing: false })
        });
        let step = step.transpose()?;
        let unsent = debuggee.watch.lock().signals.decide(plan);
        for (tid, signal) in unsent {
            debuggee.send(machine, debuggee.task(tid)?, signal)?;
        }
        let mut watch = debuggee.watch.lock();
        (watch.step, watch.filter) = (step, self.filter.clone());
        drop(watch);
        debuggee.follow(machine, plan.clone());
        Ok(self.advance(machine, &debuggee))
    }

    /// Call this after each pause or reset. If the pause was only a stage of the tracer's work, it resumes the machine.
    pub fn poll(&mut self, machine: &mut Stopped) -> Result<Option<Stop>> {
        let Some(debuggee) = self.debuggee.clone() else {
            let Some(found) = self.found.lock().take() else { return Ok(None) };
            machine.remove_probe(debuggee::EVERYWHERE);
            let (kernel, task) = found?;
            self.debuggee.insert(Debuggee::new(machine, &kernel, task)?).follow(machine, Plan::default());
            self.running = false;
            return Ok(Some(Stop::Started));
        };
        let is_ours = matches!(machine.status(), Status::Paused(Reason::Hit { probe, .. }) if debuggee::owns(probe));
        Ok(self.take_stop(machine).or_else(|| (self.running && is_ours).then(|| self.advance(machine, &debuggee))?))
    }

    /// Stops the process now. The stop is `Interrupted`, unless another has just come.
    pub fn interrupt(&mut self, machine: &mut Stopped) -> Result<Stop> {
        let debuggee = self.debuggee()?.clone();
        machine.pause();
        self.running = true;
        if let Some(stop) = self.take_stop(machine) {
            return Ok(stop);
        }
        let tasks = debuggee.tasks()?;
        let task = states(machine).map(Task::on).find(|task| tasks.contains(task)).or(tasks.first().copied());
        let tid = debuggee.kernel.tid(task.ok_or(Error::NoProcess(debuggee.pid))?)?;
        Ok(self.stopped(machine, &debuggee, Stop::Interrupted(tid)))
    }

    /// Takes a step if the thread is ready for it, and otherwise lets the machine run.
    fn advance(&mut self, machine: &mut Stopped, debuggee: &Arc<Debuggee>) -> Option<Stop> {
        let step = debuggee.watch.lock().step;
        if let Some(step) = step
            && let Some(hart) = in_user_mode(machine, step.task)
        {
            // A thread that is back where it was has only been through a page fault or an interrupt.
            if machine.hart(hart).core.state.pc == step.origin {
                debuggee.watch.lock().step = Some(Step { executing: true, ..step });
                machine.step(hart);
                debuggee.watch.lock().step = Some(step);
            }
            if let Some(stop) = self.take_stop(machine) {
                return Some(stop);
            } else if in_user_mode(machine, step.task).is_some() {
                return Some(self.stopped(machine, debuggee, Stop::Stepped(step.tid)));
            }
        }
        machine.resume();
        None
    }

    fn take_stop(&mut self, machine: &mut Stopped) -> Option<Stop> {
        let debuggee = self.debuggee.clone().filter(|_| self.running)?;
        let stop = debuggee.watch.lock().stop.take()?;
        Some(self.stopped(machine, &debuggee, stop))
    }

    fn stopped(&mut self, machine: &mut Stopped, debuggee: &Arc<Debuggee>, stop: Stop) -> Stop {
        self.running = false;
        if let Stop::Exited(_) | Stop::Killed(_) = stop {
            debuggee::disarm(machine);
            self.debuggee = None;
            machine.resume();
            return stop;
        }
        let mut watch = debuggee.watch.lock();
        watch.step = None;
        if let Stop::Signal(tid, signal) = stop {
            watch.signals.reported(tid, signal);
        }
        drop(watch);
        machine.pause();
        debuggee.follow(machine, Plan::default());
        stop
    }

    pub fn registers(&self, machine: &mut Stopped, tid: Tid) -> Result<Registers> {
        let debuggee = self.debuggee()?;
        let task = debuggee.task(tid)?;
        let hart = settle(machine, task);
        debuggee.kernel.registers(task, hart.map(|hart| &machine.hart(hart).core.state))
    }

    /// A system call that the thread sleeps in is interrupted first, so that it does not overwrite `a0` later.
    pub fn set_registers(&self, machine: &mut Stopped, tid: Tid, registers: &Registers) -> Result<()> {
        if *registers == self.registers(machine, tid)? {
            return Ok(());
        }
        let debuggee = self.debuggee()?;
        let (kernel, task) = (&debuggee.kernel, debuggee.task(tid)?);
        let is_free = |machine: &mut Stopped| {
            settle(machine, task);
            in_user_mode(machine, task).is_some()
                || kernel.is_in_call(task) != Ok(true)
                || debuggee.watch.lock().signals.detains(tid)
        };
        if !is_free(machine) {
            debuggee.call(machine, "signal_wake_up_state", &[Argument::Value(task.0), Argument::Value(0)], &mut [])?;
            debuggee.holding(machine, |machine| run_until(machine, is_free))?;
        }
        let hart = settle(machine, task);
        kernel.set_registers(task, hart.map(|hart| &mut machine.hart_mut(hart).core.state), registers)
    }

    /// Ends the process with SIGKILL, and lets go of it as [`Self::detach`] does.
    pub fn kill(self, machine: &mut Stopped) -> Result<()> {
        let sent = self.debuggee().and_then(|debuggee| debuggee.send(machine, debuggee.space()?.task, SIGKILL));
        self.detach(machine);
        sent
    }

    /// Lets go of the process, which gets any signal that it had stopped for. The machine is not resumed.
    pub fn detach(self, machine: &mut Stopped) {
        if let Some(debuggee) = self.debuggee.as_ref().filter(|_| !machine.is_replay()) {
            let mut watch = debuggee.watch.lock();
            (watch.step, watch.triggers) = Default::default();
            watch.signals.let_all_pass();
            drop(watch);
            debuggee.arm(machine);
            // Only the probes can put a napping thread's registers back. If the kernel hangs, they have to stay.
            let awake = debuggee
                .holding(machine, |machine| run_until(machine, |_| !debuggee.watch.lock().signals.any_napping()));
            debuggee.follow(machine, Plan::ALL);
            debuggee.watch.lock().detached = true;
            if awake.is_err() {
                return;
            }
        }
        debuggee::disarm(machine);
    }
}

fn in_user_mode(machine: &Stopped, task: Task) -> Option<usize> {
    states(machine).position(|state| state.privilege == Privilege::User && Task::on(state) == task)
}

/// The hart that runs a task, if any, after stepping it to where the task's registers are all in one place.
fn settle(machine: &mut Stopped, task: Task) -> Option<usize> {
    let hart = states(machine).position(|state| Task::on(state) == task)?;
    // A step would move a replay from where its user has put it.
    for _ in 0..if machine.is_replay() { 0 } else { TRANSIT_LIMIT } {
        if !is_in_transit(&machine.hart(hart).core.state) || !machine.step(hart) {
            break;
        }
    }
    Some(hart)
}
