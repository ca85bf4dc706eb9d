//! What a device or a monitor holds of a character device.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use super::input::{CHUNK, Event, InputQueue};
use super::line::Line;
use super::{CharBackend, Input};
use crate::host::Waker;
use crate::host::timer::Timer;

/// What a front end is. Of those that share a device, the last in this order has the input at first, as in QEMU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// It has a session with each peer, and must take every [`Event`].
    Monitor,
    Semihosting,
    Uart,
    Port,
}

pub struct Frontend {
    line: Arc<Line>,
    queue: Arc<InputQueue>,
    /// A device takes its input a chunk at a time, so that a byte costs no lock.
    taken: VecDeque<Event>,
}

impl Frontend {
    pub(super) fn new(line: Arc<Line>, role: Role) -> Self {
        Self { queue: line.add_queue(role), line, taken: VecDeque::new() }
    }

    /// Takes the next event, without waiting.
    pub fn event(&mut self) -> Option<Event> {
        self.next(1)
    }

    fn next(&mut self, chunk: usize) -> Option<Event> {
        if self.taken.is_empty() {
            self.queue.take(chunk, &mut self.taken);
        }
        self.taken.pop_front()
    }
}

impl CharBackend for Frontend {
    fn connect(&mut self, waker: Waker) {
        // The waker may wait for a device whose hart waits for the output. Neither of our threads may get stuck behind
        // it: one must go on writing, and the other must see the keys that quit. So a third makes the call.
        let relay = Arc::new(Timer::new(Arc::default(), waker));
        let wake: Waker = Arc::new(move || relay.set(0));
        self.line.output.on_room(wake.clone());
        self.queue.waker.get_or_init(|| wake);
    }

    fn read(&mut self) -> Option<Input> {
        loop {
            if let Event::Input(input) = self.next(CHUNK)? {
                return Some(input);
            }
        }
    }

    fn write(&mut self, bytes: &[u8]) -> bool {
        self.line.output.write(bytes)
    }

    fn has_room(&self) -> bool {
        self.line.output.has_room()
    }

    fn has_peer(&self) -> bool {
        self.line.has_peer()
    }

    fn flush(&mut self) -> io::Result<()> {
        self.line.output.flush()
    }
}

impl Drop for Frontend {
    fn drop(&mut self) {
        self.queue.close();
    }
}
