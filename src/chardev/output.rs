//! Output on its way to the host. A thread writes it in batches, so a hart makes no system call for a byte.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::io::Errno;

use super::sink::Sink;
use crate::host::{self, Waker, quit};

/// How long bytes gather after a write. The first byte after a silence goes out at once.
const LINGER: Duration = Duration::from_micros(500);
/// From this backlog on, the device is asked to wait.
const SOFT_LIMIT: usize = 64 << 10;
/// From this backlog on, the device is made to wait.
const HARD_LIMIT: usize = 1 << 20;
/// How often a blocked caller looks whether the user wants to quit.
pub const QUIT_CHECK: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Output {
    state: Mutex<State>,
    work: Condvar,
    progress: Condvar,
}

#[derive(Default)]
struct State {
    log: Option<Sink>,
    peer: Option<Sink>,
    on_room: Vec<Waker>,
    backlog: Vec<u8>,
    /// While lines get timestamps: when the first one began, if it has.
    stamps: Option<Option<Instant>>,
    mid_line: bool,
    has_thread: bool,
    /// The thread waits for the next byte.
    idle: bool,
    /// The thread has bytes that are no longer in the backlog.
    writing: bool,
    closed: bool,
    error: Option<Errno>,
}

impl Output {
    pub fn set_log(&self, log: Sink) {
        self.state.lock().log = Some(log);
    }

    pub fn set_peer(&self, peer: Option<Sink>) {
        self.state.lock().peer = peer;
    }

    pub fn peer(&self) -> Option<Sink> {
        self.state.lock().peer.clone()
    }

    /// `waker` must not block.
    pub fn on_room(&self, waker: Waker) {
        self.state.lock().on_room.push(waker);
    }

    pub fn has_room(&self) -> bool {
        self.state.lock().backlog.len() < SOFT_LIMIT
    }

    pub fn toggle_timestamps(&self) {
        let stamps = &mut self.state.lock().stamps;
        *stamps = stamps.is_none().then_some(None);
    }

    /// Returns whether there is still room.
    pub fn write(self: &Arc<Self>, bytes: &[u8]) -> bool {
        let mut state = self.state.lock();
        self.wait_while(&mut state, |state| state.backlog.len() >= HARD_LIMIT);
        let mut mid_line = state.mid_line;
        state.mid_line = bytes.last().map_or(mid_line, |&last| last != b'\n');
        if state.stamps.is_none() {
            self.append(&mut state, bytes);
        } else {
            for line in bytes.split_inclusive(|&byte| byte == b'\n') {
                if !std::mem::take(&mut mid_line) {
                    let time = state.stamps.get_or_insert_default().get_or_insert_with(Instant::now).elapsed();
                    self.append(&mut state, stamp(time).as_bytes());
                }
                self.append(&mut state, line);
            }
        }
        state.backlog.len() < SOFT_LIMIT
    }

    /// Writes a message of our own, unless that would mean waiting.
    pub fn offer(self: &Arc<Self>, message: &str) {
        self.append(&mut self.state.lock(), message.as_bytes());
    }

    /// Waits until the backlog has left the process.
    pub fn drain(&self) {
        let mut state = self.state.lock();
        if !state.backlog.is_empty() {
            self.work.notify_one();
        }
        self.wait_while(&mut state, |state| state.writing || !state.backlog.is_empty());
    }

    /// Drains, and reports the first failed write.
    pub fn flush(&self) -> io::Result<()> {
        self.drain();
        self.state.lock().error.take().map_or(Ok(()), |error| Err(error.into()))
    }

    /// Lets go of the sinks and of the thread.
    pub fn close(&self) {
        let mut state = self.state.lock();
        (state.closed, state.log, state.peer, state.on_room) = (true, None, None, Vec::new());
        self.work.notify_one();
    }

    fn wait_while(&self, state: &mut MutexGuard<'_, State>, blocked: impl Fn(&State) -> bool) {
        while blocked(state) && !quit::is_overdue() {
            self.progress.wait_for(state, QUIT_CHECK);
        }
    }

    fn append(self: &Arc<Self>, state: &mut State, bytes: &[u8]) {
        if state.closed || state.peer.is_none() && state.log.is_none() {
            return;
        }
        match bytes {
            _ if state.backlog.len() >= HARD_LIMIT => {}
            &[byte] => state.backlog.push(byte),
            _ => state.backlog.extend_from_slice(bytes),
        }
        if !std::mem::replace(&mut state.has_thread, true) {
            let output = self.clone();
            host::spawn_or_exit("console output", move || output.run());
        } else if std::mem::take(&mut state.idle) || state.backlog.len() >= SOFT_LIMIT {
            self.work.notify_one();
        }
    }

    fn run(&self) {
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
            let on_room = if batch.len() >= SOFT_LIMIT { state.on_room.clone() } else { Vec::new() };
            let sinks = [state.log.clone(), state.peer.clone()];
            let failures = MutexGuard::unlocked(&mut state, || {
                on_room.iter().for_each(|wake| wake());
                sinks.map(|sink| sink?.write(&batch).err())
            });
            (state.writing, state.error) = (false, state.error.or(failures[0]).or(failures[1]));
            if self.progress.notify_all() == 0 && state.backlog.len() < SOFT_LIMIT {
                self.work.wait_for(&mut state, LINGER);
            }
        }
    }
}

fn stamp(time: Duration) -> String {
    let seconds = time.as_secs();
    format!("[{:02}:{:02}:{:02}.{:03}] ", seconds / 3600, seconds / 60 % 60, seconds % 60, time.subsec_millis())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stamps_are_legible() {
        assert_eq!(stamp(Duration::from_millis(3_723_004)), "[01:02:03.004] ");
    }
}
