//! Particular images, as users have them.

use std::os::unix::fs::MetadataExt;

use super::model::{History, SIZE, make_image};
use super::*;

#[test]
fn every_kind_of_image_reads_as_qemu_reads_it_and_stays_sound() {
    let kinds = [
        (9, "compat=0.10", History::Compressed),
        (9, "compat=0.10", History::Backed),
        (9, "compression_type=zlib", History::Snapshots),
        (9, "compression_type=zstd", History::Compressed),
        (14, "extended_l2=on", History::Backed),
        (14, "extended_l2=on,compression_type=zstd", History::Snapshots),
    ];
    for (smallest, options, history) in kinds {
        for cluster_bits in smallest..=21 {
            let folder = Folder::new();
            let model = make_image(&folder, &format!("cluster_size={},{options}", 1 << cluster_bits), history);
            reads_and_writes(&folder, model);
        }
    }
}

#[test]
fn images_that_qemu_img_has_reworked_read_the_same_and_stay_sound() {
    for commands in [
        &["resize disk +100M", "resize --shrink disk 2M"][..],
        &["resize --preallocation=falloc disk 5M"],
        &["resize --preallocation=full disk 5M"],
        &["snapshot -a first disk", "snapshot -d second disk"],
        &["snapshot -a first disk", "resize disk 9M", "snapshot -d first disk"],
        &["amend -o compat=0.10 disk"],
        &["amend -o refcount_bits=64,lazy_refcounts=on disk"],
        &["rebase -b source -F raw disk"],
        &["create -f qcow2 -b disk -F qcow2 top 4M", "commit top"],
    ] {
        let folder = Folder::new();
        make_image(&folder, "cluster_size=4k", History::Written);
        folder.img("snapshot -c first disk");
        folder.io("disk", &["write -P 4 60k 100k", "write -z 64k 64k", "discard 0 32k"]);
        folder.img(if commands[0].starts_with("snapshot") {
            "snapshot -c second disk"
        } else {
            "snapshot -d first disk"
        });
        commands.iter().for_each(|command| folder.img(command));
        reads_and_writes(&folder, folder.convert("disk"));
    }
}

/// `model` is the image `disk` as QEMU reads it.
fn reads_and_writes(folder: &Folder, mut model: Vec<u8>) {
    let mut disk = folder.open("disk");
    assert_sectors_from(&read_all(&mut disk), &[&model]);
    model[1536..][..1 << 20].copy_from_slice(&pattern(9, 1 << 20));
    write(&mut disk, 1536, &pattern(9, 1 << 20)).unwrap();
    // A clean end needs no destructor.
    disk.settle().unwrap();
    std::fs::copy(folder.path("disk"), folder.path("copy")).unwrap();
    folder.check("copy", &[CLEAN]);
    assert_sectors_from(&folder.convert("copy"), &[&model]);
}

#[test]
fn a_mark_stays_intact_when_qemu_img_has_left_its_flags_wrong() {
    let folder = Folder::new();
    make_image(&folder, "cluster_size=64k", History::Written);
    folder.img("snapshot -c other disk");
    folder.io("disk", &["write -P 4 0 128k"]);
    let (model, open) = (folder.convert("disk"), || chain::open(&folder.options("disk"), true).unwrap().0);
    open().marks().unwrap().add("mark").unwrap();
    // This leaves the mark as the one user of two clusters, and says so in its table.
    folder.img("snapshot -a other disk");
    let mut image = open();
    image.marks().unwrap().revert("mark").unwrap();
    write(&mut *image, 0, &[5; 512]).unwrap();
    drop(image);
    assert_sectors_from(&folder.convert("-l mark disk"), &[&model]);
    folder.check("disk", &[CLEAN]);
}

#[test]
fn lazy_refcounts_left_dirty_are_rebuilt_by_a_writer_only() {
    for (options, history) in [
        ("cluster_size=512,refcount_bits=64", History::Empty),
        ("cluster_size=4k,refcount_bits=1", History::Compressed),
        ("cluster_size=64k", History::Snapshots),
        ("extended_l2=on", History::Backed),
    ] {
        let folder = Folder::new();
        make_image(&folder, &format!("{options},lazy_refcounts=on"), history);
        folder.io("disk", &["write -P 9 100k 2500k", "flush", "kill"]);
        let (dirty, mut model) = (folder.load("disk"), folder.convert("disk"));
        assert_eq!(dirty[79] & 1, 1);

        let mut reader = Disk::open(&DiskOptions { read_only: true, ..folder.options("disk") }).unwrap();
        assert_sectors_from(&read_all(&mut reader), &[&model]);
        drop(reader);
        assert!(folder.load("disk") == dirty);

        write(&mut folder.open("disk"), 2 << 20, &pattern(3, 900 << 10)).unwrap();
        model[2 << 20..][..900 << 10].copy_from_slice(&pattern(3, 900 << 10));
        assert_eq!(folder.load("disk")[79] & 1, 0);
        folder.check("disk", &[CLEAN]);
        assert_sectors_from(&folder.convert("disk"), &[&model]);
    }
}

#[test]
fn a_writer_clears_autoclear_features_and_frees_the_bitmaps() {
    let folder = Folder::new();
    make_image(&folder, "cluster_size=64k", History::Written);
    folder.img("bitmap --add disk changes");
    folder.io("disk", &["write 0 1k"]);
    folder.patch("disk", 88, &[0x80]);
    let model = folder.convert("disk");
    Disk::open(&DiskOptions { snapshot: true, ..folder.options("disk") }).unwrap();
    assert_eq!(folder.load("disk")[88..96], [0x80, 0, 0, 0, 0, 0, 0, 1]);
    folder.open("disk");
    assert_eq!(folder.load("disk")[88..96], [0; 8]);
    folder.check("disk", &[CLEAN]);
    assert_sectors_from(&folder.convert("disk"), &[&model]);
}

#[test]
fn a_chain_is_followed_from_each_image_with_its_declared_format() {
    let folder = Folder::new();
    std::fs::create_dir_all(folder.path("a/b")).unwrap();
    // A raw file that looks like qcow2, and ends within a sector.
    folder.store("a/b/base", &[b"QFI\xfb", &pattern(1, 300 << 10)[..]].concat());
    folder.img("create -f qcow2 -o cluster_size=1k,compat=0.10 -b b/base -F raw a/middle 200k");
    folder.io("a/middle", &["write -P 2 4k 8k"]);
    folder.img("create -f qcow2 -b a/middle -F qcow2 top 1M");
    let below = || [folder.load("a/middle"), folder.load("a/b/base")];
    let (before, mut model, mut disk) = (below(), folder.convert("top"), folder.open("top"));
    assert_sectors_from(&read_all(&mut disk), &[&model]);
    write(&mut disk, 199 << 10, &[7; 512]).unwrap();
    model[199 << 10..][..512].fill(7);
    drop(disk);
    assert_sectors_from(&folder.convert("top"), &[&model]);
    assert!(below() == before);
}

#[test]
fn a_sparse_terabyte_stays_small() {
    let folder = Folder::new();
    folder.img("create -f qcow2 disk 1T");
    folder.io("disk", &["write -P 1 700G 4k"]);
    for snapshot in [true, false] {
        let mut disk = Disk::open(&DiskOptions { snapshot, ..folder.options("disk") }).unwrap();
        assert_eq!(try_read(&mut disk, 700 << 30, 4096).unwrap(), [1; 4096]);
        disk.discard(0, 1 << 40).unwrap();
        disk.write_zeroes(0, if snapshot { 1 << 30 } else { 1 << 40 }, false).unwrap();
        write(&mut disk, (1 << 40) - 512, &[2; 512]).unwrap();
        assert_eq!(try_read(&mut disk, (1 << 40) - 1024, 1024).unwrap(), [[0; 512], [2; 512]].concat());
    }
    folder.io("disk", &["read -P 0 700G 4k", "read -P 2 1099511627264 512"]);
    folder.check("disk", &[CLEAN]);
    assert!(folder.load("disk").len() < 1 << 20);
}

#[test]
fn discard_gives_space_back_only_if_asked_to() {
    for format in ["raw", "qcow2"] {
        let folder = Folder::new();
        folder.img(&format!("create -f {format} disk {SIZE}"));
        let metadata = || folder.path("disk").metadata().unwrap();
        let mut lens = Vec::new();
        for discard in [false, true, true] {
            let mut disk = Disk::open(&DiskOptions { discard, ..folder.options("disk") }).unwrap();
            write(&mut disk, 0, &pattern(1, SIZE)).unwrap();
            disk.discard(0, 2 << 20).unwrap();
            disk.write_zeroes(2 << 20, SIZE - (2 << 20), true).unwrap();
            disk.flush().unwrap();
            assert_eq!(metadata().blocks() * 512 < SIZE / 4, discard);
            lens.push(metadata().len());
        }
        assert_eq!(lens[0], lens[2], "freed clusters are used again");
    }
}

#[test]
fn a_raw_file_is_padded_to_a_sector_and_requests_stay_inside() {
    let folder = Folder::new();
    folder.store("disk", b"lorem ipsum");
    let mut disk = folder.open("disk");
    assert_eq!(read_all(&mut disk), [&b"lorem ipsum"[..], &[0; 501]].concat());
    for (offset, len) in [(512, 512), (0, 1024), (0, 11), (1, 0), (u64::MAX - 511, 512)] {
        assert!(write(&mut disk, offset, &vec![1; len]).is_err());
    }
    write(&mut disk, 0, &[2; 512]).unwrap();
    drop(disk);
    let mut disk = Disk::open(&DiskOptions { read_only: true, snapshot: true, ..folder.options("disk") }).unwrap();
    assert!(write(&mut disk, 0, &[3; 512]).is_err() && disk.write_zeroes(0, 512, false).is_err());
    assert_eq!(folder.load("disk"), [2; 512]);
}

#[test]
fn a_guest_cannot_turn_a_probed_raw_disk_into_another_format() {
    let folder = Folder::new();
    folder.img("create -f raw disk 4k");
    folder.img("create -f qcow2 other 1M");
    let sector = |start: &[u8]| [start, &[0; 512]].concat()[..512].to_vec();
    let header = folder.load("other")[..4096].to_vec();
    let mut disk = folder.open("disk");
    assert!(write(&mut disk, 0, &header).is_err());
    assert!(write(&mut disk, 0, &sector(b"#\n  \nversion=1\r\n")).is_err());
    assert!(write(&mut disk, 3072, &sector(b"conectix").repeat(2)).is_err());
    assert_eq!(read_all(&mut disk), [0; 4096]);
    write(&mut disk, 512, &header[..512]).unwrap();
    drop(disk);
    let declared = DiskOptions { format: Some(Format::Raw), ..folder.options("disk") };
    write(&mut Disk::open(&declared).unwrap(), 0, &header).unwrap();
    assert_eq!(read_all(&mut Disk::open(&declared).unwrap()), header);
}
