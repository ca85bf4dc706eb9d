//! What gdb debugs: the machine, whose threads are harts, or one process in it.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use gdbstub::common::Signal;

use super::points::Points;
use crate::bus::VirtAddr;
use crate::commands::describe_trap;
use crate::cpu::{Register, Trap, Watchpoint};
use crate::machine::Stopped;

/// How many steps of a range are made between looks at the client.
pub const BATCH: usize = 1000;

/// Never zero.
pub type ThreadId = u32;

/// What one thread is to do.
#[derive(Clone, Debug)]
pub struct Action {
    pub thread: ThreadId,
    /// Execute one instruction, and more while `pc` is in this range. Without one, run.
    pub step: Option<Range<u64>>,
    pub signal: Option<Signal>,
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub actions: Vec<Action>,
    /// Whether the threads without an action stay where they are.
    pub locked: bool,
    /// The thread that gdb has been looking at.
    pub selected: ThreadId,
}

/// Why the debuggee has stopped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Halt {
    Breakpoint(ThreadId),
    Stepped(ThreadId),
    /// With the access that the thread is about to make.
    Watchpoint(ThreadId, Watchpoint),
    Signal(ThreadId, Signal),
    /// With a line for the user.
    Caught(ThreadId, String),
    /// With the path of the new program.
    Exec(ThreadId, String),
    /// A replay can go no further back.
    HistoryBegins(ThreadId),
    /// Nor forwards, with a line for the user.
    HistoryEnds(ThreadId, String),
    Exited(u8),
    Killed(Signal),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    /// The machine runs. Poll after its next event.
    Running,
    /// Stepping goes on at the next poll, which should be at once.
    Stepping,
    Halted(Halt),
}

pub trait Debuggee {
    /// Each with a few words on its state.
    fn threads(&mut self, machine: &mut Stopped) -> Result<Vec<(ThreadId, String)>>;

    fn registers(&mut self, machine: &mut Stopped, thread: ThreadId, registers: &[Register]) -> Result<Vec<u64>>;

    fn set_registers(&mut self, machine: &mut Stopped, thread: ThreadId, values: &[(Register, u64)]) -> Result<()>;

    /// Returns how many bytes could be read.
    fn read(&mut self, machine: &mut Stopped, thread: ThreadId, address: VirtAddr, bytes: &mut [u8]) -> usize;

    fn write(&mut self, machine: &mut Stopped, thread: ThreadId, address: VirtAddr, bytes: &[u8]) -> Result<()>;

    fn resume(&mut self, machine: &mut Stopped, plan: Plan, points: Arc<Points>) -> Result<Progress>;

    fn poll(&mut self, machine: &mut Stopped) -> Result<Progress>;

    /// Stops now, for the user's sake or for a reason that has just come.
    fn interrupt(&mut self, machine: &mut Stopped) -> Result<Halt>;
}

impl Halt {
    pub fn trap(thread: ThreadId, hart: usize, trap: &Trap) -> Self {
        Self::Caught(thread, format!("Hart {hart} took {}", describe_trap(trap)))
    }

    /// None if no thread is left.
    pub fn thread(&self) -> Option<ThreadId> {
        match *self {
            Self::Breakpoint(thread)
            | Self::Stepped(thread)
            | Self::Watchpoint(thread, _)
            | Self::Signal(thread, _)
            | Self::Caught(thread, _)
            | Self::HistoryBegins(thread)
            | Self::HistoryEnds(thread, _)
            | Self::Exec(thread, _) => Some(thread),
            Self::Exited(_) | Self::Killed(_) => None,
        }
    }
}
