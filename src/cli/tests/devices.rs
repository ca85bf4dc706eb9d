//! The flags for PCI, disks, networks and shared folders.

use super::*;
use crate::devices::virtio::PciMode;

fn refusal(line: &str) -> String {
    format!("{:#}", launch_of(line.split_whitespace()).expect_err(line))
}

#[test]
fn pci_slots_fill_upwards_and_drives_come_last() {
    let config = config(
        "-drive file=a,if=virtio -device virtio-rng,disable-modern -cdrom b c -device virtio-rng-device
         -device virtio-rng-pci-non-transitional,addr=2,bus=pcie.0,multifunction=on -hdb d
         -device virtio-rng-pci,addr=0x2.0x3,disable-legacy=auto",
    );
    let describe = |(address, (mode, kind)): (_, (PciMode, &VirtioKind))| match kind {
        VirtioKind::Block { disk, .. } => format!("{address} {} {}", disk.path.display(), disk.read_only),
        _ => format!("{address} {mode:?}"),
    };
    let found: Vec<_> = config.functions().unwrap().into_iter().map(describe).collect();
    let disks = ["03.0 a false", "04.0 b true", "05.0 c false", "06.0 d false"];
    assert_eq!(found, [&["01.0 Legacy", "02.0 Modern", "02.3 Transitional"][..], &disks].concat());
}

#[test]
fn spellings_of_one_disk() {
    let wanted = disks("-drive file=x,format=qcow2,readonly=on,cache=unsafe,file.locking=off");
    for line in [
        "-drive driver=qcow2,file.filename=x,media=cdrom,index=1,cache.no-flush=on,file.locking=off",
        "-drive file=x,if=none,format=qcow2,read-only,cache=unsafe -device virtio-blk,drive=none0,share-rw=on",
        "-blockdev qcow2,node-name=a,file.driver=file,file.filename=x,read-only=on,cache.no-flush=on,file.locking=off
         -device virtio-blk,drive=a,scsi=off -snapshot",
        "-blockdev file,node-name=f,filename=x,read-only=on,locking=off,cache.no-flush=on
         -blockdev driver=qcow2,node-name=a,file=f -device virtio-blk-device,drive=a",
    ] {
        assert_eq!((disks(line), launch(line).warnings), (wanted.clone(), vec![]), "{line}");
    }
    let bare_file = disks("-blockdev file,node-name=f,filename=x -device virtio-blk,drive=f,write-cache=off");
    assert_eq!((bare_file[0].format, bare_file[0].cache), (Some(Format::Raw), Cache::WriteThrough));
}

#[test]
fn mistakes_are_named() {
    for (line, message) in [
        ("-device virtio-rng,addr=0", "host bridge"),
        ("-device virtio-rng,addr=20", "up to 1f.7"),
        ("-device virtio-rng,addr=3 -device virtio-rng,addr=03.0", "two ask for addr=03.0"),
        ("-device virtio-rng,addr=3.1", "without a device at 03.0"),
        (&"-device virtio-rng ".repeat(32), "31 PCI slots"),
        ("-device virtio-rng,bus=pci.1", "pcie.0"),
        ("-device virtio-rng,disable-legacy=on,disable-modern=on", "cannot work"),
        ("-device virtio-rng-device,addr=1", "'addr' does not apply"),
        ("-device virtio-rgn-pci", "did you mean virtio-rng-pci?"),
        ("-device virtio-gpu-pci", "no display"),
        ("-device nvme", "use virtio-blk-pci"),
        ("-drive file=x,if=ide", "use if=virtio"),
        ("-drive file=x,if=pflash", "use -bios"),
        ("-drive if=virtio", "file= is missing"),
        ("-blockdev raw,node-name=a", "file=NODE or file.filename= is missing"),
        ("-blockdev raw,node-name=a,file=a -device virtio-blk,drive=a", "node-name=a"),
        ("-blockdev nbd,node-name=a", "'nbd' is not supported"),
    ] {
        assert!(refusal(line).contains(message), "{line}: {}", refusal(line));
    }
}
