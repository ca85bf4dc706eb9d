//! `-record`, `-profile` and `hartwell replay`.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::options::{Invocation, Launch, Options, find, parse};
use super::syntax::{Properties, path, size};
use super::table::Action;
use crate::inspect::ProfileOptions;
use crate::machine::{Firmware, Icount, Machine, Recording, ReplayOptions};

/// The flags that say how to watch a machine, and nothing about what it is.
const FOR_REPLAY: &[&str] =
    &["s", "S", "gdb", "checkpoints", "profile", "strace", "vmlinux", "accel", "d", "D", "perfmap"];
const CHECKPOINT_MEMORY: u64 = 1 << 30;

pub fn record(options: &mut Options, value: &OsStr) -> Result<()> {
    path(value).map(|path| options.launch.record = Some(path))
}

pub fn checkpoints(options: &mut Options, value: &OsStr) -> Result<()> {
    size(value, 1 << 20).map(|size| options.launch.checkpoint_memory = Some(size))
}

pub fn profile(options: &mut Options, list: &mut Properties) -> Result<()> {
    let (symbols, path) = (list.all("symbols", path)?, list.require("file", path)?);
    options.launch.profile = Some(ProfileOptions { path, symbols, boot_files: Vec::new() });
    Ok(())
}

impl Launch {
    /// Settles what these flags mean for the others.
    pub(super) fn prepare_to_record(&mut self) -> Result<()> {
        if self.record.is_some() {
            let is_traced = self.gdb.as_ref().is_some_and(|gdb| gdb.process.is_some());
            ensure!(
                !is_traced,
                "-record: debugging a live process would change the run; give process= to `hartwell replay`"
            );
            self.config.icount.get_or_insert_with(Icount::live);
        }
        if let Some(profile) = &mut self.profile {
            profile.boot_files.extend(self.config.kernel.iter().map(|kernel| kernel.path.clone()));
            if let Firmware::File(path) = &self.config.firmware {
                profile.boot_files.push(path.clone());
            }
        }
        Ok(())
    }

    pub(super) fn start_replay(&self, path: &Path) -> Result<Machine> {
        let checkpoint_memory = self.gdb.as_ref().map(|_| self.checkpoint_memory.unwrap_or(CHECKPOINT_MEMORY));
        let (engine, start_paused) = (self.config.engine, self.config.start_paused);
        Machine::replay(Recording::open(path)?, ReplayOptions { engine, start_paused, checkpoint_memory })
    }
}

/// The recording's name may come anywhere among the flags.
pub fn invocation(arguments: &[OsString]) -> Result<Invocation> {
    let (mut words, mut file) = (arguments.iter(), None);
    let mut flags: Vec<OsString> = vec!["-nodefaults".into()];
    while let Some(word) = words.next() {
        let name = word.to_string_lossy();
        if !name.starts_with('-') {
            ensure!(file.replace(word).is_none(), "replay: '{name}' is neither a flag nor the only recording");
            continue;
        }
        let flag = find(&name)?;
        ensure!(
            FOR_REPLAY.contains(&flag.names[0]),
            "{name} does not apply to a replay, which takes -{}",
            FOR_REPLAY.join(", -")
        );
        flags.push(word.clone());
        if matches!(flag.action, Action::Value(_) | Action::List(_)) {
            flags.extend(words.next().cloned());
        }
    }
    let mut invocation = parse(&flags)?;
    if let Invocation::Launch(launch) = &mut invocation {
        ensure!(launch.gdb.is_some() || !launch.config.start_paused, "-S: nothing could resume the replay; add -s");
        launch.replay = Some(file.context("replay: name the recording, as in `hartwell replay FILE`")?.into());
    }
    Ok(invocation)
}
