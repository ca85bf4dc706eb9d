//! Guest RAM. No Rust reference to its contents exists: all access is volatile or atomic.
#![allow(unsafe_code)]

use std::io;

use rustix::mm::{MapFlags, ProtFlags};
use vm_memory::mmap::MmapRegionBuilder;
use vm_memory::{Bytes, GuestAddress, GuestMemoryMmap, GuestRegionMmap, MmapRegion};

use super::{CodeWatch, PAGE_SIZE, PhysAddr};
use crate::host::memory::Mapping;

/// RAM as the `vm-memory` and `virtio-queue` crates see it. Writes through it keep compiled code up to date.
pub type GuestRam = GuestMemoryMmap<CodeWatch>;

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
    region: std::sync::Arc<MmapRegion<CodeWatch>>,
    mapping: Mapping,
}

impl Ram {
    /// `base` and `size` are whole pages.
    pub fn new(base: PhysAddr, size: u64) -> io::Result<Self> {
        assert!(base.offset() == 0 && size.is_multiple_of(PAGE_SIZE));
        let mapping = Mapping::new(size as usize)?;
        mapping.prefer_huge_pages();
        let watch = CodeWatch::new((size / PAGE_SIZE) as usize).ok_or(io::ErrorKind::OutOfMemory)?;
        let builder = MmapRegionBuilder::new_with_bitmap(size as usize, watch)
            .with_mmap_prot((ProtFlags::READ | ProtFlags::WRITE).bits() as i32)
            .with_mmap_flags(MapFlags::PRIVATE.bits() as i32);
        // SAFETY: the mapping has this size, and lives as long as the region, which is only ever lent out.
        let region = unsafe { builder.with_raw_mmap_pointer(mapping.as_ptr()) }.build().map_err(io::Error::other)?;
        let placed = GuestRegionMmap::new(region, GuestAddress(base.0)).ok_or(io::ErrorKind::InvalidInput)?;
        let region = placed.get_mmap();
        let memory = GuestRam::from_regions(vec![placed]).map_err(io::Error::other)?;
        Ok(Self { base, size, memory, region, mapping })
    }

    pub fn base(&self) -> PhysAddr {
        self.base
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn memory(&self) -> &GuestRam {
        &self.memory
    }

    pub fn watch(&self) -> &CodeWatch {
        self.region.bitmap()
    }

    /// Where these bytes start, counted from the start of RAM.
    pub fn offset_of(&self, address: PhysAddr, len: usize) -> Result<usize, OutsideRam> {
        let offset = address.0.wrapping_sub(self.base.0);
        if offset < self.size && len as u64 <= self.size - offset {
            Ok(offset as usize)
        } else {
            Err(OutsideRam { address, len })
        }
    }

    /// Where RAM starts in the host's address space.
    pub fn host_base(&self) -> usize {
        self.mapping.as_ptr().expose_provenance()
    }

    pub fn read(&self, address: PhysAddr, bytes: &mut [u8]) -> Result<(), OutsideRam> {
        let len = bytes.len();
        self.memory.read_slice(bytes, GuestAddress(address.0)).map_err(|_| OutsideRam { address, len })
    }

    /// Writes all of the bytes or none.
    pub fn write(&self, address: PhysAddr, bytes: &[u8]) -> Result<(), OutsideRam> {
        let len = bytes.len();
        self.offset_of(address, len)?;
        self.memory.write_slice(bytes, GuestAddress(address.0)).map_err(|_| OutsideRam { address, len })
    }
}
