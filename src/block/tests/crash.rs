//! Power cuts, kills and I/O errors under a qcow2 image, on a file layer that can stage them.

use std::sync::Arc;

use parking_lot::Mutex;
use proptest::prelude::*;

use super::model::{History, Kind, Operation, SIZE, make_image, operations, seeded};
use super::*;
use crate::block::file::{HostFile, Medium};
use crate::block::qcow2::{Header, Qcow2};
use crate::block::raw::Raw;

#[derive(Clone)]
enum Event {
    Write(usize, Vec<u8>),
    Extend(usize),
    Sync,
}

impl Event {
    /// `keep` decides for each sector whether it reaches the file.
    fn apply(&self, file: &mut Vec<u8>, mut keep: impl FnMut() -> bool) {
        let grow = |file: &mut Vec<u8>, len: usize| file.extend_from_slice(&vec![0; len.saturating_sub(file.len())]);
        match self {
            Self::Write(offset, bytes) => {
                // Writes start at a sector or lie within one.
                for (offset, sector) in (*offset..).step_by(512).zip(bytes.chunks(512)).filter(|_| keep()) {
                    grow(file, offset + sector.len());
                    file[offset..][..sector.len()].copy_from_slice(sector);
                }
            }
            Self::Extend(len) if keep() => grow(file, *len),
            Self::Extend(_) | Self::Sync => {}
        }
    }
}

#[derive(Default)]
struct Stage {
    /// The file as the host's page cache has it.
    bytes: Vec<u8>,
    log: Vec<Event>,
    reads: usize,
    /// Makes one in so many calls fail.
    failures: Option<(fastrand::Rng, u32)>,
    reads_fail: bool,
    is_device: bool,
}

impl Stage {
    fn attempt(&mut self) -> io::Result<()> {
        let fails = self.failures.as_mut().is_some_and(|(rng, odds)| rng.u32(0..*odds) == 0);
        if fails { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn record(&mut self, event: Event) {
        event.apply(&mut self.bytes, || true);
        self.log.push(event);
    }
}

#[derive(Clone, Default)]
struct StagedFile(Arc<Mutex<Stage>>);

impl Medium for StagedFile {
    fn len(&self) -> io::Result<u64> {
        Ok(self.0.lock().bytes.len() as u64)
    }

    fn read(&self, offset: u64, mut buffer: Buffer) -> io::Result<()> {
        let mut stage = self.0.lock();
        stage.reads += 1;
        if stage.reads_fail {
            stage.attempt()?;
        }
        let bytes = stage.bytes.get(offset as usize..).unwrap_or_default();
        buffer.take(bytes.len() as u64).copy_from(bytes);
        buffer.zero();
        Ok(())
    }

    fn write(&mut self, offset: u64, buffer: Buffer) -> io::Result<()> {
        let (mut stage, mut bytes) = (self.0.lock(), vec![0; buffer.len() as usize]);
        buffer.copy_to(&mut bytes);
        let result = stage.attempt().inspect_err(|_| bytes.truncate(bytes.len() / 1024 * 512));
        stage.record(Event::Write(offset as usize, bytes));
        result
    }

    fn can_extend(&self) -> bool {
        !self.0.lock().is_device
    }

    fn extend(&mut self, len: u64) -> io::Result<()> {
        let mut stage = self.0.lock();
        assert!(len as usize >= stage.bytes.len(), "this would cut the file");
        stage.attempt().map(|()| stage.record(Event::Extend(len as usize)))
    }

    fn punch_hole(&mut self, offset: u64, len: u64) -> io::Result<bool> {
        self.write_zeroes(offset, len.min(self.len()?.saturating_sub(offset))).map(|()| true)
    }

    fn sync(&mut self) -> io::Result<()> {
        let mut stage = self.0.lock();
        if !matches!(stage.log.last(), None | Some(Event::Sync)) {
            stage.log.push(Event::Sync);
        }
        Ok(())
    }
}

/// Opens `disk` on a staged copy of its file.
fn stage(folder: &Folder, cache_bytes: u64) -> (Qcow2, StagedFile) {
    let file = StagedFile::default();
    file.0.lock().bytes = folder.load("disk");
    let base = std::fs::File::open(folder.path("base")).ok();
    let base = base.map(|base| Box::new(Raw::new(Box::new(HostFile::new(base, false)), false).unwrap()) as _);
    (Qcow2::open(Box::new(file.clone()), Header::read(&file).unwrap(), base, true, cache_bytes).unwrap(), file)
}

/// Calls `judge` with files that a crash may leave, and how many events had happened by then.
fn for_each_crash(mut durable: Vec<u8>, log: &[Event], seed: u64, mut judge: impl FnMut(&[u8], usize)) {
    let (mut rng, mut done, mut crashes) = (fastrand::Rng::with_seed(seed), 0, 0);
    for epoch in log.split(|event| matches!(event, Event::Sync)).filter(|epoch| !epoch.is_empty()) {
        let cut = rng.usize(0..epoch.len());
        let mut shuffled: Vec<_> = epoch.iter().collect();
        rng.shuffle(&mut shuffled);
        // A kill keeps the earlier writes. The worst power cut keeps only the later ones. Others tear and reorder.
        let kill = (epoch[..cut].iter().collect(), cut, false);
        let reversal = (epoch[cut..].iter().collect(), epoch.len(), false);
        for (events, happened, torn) in [kill, reversal, (shuffled, epoch.len(), true)] {
            let mut file = durable.clone();
            events.iter().for_each(|event| event.apply(&mut file, || !torn || rng.bool()));
            judge(&file, done + happened);
            crashes += 1;
        }
        epoch.iter().for_each(|event| event.apply(&mut durable, || true));
        done += epoch.len() + 1;
    }
    println!("{crashes} crashes");
}

/// The last number is the size of the cache: a small one makes the image flush of its own accord.
const LAYOUTS: [(&str, History, u64); 6] = [
    ("cluster_size=512,refcount_bits=64", History::Empty, 1 << 20),
    ("cluster_size=4k,compat=0.10", History::Backed, 1 << 20),
    ("cluster_size=1k", History::Snapshots, 32 << 10),
    ("cluster_size=64k", History::Snapshots, 1 << 20),
    ("cluster_size=32k,extended_l2=on", History::Backed, 1 << 20),
    ("cluster_size=16k,refcount_bits=2,compression_type=zstd", History::Compressed, 1 << 20),
];

fn survive_crashes(folder: &Folder, mut model: Vec<u8>, cache_bytes: u64, operations: &[Operation], seed: u64) {
    let (mut image, file) = stage(folder, cache_bytes);
    // Each state of the disk, with the length of the log when its operation began, and when it ended if it flushed.
    let mut states = vec![(model.clone(), 0, Some(0))];
    for operation in operations {
        let began = file.0.lock().log.len();
        operation.apply(&mut image, &mut model, || ()).unwrap();
        states.push((model.clone(), began, (operation.kind == Kind::Flush).then(|| file.0.lock().log.len())));
    }
    drop(image);
    for_each_crash(folder.load("disk"), &file.0.lock().log, seed, |bytes, happened| {
        folder.store("crashed", bytes);
        folder.check("crashed", &[CLEAN, LEAKS]);
        let flushed = states.iter().rposition(|(_, _, ended)| ended.is_some_and(|ended| ended <= happened)).unwrap();
        let possible = states[flushed..].iter().filter(|(_, began, _)| *began <= happened);
        let possible: Vec<_> = possible.map(|(state, ..)| &state[..]).collect();
        assert_sectors_from(&read_all(&mut folder.open("crashed")), &possible);
    });
}

proptest! {
    #![proptest_config(seeded(2))]

    #[test]
    fn a_crash_loses_nothing_that_was_flushed(mut operations in operations(), seed: u64) {
        operations.insert(15, Operation::FILL);
        for (options, history, cache_bytes) in LAYOUTS {
            let folder = Folder::new();
            survive_crashes(&folder, make_image(&folder, options, history), cache_bytes, &operations, seed);
        }
    }

    #[test]
    fn host_errors_damage_nothing(mut operations in operations(), seed: u64) {
        operations.splice(15..15, [Operation::FILL; 3]);
        let mut rng = fastrand::Rng::with_seed(seed);
        for ((options, history, cache_bytes), reads_fail) in LAYOUTS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
            let folder = Folder::new();
            let mut model = make_image(&folder, options, history);
            let (mut image, file) = stage(&folder, cache_bytes);
            file.0.lock().reads_fail = reads_fail;
            let mut failures = 0;
            for operation in &operations {
                file.0.lock().failures = Some((rng.fork(), 1 << rng.u32(0..8)));
                failures += u32::from(operation.apply(&mut image, &mut model, || file.0.lock().failures = None).is_err());
            }
            prop_assert!(failures > 0);
            image.settle().unwrap();
            folder.store("disk", &file.0.lock().bytes);
            folder.check("disk", if reads_fail { &[CLEAN, LEAKS] } else { &[CLEAN] });
            assert_sectors_from(&folder.convert("disk"), &[&model]);
        }
    }
}

#[test]
fn a_crash_while_refcounts_are_rebuilt_leaves_an_image_that_is_rebuilt_again() {
    let folder = Folder::new();
    make_image(&folder, "cluster_size=1k,lazy_refcounts=on", History::Snapshots);
    folder.io("disk", &["write -P 9 100k 900k", "flush", "kill"]);
    let (model, (_, file)) = (folder.convert("disk"), stage(&folder, 1 << 20));
    assert!(!file.0.lock().log.is_empty());
    for_each_crash(folder.load("disk"), &file.0.lock().log, 1, |bytes, _| {
        folder.store("crashed", bytes);
        assert_sectors_from(&read_all(&mut folder.open("crashed")), &[&model]);
        folder.check("crashed", &[CLEAN]);
    });
}

#[test]
fn a_crash_while_marks_change_loses_neither_the_disk_nor_a_mark() {
    let folder = Folder::new();
    let marked = make_image(&folder, "cluster_size=8k", History::Snapshots);
    let (first, (mut image, file)) = (folder.convert("-l first disk"), stage(&folder, 1 << 20));
    image.add("mark").unwrap();
    let mut changed = marked.clone();
    Operation::FILL.apply(&mut image, &mut changed, || ()).unwrap();
    image.remove("second").unwrap();
    image.revert("mark").unwrap();
    image.remove("mark").unwrap();
    drop(image);
    for_each_crash(folder.load("disk"), &file.0.lock().log, 1, |bytes, _| {
        folder.store("crashed", bytes);
        let check = String::from_utf8(folder.try_img("check crashed").stderr).unwrap();
        assert!(check.lines().all(|line| !line.contains("ERROR") || line.contains("OFLAG_COPIED")), "{check}");
        let (mut image, _) = chain::open(&folder.options("crashed"), true).unwrap();
        assert_sectors_from(&read_all(&mut *image), &[&marked, &changed]);
        write(&mut *image, 0, &pattern(9, SIZE)).unwrap();
        let has_mark = image.marks().unwrap().names().unwrap().contains(&"mark".into());
        drop(image);
        assert!(folder.convert("-l first crashed") == first);
        assert!(!has_mark || folder.convert("-l mark crashed") == marked);
        folder.img("check -r all crashed");
    });
}

#[test]
fn a_device_that_is_made_larger_may_hold_anything() {
    let folder = Folder::new();
    let mut model = make_image(&folder, "cluster_size=64k", History::Empty);
    let file = StagedFile(Arc::new(Stage { bytes: folder.load("disk"), is_device: true, ..Stage::default() }.into()));
    let mut image = Qcow2::open(Box::new(file.clone()), Header::read(&file).unwrap(), None, true, 1 << 20).unwrap();
    file.0.lock().bytes.resize(1 << 20, 0xee);
    write(&mut image, 1024, &[1; 512]).unwrap();
    model[1024..][..512].fill(1);
    assert_sectors_from(&read_all(&mut image), &[&model]);
}

#[test]
fn ten_times_the_disk_takes_ten_times_the_calls_at_most() {
    let [usual, large] = [100, 1000].map(|tables| {
        let folder = Folder::new();
        folder.img(&format!("create -f qcow2 -o cluster_size=4k disk {}", tables << 21));
        let (mut image, file) = stage(&folder, 32 << 20);
        (0..tables).for_each(|table| write(&mut image, table << 21, &[1; 4096]).unwrap());
        drop(image);
        let mut image =
            Qcow2::open(Box::new(file.clone()), Header::read(&file).unwrap(), None, true, 32 << 20).unwrap();
        (0..tables).for_each(|table| assert_eq!(try_read(&mut image, table << 21, 512).unwrap(), [1; 512]));
        image.discard(0, tables << 21).unwrap();
        drop(image);
        let stage = file.0.lock();
        stage.reads + stage.log.len()
    });
    assert!(large <= 10 * usual, "{usual} calls, and then {large}");
}

#[test]
fn requests_take_few_system_calls() {
    let folder = Folder::new();
    make_image(&folder, "cluster_size=64k", History::Empty);
    let (mut image, file) = stage(&folder, 1 << 20);
    // The reads, writes and syncs since the last look.
    let calls = || {
        let mut stage = file.0.lock();
        let (reads, log) = (std::mem::take(&mut stage.reads), std::mem::take(&mut stage.log));
        let syncs = log.iter().filter(|event| matches!(event, Event::Sync)).count();
        [reads, log.len() - syncs, syncs]
    };
    write(&mut image, SIZE - 512, &pattern(1, 512)).unwrap();
    calls();
    write(&mut image, 0, &pattern(2, 2 << 20)).unwrap();
    assert_eq!(calls(), [0, 1, 0]);
    try_read(&mut image, 512, 1 << 20).unwrap();
    assert_eq!(calls(), [1, 0, 0]);
    image.flush().unwrap();
    assert_eq!(calls(), [0, 3, 2]);
    write(&mut image, 512, &pattern(3, 1 << 20)).unwrap();
    image.flush().unwrap();
    assert_eq!(calls(), [0, 1, 1]);
    image.settle().unwrap();
    assert_eq!(calls(), [0, 0, 0]);
}

#[test]
fn a_failed_sync_is_never_forgotten() {
    // Linux refuses to sync this device.
    let mut file = HostFile::new(std::fs::File::options().write(true).open("/dev/null").unwrap(), true);
    file.sync().unwrap();
    file.write_bytes(0, &mut [1]).unwrap();
    assert!(file.sync().is_err() && file.sync().is_err());
}
