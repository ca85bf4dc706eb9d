//! One client's view of the machine: what it is attached to, and what it has asked for.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use gdbstub::common::Signal;

use super::condition::Condition;
use super::debuggee::{Debuggee, Halt, Plan, Progress, ThreadId};
use super::harts::Harts;
use super::jumps::Jumps;
use super::points::Points;
use super::process::Process;
use super::traveller::{self, Backwards, Traveller, View};
use crate::bus::VirtAddr;
use crate::commands;
use crate::cpu::{AddressSpace, Register};
use crate::inspect::{Linux, Tracer};
use crate::machine::{Control, Status, Stopped};

/// The process number under which gdb sees the machine.
const MACHINE_PID: u32 = 1;

pub enum Subject {
    /// After a detach, a kill or an exit.
    Nothing,
    Machine(Harts),
    Process(Box<Process>),
}

pub struct Debugger {
    pub control: Control,
    pub linux: Linux,
    pub commands: commands::Session,
    pub subject: Subject,
    pub points: Arc<Points>,
    /// Those of the breakpoint that is being inserted.
    pub conditions: Vec<Condition>,
    /// The next resume, as far as it has been told.
    pub plan: Plan,
    pub jumps: Jumps,
    /// None while gdb knows the subject to be stopped.
    pub progress: Option<Progress>,
    /// Set if the machine is a replay. It takes the place of the subject in running it.
    traveller: Option<Traveller>,
    /// Set from `bs` or `bc` until the resume that stands for it.
    pub backwards: Option<Backwards>,
    /// The thread whose registers and memory gdb means.
    pub selected: ThreadId,
    /// The thread that a plain `s` steps, if gdb has named one since the last stop.
    pub to_step: Option<ThreadId>,
    /// The threads as last listed.
    pub threads: Vec<(ThreadId, String)>,
    /// Whether addresses are physical.
    pub physical: bool,
    /// Whether the client stays after its subject has gone: `target extended-remote`.
    pub extended: bool,
    /// Whether the machine ends when the client leaves.
    pub killed: bool,
    /// Whether the machine stays paused when the process is gone or let go, so that its next run is not missed.
    pub hands_over: bool,
    /// Why the current packet has failed.
    pub failure: Option<String>,
}

impl Debugger {
    pub fn new(control: Control, linux: Linux) -> Self {
        Self {
            commands: commands::Session::new(control.clone(), linux.clone()),
            control,
            linux,
            subject: Subject::Nothing,
            points: Arc::default(),
            conditions: Vec::new(),
            plan: Plan::default(),
            jumps: Jumps::default(),
            progress: None,
            traveller: None,
            backwards: None,
            selected: 1,
            to_step: None,
            threads: Vec::new(),
            physical: false,
            extended: false,
            killed: false,
            hands_over: false,
            failure: None,
        }
    }

    pub fn with<T>(&mut self, work: impl FnOnce(&mut dyn Debuggee, &mut Stopped) -> Result<T>) -> Result<T> {
        let debuggee: &mut dyn Debuggee = match &mut self.subject {
            Subject::Nothing => anyhow::bail!("nothing is being debugged"),
            Subject::Machine(harts) => harts,
            Subject::Process(process) => &mut **process,
        };
        self.control.with(|machine| work(debuggee, machine))?
    }

    pub fn with_process<T>(&mut self, work: impl FnOnce(&mut Process, &mut Stopped) -> Result<T>) -> Result<T> {
        let Subject::Process(process) = &mut self.subject else { anyhow::bail!("no process is being debugged") };
        self.control.with(|machine| work(process, machine))?
    }

    pub fn pid(&self) -> u32 {
        if let Subject::Process(process) = &self.subject { process.pid } else { MACHINE_PID }
    }

    /// Pauses the machine, and makes `subject` what is debugged.
    pub fn attach(&mut self, subject: Subject) -> Result<()> {
        self.release();
        self.control.pause()?;
        self.subject = subject;
        self.selected = self.list_threads()?.first().context("the process has no threads")?.0;
        Ok(())
    }

    pub fn attach_process(&mut self, pid: u32) -> Result<()> {
        self.release();
        let tracer = self.control.with(|machine| Tracer::attach(&self.linux, machine, pid))??;
        self.attach(Subject::Process(Process::new(tracer)))
    }

    /// Forgets the subject and its breakpoints. The machine goes on as it is.
    pub fn release(&mut self) {
        let subject = self.take_subject();
        // In a machine that has ended, nothing is left to remove.
        let _ = self.control.with(|machine| match subject {
            Subject::Nothing => {}
            Subject::Machine(harts) => harts.release(machine),
            Subject::Process(process) => process.tracer.detach(machine),
        });
    }

    fn take_subject(&mut self) -> Subject {
        (self.points, self.progress, self.physical) = (Arc::default(), None, false);
        // A machine that has ended has no probes.
        let _ = self.traveller.take().map(|_| self.control.with(|machine| machine.remove_probe(traveller::PROBE)));
        std::mem::replace(&mut self.subject, Subject::Nothing)
    }

    pub fn detach(&mut self) {
        self.release();
        if !self.holds_machine() {
            // A machine that has ended need not run.
            let _ = self.control.resume();
        }
    }

    fn holds_machine(&self) -> bool {
        self.hands_over && !self.extended
    }

    /// As [`Self::with`], for work that may see the process end.
    fn advance(&mut self, work: impl FnOnce(&mut dyn Debuggee, &mut Stopped) -> Result<Progress>) -> Result<Progress> {
        let holds = self.holds_machine();
        self.with(|debuggee, machine| {
            let progress = work(debuggee, machine)?;
            if holds && matches!(progress, Progress::Halted(Halt::Exited(_) | Halt::Killed(_))) {
                machine.pause();
            }
            Ok(progress)
        })
    }

    pub fn kill(&mut self) -> Result<()> {
        let subject = self.take_subject();
        // No part of a replay can end before its time, so all of it does.
        let (is_replay, holds) = (self.is_replay(), self.holds_machine());
        self.killed |= matches!(subject, Subject::Machine(_)) || is_replay;
        self.control.with(|machine| match subject {
            _ if is_replay => Ok(()),
            Subject::Nothing => Ok(()),
            Subject::Machine(harts) => {
                harts.release(machine);
                Ok(())
            }
            Subject::Process(process) => {
                let outcome = process.tracer.kill(machine);
                if holds {
                    machine.pause()
                } else {
                    machine.resume()
                }
                Ok(outcome?)
            }
        })?
    }

    pub fn list_threads(&mut self) -> Result<&[(ThreadId, String)]> {
        self.threads = self.with(|debuggee, machine| debuggee.threads(machine))?;
        Ok(&self.threads)
    }

    pub fn registers(&mut self, registers: &[Register]) -> Result<Vec<u64>> {
        let thread = self.selected;
        self.with(|debuggee, machine| debuggee.registers(machine, thread, registers))
    }

    pub fn set_registers(&mut self, values: &[(Register, u64)]) -> Result<()> {
        self.require_free()?;
        let thread = self.selected;
        self.with(|debuggee, machine| debuggee.set_registers(machine, thread, values))
    }

    /// Returns how many bytes could be read, which is some.
    pub fn read(&mut self, address: VirtAddr, bytes: &mut [u8]) -> Result<usize> {
        let (thread, physical) = (self.selected, self.physical);
        let len = self.with(|debuggee, machine| {
            Ok(if physical {
                bus(machine).read(address, bytes)
            } else {
                debuggee.read(machine, thread, address, bytes)
            })
        })?;
        ensure!(len > 0 || bytes.is_empty(), "there is no memory at {address}");
        Ok(len)
    }

    pub fn write(&mut self, address: VirtAddr, bytes: &[u8]) -> Result<()> {
        self.require_free()?;
        let (thread, physical) = (self.selected, self.physical);
        self.with(|debuggee, machine| {
            if !physical {
                return debuggee.write(machine, thread, address, bytes);
            }
            ensure!(bus(machine).write(address, bytes) == bytes.len(), "that is not all RAM");
            Ok(())
        })
    }

    pub fn is_replay(&self) -> bool {
        self.control.with(|machine| machine.is_replay()) == Ok(true)
    }

    /// gdb shows no reason for a failed write, so the reason goes to standard error.
    fn require_free(&self) -> Result<()> {
        self.control.with(|machine| machine.require_free())?.inspect_err(|error| tracing::warn!("gdb: {error}"))
    }

    fn travel(&mut self, plan: Plan, points: Arc<Points>) -> Result<()> {
        let process =
            if let Subject::Process(process) = &self.subject { Some(process.tracer.observer()?) } else { None };
        let (view, backwards) = (View(process), self.backwards.take());
        self.traveller = Some(self.with(|_, machine| match backwards {
            Some(how) => Ok(Traveller::backwards(machine, view, how, plan.selected, points)),
            None => Ok(Traveller::forwards(machine, view, plan, points)),
        })?);
        self.progress = Some(Progress::Stepping);
        Ok(())
    }

    pub fn start(&mut self) -> Result<()> {
        let mut plan = Plan { selected: self.selected, ..std::mem::take(&mut self.plan) };
        self.foresee_jumps(&mut plan);
        self.go(plan)?;
        self.follow_jumps(false)
    }

    pub fn go(&mut self, plan: Plan) -> Result<()> {
        let points = self.jumps.add_hooks(self.points.clone());
        if self.is_replay() {
            return self.travel(plan, points);
        }
        self.progress = Some(self.advance(|debuggee, machine| debuggee.resume(machine, plan, points))?);
        Ok(())
    }

    /// Brings `progress` up to date. With `interrupt`, the subject ends up halted.
    pub fn poll(&mut self, interrupt: bool) {
        if matches!(self.progress, None | Some(Progress::Halted(_))) {
            return;
        }
        let selected = self.selected;
        let mut traveller = self.traveller.take();
        let polled = self.advance(|debuggee, machine| match (&mut traveller, interrupt) {
            (Some(traveller), true) => traveller.interrupt(machine).map(Progress::Halted),
            (Some(traveller), false) => traveller.poll(machine),
            (None, true) => debuggee.interrupt(machine).map(Progress::Halted),
            (None, false) => debuggee.poll(machine),
        });
        self.traveller = traveller;
        if let Err(error) =
            polled.map(|progress| self.progress = Some(progress)).and_then(|()| self.follow_jumps(interrupt))
        {
            self.progress =
                Some(Progress::Halted(match (self.control.pause(), self.control.status(), &self.subject) {
                    (Err(_), Status::Ended(status), Subject::Machine(_)) => Halt::Exited(status),
                    (Err(_), ..) => Halt::Killed(Signal::SIGKILL),
                    (Ok(()), ..) => Halt::Caught(selected, format!("{error:#}")),
                }));
        }
    }
}

fn bus(machine: &Stopped) -> AddressSpace<'_> {
    AddressSpace::new(machine.hart(0).platform(), 0)
}
