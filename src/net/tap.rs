//! `-netdev tap`: the guest's card is cabled to an interface of the host.

use std::fs::File;
use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use rustix::net::{SocketType, sockopt};
use serde::{Deserialize, Serialize};

use super::{Checksum, GuestOffloads, Header, MAX_FRAME, NetBackend, NetError, Offload};
use crate::host::{self, Waker, tap};

const FRAMES: Token = Token(0);
const STOP: Token = Token(1);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TapOptions {
    /// An interface that is open already, or a socket whose datagrams are frames.
    Descriptor(RawFd),
    Interface {
        /// By default a new `tapN`.
        name: Option<String>,
        /// Whether checksums and segmentation are left to the other side.
        offloads: bool,
        script: Script,
        downscript: Script,
    },
}

/// A program that gets the interface's name as its argument.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Script {
    /// QEMU's, if it is installed.
    #[default]
    Default,
    None,
    File(#[serde(with = "crate::state::path")] PathBuf),
}

impl Script {
    fn run(&self, option: &'static str, default: &str, interface: &str) -> Result<(), NetError> {
        let path = match self {
            Self::Default if Path::new(default).exists() => Path::new(default),
            Self::Default | Self::None => return Ok(()),
            Self::File(path) => path,
        };
        // A bare name means a file here, not one on the search path.
        match Command::new(Path::new(".").join(path)).arg(interface).stdin(Stdio::null()).status() {
            Ok(status) if status.success() => Ok(()),
            Ok(status) => Err(NetError::option(option, path.display(), format!("it failed with {status}"))),
            Err(error) => Err(NetError::option(option, path.display(), error)),
        }
    }
}

pub struct Tap {
    file: File,
    /// 0 if frames have no header, and so no offloads.
    header_len: usize,
    offloads: GuestOffloads,
    /// Until the thread takes it.
    poll: Option<Poll>,
    /// The thread holds it too, because closing it would withdraw its event.
    stop: Arc<mio::Waker>,
    /// With the interface's name.
    downscript: Option<(Script, String)>,
}

impl Tap {
    pub fn open(options: &TapOptions) -> Result<Self, NetError> {
        match options {
            TapOptions::Descriptor(number) => {
                let adopt = || {
                    let file = File::from(host::descriptor::inherited(*number)?);
                    let has_headers = match sockopt::socket_type(&file) {
                        Ok(SocketType::DGRAM | SocketType::SEQPACKET | SocketType::RAW) => Ok(false),
                        _ => tap::prepare(&file).map(|interface| interface.has_headers),
                    };
                    let wrong = |_| io::Error::other("it is neither a TAP interface nor a datagram socket");
                    Self::new(file, has_headers.map_err(wrong)?)
                };
                adopt().map_err(|error| NetError::option("fd", number, error))
            }
            TapOptions::Interface { name, offloads, script, downscript } => {
                let name = name.as_deref().unwrap_or("tap%d");
                let attach = || {
                    let file = tap::open(name, *offloads)?;
                    let interface = tap::prepare(&file)?;
                    Ok((Self::new(file, interface.has_headers)?, interface.name))
                };
                let (mut tap, name) = attach().map_err(|error| NetError::option("ifname", name, explain(&error)))?;
                script.run("script", "/etc/qemu-ifup", &name)?;
                tap.downscript = Some((downscript.clone(), name));
                Ok(tap)
            }
        }
    }

    fn new(file: File, has_headers: bool) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&file, true)?;
        let poll = Poll::new()?;
        poll.registry().register(&mut SourceFd(&file.as_raw_fd()), FRAMES, Interest::READABLE)?;
        let (stop, header_len) =
            (Arc::new(mio::Waker::new(poll.registry(), STOP)?), if has_headers { tap::HEADER_LEN } else { 0 });
        let mut tap =
            Self { file, header_len, offloads: GuestOffloads::None, poll: Some(poll), stop, downscript: None };
        tap.set_guest_offloads(GuestOffloads::None);
        Ok(tap)
    }
}

fn explain(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::PermissionDenied => {
            format!("{error}; have root make it with `ip tuntap add NAME mode tap user $USER`, or use -netdev user")
        }
        ErrorKind::NotFound => format!("this host has no {}; use -netdev user", tap::DEVICE),
        _ => error.to_string(),
    }
}

impl NetBackend for Tap {
    fn set_waker(&mut self, waker: Waker) {
        let Some(mut poll) = self.poll.take() else { return };
        let stop = self.stop.clone();
        host::spawn_or_exit("tap", move || {
            let _stop = stop;
            let mut events = Events::with_capacity(2);
            while !events.iter().any(|event| event.token() == STOP) {
                match poll.poll(&mut events, None) {
                    Ok(()) => waker(),
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    Err(error) => return tracing::error!("-netdev tap has stopped: cannot wait for frames: {error}"),
                }
            }
        });
    }

    fn takes_offloads(&self) -> bool {
        self.header_len != 0
    }

    fn set_guest_offloads(&mut self, offloads: GuestOffloads) {
        self.offloads = offloads;
        if self.takes_offloads() {
            let segmentation = offloads == GuestOffloads::ChecksumAndSegmentation;
            // Without them the host does the work itself.
            let _ = tap::set_offloads(&self.file, offloads != GuestOffloads::None, segmentation);
        }
    }

    /// As on a cable, a frame that the other side does not take is lost.
    fn send(&mut self, frame: &[u8], offload: Offload) {
        let header = offload.encode(0);
        let _ =
            self.file.write_vectored(&[IoSlice::new(&header.as_flattened()[..self.header_len]), IoSlice::new(frame)]);
    }

    fn receive(&mut self, buffer: &mut [u8; MAX_FRAME]) -> Option<(usize, Offload)> {
        loop {
            let mut header = Header::default();
            let parts =
                &mut [IoSliceMut::new(&mut header.as_flattened_mut()[..self.header_len]), IoSliceMut::new(buffer)];
            let len = self.file.read_vectored(parts).ok().filter(|&len| len > self.header_len)? - self.header_len;
            let offload = Offload::decode(header);
            // A frame may have waited since before the guest gave up an offload.
            match (self.offloads, offload.checksum, offload.segmentation) {
                (GuestOffloads::None, Checksum::Partial { .. }, _) => {}
                (GuestOffloads::None | GuestOffloads::Checksum, _, Some(_)) => {}
                _ => return Some((len.min(MAX_FRAME), offload)),
            }
        }
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        let _ = self.stop.wake();
        if let Some((script, name)) = &self.downscript
            && let Err(error) = script.run("downscript", "/etc/qemu-ifdown", name)
        {
            tracing::warn!("-netdev tap: {error}");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::OwnedFd;
    use std::os::unix::net::UnixDatagram;
    use std::time::Duration;

    use crossbeam_channel::RecvTimeoutError;

    use super::*;

    #[test]
    fn frames_cross_a_datagram_socket_and_wake_the_card() {
        let ((ours, theirs), (sender, wakes)) = (UnixDatagram::pair().unwrap(), crossbeam_channel::unbounded());
        let mut tap = Tap::new(OwnedFd::from(theirs).into(), false).unwrap();
        tap.set_waker(Arc::new(move || _ = sender.send(())));
        let mut buffer = [0; MAX_FRAME];
        assert_eq!((tap.takes_offloads(), tap.receive(&mut buffer)), (false, None));
        tap.send(b"out", Offload::default());
        assert_eq!(ours.recv(&mut buffer).unwrap(), 3);
        ours.send(b"inward").unwrap();
        wakes.recv().unwrap();
        assert_eq!((tap.receive(&mut buffer), &buffer[..6]), (Some((6, Offload::default())), &b"inward"[..]));
        drop(tap);
        let end = std::iter::repeat_with(|| wakes.recv_timeout(Duration::from_secs(20))).find_map(Result::err);
        assert_eq!(end, Some(RecvTimeoutError::Disconnected), "the thread ends");
    }

    #[test]
    fn a_script_that_fails_or_is_missing_is_named() {
        let run = |path: &str| Script::File(path.into()).run("script", "", "tap0").map_err(|error| error.to_string());
        assert_eq!(run("/bin/true"), Ok(()));
        assert_eq!(run("/bin/false"), Err("script=/bin/false: it failed with exit status: 1".into()));
        assert!(run("true").unwrap_err().starts_with("script=true: No such file"));
    }
}
