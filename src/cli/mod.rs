//! The command line: QEMU's flags become a [`Config`](crate::machine::Config), and a first word picks a subcommand.
//!
//! [`table`] lists every flag and property. Whatever it lacks is refused by name, so nothing is silently ignored.

mod chardev;
mod console;
mod cpu;
mod devices;
mod drives;
mod exec;
mod gdb;
mod globals;
mod help;
mod icount;
mod json;
mod loader;
mod log;
mod machine;
mod networks;
mod options;
mod ports;
mod probes;
mod process;
mod replay;
mod resume;
mod run;
mod semihosting;
mod shares;
mod smp;
mod subcommand;
mod switches;
mod syntax;
mod table;
mod test;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, Result};

pub use log::Log;
pub use options::{Invocation, Launch, parse};

/// The whole of the `hartwell` program.
pub fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    execute(&arguments).map(ExitCode::from).unwrap_or_else(|error| {
        // There is nowhere else to report a failure of standard error.
        let _ = writeln!(std::io::stderr(), "hartwell: {error:#}");
        ExitCode::FAILURE
    })
}

fn execute(arguments: &[OsString]) -> Result<u8> {
    if arguments.first().is_some_and(|word| subcommand::exists(word)) {
        return subcommand::run(arguments);
    }
    carry_out(parse(arguments)?)
}

fn carry_out(invocation: Invocation) -> Result<u8> {
    match invocation {
        Invocation::Launch(launch) => run::run(&launch),
        Invocation::Print(text) => match std::io::stdout().write_all(text.as_bytes()) {
            Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error).context("standard output"),
            _ => Ok(0),
        },
    }
}

#[cfg(test)]
mod tests;
