//! Network back ends. They carry Ethernet frames, and know no device.

mod dump;
mod mac;
mod networks;
mod offload;
mod tap;
mod user;

use std::io;

pub use dump::DumpOptions;
pub use mac::MacAddress;
pub use networks::{NetKind, NetOptions, Networks};
pub use offload::{Checksum, GuestOffloads, Header, Offload, Segmentation};
pub use tap::{Script, TapOptions};
pub use user::{Forwards, HostForward, HostPort, Protocol, Subnet, UserNet, UserOptions};

use crate::host::Waker;

/// The longest frame in either direction: an Ethernet header, a VLAN tag and the largest IPv4 packet.
pub const MAX_FRAME: usize = 14 + 4 + 65_535;

/// The far end of a network card's cable. No call blocks.
pub trait NetBackend: Send {
    /// The back end calls `waker` when `receive` may have a frame that no call of `send` brought about.
    fn set_waker(&mut self, waker: Waker);

    /// Whether `send` may be given frames with offloads. If not, the card offers none in either direction.
    fn takes_offloads(&self) -> bool {
        true
    }

    /// Sets what `receive` may leave to the guest. At first that is nothing.
    fn set_guest_offloads(&mut self, offloads: GuestOffloads);

    /// Takes a frame from the guest, with any offload. Afterwards `receive` may have an answer.
    fn send(&mut self, frame: &[u8], offload: Offload);

    /// Writes the next frame for the guest to the start of `buffer`, and returns its length.
    ///
    /// A device without room just stops calling: that holds the senders back.
    fn receive(&mut self, buffer: &mut [u8; MAX_FRAME]) -> Option<(usize, Offload)>;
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
    #[error("no card has a -netdev user{}", .0.as_ref().map(|id| format!(" with id={id}")).unwrap_or_default())]
    NoUserNetwork(Option<String>),
}

impl NetError {
    fn option(name: &'static str, value: impl ToString, problem: impl ToString) -> Self {
        Self::Option { name, value: value.to_string(), problem: problem.to_string() }
    }
}
