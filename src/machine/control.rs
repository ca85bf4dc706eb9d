//! How anything, from any thread, makes the harts stop and tells the machine why.

use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};

use crate::bus::{HartLine, PowerRequest, Request};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The guest turned the machine off or reset it.
    Power(PowerRequest),
    /// The user asked the emulator to end.
    Quit,
}

/// A handle on a running machine.
#[derive(Clone)]
pub struct Control {
    sender: Sender<Event>,
    receiver: Receiver<Event>,
    lines: Arc<[Arc<HartLine>]>,
}

impl Control {
    pub(super) fn new(lines: Arc<[Arc<HartLine>]>) -> Self {
        let (sender, receiver) = crossbeam_channel::unbounded();
        Self { sender, receiver, lines }
    }

    /// Ends the run with status 0, after the disks are flushed.
    pub fn quit(&self) {
        self.send(Event::Quit);
    }

    pub(super) fn send(&self, event: Event) {
        self.sender.send(event).expect("this handle holds a receiver");
        self.lines.iter().for_each(|line| line.request(Request::Yield));
    }

    /// Whether the harts must stop. It stays true until they all have.
    pub(super) fn has_event(&self) -> bool {
        !self.receiver.is_empty()
    }

    pub(super) fn take_event(&self) -> Option<Event> {
        self.receiver.try_recv().ok()
    }
}
