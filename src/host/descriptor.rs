//! File descriptors that the user names by number.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

/// A copy of a descriptor that the process was started with.
pub fn inherited(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: neither command touches memory, and both fail on a number that is not open.
    let control = |command, argument: i32| match unsafe { libc::fcntl(number, command, argument) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result),
    };
    // All that we open ourselves has this flag, and nothing that has it is inherited.
    if control(libc::F_GETFD, 0)? & libc::FD_CLOEXEC != 0 {
        return Err(io::Error::from_raw_os_error(libc::EBADF));
    }
    // SAFETY: the copy is new, so nothing else owns it.
    control(libc::F_DUPFD_CLOEXEC, 3).map(|copy| unsafe { OwnedFd::from_raw_fd(copy) })
}
