//! Files that must not open, and damage that must not spread.

use proptest::prelude::*;
use proptest::sample::select;

use super::model::{History, SIZE, make_image, seeded};
use super::*;

#[test]
fn other_formats_are_refused_by_name() {
    let folder = Folder::new();
    for format in ["vmdk", "vmdk -o subformat=monolithicFlat", "vdi", "vhdx", "vpc", "vpc -o subformat=fixed"]
        .into_iter()
        .chain(["qed", "qcow", "parallels"])
    {
        folder.img(&format!("create -f {format} disk 1M"));
        assert_refused(&folder.options("disk"), &format!("the {} ", format.split(' ').next().unwrap()));
    }
    folder.img("create -f qcow2 -b disk -F parallels top");
    assert_refused(&folder.options("top"), "disk: the parallels format");
    assert_refused(&DiskOptions { format: Some(Format::Qcow2), ..folder.options("disk") }, "looks like parallels");
    folder.store("disk", b"LUKS\xba\xbe\0\x01");
    assert_refused(&folder.options("disk"), "the luks format");
    // Its footer does not start at a sector.
    folder.store("disk", &[&[1; 700][..], b"koly\0\0\0\x04", &[0; 504]].concat());
    assert_refused(&folder.options("disk"), "the dmg format");
    folder.img("create -f raw plain 1M");
    folder.store("disk", &folder.command("gzip").args(["-c", "plain"]).output().unwrap().stdout);
    assert_refused(&folder.options("disk"), "the gzip format; unpack it, or give format=raw");
    Disk::open(&DiskOptions { format: Some(Format::Raw), ..folder.options("disk") }).unwrap();
    folder.img("create -f qcow2 -o data_file=data disk 1M");
    assert_refused(&folder.options("disk"), "external data file");
    folder.img("create -f qcow2 --object secret,id=key,data=x -o encrypt.format=aes,encrypt.key-secret=key disk 1M");
    assert_refused(&folder.options("disk"), "encrypted");
}

#[test]
fn what_is_no_image_is_refused() {
    let folder = Folder::new();
    folder.store("empty", b"");
    rustix::fs::mkfifoat(rustix::fs::CWD, folder.path("pipe"), rustix::fs::Mode::RWXU).unwrap();
    for (name, cause) in [("missing", "No such file"), ("empty", "empty"), ("pipe", "neither"), (".", "neither")] {
        assert_refused(&DiskOptions { read_only: true, ..folder.options(name) }, cause);
    }
}

#[test]
fn an_absurd_header_is_refused() {
    let folder = Folder::new();
    make_image(&folder, "cluster_size=4k", History::Backed);
    let sound = folder.load("disk");
    for (offset, bytes, cause) in [
        (7, &[4][..], "version 4"),
        (8, &[0xff; 8], "name of its backing file"),
        (16, &[0, 0, 4, 0], "name of its backing file"),
        (23, &[8], "cluster size"),
        (20, &[0xff; 4], "cluster size"),
        (24, &[0; 8], "size is zero"),
        (24, &[0xff; 8], "larger than its L1 table"),
        (36, &[0xff; 4], "L1 table is larger"),
        (47, &[8], "L1 table does not start"),
        (40, &[0; 8], "L1 table overlaps"),
        (40, &[0x7f], "cut off"),
        (56, &[0; 4], "refcount table is empty"),
        (56, &[0xff; 4], "larger than 8 MiB"),
        (60, &[0xff; 4], "snapshots"),
        (79, &[2], "marked corrupt"),
        (79, &[16], "subclusters"),
        (72, &[1], "unknown qcow2 features"),
        (99, &[7], "wider than 64"),
        (103, &[72], "header length"),
        (100, &[0xff; 4], "longer than a cluster"),
        (104, &[2], "compression type 2"),
        (116, &[0xff; 4], "extension is too long"),
    ] {
        folder.store("disk", &sound);
        folder.patch("disk", offset, bytes);
        assert_refused(&folder.options("disk"), cause);
    }
}

#[test]
fn a_cut_off_image_is_refused_wherever_the_cut_is() {
    for history in [History::Written, History::Compressed] {
        let folder = Folder::new();
        make_image(&folder, "cluster_size=4k", history);
        let whole = folder.load("disk");
        for len in (4..whole.len() - 3000).step_by(whole.len() / 50).chain([whole.len() - 3000]) {
            folder.store("disk", &whole[..len]);
            assert_refused(&DiskOptions { snapshot: true, ..folder.options("disk") }, "cut off");
        }
    }
}

#[test]
fn a_terabyte_of_tables_in_a_sparse_file_is_not_walked() {
    const TABLES: u64 = 1 << 19;
    let folder = Folder::new();
    folder.img(&format!("create -f qcow2 -o cluster_size=2M disk {}", TABLES << 39));
    let l1_table = u64::from_be_bytes(folder.load("disk")[40..48].try_into().unwrap());
    folder.patch("disk", l1_table, &Vec::from_iter((0..TABLES).flat_map(|table| ((16 + table) << 21).to_be_bytes())));
    folder.patch("disk", (16 + TABLES) << 21, &[0]);
    // The dirty bit.
    folder.patch("disk", 79, &[1]);
    assert_refused(&folder.options("disk"), "too large to recount");
}

#[test]
fn a_broken_chain_is_refused() {
    let folder = Folder::new();
    folder.img("create -f qcow2 -u -b ./second -F qcow2 first 1M");
    assert_refused(&folder.options("first"), "second: No such file");
    folder.img("create -f qcow2 -u -b link -F qcow2 second 1M");
    std::os::unix::fs::symlink("first", folder.path("link")).unwrap();
    assert_refused(&folder.options("first"), "loop");
}

#[test]
fn a_chain_may_have_256_images() {
    let folder = Folder::new();
    folder.img("create -f qcow2 -o cluster_size=1k -u -b no.000 -F qcow2 link 64k");
    let mut link = folder.load("link");
    let name = link.windows(6).position(|bytes| bytes == b"no.000").unwrap();
    folder.img("create -f qcow2 no.000 64k");
    folder.io("no.000", &["write -P 1 0 64k"]);
    for number in 1..=256 {
        link[name..][..6].copy_from_slice(format!("no.{:03}", number - 1).as_bytes());
        folder.store(&format!("no.{number:03}"), &link);
    }
    assert_eq!(read_all(&mut folder.open("no.255")), [1; 64 << 10]);
    assert_refused(&folder.options("no.256"), "more than 256 images");
}

#[test]
fn tables_are_not_overwritten_when_other_tables_are_wrong() {
    let folder = Folder::new();
    folder.img("create -f qcow2 disk 1M");
    folder.io("disk", &["write 0 64k"]);
    let sound = folder.load("disk");
    let pointer = |at: u64| u64::from_be_bytes(sound[at as usize..][..8].try_into().unwrap()) << 1 >> 1;
    let (l1_table, refcount_block) = (pointer(40), pointer(pointer(48)));
    // The L1 table's cluster counts as free, or an L2 entry maps it as data.
    let free = (refcount_block + 2 * (l1_table >> 16), vec![0; 2]);
    let mapped = (pointer(l1_table) + 8, (l1_table | 1 << 63).to_be_bytes().to_vec());
    for (offset, bytes) in [free, mapped] {
        folder.store("disk", &sound);
        folder.patch("disk", offset, &bytes);
        let before = folder.load("disk");
        assert!(write(&mut folder.open("disk"), 64 << 10, &[1; 512]).unwrap_err().to_string().contains("damaged"));
        assert!(folder.load("disk") == before);
    }
}

proptest! {
    #![proptest_config(seeded(6))]

    #[test]
    fn random_damage_gives_errors_that_say_so(
        options in select(&["cluster_size=2k", "cluster_size=16k,extended_l2=on,compression_type=zstd"][..]),
        seed: u64,
    ) {
        let (folder, mut rng) = (Folder::new(), fastrand::Rng::with_seed(seed));
        make_image(&folder, options, History::Snapshots);
        let sound = folder.load("disk");
        // What is not a run of one byte is a table or a compressed stream.
        let telling: Vec<_> = (0..sound.len() - 8).step_by(8).filter(|&at| sound[at..at + 7] != sound[at + 1..at + 8]).collect();
        for _ in 0..40 {
            let mut bytes = sound.clone();
            bytes[79] |= rng.u8(0..2);
            for _ in 0..3 {
                let reach = telling.len() >> rng.u32(0..6);
                bytes[telling[rng.usize(1..reach)] + rng.usize(0..8)] ^= 1 << rng.u32(0..8);
            }
            folder.store("disk", &bytes);
            let Ok(mut disk) = Disk::open(&folder.options("disk")) else { continue };
            let size = disk.properties().size.min(SIZE) / 1024 * 512;
            let outcomes = [
                try_read(&mut disk, 0, size).map(drop),
                write(&mut disk, 0, &pattern(1, size / 4096 * 512)),
                disk.write_zeroes(size, size, true),
                disk.settle(),
            ];
            for error in outcomes.into_iter().filter_map(Result::err) {
                prop_assert!(error.to_string().contains("damaged"), "{error}");
            }
        }
    }
}
