//! Scattered memory that system calls read and fill in place.
//!
//! The memory may be a running guest's, so it is only ever reached through raw pointers.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use smallvec::SmallVec;
use vm_memory::VolatileSlice;
use vm_memory::bitmap::BitmapSlice;

/// The most pieces that Linux takes in one call.
const IOV_MAX: usize = 1024;

/// A run of bytes that may lie in many pieces. Copying a `Buffer` copies the view, not the bytes.
#[derive(Clone, Copy)]
pub struct Buffer<'a> {
    pieces: &'a [VolatileSlice<'a>],
    /// How much of the first piece comes before the buffer.
    skip: usize,
    len: usize,
}

impl<'a> Buffer<'a> {
    /// Lends `bytes` to `access`, to read or to fill.
    pub fn of_bytes<T>(bytes: &mut [u8], access: impl FnOnce(Buffer) -> T) -> T {
        let len = bytes.len();
        access(Buffer { pieces: &[bytes.into()], skip: 0, len })
    }

    /// Lends `slices` to `consume`, which must leave them as they are.
    pub fn reading<B: BitmapSlice, T>(slices: &[VolatileSlice<B>], consume: impl FnOnce(Buffer) -> T) -> T {
        let untracked = |slice: &VolatileSlice<B>| {
            // SAFETY: this is the memory of `slice`, which stays borrowed for as long as `consume` runs.
            unsafe { VolatileSlice::new(slice.ptr_guard_mut().as_ptr(), slice.len()) }
        };
        let pieces: SmallVec<[_; 8]> = slices.iter().map(untracked).collect();
        consume(Buffer { pieces: &pieces, skip: 0, len: slices.iter().map(VolatileSlice::len).sum() })
    }

    /// Lends `slices` to `fill`, then reports all of them as written, since even a failure may have changed them.
    pub fn filling<B: BitmapSlice, T>(slices: &[VolatileSlice<B>], fill: impl FnOnce(Buffer) -> T) -> T {
        let result = Self::reading(slices, fill);
        slices.iter().for_each(|slice| slice.bitmap().mark_dirty(0, slice.len()));
        result
    }

    pub fn len(&self) -> u64 {
        self.len as u64
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Splits off the first `len` bytes, or all of them if there are fewer.
    pub fn take(&mut self, len: u64) -> Self {
        let front = Self { len: len.min(self.len()) as usize, ..*self };
        self.len -= front.len;
        self.skip += front.len;
        while let [first, rest @ ..] = self.pieces
            && self.skip >= first.len()
        {
            self.skip -= first.len();
            self.pieces = rest;
        }
        front
    }

    /// Copies to the start of `bytes`, which is at least as long.
    pub fn copy_to(self, bytes: &mut [u8]) {
        self.slices().fold(0, |done, slice| done + slice.copy_to(&mut bytes[done..]));
    }

    /// Copies from the start of `bytes`, which is at least as long.
    pub fn copy_from(self, mut bytes: &[u8]) {
        for slice in self.slices() {
            slice.copy_from(bytes);
            bytes = &bytes[slice.len()..];
        }
    }

    pub fn zero(self) {
        for slice in self.slices() {
            // SAFETY: a slice is valid for writes of its length, and no reference points into it.
            unsafe { slice.ptr_guard_mut().as_ptr().write_bytes(0, slice.len()) };
        }
    }

    /// Fills the buffer from `file`. What lies past the file's end reads as zeros.
    pub fn read_from(mut self, file: &File, offset: u64) -> io::Result<()> {
        self.take(self.read_some(file, offset)?);
        self.zero();
        Ok(())
    }

    /// Fills as much of the buffer as `file` can, and returns how much.
    pub fn read_some(self, file: &File, offset: u64) -> io::Result<u64> {
        let mut unread = self;
        unread.transfer(offset, |vectors, offset| {
            // SAFETY: the vectors describe this buffer, which is valid for writes.
            unsafe { libc::preadv(file.as_raw_fd(), vectors.as_ptr(), vectors.len() as i32, offset) }
        })?;
        Ok(self.len() - unread.len())
    }

    pub fn write_to(mut self, file: &File, offset: u64) -> io::Result<()> {
        self.write_part(file, offset)?;
        if self.is_empty() { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
    }

    /// Writes as much as `file` takes, and returns how much. It fails only if that is nothing.
    pub fn write_some(mut self, file: &File, offset: u64) -> io::Result<u64> {
        let (len, outcome) = (self.len(), self.write_part(file, offset));
        outcome.or_else(|error| if self.len() < len { Ok(()) } else { Err(error) }).map(|()| len - self.len())
    }

    fn write_part(&mut self, file: &File, offset: u64) -> io::Result<()> {
        self.transfer(offset, |vectors, offset| {
            // SAFETY: the vectors describe this buffer, which is valid for reads.
            unsafe { libc::pwritev(file.as_raw_fd(), vectors.as_ptr(), vectors.len() as i32, offset) }
        })
    }

    /// Repeats a system call until it has moved everything or moves nothing. The buffer keeps what is left.
    fn transfer(&mut self, mut offset: u64, call: impl Fn(&[libc::iovec], libc::off_t) -> isize) -> io::Result<()> {
        while !self.is_empty() {
            let vector = |slice: VolatileSlice| libc::iovec {
                iov_base: slice.ptr_guard_mut().as_ptr().cast(),
                iov_len: slice.len(),
            };
            let vectors: SmallVec<[_; 8]> = self.slices().take(IOV_MAX).map(vector).collect();
            let position = offset.try_into().map_err(|_| io::ErrorKind::FileTooLarge)?;
            match u64::try_from(call(&vectors, position)).map_err(|_| io::Error::last_os_error()) {
                Ok(0) => break,
                Ok(moved) => offset += self.take(moved).len(),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// The pieces, cut to size. None is empty.
    fn slices(self) -> impl Iterator<Item = VolatileSlice<'a>> {
        let (mut skip, mut left) = (self.skip, self.len);
        let cut = self.pieces.iter().map_while(move |piece| {
            let start = std::mem::take(&mut skip);
            let slice = piece.subslice(start, left.min(piece.len() - start)).ok().filter(|_| left > 0)?;
            left -= slice.len();
            Some(slice)
        });
        cut.filter(|slice| !slice.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::host::seeded(32))]

        #[test]
        fn any_window_of_any_pieces_passes_through_a_file(
            lens in prop::collection::vec(0..5usize, 0..3 * IOV_MAX),
            skip in 0..50u64,
            len in 0..8000u64,
        ) {
            let mut count = (0..=255u8).cycle();
            let mut pieces: Vec<Vec<u8>> = lens.iter().map(|&len| count.by_ref().take(len).collect()).collect();
            let all = pieces.concat();
            let mut window: Vec<u8> = all.iter().copied().skip(skip as usize).take(len as usize).collect();
            let slices: Vec<VolatileSlice> = pieces.iter_mut().map(|piece| piece.as_mut_slice().into()).collect();
            let file = tempfile::tempfile()?;
            Buffer::reading(&slices, |mut buffer| {
                buffer.take(skip);
                buffer.take(len).write_to(&file, 7)
            })?;
            Buffer::filling(&slices, |buffer| buffer.read_from(&file, 7))?;
            window.resize(all.len(), 0);
            prop_assert_eq!(pieces.concat(), window);
        }
    }
}
