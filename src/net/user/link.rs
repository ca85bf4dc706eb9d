//! The way to the guest: Ethernet, ARP, IPv4 headers and fragments, and the queue of finished frames.

use std::collections::{HashMap, VecDeque};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::{Duration, Instant};

use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, ETHERNET_HEADER_LEN, EthernetAddress, EthernetProtocol, IPV4_HEADER_LEN,
    Icmpv4DstUnreachable, Icmpv4Message, Icmpv4Packet, IpProtocol, Ipv4Packet, Ipv4Repr, UDP_HEADER_LEN, UdpPacket,
    UdpRepr,
};

use super::plan::Plan;

pub const MTU: usize = 1500;
/// The most that one UDP datagram carries without fragments.
pub const UDP_MTU: usize = MTU - IPV4_HEADER_LEN - UDP_HEADER_LEN;
/// The most that an IPv4 packet carries.
pub const MAX_PAYLOAD: usize = u16::MAX as usize - IPV4_HEADER_LEN;

/// Only answers are queued: what comes from host sockets waits there. A guest that takes none loses the later ones.
const MAX_QUEUED: usize = 1024;
const MAX_NEIGHBOURS: usize = 1024;
/// Enough for the fragments of the largest datagram.
const MAX_HELD: usize = 64;
const HOLD_TIME: Duration = Duration::from_secs(3);
/// How much of a packet an ICMP error repeats: the longest IP header, and the ports.
const QUOTE_LEN: usize = 68;

pub struct Link {
    plan: Plan,
    neighbours: HashMap<Ipv4Addr, EthernetAddress>,
    /// Packets that wait for an answer to ARP, with their destinations and since when.
    held: VecDeque<(Ipv4Addr, Instant, Vec<u8>)>,
    queue: VecDeque<Vec<u8>>,
    ident: u16,
}

impl Link {
    pub fn new(plan: Plan) -> Self {
        Self { plan, neighbours: HashMap::new(), held: VecDeque::new(), queue: VecDeque::new(), ident: 0 }
    }

    pub fn take_frame(&mut self) -> Option<Vec<u8>> {
        self.queue.pop_front()
    }

    pub fn has_frames(&self) -> bool {
        !self.queue.is_empty()
    }

    /// Notes which card has sent from an address.
    pub fn learn(&mut self, address: Ipv4Addr, card: EthernetAddress) {
        if self.neighbours.len() == MAX_NEIGHBOURS && !self.neighbours.contains_key(&address) {
            self.neighbours.clear();
        }
        if self.neighbours.insert(address, card).is_none() {
            let (released, held) = self.held.drain(..).partition(|held| held.0 == address);
            self.held = held;
            for (_, _, packet) in released.into_iter().filter(|held| held.1.elapsed() < HOLD_TIME) {
                self.send_packet(&packet);
            }
        }
    }

    pub fn answer_arp(&mut self, payload: &[u8]) -> smoltcp::wire::Result<()> {
        if let ArpRepr::EthernetIpv4 {
            operation,
            source_hardware_addr: card,
            source_protocol_addr: sender,
            target_protocol_addr: target,
            ..
        } = ArpRepr::parse(&ArpPacket::new_checked(payload)?)?
        {
            if operation == ArpOperation::Request && self.plan.is_ours(target) {
                self.send_arp(ArpOperation::Reply, target, card, sender);
            }
            self.learn(sender, card);
        }
        Ok(())
    }

    fn send_arp(&mut self, operation: ArpOperation, from: Ipv4Addr, card: EthernetAddress, to: Ipv4Addr) {
        let message = ArpRepr::EthernetIpv4 {
            operation,
            source_hardware_addr: card_of(from),
            source_protocol_addr: from,
            target_hardware_addr: if card.is_broadcast() { EthernetAddress([0; 6]) } else { card },
            target_protocol_addr: to,
        };
        let mut payload = vec![0; message.buffer_len()];
        message.emit(&mut ArpPacket::new_unchecked(&mut payload));
        self.enqueue(ethernet_header(card_of(from), card, EthernetProtocol::Arp), &payload);
    }

    fn enqueue(&mut self, header: [u8; ETHERNET_HEADER_LEN], payload: &[u8]) {
        if self.queue.len() < MAX_QUEUED {
            self.queue.push_back([&header, payload].concat());
        }
    }

    /// The Ethernet header for an IP packet. If that is not known yet, the link asks, and sends the packet later.
    pub fn header_for(&mut self, packet: &[u8]) -> Option<[u8; ETHERNET_HEADER_LEN]> {
        let to = Ipv4Packet::new_unchecked(packet).dst_addr();
        let card = if to.is_broadcast() { Some(&EthernetAddress::BROADCAST) } else { self.neighbours.get(&to) };
        if let Some(&card) = card {
            return Some(ethernet_header(card_of(self.plan.gateway), card, EthernetProtocol::Ipv4));
        }
        self.send_arp(ArpOperation::Request, self.plan.gateway, EthernetAddress::BROADCAST, to);
        if self.held.len() == MAX_HELD {
            self.held.pop_front();
        }
        // TCP sends a larger one again, and by then the guest may not accept that size.
        if packet.len() <= MTU {
            self.held.push_back((to, Instant::now(), packet.to_vec()));
        }
        None
    }

    /// Sends a finished IP packet that fits the MTU.
    pub fn send_packet(&mut self, packet: &[u8]) {
        if let Some(header) = self.header_for(packet) {
            self.enqueue(header, packet);
        }
    }

    fn send_ip(&mut self, from: Ipv4Addr, to: Ipv4Addr, protocol: IpProtocol, payload: &[u8]) {
        const STEP: usize = MTU - IPV4_HEADER_LEN;
        self.ident = self.ident.wrapping_add(1);
        for (offset, piece) in (0..).step_by(STEP).zip(payload.chunks(STEP)) {
            let mut packet = ip_packet(from, to, protocol, piece);
            packet.set_ident(self.ident);
            packet.set_dont_frag(false);
            packet.set_more_frags(offset + piece.len() < payload.len());
            packet.set_frag_offset(offset as u16);
            packet.fill_checksum();
            self.send_packet(packet.as_ref());
        }
    }

    pub fn send_udp(&mut self, from: SocketAddrV4, to: SocketAddrV4, payload: &[u8]) {
        // Only an IPv6 name server can send more.
        if UDP_HEADER_LEN + payload.len() <= MAX_PAYLOAD {
            self.send_ip(*from.ip(), *to.ip(), IpProtocol::Udp, &udp_datagram(from, to, payload));
        }
    }

    /// Sends `body` after an ICMP type, code and checksum.
    pub fn send_icmp(&mut self, from: Ipv4Addr, to: Ipv4Addr, kind: Icmpv4Message, code: u8, body: &[u8]) {
        let mut message = [&[kind.into(), code, 0, 0], body].concat();
        Icmpv4Packet::new_unchecked(&mut message).fill_checksum();
        self.send_ip(from, to, IpProtocol::Icmp, &message);
    }

    /// Tells the guest that its packet, or one that starts the same, cannot be delivered.
    pub fn send_unreachable(&mut self, reason: Icmpv4DstUnreachable, packet: &[u8]) {
        let header = Ipv4Packet::new_unchecked(packet);
        let from = if reason == Icmpv4DstUnreachable::PortUnreachable { header.dst_addr() } else { self.plan.gateway };
        let body = [&[0; 4], quote(packet)].concat();
        self.send_icmp(from, header.src_addr(), Icmpv4Message::DstUnreachable, reason.into(), &body);
    }
}

/// All that [`Link::send_unreachable`] needs of a packet.
pub fn quote(packet: &[u8]) -> &[u8] {
    &packet[..packet.len().min(QUOTE_LEN)]
}

pub fn ip_packet(from: Ipv4Addr, to: Ipv4Addr, protocol: IpProtocol, payload: &[u8]) -> Ipv4Packet<Vec<u8>> {
    let mut packet = Ipv4Packet::new_unchecked([&[0; IPV4_HEADER_LEN], payload].concat());
    let header =
        Ipv4Repr { src_addr: from, dst_addr: to, next_header: protocol, payload_len: payload.len(), hop_limit: 64 };
    header.emit(&mut packet, &ChecksumCapabilities::default());
    packet
}

pub fn udp_datagram(from: SocketAddrV4, to: SocketAddrV4, payload: &[u8]) -> Vec<u8> {
    let mut datagram = vec![0; UDP_HEADER_LEN + payload.len()];
    UdpRepr { src_port: from.port(), dst_port: to.port() }.emit(
        &mut UdpPacket::new_unchecked(&mut datagram),
        &(*from.ip()).into(),
        &(*to.ip()).into(),
        payload.len(),
        |room| room.copy_from_slice(payload),
        &ChecksumCapabilities::default(),
    );
    datagram
}

pub fn ethernet_header(
    from: EthernetAddress,
    to: EthernetAddress,
    protocol: EthernetProtocol,
) -> [u8; ETHERNET_HEADER_LEN] {
    let mut header = [0; ETHERNET_HEADER_LEN];
    header[..6].copy_from_slice(&to.0);
    header[6..12].copy_from_slice(&from.0);
    header[12..].copy_from_slice(&u16::from(protocol).to_be_bytes());
    header
}

/// The Ethernet address of one of our own IP addresses, as in QEMU.
fn card_of(address: Ipv4Addr) -> EthernetAddress {
    let [a, b, c, d] = address.octets();
    EthernetAddress([0x52, 0x55, a, b, c, d])
}
