//! One character device: its output, the queues of its front ends, and the thread that meets peers and reads from them.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::{Condvar, Mutex};
use rustix::io::Errno;

use super::endpoint::{Connection, NextPeer, Stop};
use super::input::{CHUNK, Event, InputQueue, READ_AHEAD};
use super::mux::Action;
use super::output::{Output, QUIT_CHECK};
use super::sink::Sink;
use super::{Input, Mux, Role, telnet};
use crate::host::{self, quit, terminal};

const NO_COMMIT: &str =
    "\r\nhartwell: this key does nothing here; to keep what was written under -snapshot, use the monitor's savevm\r\n";

pub struct Line {
    pub output: Arc<Output>,
    mux: Option<Mux>,
    /// In the order that the escape key visits them. The last has the input.
    queues: Mutex<Vec<(Role, Arc<InputQueue>)>>,
    has_peer: AtomicBool,
    has_had_peer: Mutex<bool>,
    on_peer: Condvar,
    stop: Stop,
}

impl Line {
    pub fn new(mux: Option<Mux>) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            output: Arc::default(),
            mux,
            queues: Mutex::default(),
            has_peer: AtomicBool::new(false),
            has_had_peer: Mutex::new(false),
            on_peer: Condvar::new(),
            stop: Stop::new()?,
        }))
    }

    pub fn add_queue(&self, role: Role) -> Arc<InputQueue> {
        let (queue, mut queues) = (Arc::new(InputQueue::new()), self.queues.lock());
        queues.push((role, queue.clone()));
        queues.sort_by_key(|(role, _)| *role);
        queue
    }

    pub fn is_used(&self) -> bool {
        !self.queues.lock().is_empty()
    }

    pub fn has_peer(&self) -> bool {
        self.has_peer.load(SeqCst)
    }

    /// Returns when a peer has come, or the user has asked to quit.
    pub fn wait_for_peer(&self) {
        let mut has_had_peer = self.has_had_peer.lock();
        while !*has_had_peer && !quit::is_overdue() {
            self.on_peer.wait_for(&mut has_had_peer, QUIT_CHECK);
        }
    }

    /// Starts to read. A terminal that `is_ours` is read only from the foreground.
    pub fn start(self: &Arc<Self>, first: Option<Connection>, mut next: Option<NextPeer>, is_ours: bool) {
        let Connection { mut source, sink } = first.unwrap_or_default();
        self.output.set_peer(sink);
        if source.is_some() || next.is_none() {
            self.greet();
        }
        if source.is_none() && next.is_none() {
            return;
        }
        let line = self.clone();
        host::spawn_or_exit("console input", move || {
            loop {
                if let Some(source) = source {
                    line.read(&source, is_ours);
                    if next.is_some() {
                        line.part();
                    }
                }
                let Some(peer) = line.stop.sleep(Default::default()).and_then(|()| next.as_mut()?(&line.stop)) else {
                    return;
                };
                source = peer.source;
                line.output.set_peer(peer.sink);
                line.greet();
            }
        });
    }

    pub fn close(&self) {
        self.output.drain();
        self.output.close();
        self.stop.raise();
        self.queues.lock().iter().for_each(|(_, queue)| queue.close());
    }

    fn greet(&self) {
        self.has_peer.store(true, SeqCst);
        self.announce(Event::Opened);
        self.announce_focus();
        *self.has_had_peer.lock() = true;
        self.on_peer.notify_all();
    }

    /// The peer may have closed only its own direction, and wait for the answers to what it sent.
    fn part(&self) {
        self.has_peer.store(false, SeqCst);
        self.announce(Event::Closed);
        let queues = self.queues.lock().clone();
        queues.iter().filter(|(role, _)| *role == Role::Monitor).for_each(|(_, queue)| queue.wait_below(1));
        self.output.drain();
        if !matches!(self.output.peer(), Some(Sink::Pty(_))) {
            self.output.set_peer(None);
        }
    }

    fn announce(&self, event: Event) {
        self.queues.lock().iter().for_each(|(role, queue)| queue.push((*role == Role::Monitor).then_some(event)));
    }

    fn announce_focus(&self) {
        if let Some((Role::Monitor, queue)) = self.queues.lock().last() {
            queue.push([Event::Focused]);
        }
    }

    fn focus(&self) -> Option<Arc<InputQueue>> {
        self.queues.lock().last().map(|(_, queue)| queue.clone())
    }

    /// Returns at the end of the input, or when the device is closed.
    fn read(&self, source: &OwnedFd, is_our_terminal: bool) {
        let sink = self.output.peer();
        let mut telnet = matches!(sink, Some(Sink::Telnet(_))).then(telnet::Decoder::default);
        let (mut chunk, mut escaped) = ([0; CHUNK], false);
        loop {
            self.focus().inspect(|queue| queue.wait_below(READ_AHEAD));
            let Some(()) = self.stop.readable(source) else { return };
            if is_our_terminal {
                terminal::wait_for_foreground();
            }
            let len = match rustix::io::read(source, &mut chunk) {
                Ok(len @ 1..) => len,
                Err(Errno::AGAIN | Errno::INTR) => continue,
                // Neither an empty datagram nor the report of a lost one is an end.
                _ if matches!(sink, Some(Sink::Datagrams(_))) => continue,
                _ => return,
            };
            let decode = |&byte| telnet.as_mut().map_or(Some(Input::Byte(byte)), |telnet| telnet.decode(byte));
            self.deliver(chunk[..len].iter().filter_map(decode), &mut escaped);
        }
    }

    fn deliver(&self, inputs: impl Iterator<Item = Input>, escaped: &mut bool) {
        let send = |events: Vec<Event>| self.focus().inspect(|queue| queue.push(events));
        let Some(mux) = &self.mux else { return drop(send(inputs.map(Event::Input).collect())) };
        let mut events = Vec::new();
        for action in inputs.filter_map(|input| mux.press(escaped, input)) {
            match action {
                Action::Send(input) => events.push(Event::Input(input)),
                Action::Help => self.output.offer(&mux.help()),
                Action::Commit => self.output.offer(NO_COMMIT),
                Action::Timestamps => self.output.toggle_timestamps(),
                Action::Switch if send(std::mem::take(&mut events)).is_some() => {
                    self.queues.lock().rotate_left(1);
                    self.announce_focus();
                }
                Action::Switch => {}
                Action::Quit => {
                    self.output.offer("hartwell: terminated\r\n");
                    quit::announce();
                    (mux.quit)();
                }
            }
        }
        send(events);
    }
}
