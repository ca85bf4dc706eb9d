//! A descriptor chain as two streams of bytes, so that no device depends on where the driver split them.

use std::io;

use vm_memory::bitmap::RefSlice;
use vm_memory::{ByteValued, VolatileSlice};

use crate::bus::CodeWatch;

/// A piece of guest RAM. Whoever writes through its raw pointer must then call `bitmap().mark_dirty`.
pub type GuestSlice<'a> = VolatileSlice<'a, RefSlice<'a, CodeWatch>>;

/// One request. All of it lies in RAM, and it is shorter than 4 GiB.
#[derive(Debug)]
pub struct Chain<'a> {
    pub(super) head: u16,
    pub reader: Reader<'a>,
    pub writer: Writer<'a>,
}

/// The device-readable part of a chain. It implements [`io::Read`].
pub type Reader<'a> = Buffers<'a, false>;
/// The device-writable part of a chain. It implements [`io::Write`].
pub type Writer<'a> = Buffers<'a, true>;

/// The bytes of a chain that the device has yet to read or write.
#[derive(Clone, Debug, Default)]
pub struct Buffers<'a, const WRITABLE: bool> {
    /// None is empty. Those before `first` are used up.
    slices: Vec<GuestSlice<'a>>,
    first: usize,
    len: usize,
}

impl<'a, const WRITABLE: bool> Buffers<'a, WRITABLE> {
    pub(super) fn push(&mut self, slice: GuestSlice<'a>) {
        if !slice.is_empty() {
            self.len += slice.len();
            self.slices.push(slice);
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The remaining bytes, for vectored I/O. No slice is empty.
    pub fn slices(&self) -> &[GuestSlice<'a>] {
        &self.slices[self.first..]
    }

    /// Passes over `len` bytes, or all that remain, and returns how many.
    pub fn skip(&mut self, len: usize) -> usize {
        self.consume(len, |_, _| ())
    }

    /// Removes and returns the first `len` bytes, or all that remain.
    pub fn split_to(&mut self, len: usize) -> Self {
        let mut front = Self::default();
        self.consume(len, |slice, _| front.push(slice));
        front
    }

    /// Removes up to `limit` bytes, and shows `visit` each piece with the count of bytes before it.
    fn consume(&mut self, limit: usize, mut visit: impl FnMut(GuestSlice<'a>, usize)) -> usize {
        let total = limit.min(self.len);
        let mut done = 0;
        while done < total {
            let slice = &mut self.slices[self.first];
            let (piece, rest) = slice.split_at(slice.len().min(total - done)).expect("the cut is within the slice");
            *slice = rest;
            self.first += usize::from(rest.is_empty());
            visit(piece, done);
            done += piece.len();
        }
        self.len -= total;
        total
    }
}

impl Reader<'_> {
    /// Fills as much of `bytes` as the chain can, and returns how much.
    pub fn get(&mut self, bytes: &mut [u8]) -> usize {
        self.consume(bytes.len(), |slice, at| _ = slice.copy_to(&mut bytes[at..]))
    }

    /// Reads a header, if the chain is long enough.
    pub fn get_obj<T: ByteValued>(&mut self) -> Option<T> {
        let mut value = T::zeroed();
        (self.get(value.as_mut_slice()) == size_of::<T>()).then_some(value)
    }
}

impl Writer<'_> {
    /// Writes as much of `bytes` as fits, and returns how much.
    pub fn put(&mut self, bytes: &[u8]) -> usize {
        self.consume(bytes.len(), |slice, at| slice.copy_from(&bytes[at..]))
    }
}

impl io::Read for Reader<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        Ok(self.get(bytes))
    }
}

impl io::Write for Writer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(self.put(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
