//! `hartwell test`: gives the script runner QEMU's flags and the signals.

use std::ffi::OsString;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result, bail};

use super::{Invocation, Launch, parse};
use crate::host::quit;
use crate::machine::Config;
use crate::script::{self, Options};

/// Returns the exit status.
pub fn run(options: &Options) -> Result<u8> {
    static INTERRUPTED: AtomicBool = AtomicBool::new(false);
    quit::on_signal(|| INTERRUPTED.store(true, Relaxed)).context("cannot handle signals")?;
    Ok(script::run(options, machine, &INTERRUPTED))
}

fn machine(flags: &[OsString]) -> Result<Config> {
    let Invocation::Launch(launch) = parse(flags)? else { bail!("this flag prints a text, and runs no machine") };
    let Launch { config, log, monitors, process, dump_dtb, vmlinux, strace, loadvm, gdb, record, profile, .. } =
        *launch;
    let unfit = [
        (log != Default::default(), "-d and -D"),
        // `-nographic` brings one.
        (monitors.iter().any(|monitor| !monitor.chardev.is_stdio()), "-monitor and -qmp"),
        (process.daemonize || process.pidfile.is_some(), "-daemonize and -pidfile"),
        (dump_dtb.is_some(), "dumpdtb"),
        (vmlinux.is_some(), "-vmlinux; write `symbols FILE`"),
        (gdb.is_some(), "-s and -gdb; debug the recording of a failure, or a snapshot from `save`"),
        (record.is_some() || profile.is_some(), "-record and -profile; a failed test is recorded by itself"),
        (strace.is_some(), "-strace"),
        (loadvm.is_some(), "-loadvm"),
    ];
    match unfit.iter().find(|(is_given, _)| *is_given) {
        Some((_, flags)) => bail!("a boot script has no use for {flags}"),
        None => Ok(config),
    }
}
