//! How a machine ends or starts again.

use std::io::Write;

use rustix::process::Signal;

use crate::lab::Lab;

#[test]
fn the_finisher_sets_the_status_and_a_failure_is_never_zero() {
    for (word, status) in [(0x5555, 0), (0x7_5555, 7), (0x2a_3333, 42), (0x3333, 1), (0x100_3333, 1)] {
        Lab::with_kernel(&format!("finish {word}")).run("-bios k -smp 2").is(status, "");
    }
}

#[test]
fn a_hart_with_only_the_base_instructions_gets_through_the_reset_rom() {
    Lab::with_kernel(".option norvc; finish 0x75555").run("-bios k -cpu rv64i").is(7, "");
}

/// Prints its data and its bss, and spoils both. The first boot then waits for a key and resets.
const REBOOTS: &str = "
    _start: lla s0, data; lla s1, bss; li s2, 0x80100000
        lbu t0, 0(s0); put t0; lbu t0, 0(s1); addi t0, t0, '0'; put t0
        li t0, 1; sb t0, 0(s0); sb t0, 0(s1)
        amoswap.w t0, t0, (s2); bnez t0, 1f
        get t0; finish 0x7777
    1:  finish 0x95555
    .data; data: .byte 'd'
    .bss; bss: .zero 1";

#[test]
fn a_reboot_loads_the_same_bytes_and_keeps_other_ram() {
    for (address, bios) in [("0x80000000", "none"), ("0x80200000", "default")] {
        for (flags, status, output) in [("", 9, "d0d0"), ("-no-reboot", 0, "d0")] {
            let lab = Lab::new();
            lab.elf("k", REBOOTS, &format!("-static -Wl,-Ttext={address}"));
            let mut machine = lab.start(&format!("-bios {bios} -kernel k {flags}"));
            machine.expect("d0");
            lab.write("k", "being rebuilt");
            machine.child.stdin.take().unwrap().write_all(b" ").unwrap();
            machine.finish().is(status, output);
        }
    }
}

/// Writes `w`s to sector 1 of the first disk over legacy virtio, with the write cache on, and never flushes.
const WRITES: &str = "
    _start: li s0, 0x10008000
        li t0, 3; sw t0, 0x70(s0); li t0, 1 << 9; sw t0, 0x20(s0)
        li t0, 4096; sw t0, 0x28(s0); li t0, 4; sw t0, 0x38(s0)
        lla t0, ring; srli t0, t0, 12; sw t0, 0x40(s0)
        li t0, 7; sw t0, 0x70(s0); sw zero, 0x50(s0)
    1:  lbu t0, status; bnez t0, 1b
        print '!'
    2:  wfi; j 2b
    .data; .balign 4096
    ring: .quad request; .word 16 + 512; .half 1, 1
        .quad status; .word 1; .half 2, 0
        .zero 32; .half 0, 1, 0
        .balign 4096; .zero 64
    request: .quad 1, 1; .fill 512, 1, 'w'
    status: .byte 255";

#[test]
fn a_signal_flushes_the_disks_and_snapshot_spares_them() {
    let lab = Lab::new();
    lab.elf("k", WRITES, "-static -Wl,-Ttext=0x80000000");
    for (signal, flags, byte) in
        [(Signal::TERM, "", b'w'), (Signal::INT, "", b'w'), (Signal::HUP, "", b'w'), (Signal::TERM, "-snapshot", 0)]
    {
        lab.sh("qemu-img create -f qcow2 disk 1M");
        let mut machine =
            lab.start(&format!("-bios k -drive file=disk,id=a -device virtio-blk-device,drive=a {flags}"));
        machine.expect("!");
        machine.signal(signal);
        let outcome = machine.finish();
        outcome.is(0, "!");
        assert_eq!(outcome.stderr, "hartwell: terminating on a signal\n");
        lab.sh("qemu-img check disk; qemu-img convert -O raw disk raw");
        assert_eq!(lab.read("raw")[512..1024], [byte; 512]);
    }
}

#[test]
fn a_signal_ends_a_start_up_that_waits_for_a_pipe() {
    let lab = Lab::new();
    lab.sh("mkfifo k");
    let mut writer = std::fs::File::options().read(true).write(true).open(lab.path("k")).unwrap();
    let machine = lab.start("-kernel k");
    // This is more than a pipe holds, so it returns once the machine reads.
    writer.write_all(&vec![1; 2 << 20]).unwrap();
    machine.signal(Signal::INT);
    machine.finish().is(1, "");
}
