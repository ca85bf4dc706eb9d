//! Input on its way from a file descriptor. A thread reads ahead of the guest, so that an escape key is seen even when
//! the guest reads nothing.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;

use parking_lot::{Condvar, Mutex};
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::io::Errno;

use super::Input;

/// How far the thread reads ahead. The rest waits in the host's pipe or terminal.
pub const READ_AHEAD: usize = 4 << 20;
pub const CHUNK: usize = 16 << 10;

pub struct InputQueue {
    source: OwnedFd,
    /// Readable once the queue is closed.
    stop: OwnedFd,
    /// `None` once the queue is closed.
    waiting: Mutex<Option<VecDeque<Input>>>,
    room: Condvar,
}

impl InputQueue {
    pub fn new(source: OwnedFd) -> io::Result<Self> {
        let stop = eventfd(0, EventfdFlags::CLOEXEC)?;
        Ok(Self { source, stop, waiting: Mutex::new(Some(VecDeque::new())), room: Condvar::new() })
    }

    pub fn pop(&self) -> Option<Input> {
        let mut waiting = self.waiting.lock();
        let waiting = waiting.as_mut()?;
        if waiting.len() == READ_AHEAD - CHUNK {
            self.room.notify_one();
        }
        waiting.pop_front()
    }

    pub fn push(&self, inputs: &[Input]) {
        self.waiting.lock().iter_mut().for_each(|waiting| waiting.extend(inputs));
    }

    /// Waits for room in the queue, then for bytes. Returns `None` at their end, or once the queue is closed.
    pub fn receive<'a>(&self, chunk: &'a mut [u8; CHUNK], before_read: fn()) -> Option<&'a [u8]> {
        let full = |waiting: &mut Option<VecDeque<Input>>| waiting.as_ref().is_some_and(|w| w.len() >= READ_AHEAD);
        self.room.wait_while(&mut self.waiting.lock(), full);
        loop {
            let mut ready = [PollFd::new(&self.stop, PollFlags::IN), PollFd::new(&self.source, PollFlags::IN)];
            rustix::io::retry_on_intr(|| poll(&mut ready, None)).ok()?;
            if !ready[0].revents().is_empty() {
                return None;
            }
            before_read();
            match rustix::io::read(&self.source, &mut *chunk) {
                Err(Errno::AGAIN | Errno::INTR) => {}
                Ok(0) | Err(_) => return None,
                Ok(len) => return Some(&chunk[..len]),
            }
        }
    }

    pub fn close(&self) {
        *self.waiting.lock() = None;
        self.room.notify_one();
        // An event counter refuses a write only when it would overflow.
        let _ = rustix::io::write(&self.stop, &1u64.to_ne_bytes());
    }
}
