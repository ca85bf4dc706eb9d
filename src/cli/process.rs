//! The flags for the emulator as a process of the host's: its name, its PID file and its place in the background.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{FlockOperation, fcntl_lock};

use super::options::Options;
use super::syntax::{Properties, text};
use crate::host::daemon::Daemon;
use crate::host::output;
use crate::host::temporary::Temporary;

#[derive(Debug, Default)]
pub struct Process {
    pub daemonize: bool,
    pub pidfile: Option<PathBuf>,
    /// What `top` shows.
    title: Option<CString>,
}

/// The process while it runs a machine.
pub struct Started {
    daemon: Option<Daemon>,
    _pidfile: Option<(Option<Temporary>, File)>,
}

pub fn name(options: &mut Options, list: &mut Properties) -> Result<()> {
    let Options { launch, .. } = options;
    launch.config.name = list.take("guest", |name| Ok(name.to_string_lossy().into()))?.or(launch.config.name.take());
    if let Some(title) = list.take("process", text)? {
        launch.process.title = Some(CString::new(title)?);
    }
    list.switch("debug-threads").map(drop)
}

pub fn uuid(options: &mut Options, value: &OsStr) -> Result<()> {
    let uuid = text(value)?.to_ascii_lowercase();
    let digits = |group: &str| group.bytes().all(|digit| digit.is_ascii_hexdigit()).then_some(group.len());
    ensure!(uuid.split('-').map(digits).eq([8, 4, 4, 4, 12].map(Some)), "a UUID is 8-4-4-4-12 hexadecimal digits");
    options.launch.config.uuid = Some(uuid);
    Ok(())
}

impl Process {
    /// Call this before any thread starts. Under `-daemonize` it returns in a child.
    pub fn start(&self) -> Result<Started> {
        let daemon = self.daemonize.then(Daemon::fork).transpose().context("-daemonize")?;
        if let Some(title) = &self.title {
            rustix::thread::set_name(title).context("-name process")?;
        }
        let claim = |path: &Path| claim(path).with_context(|| format!("-pidfile {}", path.display()));
        Ok(Started { daemon, _pidfile: self.pidfile.as_deref().map(claim).transpose()? })
    }
}

impl Started {
    /// The machine is built and its sockets listen.
    pub fn ready(&mut self) -> Result<()> {
        self.daemon.take().map_or(Ok(()), Daemon::detach).context("-daemonize")
    }
}

/// The lock is the kind that QEMU takes, and lasts as long as the file is open.
fn claim(path: &Path) -> Result<(Option<Temporary>, File)> {
    output::require_kind(path, "a PID file", |start| start.trim_ascii().iter().all(u8::is_ascii_digit))?;
    let mut file = output::open(path, File::options().create(true).write(true).truncate(false))?;
    let is_regular = file.metadata()?.is_file();
    if is_regular {
        fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive).ok().context("another running process has it")?;
        file.set_len(0)?;
    }
    file.write_all(format!("{}\n", std::process::id()).as_bytes())?;
    Ok(((is_regular && !path.is_symlink()).then(|| Temporary(path.into())), file))
}
