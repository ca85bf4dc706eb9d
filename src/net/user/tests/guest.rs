//! A guest for tests: raw frames, and a second smoltcp stack for TCP.
//!
//! Like a device, it calls `receive` only after `send` or the waker, so a lost wake-up fails a test.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::num::NonZeroUsize;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet};
use smoltcp::phy::{self, ChecksumCapabilities, DeviceCapabilities};
use smoltcp::socket::tcp;
use smoltcp::wire::*;

use crate::net::user::fragments::Fragments;
use crate::net::user::link::{ethernet_header, ip_packet, udp_datagram};
use crate::net::{Checksum, GuestOffloads, MAX_FRAME, NetBackend, Offload, UserNet, UserOptions};

pub const CARD: EthernetAddress = EthernetAddress([0x52, 0x54, 0, 0x12, 0x34, 0x56]);
pub const GUEST: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 15);
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 2);
pub const DNS: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 3);
pub const PATIENCE: Duration = Duration::from_secs(30);

pub fn at(address: Ipv4Addr, port: u16) -> SocketAddrV4 {
    SocketAddrV4::new(address, port)
}

pub fn restricted() -> UserOptions {
    UserOptions { restrict: true, ..UserOptions::default() }
}

pub fn ip_frame(packet: &[u8]) -> Vec<u8> {
    [&ethernet_header(CARD, EthernetAddress::BROADCAST, EthernetProtocol::Ipv4), packet].concat()
}

pub fn udp_frame(from: SocketAddrV4, to: SocketAddrV4, payload: &[u8]) -> Vec<u8> {
    ip_frame(ip_packet(*from.ip(), *to.ip(), IpProtocol::Udp, &udp_datagram(from, to, payload)).as_ref())
}

/// A segment without flags, options or payload.
pub fn segment(from: u16, to: u16, number: TcpSeqNumber) -> TcpRepr<'static> {
    TcpRepr {
        src_port: from,
        dst_port: to,
        control: TcpControl::None,
        seq_number: number,
        ack_number: None,
        window_len: u16::MAX,
        window_scale: None,
        max_seg_size: None,
        sack_permitted: false,
        sack_ranges: [None; 3],
        timestamp: None,
        payload: &[],
    }
}

/// From the guest to the gateway.
pub fn tcp_frame(segment: TcpRepr<'_>) -> Vec<u8> {
    let mut bytes = vec![0; segment.buffer_len()];
    let checksums = ChecksumCapabilities::default();
    segment.emit(&mut TcpPacket::new_unchecked(&mut bytes), &GUEST.into(), &GATEWAY.into(), &checksums);
    ip_frame(ip_packet(GUEST, GATEWAY, IpProtocol::Tcp, &bytes).as_ref())
}

/// The cable, as a device would use it.
pub struct Wire {
    pub net: UserNet,
    offloads: GuestOffloads,
    pub wakes: mpsc::Receiver<()>,
    /// Whether a device would now call `receive`.
    due: bool,
    inbox: VecDeque<Vec<u8>>,
    pub longest_frame: usize,
}

impl Wire {
    pub fn new(options: &UserOptions) -> Self {
        let mut net = UserNet::open(options).unwrap();
        let (sender, wakes) = mpsc::channel();
        net.set_waker(Arc::new(move || _ = sender.send(())));
        Self { net, offloads: GuestOffloads::None, wakes, due: true, inbox: VecDeque::new(), longest_frame: 0 }
    }

    /// Forwards a free port on loopback.
    pub fn forward(&self, protocol: &str, guest_port: u16) -> SocketAddr {
        let rule = format!("{protocol}::0-:{guest_port}").parse().unwrap();
        self.net.forwards().add(rule).unwrap().host.address.into()
    }

    /// Runs the timers that are due within `time`.
    pub fn skip(&mut self, time: Duration) {
        self.net.0.lock().expire(Instant::now() + time);
        self.due = true;
    }

    pub fn send(&mut self, frame: &[u8]) {
        self.net.send(frame, Offload::default());
        self.due = true;
    }

    /// The next frame, with its checksum complete, if it comes within `limit`.
    pub fn frame_within(&mut self, limit: Duration) -> Option<Vec<u8>> {
        let (deadline, mut buffer) = (Instant::now() + limit, [0; MAX_FRAME]);
        loop {
            if let Some(frame) = self.inbox.pop_front() {
                return Some(frame);
            }
            if self.due
                && let Some((len, offload)) = self.net.receive(&mut buffer)
            {
                return Some(self.complete(buffer[..len].to_vec(), offload));
            }
            self.due = false;
            self.wakes.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()?;
            self.due = true;
        }
    }

    fn complete(&mut self, mut frame: Vec<u8>, offload: Offload) -> Vec<u8> {
        self.longest_frame = self.longest_frame.max(frame.len());
        assert!(offload.checksum == Checksum::Unchecked || self.offloads != GuestOffloads::None);
        match offload.segmentation {
            Some(segments) => {
                assert_eq!(self.offloads, GuestOffloads::ChecksumAndSegmentation);
                assert_eq!((segments.header_len, segments.segment_size), (54, 1460));
            }
            None => assert!(frame.len() <= 1514),
        }
        if let Checksum::Partial { start, offset } = offload.checksum {
            let sum = !checksum::data(&frame[start.into()..]);
            frame[usize::from(start + offset)..][..2].copy_from_slice(&sum.to_be_bytes());
        }
        frame
    }

    pub fn frame(&mut self) -> Vec<u8> {
        self.frame_within(PATIENCE).expect("a frame comes")
    }

    pub fn is_silent(&mut self) -> bool {
        self.frame_within(Duration::ZERO).is_none()
    }

    /// The next IP packet, in one piece. The guest answers ARP on the way.
    pub fn packet(&mut self) -> Ipv4Packet<Vec<u8>> {
        let mut fragments = Fragments::default();
        loop {
            let frame = EthernetFrame::new_checked(self.frame()).unwrap();
            let payload = &frame.as_ref()[ETHERNET_HEADER_LEN..];
            if frame.ethertype() == EthernetProtocol::Arp {
                assert_eq!(ArpPacket::new_checked(payload).unwrap().target_protocol_addr(), GUEST.octets());
                self.send(&arp_frame(ArpOperation::Reply, GATEWAY));
                continue;
            }
            let packet = Ipv4Packet::new_checked(payload).unwrap();
            assert!(packet.verify_checksum());
            assert_eq!(
                frame.dst_addr(),
                if packet.dst_addr().is_broadcast() { EthernetAddress::BROADCAST } else { CARD }
            );
            if let Some(whole) = fragments.add(&packet).unwrap() {
                return Ipv4Packet::new_unchecked(whole);
            }
        }
    }

    /// The next UDP datagram, with its source and destination.
    pub fn datagram(&mut self) -> (SocketAddrV4, SocketAddrV4, Vec<u8>) {
        let mut packet = self.packet();
        assert_eq!(packet.next_header(), IpProtocol::Udp);
        let (from, to) = (packet.src_addr(), packet.dst_addr());
        let datagram = UdpPacket::new_checked(&*packet.payload_mut()).unwrap();
        assert!(datagram.verify_checksum(&from.into(), &to.into()));
        (at(from, datagram.src_port()), at(to, datagram.dst_port()), datagram.payload().to_vec())
    }

    /// The next ICMP message: its type, its code and all after the checksum.
    pub fn icmp(&mut self) -> (u8, u8, Vec<u8>) {
        let mut packet = self.packet();
        assert_eq!(packet.next_header(), IpProtocol::Icmp);
        let message = packet.payload_mut();
        assert_eq!(checksum::data(message), !0);
        (message[0], message[1], message[4..].to_vec())
    }

    pub fn segment(&mut self) -> TcpPacket<Vec<u8>> {
        let mut packet = self.packet();
        assert_eq!(packet.next_header(), IpProtocol::Tcp);
        TcpPacket::new_checked(packet.payload_mut().to_vec()).unwrap()
    }
}

pub fn arp_frame(operation: ArpOperation, target: Ipv4Addr) -> Vec<u8> {
    let mut frame = ethernet_header(CARD, EthernetAddress::BROADCAST, EthernetProtocol::Arp).to_vec();
    frame.extend([0, 1, 8, 0, 6, 4, 0, u16::from(operation) as u8]);
    frame.extend([&CARD.0[..], &GUEST.octets(), &[0; 6], &target.octets()].concat());
    frame
}

pub struct Frame(Vec<u8>);

impl phy::RxToken for Frame {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(&self.0)
    }
}

impl phy::TxToken for &mut Wire {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, write: F) -> R {
        let mut frame = vec![0; len];
        let result = write(&mut frame);
        let partial = self.offloads != GuestOffloads::None;
        let checksum = if partial { Checksum::Partial { start: 34, offset: 16 } } else { Checksum::Unchecked };
        self.net.send(&frame, Offload { checksum, segmentation: None });
        self.due = true;
        result
    }
}

impl phy::Device for Wire {
    type RxToken<'a> = Frame;
    type TxToken<'a> = &'a mut Wire;

    fn receive(&mut self, _: smoltcp::time::Instant) -> Option<(Frame, &mut Wire)> {
        Some((Frame(self.frame_within(Duration::ZERO)?), self))
    }

    fn transmit(&mut self, _: smoltcp::time::Instant) -> Option<&mut Wire> {
        Some(self)
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.max_transmission_unit = 1514;
        if self.offloads != GuestOffloads::None {
            capabilities.checksum.tcp = phy::Checksum::Rx;
        }
        if self.offloads == GuestOffloads::ChecksumAndSegmentation {
            capabilities.segmentation.tcpv4 = NonZeroUsize::new(u16::MAX.into());
        }
        capabilities
    }
}

/// A guest with a TCP stack, which uses the same offloads in both directions.
pub struct Guest {
    pub wire: Wire,
    interface: Interface,
    sockets: SocketSet<'static>,
    next_port: u16,
}

impl Guest {
    pub fn new(options: &UserOptions, offloads: GuestOffloads) -> Self {
        let mut wire = Wire { offloads, ..Wire::new(options) };
        wire.net.set_guest_offloads(offloads);
        let mut interface = Interface::new(Config::new(CARD.into()), &mut wire, smoltcp::time::Instant::now());
        interface.update_ip_addrs(|addresses| addresses.push(IpCidr::new(GUEST.into(), 24)).unwrap());
        Self { wire, interface, sockets: SocketSet::new(Vec::new()), next_port: 40_000 }
    }

    fn add_socket(&mut self) -> SocketHandle {
        let buffer = || tcp::SocketBuffer::new(vec![0; u16::MAX.into()]);
        let mut socket = tcp::Socket::new(buffer(), buffer());
        socket.set_nagle_enabled(false);
        socket.set_ack_delay(None);
        self.sockets.add(socket)
    }

    pub fn socket(&mut self, handle: SocketHandle) -> &mut tcp::Socket<'static> {
        self.sockets.get_mut(handle)
    }

    pub fn listen(&mut self, port: u16) -> SocketHandle {
        let handle = self.add_socket();
        self.socket(handle).listen(port).unwrap();
        handle
    }

    /// Returns once the connection is open or refused.
    pub fn connect(&mut self, to: SocketAddrV4) -> SocketHandle {
        let handle = self.add_socket();
        self.next_port += 1;
        self.sockets.get_mut::<tcp::Socket>(handle).connect(self.interface.context(), to, self.next_port).unwrap();
        self.run(handle, |socket| socket.state() != tcp::State::SynSent);
        handle
    }

    /// Runs the stack, and calls `step` in between, until that returns true.
    pub fn run(&mut self, handle: SocketHandle, mut step: impl FnMut(&mut tcp::Socket<'static>) -> bool) {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let done = step(self.socket(handle));
            let busy = self.interface.poll(smoltcp::time::Instant::now(), &mut self.wire, &mut self.sockets);
            if done {
                return;
            }
            assert!(Instant::now() < deadline, "stuck in {}", self.socket(handle).state());
            if busy == smoltcp::iface::PollResult::None {
                let frame = self.wire.frame_within(Duration::from_millis(1));
                self.wire.inbox.extend(frame);
            }
        }
    }

    /// Sends `data` and a FIN, and returns all that comes before the peer's FIN.
    pub fn exchange(&mut self, handle: SocketHandle, mut data: &[u8]) -> Vec<u8> {
        let mut received = Vec::new();
        self.run(handle, |socket| {
            if socket.may_send() {
                data = &data[socket.send_slice(data).unwrap()..];
                if data.is_empty() && socket.send_queue() == 0 {
                    socket.close();
                }
            }
            while socket.can_recv() {
                socket.recv(|bytes| (bytes.len(), received.extend_from_slice(bytes))).unwrap();
            }
            !socket.is_open()
        });
        assert_eq!(self.socket(handle).peek(0), Err(tcp::RecvError::Finished));
        received
    }
}
