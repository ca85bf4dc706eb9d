//! Memory for compiled code. It is mapped twice, so that no address is both writable and executable.
#![allow(unsafe_code)]

use std::io;
use std::ptr::null_mut;

use rustix::mm::{self, MapFlags, MprotectFlags, MremapFlags, ProtFlags};

struct View {
    start: *mut u8,
    len: usize,
}

// SAFETY: a view is only an address range, and belongs to no thread.
unsafe impl Send for View {}
// SAFETY: as above.
unsafe impl Sync for View {}

impl Drop for View {
    fn drop(&mut self) {
        // SAFETY: this is the range that `new` mapped, and pointers into it do not outlive `self`.
        let _ = unsafe { mm::munmap(self.start.cast(), self.len) };
    }
}

/// The executable view.
pub struct Arena(View);

/// The writable view.
pub struct ArenaWriter(View);

impl Arena {
    pub fn new(len: usize) -> io::Result<(Self, ArenaWriter)> {
        // Anonymous memory, since `perf` takes names from a map of compiled code for no other kind.
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::NORESERVE);
        // SAFETY: the kernel picks the address, so no existing memory is replaced.
        let writable = View { start: unsafe { mm::mmap_anonymous(null_mut(), len, access, flags)? }.cast(), len };
        // SAFETY: with an old size of zero this maps the same pages again, elsewhere, and changes no mapping.
        let second = unsafe { mm::mremap(writable.start.cast(), 0, len, MremapFlags::MAYMOVE)? };
        let executable = View { start: second.cast(), len };
        // SAFETY: the range is ours, and nothing uses it yet.
        unsafe { mm::mprotect(second, len, MprotectFlags::READ | MprotectFlags::EXEC)? };
        Ok((Self(executable), ArenaWriter(writable)))
    }

    pub fn address(&self, offset: u32) -> u64 {
        self.0.start.expose_provenance() as u64 + u64::from(offset)
    }
}

impl ArenaWriter {
    pub fn write(&mut self, offset: u32, bytes: &[u8]) {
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
        assert!(offset as usize + len <= self.0.len);
        self.0.start.wrapping_add(offset as usize)
    }
}
