//! The host's end of a guest's consoles and of the monitor. Nothing here knows a device.
//!
//! A character device has one peer on the host at a time, and one or more front ends. While a peer is connected no byte
//! is lost in either direction: input waits until the front end takes it, and a slow reader slows the guest.

mod endpoint;
mod frontend;
mod input;
mod line;
mod mux;
mod options;
mod output;
mod pty;
mod set;
mod sink;
mod socket;
mod telnet;
#[cfg(test)]
mod tests;

use std::io;

pub use endpoint::{Connection, Endpoint, Stop};
pub use frontend::{Frontend, Role};
pub use input::Event;
pub use mux::{DEFAULT_ESCAPE, Mux};
pub use options::{CharKind, CharOptions, InetAddress, OutputFile, Side, SocketAddress, SocketOptions};
use serde::{Deserialize, Serialize};
pub use set::{Chardevs, Summary};

use crate::host::Waker;

/// What arrives on a serial line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Input {
    Byte(u8),
    Break,
}

pub trait CharBackend: Send {
    /// From now on the back end calls `waker` after new input, when it has room again, and when a peer comes or goes.
    fn connect(&mut self, _waker: Waker) {}

    /// Takes the next input, without waiting.
    fn read(&mut self) -> Option<Input> {
        None
    }

    /// Takes all of `bytes`, and returns [`Self::has_room`]. It blocks a caller that goes on long after `false`.
    fn write(&mut self, bytes: &[u8]) -> bool;

    /// Whether the reader of the output is keeping up.
    fn has_room(&self) -> bool {
        true
    }

    /// Whether anything is at the host's end. A socket or a pseudo-terminal may have no peer.
    fn has_peer(&self) -> bool {
        true
    }

    /// Waits until all output has left the process, or the user has asked to quit (see `host::quit`).
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Discards output and has no input.
pub struct Null;

impl CharBackend for Null {
    fn write(&mut self, _bytes: &[u8]) -> bool {
        true
    }
}
