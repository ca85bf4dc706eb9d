//! Writing to a pipe or terminal whose reader may have stopped reading.

use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::quit;

const QUIT_CHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

/// Waits for room, but not once the user has asked to quit.
pub struct Patient<F> {
    sink: F,
    /// The most that is written at once.
    piece: usize,
}

impl<F: AsFd> Patient<F> {
    /// For a descriptor that other processes share, and that therefore stays blocking. A pipe with any room takes this much.
    pub fn inherited(sink: F) -> Self {
        Self { sink, piece: libc::PIPE_BUF }
    }

    pub fn non_blocking(sink: F) -> Self {
        Self { sink, piece: usize::MAX }
    }
}

/// Standard error, without the standard library's lock.
pub fn stderr() -> Patient<BorrowedFd<'static>> {
    Patient::inherited(rustix::stdio::stderr())
}

impl<F: AsFd> Write for Patient<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            let patience = if quit::is_overdue() { Timespec::default() } else { QUIT_CHECK };
            let written = match poll(&mut [PollFd::new(&self.sink, PollFlags::OUT)], Some(&patience)) {
                Ok(0) if quit::is_overdue() => Err(Errno::CANCELED),
                Ok(0) => continue,
                ready => ready.and_then(|_| rustix::io::write(&self.sink, &bytes[..bytes.len().min(self.piece)])),
            };
            if !matches!(written, Err(Errno::AGAIN | Errno::INTR)) {
                return Ok(written?);
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
