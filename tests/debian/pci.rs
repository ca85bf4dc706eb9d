//! Debian with every device on PCI.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::guest::Guest;
use crate::{HARTWELL, image};

#[test]
fn debian_runs_with_legacy_modern_and_transitional_functions() {
    let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    for name in ["legacy", "modern", "disc"] {
        fs::write(folder.path().join(name), format!("{name:1024}").repeat(4096)).unwrap();
    }
    // Slots 1 and 5 share an interrupt line, and so do the functions of slot 5.
    let line = "-m 1G -smp 2 -nographic -snapshot -cdrom disc -nic user,restrict=on -device virtio-rng-pci
                -drive file=legacy,if=none,id=a,snapshot=off -device virtio-blk,drive=a,addr=5,disable-modern=on
                -blockdev raw,node-name=b,file.filename=modern -device virtio-blk,drive=b,addr=5.1,disable-legacy=on";
    let mut command = Command::new(HARTWELL);
    command.args(line.split_whitespace()).arg(image::file("image.qcow2")).current_dir(&folder);
    command.arg("-kernel").arg(image::file("kernel")).arg("-initrd").arg(image::file("initrd"));
    let mut guest = Guest::start(command.args(["-append", "root=LABEL=rootfs rw console=ttyS0 quiet"]));
    guest.log_in("root");

    let ids = guest.run("cd /sys/bus/pci/devices; for f in *; do echo ${f#*:*:} $(cat $f/device); done | xargs");
    assert_eq!(ids, "00.0 0x0008 01.0 0x1000 02.0 0x1005 03.0 0x1001 04.0 0x1001 05.0 0x1001 05.1 0x1042");
    assert_eq!(guest.run("cat /sys/block/vd?/ro | xargs; head -c 100 /dev/hwrng | wc -c"), "1 0 0 0\n100");
    guest.run("/usr/lib/systemd/systemd-networkd-wait-online --ipv4 --operational-state=routable");
    guest.run(
        "copy() { dd if=/dev/vda of=$1 bs=4k iflag=direct oflag=direct; }
         copy /dev/vdc & copy /dev/vdd & ping -fqc 1000 10.0.2.2 && wait",
    );
    guest.power_off();
    let [disc, legacy, modern] = ["disc", "legacy", "modern"].map(|name| fs::read(folder.path().join(name)).unwrap());
    assert!(legacy == disc && modern == disc);
}

#[test]
fn u_boot_loads_a_file_over_tftp_and_captures_it() {
    let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let payload = Vec::from_iter((0..3_000_001).map(|_| random.u8(..)));
    fs::write(folder.path().join("payload"), &payload).unwrap();
    let mut crc = flate2::Crc::new();
    crc.update(&payload);
    let line = "-nographic -nic user,id=net,restrict=on,tftp=.,bootfile=payload,net=192.168.7.0/24,host=192.168.7.1,\
                dhcpstart=192.168.7.40 -object filter-dump,id=dump,netdev=net,file=net.pcap -kernel";
    let mut command = Command::new(HARTWELL);
    let mut guest = Guest::start(command.args(line.split(' ')).arg(image::file("uboot.elf")).current_dir(&folder));
    guest.expect("stop autoboot");
    guest.send("\n");
    guest.expect("=> ");
    guest.send("dhcp 84000000; crc32 84000000 $filesize\n");
    let log = guest.expect(" ==> ");
    assert!(log.contains("TFTP from server 192.168.7.1; our IP address is 192.168.7.40"), "{log}");
    assert_eq!(guest.expect("\n"), format!("{:08x}", crc.sum()));
    let capture = fs::read(folder.path().join("net.pcap")).unwrap();
    assert!(capture.windows(500).any(|bytes| bytes == &payload[..500]));
}
