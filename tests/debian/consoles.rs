//! Linux's drivers on virtio-serial.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use crate::guest::Guest;

#[test]
fn a_virtio_console_and_ports_carry_data_both_ways() {
    for driver in ["virtio-serial-pci", "virtio-serial-device"] {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name).display().to_string();
        let data: Vec<u8> = (0..3_000_000_u32).map(|index| (index % 251) as u8).collect();
        std::fs::write(path("in"), &data).unwrap();
        let flags = format!(
            "-device {driver} -device virtconsole,chardev=a -chardev socket,id=a,path={},server=on,wait=off \
             -device virtserialport,chardev=b,name=bulk,nr=30 -chardev file,id=b,path={},input-path={}",
            path("socket"),
            path("out"),
            path("in")
        );
        let mut guest = Guest::shell(&flags.split(' ').collect::<Vec<_>>());
        guest.run(
            "modprobe -a virtio_pci virtio_console; until grep -qs bulk /sys/class/virtio-ports/*/name; do :; done",
        );
        guest.run("port=$(echo /dev/vport*p30); exec 3<>$port; head -c 3000000 <&3 >/dev/copy; cat /dev/copy >&3");

        let mut console = UnixStream::connect(path("socket")).unwrap();
        console.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        guest.run("exec 4<>$(ls /dev/hvc* | head -1); stty raw -echo <&4");
        console.write_all(b"ping\n").unwrap();
        guest.run("read word <&4; echo $word-pong >&4");
        let mut answer = [0; 10];
        console.read_exact(&mut answer).unwrap();
        assert_eq!(&answer, b"ping-pong\n");
        guest.send("\x01cquit\n");
        // The socket closes at exit, after the files are flushed.
        assert_eq!(console.read(&mut answer).unwrap(), 0);
        assert!(std::fs::read(path("out")).unwrap() == data);
    }
}
