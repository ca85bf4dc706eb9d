//! All TCP connections: opening them from either side, finding them, and bounding their number and memory.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, SocketAddrV4};
use std::time::{Duration, Instant};

use mio::Token;
use mio::event::Event;
use mio::net::{TcpListener, TcpStream};
use smoltcp::wire::{ETHERNET_HEADER_LEN, TcpPacket};

use super::connection::{Connection, Phase, reset_on_close};
use super::engine::{Engine, Socket};
use super::plan::Ends;
use super::reactor::Kind;
use super::stack::Context;
use crate::host::descriptor::allowance;
use crate::net::Offload;

const MAX_CONNECTIONS: usize = 2048;
/// So many connections at a time have windows of 256 KiB. The rest have 64 KiB.
const MAX_WIDE: usize = 64;
const WIDE_SHIFT: u32 = 2;
/// How long a listener rests when the host is out of descriptors or memory.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// The least time from one of a connection's timers to the next.
const MIN_TIMER: Duration = Duration::from_millis(10);

pub struct Tcp {
    pub engine: Engine,
    /// The most connections.
    pub limit: usize,
    connections: HashMap<Token, Connection>,
    /// The connections that the guest still takes part in.
    by_ends: HashMap<Ends, Token>,
    listeners: HashMap<Token, (TcpListener, SocketAddrV4)>,
    /// Wide sockets to use again, which spares a new connection the clearing of their buffers.
    spare: Vec<Socket>,
    wide_count: usize,
}

impl Tcp {
    pub fn new() -> Self {
        let (connections, by_ends, listeners) = Default::default();
        let limit = allowance(MAX_CONNECTIONS, 4);
        Self { engine: Engine::new(), limit, connections, by_ends, listeners, spare: Vec::new(), wide_count: 0 }
    }

    /// Forwards a host port to the guest, and returns the port that it got.
    pub fn listen(&mut self, host: SocketAddr, guest: SocketAddrV4, cx: &mut Context) -> io::Result<(Token, u16)> {
        let mut listener = TcpListener::bind(host)?;
        let port = listener.local_addr()?.port();
        let token = cx.reactor.register(Kind::TcpListener, &mut listener)?;
        self.listeners.insert(token, (listener, guest));
        Ok((token, port))
    }

    pub fn stop_listening(&mut self, token: Token) {
        self.listeners.remove(&token);
    }

    /// Takes the clients that wait at a forwarded port.
    pub fn accept(&mut self, token: Token, cx: &mut Context) {
        while let Some((listener, guest)) = self.listeners.get(&token) {
            match listener.accept() {
                Ok((stream, client)) => {
                    let mut ends = Ends { guest: *guest, remote: cx.plan.disguise(client) };
                    // Clients at different addresses can look the same to the guest.
                    while self.by_ends.contains_key(&ends) {
                        ends.remote.set_port(ends.remote.port().checked_add(1).unwrap_or(1024));
                    }
                    if self.has_room() {
                        self.open(ends, stream, None, cx);
                    } else {
                        reset_on_close(&stream);
                    }
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                // The host reports a waiting client only once.
                Err(_) => return cx.reactor.arm(token, Instant::now() + ACCEPT_PAUSE),
            }
        }
    }

    /// Takes a segment from the guest. `packet` is the IP packet around it.
    pub fn send(&mut self, ends: Ends, packet: &[u8], segment: &TcpPacket<&[u8]>, cx: &mut Context) {
        let opens = segment.syn() && !(segment.ack() || segment.rst() || segment.fin());
        let ingest = |connection: &mut Connection, engine: &mut Engine, cx: &mut Context| {
            connection.ingest(packet, segment, engine, &mut cx.link);
        };
        if let Some(&token) = self.by_ends.get(&ends) {
            self.update(token, cx, ingest);
            // A SYN can end the old connection, and then goes on to open the new one.
            if !opens || self.by_ends.contains_key(&ends) {
                return;
            }
        }
        let host = (opens && self.has_room()).then(|| cx.plan.route(ends.remote)).flatten();
        let stream = host.and_then(|host| TcpStream::connect(host).ok());
        match stream.and_then(|stream| self.open(ends, stream, Some(packet), cx)) {
            // On loopback `connect` has finished already, and the guest gets its answer without waiting for an event.
            Some(token) => self.update(token, cx, ingest),
            None => _ = self.engine.ingest(None, packet, &mut cx.link),
        }
    }

    pub fn on_event(&mut self, event: &Event, cx: &mut Context) {
        self.update(event.token(), cx, |connection, engine, cx| connection.on_event(event, engine, &mut cx.link));
    }

    pub fn on_timer(&mut self, token: Token, now: Instant, cx: &mut Context) {
        self.update(token, cx, |connection, _, cx| connection.on_timer(now, &mut cx.link));
    }

    /// Writes a connection's next frame for the guest, and returns its length.
    pub fn receive(&mut self, token: Token, frame: &mut [u8], cx: &mut Context) -> Option<(usize, Offload)> {
        let (header, buffer) = frame.split_at_mut(ETHERNET_HEADER_LEN);
        let connection = self.connections.get_mut(&token)?;
        let packet = connection.emit(buffer, &mut self.engine);
        if packet.is_some() {
            cx.reactor.mark_ready(token);
        } else if connection.phase == Phase::Open
            && let Some(due) = self.engine.next_emission(&connection.socket)
        {
            cx.reactor.arm(token, due.max(Instant::now() + MIN_TIMER));
        }
        self.settle(token, cx);
        let (len, offload) = packet?;
        header.copy_from_slice(&cx.link.header_for(&buffer[..len])?);
        Some((ETHERNET_HEADER_LEN + len, offload))
    }

    fn has_room(&self) -> bool {
        self.connections.len() < self.limit
    }

    fn open(&mut self, ends: Ends, mut stream: TcpStream, syn: Option<&[u8]>, cx: &mut Context) -> Option<Token> {
        let token = cx.reactor.register(Kind::TcpConnection, &mut stream).ok()?;
        let mut socket = self.spare.pop().unwrap_or_else(|| {
            let wide = self.wide_count < MAX_WIDE;
            self.wide_count += usize::from(wide);
            Socket::new(if wide { WIDE_SHIFT } else { 0 })
        });
        if syn.is_none() {
            self.engine.connect(&mut socket, ends);
        }
        self.connections.insert(token, Connection::new(ends, socket, stream, syn));
        self.by_ends.insert(ends, token);
        self.update(token, cx, |_, _, _| ());
        Some(token)
    }

    /// Changes a connection, which may give it something for the guest, or end it.
    fn update(
        &mut self,
        token: Token,
        cx: &mut Context,
        change: impl FnOnce(&mut Connection, &mut Engine, &mut Context),
    ) {
        if let Some(connection) = self.connections.get_mut(&token) {
            change(connection, &mut self.engine, cx);
            cx.reactor.mark_ready(token);
            self.settle(token, cx);
        }
    }

    fn settle(&mut self, token: Token, cx: &mut Context) {
        let Some(connection) = self.connections.get_mut(&token) else { return };
        if matches!(connection.phase, Phase::Connecting | Phase::Open) {
            return connection.handshake_timer().map_or((), |due| cx.reactor.arm(token, due));
        }
        if self.by_ends.get(&connection.ends) == Some(&token) {
            self.by_ends.remove(&connection.ends);
        }
        if connection.phase == Phase::Finished
            && let Some(Connection { mut socket, .. }) = self.connections.remove(&token)
        {
            cx.reactor.forget(token);
            if socket.get().recv_capacity() > u16::MAX.into() {
                socket.clear();
                self.spare.push(socket);
            }
        }
    }
}
