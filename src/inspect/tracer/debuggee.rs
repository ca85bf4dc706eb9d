//! The process that is being debugged, and the probes that watch it from the harts' threads.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::signals::{Signals, Verdict};
use super::{Filter, Plan, SIGKILL, Stop};
use crate::bus::VirtAddr;
use crate::cpu::{Hart, Hit, Privilege, State, Triggers};
use crate::inspect::call::{Argument, Caller};
use crate::inspect::registers::A0;
use crate::inspect::{Error, Kernel, Result, Space, Task, Tid};
use crate::machine::{Control, Event, Probe, Stopped, Subscription};

/// The probe for what happens under any page table: the start of a program, and the end of a thread.
pub const EVERYWHERE: &str = "process";
/// The probe that is armed only while a hart has the process's page table, so that it costs other programs nothing.
const INSIDE: &str = "process memory";

pub fn owns(probe: &str) -> bool {
    [EVERYWHERE, INSIDE].contains(&probe)
}

pub fn disarm(machine: &mut Stopped) {
    machine.remove_probe(EVERYWHERE);
    machine.remove_probe(INSIDE);
}

#[derive(Clone, Copy)]
pub struct Step {
    pub tid: Tid,
    pub task: Task,
    /// The `pc` that it starts from.
    pub origin: u64,
    /// Set while the instruction runs, which a breakpoint on it must not prevent.
    pub executing: bool,
}

pub struct Debuggee {
    pub kernel: Arc<Kernel>,
    pub pid: Tid,
    pub watch: Arc<Mutex<Watch>>,
    caller: Caller,
    control: Control,
    start_thread: u64,
    do_exit: u64,
    _resets: Subscription,
}

/// What the harts' threads share with the debugger's.
pub struct Watch {
    pub triggers: Triggers,
    pub filter: Option<Filter>,
    pub step: Option<Step>,
    pub signals: Signals,
    /// What has paused the machine.
    pub stop: Option<Stop>,
    pub detached: bool,
    plan: Plan,
    leader: Task,
    root: u64,
    /// Set from a successful `execve` until the new program's first instruction.
    executing: bool,
    /// The threads that have begun to exit.
    exited: HashSet<Tid>,
}

impl Watch {
    /// Of stops that come together, one is reported. The others come again, except for those that therefore go first.
    fn report(&mut self, stop: Stop) -> bool {
        if self.stop.is_none() || matches!(stop, Stop::Exec | Stop::Exited(_) | Stop::Killed(_)) {
            self.stop = Some(stop);
        }
        !self.detached
    }
}

impl Debuggee {
    pub fn new(machine: &Stopped, kernel: &Arc<Kernel>, leader: Task) -> Result<Arc<Self>> {
        let is_replay = machine.is_replay();
        if !is_replay && machine.require_free().is_err() {
            return Err(Error::Recorded);
        }
        let space = kernel.siblings(leader)?.into_iter().find_map(|task| Space::of(kernel, task).ok());
        let watch = Arc::new(Mutex::new(Watch {
            triggers: Triggers::default(),
            filter: None,
            step: None,
            signals: Signals::new(kernel)?,
            stop: None,
            detached: false,
            plan: Plan::default(),
            leader,
            root: space.ok_or(Error::NoMemory)?.root(),
            executing: false,
            exited: HashSet::new(),
        }));
        let (control, on_reset) = (machine.control().clone(), watch.clone());
        let resets = machine.control().subscribe(move |event| {
            if matches!(event, Event::Reset { .. }) && !is_replay {
                on_reset.lock().report(Stop::Killed(SIGKILL));
                let watch = on_reset.clone();
                // Once the stop has been taken, the probes may be those of another tracer.
                control.soon(move |machine| watch.lock().stop.into_iter().for_each(|_| disarm(machine)));
            }
        });
        Ok(Arc::new(Self {
            kernel: kernel.clone(),
            pid: kernel.pid(leader)?,
            watch,
            caller: Caller::new(kernel)?,
            control: machine.control().clone(),
            start_thread: kernel.symbol("start_thread")?,
            do_exit: kernel.symbol("do_exit")?,
            _resets: resets,
        }))
    }

    /// The threads that can still run the program.
    pub fn tasks(&self) -> Result<Vec<Task>> {
        self.living(&self.watch.lock())
    }

    fn living(&self, watch: &Watch) -> Result<Vec<Task>> {
        if let Some(Stop::Exited(_) | Stop::Killed(_)) = watch.stop {
            return Err(Error::NoProcess(self.pid));
        }
        let mut tasks = self.kernel.siblings(watch.leader)?;
        tasks.retain(|&task| {
            self.kernel.is_exiting(task) == Ok(false)
                && self.kernel.tid(task).is_ok_and(|tid| !watch.exited.contains(&tid))
        });
        Ok(tasks)
    }

    pub fn task(&self, tid: Tid) -> Result<Task> {
        self.tasks()?.into_iter().find(|&task| self.kernel.tid(task) == Ok(tid)).ok_or(Error::NoThread(tid))
    }

    pub fn root(&self) -> u64 {
        self.watch.lock().root
    }

    pub fn space(&self) -> Result<Space<'_>> {
        Space::of(&self.kernel, *self.tasks()?.first().ok_or(Error::NoMemory)?)
    }

    /// Holds the threads that the plan leaves out, and frees the others. In a replay it does nothing.
    pub fn follow(self: &Arc<Self>, machine: &mut Stopped, plan: Plan) {
        if machine.is_replay() {
            return;
        }
        for hart in 0..machine.config().harts {
            let state = &mut machine.hart_mut(hart).core.state;
            if let Some(tid) = self.kernel.thread_on(state, self.pid).filter(|_| state.privilege == Privilege::User) {
                state.waiting = plan.action(tid).is_none();
            }
        }
        self.watch.lock().plan = plan;
        self.arm(machine);
    }

    /// Holds all threads while `work` runs the machine.
    pub fn holding<T>(self: &Arc<Self>, machine: &mut Stopped, work: impl FnOnce(&mut Stopped) -> T) -> T {
        let mut watch = self.watch.lock();
        let (plan, step) = (watch.plan.clone(), watch.step.take());
        drop(watch);
        self.follow(machine, Plan::default());
        let result = work(machine);
        self.watch.lock().step = step;
        self.follow(machine, plan);
        result
    }

    /// See [`Caller::call`].
    pub fn call(
        self: &Arc<Self>,
        machine: &mut Stopped,
        name: &str,
        with: &[Argument],
        buffer: &mut [u8],
    ) -> Result<u64> {
        machine.require_free().map_err(|_| Error::Recorded)?;
        self.holding(machine, |machine| self.caller.call(machine, name, with, buffer))
    }

    pub fn send(self: &Arc<Self>, machine: &mut Stopped, task: Task, signal: u8) -> Result<()> {
        self.call(machine, "send_sig", &[signal.into(), task.0, 1].map(Argument::Value), &mut []).map(drop)
    }

    /// Brings the probes up to date.
    pub fn arm(self: &Arc<Self>, machine: &mut Stopped) {
        let watch = self.watch.lock();
        if let Some(Stop::Exited(_) | Stop::Killed(_)) = watch.stop {
            return disarm(machine);
        }
        let inside = Triggers {
            breakpoints: watch
                .triggers
                .breakpoints
                .iter()
                .copied()
                .chain(watch.signals.hooks().map(VirtAddr))
                .collect(),
            watchpoints: watch.triggers.watchpoints.clone(),
            user_returns: !watch.plan.others_run || watch.step.is_some() || watch.executing,
            space: Some(watch.root),
            ..Triggers::default()
        };
        let hooks = [self.start_thread, self.do_exit].map(VirtAddr);
        let everywhere = Triggers { breakpoints: hooks.into(), ..Triggers::default() };
        for (name, triggers) in [(INSIDE, inside), (EVERYWHERE, everywhere)] {
            if machine.probe(name).is_none_or(|probe| probe.triggers != triggers) {
                let debuggee = self.clone();
                let judge = Arc::new(move |hart: &mut Hart, hit| debuggee.judge(hart, hit).unwrap_or(false));
                machine.set_probe(name, Probe { triggers, judge });
            }
        }
    }

    fn arm_soon(self: &Arc<Self>) {
        let debuggee = self.clone();
        self.control.soon(move |machine| {
            let plan = debuggee.watch.lock().plan.clone();
            debuggee.follow(machine, plan);
        });
    }

    fn judge(self: &Arc<Self>, hart: &mut Hart, hit: Hit) -> Result<bool> {
        let state = &mut hart.core.state;
        let Some(tid) = self.kernel.thread_on(state, self.pid) else { return Ok(false) };
        let mut watch = self.watch.lock();
        let step = watch.step.filter(|step| step.tid == tid);
        Ok(match (hit, state.privilege) {
            (Hit::Return, _) => {
                let started = std::mem::take(&mut watch.executing) && watch.report(Stop::Exec);
                if started {
                    watch.plan = Plan::default();
                }
                state.waiting = step.is_some() || watch.plan.action(tid).is_none();
                started || step.is_some()
            }
            (Hit::Breakpoint(_), Privilege::User) if !step.is_some_and(|step| step.executing) => {
                let filter = watch.filter.clone();
                drop(watch);
                filter.is_none_or(|filter| filter(hart)) && self.watch.lock().report(Stop::Breakpoint(tid))
            }
            (Hit::Access(access), Privilege::User) => watch.report(Stop::Watchpoint(tid, access)),
            (Hit::Breakpoint(_), Privilege::Supervisor) => self.judge_in_kernel(&mut watch, state, tid)?,
            _ => false,
        })
    }

    fn judge_in_kernel(self: &Arc<Self>, watch: &mut Watch, state: &mut State, tid: Tid) -> Result<bool> {
        let task = Task::on(state);
        if state.pc == self.start_thread {
            // The other threads are gone by now, and this one leads the process.
            (watch.leader, watch.root, watch.executing) = (task, Space::of(&self.kernel, task)?.root(), true);
            (watch.triggers, watch.step, watch.exited) = Default::default();
            self.arm_soon();
        } else if state.pc == self.do_exit {
            watch.signals.forget(tid);
            if !watch.plan.others_run && watch.plan.threads.iter().any(|&(listed, _)| listed == tid) {
                // With the other threads held, no stop would ever come.
                watch.plan = Plan::ALL;
                self.arm_soon();
            }
            if watch.exited.insert(tid) && self.living(watch)?.is_empty() {
                let status = self.kernel.group_status(task)?.unwrap_or(state.x[A0] as u32);
                let signal = status as u8 & 0x7f;
                return Ok(watch.report(if signal == 0 {
                    Stop::Exited((status >> 8) as u8)
                } else {
                    Stop::Killed(signal)
                }));
            }
            // A thread's number may be used again once it is gone.
            let present: HashSet<_> =
                self.kernel.siblings(task)?.into_iter().flat_map(|it| self.kernel.tid(it)).collect();
            watch.exited.retain(|tid| present.contains(tid));
        } else {
            match watch.signals.judge(&self.kernel, state, tid, watch.plan.action(tid).is_none())? {
                Verdict::Continue => {}
                Verdict::Rearm => self.arm_soon(),
                Verdict::Report(signal) => return Ok(watch.report(Stop::Signal(tid, signal))),
            }
        }
        Ok(false)
    }
}
