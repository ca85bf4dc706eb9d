//! Each kind of file reaches the guest at the right address, with the right registers.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::lab::{HARTWELL, Lab, Process};

/// Prints `y` if it runs at `address`, with the hart's id in a0 and a device tree in a1.
fn expecting(address: u64) -> String {
    format!(
        "auipc t0, 0; li t1, {address}; bne t0, t1, 1f
         bnez a0, 1f; lwu t0, 0(a1); li t1, 0xedfe0dd0; bne t0, t1, 1f
         print 'y'; finish
         1: finish 0x3333"
    )
}

/// Firmware that enters the kernel which `fw_dynamic_info` names.
const FIRMWARE: &str = "print 'f'; ld t0, 16(a2); jr t0";

#[test]
fn raw_and_gzip() {
    let lab = Lab::new();
    lab.raw("low", &expecting(0x8000_0000));
    lab.raw("high", &expecting(0x8020_0000));
    lab.raw("firmware", FIRMWARE);
    lab.sh("cp high big; truncate -s 3M big; gzip -k low high big");
    for flags in ["-bios low", "-bios low.gz", "-bios none -kernel low", "-kernel high", "-kernel high.gz"] {
        lab.run(flags).is(0, "y");
    }
    lab.run("-bios firmware -kernel big.gz").is(0, "fy");
    for kernel in ["big", "big.gz"] {
        Process::spawn(lab.command(HARTWELL, "-kernel").arg(kernel).env("TMPDIR", "/no/folder")).finish().is(0, "y");
    }
    Process::spawn(lab.command("sh", "-c").args([r#"cat big | "$0" -kernel /dev/stdin"#, HARTWELL]))
        .finish()
        .is(0, "y");
}

#[test]
fn elf_files_however_linked() {
    let lab = Lab::new();
    for (address, flag) in [(0x8000_0000, "-bios none -kernel"), (0x8000_0000, "-bios"), (0x8020_0000, "-kernel")] {
        let source = format!("_start: {}", expecting(address));
        for link in ["-static", "-static -Wl,--build-id=none", "-static -Wl,-N,--build-id=none", "-pie"] {
            lab.elf("elf", &source, &format!("{link} -Wl,-Ttext={address:#x}"));
            lab.run(&format!("{flag} elf")).is(0, "y");
        }
        lab.write("zero.ld", "SECTIONS { . = 0; .text : { *(.text) } }");
        lab.elf("elf", &source, "-pie -Wl,--no-dynamic-linker,--build-id=none -T zero.ld");
        lab.sh("gzip -f elf");
        lab.run(&format!("{flag} elf.gz")).is(0, "y");
    }
}

#[test]
fn only_firmware_starts_at_its_entry_point() {
    let lab = Lab::new();
    let source = "print 'l'; finish; _start: print 'e'; finish";
    lab.elf("low", source, "-static -Wl,-Ttext=0x80000000");
    lab.elf("high", source, "-static -Wl,-Ttext=0x80400000");
    lab.raw("firmware", FIRMWARE);
    lab.run("-bios low").is(0, "e");
    lab.run("-bios none -kernel low").is(0, "l");
    lab.run("-kernel high").is(0, "l");
    lab.run("-bios firmware -kernel high").is(0, "fl");
}

#[test]
fn the_initrd_and_the_command_line_reach_the_guest() {
    // Prints the initrd's first byte, and then the tree's first 4 KiB.
    let lab = Lab::with_kernel(
        "li t0, 0x84200000; lbu t0, 0(t0); put t0
         li t1, 4096; 1: lbu t0, 0(a1); put t0; addi a1, a1, 1; addi t1, t1, -1; bnez t1, 1b; finish",
    );
    lab.write("initrd", "i");
    lab.run("-M dumpdtb=dtb -bios none -kernel k -append stale").is(0, "");
    for dtb in ["", "-dtb dtb"] {
        let output = lab.run(&format!("-kernel k -initrd initrd -append a=1,,b {dtb}")).stdout;
        assert!(output.starts_with('i') && output.contains("a=1,,b\0") && !output.contains("stale"), "{output:?}");
    }
}

#[test]
fn a_file_name_need_not_be_utf8() {
    let lab = Lab::with_kernel("print 'y'; finish");
    let name = OsStr::from_bytes(b"k,\xff");
    std::fs::rename(lab.path("k"), lab.path(name)).unwrap();
    Process::spawn(lab.command(HARTWELL, "-kernel").arg(name)).finish().is(0, "y");
}

#[test]
fn a_clash_with_fw_jumps_device_tree_draws_a_warning() {
    let lab = Lab::with_kernel("finish");
    lab.sh("cp k fw_jump.bin");
    assert_eq!(lab.run("-m 128 -bios fw_jump.bin -kernel k -initrd k").stderr, "");
    let warning = lab.run("-m 64 -bios fw_jump.bin -kernel k -initrd k").stderr;
    assert!(warning.starts_with("hartwell: warning: fw_jump") && warning.contains("-initrd k"), "{warning}");
}

#[test]
fn devices_take_their_slots() {
    // Prints each slot's version and device id.
    let lab = Lab::with_kernel(
        "li t0, 0x10001000; li t2, 0x1000; li t3, 0x10009000
         1: lw t1, 4(t0); addi t1, t1, '0'; put t1; lw t1, 8(t0); addi t1, t1, '0'; put t1
         add t0, t0, t2; bne t0, t3, 1b; finish",
    );
    lab.write("disk", [0; 512]);
    let flags = "-kernel k -device virtio-net-device,netdev=n -netdev user,id=n,restrict=on -device virtio-rng-device
                 -drive file=disk,format=raw,id=d -device virtio-blk-device,drive=d,bus=virtio-mmio-bus.0";
    lab.run(flags).is(0, "1210101010101411");
    lab.run(&format!("{flags} -global virtio-mmio.force-legacy=false")).is(0, "2220202020202421");
}
