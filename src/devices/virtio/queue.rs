//! Split virtqueues (section 2.7), from the device's side.
//!
//! `virtio_queue::Queue` is stricter than drivers written against QEMU expect (sizes that are not powers of two), ends
//! a looping chain silently and ignores `VRING_AVAIL_F_NO_INTERRUPT`, so only that crate's descriptor is used.

use std::num::Wrapping;
use std::sync::atomic::{Ordering, fence};

use serde::{Deserialize, Serialize};
use virtio_bindings::virtio_config::VIRTIO_F_NOTIFY_ON_EMPTY;
use virtio_bindings::virtio_ring::{VIRTIO_RING_F_EVENT_IDX, VRING_AVAIL_F_NO_INTERRUPT};
use virtio_queue::desc::split::Descriptor;
use vm_memory::{ByteValued, Bytes};

use super::{Chain, Reader, Writer};
use crate::bus::{OutsideRam, PhysAddr, Ram};

/// The most entries in a queue, and the most buffers in a chain.
pub const MAX_QUEUE_SIZE: u16 = 1024;

/// Where the fields of the available and the used ring are.
const FLAGS: u64 = 0;
const IDX: u64 = 2;
const ENTRIES: u64 = 4;

const DESCRIPTOR_SIZE: u64 = size_of::<Descriptor>() as u64;
const USED_ELEMENT_SIZE: u64 = 8;

/// A mistake after which the device cannot go on until it is reset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DriverError {
    #[error(transparent)]
    OutsideRam(#[from] OutsideRam),
    #[error("the ring field at {0} is misaligned or not in RAM")]
    RingField(PhysAddr),
    #[error("{count} chains are available in a queue of {size}")]
    TooManyChains { count: u16, size: u16 },
    #[error("descriptor {index} is beyond a table of {size}")]
    DescriptorIndex { index: u16, size: u64 },
    /// A chain or request that makes no sense, in words.
    #[error("{0}")]
    Malformed(&'static str),
}

/// One virtqueue's registers and progress.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Ring {
    pub ready: bool,
    size: u16,
    pub descriptors: PhysAddr,
    pub avail: PhysAddr,
    pub used: PhysAddr,
    next_avail: Wrapping<u16>,
    next_used: Wrapping<u16>,
    /// `next_avail` and `next_used` when the device's last call ended.
    settled_avail: Wrapping<u16>,
    settled_used: Wrapping<u16>,
    has_interrupted: bool,
}

impl Default for Ring {
    fn default() -> Self {
        Self {
            ready: false,
            size: 256,
            descriptors: PhysAddr(0),
            avail: PhysAddr(0),
            used: PhysAddr(0),
            next_avail: Wrapping(0),
            next_used: Wrapping(0),
            settled_avail: Wrapping(0),
            settled_used: Wrapping(0),
            has_interrupted: false,
        }
    }
}

impl Ring {
    pub fn size(&self) -> u16 {
        self.size
    }

    pub fn set_size(&mut self, size: u32) {
        if (1..=MAX_QUEUE_SIZE.into()).contains(&size) {
            self.size = size as u16;
        } else {
            crate::guest_error!("virtio: a queue of {size} entries is not between 1 and {MAX_QUEUE_SIZE}");
        }
    }

    /// Puts the rings after the descriptor table, as section 2.7.2 lays them out. `align` is not zero.
    pub fn lay_out_legacy(&mut self, align: u32) {
        self.avail = self.descriptors + DESCRIPTOR_SIZE * u64::from(self.size);
        // QEMU leaves `used_event` out of the sum. That shows only with a tiny alignment.
        self.used = PhysAddr(self.used_event().0.checked_next_multiple_of(align.into()).unwrap_or(0));
    }

    fn slot(&self, position: Wrapping<u16>) -> u64 {
        (position.0 % self.size).into()
    }

    fn used_event(&self) -> PhysAddr {
        self.avail + ENTRIES + 2 * u64::from(self.size)
    }

    fn avail_event(&self) -> PhysAddr {
        self.used + ENTRIES + USED_ELEMENT_SIZE * u64::from(self.size)
    }

    fn available(&self, ram: &Ram) -> Result<u16, DriverError> {
        match (load(ram, self.avail + IDX)? - self.next_avail).0 {
            count if count > self.size => Err(DriverError::TooManyChains { count, size: self.size }),
            count => Ok(count),
        }
    }

    fn walk<'a>(&self, ram: &'a Ram, head: u16) -> Result<Chain<'a>, DriverError> {
        let mut chain = Chain { head, reader: Reader::default(), writer: Writer::default() };
        let (mut table, mut size, mut index) = (self.descriptors, u64::from(self.size), head);
        let (mut indirect, mut count) = (false, 0);
        loop {
            if u64::from(index) >= size {
                return Err(DriverError::DescriptorIndex { index, size });
            }
            let mut descriptor = Descriptor::default();
            ram.slice(table + DESCRIPTOR_SIZE * u64::from(index), size_of::<Descriptor>())?
                .copy_to(descriptor.as_mut_slice());
            let (address, len) = (PhysAddr(descriptor.addr().0), u64::from(descriptor.len()));
            if descriptor.refers_to_indirect_table() {
                if indirect || !len.is_multiple_of(DESCRIPTOR_SIZE) {
                    return Err(DriverError::Malformed("an indirect table is nested or ends within a descriptor"));
                }
                (table, size, index, indirect) = (address, len / DESCRIPTOR_SIZE, 0, true);
                continue;
            }
            count += 1;
            if count > MAX_QUEUE_SIZE || (chain.reader.len() + chain.writer.len()) as u64 + len > u32::MAX.into() {
                return Err(DriverError::Malformed("a chain loops, or has more than 1024 buffers or 4 GiB"));
            }
            match (len, descriptor.is_write_only()) {
                (0, _) => {}
                (_, true) => chain.writer.push(ram.slice(address, len as usize)?),
                (_, false) if chain.writer.is_empty() => chain.reader.push(ram.slice(address, len as usize)?),
                _ => return Err(DriverError::Malformed("a device-readable buffer follows a device-writable one")),
            }
            if !descriptor.has_next() {
                return Ok(chain);
            }
            index = descriptor.next();
        }
    }

    /// Shows the driver the completed chains, and returns whether it wants an interrupt for them.
    pub fn settle(&mut self, ram: &Ram, features: u64) -> Result<bool, DriverError> {
        self.settled_avail = self.next_avail;
        let (old, new) = (std::mem::replace(&mut self.settled_used, self.next_used), self.next_used);
        if old == new {
            return Ok(false);
        }
        store(ram, self.used + IDX, new)?;
        let wanted = if has(features, VIRTIO_RING_F_EVENT_IDX) {
            !self.has_interrupted || new - load(ram, self.used_event())? - Wrapping(1) < new - old
        } else {
            u32::from(load(ram, self.avail + FLAGS)?.0) & VRING_AVAIL_F_NO_INTERRUPT == 0
        };
        self.has_interrupted = true;
        // This is what keeps a legacy driver going that accepts every feature and never writes `used_event`.
        Ok(wanted || has(features, VIRTIO_F_NOTIFY_ON_EMPTY) && self.available(ram)? == 0)
    }
}

/// A device's queues, for the length of one call.
///
/// The driver sees the completed chains together, and gets at most one interrupt, when the call returns.
pub struct Queues<'a> {
    pub(super) ram: &'a Ram,
    pub(super) rings: &'a mut [Ring],
    pub(super) features: u64,
    pub(super) running: bool,
}

impl<'a> Queues<'a> {
    /// Whether the driver accepted this feature bit.
    pub fn has_feature(&self, bit: u32) -> bool {
        has(self.features, bit)
    }

    /// Whether a driver has set up this queue and is at work. Until then the queue is empty.
    pub fn is_ready(&self, queue: usize) -> bool {
        self.running && self.rings[queue].ready
    }

    /// The most chains that the queue can hold.
    pub fn size(&self, queue: usize) -> usize {
        self.rings[queue].size.into()
    }

    /// Takes the next chain, which the device must complete or put back. After `None`, the driver notifies of the next.
    pub fn pop(&mut self, queue: usize) -> Result<Option<Chain<'a>>, DriverError> {
        if !self.is_ready(queue) {
            return Ok(None);
        }
        let (ram, ring) = (self.ram, &mut self.rings[queue]);
        // A correct driver has no more to give before it sees completions. Another must not hold the hart for ever.
        let spent = (ring.next_avail - ring.settled_avail).0 >= ring.size;
        if spent || ring.available(ram)? == 0 {
            if !has(self.features, VIRTIO_RING_F_EVENT_IDX) {
                return Ok(None);
            }
            store(ram, ring.avail_event(), ring.next_avail)?;
            // The driver may have added a chain before it could see that request.
            if spent || ring.available(ram)? == 0 {
                return Ok(None);
            }
        }
        let head = load(ram, ring.avail + ENTRIES + 2 * ring.slot(ring.next_avail))?;
        let chain = ring.walk(ram, head.0)?;
        ring.next_avail += 1;
        Ok(Some(chain))
    }

    /// Undoes the last `count` pops of this call, whose chains were not completed.
    pub fn put_back(&mut self, queue: usize, count: usize) {
        self.rings[queue].next_avail -= count as u16;
    }

    /// Returns a chain to the driver, with the number of bytes that the device wrote to it.
    pub fn complete(&mut self, queue: usize, chain: &Chain<'_>, written: usize) -> Result<(), DriverError> {
        let ring = &mut self.rings[queue];
        let address = ring.used + ENTRIES + USED_ELEMENT_SIZE * ring.slot(ring.next_used);
        let element = [u32::from(chain.head), written as u32].map(u32::to_le_bytes);
        self.ram.slice(address, USED_ELEMENT_SIZE as usize)?.copy_from(element.as_flattened());
        ring.next_used += 1;
        Ok(())
    }
}

fn has(features: u64, bit: u32) -> bool {
    features >> bit & 1 != 0
}

fn load(ram: &Ram, address: PhysAddr) -> Result<Wrapping<u16>, DriverError> {
    let value = ram.slice(address, 2).ok().and_then(|field| field.load(0, Ordering::Acquire).ok());
    value.map(u16::from_le).map(Wrapping).ok_or(DriverError::RingField(address))
}

/// Stores after all earlier accesses and before all later ones, as both kinds of notification suppression need.
fn store(ram: &Ram, address: PhysAddr, value: Wrapping<u16>) -> Result<(), DriverError> {
    let stored = ram.slice(address, 2).ok().and_then(|field| field.store(value.0.to_le(), 0, Ordering::Release).ok());
    fence(Ordering::SeqCst);
    stored.ok_or(DriverError::RingField(address))
}
