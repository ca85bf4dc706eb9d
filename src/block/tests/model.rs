//! Random operations on every kind of image, against a model that is a vector of bytes.

use proptest::prelude::*;
use proptest::sample::select;

use super::*;

/// Not a whole number of clusters, and more than the first refcount table covers with the smallest ones.
pub const SIZE: u64 = (3 << 20) - 1536;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Write,
    Zero,
    Unmap,
    Discard,
    Read,
    Flush,
}

#[derive(Clone, Copy, Debug)]
pub struct Operation {
    pub kind: Kind,
    offset: u64,
    len: u64,
    tag: u32,
}

impl Operation {
    pub const FILL: Self = Self { kind: Kind::Write, offset: 512 << 10, len: SIZE - (512 << 10), tag: 77 };

    /// Runs the operation, and brings the model up to date with whatever it was allowed to do.
    /// `recover` runs between the operation and the look at its effects.
    pub fn apply(self, disk: &mut dyn Storage, model: &mut [u8], recover: impl FnOnce()) -> io::Result<()> {
        let Self { kind, offset, len, tag } = self;
        let old = &mut model[offset as usize..][..len as usize];
        let new = match kind {
            Kind::Write => pattern(tag, len),
            Kind::Zero | Kind::Unmap | Kind::Discard => vec![0; len as usize],
            Kind::Read | Kind::Flush => old.to_vec(),
        };
        let result = match kind {
            Kind::Write => write(disk, offset, &new),
            Kind::Zero | Kind::Unmap => disk.write_zeroes(offset, len, kind == Kind::Unmap),
            Kind::Discard => disk.discard(offset, len),
            Kind::Read => try_read(disk, offset, len).map(|bytes| assert_sectors_from(&bytes, &[old])),
            Kind::Flush => disk.flush(),
        };
        recover();
        if result.is_ok() && kind != Kind::Discard {
            old.copy_from_slice(&new);
        } else {
            let actual = try_read(disk, offset, len).unwrap();
            assert_sectors_from(&actual, &[old, &new]);
            old.copy_from_slice(&actual);
        }
        result
    }
}

pub fn operations() -> impl Strategy<Value = Vec<Operation>> {
    use Kind::*;
    let kind = select(&[Write, Write, Write, Write, Zero, Unmap, Discard, Read, Flush][..]);
    let unit = select(&[512, 512, 2048, 4096, 65536][..]);
    // Operations crowd at both ends, so that they meet each other.
    let offset = prop_oneof![0..300_000u64, 0..SIZE, SIZE - 200_000..SIZE];
    let len = prop_oneof![4 => 1..5000u64, 4 => 1..200_000u64, 1 => 1..SIZE / 2];
    let operation = (kind, unit, offset, len, any::<u32>()).prop_map(|(kind, unit, offset, len, tag)| {
        let offset = offset / unit * unit;
        Operation { kind, offset, len: len.next_multiple_of(unit).min(SIZE - offset), tag }
    });
    prop::collection::vec(operation, 20..50)
}

/// What has happened to an image before the test.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum History {
    Empty,
    Preallocated,
    Written,
    Compressed,
    /// It has two internal snapshots, `first` and `second`, which share tables and clusters with the disk.
    Snapshots,
    /// It stands on a shorter raw image, `base`.
    Backed,
}

pub const HISTORIES: [History; 6] = {
    use History::*;
    [Empty, Preallocated, Written, Compressed, Snapshots, Backed]
};

/// Makes the qcow2 image `disk`, and returns its contents.
pub fn make_image(folder: &Folder, options: &str, history: History) -> Vec<u8> {
    let create = |more: &str| folder.img(&format!("create -f qcow2 -o {options}{more} disk {SIZE}"));
    match history {
        History::Empty => create(""),
        History::Preallocated => create(",preallocation=metadata"),
        History::Backed => {
            folder.store("base", &pattern(1, SIZE - 100_352));
            create(",backing_file=base,backing_fmt=raw");
            folder.io("disk", &["write -P 3 10k 3k", "write -z 128k 70k"]);
        }
        History::Written | History::Compressed | History::Snapshots => {
            let mut contents = pattern(2, SIZE);
            contents[200 << 10..2 << 20].fill(0);
            folder.store("source", &contents);
            let compress = if history == History::Written { "" } else { " -c" };
            folder.img(&format!("convert -f raw -O qcow2 -o {options}{compress} source disk"));
        }
    }
    if history == History::Snapshots {
        folder.io("disk", &["write -P 4 60k 100k", "write -z 64k 64k"]);
        folder.img("snapshot -c first disk");
        folder.io("disk", &["write -P 5 1k 2k", "write -P 6 250k 9k"]);
        folder.img("snapshot -c second disk");
    }
    folder.convert("disk")
}

/// Applies the operations over two openings of the disk.
fn exercise(options: &DiskOptions, model: &mut [u8], operations: &[Operation]) {
    for half in operations.chunks(operations.len().div_ceil(2)) {
        let mut disk = Disk::open(options).unwrap();
        assert_sectors_from(&read_all(&mut disk), &[model]);
        half.iter().for_each(|operation| operation.apply(&mut disk, model, || ()).unwrap());
        assert_sectors_from(&read_all(&mut disk), &[model]);
        disk.settle().unwrap();
    }
}

fn exercise_qcow2(options: &str, history: History, operations: &[Operation]) {
    let folder = Folder::new();
    let mut model = make_image(&folder, options, history);
    let snapshots = || match history {
        History::Snapshots => ["first", "second"].map(|name| folder.convert(&format!("-l {name} disk"))).concat(),
        _ => Vec::new(),
    };
    let before = snapshots();
    exercise(&folder.options("disk"), &mut model, operations);
    folder.check("disk", &[CLEAN]);
    folder.store("model", &model);
    folder.img("compare -f qcow2 -F raw disk model");
    assert!(snapshots() == before, "a snapshot changed");
}

/// Options of `qemu-img create`, and a history that suits them.
fn layouts() -> impl Strategy<Value = (String, History)> {
    (9..=21u32, 0..=6u32, 0..4, select(&["zlib", "zstd"][..]), select(&HISTORIES[..])).prop_map(
        |(cluster_bits, refcount_order, variant, compression, history)| {
            let refcount_bits = 1 << refcount_order.max(if history == History::Snapshots { 4 } else { 0 });
            let features = match (variant, cluster_bits) {
                (0, _) => "compat=0.10".into(),
                (1 | 2, 14..) => format!("extended_l2=on,refcount_bits={refcount_bits},compression_type={compression}"),
                _ => format!("refcount_bits={refcount_bits},compression_type={compression}"),
            };
            (format!("cluster_size={},{features}", 1 << cluster_bits), history)
        },
    )
}

/// The same cases on every run, unless `PROPTEST_CASES` asks for more.
pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { max_shrink_iters: 50, ..crate::host::seeded(cases) }
}

proptest! {
    #![proptest_config(seeded(80))]

    #[test]
    fn qcow2_follows_the_model((options, history) in layouts(), operations in operations()) {
        exercise_qcow2(&options, history, &operations);
    }
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn marks_keep_their_states_as_qemu_sees_them((options, history) in layouts(), operations in operations()) {
        let folder = Folder::new();
        let mut model = make_image(&folder, &options, history);
        let (mut image, _) = chain::open(&folder.options("disk"), true).unwrap();
        prop_assume!(image.marks().is_some());
        let mut parts = operations.chunks(operations.len() / 5);
        let mut change = |image: &mut dyn Storage, model: &mut [u8]| {
            parts.next().unwrap().iter().for_each(|operation| operation.apply(image, model, || ()).unwrap());
        };
        let mut kept = Vec::new();
        for name in ["a", "b"] {
            change(&mut *image, &mut model);
            image.marks().unwrap().add(name).unwrap();
            kept.push(model.clone());
        }
        for (name, state) in [("a", 0), ("a", 0), ("b", 1)] {
            image.marks().unwrap().revert(name).unwrap();
            model.clone_from(&kept[state]);
            assert_sectors_from(&read_all(&mut *image), &[&model]);
            change(&mut *image, &mut model);
        }
        image.marks().unwrap().remove("a").unwrap();
        drop(image);
        folder.check("disk", &[CLEAN]);
        assert_sectors_from(&folder.convert("-l b disk"), &[&kept[1]]);
        chain::open(&folder.options("disk"), true).unwrap().0.marks().unwrap().remove("b").unwrap();
        folder.check("disk", &[CLEAN]);
        assert_sectors_from(&folder.convert("disk"), &[&model]);
    }
}

proptest! {
    #![proptest_config(seeded(4))]

    #[test]
    fn the_refcount_table_grows(mut operations in operations(), history in select(&HISTORIES[..])) {
        operations.insert(10, Operation::FILL);
        exercise_qcow2("cluster_size=512,refcount_bits=64", history, &operations);
    }

    #[test]
    fn raw_follows_the_model(operations in operations(), discard: bool) {
        let (folder, mut model) = (Folder::new(), pattern(1, SIZE));
        folder.store("disk", &model);
        exercise(&DiskOptions { discard, ..folder.options("disk") }, &mut model, &operations);
        assert_sectors_from(&folder.load("disk"), &[&model]);
    }

    #[test]
    fn an_overlay_follows_the_model_and_lists_its_changes(operations in operations()) {
        let folder = Folder::new();
        let mut model = make_image(&folder, "cluster_size=64k", History::Backed);
        let before = folder.load("disk");
        let mut disk = Disk::open(&DiskOptions { snapshot: true, ..folder.options("disk") }).unwrap();
        let mut changed = vec![false; (SIZE / 512) as usize];
        for operation in operations {
            operation.apply(&mut disk, &mut model, || ()).unwrap();
            if matches!(operation.kind, Kind::Write | Kind::Zero | Kind::Unmap) {
                changed[operation.offset as usize / 512..][..operation.len as usize / 512].fill(true);
            }
        }
        assert_sectors_from(&read_all(&mut disk), &[&model]);
        let changes = disk.changes().unwrap();
        prop_assert!(changes.windows(2).all(|pair| pair[0].end < pair[1].start));
        let listed = (0..SIZE).step_by(512).map(|offset| changes.iter().any(|range| range.contains(&offset)));
        prop_assert!(listed.eq(changed));
        drop(disk);
        prop_assert!(folder.load("disk") == before);
    }
}
