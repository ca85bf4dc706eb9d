//! Output on its way to a file descriptor. A thread writes it in batches, so a hart makes no system call for a byte.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use crate::host::{self, Waker, quit};

/// How long bytes gather after a write. The first byte after a silence goes out at once.
const LINGER: Duration = Duration::from_micros(500);
/// From this backlog on, the device is asked to wait.
const SOFT_LIMIT: usize = 64 << 10;
/// From this backlog on, the device is made to wait.
const HARD_LIMIT: usize = 1 << 20;
/// How often a blocked caller looks whether the user wants to quit.
const QUIT_CHECK: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Output {
    state: Mutex<State>,
    work: Condvar,
    progress: Condvar,
}

#[derive(Default)]
struct State {
    /// Here until the first byte starts the thread.
    sink: Option<OwnedFd>,
    on_room: Option<Waker>,
    backlog: Vec<u8>,
    /// The thread waits for the next byte.
    idle: bool,
    /// The thread has bytes that are no longer in the backlog.
    writing: bool,
    closed: bool,
    error: Option<Errno>,
}

impl Output {
    pub fn new(sink: OwnedFd) -> Arc<Self> {
        Arc::new(Self { state: Mutex::new(State { sink: Some(sink), ..State::default() }), ..Self::default() })
    }

    /// `waker` must not block.
    pub fn on_room(&self, waker: Waker) {
        self.state.lock().on_room = Some(waker);
    }

    pub fn has_room(&self) -> bool {
        self.state.lock().backlog.len() < SOFT_LIMIT
    }

    /// Returns whether there is still room.
    pub fn write(self: &Arc<Self>, bytes: &[u8]) -> bool {
        let mut state = self.state.lock();
        self.wait_while(&mut state, |state| state.backlog.len() >= HARD_LIMIT);
        self.append(&mut state, bytes);
        state.backlog.len() < SOFT_LIMIT
    }

    /// Writes a message of our own, unless that would mean waiting.
    pub fn offer(self: &Arc<Self>, message: &str) {
        self.append(&mut self.state.lock(), message.as_bytes());
    }

    /// Reports the first failed write. A reader that has gone is no failure: its output is discarded.
    pub fn flush(&self) -> io::Result<()> {
        let mut state = self.state.lock();
        self.work.notify_one();
        self.wait_while(&mut state, |state| state.writing || !state.backlog.is_empty());
        state.error.take().map_or(Ok(()), |error| Err(error.into()))
    }

    /// Lets the thread end once it has written the backlog.
    pub fn close(&self) {
        self.state.lock().closed = true;
        self.work.notify_one();
    }

    fn wait_while(&self, state: &mut MutexGuard<'_, State>, blocked: impl Fn(&State) -> bool) {
        while blocked(state) && !quit::is_overdue() {
            self.progress.wait_for(state, QUIT_CHECK);
        }
    }

    fn append(self: &Arc<Self>, state: &mut State, bytes: &[u8]) {
        if state.backlog.len() < HARD_LIMIT {
            state.backlog.extend_from_slice(bytes);
        }
        if let Some(sink) = state.sink.take() {
            let output = self.clone();
            host::spawn("console output", move || output.run(&sink));
        } else if std::mem::take(&mut state.idle) || state.backlog.len() >= SOFT_LIMIT {
            self.work.notify_one();
        }
    }

    fn run(&self, sink: &OwnedFd) {
        let (mut state, mut batch) = (self.state.lock(), Vec::new());
        loop {
            while state.backlog.is_empty() {
                if state.closed {
                    return;
                }
                state.idle = true;
                self.work.wait(&mut state);
            }
            batch.clear();
            std::mem::swap(&mut batch, &mut state.backlog);
            state.writing = true;
            let on_room = state.on_room.clone().filter(|_| batch.len() >= SOFT_LIMIT);
            let written = MutexGuard::unlocked(&mut state, || {
                on_room.inspect(|wake| wake());
                write_all(sink, &batch)
            });
            // A pipe, a terminal and a socket each have their own way to say that the reader has gone.
            let failure = written.err().filter(|error| ![Errno::PIPE, Errno::IO, Errno::CONNRESET].contains(error));
            (state.writing, state.error) = (false, state.error.or(failure));
            if self.progress.notify_all() == 0 && state.backlog.len() < SOFT_LIMIT {
                self.work.wait_for(&mut state, LINGER);
            }
        }
    }
}

fn write_all(sink: &OwnedFd, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        match rustix::io::write(sink, bytes) {
            Ok(len) => bytes = &bytes[len..],
            // Another process that shares the descriptor has made it non-blocking.
            Err(Errno::AGAIN) => _ = poll(&mut [PollFd::new(sink, PollFlags::OUT)], None),
            Err(Errno::INTR) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
