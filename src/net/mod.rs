//! Network back ends. They carry Ethernet frames, and know no device.

mod mac;
mod user;

use std::io;

pub use mac::MacAddress;
pub use user::{Forwards, HostForward, HostPort, Protocol, Subnet, UserNet, UserOptions};

use crate::host::Waker;

/// The longest frame in either direction: an Ethernet header, a VLAN tag and the largest IPv4 packet.
pub const MAX_FRAME: usize = 14 + 4 + 65_535;

/// The far end of a network card's cable. No call blocks.
pub trait NetBackend: Send {
    /// The back end calls `waker` when `receive` may have a frame that no call of `send` brought about.
    fn set_waker(&mut self, waker: Waker);

    /// Sets what `receive` may leave to the guest. At first that is nothing.
    fn set_guest_offloads(&mut self, offloads: GuestOffloads);

    /// Takes a frame from the guest, with any offload. Afterwards `receive` may have an answer.
    fn send(&mut self, frame: &[u8], offload: Offload);

    /// Writes the next frame for the guest to the start of `buffer`, and returns its length.
    ///
    /// A device without room just stops calling: that holds the senders back.
    fn receive(&mut self, buffer: &mut [u8; MAX_FRAME]) -> Option<(usize, Offload)>;
}

/// The offloads that the guest accepts in the frames that it receives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GuestOffloads {
    #[default]
    None,
    Checksum,
    ChecksumAndSegmentation,
}

/// The work on a frame that its sender has skipped, or spares its receiver.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Offload {
    pub checksum: Checksum,
    pub segmentation: Option<Segmentation>,
}

/// The state of a frame's TCP or UDP checksum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Checksum {
    /// Filled in, and for the receiver to check.
    #[default]
    Unchecked,
    /// Filled in, and known to be right.
    Valid,
    /// The field at `start + offset` holds only the pseudo-header's sum. The bytes from `start` on are yet to be added.
    Partial { start: u16, offset: u16 },
}

/// One frame stands for several TCP segments over IPv4.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segmentation {
    /// The length of the Ethernet, IP and TCP headers.
    pub header_len: u16,
    /// The payload of each segment but the last.
    pub segment_size: u16,
}

#[derive(Debug, thiserror::Error)]
pub enum NetError {
    /// From `FromStr`. The caller names the option and its value.
    #[error("{0}")]
    Syntax(&'static str),
    #[error("{name}={value}: {problem}")]
    Option { name: &'static str, value: String, problem: String },
    #[error("cannot start user networking: {0}")]
    Start(io::Error),
}

impl NetError {
    fn option(name: &'static str, value: impl ToString, problem: impl ToString) -> Self {
        Self::Option { name, value: value.to_string(), problem: problem.to_string() }
    }
}
