//! A process in a replay. It can only be looked at, and time may go either way, so nothing is remembered about it.

use std::sync::Arc;

use super::Tracer;
use crate::bus::VirtAddr;
use crate::cpu::{Privilege, State};
use crate::inspect::registers::A0;
use crate::inspect::{Kernel, Result, Task, Tid};

/// What the kernel is about to do to a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Milestone {
    /// Start it, or its program.
    Birth,
    /// Send it this signal, for an instruction of its own.
    Fault(u8),
    /// End the process, with this wait status.
    Exit(u16),
    Exec,
}

#[derive(Clone)]
pub struct Observer {
    kernel: Arc<Kernel>,
    pub pid: Tid,
    /// The page number of the process's root page table. Each milestone is passed under it.
    pub root: u64,
    hooks: Vec<(u64, &'static str)>,
}

const HOOKS: [&str; 6] =
    ["start_thread", "schedule_tail", "force_sig_fault", "do_group_exit", "do_exit", "begin_new_exec"];

impl Tracer {
    pub fn observer(&self) -> Result<Observer> {
        let debuggee = self.debuggee()?;
        let kernel = debuggee.kernel.clone();
        let hooks = HOOKS.into_iter().filter_map(|name| Some((kernel.symbol(name).ok()?, name))).collect();
        Ok(Observer { kernel, pid: debuggee.pid, root: debuggee.root(), hooks })
    }
}

impl Observer {
    /// The thread that a hart runs, if it is this process's.
    pub fn thread_on(&self, state: &State) -> Option<Tid> {
        self.kernel.thread_on(state, self.pid)
    }

    /// Where in the kernel the milestones are.
    pub fn hooks(&self) -> impl Iterator<Item = VirtAddr> {
        self.hooks.iter().map(|&(address, _)| VirtAddr(address))
    }

    /// For a hart that runs one of the process's threads.
    pub fn milestone(&self, state: &State) -> Option<Milestone> {
        let is_here = |hook: &&(u64, _)| hook.0 == state.pc && state.privilege == Privilege::Supervisor;
        Some(match self.hooks.iter().find(is_here)?.1 {
            "start_thread" | "schedule_tail" => Milestone::Birth,
            "force_sig_fault" => Milestone::Fault(state.x[A0] as u8),
            "begin_new_exec" => Milestone::Exec,
            "do_exit" if self.kernel.siblings(Task::on(state)).ok()?.len() > 1 => return None,
            _ => Milestone::Exit(state.x[A0] as u16),
        })
    }
}
