//! The table of processes that `monitor ps` prints.

use std::ops::Range;

use super::{Kernel, Process, Result, Task};
use crate::cpu::State;
use crate::formats::debug::Symbols;

impl Kernel {
    /// One line for each process. Damage to the kernel's lists ends the table with a line that says so.
    pub fn process_table(&self, harts: &[&State]) -> String {
        let scheduler = self.symbol("__sched_text_start").unwrap_or(0)..self.symbol("__sched_text_end").unwrap_or(0);
        let table = Table { kernel: self, harts, scheduler, modules: self.module_symbols().unwrap_or_default() };
        let mut text = format!("{:>7} {:>7} {:>5} S THREADS {:<24} COMMAND\n", "PID", "PPID", "UID", "WHERE");
        for leader in self.leaders() {
            text += &leader.and_then(|leader| table.row(leader)).unwrap_or_else(|error| format!("({error})\n"));
        }
        text
    }
}

struct Table<'a> {
    kernel: &'a Kernel,
    harts: &'a [&'a State],
    scheduler: Range<u64>,
    modules: Symbols,
}

impl Table<'_> {
    fn row(&self, leader: Task) -> Result<String> {
        let Process { pid, parent, uid, command } = self.kernel.process(leader)?;
        let (state, threads) = (self.kernel.thread(leader)?.state, self.kernel.siblings(leader)?);
        let place = match self.harts.iter().position(|state| threads.contains(&Task::on(state))) {
            Some(hart) => format!("hart {hart}"),
            None => self.waits_in(leader).filter(|_| !matches!(state, 'R' | 'Z' | 'X')).unwrap_or("-").into(),
        };
        Ok(format!("{pid:7} {parent:7} {uid:5} {state} {:7} {place:<24} {command}\n", threads.len()))
    }

    /// The function that called the scheduler.
    fn waits_in(&self, task: Task) -> Option<&str> {
        let trace = self.kernel.sleeping_backtrace(task).ok()?;
        let call = trace.into_iter().find(|address| !self.scheduler.contains(address))?.checked_sub(1)?;
        self.modules.name(call).or_else(|| self.kernel.symbols().name(call)).map(|(name, _)| name)
    }
}
