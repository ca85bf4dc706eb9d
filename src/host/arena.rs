//! Memory for compiled code. It is mapped twice, so that no address is both writable and executable.
#![allow(unsafe_code)]

use std::io;
use std::sync::Arc;

use rustix::mm::{self, MapFlags, MprotectFlags, MremapFlags, ProtFlags};

use super::background;
use super::memory::{HUGE_PAGE, Mapping};

/// The executable view.
pub struct Arena(Mapping);

/// The writable view.
pub struct ArenaWriter {
    view: Arc<Mapping>,
    len: usize,
}

impl Arena {
    pub fn new(len: usize) -> io::Result<(Self, ArenaWriter)> {
        let (executable, writable) = (Mapping::new(len)?, Mapping::new(len)?);
        let (first, second) = (writable.as_ptr().cast(), executable.as_ptr().cast());
        // Anonymous memory, since `perf` takes names from a map of compiled code for no other kind.
        let flags = MapFlags::SHARED | MapFlags::NORESERVE | MapFlags::FIXED;
        // SAFETY: both ranges are ours, and nothing uses them yet. An old size of zero maps the same pages again.
        unsafe {
            mm::mmap_anonymous(first, len, ProtFlags::READ, flags)?;
            mm::mremap_fixed(first, 0, len, MremapFlags::MAYMOVE, second)?;
            mm::mprotect(first, len, MprotectFlags::READ | MprotectFlags::WRITE)?;
            mm::mprotect(second, len, MprotectFlags::READ | MprotectFlags::EXEC)?;
        }
        Ok((Self(executable), ArenaWriter { view: Arc::new(writable), len }))
    }

    #[inline(always)]
    pub fn address(&self, offset: u32) -> u64 {
        self.0.as_ptr().expose_provenance() as u64 + u64::from(offset)
    }
}

impl ArenaWriter {
    /// Writes that follow each other get huge pages, which are made ready ahead of them.
    pub fn write(&mut self, offset: u32, bytes: &[u8]) {
        let ahead = |offset: usize| (offset + HUGE_PAGE * 3 / 4) / HUGE_PAGE;
        let next = ahead(offset as usize + bytes.len());
        if next != ahead(offset as usize) {
            let view = self.view.clone();
            background::run(move || {
                view.populate(next * HUGE_PAGE, 1);
                view.collapse((next - 1) * HUGE_PAGE, 2 * HUGE_PAGE);
            });
        }
        // SAFETY: the range is inside the view, which only this value can write.
        unsafe { self.pointer(offset, bytes.len()).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }

    pub fn word(&self, offset: u32) -> u32 {
        // SAFETY: as above.
        unsafe { self.pointer(offset, 4).cast::<u32>().read_unaligned() }
    }

    /// Changes four bytes in one store, so that a thread that executes them sees either the old or the new.
    pub fn replace_word(&mut self, offset: u32, word: u32) {
        #[repr(C, packed)]
        struct Unaligned(u32);
        // SAFETY: as above, and the type needs no alignment.
        unsafe { self.pointer(offset, 4).cast::<Unaligned>().write_volatile(Unaligned(word)) }
    }

    fn pointer(&self, offset: u32, len: usize) -> *mut u8 {
        assert!(offset as usize + len <= self.len);
        self.view.as_ptr().wrapping_add(offset as usize)
    }
}
