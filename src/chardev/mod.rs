//! The host's end of a guest's console. Nothing here knows a device.
//!
//! No byte is lost in either direction: input waits on the host until the device takes it, and a slow reader of the
//! output slows the guest.

mod input;
mod mux;
mod output;
mod stream;
#[cfg(test)]
mod tests;

use std::io;

pub use mux::{DEFAULT_ESCAPE, Mux};
use serde::{Deserialize, Serialize};
pub use stream::Stream;

use crate::host::Waker;

/// What arrives on a serial line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Input {
    Byte(u8),
    Break,
}

pub trait CharBackend: Send {
    /// Starts the back end. From now on it calls `waker` after new input, and when it has room again.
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
