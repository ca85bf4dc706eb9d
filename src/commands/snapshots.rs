//! Commands that save and load snapshots. Where QEMU takes a tag, these take a file's name.

use std::path::Path;

use anyhow::{Context, Result};

use super::{Call, Command};
use crate::machine::Snapshot;

pub const COMMANDS: &[Command] = &[
    Command { names: &["savevm"], usage: "FILE", help: "Save the whole machine.", run: save },
    Command { names: &["loadvm"], usage: "FILE", help: "Go back to a snapshot of this machine.", run: load },
    Command { names: &["delvm"], usage: "FILE", help: "Delete a snapshot.", run: delete },
    Command { names: &["info snapshots"], usage: "[FOLDER]", help: "List the snapshots in a folder.", run: list },
];

fn save(call: &mut Call) -> Result<()> {
    call.machine.save(Path::new(call.arguments[0]))
}

fn load(call: &mut Call) -> Result<()> {
    call.machine.load(Path::new(call.arguments[0]))
}

fn delete(call: &mut Call) -> Result<()> {
    call.machine.delete(Path::new(call.arguments[0]))
}

fn list(call: &mut Call) -> Result<()> {
    let name = *call.arguments.first().unwrap_or(&".");
    let folder = std::fs::read_dir(name).with_context(|| name.to_owned())?;
    let mut files: Vec<_> = folder.flatten().map(|entry| entry.path()).filter(|path| path.is_file()).collect();
    files.sort();
    for (path, snapshot) in files.iter().filter_map(|path| Some((path, Snapshot::open(path).ok()?))) {
        let (name, size) =
            (path.file_name().unwrap_or_default().display(), snapshot.size() as f64 / f64::from(1 << 20));
        call.line(format_args!("{name}: {size:.1} MiB, saved after {:.3?} of guest time", snapshot.guest_time()));
    }
    if call.output.is_empty() {
        call.line("There is no snapshot available.");
    }
    Ok(())
}
