//! Debian goes on from a snapshot that was taken while every device was busy.

use std::fs::{self, File};
use std::process::Command;

use crate::HARTWELL;
use crate::guest::Guest;

/// Each job repeats a check of one device, and counts its rounds.
/// Its files stay open throughout. The RTC's waits for an alarm.
const JOBS: &str = r#"
modprobe -a virtio_pci virtio_blk virtio_net virtio-rng virtio_console 9pnet_virtio
mount -t 9p share /mnt && ip link set eth0 up && ip address add 10.0.2.15/24 dev eth0 && mkdir /run/jobs && cd /run/jobs
job() { (n=0; while eval "$2"; do n=$((n + 1)); echo $n >>$1; done; echo "$1 failed" >>failures) & }
copy() { head -c 64k /dev/urandom >$1.in && dd if=$1.in of=$2 oflag=direct bs=4k status=none conv=notrunc &&
  dd if=$2 iflag=direct bs=64k count=1 status=none | cmp - $1.in; }
job root 'copy root /root/file'
job disk "copy disk /dev/$(basename "$(dirname "$(grep -l second /sys/block/*/serial)")")"
job share 'echo $n >&3 && grep -qx $n /mnt/log' 3>>/mnt/log
job net 'ping -c 1 -W 1 10.0.2.2 >/dev/null || ping -c 1 -W 60 10.0.2.2 >/dev/null'
job rng '[ "$(head -c 64 /dev/hwrng | wc -c)" = 64 ]'
job port 'echo $n >&3 && sleep 0.01' 3>/dev/hvc0
job rtc "perl -e 'open R, q(/dev/rtc0) and ioctl R, 0x7003, 0 and sysread R, my \$tick, 8 or die'"
progress() { for name in root disk share net rng port rtc; do rm -f $name; done
  for name in root disk share net rng port rtc; do until [ -s $name -o -e failures ]; do sleep 0.1; done; done; ! cat failures 2>/dev/null; }
"#;

fn monitor(guest: &mut Guest, line: &str) {
    guest.send("\x01c");
    guest.expect("(qemu) ");
    guest.send(&format!("{line}\n"));
    guest.expect("\n");
    assert_eq!(guest.expect("(qemu) "), "");
    guest.send("\x01c");
}

#[test]
fn every_device_goes_on_from_mid_operation() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("share")).unwrap();
    File::create(folder.path().join("disk")).unwrap().set_len(1 << 20).unwrap();
    let flags = "-smp 2 -drive file=disk,format=raw,if=none,id=second,snapshot=on -device virtio-blk-pci,drive=second,serial=second \
        -netdev user,id=n,restrict=on -device virtio-net-device,netdev=n -device virtio-rng-pci \
        -virtfs local,path=share,mount_tag=share,security_model=none \
        -chardev file,id=port,path=port -device virtio-serial-device -device virtconsole,chardev=port";
    let mut guest =
        Guest::shell_from(Guest::command("init=/bin/sh").args(flags.split_whitespace()).current_dir(&folder));
    guest.run(&format!("{JOBS} progress && echo before >/root/note && sync"));
    monitor(&mut guest, "savevm s");
    guest.run("progress && echo after >/root/note && sync");
    drop(guest);

    let mut guest = Guest::start(Command::new(HARTWELL).arg("resume").arg(folder.path().join("s")));
    let check = "progress && echo 3 >/proc/sys/vm/drop_caches && cat /root/note && echo after >/root/note && sync";
    assert_eq!(guest.run(check), "before");
    monitor(&mut guest, &format!("loadvm {}", folder.path().join("s").display()));
    assert_eq!(guest.run(check), "before");
    assert!(fs::read_to_string(folder.path().join("port")).unwrap().starts_with("0\r\n1\r\n"));
    assert_eq!(fs::read(folder.path().join("disk")).unwrap(), [0; 1 << 20]);
}
