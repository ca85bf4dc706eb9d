//! The human monitor.

use crate::lab::{ECHO, Lab, Process};

pub const PROMPT: &str = "(qemu) ";

pub fn ask(machine: &mut Process, line: &str) -> String {
    machine.send(&format!("{line}\r\n"));
    machine.until("\r\n");
    machine.until(PROMPT).replace("\r\n", "\n")
}

/// A machine that has put known values in registers and turned itself off.
fn halted(lab: &Lab) -> Process {
    lab.raw("k", "bnez a0, 1f; li s0, 0x80000000; li s1, -2; finish; 1: wfi; j 1b; .org 0x100; .ascii \"hi\\n\\377\"");
    let mut machine =
        lab.start("-bios k -smp 2 -m 4M -no-shutdown -nographic -serial null -name vm -device virtio-rng-pci");
    machine.until(PROMPT);
    crate::lab::eventually(|| (ask(&mut machine, "info status") == "VM status: paused (shutdown)\n").then_some(()));
    machine
}

#[test]
fn the_escape_key_switches_to_the_monitor_and_back() {
    let lab = Lab::with_kernel(ECHO);
    for (flags, escape) in [
        ("-nographic", '\x01'),
        ("-chardev stdio,id=a,mux=on -mon chardev=a -serial chardev:a -echr 0x14", '\x14'),
        ("-serial chardev:a -monitor chardev:a -chardev stdio,id=a,mux=on", '\x01'),
    ] {
        let mut machine = lab.start(&format!("-bios k {flags}"));
        assert_eq!(machine.until(">"), "");
        machine.send(&format!("{escape}c"));
        assert!(machine.until(PROMPT).contains("monitor"));
        assert_eq!(ask(&mut machine, "stop") + &ask(&mut machine, "info status"), "VM status: paused\n");
        assert_eq!(ask(&mut machine, "c") + &ask(&mut machine, "info status"), "VM status: running\n");
        machine.send(&format!("{escape}cabq"));
        machine.finish().is(3, "ab");
    }
}

#[test]
fn commands_show_the_machine() {
    let lab = Lab::new();
    let mut machine = halted(&lab);
    for (line, wanted) in [
        ("info registers", " x8/s0    0000000080000000 x9/s1    fffffffffffffffe"),
        ("info registers -a", "\nCPU#1\n pc "),
        ("xp/2xw 0x1000", "0000000000001000: 0x00000297 0x02828613\n"),
        ("x /4c $s0 + 0x100", "0000000080000100: 'h' 'i' '\\n' '\\xff'\n"),
        ("x /db $s0+0x103", ":  -1\n"),
        ("xp /2i 0x1000", "0x00001004:  02828613          addi"),
        ("xp /3xg 0x803ffff8", "0x0000000000000000\n0000000080400000: Cannot access memory\n"),
        ("p $s1 + 18", "0x10\n"),
        ("p/d $s1", "-2\n"),
        ("info mtree", "    0000000080000000-00000000803fffff (prio 0, ram): "),
        ("info roms", "addr=0000000080000000 size=0x000104 mem=ram name=\"-bios k\"\n"),
        ("info pci", "device   1, function 0:\n    Class 00ff: PCI device 1af4:1005\n"),
        ("info chardev", "serial0: filename=null\n"),
        ("info name", "vm\n"),
        ("cpu 2", "there is no hart 2"),
        ("cpu 1", ""),
        ("info cpus", "\n* CPU #1: thread_id="),
        ("cont", "system_reset"),
        ("frobnicate", "unknown command: 'frobnicate'"),
        ("x", "usage: x "),
        ("system_reset", ""),
        ("info status", "VM status: paused (prelaunch)\n"),
    ] {
        let answer = ask(&mut machine, line);
        assert!(answer.contains(wanted) && answer.is_empty() == wanted.is_empty(), "{line}: {answer}");
    }
    machine.send("quit\n");
    machine.finish().is(0, "quit\r\n");
}

#[test]
fn memory_goes_to_files() {
    let lab = Lab::new();
    let mut machine = halted(&lab);
    assert_eq!(ask(&mut machine, "pmemsave 0x80000100 4 \"a b\"") + &ask(&mut machine, "memsave $s0 0x400000 all"), "");
    assert!(ask(&mut machine, "pmemsave 0x803fffff 2 all").contains("no RAM or ROM at 0x80400000"));
    assert_eq!(lab.read("a b"), b"hi\n\xff");
    let ram = lab.read("all");
    assert!(ram.len() == 4 << 20 && ram.starts_with(&lab.read("k")));

    assert_eq!(ask(&mut machine, "dump-guest-memory core"), "");
    assert!(lab.read("core").ends_with(&ram));
    lab.sh("gdb-multiarch -nx -batch -ex 'set osabi GNU/Linux' -ex 'core core' -ex 'p $s1' -ex 'x/s 0x80000100' >seen");
    let seen = String::from_utf8(lab.read("seen")).unwrap();
    assert!(seen.contains("$1 = -2") && seen.contains("\"hi\\n\\377\""), "{seen}");
}

#[test]
fn piped_commands_are_all_answered() {
    let lab = Lab::with_kernel("j .");
    let mut machine = lab.start("-bios k -monitor stdio");
    machine.send("xp /100000xg 0x80000000\n\nquit\ninfo status\n");
    drop(machine.child.stdin.take());
    let outcome = machine.finish();
    assert!(outcome.status.success() && outcome.stdout.ends_with("\r\n(qemu) \r\n(qemu) quit\r\n"));
    assert_eq!(outcome.stdout.matches(": 0x").count(), 50_000);
}
