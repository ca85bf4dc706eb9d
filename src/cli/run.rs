//! Runs a machine until it powers off or a signal ends it.

use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};

use super::Launch;
use super::log::STRACE;
use crate::block;
use crate::chardev::CharKind;
use crate::commands::Session;
use crate::formats::debug::DebugFile;
use crate::gdb::Server;
use crate::hang::{Names, Watchdog};
use crate::host::output::{self, Output};
use crate::host::quit;
use crate::inspect::{Linux, Profiler, Strace};
use crate::machine::{self, Control, Firmware, Machine, PathUse, Snapshot, Stopped, VirtioKind};
use crate::monitor::Monitors;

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
    output::hold(inputs(launch));
    log.install()?;
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    if let Some(path) = dump_dtb {
        let tree = machine::device_tree(config)?;
        let written = Output::create(path).and_then(|mut file| file.write_all(&tree)).and_then(|()| output::release());
        return written.map(|()| 0).with_context(|| format!("dumpdtb={}", path.display()));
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
    // A pipe has been read by now.
    let vmlinux = vmlinux.clone().filter(|path| path.is_file());
    let names = move |machine: &Stopped| {
        Names::new(machine, vmlinux.iter().filter_map(|path| DebugFile::open(path).ok()).map(Arc::new))
    };
    let _watchdog = control.with(|machine| Watchdog::start(machine, names))?.context("cannot start a thread")?;
    let start = |options| control.with(|machine| Profiler::start(&linux, machine, options));
    let profiler = launch.profile.as_ref().map(start).transpose()?.transpose()?;
    let _monitors = Monitors::start(monitors, &machine, &Session::new(control.clone(), linux.clone()))?;
    let _gdb = gdb.as_ref().map(|gdb| Server::start(gdb, control.clone(), linux)).transpose().context("-gdb")?;
    // These come last, because they replace files.
    launch.record.as_deref().map(|path| control.with(|machine| machine.record(path))).transpose()?.transpose()?;
    output::release()?;
    process.ready()?;
    let status = machine.run();
    profiler.map(Profiler::finish).transpose().and(status)
}

/// The files that no output may replace.
fn inputs(Launch { config, vmlinux, loadvm, replay, profile, .. }: &Launch) -> Vec<PathBuf> {
    let mut paths: Vec<_> = [vmlinux, loadvm, replay].into_iter().flatten().cloned().collect();
    paths.extend(profile.iter().flat_map(|profile| profile.symbols.clone()));
    for (path, how) in config.clone().paths_mut() {
        paths.extend((how != PathUse::Created).then(|| path.clone()));
    }
    for device in &config.devices {
        if let VirtioKind::Block { disk, .. } = &device.kind {
            // A disk that does not open is reported when the machine is built.
            paths.extend(block::files(disk).unwrap_or_default());
        }
    }
    for chardev in &config.chardevs {
        if let CharKind::File { input, .. } = &chardev.kind {
            paths.extend(input.clone());
        }
    }
    paths
}

/// SIGINT, SIGTERM and SIGHUP ask the machine to quit, which flushes its disks.
fn handle_signals(control: Arc<OnceLock<Control>>) -> Result<()> {
    let stop = move || {
        // Start-up may be waiting for a pipe.
        let Some(control) = control.get() else { std::process::exit(1) };
        let _ = crate::host::stream::stderr().write_all(b"hartwell: terminating on a signal\n");
        control.quit();
    };
    quit::on_signal(stop).context("cannot handle signals")
}
