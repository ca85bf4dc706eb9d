//! `hartwell resume`: the snapshot says what the machine is, and the flags how to run it and talk to it.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, ensure};

use super::{Invocation, Launch, parse};
use crate::chardev::{CharKind, CharOptions};
use crate::machine::{Config, Snapshot, VirtioKind};

pub fn invocation(path: &Path, reverts: bool, flags: &[OsString]) -> Result<Invocation> {
    // This flag needs drives to apply to.
    let (temporary, flags): (Vec<_>, Vec<_>) = flags.iter().cloned().partition(|flag| flag == "-snapshot");
    // Without anything to boot, flags mean other things.
    let stand_in = ["-kernel".into(), path.into()];
    let mut launch = match parse(&[&stand_in[..], &flags].concat())? {
        Invocation::Launch(launch) => launch,
        other => return Ok(other),
    };
    let Launch { config, loadvm, keeps_writes, .. } = &mut *launch;
    let Invocation::Launch(plain) = parse(&stand_in)? else { unreachable!("only a flag prints") };
    // Deterministic mode brings a calendar of its own.
    let plain = Config { calendar: config.calendar, ..plain.config };
    ensure!(
        with_session_of(&plain, config) == *config && loadvm.is_none(),
        "the snapshot decides the hardware and its files; to move a file, give the whole command line and -loadvm {}",
        path.display()
    );
    *config = with_session_of(Snapshot::open(path)?.config(), config);
    (*loadvm, *keeps_writes) = (Some(path.into()), !reverts);
    let Config { devices, semihosting, serial, chardevs, .. } = config;
    let mut others: Vec<_> = semihosting.iter_mut().flat_map(|options| &mut options.console).collect();
    for device in devices {
        match &mut device.kind {
            VirtioKind::Block { disk, .. } => disk.snapshot |= !temporary.is_empty(),
            VirtioKind::Serial(bus) => others.extend(bus.ports.iter_mut().flat_map(|port| &mut port.chardev)),
            _ => {}
        }
    }
    others.into_iter().for_each(|saved| reconnect(saved, chardevs, serial));
    Ok(Invocation::Launch(launch))
}

/// `machine`, run and talked to in the way of `session`.
fn with_session_of(machine: &Config, session: &Config) -> Config {
    let Config { engine, no_reboot, no_shutdown, start_paused, serial, chardevs, escape, trace, name, .. } =
        session.clone();
    let (no_reboot, name) = (no_reboot || machine.no_reboot, name.or(machine.name.clone()));
    let (icount, seed) = (session.icount.or(machine.icount), session.seed.or(machine.seed));
    Config {
        engine,
        icount,
        seed,
        no_reboot,
        no_shutdown,
        start_paused,
        serial,
        chardevs,
        escape,
        trace,
        name,
        ..machine.clone()
    }
}

/// Gives a port the `-chardev` with its id, or the terminal if it had that. A file that it wrote to is kept.
fn reconnect(saved: &mut CharOptions, given: &[CharOptions], uart: &mut CharOptions) {
    if let Some(given) = given.iter().find(|given| given.id == saved.id || given.is_stdio() && saved.is_stdio()) {
        *saved = given.clone();
        if uart == saved {
            *uart = CharOptions::default();
        }
        return;
    }
    let output = if let CharKind::File { output, .. } = &mut saved.kind { Some(output) } else { None };
    output.into_iter().chain(&mut saved.log).for_each(|file| file.append = true);
}
