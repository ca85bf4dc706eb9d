//! Guest RAM. Others write it at any time, so all access is volatile or atomic.
#![allow(unsafe_code)]

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use rustix::mm::{MapFlags, ProtFlags};
use vm_memory::bitmap::{Bitmap, RefSlice};
use vm_memory::mmap::MmapRegionBuilder;
use vm_memory::{Bytes, GuestAddress, GuestMemoryBackend, GuestMemoryMmap, GuestRegionMmap, MmapRegion, VolatileSlice};

use super::chunks::Chunks;
use super::{CHUNK_SIZE, CodeWatch, PAGE_SIZE, PhysAddr, RamSource};
use crate::host::memory::Mapping;
use crate::host::prefault::Prefaulter;

/// RAM as the `vm-memory` and `virtio-queue` crates see it. Writes through it keep compiled code up to date.
type GuestRam = GuestMemoryMmap<CodeWatch>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{len} bytes at {address} are not all in RAM")]
pub struct OutsideRam {
    pub address: PhysAddr,
    pub len: usize,
}

pub struct Ram {
    base: PhysAddr,
    size: u64,
    memory: GuestRam,
    region: Arc<MmapRegion<CodeWatch>>,
    mapping: Arc<Mapping>,
    prefaulter: Prefaulter,
    chunks: Chunks,
}

impl Ram {
    /// `base` and `size` are whole pages.
    pub fn new(base: PhysAddr, size: u64) -> io::Result<Self> {
        assert!(base.offset() == 0 && size.is_multiple_of(PAGE_SIZE));
        let mapping = Arc::new(Mapping::new(size as usize)?);
        mapping.prefer_huge_pages(0);
        let watch = CodeWatch::new((size / PAGE_SIZE) as usize).ok_or(io::ErrorKind::OutOfMemory)?;
        let builder = MmapRegionBuilder::new_with_bitmap(size as usize, watch)
            .with_mmap_prot((ProtFlags::READ | ProtFlags::WRITE).bits() as i32)
            .with_mmap_flags(MapFlags::PRIVATE.bits() as i32);
        // SAFETY: the mapping has this size, and lives as long as the region, which is only ever lent out.
        let region = unsafe { builder.with_raw_mmap_pointer(mapping.as_ptr()) }.build().map_err(io::Error::other)?;
        let placed = GuestRegionMmap::new(region, GuestAddress(base.0)).ok_or(io::ErrorKind::InvalidInput)?;
        let region = placed.get_mmap();
        let memory = GuestRam::from_regions(vec![placed]).map_err(io::Error::other)?;
        let chunks = Chunks::new(size as usize).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Self { base, size, memory, region, prefaulter: Prefaulter::new(mapping.clone()), mapping, chunks })
    }

    pub fn base(&self) -> PhysAddr {
        self.base
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// These bytes, for a device. Writes through the slice keep compiled code up to date.
    pub fn slice(
        &self,
        address: PhysAddr,
        len: usize,
    ) -> Result<VolatileSlice<'_, RefSlice<'_, CodeWatch>>, OutsideRam> {
        self.offset_of(address, len)?;
        self.memory.get_slice(GuestAddress(address.0), len).map_err(|_| OutsideRam { address, len })
    }

    pub fn watch(&self) -> &CodeWatch {
        self.region.bitmap()
    }

    /// Where these bytes start, counted from the start of RAM. From now on they may be reached directly.
    #[inline]
    pub fn offset_of(&self, address: PhysAddr, len: usize) -> Result<usize, OutsideRam> {
        let offset = address.0.wrapping_sub(self.base.0);
        if offset < self.size && len as u64 <= self.size - offset {
            self.prepare(offset as usize, len);
            Ok(offset as usize)
        } else {
            Err(OutsideRam { address, len })
        }
    }

    /// Where RAM starts in the host's address space. Only bytes that [`Self::offset_of`] has seen are valid.
    #[inline(always)]
    pub fn host_base(&self) -> usize {
        self.mapping.as_ptr().expose_provenance()
    }

    /// How far into RAM an address of the host is.
    #[inline(always)]
    pub fn offset_at(&self, host: u64) -> usize {
        host as usize - self.host_base()
    }

    /// The four bytes at an offset that [`Self::offset_of`] has seen. Unlike a load, it treats all alignments alike.
    #[inline(always)]
    pub fn instruction_word(&self, offset: usize) -> u32 {
        #[repr(C, packed)]
        struct Unaligned(u32);
        assert!(offset <= self.size as usize - 4);
        // SAFETY: the bytes are in RAM, and the type needs no alignment.
        u32::from_le(unsafe { self.mapping.as_ptr().add(offset).cast::<Unaligned>().read_volatile() }.0)
    }

    pub fn read(&self, address: PhysAddr, bytes: &mut [u8]) -> Result<(), OutsideRam> {
        let len = bytes.len();
        if len != 0 {
            self.offset_of(address, len)?;
        }
        self.memory.read_slice(bytes, GuestAddress(address.0)).map_err(|_| OutsideRam { address, len })
    }

    /// Writes all of the bytes or none.
    pub fn write(&self, address: PhysAddr, bytes: &[u8]) -> Result<(), OutsideRam> {
        let len = bytes.len();
        self.offset_of(address, len)?;
        self.memory.write_slice(bytes, GuestAddress(address.0)).map_err(|_| OutsideRam { address, len })
    }

    /// Reads 1, 2, 4 or 8 bytes at `offset` into RAM, atomically if they are aligned.
    #[inline(always)]
    pub fn load(&self, offset: usize, size: usize) -> u64 {
        match size {
            1 => self.cell::<AtomicU8>(offset).load(Relaxed).into(),
            2 if offset.is_multiple_of(2) => self.cell::<AtomicU16>(offset).load(Relaxed).into(),
            4 if offset.is_multiple_of(4) => self.cell::<AtomicU32>(offset).load(Relaxed).into(),
            8 if offset.is_multiple_of(8) => self.cell::<AtomicU64>(offset).load(Relaxed),
            _ => {
                (0..size).map(|byte| u64::from(self.cell::<AtomicU8>(offset + byte).load(Relaxed)) << (8 * byte)).sum()
            }
        }
    }

    /// The counterpart of [`Self::load`]. Unless the caller has acquired the page, [`Self::written`] must follow.
    #[inline(always)]
    pub fn store(&self, offset: usize, size: usize, value: u64) {
        match size {
            2 if offset.is_multiple_of(2) => self.cell::<AtomicU16>(offset).store(value as u16, Relaxed),
            4 if offset.is_multiple_of(4) => self.cell::<AtomicU32>(offset).store(value as u32, Relaxed),
            8 if offset.is_multiple_of(8) => self.cell::<AtomicU64>(offset).store(value, Relaxed),
            _ => (0..size).for_each(|byte| {
                self.cell::<AtomicU8>(offset + byte).store((value >> (8 * byte)) as u8, Relaxed);
            }),
        }
    }

    /// Atomically replaces 4 or 8 aligned bytes by what `change` makes of them, if anything, and returns the old value.
    /// It is a store as far as [`Self::written`] goes.
    pub fn update(&self, offset: usize, size: usize, change: impl Fn(u64) -> Option<u64>) -> u64 {
        if size == 4 {
            let change = |old: u32| change(old.into()).map(|new| new as u32);
            self.cell::<AtomicU32>(offset).fetch_update(SeqCst, SeqCst, change).unwrap_or_else(|old| old).into()
        } else {
            self.cell::<AtomicU64>(offset).fetch_update(SeqCst, SeqCst, change).unwrap_or_else(|old| old)
        }
    }

    /// Reports a write, which may have made compiled code stale.
    pub fn written(&self, offset: usize, len: usize) {
        self.watch().mark_dirty(offset, len);
    }

    /// The chunks that may hold anything but zeros, lowest first.
    pub fn chunks_in_use(&self) -> impl Iterator<Item = usize> {
        self.chunks.in_use()
    }

    pub fn is_in_use(&self, chunk: usize) -> bool {
        self.chunks.is_in_use(chunk)
    }

    /// Where a chunk starts, and its length. Only the last can be short.
    pub fn chunk(&self, chunk: usize) -> (PhysAddr, usize) {
        let offset = chunk * CHUNK_SIZE;
        (self.base + offset as u64, CHUNK_SIZE.min(self.size as usize - offset))
    }

    /// Replaces all contents. Each chunk is fetched when it is first used.
    ///
    /// No hart or device may be at work, and each hart must flush its TLB before it goes on.
    pub fn replace(&self, source: Arc<dyn RamSource>) {
        self.chunks.replace(source, |chunk| {
            let (offset, len) = (chunk * CHUNK_SIZE, self.chunk(chunk).1);
            // SAFETY: the chunk is in RAM, and no reference points into it.
            unsafe { self.mapping.as_ptr().add(offset).write_bytes(0, len) };
            self.written(offset, len);
        });
    }

    #[inline(always)]
    fn prepare(&self, offset: usize, len: usize) {
        if !self.chunks.is_ready(offset, len) {
            self.fetch(offset, len);
        }
    }

    #[cold]
    fn fetch(&self, offset: usize, len: usize) {
        self.prefaulter.notice(offset);
        self.chunks.prepare(offset..offset + len, |chunk, source| {
            let start = self.mapping.as_ptr().wrapping_add(chunk * CHUNK_SIZE);
            // SAFETY: the chunk is in RAM, and every other way to it waits until it is filled.
            source.fill(chunk, unsafe { std::slice::from_raw_parts_mut(start, self.chunk(chunk).1) });
        });
    }

    /// `T` is an atomic integer.
    #[inline(always)]
    fn cell<T: Sync>(&self, offset: usize) -> &T {
        assert!(offset.is_multiple_of(align_of::<T>()) && offset <= self.size as usize - size_of::<T>());
        self.prepare(offset, size_of::<T>());
        // SAFETY: the bytes are in RAM and aligned, and an atomic allows any contents and writes by others.
        unsafe { &*self.mapping.as_ptr().add(offset).cast() }
    }
}
