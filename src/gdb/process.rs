//! One Linux process as a debuggee.

use std::sync::Arc;

use anyhow::{Result, bail};
use gdbstub::common::Signal;

use super::debuggee::{Debuggee, Halt, Plan, Progress, ThreadId};
use super::points::Points;
use super::signals;
use crate::bus::VirtAddr;
use crate::cpu::{Register, csr};
use crate::inspect::{self, File, Registers, Stop, Tracer};
use crate::machine::{Reason, Status, Stopped};

pub struct Process {
    pub tracer: Tracer,
    /// The tracer forgets it when the process ends.
    pub pid: u32,
    /// Those that gdb has open, by descriptor.
    pub files: Vec<Option<File>>,
}

impl Process {
    pub fn new(tracer: Tracer) -> Box<Self> {
        Box::new(Self { pid: tracer.pid(), tracer, files: Vec::new() })
    }

    fn halt(&self, stop: Stop) -> Result<Halt> {
        Ok(match stop {
            Stop::Started | Stop::Exec => Halt::Exec(self.pid, self.tracer.executable()?),
            Stop::Breakpoint(thread) => Halt::Breakpoint(thread),
            Stop::Watchpoint(thread, access) => Halt::Watchpoint(thread, access),
            Stop::Stepped(thread) => Halt::Stepped(thread),
            Stop::Signal(thread, number) => Halt::Signal(thread, signals::from_linux(number)),
            Stop::Interrupted(thread) => Halt::Signal(thread, Signal::SIGINT),
            Stop::Exited(status) => Halt::Exited(status),
            Stop::Killed(number) => Halt::Killed(signals::from_linux(number)),
        })
    }

    fn progress(&mut self, machine: &mut Stopped, stop: Option<Stop>) -> Result<Progress> {
        Ok(Progress::Halted(match (stop, machine.status()) {
            (Some(stop), _) => self.halt(stop)?,
            (None, Status::Running) => return Ok(Progress::Running),
            (None, Status::Ended(_) | Status::Paused(Reason::Shutdown)) => Halt::Killed(Signal::SIGKILL),
            // The monitor has paused the machine.
            (None, Status::Paused(_)) => self.interrupt(machine)?,
        }))
    }
}

/// The bits of `fcsr` that a float CSR shows.
fn fcsr_field(number: u16) -> Result<u32> {
    Ok(match number {
        csr::FFLAGS => 0x1f,
        csr::FRM => 0xe0,
        csr::FCSR => 0xff,
        _ => bail!("a process has no such register"),
    })
}

fn get(all: &Registers, register: Register) -> Result<u64> {
    Ok(match register {
        Register::X(index) => all.x[index],
        Register::Pc => all.pc,
        Register::F(index) => all.f[index],
        Register::Csr(number) => fcsr_field(number).map(|mask| (all.fcsr & mask) >> mask.trailing_zeros())?.into(),
        Register::Privilege => bail!("a process has no such register"),
    })
}

fn set(all: &mut Registers, register: Register, value: u64) -> Result<()> {
    match register {
        Register::X(0) => {}
        Register::X(index) => all.x[index] = value,
        Register::Pc => all.pc = value,
        Register::F(index) => all.f[index] = value,
        Register::Csr(number) => {
            let mask = fcsr_field(number)?;
            all.fcsr = all.fcsr & !mask | (value as u32) << mask.trailing_zeros() & mask;
        }
        Register::Privilege => bail!("a process has no such register"),
    }
    Ok(())
}

impl Debuggee for Process {
    fn threads(&mut self, _: &mut Stopped) -> Result<Vec<(ThreadId, String)>> {
        let describe = |thread: inspect::Thread| {
            let state = match thread.state {
                'R' => "running",
                'T' | 't' => "stopped",
                _ => "sleeping",
            };
            (thread.tid, format!("{}, {state}", thread.name))
        };
        Ok(self.tracer.threads()?.into_iter().map(describe).collect())
    }

    fn registers(&mut self, machine: &mut Stopped, thread: ThreadId, registers: &[Register]) -> Result<Vec<u64>> {
        let all = self.tracer.registers(machine, thread)?;
        registers.iter().map(|&register| get(&all, register)).collect()
    }

    fn set_registers(&mut self, machine: &mut Stopped, thread: ThreadId, values: &[(Register, u64)]) -> Result<()> {
        let mut all = self.tracer.registers(machine, thread)?;
        values.iter().try_for_each(|&(register, value)| set(&mut all, register, value))?;
        Ok(self.tracer.set_registers(machine, thread, &all)?)
    }

    fn read(&mut self, machine: &mut Stopped, _: ThreadId, address: VirtAddr, bytes: &mut [u8]) -> usize {
        self.tracer.read(machine, address.0, bytes)
    }

    fn write(&mut self, machine: &mut Stopped, _: ThreadId, address: VirtAddr, bytes: &[u8]) -> Result<()> {
        Ok(self.tracer.write(machine, address.0, bytes)?)
    }

    /// A range ends after one step, as the protocol allows. gdb steps a Linux process by breakpoints anyway.
    fn resume(&mut self, machine: &mut Stopped, plan: Plan, points: Arc<Points>) -> Result<Progress> {
        let threads = plan.actions.into_iter().map(|action| {
            let signal = action.signal.and_then(signals::to_linux);
            (action.thread, inspect::Action { step: action.step.is_some(), signal })
        });
        self.tracer.set_triggers(machine, &points.triggers());
        self.tracer.set_breakpoint_filter(Arc::new(move |hart| points.stop(hart)));
        let stop =
            self.tracer.resume(machine, &inspect::Plan { threads: threads.collect(), others_run: !plan.locked })?;
        self.progress(machine, stop)
    }

    fn poll(&mut self, machine: &mut Stopped) -> Result<Progress> {
        let stop = self.tracer.poll(machine)?;
        self.progress(machine, stop)
    }

    fn interrupt(&mut self, machine: &mut Stopped) -> Result<Halt> {
        let stop = self.tracer.interrupt(machine)?;
        self.halt(stop)
    }
}
