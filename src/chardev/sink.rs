//! Where a batch of output goes.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use super::{pty, telnet};

/// Fits an Ethernet frame.
const DATAGRAM: usize = 1400;
/// A pipe, a terminal and a socket each have their own ways to say that the reader has gone.
const GONE: [Errno; 6] =
    [Errno::PIPE, Errno::IO, Errno::CONNRESET, Errno::NOTCONN, Errno::TIMEDOUT, Errno::HOSTUNREACH];

#[derive(Clone)]
pub enum Sink {
    Stream(Arc<OwnedFd>),
    Telnet(Arc<OwnedFd>),
    /// A pseudo-terminal's master, which would keep bytes for a reader that is not there.
    Pty(Arc<OwnedFd>),
    Datagrams(Arc<OwnedFd>),
    Ring {
        bytes: Arc<Mutex<VecDeque<u8>>>,
        size: usize,
    },
}

impl Sink {
    pub fn stream(descriptor: impl Into<OwnedFd>) -> Self {
        Self::Stream(Arc::new(descriptor.into()))
    }

    /// A reader that has gone is no failure: its output is discarded.
    pub fn write(&self, batch: &[u8]) -> Result<(), Errno> {
        let written = match self {
            Self::Pty(master) if !pty::has_peer(master) => Ok(()),
            Self::Stream(sink) | Self::Pty(sink) => write_all(sink, batch),
            Self::Telnet(sink) => write_all(sink, &telnet::escape(batch)),
            Self::Datagrams(sink) => {
                // The error that an earlier datagram met is reported in place of sending this one.
                batch.chunks(DATAGRAM).for_each(|piece| _ = write_all(sink, piece).or_else(|_| write_all(sink, piece)));
                Ok(())
            }
            Self::Ring { bytes, size } => {
                let mut bytes = bytes.lock();
                bytes.extend(batch);
                let excess = bytes.len().saturating_sub(*size);
                bytes.drain(..excess);
                Ok(())
            }
        };
        written.or_else(|error| if GONE.contains(&error) { Ok(()) } else { Err(error) })
    }
}

fn write_all(sink: &OwnedFd, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        match rustix::io::write(sink, bytes) {
            Ok(len) => bytes = &bytes[len..],
            // The descriptor is ours and non-blocking, or another process that shares it has made it so.
            Err(Errno::AGAIN) => {
                let mut ready = [PollFd::new(sink, PollFlags::OUT)];
                if poll(&mut ready, None).is_ok() && ready[0].revents().contains(PollFlags::HUP) {
                    return Err(Errno::PIPE);
                }
            }
            Err(Errno::INTR) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
