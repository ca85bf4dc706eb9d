//! The one run control: how anything, from any thread, pauses, resumes, resets and looks into a machine.
//!
//! There are two locks. The machine's is held by the scheduler while harts run, and else by one [`Control::with`].
//! The gate's is held briefly, and may be taken under any other lock.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use parking_lot::{Condvar, Mutex};

use super::Stopped;
use crate::bus::{HartLine, PowerRequest, Request};
use crate::cpu::Hit;

/// Why a machine is paused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// It has not run since its reset.
    Reset,
    Asked,
    /// It is off, under `-no-shutdown`, and runs again only after a reset.
    Shutdown,
    /// The host has failed a disk's request, which is made again when the machine runs.
    DiskError,
    /// The probe of this name judged so.
    Hit {
        hart: usize,
        hit: Hit,
        probe: &'static str,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Running,
    Paused(Reason),
    /// With this exit status.
    Ended(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Paused(Reason),
    Resumed,
    Reset {
        by_guest: bool,
    },
    /// `Ended` follows, or else `Paused` under `-no-shutdown`.
    Shutdown {
        by_guest: bool,
        /// Whether it stands in for a reset, under `-no-reboot`.
        for_reset: bool,
    },
    /// The last event, with the exit status.
    Ended(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the machine has ended")]
pub struct Ended;

/// What harts, devices and signal handlers ask for, since they cannot wait for the harts to stop.
pub(super) enum Demand {
    Power(PowerRequest),
    Pause(Reason),
    Work(Box<dyn FnOnce(&mut Stopped) + Send>),
    Quit,
}

type Listener = dyn Fn(Event) + Send + Sync;

/// Events come for as long as this is kept.
#[must_use]
pub struct Subscription {
    _listener: Arc<Listener>,
}

struct Gate {
    status: Status,
    demands: VecDeque<Demand>,
    /// How many threads have the stopped machine or wait for it.
    holds: usize,
    listeners: Vec<Weak<Listener>>,
}

impl Gate {
    /// Whether the thread in [`Machine::run`](super::Machine::run) has anything to do.
    fn is_open(&self) -> bool {
        self.holds == 0 && !(self.demands.is_empty() && matches!(self.status, Status::Paused(_)))
    }
}

struct Shared {
    machine: Mutex<Option<Stopped>>,
    gate: Mutex<Gate>,
    opened: Condvar,
    lines: Arc<[Arc<HartLine>]>,
}

/// A handle on a machine. A probe's judge, a listener and a device may call only `quit` and `soon`, which never wait.
#[derive(Clone)]
pub struct Control(Arc<Shared>);

impl Control {
    pub(super) fn new(lines: Arc<[Arc<HartLine>]>, status: Status) -> Self {
        let gate = Gate { status, demands: VecDeque::new(), holds: 0, listeners: Vec::new() };
        Self(Arc::new(Shared { machine: Mutex::new(None), gate: Mutex::new(gate), opened: Condvar::new(), lines }))
    }

    /// Runs `work` on this thread while the harts and guest time stand still. The status stays, unless `work` sets it.
    pub fn with<T>(&self, work: impl FnOnce(&mut Stopped) -> T) -> Result<T, Ended> {
        self.0.gate.lock().holds += 1;
        let _hold = Hold(self);
        let mut machine = self.0.machine.try_lock().unwrap_or_else(|| {
            self.recall_harts();
            self.0.machine.lock()
        });
        let machine = machine.as_mut().ok_or(Ended)?;
        machine.settle();
        if matches!(self.status(), Status::Ended(_)) { Err(Ended) } else { Ok(work(machine)) }
    }

    /// As [`Self::with`], on whichever thread next has the machine. A judge's hart runs at most one instruction first.
    pub fn soon(&self, work: impl FnOnce(&mut Stopped) + Send + 'static) {
        self.demand(Demand::Work(Box::new(work)));
    }

    /// Returns once no hart runs.
    pub fn pause(&self) -> Result<(), Ended> {
        self.with(Stopped::pause)
    }

    pub fn resume(&self) -> Result<(), Ended> {
        self.with(Stopped::resume)
    }

    pub fn reset(&self) -> Result<(), Ended> {
        self.with(Stopped::reset)
    }

    /// Ends the run with status 0, after the disks are flushed.
    pub fn quit(&self) {
        self.demand(Demand::Quit);
    }

    pub fn status(&self) -> Status {
        self.0.gate.lock().status
    }

    /// `listener` gets each event in order, on any thread, with the machine locked. It should only pass it on.
    pub fn subscribe(&self, listener: impl Fn(Event) + Send + Sync + 'static) -> Subscription {
        let listener: Arc<Listener> = Arc::new(listener);
        let listeners = &mut self.0.gate.lock().listeners;
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(Arc::downgrade(&listener));
        Subscription { _listener: listener }
    }

    pub(super) fn demand(&self, demand: Demand) {
        self.0.gate.lock().demands.push_back(demand);
        self.0.opened.notify_one();
        self.recall_harts();
    }

    pub(super) fn take_demand(&self) -> Option<Demand> {
        self.0.gate.lock().demands.pop_front()
    }

    /// Whether the harts must stop. It stays true until they all have.
    pub(super) fn must_stop(&self) -> bool {
        let gate = self.0.gate.lock();
        gate.holds > 0 || !gate.demands.is_empty()
    }

    pub(super) fn has_demands(&self) -> bool {
        !self.0.gate.lock().demands.is_empty()
    }

    /// Sets the status that the event implies, and tells the listeners.
    pub(super) fn announce(&self, event: Event) {
        let mut gate = self.0.gate.lock();
        gate.status = match event {
            Event::Paused(reason) => Status::Paused(reason),
            Event::Resumed => Status::Running,
            Event::Ended(status) => Status::Ended(status),
            Event::Reset { .. } | Event::Shutdown { .. } => gate.status,
        };
        let listeners: Vec<_> = gate.listeners.iter().filter_map(Weak::upgrade).collect();
        drop(gate);
        listeners.iter().for_each(|listener| listener(event));
    }

    /// Changes why a paused machine is paused, which is no event.
    pub(super) fn restate(&self, reason: Reason) {
        self.0.gate.lock().status = Status::Paused(reason);
    }

    /// Waits until the machine should run or has a demand to meet, and lends it to its scheduler.
    pub(super) fn when_open<T>(&self, work: impl FnOnce(&mut Stopped) -> T) -> T {
        self.0.opened.wait_while(&mut self.0.gate.lock(), |gate| !gate.is_open());
        work(self.0.machine.lock().as_mut().expect("the machine is in place until it is dropped"))
    }

    pub(super) fn replace_machine(&self, machine: Option<Stopped>) -> Option<Stopped> {
        std::mem::replace(&mut self.0.machine.lock(), machine)
    }

    fn recall_harts(&self) {
        self.0.lines.iter().for_each(|line| line.request(Request::Yield));
    }
}

struct Hold<'a>(&'a Control);

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        let mut gate = self.0.0.gate.lock();
        gate.holds -= 1;
        if gate.is_open() {
            self.0.0.opened.notify_one();
        }
    }
}
