//! Processes and threads.

use super::registers::SP;
use super::space::Space;
use super::text::printable;
use super::{Error, Kernel, Result};
use crate::cpu::{Privilege, State};
use crate::formats::debug::{Frame, backtrace};

/// A thread's number, as the first PID namespace sees it. A process has the number of its first thread.
pub type Tid = u32;

/// The address of a `task_struct`: a thread, which may be one of the kernel's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Task(pub(super) u64);

impl Task {
    /// The task that a hart runs. Linux keeps it in `tp`, and in `sscratch` while `tp` is the program's.
    pub fn on(state: &State) -> Self {
        let scratch = state.supervisor.scratch;
        Self(if state.privilege == Privilege::User || scratch >> 63 != 0 { scratch } else { state.x[4] })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Thread {
    pub tid: Tid,
    pub name: String,
    /// The letter that `ps` shows.
    pub state: char,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: Tid,
    pub parent: Tid,
    pub uid: u32,
    /// The arguments, or the name in brackets if there are none to be read.
    pub command: String,
}

impl Kernel {
    /// The first thread of each process. An error is the last item.
    pub fn leaders(&self) -> impl Iterator<Item = Result<Task>> {
        let head = self.member(self.init_task, "task_struct.tasks");
        let tasks = head.clone().into_iter().flat_map(|head| self.list(head, "task_struct.tasks"));
        self.rationed(tasks.chain(head.err().map(Err)).map(|task| task.map(Task)))
    }

    pub fn processes(&self) -> Result<Vec<Process>> {
        self.leaders().map(|leader| self.process(leader?)).collect()
    }

    pub fn leader(&self, pid: Tid) -> Result<Task> {
        let matching =
            self.leaders().find(|task| task.clone().and_then(|task| self.pid(task)).is_ok_and(|it| it == pid));
        matching.unwrap_or(Err(Error::NoProcess(pid)))
    }

    /// All threads of the process that `task` belongs to.
    pub fn siblings(&self, task: Task) -> Result<Vec<Task>> {
        let head = self.member(self.get(task.0, "task_struct.signal")?, "signal_struct.thread_head")?;
        self.list(head, "task_struct.thread_node").map(|task| task.map(Task)).collect()
    }

    pub fn tid(&self, task: Task) -> Result<Tid> {
        Ok(self.get(task.0, "task_struct.pid")? as Tid)
    }

    pub fn pid(&self, task: Task) -> Result<Tid> {
        Ok(self.get(task.0, "task_struct.tgid")? as Tid)
    }

    /// The thread that a hart runs, if it is this process's. A child of `vfork` has the same page table, but is not.
    pub(super) fn thread_on(&self, state: &State, pid: Tid) -> Option<Tid> {
        let task = Task::on(state);
        self.tid(task).ok().filter(|_| self.pid(task) == Ok(pid))
    }

    pub fn thread(&self, task: Task) -> Result<Thread> {
        let state = self.get(task.0, "task_struct.__state|task_struct.state")?;
        let state = state | self.get(task.0, "task_struct.exit_state")?;
        // An idle kernel thread sleeps like one that waits for a disk, but does not count as load.
        let letters = [(0x20, 'Z'), (0x10, 'X'), (0x400, 'I'), (1, 'S'), (2, 'D'), (4, 'T'), (8, 't'), (!0, 'P')];
        let state = letters.into_iter().find(|(bit, _)| state & bit != 0).map_or('R', |(_, letter)| letter);
        let name = printable(&self.string(self.member(task.0, "task_struct.comm")?, 16)?);
        Ok(Thread { tid: self.tid(task)?, name, state })
    }

    pub fn process(&self, leader: Task) -> Result<Process> {
        let name = self.thread(leader)?.name;
        let arguments = Space::of(self, leader).and_then(|space| space.arguments()).unwrap_or_default();
        let words: Vec<_> = arguments.iter().map(|argument| printable(argument)).collect();
        Ok(Process {
            pid: self.pid(leader)?,
            parent: self.pid(Task(self.get(leader.0, "task_struct.real_parent")?))?,
            uid: self.get(self.get(leader.0, "task_struct.real_cred")?, "cred.euid")? as u32,
            command: if words.is_empty() { format!("[{name}]") } else { self.keep(words.join(" ")) },
        })
    }

    /// Whether a thread is past the point where it could run its program again.
    pub(super) fn is_exiting(&self, task: Task) -> Result<bool> {
        const PF_EXITING: u64 = 4;
        Ok(self.get(task.0, "task_struct.flags")? & PF_EXITING != 0)
    }

    /// The function that starts a core dump, under either of its names, if the kernel has one. It takes a `siginfo`.
    pub(super) fn core_dumps(&self) -> Vec<u64> {
        self.any_symbols(&["do_coredump", "vfs_coredump"])
    }

    /// The wait status that the whole process is ending with, if that is settled and not zero.
    pub(super) fn group_status(&self, task: Task) -> Result<Option<u32>> {
        let status = self.get(self.get(task.0, "task_struct.signal")?, "signal_struct.group_exit_code")?;
        // Job control keeps the signal that stopped the process in the same field.
        Ok(Some(status as u32).filter(|status| !matches!(status, 0 | 19..=22)))
    }

    /// The return addresses on the kernel stack of a task that is on no hart. This needs frame pointers.
    pub fn sleeping_backtrace(&self, task: Task) -> Result<Vec<u64>> {
        let mut frame = Frame { pc: self.get(task.0, "task_struct.thread.ra")?, x: [0; 32] };
        frame.x[SP] = self.get(task.0, "task_struct.thread.sp")?;
        frame.x[8] = self.get(task.0, "task_struct.thread.s")?;
        Ok(backtrace(frame, &|address| self.load(address, 8).ok(), |_| None))
    }
}
