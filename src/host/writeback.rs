//! Lets the host's disk work while a large file is still being written.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd;

/// Starts to write out what the file has from `offset` on. A later sync is then shorter, and reports any failure.
pub fn start(file: &File, offset: u64) {
    // SAFETY: the call takes no pointer.
    unsafe { libc::sync_file_range(file.as_raw_fd(), offset as _, 0, libc::SYNC_FILE_RANGE_WRITE) };
}
