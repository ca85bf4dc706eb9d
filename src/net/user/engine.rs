//! smoltcp, used for TCP alone and for one socket at a time.
//!
//! Its interface visits every socket of a set for each packet, so each connection has a set of its own and we do the
//! lookup. It sees bare IP packets whose checksums are already checked, and we finish those that it makes.

use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroUsize;
use std::time::Instant;

use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet};
use smoltcp::phy::{self, ChecksumCapabilities, DeviceCapabilities, Medium, PacketMeta};
use smoltcp::socket::tcp;
use smoltcp::wire::{
    ETHERNET_HEADER_LEN, HardwareAddress, IPV4_HEADER_LEN, IpProtocol, Ipv4Packet, TcpPacket, checksum,
};

use super::link::{Link, MTU};
use super::plan::Ends;
use crate::net::{Checksum, GuestOffloads, Offload, Segmentation};

/// Where the checksum is in a TCP header.
const CHECKSUM_OFFSET: u16 = 16;
/// Room for a segment that has only headers.
const MAX_HEADERS: usize = IPV4_HEADER_LEN + 60;

/// The guest's side of one connection.
pub struct Socket {
    set: SocketSet<'static>,
    handle: SocketHandle,
}

impl Socket {
    /// A closed socket whose buffers each hold the largest window with this scale.
    ///
    /// No other size is safe: smoltcp scales the 65535 of its own SYN too, and would accept more than it can hold.
    pub fn new(window_shift: u32) -> Self {
        let buffer = || tcp::SocketBuffer::new(vec![0; usize::from(u16::MAX) << window_shift]);
        let mut socket = tcp::Socket::new(buffer(), buffer());
        // The applications at both ends have decided for themselves whether to wait for more.
        socket.set_nagle_enabled(false);
        socket.set_ack_delay(None);
        let mut set = SocketSet::new(Vec::new());
        Self { handle: set.add(socket), set }
    }

    pub fn get(&mut self) -> &mut tcp::Socket<'static> {
        self.set.get_mut(self.handle)
    }

    /// Makes the socket as new. Only `listen` and `connect` empty its buffers and forget its peer.
    pub fn clear(&mut self) {
        let socket = self.get();
        socket.abort();
        let _ = socket.listen(1);
        socket.close();
    }
}

pub struct Engine {
    interface: Interface,
    offloads: GuestOffloads,
    origin: Instant,
}

impl Engine {
    pub fn new() -> Self {
        let offloads = GuestOffloads::None;
        Self { interface: interface(offloads), offloads, origin: Instant::now() }
    }

    pub fn set_guest_offloads(&mut self, offloads: GuestOffloads) {
        if offloads != self.offloads {
            (self.interface, self.offloads) = (interface(offloads), offloads);
        }
    }

    fn now(&self) -> smoltcp::time::Instant {
        smoltcp::time::Instant::from_micros(self.origin.elapsed().as_micros() as i64)
    }

    /// Starts a connection to the guest. With a port of 0 the socket stays closed.
    pub fn connect(&mut self, socket: &mut Socket, ends: Ends) {
        let _ = socket.get().connect(self.interface.context(), ends.guest, ends.remote);
    }

    /// Gives a socket a segment, and returns whether it answered at once. With no open socket, the answer is a reset.
    pub fn ingest(&mut self, socket: Option<&mut Socket>, packet: &[u8], link: &mut Link) -> bool {
        let (mut answer, mut none) = ([0; MAX_HEADERS], SocketSet::new(Vec::new()));
        let mut port = Port::new(self.offloads, Some(packet), &mut answer);
        let sockets = socket.map_or(&mut none, |socket| &mut socket.set);
        self.interface.poll_ingress_single(self.now(), &mut port, sockets);
        port.finish().inspect(|(len, _)| link.send_packet(&answer[..*len])).is_some()
    }

    /// Writes the socket's next IP packet, and returns its length. The offload counts from an Ethernet header.
    pub fn emit(&mut self, socket: &mut Socket, buffer: &mut [u8]) -> Option<(usize, Offload)> {
        let mut port = Port::new(self.offloads, None, buffer);
        self.interface.poll_egress(self.now(), &mut port, &mut socket.set);
        port.finish()
    }

    /// When the socket will have something to emit, if nothing happens before.
    pub fn next_emission(&mut self, socket: &Socket) -> Option<Instant> {
        self.interface.poll_delay(self.now(), &socket.set).map(|delay| Instant::now() + delay.into())
    }
}

fn interface(offloads: GuestOffloads) -> Interface {
    let mut config = Config::new(HardwareAddress::Ip);
    config.random_seed = RandomState::new().hash_one(());
    let mut interface = Interface::new(config, &mut Port::new(offloads, None, &mut []), smoltcp::time::Instant::ZERO);
    interface.set_any_ip(true);
    interface
}

/// A device for one call, with at most one packet in and one out.
struct Port<'a> {
    offloads: GuestOffloads,
    input: Option<&'a [u8]>,
    output: Output<'a>,
}

struct Input<'a>(&'a [u8]);

struct Output<'a> {
    buffer: &'a mut [u8],
    len: Option<usize>,
    meta: PacketMeta,
}

impl<'a> Port<'a> {
    fn new(offloads: GuestOffloads, input: Option<&'a [u8]>, buffer: &'a mut [u8]) -> Self {
        Self { offloads, input, output: Output { buffer, len: None, meta: PacketMeta::default() } }
    }

    /// Completes the packet that came out, if any.
    fn finish(self) -> Option<(usize, Offload)> {
        let len = self.output.len?;
        let mut packet = Ipv4Packet::new_unchecked(&mut self.output.buffer[..len]);
        packet.fill_checksum();
        let (from, to) = (packet.src_addr(), packet.dst_addr());
        let mut segment = TcpPacket::new_unchecked(packet.payload_mut());
        if !segment.syn() {
            // smoltcp rounds a scaled window down, so its right edge can move back. It would then cut a segment that
            // was allowed, and take a FIN there as if nothing were missing. The guest is told one unit less.
            segment.set_window_len(segment.window_len().saturating_sub(1));
        }
        let Some(size) = self.output.meta.segmentation_offload_size else {
            segment.fill_checksum(&from.into(), &to.into());
            let checksum = if self.offloads == GuestOffloads::None { Checksum::Unchecked } else { Checksum::Valid };
            return Some((len, Offload { checksum, segmentation: None }));
        };
        segment.set_checksum(checksum::pseudo_header_v4(&from, &to, IpProtocol::Tcp, (len - IPV4_HEADER_LEN) as u32));
        let start = (ETHERNET_HEADER_LEN + IPV4_HEADER_LEN) as u16;
        let header_len = start + u16::from(segment.header_len());
        let segmentation = Some(Segmentation { header_len, segment_size: size.get() });
        Some((len, Offload { checksum: Checksum::Partial { start, offset: CHECKSUM_OFFSET }, segmentation }))
    }
}

impl<'p> phy::Device for Port<'p> {
    type RxToken<'a>
        = Input<'p>
    where
        Self: 'a;
    type TxToken<'a>
        = &'a mut Output<'p>
    where
        Self: 'a;

    fn receive(&mut self, _: smoltcp::time::Instant) -> Option<(Input<'p>, &mut Output<'p>)> {
        Some((Input(self.input.take()?), &mut self.output))
    }

    fn transmit(&mut self, _: smoltcp::time::Instant) -> Option<&mut Output<'p>> {
        self.output.len.is_none().then_some(&mut self.output)
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ip;
        capabilities.max_transmission_unit = MTU;
        capabilities.checksum = ChecksumCapabilities::ignored();
        if self.offloads == GuestOffloads::ChecksumAndSegmentation {
            capabilities.segmentation.tcpv4 = NonZeroUsize::new(u16::MAX.into());
        }
        capabilities
    }
}

impl phy::RxToken for Input<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl phy::TxToken for &mut Output<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, write: F) -> R {
        self.len = Some(len);
        write(&mut self.buffer[..len])
    }

    fn set_meta(&mut self, meta: PacketMeta) {
        self.meta = meta;
    }
}
