//! File descriptors: those that the user names by number, and how many a guest may have.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// How many descriptors a guest may hold for one purpose: `most`, or else a part of all that the process may have.
///
/// The parts (a half for shared folders, a quarter for TCP, an eighth for semihosting and a sixteenth for UDP) leave
/// some for snapshots, the monitor and gdb. The process's soft limit is raised as far as that helps.
pub fn allowance(most: usize, one_in: usize) -> usize {
    static RAISING: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let _alone = RAISING.lock();
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let (current, wanted) = (current.unwrap_or(u64::MAX), maximum.unwrap_or(u64::MAX).min((most * one_in) as u64));
    let raised = current < wanted && setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok();
    most.min(if raised { wanted } else { current } as usize / one_in)
}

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
