//! The debugger in the shape that `gdbstub` calls.
//!
//! Registers and memory belong to [`Debugger::selected`], not to the thread that `gdbstub` names: its own choice is lost
//! when a malformed packet makes the session replace it.

use std::sync::Arc;

use anyhow::anyhow;
use gdbstub::common::{Pid, Signal, Tid};
use gdbstub::target::ext::base::BaseOps;
use gdbstub::target::ext::base::multithread::*;
use gdbstub::target::ext::base::single_register_access::{SingleRegisterAccess, SingleRegisterAccessOps};
use gdbstub::target::ext::breakpoints::*;
use gdbstub::target::ext::extended_mode::*;
use gdbstub::target::ext::host_io::HostIoOps;
use gdbstub::target::ext::monitor_cmd::{ConsoleOutput, MonitorCmd, MonitorCmdOps};
use gdbstub::target::ext::thread_extra_info::{ThreadExtraInfo, ThreadExtraInfoOps};
use gdbstub::target::{Target, TargetError, TargetResult};

use super::arch::{General, Number, Rv64};
use super::debuggee::{Action, Plan, ThreadId};
use super::debugger::{Debugger, Subject};
use super::harts::Harts;
use super::points::Kind;
use crate::bus::VirtAddr;
use crate::cpu::Watchpoint;

/// Output of `monitor` goes in pieces that fit any client's buffer.
const CONSOLE_PIECE: usize = 4000;

type Reply<T> = TargetResult<T, Debugger>;

/// Tells `gdbstub` that the debugger has these extensions.
macro_rules! support {
    ($($method:ident: $ops:ty),* $(,)?) => {
        $(fn $method(&mut self) -> Option<$ops> {
            Some(self)
        })*
    };
}
pub(super) use support;

pub fn tid(thread: ThreadId) -> Tid {
    Tid::new(thread as usize).unwrap_or(Tid::MIN)
}

impl Debugger {
    /// Makes an error an `E` reply, and keeps its text for the packets whose replies can carry it.
    fn reply<T>(&mut self, work: impl FnOnce(&mut Self) -> anyhow::Result<T>) -> Reply<T> {
        work(self).map_err(|error| {
            self.failure = Some(format!("{error:#}"));
            TargetError::Errno(14)
        })
    }

    fn plan(&mut self, thread: Tid, step: Option<std::ops::Range<u64>>, signal: Option<Signal>) -> anyhow::Result<()> {
        self.plan.actions.push(Action { thread: thread.get().try_into()?, step, signal });
        Ok(())
    }

    fn add_breakpoint(&mut self, address: u64, kind: Kind) -> Reply<bool> {
        let conditions = std::mem::take(&mut self.conditions);
        Arc::make_mut(&mut self.points).breakpoints.insert((VirtAddr(address), kind), conditions);
        Ok(true)
    }

    fn remove_breakpoint(&mut self, address: u64, kind: Kind) -> Reply<bool> {
        Ok(Arc::make_mut(&mut self.points).breakpoints.remove(&(VirtAddr(address), kind)).is_some())
    }
}

impl Target for Debugger {
    type Arch = Rv64;
    type Error = anyhow::Error;

    fn base_ops(&mut self) -> BaseOps<'_, Rv64, Self::Error> {
        BaseOps::MultiThread(self)
    }

    support! {
        support_breakpoints: BreakpointsOps<'_, Self>,
        support_monitor_cmd: MonitorCmdOps<'_, Self>,
        support_extended_mode: ExtendedModeOps<'_, Self>,
        support_host_io: HostIoOps<'_, Self>,
    }

    fn use_rle(&self) -> bool {
        false
    }

    fn use_fork_stop_reason(&self) -> bool {
        false
    }

    fn use_vfork_stop_reason(&self) -> bool {
        false
    }

    fn use_vforkdone_stop_reason(&self) -> bool {
        false
    }
}

impl MultiThreadBase for Debugger {
    fn read_registers(&mut self, general: &mut General, _: Tid) -> Reply<()> {
        general.0 = self.reply(|this| this.registers(&General::registers()))?;
        Ok(())
    }

    fn write_registers(&mut self, general: &General, _: Tid) -> Reply<()> {
        let values: Vec<_> = General::registers().into_iter().zip(general.0.iter().copied()).collect();
        self.reply(|this| this.set_registers(&values))
    }

    fn read_addrs(&mut self, address: u64, bytes: &mut [u8], _: Tid) -> Reply<usize> {
        self.reply(|this| this.read(VirtAddr(address), bytes))
    }

    fn write_addrs(&mut self, address: u64, bytes: &[u8], _: Tid) -> Reply<()> {
        self.reply(|this| this.write(VirtAddr(address), bytes))
    }

    fn list_active_threads(&mut self, visit: &mut dyn FnMut(Tid)) -> anyhow::Result<()> {
        self.list_threads().unwrap_or_default().iter().for_each(|(thread, _)| visit(tid(*thread)));
        Ok(())
    }

    support! {
        support_single_register_access: SingleRegisterAccessOps<'_, Tid, Self>,
        support_resume: MultiThreadResumeOps<'_, Self>,
        support_thread_extra_info: ThreadExtraInfoOps<'_, Self>,
    }
}

impl SingleRegisterAccess<Tid> for Debugger {
    fn read_register(&mut self, _: Tid, Number(register): Number, bytes: &mut [u8]) -> Reply<usize> {
        bytes.copy_from_slice(&self.reply(|this| this.registers(&[register]))?[0].to_le_bytes());
        Ok(bytes.len())
    }

    fn write_register(&mut self, _: Tid, Number(register): Number, bytes: &[u8]) -> Reply<()> {
        self.reply(|this| this.set_registers(&[(register, u64::from_le_bytes(bytes.try_into()?))]))
    }
}

impl ThreadExtraInfo for Debugger {
    fn thread_extra_info(&self, thread: Tid, mut buffer: &mut [u8]) -> anyhow::Result<usize> {
        let state = self.threads.iter().find(|(id, _)| tid(*id) == thread).map_or("", |(_, state)| state);
        Ok(std::io::Write::write(&mut buffer, state.as_bytes())?)
    }
}

impl MultiThreadResume for Debugger {
    fn resume(&mut self) -> anyhow::Result<()> {
        anyhow::ensure!(!self.plan.locked || !self.plan.actions.is_empty(), "no thread is to run");
        self.start()
    }

    fn clear_resume_actions(&mut self) -> anyhow::Result<()> {
        self.plan = Plan::default();
        Ok(())
    }

    fn set_resume_action_continue(&mut self, thread: Tid, signal: Option<Signal>) -> anyhow::Result<()> {
        self.plan(thread, None, signal)
    }

    support! {
        support_single_step: MultiThreadSingleStepOps<'_, Self>,
        support_range_step: MultiThreadRangeSteppingOps<'_, Self>,
        support_scheduler_locking: MultiThreadSchedulerLockingOps<'_, Self>,
    }
}

impl MultiThreadSingleStep for Debugger {
    fn set_resume_action_step(&mut self, thread: Tid, signal: Option<Signal>) -> anyhow::Result<()> {
        self.plan(thread, Some(0..0), signal)
    }
}

impl MultiThreadRangeStepping for Debugger {
    fn set_resume_action_range_step(&mut self, thread: Tid, start: u64, end: u64) -> anyhow::Result<()> {
        self.plan(thread, Some(start..end), None)
    }
}

impl MultiThreadSchedulerLocking for Debugger {
    fn set_resume_action_scheduler_lock(&mut self) -> anyhow::Result<()> {
        self.plan.locked = true;
        Ok(())
    }
}

impl Breakpoints for Debugger {
    support! {
        support_sw_breakpoint: SwBreakpointOps<'_, Self>,
        support_hw_breakpoint: HwBreakpointOps<'_, Self>,
        support_hw_watchpoint: HwWatchpointOps<'_, Self>,
    }
}

impl SwBreakpoint for Debugger {
    fn add_sw_breakpoint(&mut self, address: u64, _: usize) -> Reply<bool> {
        self.add_breakpoint(address, Kind::Software)
    }

    fn remove_sw_breakpoint(&mut self, address: u64, _: usize) -> Reply<bool> {
        self.remove_breakpoint(address, Kind::Software)
    }
}

impl HwBreakpoint for Debugger {
    fn add_hw_breakpoint(&mut self, address: u64, _: usize) -> Reply<bool> {
        self.add_breakpoint(address, Kind::Hardware)
    }

    fn remove_hw_breakpoint(&mut self, address: u64, _: usize) -> Reply<bool> {
        self.remove_breakpoint(address, Kind::Hardware)
    }
}

fn watchpoint(address: u64, len: u64, kind: WatchKind) -> Watchpoint {
    Watchpoint { start: VirtAddr(address), len, reads: kind != WatchKind::Write, writes: kind != WatchKind::Read }
}

impl HwWatchpoint for Debugger {
    fn add_hw_watchpoint(&mut self, address: u64, len: u64, kind: WatchKind) -> Reply<bool> {
        let is_sound = len.checked_sub(1).is_some_and(|last| address.checked_add(last).is_some());
        Arc::make_mut(&mut self.points).watchpoints.extend(is_sound.then(|| watchpoint(address, len, kind)));
        Ok(is_sound)
    }

    fn remove_hw_watchpoint(&mut self, address: u64, len: u64, kind: WatchKind) -> Reply<bool> {
        let all = &mut Arc::make_mut(&mut self.points).watchpoints;
        Ok(all.iter().position(|one| *one == watchpoint(address, len, kind)).map(|index| all.remove(index)).is_some())
    }
}

impl MonitorCmd for Debugger {
    fn handle_monitor_cmd(&mut self, line: &[u8], mut console: ConsoleOutput<'_>) -> anyhow::Result<()> {
        let output =
            self.commands.execute(&String::from_utf8_lossy(line)).unwrap_or_else(|error| format!("{error:#}\n"));
        for piece in output.as_bytes().chunks(CONSOLE_PIECE) {
            console.write_raw(piece);
            console.flush();
        }
        Ok(())
    }
}

impl ExtendedMode for Debugger {
    fn on_start(&mut self) -> anyhow::Result<()> {
        self.extended = true;
        Ok(())
    }

    /// Only the machine can be started from outside.
    fn run(&mut self, program: Option<&[u8]>, _: Args<'_, '_>) -> Reply<Pid> {
        self.reply(|this| match program {
            Some(_) => Err(anyhow!("start the program in the guest, then use `attach` or `-gdb …,process=NAME`")),
            None if this.killed => this.restart().map(|()| tid(this.pid())),
            None => Err(anyhow!("`run` resets the machine only after `kill`, and cannot start a guest's program")),
        })
    }

    fn restart(&mut self) -> anyhow::Result<()> {
        self.killed = false;
        self.attach(Subject::Machine(Harts::default()))?;
        Ok(self.control.reset()?)
    }

    fn attach(&mut self, pid: Pid) -> Reply<()> {
        // gdb kills what it is debugging before it attaches to something else. That was not meant for the machine.
        if std::mem::take(&mut self.killed) {
            self.detach();
        }
        self.reply(|this| this.attach_process(pid.get().try_into()?))
    }

    fn query_if_attached(&mut self, _: Pid) -> Reply<AttachKind> {
        Ok(AttachKind::Attach)
    }

    fn kill(&mut self, _: Option<Pid>) -> Reply<ShouldTerminate> {
        self.reply(Debugger::kill).map(|()| if self.extended { ShouldTerminate::No } else { ShouldTerminate::Yes })
    }

    support!(support_current_active_pid: CurrentActivePidOps<'_, Self>);
}

impl CurrentActivePid for Debugger {
    fn current_active_pid(&mut self) -> anyhow::Result<Pid> {
        Ok(tid(self.pid()))
    }
}
