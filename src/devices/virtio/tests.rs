//! The queues and the MMIO transport, seen by a driver.

use proptest::collection::vec;
use proptest::prelude::*;
use virtio_bindings::virtio_config::*;
use virtio_bindings::virtio_mmio::*;
use virtio_bindings::virtio_ring::*;
use virtio_queue::desc::split::Descriptor;

use super::driver::Buffer::{At, Readable, Writable};
use super::driver::{Driver, QUEUE_SIZE, RAM_BASE, RAM_END, UNWRITTEN, VERSIONS, layout};
use super::*;
use crate::bus::Device;
use crate::devices::testing::{seeded, traffic};

const EVENT_IDX: u64 = 1 << VIRTIO_RING_F_EVENT_IDX;
const INDIRECT_DESC: u64 = 1 << VIRTIO_RING_F_INDIRECT_DESC;
const NEXT: u16 = VRING_DESC_F_NEXT as u16;
const INDIRECT: u16 = VRING_DESC_F_INDIRECT as u16;

/// On queue 0, copies what it reads to what it writes. On queue 1, completes chains only in pairs.
#[derive(Default)]
struct Echo([u8; 6]);

crate::stateless!(Echo);

impl VirtioDevice for Echo {
    fn id(&self) -> u32 {
        42
    }

    fn queue_count(&self) -> usize {
        2
    }

    fn config(&self) -> Vec<u8> {
        self.0.to_vec()
    }

    fn write_config(&mut self, offset: usize, bytes: &[u8]) {
        self.0[offset..][..bytes.len()].copy_from_slice(bytes);
    }

    fn notify(&mut self, _queue: usize, queues: &mut Queues<'_>) -> Result<(), DriverError> {
        while let Some(mut chain) = queues.pop(0)? {
            let mut bytes = vec![0; chain.reader.len().min(1 << 16)];
            let (front, back) = bytes.split_at_mut(chain.reader.len().min(5));
            chain.reader.split_to(front.len()).get(front);
            chain.reader.get(back);
            let written = chain.writer.put(&bytes);
            queues.complete(0, &chain, written)?;
        }
        self.service(queues)
    }

    fn service(&mut self, queues: &mut Queues<'_>) -> Result<(), DriverError> {
        while let Some(first) = queues.pop(1)? {
            let Some(second) = queues.pop(1)? else {
                queues.put_back(1, 1);
                break;
            };
            queues.complete(1, &first, 0)?;
            queues.complete(1, &second, 0)?;
        }
        Ok(())
    }
}

fn start(features: u64) -> Driver {
    Driver::start(Echo::default(), MmioVersion::Legacy, features)
}

fn assert_echoes(driver: &mut Driver) {
    assert_eq!(driver.request(0, &[Readable(b"hello, world"), Writable(12)]).written(), b"hello, world");
}

#[test]
fn there_is_no_shared_memory_region() {
    let mut driver = Driver::start(Echo::default(), MmioVersion::Modern, 0);
    assert!((VIRTIO_MMIO_SHM_LEN_LOW..=VIRTIO_MMIO_SHM_BASE_HIGH).step_by(4).all(|at| driver.read(at) == u32::MAX));
}

#[test]
fn slots_identify_themselves() {
    assert_eq!(MmioVersion::default(), MmioVersion::Legacy);
    for (version, number) in VERSIONS.into_iter().zip(1..) {
        let identity = |slot: &mut VirtioMmio| [0, 4, 8, 12].map(|offset| slot.read(offset, 4).unwrap());
        assert_eq!(identity(&mut VirtioMmio::empty(version)), [0x7472_6976, number, 0, 0x554d_4551]);
        let mut driver = Driver::attach(Echo::default(), version);
        assert_eq!(identity(&mut driver.mmio), [0x7472_6976, number, 42, 0x554d_4551]);
        assert_eq!(driver.offered_features() >> VIRTIO_F_VERSION_1, number - 1);
        driver.write(VIRTIO_MMIO_QUEUE_SEL, 2);
        assert_eq!(driver.read(VIRTIO_MMIO_QUEUE_NUM_MAX), 0);
    }
}

#[test]
fn configuration_is_reached_with_any_size() {
    let mut driver = start(0);
    driver.set_config(2, 4, 0x4433_2211);
    driver.set_config(5, 2, 0x9999);
    assert_eq!((driver.config(3, 1), driver.config(0, 8)), (0x22, 0xffff_4433_2211_0000));
}

#[test]
fn a_legacy_driver_may_skip_the_page_size_the_features_and_the_status() {
    let mut driver = Driver::attach(Echo::default(), MmioVersion::Legacy);
    driver.write(VIRTIO_MMIO_QUEUE_NUM, QUEUE_SIZE.into());
    driver.write(VIRTIO_MMIO_QUEUE_ALIGN, 0);
    driver.write(VIRTIO_MMIO_QUEUE_PFN, RAM_BASE as u32);
    assert_echoes(&mut driver);
}

#[test]
fn a_modern_driver_may_leave_out_version_1_and_be_ready_before_its_queue() {
    let mut driver = Driver::attach(Echo::default(), MmioVersion::Modern);
    driver.write(VIRTIO_MMIO_DRIVER_FEATURES, 0);
    driver.write(VIRTIO_MMIO_STATUS, 15);
    assert_eq!((driver.read(VIRTIO_MMIO_STATUS), driver.read(VIRTIO_MMIO_QUEUE_READY)), (15, 0));
    driver.set_up_queue(0);
    assert_echoes(&mut driver);
}

#[test]
fn a_legacy_driver_that_accepts_everything_blindly_gets_its_interrupts() {
    let mut driver = start(u64::MAX);
    for _ in 0..3 {
        driver.add(0, &[Writable(1)]);
        driver.notify(0);
    }
    assert_eq!(driver.irq.take_events(), 3);
}

#[test]
fn the_driver_can_suppress_interrupts() {
    let mut driver = start(0);
    driver.store(layout(0)[1], VRING_AVAIL_F_NO_INTERRUPT as u16);
    assert_echoes(&mut driver);
    assert!(!driver.take_interrupt());

    driver.restart(EVENT_IDX);
    assert_echoes(&mut driver);
    assert!(driver.take_interrupt());
    driver.store(layout(0)[1] + 4 + 2 * u64::from(QUEUE_SIZE), 2u16);
    for expected in [false, true, false] {
        driver.add(0, &[Writable(1)]);
        driver.notify(0);
        assert_eq!(driver.take_interrupt(), expected);
    }
}

#[test]
fn a_chain_put_back_is_taken_again_and_the_next_is_notified() {
    let mut driver = start(EVENT_IDX);
    let first = driver.add(1, &[Writable(1)]);
    driver.service();
    assert!(driver.take_used(1).is_none());
    assert_eq!(driver.load::<u16>(layout(1)[2] + 4 + 8 * u64::from(QUEUE_SIZE)), 1);
    let second = driver.add(1, &[Writable(1)]);
    driver.notify(1);
    assert_eq!([(); 2].map(|()| driver.take_used(1).unwrap().head), [first, second]);
    assert_eq!(driver.irq.take_events(), 1);
}

#[test]
fn full_rings_are_served_past_the_wrap_of_their_indices() {
    let mut driver = start(EVENT_IDX);
    for _ in 0..=u16::MAX / QUEUE_SIZE + 1 {
        (0..QUEUE_SIZE).for_each(|_| _ = driver.add(0, &[At { address: 0, len: 0, writable: false }]));
        driver.notify(0);
        assert!(driver.take_interrupt());
        assert_eq!(std::iter::from_fn(|| driver.take_used(0)).count(), usize::from(QUEUE_SIZE));
    }
}

#[test]
fn a_buffer_may_end_with_ram() {
    let last = At { address: RAM_END - 3, len: 3, writable: true };
    assert_eq!(start(0).request(0, &[Readable(b"end"), last]).written(), b"end");
}

#[test]
fn a_bad_chain_stops_the_device_until_reset() {
    let table = layout(0)[0];
    let chains: [&[Descriptor]; 8] = [
        &[Descriptor::new(RAM_BASE, 1, NEXT, 1), Descriptor::new(RAM_BASE, 0, NEXT, 0)],
        &[Descriptor::new(RAM_BASE, 1, NEXT, QUEUE_SIZE)],
        &[Descriptor::new(RAM_END - 3, 4, 0, 0)],
        &[Descriptor::new(u64::MAX, 2, 0, 0)],
        &[Descriptor::new(table, 16, INDIRECT, 0)],
        &[Descriptor::new(table + 16, 17, INDIRECT, 0)],
        &[Descriptor::new(0x1000, 16, INDIRECT, 0)],
        &[Descriptor::new(RAM_BASE, 1, NEXT | VRING_DESC_F_WRITE as u16, 1), Descriptor::new(RAM_BASE, 1, 0, 0)],
    ];
    for (version, chain) in VERSIONS.into_iter().flat_map(|version| chains.map(|chain| (version, chain))) {
        let mut driver = Driver::start(Echo::default(), version, 0);
        driver.add_raw(0, chain);
        driver.notify(0);
        assert!(driver.needs_reset() && driver.take_interrupt(), "{chain:?}");
        driver.add(0, &[Writable(1)]);
        driver.notify(0);
        assert!(driver.take_used(0).is_none() && !driver.take_interrupt());
        driver.restart(0);
        assert_echoes(&mut driver);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_request_may_be_split_anywhere(
        pieces in vec(vec(any::<u8>(), 0..20), 1..8),
        rooms in vec(0..20usize, 0..8),
        modern: bool,
        indirect: bool,
    ) {
        let mut driver = Driver::start(Echo::default(), VERSIONS[usize::from(modern)], u64::from(indirect) * INDIRECT_DESC);
        let buffers: Vec<_> = pieces.iter().map(|piece| Readable(piece)).chain(rooms.iter().map(|&len| Writable(len))).collect();
        let used = driver.request(0, &buffers);
        let mut expected = pieces.concat();
        prop_assert_eq!(used.len, expected.len().min(rooms.iter().sum()));
        expected.resize(rooms.iter().sum(), UNWRITTEN);
        prop_assert_eq!(used.bytes, expected);
    }

    #[test]
    fn reset_recovers_from_any_rings_and_register_traffic(
        descriptors in vec((RAM_BASE - 16..RAM_BASE + 0x3000, prop_oneof![0..64u32, any::<u32>()], 0..8u16, 0..9u16), 1..9),
        accesses in traffic((0..0x44u64).prop_map(|word| 4 * word), 4),
        modern: bool,
        features: u64,
    ) {
        let mut driver = Driver::start(Echo::default(), VERSIONS[usize::from(modern)], features);
        let descriptors: Vec<_> = descriptors.into_iter().map(|(a, len, flags, next)| Descriptor::new(a, len, flags, next)).collect();
        driver.add_raw(0, &descriptors);
        for access in accesses {
            access.apply(&mut driver.mmio);
            driver.notify(0);
        }
        driver.write(VIRTIO_MMIO_GUEST_PAGE_SIZE, 4096);
        driver.restart(0);
        assert_echoes(&mut driver);
    }
}
