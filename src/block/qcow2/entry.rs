//! The entries of L1 and L2 tables.

use std::io;
use std::ops::Range;

use super::header::Header;
use super::{big_endian, damaged};
use crate::block::SECTOR_SIZE;

/// The cluster's refcount is exactly one, so it may be written in place.
pub const COPIED: u64 = 1 << 63;
const COMPRESSED: u64 = 1 << 62;
const READS_AS_ZERO: u64 = 1 << 0;
const OFFSET: u64 = (1 << 56) - (1 << 9);

/// A host cluster, as an L1 entry or a standard L2 entry names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pointer {
    pub offset: u64,
    pub copied: bool,
}

impl Pointer {
    pub fn decode(entry: u64, header: &Header) -> io::Result<Option<Self>> {
        match entry & OFFSET {
            0 => Ok(None),
            offset if offset.is_multiple_of(header.cluster_size()) => {
                Ok(Some(Self { offset, copied: entry & COPIED != 0 }))
            }
            offset => Err(damaged(format!("a table points at {offset:#x}, which is not the start of a cluster"))),
        }
    }
}

/// An L2 entry that is not compressed. A subcluster in neither mask comes from the backing file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Standard {
    pub host: Option<Pointer>,
    pub allocated: u32,
    pub zero: u32,
}

impl Standard {
    pub fn encode(self, header: &Header, bytes: &mut [u8]) {
        let mut descriptor = self.host.map_or(0, |host| host.offset | if host.copied { COPIED } else { 0 });
        if header.extended_l2() {
            bytes[8..12].copy_from_slice(&self.zero.to_be_bytes());
            bytes[12..16].copy_from_slice(&self.allocated.to_be_bytes());
        } else if self.zero != 0 {
            descriptor |= READS_AS_ZERO;
        }
        bytes[..8].copy_from_slice(&descriptor.to_be_bytes());
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    Standard(Standard),
    /// The stream starts at byte `start` of the file, and ends in the sector before `end`.
    Compressed {
        start: u64,
        end: u64,
    },
}

impl Entry {
    pub const UNALLOCATED: Self = Self::Standard(Standard { host: None, allocated: 0, zero: 0 });

    pub fn decode(bytes: &[u8], header: &Header) -> io::Result<Self> {
        let descriptor = big_endian(&bytes[..8]);
        if descriptor & COMPRESSED != 0 {
            let offset_bits = 62 - (header.cluster_bits - 8);
            let start = descriptor % (1 << offset_bits);
            let more_sectors = (descriptor % COMPRESSED) >> offset_bits;
            return Ok(Self::Compressed { start, end: (start / SECTOR_SIZE + 1 + more_sectors) * SECTOR_SIZE });
        }
        let host = Pointer::decode(descriptor, header)?;
        let (zero, allocated) = match descriptor & READS_AS_ZERO {
            _ if header.extended_l2() => (big_endian(&bytes[8..12]) as u32, big_endian(&bytes[12..16]) as u32),
            0 => (0, host.is_some().into()),
            _ => (1, 0),
        };
        if allocated & zero != 0 || (allocated != 0 && host.is_none()) || (zero != 0 && !header.has_zero_flags()) {
            return Err(damaged(format!("the L2 entry {descriptor:#x} contradicts itself")));
        }
        Ok(Self::Standard(Standard { host, allocated, zero }))
    }

    /// The host cluster that only this entry uses.
    pub fn own_cluster(self) -> Option<u64> {
        match self {
            Self::Standard(Standard { host: Some(Pointer { offset, copied: true }), .. }) => Some(offset),
            _ => None,
        }
    }

    /// The numbers of the host clusters whose refcounts include this entry.
    pub fn host_clusters(self, header: &Header) -> Range<u64> {
        header.clusters(match self {
            Self::Standard(Standard { host: None, .. }) => 0..0,
            Self::Standard(Standard { host: Some(host), .. }) => host.offset..host.offset + 1,
            Self::Compressed { start, end } => start..end,
        })
    }
}
