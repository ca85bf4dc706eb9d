//! What a semihosted program has open: its console, the host's standard streams, and the host's files.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Cursor, IsTerminal, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::stdio::{stderr, stdin, stdout};
use serde::{Deserialize, Serialize};

use super::errno;
use crate::chardev::{CharBackend, Chardevs, Input};
use crate::host::descriptor::allowance;
use crate::host::stream::{self, Patient};

const MAX_HANDLES: usize = 1024;
/// The magic number, and the bits for `SYS_EXIT_EXTENDED` and for a separate standard error.
const FEATURES: &[u8] = b"SHFB\x03";

/// Where `SYS_WRITEC`, `SYS_WRITE0` and `SYS_READC` go.
pub struct Console {
    /// Without one, output goes to standard error and input comes from standard input.
    pub backend: Option<Box<dyn CharBackend>>,
    /// Whether the back end has the standard streams, so that `:tt` must go through it.
    pub is_stdio: bool,
    pub chardevs: Arc<Chardevs>,
}

enum Handle {
    File(File),
    /// One of the host's standard streams.
    Standard(File),
    Console,
    Features(Cursor<&'static [u8]>),
}

/// How a handle came about, and so how it can be had again.
#[derive(Clone, Serialize, Deserialize)]
pub struct Origin {
    /// `None` is `:tt` or `:semihosting-features`, as `is_features` says.
    #[serde(with = "crate::state::path")]
    path: Option<PathBuf>,
    is_features: bool,
    mode: u64,
    position: u64,
}

/// Output to the terminal, each piece with whether it went to standard error.
pub type Shown = Vec<(bool, Vec<u8>)>;

pub struct Files {
    /// Collects while it is `Some`.
    pub shown: Option<Shown>,
    console: Console,
    /// Handle N is at N - 1, since zero is none.
    handles: Vec<Option<(Handle, Origin)>>,
    /// The most handles.
    limit: usize,
}

impl Files {
    pub fn new(console: Console) -> Self {
        Self { shown: None, console, handles: Vec::new(), limit: allowance(MAX_HANDLES, 8) }
    }

    /// `mode` counts through `fopen`'s: `r`, `rb`, `r+` and `r+b`, then the same with `w` and with `a`.
    ///
    /// Fails with `AGAIN` where it would wait for a pipe to get a reader.
    pub fn open(&mut self, name: &OsStr, mode: u64) -> Result<u64, Errno> {
        let index = self.handles.iter().position(Option::is_none).unwrap_or(self.handles.len());
        if index >= self.limit {
            return Err(Errno::MFILE);
        }
        let handle = self.reach(name, mode, OFlags::empty())?;
        let (path, is_features) =
            (matches!(handle, Handle::File(_)).then(|| name.into()), matches!(handle, Handle::Features(_)));
        self.handles.resize_with(self.handles.len().max(index + 1), || None);
        self.handles[index] = Some((handle, Origin { path, is_features, mode, position: 0 }));
        Ok(index as u64 + 1)
    }

    pub fn save(&mut self) -> Vec<Option<Origin>> {
        let origin = |(handle, origin): &mut (Handle, Origin)| {
            let position = match handle {
                Handle::File(file) => file.stream_position().unwrap_or(0),
                Handle::Features(features) => features.position(),
                Handle::Standard(_) | Handle::Console => 0,
            };
            Origin { position, ..origin.clone() }
        };
        self.handles.iter_mut().map(|open| open.as_mut().map(origin)).collect()
    }

    /// Opens each handle again, and neither creates nor empties a file. One whose file has gone is closed.
    pub fn restore(&mut self, origins: Vec<Option<Origin>>) {
        let reopen = |origin: Origin| {
            let special = if origin.is_features { ":semihosting-features" } else { ":tt" };
            let name = origin.path.as_ref().map_or(special.as_ref(), |path| path.as_os_str());
            let mut handle = self.reach(name, origin.mode, OFlags::CREATE | OFlags::TRUNC).ok()?;
            match &mut handle {
                Handle::File(file) => _ = file.seek(SeekFrom::Start(origin.position)),
                Handle::Features(features) => features.set_position(origin.position),
                Handle::Standard(_) | Handle::Console => {}
            }
            Some((handle, origin))
        };
        self.handles = origins.into_iter().take(MAX_HANDLES).map(|origin| origin.and_then(reopen)).collect();
    }

    fn reach(&self, name: &OsStr, mode: u64, left_out: OFlags) -> Result<Handle, Errno> {
        Ok(match (name.as_encoded_bytes(), mode) {
            (_, 12..) => return Err(Errno::INVAL),
            (b":tt", ..8) if self.console.is_stdio => Handle::Console,
            (b":tt", _) => {
                let stream = [stdin(), stdout(), stderr()][mode as usize / 4];
                Handle::Standard(stream.try_clone_to_owned().map_err(errno)?.into())
            }
            (b":semihosting-features", ..2) => Handle::Features(Cursor::new(FEATURES)),
            (b":semihosting-features", _) => return Err(Errno::ACCESS),
            _ => {
                let (access, creation) = match mode / 4 {
                    0 => (OFlags::RDONLY, OFlags::empty()),
                    1 => (OFlags::WRONLY, OFlags::CREATE | OFlags::TRUNC),
                    _ => (OFlags::WRONLY, OFlags::CREATE | OFlags::APPEND),
                };
                let access = if mode & 2 == 0 { access } else { OFlags::RDWR };
                let flags = access | (creation - left_out) | OFlags::CLOEXEC | OFlags::NOCTTY | OFlags::NONBLOCK;
                let is_pipe = || rustix::fs::stat(name).is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_fifo());
                match rustix::fs::open(name, flags, Mode::from_raw_mode(0o644)) {
                    Err(Errno::NXIO) if is_pipe() => return Err(Errno::AGAIN),
                    opened => Handle::File(opened?.into()),
                }
            }
        })
    }

    pub fn close(&mut self, handle: u64) -> Result<(), Errno> {
        self.get(handle)?;
        self.handles[handle as usize - 1] = None;
        Ok(())
    }

    /// Fails with `AGAIN` where it would wait.
    pub fn read(&mut self, handle: u64, bytes: &mut [u8]) -> Result<usize, Errno> {
        match self.get(handle)? {
            Handle::File(file) | Handle::Standard(file) => read_now(file, bytes),
            Handle::Features(features) => features.read(bytes).map_err(errno),
            Handle::Console => {
                let len = bytes.iter_mut().map_while(|byte| self.key().map(|key| *byte = key).ok()).count();
                if len == 0 { Err(Errno::AGAIN) } else { Ok(len) }
            }
        }
    }

    pub fn write(&mut self, handle: u64, bytes: &[u8]) -> Result<(), Errno> {
        if matches!(self.get(handle)?, Handle::Standard(_)) {
            self.drain();
            self.note(self.handles[handle as usize - 1].as_ref().is_some_and(|(_, origin)| origin.mode >= 8), bytes);
        }
        match self.get(handle)? {
            Handle::File(file) => Patient::non_blocking(file).write_all(bytes).map_err(errno),
            Handle::Standard(file) => Patient::inherited(file).write_all(bytes).map_err(errno),
            Handle::Features(_) => Err(Errno::BADF),
            Handle::Console => self.print(bytes),
        }
    }

    pub fn seek(&mut self, handle: u64, position: u64) -> Result<(), Errno> {
        let sought = match self.get(handle)? {
            Handle::File(file) | Handle::Standard(file) => file.seek(SeekFrom::Start(position)),
            Handle::Features(features) => features.seek(SeekFrom::Start(position)),
            Handle::Console => return Err(Errno::SPIPE),
        };
        sought.map(drop).map_err(errno)
    }

    pub fn len(&mut self, handle: u64) -> Result<u64, Errno> {
        match self.get(handle)? {
            Handle::File(file) | Handle::Standard(file) => Ok(file.metadata().map_err(errno)?.len()),
            Handle::Features(_) => Ok(FEATURES.len() as u64),
            Handle::Console => Ok(0),
        }
    }

    pub fn is_terminal(&mut self, handle: u64) -> Result<bool, Errno> {
        Ok(match self.get(handle)? {
            Handle::File(file) | Handle::Standard(file) => file.is_terminal(),
            Handle::Features(_) => false,
            Handle::Console => stdout().is_terminal(),
        })
    }

    pub fn print(&mut self, bytes: &[u8]) -> Result<(), Errno> {
        if self.console.is_stdio || self.console.backend.is_none() {
            self.note(!self.console.is_stdio, bytes);
        }
        if let Some(backend) = &mut self.console.backend {
            backend.write(bytes);
            return Ok(());
        }
        self.drain();
        stream::stderr().write_all(bytes).map_err(errno)
    }

    /// Fails with `AGAIN` where it would wait.
    pub fn key(&mut self) -> Result<u8, Errno> {
        let mut byte = [0];
        match self.console.backend.as_mut().map(|backend| backend.read()) {
            Some(Some(Input::Byte(byte))) => Ok(byte),
            Some(_) => Err(Errno::AGAIN),
            None if read_now(stdin(), &mut byte)? == 0 => Err(Errno::NODATA),
            None => Ok(byte[0]),
        }
    }

    fn note(&mut self, is_error: bool, bytes: &[u8]) {
        self.shown.iter_mut().for_each(|shown| shown.push((is_error, bytes.into())));
    }

    pub fn show_again(&self, shown: &Shown) {
        for (is_error, bytes) in shown {
            self.drain();
            // The guest has had its answer, whatever becomes of this.
            let _ = Patient::inherited(if *is_error { stderr() } else { stdout() }).write_all(bytes);
        }
    }

    /// Keeps what the guest's consoles have printed ahead of what goes straight to the host's streams.
    pub fn drain(&self) {
        self.console.chardevs.drain_stdio();
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.console.backend.as_mut().map_or(Ok(()), |backend| backend.flush())
    }

    fn get(&mut self, handle: u64) -> Result<&mut Handle, Errno> {
        self.handles
            .get_mut(handle.wrapping_sub(1) as usize)
            .and_then(Option::as_mut)
            .map(|open| &mut open.0)
            .ok_or(Errno::BADF)
    }
}

fn read_now(source: impl AsFd, bytes: &mut [u8]) -> Result<usize, Errno> {
    match poll(&mut [PollFd::new(&source, PollFlags::IN)], Some(&Timespec::default())) {
        Ok(1..) => rustix::io::retry_on_intr(|| rustix::io::read(&source, &mut *bytes)),
        _ => Err(Errno::AGAIN),
    }
}
