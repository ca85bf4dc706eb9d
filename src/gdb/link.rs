//! Waiting for the client and for the machine at once, and the acknowledgement of packets.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::io::Errno;

use super::packet::{self, Deframer, Incoming};
use crate::chardev::Connection;
use crate::machine::{Control, Event, Subscription};

/// gdb sends packets in bursts. To sleep between them would take longer than to answer them.
const EAGERNESS: Duration = Duration::from_micros(500);

/// Rings when the machine pauses, resets or ends.
pub struct Bell {
    counter: Arc<OwnedFd>,
    _subscription: Subscription,
}

impl Bell {
    pub fn new(control: &Control) -> io::Result<Self> {
        let counter = Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?);
        let ringer = counter.clone();
        let _subscription = control.subscribe(move |event| {
            if event != Event::Resumed {
                // An event counter refuses a write only when it would overflow.
                let _ = rustix::io::write(&ringer, &1_u64.to_ne_bytes());
            }
        });
        Ok(Self { counter, _subscription })
    }

    /// Waits for a ring, unless there was one since the last wait.
    pub fn wait(&self) {
        let _ = rustix::io::read(&self.counter, &mut [0; 8]);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    None,
    /// Keep the host's core for a moment, since no hart needs it.
    Eager,
    Asleep,
}

pub enum Input {
    Packet(Vec<u8>),
    Interrupt,
    /// The bell has rung, or patience has run out.
    Machine,
    Closed,
}

pub struct Link<'a> {
    connection: Connection,
    bell: &'a Bell,
    deframer: Deframer,
    received: VecDeque<Incoming>,
    pub acknowledges: bool,
    /// What goes out at the next wait.
    outgoing: Vec<u8>,
    last_reply: Vec<u8>,
}

impl<'a> Link<'a> {
    pub fn new(connection: Connection, bell: &'a Bell) -> Self {
        let (deframer, received, outgoing, last_reply) = Default::default();
        Self { connection, bell, deframer, received, acknowledges: true, outgoing, last_reply }
    }

    pub fn send(&mut self, body: &[u8]) {
        self.last_reply = packet::frame(body);
        self.outgoing.extend(&self.last_reply);
    }

    pub fn flush(&mut self) {
        if let Some(sink) = self.connection.sink.as_ref().filter(|_| !self.outgoing.is_empty()) {
            // A client that has gone shows at the next read.
            let _ = sink.write(&self.outgoing);
        }
        self.outgoing.clear();
    }

    pub fn receive(&mut self, patience: Patience) -> Input {
        loop {
            self.flush();
            match self.received.pop_front() {
                Some(Incoming::Packet(body)) => {
                    self.outgoing.extend(self.acknowledges.then_some(b'+'));
                    return Input::Packet(body);
                }
                Some(Incoming::Interrupt) => return Input::Interrupt,
                Some(Incoming::Garbled) if self.acknowledges => self.outgoing.push(b'-'),
                Some(Incoming::Garbled) => self.send(b"E16"),
                Some(Incoming::Nack) if self.acknowledges => self.outgoing.extend(&self.last_reply),
                Some(Incoming::Nack) => {}
                None => {
                    if let Some(input) = self.fill(patience) {
                        return input;
                    }
                }
            }
        }
    }

    /// Reads from the client, unless something else happens first.
    fn fill(&mut self, patience: Patience) -> Option<Input> {
        let Some(source) = &self.connection.source else { return Some(Input::Closed) };
        let mut ready = [PollFd::new(&self.bell.counter, PollFlags::IN), PollFd::new(source, PollFlags::IN)];
        let (start, at_once) = (Instant::now(), Timespec::default());
        loop {
            let may_sleep = patience == Patience::Asleep || start.elapsed() > EAGERNESS;
            match poll(&mut ready, (!may_sleep || patience == Patience::None).then_some(&at_once)) {
                Ok(0) if patience == Patience::None => return Some(Input::Machine),
                Ok(0) | Err(Errno::INTR) => std::thread::yield_now(),
                Ok(_) => break,
                Err(_) => return Some(Input::Closed),
            }
        }
        if !ready[0].revents().is_empty() {
            self.bell.wait();
            return Some(Input::Machine);
        }
        let mut bytes = [0; 8192];
        match rustix::io::read(source, &mut bytes) {
            Ok(len @ 1..) => self.received.extend(bytes[..len].iter().filter_map(|&byte| self.deframer.push(byte))),
            Err(Errno::AGAIN | Errno::INTR) => {}
            _ => return Some(Input::Closed),
        }
        None
    }
}
