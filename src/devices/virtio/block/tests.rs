use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use proptest::prelude::*;

use super::super::driver::Buffer::{At, Readable, Writable};
use super::super::driver::{Driver, RAM_BASE, RAM_END, VERSIONS};
use super::*;
use crate::block::{Disk, DiskOptions};
use crate::bus::{CodeListener, Device, PAGE_SIZE};

const SECTORS: u64 = 2048;
const ALL_FEATURES: u64 = u64::MAX;
const WCE: usize = offset_of!(virtio_blk_config, wce);
const OK: u8 = VIRTIO_BLK_S_OK as u8;
const IOERR: u8 = VIRTIO_BLK_S_IOERR as u8;
const UNSUPP: u8 = VIRTIO_BLK_S_UNSUPP as u8;

/// What the image holds at first.
fn contents(sectors: Range<u64>) -> Vec<u8> {
    (sectors.start * 512..sectors.end * 512).map(|offset| (offset % 251) as u8).collect()
}

fn start(version: usize, options: DiskOptions) -> Driver {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, contents(0..SECTORS)).unwrap();
    let disk = Disk::open(&DiskOptions { path: file.path().into(), ..options }).unwrap();
    Driver::start(VirtioBlock::new(Box::new(disk), "disk-7", Pacer::counted().0), VERSIONS[version], ALL_FEATURES)
}

fn header(kind: u32, sector: u64) -> Vec<u8> {
    [u64::from(kind).to_le_bytes(), sector.to_le_bytes()].concat()
}

fn segment(sector: u64, num_sectors: u32, flags: u32) -> Vec<u8> {
    [&sector.to_le_bytes()[..], &num_sectors.to_le_bytes(), &flags.to_le_bytes()].concat()
}

/// Returns the status.
fn send(driver: &mut Driver, kind: u32, sector: u64, data: &[u8]) -> u8 {
    let used = driver.request(0, &[Readable(&header(kind, sector)), Readable(data), Writable(1)]);
    assert_eq!(used.len, 1);
    used.bytes[0]
}

/// Returns the data and the status.
fn fetch(driver: &mut Driver, kind: u32, sector: u64, len: usize) -> (Vec<u8>, u8) {
    let used = driver.request(0, &[Readable(&header(kind, sector)), Writable(len), Writable(1)]);
    assert_eq!(used.len, len + 1);
    (used.bytes[..len].into(), used.bytes[len])
}

/// A disk that only notes what it is asked.
#[derive(Clone, Default)]
struct Notebook {
    calls: Arc<Mutex<Vec<String>>>,
    write_through: bool,
    failure: Arc<Mutex<Option<io::ErrorKind>>>,
}

impl Notebook {
    fn start(&self, features: u64) -> Driver {
        self.start_paced(features, Pacer::counted().0)
    }

    fn start_paced(&self, features: u64, pacer: Pacer) -> Driver {
        Driver::start(VirtioBlock::new(Box::new(self.clone()), &"x".repeat(30), pacer), VERSIONS[1], features)
    }

    fn note(&self, call: impl Into<String>) -> io::Result<()> {
        self.calls.lock().push(call.into());
        self.failure.lock().map_or(Ok(()), |kind| Err(kind.into()))
    }

    fn take(&self) -> String {
        std::mem::take(&mut *self.calls.lock()).join(", ")
    }
}

crate::stateless!(Notebook);

impl Storage for Notebook {
    fn properties(&self) -> Properties {
        Properties { size: 1 << 50, read_only: false, write_through: self.write_through }
    }

    fn read(&mut self, _offset: u64, _buffer: Buffer) -> io::Result<()> {
        self.note("read")
    }

    fn write(&mut self, _offset: u64, _buffer: Buffer) -> io::Result<()> {
        self.note("write")
    }

    fn write_zeroes(&mut self, offset: u64, len: u64, unmap: bool) -> io::Result<()> {
        self.note(format!("zero {offset:#x} {len} {unmap}"))
    }

    fn discard(&mut self, offset: u64, len: u64) -> io::Result<()> {
        self.note(format!("discard {offset:#x} {len}"))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.note("flush")
    }

    fn settle(&mut self) -> io::Result<()> {
        self.note("settle")
    }
}

#[test]
fn a_read_into_three_buffers_fills_them_in_order() {
    for version in 0..2 {
        let mut driver = start(version, DiskOptions::default());
        driver.indirect = false;
        let request = header(VIRTIO_BLK_T_IN, 5);
        let used = driver.request(0, &[Readable(&request), Writable(512), Writable(512), Writable(512), Writable(1)]);
        assert_eq!((used.len, used.bytes), (1537, [contents(5..8), vec![OK]].concat()));
        assert!(driver.take_used(0).is_none());
    }
}

#[test]
fn a_read_may_end_at_the_last_byte_of_ram_and_tells_compiled_code() {
    #[derive(Default)]
    struct Writes(Mutex<Vec<Range<usize>>>);
    impl CodeListener for Writes {
        fn written(&self, _page: usize, bytes: Range<usize>) {
            self.0.lock().push(bytes);
        }
    }
    let (mut driver, writes) = (start(0, DiskOptions::default()), Arc::new(Writes::default()));
    driver.ram.watch().listen(Arc::downgrade(&writes) as _);
    driver.ram.watch().watch(((RAM_END - RAM_BASE) / PAGE_SIZE - 1) as usize);
    let buffer = At { address: RAM_END - 512, len: 512, writable: true };
    let used = driver.request(0, &[Readable(&header(VIRTIO_BLK_T_IN, 1)), buffer, Writable(1)]);
    assert_eq!(used.written(), [contents(1..2), vec![OK]].concat());
    assert_eq!(*writes.0.lock(), vec![3584..4096; 1]);
}

#[test]
fn a_request_may_have_seg_max_buffers() {
    let mut driver = start(1, DiskOptions::default());
    let count = driver.config(offset_of!(virtio_blk_config, seg_max), 4);
    let request = header(VIRTIO_BLK_T_IN, 0);
    let chain = [vec![Readable(&request)], vec![Writable(512); count as usize], vec![Writable(1)]].concat();
    assert_eq!(driver.request(0, &chain).written(), [contents(0..count), vec![OK]].concat());
}

#[test]
fn the_configuration_and_the_serial_describe_the_disk() {
    let mut driver = start(0, DiskOptions::default());
    assert_eq!([driver.config(0, 8), driver.config(20, 4), driver.config(32, 1)], [SECTORS, 512, 1]);
    assert_eq!(fetch(&mut driver, VIRTIO_BLK_T_GET_ID, 0, 20), ([&b"disk-7"[..], &[0; 14]].concat(), OK));
    assert_eq!(fetch(&mut driver, VIRTIO_BLK_T_GET_ID, 0, 4), (b"disk".into(), OK));
    let mut driver = Notebook::default().start(ALL_FEATURES);
    assert_eq!(fetch(&mut driver, VIRTIO_BLK_T_GET_ID, 0, 21), ([&[b'x'; 20][..], &[0]].concat(), OK));
}

#[test]
fn a_wrong_request_fails_alone() {
    let mut driver = start(1, DiskOptions::default());
    for (sector, len) in [(SECTORS, 512), (SECTORS - 1, 1024), (1 << 55, 512), (u64::MAX, 512), (0, 511)] {
        assert_eq!(fetch(&mut driver, VIRTIO_BLK_T_IN, sector, len), (vec![0; len], IOERR));
        assert_eq!(send(&mut driver, VIRTIO_BLK_T_OUT, sector, &vec![1; len]), IOERR);
    }
    for (kind, data, status) in [
        (VIRTIO_BLK_T_SCSI_CMD, vec![], UNSUPP),
        (VIRTIO_BLK_T_DISCARD, segment(0, 1, 1), UNSUPP),
        (VIRTIO_BLK_T_WRITE_ZEROES, segment(0, 1, 2), UNSUPP),
        (VIRTIO_BLK_T_WRITE_ZEROES, segment(0, 1, 0).repeat(2), UNSUPP),
        (VIRTIO_BLK_T_WRITE_ZEROES, segment(SECTORS - 1, 2, 0), IOERR),
        (VIRTIO_BLK_T_WRITE_ZEROES, vec![0; 15], IOERR),
    ] {
        assert_eq!(send(&mut driver, kind, 0, &data), status);
    }
    assert_eq!(fetch(&mut driver, VIRTIO_BLK_T_IN, 0, 1 << 20), (contents(0..SECTORS), OK));
}

#[test]
fn a_request_with_no_header_or_no_status_stops_the_device() {
    for chain in [&[Readable(&[0; 15]), Writable(1)][..], &[Readable(&[0; 16])]] {
        let mut driver = start(1, DiskOptions::default());
        driver.add(0, chain);
        driver.notify(0);
        assert!(driver.needs_reset());
    }
}

#[test]
fn a_read_only_disk_says_so_and_refuses_changes() {
    let mut driver = start(1, DiskOptions { read_only: true, ..Default::default() });
    assert_eq!(driver.offered_features() & (WRITABLE_FEATURES | 1 << VIRTIO_BLK_F_RO), 1 << VIRTIO_BLK_F_RO);
    assert_eq!(send(&mut driver, VIRTIO_BLK_T_OUT, 0, &[1; 512]), IOERR);
    assert_eq!(send(&mut driver, VIRTIO_BLK_T_WRITE_ZEROES, 0, &segment(0, 1, 0)), IOERR);
    assert_eq!(send(&mut driver, VIRTIO_BLK_T_FLUSH, 0, &[]), OK);
    assert_eq!(fetch(&mut driver, VIRTIO_BLK_T_IN, 0, 512), (contents(0..1), OK));
}

#[test]
fn writes_are_flushed_unless_the_cache_is_on_and_the_driver_can_flush() {
    let write = |driver: &mut Driver, disk: &Notebook| {
        assert_eq!(send(driver, VIRTIO_BLK_T_OUT, 0, &[1; 512]), OK);
        (driver.config(WCE, 1), disk.take())
    };
    let (cached, flushed) = ((1, "write".to_owned()), (0, "write, flush".to_owned()));
    let disk = Notebook::default();
    let mut driver = disk.start(ALL_FEATURES);
    assert_eq!(write(&mut driver, &disk), cached);
    driver.set_config(WCE, 1, 0);
    assert_eq!(write(&mut driver, &disk), flushed);
    driver.restart(ALL_FEATURES);
    assert_eq!(write(&mut driver, &disk), cached);
    driver.restart(!(1 << VIRTIO_BLK_F_FLUSH));
    assert_eq!(write(&mut driver, &disk), flushed);

    let disk = Notebook { write_through: true, ..Default::default() };
    let mut driver = disk.start(ALL_FEATURES);
    assert_eq!(write(&mut driver, &disk), flushed);
    driver.set_config(WCE, 1, 1);
    assert_eq!(write(&mut driver, &disk), cached);
}

#[test]
fn a_legacy_driver_sees_one_cache_mode_before_and_after_it_gives_its_features() {
    let device = VirtioBlock::new(Box::new(Notebook::default()), "", Pacer::counted().0);
    let mut driver = Driver::attach(device, VERSIONS[0]);
    assert_eq!(driver.config(WCE, 1), 1);
    for features in [ALL_FEATURES, !(1 << VIRTIO_BLK_F_FLUSH)] {
        driver.restart(features);
        assert_eq!(driver.config(WCE, 1), 1);
    }
}

#[test]
fn discard_zero_and_flush_reach_the_disk() {
    let disk = Notebook::default();
    let mut driver = disk.start(ALL_FEATURES);
    assert_eq!(send(&mut driver, VIRTIO_BLK_T_DISCARD, 0, &segment(1 << 35, 2, 0)), OK);
    assert_eq!(send(&mut driver, VIRTIO_BLK_T_WRITE_ZEROES, 0, &segment(1, 1, 0)), OK);
    assert_eq!(send(&mut driver, VIRTIO_BLK_T_WRITE_ZEROES, 0, &segment(2, 1, 1)), OK);
    assert_eq!(send(&mut driver, VIRTIO_BLK_T_DISCARD, 0, &segment(0, MAX_CLEARED_SECTORS + 1, 0)), IOERR);
    assert_eq!(send(&mut driver, VIRTIO_BLK_T_FLUSH, 0, &[]), OK);
    driver.mmio.flush().unwrap();
    assert_eq!(disk.take(), "discard 0x100000000000 1024, zero 0x200 512 false, zero 0x400 512 true, flush, settle");
}

#[test]
fn a_flush_may_have_its_legacy_number() {
    let disk = Notebook::default();
    assert_eq!(send(&mut disk.start(ALL_FEATURES), T_FLUSH_OUT, 0, &[]), OK);
    assert_eq!(disk.take(), "flush");
}

#[test]
fn a_host_error_reaches_the_guest() {
    let mut driver = Notebook { failure: Arc::new(Some(io::ErrorKind::StorageFull).into()), ..Default::default() }
        .start(ALL_FEATURES);
    assert_eq!(fetch(&mut driver, VIRTIO_BLK_T_IN, 0, 512).1, IOERR);
    assert_eq!(send(&mut driver, VIRTIO_BLK_T_OUT, 0, &[1; 512]), IOERR);
    assert_eq!(send(&mut driver, VIRTIO_BLK_T_FLUSH, 0, &[]), IOERR);
    assert!(driver.mmio.flush().is_err() && !driver.needs_reset());
}

#[test]
fn a_request_that_paused_the_machine_is_made_again_and_keeps_its_place() {
    let (disk, (pacer, clock)) = (Notebook::default(), Pacer::counted());
    let mut driver = disk.start_paced(ALL_FEATURES, pacer);
    *disk.failure.lock() = Some(TRY_AGAIN);
    driver.add(0, &[Readable(&header(VIRTIO_BLK_T_OUT, 0)), Readable(&[1; 512]), Writable(1)]);
    driver.add(0, &[Readable(&header(VIRTIO_BLK_T_FLUSH, 0)), Writable(1)]);
    driver.notify(0);
    driver.service();
    assert!(driver.take_used(0).is_none() && !driver.take_interrupt());
    *disk.failure.lock() = None;
    clock.set_nanos(clock.next_deadline());
    driver.service();
    assert_eq!([(); 2].map(|()| driver.take_used(0).unwrap().bytes), [[OK]; 2]);
    assert_eq!((disk.take(), driver.take_interrupt()), ("write, write, flush".into(), true));
}

#[test]
fn a_queue_of_long_requests_is_served_a_little_at_a_time() {
    let huge = At { address: RAM_BASE, len: 8 << 20, writable: false };
    let segment = segment(0, MAX_CLEARED_SECTORS, 0);
    for (kind, data, at_once) in [
        (VIRTIO_BLK_T_OUT, huge, 8),
        (VIRTIO_BLK_T_WRITE_ZEROES, Readable(&segment), 1),
        (VIRTIO_BLK_T_FLUSH, Readable(&[]), 64),
    ] {
        let (pacer, clock) = Pacer::counted();
        let mut driver = Notebook::default().start_paced(ALL_FEATURES, pacer);
        (0..128).for_each(|_| _ = driver.add(0, &[Readable(&header(kind, 0)), data, Writable(1)]));
        driver.notify(0);
        for _ in 0..128 / at_once {
            assert_eq!(std::iter::from_fn(|| driver.take_used(0)).count(), at_once);
            clock.set_nanos(clock.next_deadline());
            driver.service();
        }
        assert_eq!(clock.next_deadline(), u64::MAX);
    }
}

/// Cuts `0..len` at these points, where they fall inside.
fn pieces(len: usize, cuts: &[usize]) -> Vec<Range<usize>> {
    let mut points: Vec<_> = cuts.iter().map(|&cut| cut.min(len)).chain([0, len]).collect();
    points.sort_unstable();
    points.windows(2).map(|pair| pair[0]..pair[1]).collect()
}

proptest! {
    #![proptest_config(crate::host::seeded(24))]

    #[test]
    fn a_request_may_be_split_at_any_byte(
        version in 0..2usize,
        sector in prop_oneof![0..2u64, SECTORS - 4..SECTORS - 2],
        data in prop::collection::vec(any::<u8>(), 1536),
        cuts in prop::collection::vec(prop_oneof![0..20usize, 0..1600usize], 0..8),
    ) {
        let mut driver = start(version, DiskOptions::default());
        let request = [header(VIRTIO_BLK_T_OUT, sector), data.clone()].concat();
        let readable = pieces(request.len(), &cuts).into_iter().map(|piece| Readable(&request[piece]));
        prop_assert_eq!(driver.request(0, &readable.chain([Writable(1)]).collect::<Vec<_>>()).bytes, [OK]);

        let request = header(VIRTIO_BLK_T_IN, sector);
        let readable = pieces(16, &cuts).into_iter().map(|piece| Readable(&request[piece]));
        let writable = pieces(1537, &cuts).into_iter().map(|piece| Writable(piece.len()));
        let used = driver.request(0, &readable.chain(writable).collect::<Vec<_>>());
        prop_assert_eq!(used.written(), [data, vec![OK]].concat());
    }
}
