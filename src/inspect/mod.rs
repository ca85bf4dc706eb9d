//! What runs inside a Linux guest: its processes, threads, mappings, system calls and log.
//!
//! No offset is built in. Symbols and types come from the kernel's own tables in RAM, or from a vmlinux. All of it is
//! the guest's data, so every walk is bounded. [`Kernel`] and [`Space`] need only RAM and the harts' states, while
//! [`Tracer`] and [`Strace`] are probes on the run control.

mod call;
mod error;
mod files;
mod kallsyms;
mod kernel;
mod locate;
mod log;
mod mappings;
mod paging;
mod profile;
mod ps;
mod registers;
mod space;
mod strace;
mod task;
mod text;
mod tls;
mod tracer;

pub use error::{Error, Result};
pub use kernel::Kernel;
pub use locate::Linux;
pub use mappings::Mapping;
pub use profile::{ProfileOptions, Profiler};
pub use registers::Registers;
pub use space::Space;
pub use strace::Strace;
pub use task::{Process, Task, Thread, Tid};
pub use tracer::{Action, File, Filter, Milestone, Observer, Plan, Stop, Tracer};

use crate::cpu::State;
use crate::machine::Stopped;

fn states(machine: &Stopped) -> impl Iterator<Item = &State> {
    machine.harts().map(|hart| &hart.core.state)
}

/// The table of the guest's processes.
pub fn ps(linux: &Linux, machine: &Stopped) -> Result<String> {
    Ok(linux.kernel(machine)?.process_table(&Vec::from_iter(states(machine))))
}

/// The guest kernel's log.
pub fn dmesg(linux: &Linux, machine: &Stopped) -> Result<String> {
    linux.kernel(machine)?.log()
}

#[cfg(test)]
mod tests;
