//! The router as a whole: it checks the guest's frames, and hands them and the host's events to the right part.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::{Duration, Instant};

use mio::{Events, Registry, Token};
use smoltcp::wire::{
    DHCP_SERVER_PORT, Error, EthernetAddress, EthernetFrame, EthernetProtocol, Icmpv4DstUnreachable, Icmpv4Message,
    Icmpv4Packet, IpProtocol, Ipv4Packet, TcpPacket, UdpPacket,
};

use super::dhcp::Dhcp;
use super::fragments::Fragments;
use super::link::Link;
use super::plan::{Ends, Plan, is_routable};
use super::reactor::{ALARM, Kind, Reactor};
use super::tcp::Tcp;
use super::tftp::{TFTP_PORT, Tftp};
use super::udp::Udp;
use super::{HostForward, HostPort, Protocol, UserOptions};
use crate::guest_error;
use crate::host::Waker;
use crate::net::{Checksum, GuestOffloads, MAX_FRAME, NetError, Offload};

/// What TCP and UDP share.
pub struct Context {
    pub plan: Plan,
    pub link: Link,
    pub reactor: Reactor,
}

pub struct Stack {
    pub waker: Option<Waker>,
    pub cx: Context,
    pub udp: Udp,
    pub tcp: Tcp,
    dhcp: Dhcp,
    tftp: Option<Tftp>,
    fragments: Fragments,
    forwards: Vec<(HostForward, Token)>,
}

/// What is wrong with a frame.
struct Malformed(&'static str);

fn malformed(what: &'static str) -> impl Fn(Error) -> Malformed {
    move |Error| Malformed(what)
}

fn require(condition: bool, otherwise: &'static str) -> Result<(), Malformed> {
    if condition { Ok(()) } else { Err(Malformed(otherwise)) }
}

impl Stack {
    pub fn new(options: &UserOptions, registry: &Registry) -> Result<Self, NetError> {
        let plan = Plan::new(options)?;
        Ok(Self {
            waker: None,
            cx: Context { plan, link: Link::new(plan), reactor: Reactor::new(registry).map_err(NetError::Start)? },
            udp: Udp::new(),
            tcp: Tcp::new(),
            dhcp: Dhcp::new(options, plan)?,
            tftp: options.tftp.as_deref().map(Tftp::new).transpose()?,
            fragments: Fragments::default(),
            forwards: Vec::new(),
        })
    }

    pub fn set_guest_offloads(&mut self, offloads: GuestOffloads) {
        self.tcp.engine.set_guest_offloads(offloads);
    }

    pub fn add_forward(&mut self, mut rule: HostForward) -> Result<HostForward, NetError> {
        let refuse = move |problem| NetError::option("hostfwd", rule, problem);
        let guest = SocketAddrV4::new(rule.guest_address.unwrap_or(self.cx.plan.dhcp_start), rule.guest_port);
        if !self.cx.plan.is_guest(*guest.ip()) || guest.port() == 0 {
            return Err(refuse(format!("no guest in the network {} can be at {guest}", self.cx.plan.net)));
        }
        let host = rule.host.address;
        let listening = match rule.host.protocol {
            Protocol::Tcp => self.tcp.listen(host.into(), guest, &mut self.cx),
            Protocol::Udp => self.udp.listen(host.into(), guest, &mut self.cx),
        };
        let (token, port) = listening.map_err(|error| {
            refuse(match error.kind() {
                ErrorKind::AddrInUse => format!("{host} is already in use; stop what uses it, or choose another port"),
                ErrorKind::AddrNotAvailable => format!("this host does not have the address {}", host.ip()),
                ErrorKind::PermissionDenied => format!("no permission to listen on {host}; choose a port above 1023"),
                _ => format!("cannot listen on {host}: {error}"),
            })
        })?;
        rule.host.address.set_port(port);
        rule.guest_address = Some(*guest.ip());
        self.forwards.push((rule, token));
        Ok(rule)
    }

    pub fn remove_forward(&mut self, host: HostPort) -> bool {
        let Some(index) = self.forwards.iter().position(|(rule, _)| rule.host == host) else { return false };
        let (_, token) = self.forwards.remove(index);
        self.cx.reactor.forget(token);
        match host.protocol {
            Protocol::Tcp => self.tcp.stop_listening(token),
            Protocol::Udp => self.udp.stop_listening(token, &mut self.cx),
        }
        true
    }

    pub fn forwards(&self) -> Vec<HostForward> {
        self.forwards.iter().map(|(rule, _)| *rule).collect()
    }

    /// Handles the host's events and the timers. Returns how long to sleep, and the waker if it is to be called.
    pub fn attend(&mut self, events: &Events) -> (Option<Duration>, Option<Waker>) {
        for event in events.iter().filter(|event| event.token() != ALARM) {
            match Kind::of(event.token()) {
                Kind::TcpListener => self.tcp.accept(event.token(), &mut self.cx),
                Kind::TcpConnection => self.tcp.on_event(event, &mut self.cx),
                Kind::UdpListener | Kind::UdpFlow => self.cx.reactor.mark_ready(event.token()),
            }
        }
        let now = Instant::now();
        self.expire(now);
        let has_news = self.cx.link.has_frames() || self.cx.reactor.has_ready();
        (self.cx.reactor.timeout(now), self.waker.clone().filter(|_| has_news))
    }

    pub fn expire(&mut self, now: Instant) {
        let expired: Vec<Token> = std::iter::from_fn(|| self.cx.reactor.take_expired(now)).collect();
        for token in expired {
            match Kind::of(token) {
                Kind::TcpListener => self.tcp.accept(token, &mut self.cx),
                Kind::TcpConnection => self.tcp.on_timer(token, now, &mut self.cx),
                Kind::UdpListener | Kind::UdpFlow => self.udp.on_timer(token, now, &mut self.cx),
            }
        }
    }

    /// Makes the next frame for the guest. Sockets take turns, a frame each.
    pub fn receive(&mut self, buffer: &mut [u8; MAX_FRAME]) -> Option<(usize, Offload)> {
        loop {
            if let Some(frame) = self.cx.link.take_frame() {
                buffer[..frame.len()].copy_from_slice(&frame);
                return Some((frame.len(), Offload::default()));
            }
            let token = self.cx.reactor.take_ready()?;
            match Kind::of(token) {
                Kind::UdpListener => self.udp.receive_forwarded(token, buffer, &mut self.cx),
                Kind::UdpFlow => self.udp.receive(token, buffer, &mut self.cx),
                Kind::TcpListener | Kind::TcpConnection => {
                    if let Some(frame) = self.tcp.receive(token, buffer, &mut self.cx) {
                        return Some(frame);
                    }
                }
            }
        }
    }

    /// Takes a frame from the guest. One that stands for many segments is simply a long segment.
    pub fn send(&mut self, frame: &[u8], offload: Offload) {
        if let Err(Malformed(what)) = self.send_frame(frame, offload.checksum != Checksum::Unchecked) {
            guest_error!("user networking: dropped a frame with {what}");
        }
    }

    fn send_frame(&mut self, frame: &[u8], trusted: bool) -> Result<(), Malformed> {
        let frame = EthernetFrame::new_checked(frame).map_err(malformed("no Ethernet header"))?;
        match frame.ethertype() {
            EthernetProtocol::Arp => self.cx.link.answer_arp(frame.payload()).map_err(malformed("a wrong ARP message")),
            EthernetProtocol::Ipv4 => self.send_ip(frame.src_addr(), frame.payload(), trusted),
            _ => Ok(()),
        }
    }

    fn send_ip(&mut self, card: EthernetAddress, bytes: &[u8], trusted: bool) -> Result<(), Malformed> {
        let packet = Ipv4Packet::new_checked(bytes).map_err(malformed("a wrong IP length"))?;
        require(packet.version() == 4 && packet.verify_checksum(), "a wrong IP version or header checksum")?;
        if packet.more_frags() || packet.frag_offset() != 0 {
            let whole = self.fragments.add(&packet).map_err(malformed("a fragment of a wrong size"))?;
            return whole.map_or(Ok(()), |whole| self.send_ip(card, &whole, false));
        }
        let (from, to, payload) = (packet.src_addr(), packet.dst_addr(), packet.payload());
        let bytes = &bytes[..packet.total_len().into()];
        let ends =
            |guest, remote| Ends { guest: SocketAddrV4::new(from, guest), remote: SocketAddrV4::new(to, remote) };
        if is_routable(from) {
            self.cx.link.learn(from, card);
        }
        let routed = is_routable(from) && self.cx.plan.is_for_router(to);
        match packet.next_header() {
            IpProtocol::Udp => {
                let datagram = UdpPacket::new_checked(payload).map_err(malformed("a wrong UDP length"))?;
                require(trusted || datagram.verify_checksum(&from.into(), &to.into()), "a wrong UDP checksum")?;
                self.send_udp(ends(datagram.src_port(), datagram.dst_port()), routed, bytes, datagram.payload())?;
            }
            _ if !routed => {}
            IpProtocol::Tcp => {
                let segment = TcpPacket::new_checked(payload).map_err(malformed("a wrong TCP header length"))?;
                require(trusted || segment.verify_checksum(&from.into(), &to.into()), "a wrong TCP checksum")?;
                self.tcp.send(ends(segment.src_port(), segment.dst_port()), bytes, &segment, &mut self.cx);
            }
            IpProtocol::Icmp => {
                let message = Icmpv4Packet::new_checked(payload).map_err(malformed("a short ICMP message"))?;
                require(trusted || message.verify_checksum(), "a wrong ICMP checksum")?;
                if message.msg_type() == Icmpv4Message::EchoRequest {
                    self.answer_ping(from, to, bytes, payload);
                }
            }
            _ => self.cx.link.send_unreachable(Icmpv4DstUnreachable::ProtoUnreachable, bytes),
        }
        Ok(())
    }

    fn send_udp(&mut self, ends: Ends, routed: bool, packet: &[u8], payload: &[u8]) -> Result<(), Malformed> {
        let (to, port) = (*ends.remote.ip(), ends.remote.port());
        let to_gateway = to == self.cx.plan.gateway;
        match &mut self.tftp {
            _ if port == DHCP_SERVER_PORT && (to_gateway || !self.cx.plan.is_for_router(to)) => {
                self.dhcp.answer(payload, &mut self.cx.link).map_err(malformed("a wrong DHCP message"))?;
            }
            _ if !routed => {}
            Some(tftp) if port == TFTP_PORT && to_gateway => {
                if let Some(answer) = tftp.answer(ends.guest, payload) {
                    self.cx.link.send_udp(ends.remote, ends.guest, &answer);
                }
            }
            _ => self.udp.send(ends, packet, payload, &mut self.cx),
        }
        Ok(())
    }

    fn answer_ping(&mut self, from: Ipv4Addr, to: Ipv4Addr, packet: &[u8], request: &[u8]) {
        if self.cx.plan.is_ours(to) {
            self.cx.link.send_icmp(to, from, Icmpv4Message::EchoReply, 0, &request[4..]);
        } else {
            // Sending ICMP takes privileges. Silence would look like a network that is down.
            self.cx.link.send_unreachable(Icmpv4DstUnreachable::CommProhibited, packet);
        }
    }
}
