//! Runs a machine until it powers off or a signal ends it.

use std::io::Write;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::Launch;
use super::log::STRACE;
use crate::commands::Session;
use crate::formats::debug::DebugFile;
use crate::gdb::Server;
use crate::hang::{Names, Watchdog};
use crate::host::quit;
use crate::inspect::{Linux, Profiler, Strace};
use crate::machine::{self, Control, Firmware, Machine, Snapshot, Stopped};
use crate::monitor::Monitors;

/// How long the machine has to stop before a further signal ends it at once. `timeout` sends each signal twice.
const PATIENCE: Duration = Duration::from_secs(2);

/// Returns the exit status.
pub fn run(
    launch @ Launch {
        config,
        log,
        monitors,
        gdb,
        process,
        dump_dtb,
        vmlinux,
        strace,
        loadvm,
        keeps_writes,
        warnings,
        ..
    }: &Launch,
) -> Result<u8> {
    log.install()?;
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    if let Some(path) = dump_dtb {
        let tree = machine::device_tree(config)?;
        return std::fs::write(path, tree).map(|()| 0).with_context(|| format!("dumpdtb={}", path.display()));
    }
    ensure!(
        config.firmware != Firmware::None || config.start_paused || loadvm.is_some() || !launch.has_nothing_to_boot(),
        "there is nothing to boot; `-bios none` needs -kernel FILE"
    );
    ensure!(launch.checkpoint_memory.is_none() || launch.replay.is_some(), "-checkpoints is for `hartwell replay`");
    let mut process = process.start()?;
    // The handler comes first, so that the guest never runs without it.
    let control = Arc::new(OnceLock::new());
    handle_signals(control.clone())?;
    let machine = match loadvm.as_deref().map(Snapshot::open).transpose()? {
        Some(snapshot) if *keeps_writes => Machine::resume(config, &snapshot)?,
        Some(snapshot) => Machine::resume(config, &snapshot.reverting())?,
        None => launch.replay.as_deref().map_or_else(|| Machine::new(config), |path| launch.start_replay(path))?,
    };
    let control = control.get_or_init(|| machine.control());
    let linux = Linux::new(control.with(|machine| machine.board().ram.clone())?, vmlinux.as_deref())?;
    let sink = |line: &str| tracing::info!(target: STRACE, "{line}");
    let start = |name| control.with(|machine| Strace::start(&linux, machine, name, Box::new(sink)));
    let _strace = strace.as_deref().map(start).transpose()?.transpose().context("-strace: cannot start a thread")?;
    let vmlinux = vmlinux.clone();
    let names = move |machine: &Stopped| {
        Names::new(machine, vmlinux.iter().filter_map(|path| DebugFile::open(path).ok()).map(Arc::new))
    };
    let _watchdog = control.with(|machine| Watchdog::start(machine, names))?.context("cannot start a thread")?;
    launch.record.as_deref().map(|path| control.with(|machine| machine.record(path))).transpose()?.transpose()?;
    let start = |options| control.with(|machine| Profiler::start(&linux, machine, options));
    let profiler = launch.profile.as_ref().map(start).transpose()?.transpose()?;
    let _monitors = Monitors::start(monitors, &machine, &Session::new(control.clone(), linux.clone()))?;
    let _gdb = gdb.as_ref().map(|gdb| Server::start(gdb, control.clone(), linux)).transpose().context("-gdb")?;
    process.ready()?;
    let status = machine.run();
    profiler.map(Profiler::finish).transpose().and(status)
}

/// SIGINT, SIGTERM and SIGHUP ask the machine to quit, which flushes its disks.
fn handle_signals(control: Arc<OnceLock<Control>>) -> Result<()> {
    let asked = OnceLock::new();
    let stop = move || match (control.get(), asked.get()) {
        (Some(control), None) => {
            asked.get_or_init(Instant::now);
            let _ = writeln!(std::io::stderr(), "hartwell: terminating on a signal");
            control.quit();
        }
        (Some(_), Some(since)) if since.elapsed() < PATIENCE => {}
        // Start-up may be waiting for a pipe, or the end for a disk that never answers. `exit` restores the terminal.
        _ => std::process::exit(1),
    };
    quit::on_signal(stop).context("cannot handle signals")
}
