//! What a script's `machine` lines come to: a deterministic machine that leaves the terminal and its disks alone.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Error, Result, ensure};
use walkdir::WalkDir;

use crate::chardev::{CharKind, CharOptions, SocketAddress, SocketOptions};
use crate::host::calendar::Base;
use crate::machine::{Config, Firmware, Icount, PathUse, VirtioKind};
use crate::state::Key;

/// The start of 2030. The date must not depend on the host, and should not be before that of the guest's files.
const DATE: Duration = Duration::from_secs(1_893_456_000);

/// Reads QEMU's flags, and refuses those that are not about the machine.
pub type FlagParser = fn(&[OsString]) -> Result<Config>;

/// Paths in the flags are relative to `folder`. A `seed` takes the place of theirs.
pub fn build(flags: &[OsString], folder: &Path, parse: FlagParser, seed: Option<u64>) -> Result<Config> {
    let mut config = parse(flags)?;
    let is_console = |line: &CharOptions| line.is_stdio() || line.kind == CharKind::Null;
    ensure!(is_console(&config.serial), "-serial: the console belongs to the script; --logs keeps its text");
    let has_program = config.kernel.is_some() || matches!(config.firmware, Firmware::File(_));
    ensure!(
        has_program || !config.loaders.is_empty(),
        "there is nothing to boot; give -kernel FILE, -bios FILE or both"
    );
    ensure!(!config.start_paused, "-S: nothing would resume the machine");
    config.no_shutdown = false;
    config.icount.get_or_insert(Icount::default());
    config.seed = seed.or(config.seed).or(Some(0));
    if !matches!(config.calendar.base, Base::At(_)) {
        config.calendar.base = Base::At(DATE);
    }
    // The script takes its place. It is for whoever resumes or replays the machine.
    config.serial = CharOptions::terminal("serial0");
    if let Some(semihosting) = &mut config.semihosting {
        semihosting.console.take_if(|line| line.is_stdio());
    }
    let mut lines: Vec<_> = config.chardevs.iter_mut().collect();
    lines.extend(config.semihosting.iter_mut().flat_map(|options| &mut options.console));
    for device in &mut config.devices {
        match &mut device.kind {
            VirtioKind::Block { disk, .. } => (disk.snapshot, disk.on_error) = (true, disk.on_error.without_stops()),
            VirtioKind::Serial(bus) => lines.extend(bus.ports.iter_mut().flat_map(|port| &mut port.chardev)),
            _ => {}
        }
    }
    lines.into_iter().for_each(|line| adapt(line, folder));
    config.paths_mut().into_iter().for_each(|(path, _)| *path = folder.join(&*path));
    Ok(config)
}

fn adapt(line: &mut CharOptions, folder: &Path) {
    if line.is_stdio() {
        (line.kind, line.log) = (CharKind::Null, None);
    }
    let paths = match &mut line.kind {
        CharKind::File { output, input } => [Some(&mut output.path), input.as_mut()],
        CharKind::Pty { link } => [link.as_mut(), None],
        CharKind::Pipe(path) | CharKind::Socket(SocketOptions { address: SocketAddress::Unix(path), .. }) => {
            [Some(path), None]
        }
        _ => [None, None],
    };
    let log = line.log.as_mut().map(|log| &mut log.path);
    paths.into_iter().chain([log]).flatten().for_each(|path| *path = folder.join(&*path));
}

/// Each file that the machine could not open, as the flags name it.
pub fn unreadable_files(config: &mut Config, folder: &Path) -> Vec<(String, Error)> {
    let failures = config.paths_mut().into_iter().filter_map(|(path, how)| {
        let needed = if how == PathUse::Created { super::folder_of(path) } else { &*path };
        // Opening a pipe would wait for its writer.
        let opened =
            fs::metadata(needed).and_then(|it| if it.is_file() { File::open(needed).map(drop) } else { Ok(()) });
        let written = path.strip_prefix(folder).unwrap_or(path).display().to_string();
        Some((written, Error::from(opened.err()?).context(needed.display().to_string())))
    });
    failures.collect()
}

/// Adds the machine and its files to a key. The files in a shared folder count by their sizes and times.
pub fn add_to_key(config: &Config, key: Key) -> Result<Key> {
    let mut key = config.add_to(key)?;
    for (folder, _) in config.clone().paths_mut().into_iter().filter(|(path, _)| path.is_dir()) {
        // What we cannot read, the guest cannot either.
        for entry in WalkDir::new(folder).sort_by_file_name().into_iter().flatten() {
            let stamp =
                entry.path().symlink_metadata().map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec())).ok();
            key = key.text(entry.path().as_os_str().as_encoded_bytes()).text(format!("{stamp:?}"));
        }
    }
    Ok(key)
}
