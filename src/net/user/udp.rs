//! UDP flows between the guest and host sockets.
//!
//! A flow that the guest starts has a socket of its own, which hears only from the peer that the guest named.
//! Datagrams wait in the host's sockets until the guest has room for them.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4};
use std::time::{Duration, Instant};

use mio::Token;
use mio::net::UdpSocket;
use smoltcp::wire::Icmpv4DstUnreachable;

use super::link::quote;
use super::plan::{DNS_PORT, Ends};
use super::reactor::Kind;
use super::stack::Context;
use super::tftp::TFTP_PORT;
use crate::host::descriptor::allowance;

const MAX_FLOWS: usize = 512;
/// How long a flow lasts after its last datagram.
pub const LIFETIME: Duration = Duration::from_secs(240);
/// Resolvers use a new port for each query.
pub const DNS_LIFETIME: Duration = Duration::from_secs(30);

struct Flow {
    ends: Ends,
    peer: SocketAddr,
    via: Via,
    expiry: Instant,
}

enum Via {
    /// With the start of the guest's first packet, to quote in errors.
    OwnSocket(UdpSocket, Vec<u8>),
    Listener(Token),
}

impl Flow {
    fn renew(&mut self) {
        self.expiry = Instant::now() + if self.ends.remote.port() == DNS_PORT { DNS_LIFETIME } else { LIFETIME };
    }
}

/// Whether the peer goes on from another port than the one that it was called at, as a TFTP server does.
fn changes_port(ends: Ends) -> bool {
    ends.remote.port() == TFTP_PORT
}

pub struct Udp {
    /// One flow more than this pushes out the one that is nearest to its end.
    pub limit: usize,
    flows: HashMap<Token, Flow>,
    by_ends: HashMap<Ends, Token>,
    listeners: HashMap<Token, (UdpSocket, SocketAddrV4)>,
}

impl Udp {
    pub fn new() -> Self {
        let (flows, by_ends, listeners) = Default::default();
        Self { limit: allowance(MAX_FLOWS, 16), flows, by_ends, listeners }
    }

    /// Forwards a host port to the guest, and returns the port that it got.
    pub fn listen(&mut self, host: SocketAddr, guest: SocketAddrV4, cx: &mut Context) -> io::Result<(Token, u16)> {
        let mut socket = UdpSocket::bind(host)?;
        let port = socket.local_addr()?.port();
        let token = cx.reactor.register(Kind::UdpListener, &mut socket)?;
        self.listeners.insert(token, (socket, guest));
        Ok((token, port))
    }

    pub fn stop_listening(&mut self, token: Token, cx: &mut Context) {
        self.listeners.remove(&token);
        let is_client = |flow: &Flow| matches!(flow.via, Via::Listener(listener) if listener == token);
        let clients: Vec<Token> = self.flows.iter().filter(|(_, flow)| is_client(flow)).map(|flow| *flow.0).collect();
        clients.into_iter().for_each(|client| self.close(client, cx));
    }

    /// Takes a datagram from the guest. `packet` is the IP packet around it.
    pub fn send(&mut self, ends: Ends, packet: &[u8], payload: &[u8], cx: &mut Context) {
        let transfer = Ends { remote: SocketAddrV4::new(*ends.remote.ip(), TFTP_PORT), ..ends };
        // A client of a forwarded port hears only at the port that it spoke from, even if that is TFTP's.
        let is_guests = |token: &&Token| matches!(self.flows[*token].via, Via::OwnSocket(..));
        let token = match self.by_ends.get(&ends).or_else(|| self.by_ends.get(&transfer).filter(is_guests)) {
            Some(&token) => token,
            None => match cx.plan.route(ends.remote).map(|peer| self.open(ends, peer, packet, cx)) {
                Some(Ok(token)) => token,
                Some(Err(_)) => return cx.link.send_unreachable(Icmpv4DstUnreachable::NetUnreachable, packet),
                None => return cx.link.send_unreachable(Icmpv4DstUnreachable::PortUnreachable, packet),
            },
        };
        let Some(flow) = self.flows.get_mut(&token) else { return };
        flow.renew();
        let peer = if flow.ends == ends { flow.peer } else { SocketAddr::new(flow.peer.ip(), ends.remote.port()) };
        let sent = match &flow.via {
            Via::OwnSocket(socket, _) if changes_port(flow.ends) => socket.send_to(payload, peer),
            Via::OwnSocket(socket, _) => socket.send(payload),
            Via::Listener(listener) => self.listeners[listener].0.send_to(payload, peer),
        };
        // Any other failure is a lost datagram, which UDP allows.
        if sent.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused) {
            cx.link.send_unreachable(Icmpv4DstUnreachable::PortUnreachable, packet);
        }
    }

    /// Passes one datagram from a flow's own socket to the link.
    pub fn receive(&mut self, token: Token, scratch: &mut [u8], cx: &mut Context) {
        let Some(flow) = self.flows.get_mut(&token) else { return };
        let Via::OwnSocket(socket, first_packet) = &flow.via else { return };
        match socket.recv_from(scratch).map_err(|error| error.kind()) {
            Ok((len, sender)) if sender.ip() == flow.peer.ip() => {
                let port = if sender.port() == flow.peer.port() { flow.ends.remote.port() } else { sender.port() };
                cx.link.send_udp(SocketAddrV4::new(*flow.ends.remote.ip(), port), flow.ends.guest, &scratch[..len]);
                flow.renew();
            }
            Ok(_) => {}
            Err(ErrorKind::ConnectionRefused) => {
                cx.link.send_unreachable(Icmpv4DstUnreachable::PortUnreachable, first_packet);
            }
            Err(ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable) => {
                cx.link.send_unreachable(Icmpv4DstUnreachable::HostUnreachable, first_packet);
            }
            Err(_) => return,
        }
        cx.reactor.mark_ready(token);
    }

    /// Passes one datagram from a forwarded port to the link, and opens the way back.
    pub fn receive_forwarded(&mut self, listener: Token, scratch: &mut [u8], cx: &mut Context) {
        let Some((socket, guest)) = self.listeners.get(&listener) else { return };
        let Ok((len, peer)) = socket.recv_from(scratch) else { return };
        let ends = Ends { guest: *guest, remote: cx.plan.disguise(peer) };
        match self.by_ends.get(&ends).and_then(|token| self.flows.get_mut(token)) {
            Some(flow) => {
                // The guest's answers go the way of the latest datagram, unless they get there by a socket already.
                if matches!(flow.via, Via::Listener(_)) {
                    (flow.peer, flow.via) = (peer, Via::Listener(listener));
                }
                flow.renew();
            }
            None => {
                let token = cx.reactor.token(Kind::UdpFlow);
                self.insert(token, ends, peer, Via::Listener(listener), cx);
            }
        }
        cx.link.send_udp(ends.remote, ends.guest, &scratch[..len]);
        cx.reactor.mark_ready(listener);
    }

    pub fn on_timer(&mut self, token: Token, now: Instant, cx: &mut Context) {
        match self.flows.get(&token) {
            Some(flow) if flow.expiry > now => cx.reactor.arm(token, flow.expiry),
            _ => self.close(token, cx),
        }
    }

    #[cfg(test)]
    pub fn flow_count(&self) -> usize {
        self.flows.len()
    }

    pub fn open(&mut self, ends: Ends, peer: SocketAddr, packet: &[u8], cx: &mut Context) -> io::Result<Token> {
        let local: IpAddr = match peer.ip() {
            IpAddr::V4(address) if address.is_loopback() => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let mut socket = UdpSocket::bind((local, 0).into())?;
        if !changes_port(ends) {
            socket.connect(peer)?;
        }
        let token = cx.reactor.register(Kind::UdpFlow, &mut socket)?;
        self.insert(token, ends, peer, Via::OwnSocket(socket, quote(packet).to_vec()), cx);
        Ok(token)
    }

    fn insert(&mut self, token: Token, ends: Ends, peer: SocketAddr, via: Via, cx: &mut Context) {
        if self.flows.len() >= self.limit
            && let Some((&stalest, _)) = self.flows.iter().min_by_key(|(_, flow)| flow.expiry)
        {
            self.close(stalest, cx);
        }
        let mut flow = Flow { ends, peer, via, expiry: Instant::now() };
        flow.renew();
        cx.reactor.arm(token, flow.expiry);
        self.flows.insert(token, flow);
        self.by_ends.insert(ends, token);
    }

    fn close(&mut self, token: Token, cx: &mut Context) {
        if let Some(flow) = self.flows.remove(&token) {
            self.by_ends.remove(&flow.ends);
            cx.reactor.forget(token);
        }
    }
}
