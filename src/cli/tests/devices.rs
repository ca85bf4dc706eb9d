//! The flags for PCI, disks, networks and shared folders.

use super::*;
use crate::devices::virtio::PciMode;
use crate::machine::Place;
use crate::net::{DumpOptions, Script, TapOptions};
use crate::share::{SecurityModel, ShareOptions};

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
        "-drive file=x,if=none,format=qcow2,read-only,cache=unsafe,file.locking=off -device virtio-blk,drive=none0",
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
        ("-nic user,model=e1000", "use model=virtio-net-pci"),
        ("-nic user,ifname=x", "'ifname' does not apply"),
        ("-netdev tap,id=a,fd=3,ifname=x", "'ifname' does not apply"),
        ("-net user -net tap", "use -nic for more"),
        ("-object filter-dump,id=f,netdev=n,file=x", "no -netdev with id=n"),
        ("-virtfs local,path=x,mount_tag=t", "security_model= is missing"),
        ("-virtfs local,path=x,mount_tag=t,security_model=none,fmode=0600", "need a mapped"),
        ("-fsdev proxy,id=f", "use local"),
        ("-device virtio-9p-device,fsdev=f,mount_tag=t", "no -fsdev with id=f"),
        ("-blockdev nbd,node-name=a", "'nbd' is not supported"),
    ] {
        assert!(refusal(line).contains(message), "{line}: {}", refusal(line));
    }
}

/// Each device's place and kind.
fn devices(line: &str) -> Vec<(Place, VirtioKind)> {
    config(line).devices.into_iter().map(|device| (device.place, device.kind)).collect()
}

#[test]
fn spellings_of_one_network() {
    let (user, mac) = ("net=192.168.9.0/24,hostname=h,hostfwd=udp::1-:2", "02:00:00:00:00:01");
    let wanted = devices(&format!("-netdev user,id=hub0,{user} -device virtio-net-pci,netdev=hub0,mac={mac}"));
    for line in [
        format!("-nic user,id=hub0,{user},mac={mac} -nic none"),
        format!("-nic model=virtio,id=hub0,{user},mac={mac}"),
        format!("-net nic,model=virtio-net-pci,macaddr={mac} -net user,{user} -net none"),
        format!("-net nic,netdev=hub0,macaddr={mac} -netdev user,id=hub0,{user}"),
    ] {
        assert_eq!((devices(&line), launch(&line).warnings), (wanted.clone(), vec![]), "{line}");
    }
    for line in ["-net nic", "-net user", "-device virtio-net-device"] {
        assert_eq!(launch(line).warnings.len(), 1, "{line}");
    }
}

#[test]
fn a_tap_with_a_capture() {
    let line = "-object filter-dump,id=f,netdev=n,file=x.pcap,queue=rx,maxlen=64
                -nic tap,id=n,ifname=t0,script=no,downscript=down,vhost=on,model=virtio-net-device";
    let [(Place::Mmio(None), VirtioKind::Net { network, .. })] = &devices(line)[..] else { panic!() };
    let (script, downscript) = (Script::None, Script::File("down".into()));
    let tap = TapOptions::Interface { name: Some("t0".into()), offloads: true, script, downscript };
    assert_eq!(network.kind, NetKind::Tap(tap));
    assert_eq!(network.dumps, [DumpOptions { path: "x.pcap".into(), max_len: 64, from_guest: true, to_guest: false }]);
}

#[test]
fn spellings_of_one_shared_folder() {
    let folder = ShareOptions {
        path: "a,b".into(),
        security_model: SecurityModel::MappedXattr,
        read_only: true,
        fmode: Some(0o644),
        dmode: None,
    };
    let wanted = [(Place::PCI, VirtioKind::Share { folder, tag: "t,u".into() })];
    assert_eq!(devices("-virtfs local,path=a,,b,mount_tag=t,,u,security_model=mapped,readonly,fmode=0644"), wanted);
    let long = "-fsdev local,id=f,path=a,,b,security_model=mapped-xattr,readonly=on,fmode=0644,multidevs=remap
                -device virtio-9p-pci,fsdev=f,mount_tag=t,,u";
    assert_eq!(devices(long), wanted);
}
