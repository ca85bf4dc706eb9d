//! Image locks, against ourselves and against QEMU's tools.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use super::*;

/// Has `top`, which stands on `base`, and `raw`.
fn images() -> Folder {
    let folder = Folder::new();
    folder.img("create -f raw raw 1M");
    folder.img("create -f qcow2 base 1M");
    folder.img("create -f qcow2 -b base -F qcow2 top");
    folder
}

#[test]
fn qemu_img_respects_our_locks() {
    let folder = images();
    let is_locked_out = |arguments| {
        let output = folder.try_img(arguments);
        !output.status.success() && String::from_utf8_lossy(&output.stderr).contains("lock")
    };
    let disks = [folder.open("top"), folder.open("raw")];
    for arguments in ["check top", "resize base 2M", "create -f raw base 1M", "resize -f raw raw 2M"] {
        assert!(is_locked_out(arguments), "{arguments}");
    }
    folder.img("check base");
    folder.img("info -U top");
    drop(disks);
    folder.img("resize top 2M");
}

#[test]
fn we_respect_the_locks_of_qemu_io() {
    let folder = images();
    let mut command = folder.command("qemu-io");
    let mut holder = command.arg("top").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    // Its answer shows that it has the image open.
    holder.stdin.as_ref().unwrap().write_all(b"length\n").unwrap();
    BufReader::new(holder.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    assert_refused(&folder.options("top"), "locked");
    assert_refused(&DiskOptions { snapshot: true, ..folder.options("top") }, "locked");
    assert_refused(&folder.options("base"), "locked");
    Disk::open(&DiskOptions { read_only: true, ..folder.options("base") }).unwrap();
    Disk::open(&DiskOptions { read_only: true, no_locking: true, ..folder.options("top") }).unwrap();
    holder.wait().unwrap();
    folder.open("top");
}

#[test]
fn an_image_has_one_writer_or_many_readers() {
    let folder = images();
    let snapshot = DiskOptions { snapshot: true, ..folder.options("top") };
    let readers = [Disk::open(&snapshot).unwrap(), Disk::open(&snapshot).unwrap()];
    assert_refused(&folder.options("top"), "locked");
    drop(readers);
    let _writer = folder.open("base");
    assert_refused(&folder.options("base"), "locked");
    assert_refused(&snapshot, "base: it is locked");
}

#[test]
fn only_a_raw_image_is_shared_and_only_by_those_who_agree() {
    let folder = images();
    let shared = |name| DiskOptions { shared: true, ..folder.options(name) };
    let _writers = ["raw", "raw", "top"].map(|name| Disk::open(&shared(name)).unwrap());
    assert_refused(&folder.options("raw"), "locked");
    assert_refused(&DiskOptions { snapshot: true, ..shared("raw") }, "locked");
    assert_refused(&shared("top"), "locked");
}
