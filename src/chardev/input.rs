//! Input on its way to one front end. A thread reads ahead of the guest, so that an escape key is seen even when the
//! guest reads nothing.

use std::collections::VecDeque;
use std::sync::OnceLock;

use parking_lot::{Condvar, Mutex};

use super::Input;
use crate::host::Waker;

/// How far the thread reads ahead. The rest waits in the host's pipe or terminal.
pub const READ_AHEAD: usize = 4 << 20;
pub const CHUNK: usize = 16 << 10;

/// Input, and for a monitor also what happens between the bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Input(Input),
    /// A peer has come.
    Opened,
    /// The peer has sent all that it will. It gets the output written before this is taken.
    Closed,
    /// From now on the input goes to this front end.
    Focused,
}

pub struct InputQueue {
    /// `None` once the queue is closed.
    waiting: Mutex<Option<VecDeque<Event>>>,
    taken: Condvar,
    /// It must not block.
    pub waker: OnceLock<Waker>,
}

impl InputQueue {
    pub fn new() -> Self {
        Self { waiting: Mutex::new(Some(VecDeque::new())), taken: Condvar::new(), waker: OnceLock::new() }
    }

    /// Moves up to `limit` events to `into`.
    pub fn take(&self, limit: usize, into: &mut VecDeque<Event>) {
        if let Some(waiting) = self.waiting.lock().as_mut().filter(|waiting| !waiting.is_empty()) {
            into.extend(waiting.drain(..limit.min(waiting.len())));
            self.taken.notify_one();
        }
    }

    pub fn push(&self, events: impl IntoIterator<Item = Event>) {
        if let Some(waiting) = self.waiting.lock().as_mut() {
            waiting.extend(events);
        }
        self.wake();
    }

    pub fn wake(&self) {
        self.waker.get().inspect(|wake| wake());
    }

    /// Waits until the queue has fewer events than this, or is closed.
    pub fn wait_below(&self, len: usize) {
        self.taken.wait_while(&mut self.waiting.lock(), |waiting| waiting.as_ref().is_some_and(|w| w.len() >= len));
    }

    pub fn close(&self) {
        *self.waiting.lock() = None;
        self.taken.notify_one();
    }
}
