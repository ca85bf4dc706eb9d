//! Anonymous memory, which costs nothing until it is touched.
#![allow(unsafe_code)]

use std::io;
use std::ptr::null_mut;

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

const HUGE_PAGE: usize = 2 << 20;

/// Zeroed, private, readable and writable memory that starts on a huge-page boundary.
#[derive(Debug)]
pub struct Mapping {
    reserved: *mut u8,
    len: usize,
}

// SAFETY: a mapping hands out raw pointers only, and belongs to no thread.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub fn new(len: usize) -> io::Result<Self> {
        let reserved = len.checked_add(HUGE_PAGE).ok_or(io::ErrorKind::OutOfMemory)?;
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the kernel picks the address, so no existing memory is replaced.
        let reserved = unsafe { mm::mmap_anonymous(null_mut(), reserved, access, flags)? }.cast();
        Ok(Self { reserved, len })
    }

    /// Asks for huge pages. A host without them is only slower.
    pub fn prefer_huge_pages(&self) {
        // SAFETY: the range is ours, and the advice does not change its contents.
        let _ = unsafe { mm::madvise(self.as_ptr().cast(), self.len, Advice::LinuxHugepage) };
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.reserved.map_addr(|address| address.next_multiple_of(HUGE_PAGE))
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the range that `new` mapped, and pointers into it do not outlive `self`.
        let _ = unsafe { mm::munmap(self.reserved.cast(), self.len + HUGE_PAGE) };
    }
}
