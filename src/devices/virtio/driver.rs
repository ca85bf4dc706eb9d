//! A guest's driver, for tests. It reaches a device as a guest does: through MMIO registers and rings in RAM.

use std::collections::HashMap;
use std::sync::Arc;

use virtio_bindings::virtio_config::*;
use virtio_bindings::virtio_mmio::*;
use virtio_bindings::virtio_ring::*;
use virtio_queue::desc::split::Descriptor;
use vm_memory::{ByteValued, Bytes};

use super::{MmioVersion, VirtioDevice, VirtioMmio};
use crate::bus::{Device, PhysAddr, Ram};
use crate::devices::testing::Probe;

pub const VERSIONS: [MmioVersion; 2] = [MmioVersion::Legacy, MmioVersion::Modern];
pub const RAM_BASE: u64 = 0x8000_0000;
pub const RAM_END: u64 = RAM_BASE + (16 << 20);
pub const QUEUE_SIZE: u16 = 256;
/// What writable buffers hold before the device writes them.
pub const UNWRITTEN: u8 = 0xee;
/// Buffers are allocated round and round from here. Rings lie below.
const HEAP: u64 = RAM_BASE + (1 << 20);

#[derive(Clone, Copy, Debug)]
pub enum Buffer<'a> {
    Readable(&'a [u8]),
    Writable(usize),
    /// At an address of the test's choice, which need not be in RAM.
    At {
        address: u64,
        len: usize,
        writable: bool,
    },
}

/// A chain that the device has completed.
#[derive(Debug)]
pub struct Used {
    pub head: u16,
    /// The length in the used element.
    pub len: usize,
    /// All of the writable buffers, joined.
    pub bytes: Vec<u8>,
}

impl Used {
    pub fn written(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

#[derive(Default)]
struct Progress {
    next_descriptor: u16,
    next_avail: u16,
    next_used: u16,
    /// The buffers of each chain that is out, by its head.
    chains: HashMap<u16, Vec<Descriptor>>,
}

pub struct Driver {
    pub mmio: VirtioMmio,
    pub ram: Arc<Ram>,
    pub irq: Probe,
    /// Whether `add` uses indirect tables. It starts true if they were negotiated.
    pub indirect: bool,
    queues: Vec<Progress>,
    heap: u64,
}

/// Where a queue's descriptor table, available ring and used ring are. It suits both versions.
pub fn layout(queue: usize) -> [u64; 3] {
    let base = RAM_BASE + 0x4000 * queue as u64;
    [base, base + 0x1000, base + 0x2000]
}

impl Driver {
    /// A device that no driver has touched.
    pub fn attach(device: impl VirtioDevice + 'static, version: MmioVersion) -> Self {
        let (ram, irq) = (Arc::new(Ram::new(PhysAddr(RAM_BASE), RAM_END - RAM_BASE).unwrap()), Probe::default());
        let queues = (0..device.queue_count()).map(|_| Progress::default()).collect();
        let mmio = VirtioMmio::new(version, Box::new(device), ram.clone(), irq.line());
        Self { mmio, ram, irq, indirect: false, queues, heap: HEAP }
    }

    /// A running device, with those of `features` that it offers, and `VERSION_1` if modern.
    pub fn start(device: impl VirtioDevice + 'static, version: MmioVersion, features: u64) -> Self {
        let mut driver = Self::attach(device, version);
        driver.write(VIRTIO_MMIO_GUEST_PAGE_SIZE, 4096);
        driver.restart(features);
        driver
    }

    /// Resets the device and sets it up.
    pub fn restart(&mut self, features: u64) {
        let found = VIRTIO_CONFIG_S_ACKNOWLEDGE | VIRTIO_CONFIG_S_DRIVER;
        self.write(VIRTIO_MMIO_STATUS, 0);
        self.write(VIRTIO_MMIO_STATUS, found);
        let features = (features | 1 << VIRTIO_F_VERSION_1) & self.offered_features();
        self.indirect = features & 1 << VIRTIO_RING_F_INDIRECT_DESC != 0;
        for word in [1, 0] {
            self.write(VIRTIO_MMIO_DRIVER_FEATURES_SEL, word);
            self.write(VIRTIO_MMIO_DRIVER_FEATURES, (features >> (32 * word)) as u32);
        }
        self.write(VIRTIO_MMIO_STATUS, found | VIRTIO_CONFIG_S_FEATURES_OK);
        (0..self.queues.len()).for_each(|queue| self.set_up_queue(queue));
        self.write(VIRTIO_MMIO_STATUS, found | VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK);
    }

    pub fn set_up_queue(&mut self, queue: usize) {
        let rings = layout(queue);
        self.queues[queue] = Progress::default();
        self.ram.write(PhysAddr(rings[0]), &[0; 0x3000]).unwrap();
        self.write(VIRTIO_MMIO_QUEUE_SEL, queue as u32);
        self.write(VIRTIO_MMIO_QUEUE_NUM, QUEUE_SIZE.into());
        if self.read(VIRTIO_MMIO_VERSION) == 1 {
            return self.write(VIRTIO_MMIO_QUEUE_PFN, (rings[0] >> 12) as u32);
        }
        let registers = [VIRTIO_MMIO_QUEUE_DESC_LOW, VIRTIO_MMIO_QUEUE_AVAIL_LOW, VIRTIO_MMIO_QUEUE_USED_LOW];
        for (register, address) in registers.into_iter().zip(rings) {
            self.mmio.write(register.into(), 8, address).unwrap();
        }
        self.write(VIRTIO_MMIO_QUEUE_READY, 1);
    }

    pub fn read(&mut self, register: u32) -> u32 {
        self.mmio.read(register.into(), 4).unwrap() as u32
    }

    pub fn write(&mut self, register: u32, value: u32) {
        self.mmio.write(register.into(), 4, value.into()).unwrap();
    }

    pub fn offered_features(&mut self) -> u64 {
        [1, 0].into_iter().fold(0, |features, word| {
            self.write(VIRTIO_MMIO_DEVICE_FEATURES_SEL, word);
            features << 32 | u64::from(self.read(VIRTIO_MMIO_DEVICE_FEATURES))
        })
    }

    /// A field of the configuration space, of up to 8 bytes.
    pub fn config(&mut self, offset: usize, size: usize) -> u64 {
        self.mmio.read(u64::from(VIRTIO_MMIO_CONFIG) + offset as u64, size).unwrap() & u64::MAX >> (64 - 8 * size)
    }

    pub fn set_config(&mut self, offset: usize, size: usize, value: u64) {
        self.mmio.write(u64::from(VIRTIO_MMIO_CONFIG) + offset as u64, size, value).unwrap();
    }

    pub fn needs_reset(&mut self) -> bool {
        self.read(VIRTIO_MMIO_STATUS) & VIRTIO_CONFIG_S_NEEDS_RESET != 0
    }

    /// Acknowledges the interrupt, and returns whether there was one.
    pub fn take_interrupt(&mut self) -> bool {
        let (was_high, causes) = (self.irq.is_high(), self.read(VIRTIO_MMIO_INTERRUPT_STATUS));
        self.write(VIRTIO_MMIO_INTERRUPT_ACK, causes);
        assert!(was_high == (causes != 0) && !self.irq.is_high());
        was_high
    }

    pub fn load<T: ByteValued>(&self, address: u64) -> T {
        self.ram.slice(PhysAddr(address), size_of::<T>()).unwrap().read_obj(0).unwrap()
    }

    pub fn store<T: ByteValued>(&self, address: u64, value: T) {
        self.ram.slice(PhysAddr(address), size_of::<T>()).unwrap().write_obj(value, 0).unwrap();
    }

    /// Copies bytes into RAM, apart from their neighbours, and returns where.
    fn allocate(&mut self, bytes: &[u8]) -> u64 {
        let address = if self.heap + bytes.len() as u64 >= RAM_END { HEAP } else { self.heap };
        self.heap = (address + bytes.len() as u64 + 1).next_multiple_of(16);
        self.ram.write(PhysAddr(address), bytes).unwrap();
        address
    }

    /// Makes a chain available without notifying, and returns its head.
    pub fn add(&mut self, queue: usize, buffers: &[Buffer<'_>]) -> u16 {
        let head = self.queues[queue].next_descriptor;
        let mut chain = Vec::new();
        for (position, buffer) in (1..).zip(buffers) {
            let (address, len, writable) = match *buffer {
                Buffer::Readable(bytes) => (self.allocate(bytes), bytes.len(), false),
                Buffer::Writable(len) => (self.allocate(&vec![UNWRITTEN; len]), len, true),
                Buffer::At { address, len, writable } => (address, len, writable),
            };
            let more = usize::from(position) < buffers.len();
            let flags = u32::from(writable) * VRING_DESC_F_WRITE + u32::from(more) * VRING_DESC_F_NEXT;
            let next = if self.indirect { position } else { (head + position) % QUEUE_SIZE };
            chain.push(Descriptor::new(address, len as u32, flags as u16, next));
        }
        if self.indirect {
            let table: Vec<u8> = chain.iter().flat_map(ByteValued::as_slice).copied().collect();
            let address = self.allocate(&table);
            self.add_raw(queue, &[Descriptor::new(address, table.len() as u32, VRING_DESC_F_INDIRECT as u16, 0)]);
        } else {
            self.add_raw(queue, &chain);
        }
        self.queues[queue].chains.insert(head, chain);
        head
    }

    /// Puts these in the next entries of the descriptor table, which start from 0, and makes the first available.
    pub fn add_raw(&mut self, queue: usize, descriptors: &[Descriptor]) {
        let [table, avail, _] = layout(queue);
        let Progress { next_descriptor: head, next_avail: position, .. } = self.queues[queue];
        for (index, descriptor) in (head..).zip(descriptors) {
            self.store(table + 16 * u64::from(index % QUEUE_SIZE), *descriptor);
        }
        self.store(avail + 4 + 2 * u64::from(position % QUEUE_SIZE), head);
        self.store(avail + 2, position.wrapping_add(1));
        self.queues[queue].next_descriptor = (head + descriptors.len() as u16) % QUEUE_SIZE;
        self.queues[queue].next_avail = position.wrapping_add(1);
    }

    pub fn notify(&mut self, queue: usize) {
        self.write(VIRTIO_MMIO_QUEUE_NOTIFY, queue as u32);
    }

    /// What the machine does after the back end's waker.
    pub fn service(&mut self) {
        self.mmio.service();
    }

    /// Takes the next completed chain, and asks for an interrupt at the one after.
    pub fn take_used(&mut self, queue: usize) -> Option<Used> {
        let ([_, avail, used], position) = (layout(queue), self.queues[queue].next_used);
        if self.load::<u16>(used + 2) == position {
            return None;
        }
        let [head, len] = self.load::<[u32; 2]>(used + 4 + 8 * u64::from(position % QUEUE_SIZE));
        self.queues[queue].next_used = position.wrapping_add(1);
        self.store(avail + 4 + 2 * u64::from(QUEUE_SIZE), position.wrapping_add(1));
        let chain = self.queues[queue].chains.remove(&(head as u16)).expect("the used element names a head");
        let mut bytes = Vec::new();
        for descriptor in chain.iter().filter(|descriptor| descriptor.is_write_only() && descriptor.len() != 0) {
            let start = bytes.len();
            bytes.resize(start + descriptor.len() as usize, 0);
            self.ram.read(PhysAddr(descriptor.addr().0), &mut bytes[start..]).unwrap();
        }
        Some(Used { head: head as u16, len: len as usize, bytes })
    }

    /// Adds a chain and notifies. The device must complete it at once.
    pub fn request(&mut self, queue: usize, buffers: &[Buffer<'_>]) -> Used {
        let head = self.add(queue, buffers);
        self.notify(queue);
        let used = self.take_used(queue).expect("the device completes the request");
        assert_eq!(used.head, head);
        used
    }
}
