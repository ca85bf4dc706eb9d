//! Each mistake gets one message and exit status 1, before the guest starts.

use std::net::TcpListener;

use crate::lab::{HARTWELL, Lab, Process};

/// It would print if it ran.
const GUEST: &str = "print '!'; get a0; finish";

#[test]
fn wrong_flags() {
    let lab = Lab::with_kernel(GUEST);
    lab.run("-kernel k -nografic").is_refusal(&["-nografic", "did you mean -nographic?"]);
    lab.run("-kernel k -cpu rv64,v=true").is_refusal(&["-cpu rv64,v=true", "'v'"]);
    Lab::with_kernel("finish 0x5555").run("-kernel k -cpu rv64,s=off").is_refusal(&["-cpu", "S-mode", "-bios none"]);
    lab.run("-kernel k -smp 65").is_refusal(&["-smp 65", "1 to 64"]);
    lab.run("-bios k -append quiet").is_refusal(&["-append needs -kernel"]);
    lab.run("").is_refusal(&["nothing to boot", "-kernel"]);
    lab.run("-bios none").is_refusal(&["nothing to boot", "-kernel"]);
}

#[test]
fn a_missing_source_of_entropy() {
    let flags = "-kernel k -object rng-random,filename=no/file,id=a -device virtio-rng-device,rng=a";
    Lab::with_kernel(GUEST).run(flags).is_refusal(&["no/file", "No such file"]);
}

#[test]
fn files_that_are_no_kernel() {
    let lab = Lab::new();
    let source = format!("_start: {GUEST}");
    lab.elf("elf", &source, "-static -Wl,-Ttext=0x80200000");
    lab.elf("object", &source, "-c");
    lab.elf("rv32", &source, "-static -march=rv32i -mabi=ilp32");
    lab.elf("application", &source, "-static");
    lab.sh("head -c -1 elf >cut; gzip <elf | head -c -4 >cut.gz; : >empty; mkdir folder; truncate -s 1T huge");
    lab.sh("head -c 9M /dev/zero | gzip >bomb.gz");
    let mut foreign = lab.read("elf");
    foreign[18] = 183;
    lab.write("foreign", foreign);
    for (file, cause) in [
        ("object", "link it"),
        ("rv32", "32-bit RISC-V"),
        ("foreign", "AArch64"),
        ("application", "RAM is 0x80000000..0x80800000"),
        ("cut", "cut off"),
        ("cut.gz", "cut off"),
        ("empty", "empty"),
        ("folder", "directory"),
        ("huge", "raise -m"),
        ("bomb.gz", "exceed"),
        ("/dev/zero", "no end"),
    ] {
        for flag in ["-kernel", "-bios"] {
            lab.run(&format!("-m 8 {flag} {file}")).is_refusal(&[&format!("{flag} {file}: "), cause]);
        }
    }
    lab.run("-kernel elf -initrd huge").is_refusal(&["-initrd huge: ", "exceed"]);
    lab.run("-kernel elf -dtb elf").is_refusal(&["-dtb elf: ", "not a device tree"]);
    let mut endless = lab.command("sh", "-c");
    endless.args([r#"yes 2>&- | "$0" -m 8 -kernel /dev/stdin"#, HARTWELL]);
    Process::spawn(&mut endless).finish().is_refusal(&["-kernel /dev/stdin: ", "exceed"]);
}

#[test]
fn images_in_the_wrong_place() {
    let lab = Lab::with_kernel(GUEST);
    lab.elf("low", &format!("_start: {GUEST}"), "-static -Wl,-Ttext=0x80000000");
    lab.elf("high", &format!("_start: {GUEST}"), "-static -Wl,-Ttext=0x80200000");
    lab.sh("truncate -s 5M big");
    lab.run("-kernel low").is_refusal(&["-kernel low", "-bios none"]);
    lab.run("-bios k -kernel low").is_refusal(&["-kernel low", "overlap -bios k"]);
    lab.run("-bios big -kernel high").is_refusal(&["-kernel high", "overlap -bios big"]);
    lab.run("-bios none -kernel high").is_refusal(&["-kernel high", "0x80000000"]);
    lab.run("-m 8 -kernel big").is_refusal(&["-kernel big", "device tree", "raise -m"]);
    lab.run("-m 8 -kernel k -initrd big").is_refusal(&["-initrd big", "raise -m"]);
}

#[test]
fn a_disk_that_another_machine_has() {
    let lab = Lab::with_kernel(GUEST);
    lab.write("disk", [0; 4096]);
    let flags = "-kernel k -drive file=disk,format=raw,id=a -device virtio-blk-device,drive=a";
    let mut first = lab.start(flags);
    first.expect("!");
    lab.run(flags).is_refusal(&["disk image disk", "lock"]);
}

#[test]
fn a_busy_port_leaves_the_console_log_alone() {
    let lab = Lab::with_kernel(GUEST);
    lab.write("log", "earlier");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    let network = format!("-netdev user,id=a,restrict=on,hostfwd=tcp::{port}-:22 -device virtio-net-device,netdev=a");
    lab.run(&format!("-kernel k -serial file:log {network}")).is_refusal(&["hostfwd", &port, "in use"]);
    assert_eq!(lab.read("log"), b"earlier");
}
