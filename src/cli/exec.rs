//! The options of `hartwell exec`.

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::machine::ram_size;
use super::{Invocation, parse};
use crate::exec::{self, Unrunnable};
use crate::gdb::{self, Server};
use crate::hang::{Names, Watchdog};
use crate::inspect::{Linux, Strace};

/// As in `env` and `timeout`: the failure is ours, and not the program's.
pub const FAILURE: u8 = 125;

#[derive(clap::Args)]
pub struct Arguments {
    /// A folder that `hartwell image debian` made. Default: $HARTWELL_IMAGE, or ~/.local/share/hartwell/debian
    #[arg(long, value_name = "DIR")]
    image: Option<PathBuf>,
    /// Stop at the program's first instruction, and wait for gdb on this port of loopback
    #[arg(long, value_name = "PORT")]
    gdb: Option<u16>,
    /// Log the program's system calls and signals to standard error
    #[arg(long)]
    strace: bool,
    /// Record the run, for `hartwell replay FILE -gdb tcp::PORT,process=NAME`
    #[arg(long, value_name = "FILE", conflicts_with = "gdb")]
    record: Option<PathBuf>,
    /// Share this folder too, besides the current one
    #[arg(long, value_name = "DIR")]
    share: Vec<PathBuf>,
    /// The guest's RAM, in MiB without a suffix
    #[arg(long, value_name = "SIZE", default_value = "2G")]
    memory: OsString,
    /// The number of harts
    #[arg(long, value_name = "N", default_value_t = 2)]
    smp: usize,
    /// A riscv64 program or a script of the host's, or a command of the guest's, and its arguments
    #[arg(value_name = "PROGRAM [ARGS]", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Returns the exit status.
pub fn run(arguments: Arguments) -> u8 {
    execute(arguments).unwrap_or_else(|error| {
        // There is nowhere else to report a failure of standard error.
        let _ = writeln!(std::io::stderr(), "hartwell: {error:#}");
        error.downcast_ref::<Unrunnable>().map_or(FAILURE, |error| error.status)
    })
}

fn execute(Arguments { image, gdb, strace, record, share, memory, smp, command }: Arguments) -> Result<u8> {
    let memory = ram_size(&memory).with_context(|| format!("--memory {}", memory.display()))?;
    exec::run(&exec::Options { image, memory, harts: smp, shares: share, record, command }, |control, name| {
        let linux = Linux::new(control.with(|machine| machine.board().ram.clone())?, None)?;
        let sink = |line: &str| _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
        let start = || control.with(|machine| Strace::start(&linux, machine, name, Box::new(sink)));
        let strace = strace.then(start).transpose()?.transpose().context("--strace: cannot start a thread")?;
        let server = gdb.map(|port| Server::start(&gdb_options(port, name)?, control.clone(), linux));
        let server = server.transpose().context("--gdb")?;
        let watchdog =
            control.with(|machine| Watchdog::start(machine, |machine: &_| Names::new(machine, std::iter::empty())))?;
        Ok((strace, server, watchdog.context("cannot start a thread")?))
    })
}

/// As for `-gdb tcp::PORT,process=NAME`.
fn gdb_options(port: u16, name: &str) -> Result<gdb::Options> {
    let Invocation::Launch(launch) = parse(&["-gdb".into(), format!("tcp::{port}").into()])? else {
        unreachable!("-gdb prints nothing")
    };
    Ok(gdb::Options { process: Some(name.into()), ..launch.gdb.expect("-gdb asks for a server") })
}
