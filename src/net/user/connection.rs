//! One TCP connection: a smoltcp socket towards the guest, spliced to a host socket.
//!
//! Each side is read only as far as the other has room, so both get back-pressure. The end of a stream is passed on
//! after its last byte, and a reset as a reset.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::time::{Duration, Instant};

use mio::event::Event;
use mio::net::TcpStream;
use smoltcp::socket::tcp::{RecvError, State};
use smoltcp::wire::{IPV4_HEADER_LEN, TcpPacket, TcpSeqNumber};

use super::engine::{Engine, Socket};
use super::link::Link;
use super::plan::Ends;
use crate::net::Offload;

/// How long a connection may take to open. It covers a guest's boot.
const HANDSHAKE_TIME: Duration = Duration::from_secs(120);
/// How often a silent guest is called again. TCP's back-off would keep a client waiting long after the guest is up.
const CALL_INTERVAL: Duration = Duration::from_secs(1);
/// smoltcp panics on sequence numbers half the number space from its own. No window reaches further than this.
const MAX_DISTANCE: u32 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The guest's SYN waits for the host's `connect`, so that a refusal can be a refusal.
    Connecting,
    /// The guest's side is at work, from its handshake on.
    Open,
    /// The guest's side has closed, and the host has yet to take the last bytes.
    Draining,
    Finished,
}

pub struct Connection {
    pub ends: Ends,
    pub phase: Phase,
    pub socket: Socket,
    stream: TcpStream,
    /// The SYN that opens the connection, whether the guest's or ours, as an IP packet.
    syn: Vec<u8>,
    handshake_deadline: Instant,
    next_call: Instant,
    has_called_early: bool,
    /// The guest's initial sequence number, and a recent one.
    guest_numbers: Option<(TcpSeqNumber, TcpSeqNumber)>,
    readable: bool,
    writable: bool,
    host_ended: bool,
    host_failed: bool,
    guest_ended: bool,
    /// The socket holds bytes that it has not sent once.
    has_unsent: bool,
}

impl Connection {
    /// With the guest's `syn`, `stream` is connecting. Without, a client has called and `socket` is connecting.
    pub fn new(ends: Ends, socket: Socket, stream: TcpStream, syn: Option<&[u8]>) -> Self {
        let _ = stream.set_nodelay(true);
        let now = Instant::now();
        Self {
            ends,
            phase: if syn.is_some() { Phase::Connecting } else { Phase::Open },
            socket,
            stream,
            syn: syn.unwrap_or_default().to_vec(),
            handshake_deadline: now + HANDSHAKE_TIME,
            next_call: now + CALL_INTERVAL,
            has_called_early: false,
            guest_numbers: None,
            readable: false,
            writable: true,
            host_ended: false,
            host_failed: false,
            guest_ended: false,
            has_unsent: false,
        }
    }

    fn state(&mut self) -> State {
        self.socket.get().state()
    }

    /// Takes a segment from the guest. `packet` is the IP packet around it.
    pub fn ingest(&mut self, packet: &[u8], segment: &TcpPacket<&[u8]>, engine: &mut Engine, link: &mut Link) {
        let (number, calling) = (segment.seq_number(), self.state() == State::SynSent);
        // smoltcp would take an answer to a SYN that it has yet to send, and then panic on the window it never offered.
        if calling && self.syn.is_empty() {
            return;
        }
        if segment.syn() && !segment.ack() {
            match self.guest_numbers {
                _ if calling => return,
                // The guest has forgotten this connection, as after a reboot, and opens another between the same ports.
                Some((initial, _)) if initial != number => return self.abandon(),
                Some(_) => return,
                None => self.guest_numbers = Some((number, number)),
            }
        } else if segment.syn() && calling {
            self.guest_numbers = Some((number, number));
        }
        if self.phase == Phase::Connecting {
            return if segment.rst() { self.reset_host() } else { self.advance(engine, link) };
        }
        if self.guest_numbers.is_some_and(|(_, recent)| number.0.wrapping_sub(recent.0).unsigned_abs() > MAX_DISTANCE) {
            return;
        }
        let answered = engine.ingest(Some(&mut self.socket), packet, link);
        if calling && answered && !self.has_called_early {
            // The guest had an old connection between these ports in TIME-WAIT. Our reset has just ended that.
            (self.next_call, self.has_called_early) = (Instant::now(), true);
        }
        self.advance(engine, link);
        if segment.rst() && matches!(self.state(), State::Closed | State::Listen) {
            self.reset_host();
        }
    }

    pub fn on_event(&mut self, event: &Event, engine: &mut Engine, link: &mut Link) {
        self.readable |= event.is_readable() || event.is_read_closed() || event.is_error();
        self.writable |= event.is_writable() || event.is_error();
        self.host_failed |= event.is_error();
        self.advance(engine, link);
    }

    pub fn on_timer(&mut self, now: Instant, link: &mut Link) {
        if self.handshake_timer().is_some() && now >= self.handshake_deadline {
            self.reset_host();
        } else if self.state() == State::SynSent && !self.syn.is_empty() && now >= self.next_call {
            link.send_packet(&self.syn);
            self.next_call = now + CALL_INTERVAL;
        }
    }

    /// When `on_timer` is due, whether or not the guest takes frames.
    pub fn handshake_timer(&mut self) -> Option<Instant> {
        match self.state() {
            State::SynSent if !self.syn.is_empty() => Some(self.next_call),
            State::SynSent | State::SynReceived => Some(self.handshake_deadline),
            _ => None,
        }
    }

    /// Writes the next IP packet for the guest.
    pub fn emit(&mut self, buffer: &mut [u8], engine: &mut Engine) -> Option<(usize, Offload)> {
        if self.phase != Phase::Open {
            return None;
        }
        let mut packet = engine.emit(&mut self.socket, buffer);
        if packet.is_none() && self.host_failed {
            // What came before the host's reset has gone out, as far as the guest's window allows.
            if self.state() != State::TimeWait {
                self.socket.get().abort();
            }
            packet = engine.emit(&mut self.socket, buffer);
            self.reset_host();
        }
        let Some((len, _)) = packet else {
            // smoltcp would discard what the host has not taken when TIME-WAIT ends, so it is not asked again.
            if self.phase == Phase::Open && matches!(self.state(), State::TimeWait | State::Closed) {
                self.abandon();
            }
            return None;
        };
        let segment = TcpPacket::new_unchecked(&buffer[IPV4_HEADER_LEN..len]);
        match &mut self.guest_numbers {
            Some((_, recent)) if segment.ack() => *recent = segment.ack_number(),
            _ if segment.syn() => (self.syn, self.next_call) = (buffer[..len].to_vec(), Instant::now() + CALL_INTERVAL),
            _ => {}
        }
        // smoltcp pushes exactly when it sends the last byte that it has.
        self.has_unsent &= !segment.psh();
        self.pass_on_host_end();
        packet
    }

    /// Does all that the host's socket allows now.
    fn advance(&mut self, engine: &mut Engine, link: &mut Link) {
        if self.phase == Phase::Connecting {
            let connected = self.stream.peer_addr().is_ok() && self.socket.get().listen(self.ends.remote).is_ok();
            if !connected && !self.host_failed {
                return;
            }
            engine.ingest(Some(&mut self.socket), &std::mem::take(&mut self.syn), link);
            self.phase = if self.state() == State::SynReceived { Phase::Open } else { Phase::Finished };
        }
        self.write_to_host();
        self.read_from_host();
        self.pass_on_host_end();
        if self.phase == Phase::Draining && (self.guest_ended || self.host_failed) {
            self.phase = Phase::Finished;
        }
    }

    fn write_to_host(&mut self) {
        let socket = self.socket.get();
        while self.writable && !self.host_failed && socket.can_recv() {
            let Ok(result) = socket.recv(|bytes| progress(self.stream.write(bytes))) else { break };
            match result.map_err(|error| error.kind()) {
                Ok(_) | Err(ErrorKind::Interrupted) => {}
                Err(ErrorKind::WouldBlock) => self.writable = false,
                Err(_) => self.host_failed = true,
            }
        }
        if !self.guest_ended && socket.peek(0) == Err(RecvError::Finished) {
            self.guest_ended = true;
            let _ = self.stream.shutdown(Shutdown::Write);
        }
    }

    fn read_from_host(&mut self) {
        let socket = self.socket.get();
        while self.readable && !self.host_ended && socket.can_send() {
            let Ok(result) = socket.send(|room| progress(self.stream.read(room))) else { break };
            match result.map_err(|error| error.kind()) {
                Ok(0) => self.host_ended = true,
                Ok(_) => self.has_unsent = true,
                Err(ErrorKind::Interrupted) => {}
                Err(ErrorKind::WouldBlock) => self.readable = false,
                Err(_) => (self.host_ended, self.host_failed) = (true, true),
            }
        }
    }

    fn pass_on_host_end(&mut self) {
        let socket = self.socket.get();
        // In LAST-ACK smoltcp ignores window updates, so it must not get there with bytes still to send.
        let would_stall = socket.state() == State::CloseWait && self.has_unsent && socket.send_queue() > 0;
        if self.host_ended && !self.host_failed && socket.may_send() && !would_stall {
            socket.close();
        }
    }

    /// The guest will say no more on this connection.
    fn abandon(&mut self) {
        if self.phase != Phase::Open || self.host_failed || !matches!(self.state(), State::TimeWait | State::Closed) {
            self.reset_host();
        } else {
            self.phase = if self.guest_ended { Phase::Finished } else { Phase::Draining };
        }
    }

    fn reset_host(&mut self) {
        reset_on_close(&self.stream);
        self.phase = Phase::Finished;
    }
}

pub fn reset_on_close(stream: &TcpStream) {
    let _ = rustix::net::sockopt::set_socket_linger(stream, Some(Duration::ZERO));
}

/// The result of a read or write, in the form that smoltcp's buffers want.
fn progress(result: io::Result<usize>) -> (usize, io::Result<usize>) {
    (*result.as_ref().unwrap_or(&0), result)
}
