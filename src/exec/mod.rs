//! `hartwell exec`: runs a riscv64 program of the host's under Debian's kernel, as if it ran on the host.

mod guest;
mod plan;
mod relay;
mod wire;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use self::guest::Guest;
use self::plan::Plan;
use crate::machine::Control;

pub struct Options {
    /// A folder that `hartwell image debian` made. By default the user's.
    pub image: Option<PathBuf>,
    pub memory: u64,
    pub harts: usize,
    /// Folders to share besides the current one.
    pub shares: Vec<PathBuf>,
    /// Where to keep a recording of the run.
    pub record: Option<PathBuf>,
    /// The program and its arguments.
    pub command: Vec<OsString>,
}

#[derive(Debug, thiserror::Error)]
#[error("{}: {reason}", program.display())]
pub struct Unrunnable {
    program: OsString,
    reason: String,
    /// What a shell would give.
    pub status: u8,
}

/// Returns the program's exit status. It takes over the process's standard streams and signals.
///
/// `watch` gets the machine and the program's file name before the program starts. Its result is kept until the end.
pub fn run<T>(options: &Options, watch: impl FnOnce(&Control, &str) -> Result<T>) -> Result<u8> {
    ensure!(!options.command.is_empty(), "there is no program to run");
    let plan = Plan::new(options)?;
    let (guest, line) = Guest::resume(options, &plan)?;
    let _watcher = watch(&guest.machine.control(), &plan.program.file_name().unwrap_or_default().to_string_lossy())?;
    guest.run(|_| relay::run(line, plan.orders(&options.command), plan.program.as_os_str().as_bytes()))
}
