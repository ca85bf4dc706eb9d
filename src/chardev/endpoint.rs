//! Opens the host's end of a character device.
//!
//! The flags of inherited descriptors are never changed, since other processes may share them.

use std::fs::File;
use std::io;
use std::net::UdpSocket;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::fs::{FileType, Mode, OFlags};
use rustix::termios::{self, ControlModes, OptionalActions};

use super::sink::Sink;
use super::{CharKind, OutputFile, pty, socket};
use crate::host::output::{self, Output};
use crate::host::terminal::RawMode;

/// A peer.
#[derive(Default)]
pub struct Connection {
    pub source: Option<Arc<OwnedFd>>,
    pub sink: Option<Sink>,
}

/// Waits for the next peer. It gives `None` when no more can come, or on [`Stop`].
pub type NextPeer = Box<dyn FnMut(&Stop) -> Option<Connection> + Send>;

#[derive(Default)]
pub struct Endpoint {
    /// As QEMU's `info chardev` has it.
    pub name: String,
    /// The peer that is there from the start.
    pub first: Option<Connection>,
    /// Where peers come and go. Without it, the first stays even when its input ends.
    pub next: Option<NextPeer>,
    pub raw_mode: Option<RawMode>,
    /// Dropped when the device closes.
    pub cleanup: Option<Box<dyn Send>>,
}

impl Endpoint {
    pub fn open(id: &str, kind: &CharKind) -> Result<Self> {
        Ok(match kind {
            CharKind::Null => Self::fixed("null", None, None),
            CharKind::Stdio { signals } => {
                let source = rustix::stdio::stdin().try_clone_to_owned()?;
                let sink = Sink::stream(rustix::stdio::stdout().try_clone_to_owned()?);
                Self { raw_mode: RawMode::enter(*signals), ..Self::fixed("stdio", Some(source), Some(sink)) }
            }
            CharKind::File { output, input } => {
                let source = input.as_deref().map(open_input).transpose()?;
                Self::fixed("file", source, Some(output.create()?))
            }
            CharKind::Pipe(path) => {
                let end = |suffix| open(&path.with_added_extension(suffix), OFlags::RDWR);
                let (source, sink) = match (end("in"), end("out")) {
                    (Ok(source), Ok(sink)) => (source, sink),
                    _ => {
                        let advice = "make PATH.in and PATH.out with mkfifo";
                        ensure!(!path.is_file(), "{} is not a pipe; {advice}", path.display());
                        let both = open(path, OFlags::RDWR).context(advice)?;
                        (both.try_clone()?, both)
                    }
                };
                Self::fixed("pipe", Some(source), Some(Sink::stream(sink)))
            }
            CharKind::Serial(path) => {
                // It may lead to a file, as `/dev/stdout` does after `>>log`.
                let device = open(path, OFlags::RDWR | OFlags::APPEND)?;
                let is_terminal = make_raw(&device).is_ok();
                // Reading something like `/dev/stdout` would take back what was written.
                let source = is_terminal.then(|| device.try_clone()).transpose()?;
                Self::fixed("serial", source, Some(Sink::stream(device)))
            }
            CharKind::Udp { remote, local } => {
                let remote = remote.resolve()?[0];
                let local = local.resolve()?.into_iter().find(|local| local.is_ipv4() == remote.is_ipv4());
                let mut local = local.context("the local and the remote address are of different families")?;
                if local.port() == 0 && local.ip().is_loopback() && !remote.ip().is_loopback() {
                    // Loopback has no route to the peer. Once connected, the socket hears that peer only.
                    local.set_ip(if local.is_ipv4() { [0; 4].into() } else { [0_u8; 16].into() });
                }
                let socket = UdpSocket::bind(local).with_context(|| format!("cannot bind {local}"))?;
                socket.connect(remote).with_context(|| format!("cannot reach {remote}"))?;
                let sink = Sink::Datagrams(Arc::new(socket.try_clone()?.into()));
                Self::fixed(&format!("udp:{remote}"), Some(socket.into()), Some(sink))
            }
            CharKind::Ring(size) => {
                Self::fixed("ringbuf", None, Some(Sink::Ring { bytes: Arc::default(), size: *size }))
            }
            CharKind::Pty { link } => pty::open(id, link.as_deref())?,
            CharKind::Socket(options) => socket::open(options)?,
        })
    }

    pub fn fixed(name: &str, source: Option<OwnedFd>, sink: Option<Sink>) -> Self {
        Self { name: name.into(), first: Some(Connection { source: source.map(Arc::new), sink }), ..Self::default() }
    }
}

impl OutputFile {
    pub(super) fn create(&self) -> Result<Sink> {
        let file = match self.append {
            true => output::open(&self.path, File::options().create(true).append(true)),
            false => Output::create(&self.path).and_then(Output::into_file),
        };
        Ok(Sink::stream(file.with_context(|| self.path.display().to_string())?))
    }
}

fn open(path: &Path, access: OFlags) -> Result<OwnedFd> {
    let flags = access | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    rustix::fs::open(path, flags, Mode::empty()).with_context(|| path.display().to_string())
}

fn open_input(path: &Path) -> Result<OwnedFd> {
    let source = open(path, OFlags::RDONLY)?;
    ensure!(!FileType::from_raw_mode(rustix::fs::fstat(&source)?.st_mode).is_dir(), "{} is a folder", path.display());
    Ok(source)
}

/// The speed stays as it is.
pub fn make_raw(terminal: &OwnedFd) -> io::Result<()> {
    let mut modes = termios::tcgetattr(terminal)?;
    modes.make_raw();
    modes.control_modes |= ControlModes::CLOCAL | ControlModes::CREAD;
    Ok(termios::tcsetattr(terminal, OptionalActions::Now, &modes)?)
}

/// Ends the waits of a device's thread, for good.
pub struct Stop(OwnedFd);

impl Stop {
    pub fn new() -> io::Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC)?))
    }

    pub fn raise(&self) {
        // An event counter refuses a write only when it would overflow.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    /// Waits until a read would not block. Gives `None` if stopped.
    pub fn readable(&self, source: impl AsFd) -> Option<()> {
        self.wait(source.as_fd(), None)
    }

    /// Gives `None` if stopped.
    pub fn sleep(&self, time: Duration) -> Option<()> {
        self.wait(self.0.as_fd(), time.try_into().ok())
    }

    fn wait(&self, source: BorrowedFd<'_>, limit: Option<Timespec>) -> Option<()> {
        let mut ready = [PollFd::new(&self.0, PollFlags::IN), PollFd::new(&source, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut ready, limit.as_ref())).ok()?;
        ready[0].revents().is_empty().then_some(())
    }
}
