//! The machine as a debuggee. Hart N is thread N + 1.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use gdbstub::common::Signal;

use super::debuggee::{BATCH, Debuggee, Halt, Plan, Progress, ThreadId};
use super::points::Points;
use crate::bus::VirtAddr;
use crate::cpu::{AddressSpace, Hart, Hit, Register};
use crate::machine::{Probe, Reason, Status, Stopped};

const PROBE: &str = "gdb";
/// How many instructions a hart runs on the debugger's thread: beside a step, or before its own thread is woken.
const TURN: u64 = 200;

#[derive(Default)]
pub struct Harts {
    /// The hart that is being stepped, and the range in which that goes on.
    stepping: Option<(usize, Range<u64>)>,
    /// The harts that run freely, as a bit mask.
    running: u64,
    /// The thread that a stop is ascribed to when no hart caused it.
    selected: ThreadId,
    /// Set for the first instruction of a step, which no breakpoint holds up.
    leaving: Arc<AtomicBool>,
}

fn hart_of(machine: &Stopped, thread: ThreadId) -> Result<usize> {
    (thread as usize).checked_sub(1).filter(|&hart| hart < machine.harts().len()).context("there is no such hart")
}

fn thread_of(hart: usize) -> ThreadId {
    hart as ThreadId + 1
}

/// The hart's address space. In M-mode, an address that is not memory is tried in the kernel's page table.
fn space(hart: &Hart, address: VirtAddr) -> AddressSpace<'_> {
    let is_there = hart.space().read(address, &mut [0]) == 1;
    if is_there { hart.space() } else { AddressSpace::new(hart.platform(), hart.core.state.satp) }
}

/// Runs a hart's first instructions on this thread. When gdb steps by breakpoints that is all there is to do, and no
/// interrupt gets in between. Returns false after an event.
fn head_start(machine: &mut Stopped, hart: usize, points: &Points) -> bool {
    let is_awake = |machine: &Stopped| !machine.hart(hart).core.state.waiting;
    let has_arrived = |machine: &Stopped| points.has(machine.hart(hart).core.state.pc);
    !is_awake(machine)
        || machine.step(hart) && (!has_arrived(machine) || machine.step(hart)) && machine.take_turn(hart, TURN)
}

impl Harts {
    /// Removes the breakpoints, and lets no hart be held while others run.
    pub fn release(self, machine: &mut Stopped) {
        machine.remove_probe(PROBE);
        if machine.status() == Status::Running {
            machine.resume();
        }
    }

    /// Gives a short turn to each running hart but `own`, which may wait for them. Returns false after an event.
    fn move_others(&self, machine: &mut Stopped, own: usize) -> bool {
        let harts = machine.harts().len();
        (0..harts)
            .filter(|&hart| hart != own && self.running >> hart & 1 != 0)
            .all(|hart| machine.take_turn(hart, TURN))
    }

    /// Steps a hart while it stays in the range.
    fn step(&mut self, machine: &mut Stopped, hart: usize, range: &Range<u64>, is_first: bool) -> Progress {
        if !self.move_others(machine, hart) {
            return self.progress(machine);
        }
        self.leaving.store(is_first, Relaxed);
        for _ in 0..BATCH {
            let is_plain = machine.step(hart);
            self.leaving.store(false, Relaxed);
            if !is_plain {
                return self.progress(machine);
            } else if !range.contains(&machine.hart(hart).core.state.pc) {
                return Progress::Halted(Halt::Stepped(thread_of(hart)));
            }
        }
        Progress::Stepping
    }

    fn start(&mut self, machine: &mut Stopped, points: &Points) -> Progress {
        // In deterministic mode a step follows the schedule, so a head start gains nothing.
        let has_head_start = !points.breakpoints.is_empty() && machine.config().icount.is_none();
        let hart = hart_of(machine, self.selected).ok().filter(|_| has_head_start);
        let is_plain = hart.is_none_or(|hart| self.move_others(machine, hart) && head_start(machine, hart, points));
        if is_plain || machine.status() == Status::Paused(Reason::Reset) {
            machine.resume_only(self.running);
        }
        self.progress(machine)
    }

    fn progress(&self, machine: &Stopped) -> Progress {
        Progress::Halted(match machine.status() {
            Status::Running => return Progress::Running,
            Status::Ended(status) => Halt::Exited(status),
            Status::Paused(Reason::Asked) => Halt::Signal(self.selected, Signal::SIGINT),
            Status::Paused(Reason::Reset) => Halt::Caught(self.selected, "The machine was reset.".into()),
            Status::Paused(Reason::DiskError) => Halt::Caught(self.selected, "The host failed a disk request.".into()),
            Status::Paused(Reason::Shutdown) => Halt::Signal(self.selected, Signal::SIGQUIT),
            Status::Paused(Reason::Hit { hart, hit, probe }) => match hit {
                Hit::Breakpoint(_) if probe == PROBE => Halt::Breakpoint(thread_of(hart)),
                Hit::Access(access) if probe == PROBE => Halt::Watchpoint(thread_of(hart), access),
                Hit::Trap(trap) => Halt::trap(thread_of(hart), hart, &trap),
                _ => Halt::Signal(thread_of(hart), Signal::SIGTRAP),
            },
        })
    }
}

impl Debuggee for Harts {
    fn threads(&mut self, machine: &mut Stopped) -> Result<Vec<(ThreadId, String)>> {
        let state = |hart: &Hart| if hart.core.state.waiting { "halted " } else { "running" };
        Ok(machine.harts().map(|hart| (thread_of(hart.id()), format!("CPU#{} [{}]", hart.id(), state(hart)))).collect())
    }

    fn registers(&mut self, machine: &mut Stopped, thread: ThreadId, registers: &[Register]) -> Result<Vec<u64>> {
        let hart = machine.hart_mut(hart_of(machine, thread)?);
        registers.iter().map(|&register| hart.register(register).context("there is no such register")).collect()
    }

    fn set_registers(&mut self, machine: &mut Stopped, thread: ThreadId, values: &[(Register, u64)]) -> Result<()> {
        let hart = machine.hart_mut(hart_of(machine, thread)?);
        let done = values.iter().try_for_each(|&(register, value)| hart.set_register(register, value));
        done.context("the hart has no such register or mode")
    }

    fn read(&mut self, machine: &mut Stopped, thread: ThreadId, address: VirtAddr, bytes: &mut [u8]) -> usize {
        hart_of(machine, thread).map_or(0, |hart| space(machine.hart(hart), address).read(address, bytes))
    }

    fn write(&mut self, machine: &mut Stopped, thread: ThreadId, address: VirtAddr, bytes: &[u8]) -> Result<()> {
        let written = space(machine.hart(hart_of(machine, thread)?), address).write(address, bytes);
        ensure!(written == bytes.len(), "{} is not RAM", address + written as u64);
        Ok(())
    }

    fn resume(&mut self, machine: &mut Stopped, plan: Plan, points: Arc<Points>) -> Result<Progress> {
        (self.stepping, self.running, self.selected) = (None, if plan.locked { 0 } else { !0 }, plan.selected);
        // The first action for a thread is the one that counts.
        for action in plan.actions.into_iter().rev() {
            let hart = hart_of(machine, action.thread)?;
            (self.running, self.selected) = (self.running | 1 << hart, action.thread);
            self.stepping = action.step.map(|range| (hart, range)).or(self.stepping.take());
        }
        let (leaving, judged) = (self.leaving.clone(), points.clone());
        let judge = move |hart: &mut Hart, hit| match hit {
            Hit::Breakpoint(_) => !leaving.load(Relaxed) && judged.stop(hart),
            _ => true,
        };
        // The monitor may have resumed the machine behind gdb's back.
        machine.pause();
        machine.set_probe(PROBE, Probe { triggers: points.triggers(), judge: Arc::new(judge) });
        let Some((hart, range)) = self.stepping.clone() else { return Ok(self.start(machine, &points)) };
        Ok(self.step(machine, hart, &range, true))
    }

    fn poll(&mut self, machine: &mut Stopped) -> Result<Progress> {
        Ok(match self.stepping.clone() {
            Some((hart, range)) => self.step(machine, hart, &range, false),
            None => self.progress(machine),
        })
    }

    fn interrupt(&mut self, machine: &mut Stopped) -> Result<Halt> {
        machine.pause();
        Ok(match self.progress(machine) {
            Progress::Halted(halt) if self.stepping.is_none() => halt,
            _ => Halt::Signal(self.selected, Signal::SIGINT),
        })
    }
}
