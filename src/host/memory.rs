//! Anonymous memory, which costs nothing until it is touched.
#![allow(unsafe_code)]

use std::io;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::null_mut;

use bytemuck::Zeroable;
use rustix::mm::{self, MapFlags, ProtFlags};

pub const HUGE_PAGE: usize = 2 << 20;

/// Zeroed, private, readable and writable memory that starts on a huge-page boundary.
#[derive(Debug)]
pub struct Mapping {
    reserved: *mut u8,
    start: *mut u8,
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
        let reserved: *mut u8 = unsafe { mm::mmap_anonymous(null_mut(), reserved, access, flags)? }.cast();
        Ok(Self { reserved, start: reserved.map_addr(|address| address.next_multiple_of(HUGE_PAGE)), len })
    }

    /// Asks for huge pages from an offset on.
    pub fn prefer_huge_pages(&self, from: usize) {
        self.advise(from, self.len, libc::MADV_HUGEPAGE);
    }

    /// Takes the page faults for these bytes now.
    pub fn populate(&self, offset: usize, len: usize) {
        self.advise(offset, len, libc::MADV_POPULATE_WRITE);
    }

    /// Moves these bytes to huge pages, where at least one small page is in use.
    pub fn collapse(&self, offset: usize, len: usize) {
        const MADV_COLLAPSE: i32 = 25;
        self.advise(offset, len, MADV_COLLAPSE);
    }

    /// It applies as far as the bytes are in the mapping. A host may decline, and is then only slower.
    fn advise(&self, offset: usize, len: usize, advice: i32) {
        let (start, len) = (self.start.wrapping_add(offset), len.min(self.len.saturating_sub(offset)));
        // SAFETY: the range is ours, and none of the advice given here changes its contents.
        unsafe { libc::madvise(start.cast(), len, advice) };
    }

    #[inline(always)]
    pub fn as_ptr(&self) -> *mut u8 {
        self.start
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the range that `new` mapped, and pointers into it do not outlive `self`.
        let _ = unsafe { mm::munmap(self.reserved.cast(), self.len + HUGE_PAGE) };
    }
}

/// A box for a large value that starts as all zeros.
pub struct Zeroed<T>(Mapping, PhantomData<T>);

impl<T: Zeroable> Zeroed<T> {
    pub fn new() -> io::Result<Self> {
        const { assert!(align_of::<T>() <= HUGE_PAGE && !std::mem::needs_drop::<T>()) };
        Ok(Self(Mapping::new(size_of::<T>())?, PhantomData))
    }

    /// Advice about the memory goes to this.
    pub fn mapping(this: &Self) -> &Mapping {
        &this.0
    }
}

impl<T> Deref for Zeroed<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the mapping is large and aligned enough, zeros are a valid `T`, and only this box refers to it.
        unsafe { &*self.0.as_ptr().cast() }
    }
}

impl<T> DerefMut for Zeroed<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as above, and the box is borrowed exclusively.
        unsafe { &mut *self.0.as_ptr().cast() }
    }
}
