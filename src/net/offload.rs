//! Work on frames that is left undone, and the `virtio_net_hdr` that says so to a guest or to a TAP interface.

use serde::{Deserialize, Serialize};
use virtio_bindings::virtio_net::{
    VIRTIO_NET_HDR_F_DATA_VALID, VIRTIO_NET_HDR_F_NEEDS_CSUM, VIRTIO_NET_HDR_GSO_NONE, VIRTIO_NET_HDR_GSO_TCPV4,
};

/// `virtio_net_hdr`, as 16-bit words. The first holds `flags` and `gso_type`.
pub type Header = [[u8; 2]; 6];

/// The offloads that the guest accepts in the frames that it receives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GuestOffloads {
    #[default]
    None,
    Checksum,
    ChecksumAndSegmentation,
}

/// The work on a frame that its sender has skipped, or spares its receiver.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offload {
    pub checksum: Checksum,
    pub segmentation: Option<Segmentation>,
}

/// The state of a frame's TCP or UDP checksum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segmentation {
    /// The length of the Ethernet, IP and TCP headers.
    pub header_len: u16,
    /// The payload of each segment but the last.
    pub segment_size: u16,
}

impl Offload {
    pub fn decode(header: Header) -> Self {
        let [flags, gso_type] = header[0].map(u32::from);
        let [_, header_len, segment_size, start, offset, _] = header.map(u16::from_le_bytes);
        let partial = flags & VIRTIO_NET_HDR_F_NEEDS_CSUM != 0;
        Self {
            checksum: if partial { Checksum::Partial { start, offset } } else { Checksum::Unchecked },
            segmentation: (gso_type == VIRTIO_NET_HDR_GSO_TCPV4).then_some(Segmentation { header_len, segment_size }),
        }
    }

    pub fn encode(self, num_buffers: u16) -> Header {
        let (flags, start, offset) = match self.checksum {
            Checksum::Unchecked => (0, 0, 0),
            Checksum::Valid => (VIRTIO_NET_HDR_F_DATA_VALID, 0, 0),
            Checksum::Partial { start, offset } => (VIRTIO_NET_HDR_F_NEEDS_CSUM, start, offset),
        };
        let (gso_type, header_len, segment_size) = match self.segmentation {
            None => (VIRTIO_NET_HDR_GSO_NONE, 0, 0),
            Some(Segmentation { header_len, segment_size }) => (VIRTIO_NET_HDR_GSO_TCPV4, header_len, segment_size),
        };
        [(flags | gso_type << 8) as u16, header_len, segment_size, start, offset, num_buffers].map(u16::to_le_bytes)
    }
}
