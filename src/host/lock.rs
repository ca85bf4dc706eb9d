//! Advisory locks on single bytes of a file. They belong to the open file, not to the process, and end with it.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

/// Takes a shared lock, without waiting.
pub fn share_byte(file: &File, byte: u16) -> io::Result<()> {
    control(file, libc::F_OFD_SETLK, libc::F_RDLCK, byte, 1).map(drop)
}

/// Whether the byte is locked through any other open file.
pub fn byte_is_locked(file: &File, byte: u16) -> io::Result<bool> {
    Ok(control(file, libc::F_OFD_GETLK, libc::F_WRLCK, byte, 1)? != libc::F_UNLCK)
}

/// Ends all locks now. Closing would not, while a child that is being started still has a copy of the descriptor.
pub fn unlock(file: &File) -> io::Result<()> {
    control(file, libc::F_OFD_SETLK, libc::F_UNLCK, 0, 0).map(drop)
}

/// A `len` of zero has no end.
fn control(file: &File, command: i32, kind: i32, byte: u16, len: libc::off_t) -> io::Result<i32> {
    let mut lock =
        libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start: byte.into(), l_len: len, l_pid: 0 };
    // SAFETY: both commands take a pointer to one `flock`, and do not keep it.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(lock.l_type.into()),
    }
}
