//! Each hang is explained, in a boot test and on standard error, and nothing else is.

use std::fs::File;
use std::io::Write;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use crate::lab::{Lab, assert_in_order};
use crate::{MACHINE, with_kernel};

const LOOP: &str = "hart 0 is caught in a trap loop";
const PARKED: &str = "hart 0 took a trap, and its handler only halts";
const ASLEEP: &str = "all harts are asleep, and nothing can wake them";
const FIRST_FAULT: &str = "First: store access fault on 0x18000000 in M-mode at 0x8";

/// A command of the kernel's, and parts of its explanation.
const HANGS: &[(&str, &[&str])] = &[
    (
        "unset_mtvec",
        &[
            LOOP,
            FIRST_FAULT,
            " in faulty+0x",
            "mishaps.c:",
            "instruction: sw ",
            "there is no RAM or device at 0x18000000; RAM is 0x80000000..0x88000000",
            "#0 ",
            " in faulty+",
            "#1 ",
            " in unset_mtvec+",
            "#2 ",
            " in main+",
            "mtvec is 0: no trap handler was set",
            "Then, over and over: instruction access fault on 0x0 in M-mode",
        ],
    ),
    ("probe_then_fault", &[LOOP, FIRST_FAULT]),
    (
        "bad_sp",
        &[
            LOOP,
            "First: store access fault on 0xfffffffffffffff8 in M-mode",
            " in pushes+",
            "the stack pointer is bad: sp is 0x0\n",
            "mtvec leads to 0x8",
            "Then, over and over: store access fault on 0xfffffffffffffff0",
            " in saves+",
        ],
    ),
    (
        "no_pmp",
        &[
            LOOP,
            "First: instruction access fault on 0x8",
            " in S-mode",
            " in kernel+0x0",
            "no PMP entry covers 0x8",
            "none is set",
        ],
    ),
    ("read_only_pmp", &[LOOP, "PMP entry 0 (0x80100000..0x80101000, r--) does not allow writing 0x80100000"]),
    (
        "unmapped",
        &[
            LOOP,
            "First: instruction page fault on 0x8",
            " in S-mode",
            " in turn_paging_on+",
            "page walk (Sv39, root table at 0x8",
            "level 2: entry at 0x8",
            "010 is 0x0000000000000000",
            "is not mapped: the entry is not valid",
            "stvec leads to 0x8",
            " in spins+0x0",
        ],
    ),
    ("same_ecall", &[LOOP, "First, and ever since: environment call in M-mode", "add 4"]),
    ("storm", &[LOOP, "machine timer interrupt", "leaves the interrupt pending"]),
    ("handler_spins", &[PARKED, FIRST_FAULT, "mtvec leads to", " in spins+0x0"]),
    ("handler_sleeps", &[PARKED, "First: illegal instruction", "fmv.d.x", "mstatus.FS is 0"]),
    ("timer_not_enabled", &[ASLEEP, "Hart 0 sleeps in M-mode", "a timer is set, but mie does not enable", " in main+"]),
    ("no_priority", &[ASLEEP, "PLIC source 10 has no priority above the threshold"]),
    ("no_ier", &[ASLEEP, "the UART's IER enables none"]),
];

/// Each with a guest time in which it does more work than a trap loop needs to be found.
const HEALTHY: &[(&str, &str)] = &[
    ("waits_for_input", "1h"),
    ("halts", "1h"),
    ("halts_in_a_call", "1h"),
    ("spins_for_ever", "300ms"),
    ("polls_by_ecall", "40ms"),
    ("scans_memory", "20ms"),
    ("ticks", "100ms"),
];

fn script(command: &str, flags: &str, timeout: &str) -> String {
    format!("{MACHINE}machine {flags}\nsend {command}\ntimeout {timeout}\nexpect never")
}

#[test]
fn a_hang_fails_a_boot_test_at_once_with_its_first_fault() {
    let lab = with_kernel();
    for (command, parts) in HANGS {
        // No test would last if it had to wait for this timeout.
        lab.write("a.boot", script(command, "-smp 2", "1000h"));
        let ran = lab.test(&["a.boot"]);
        ran.assert(1, parts).assert(1, &["a.boot:5: expect never", "0 passed, 1 failed"]);
        assert!(!ran.text.contains("ran out"), "{}", ran.text);
    }
}

#[test]
fn the_source_lines_are_those_of_the_fault_and_of_the_call() {
    let lab = with_kernel();
    let line = |mark| 1 + include_str!("../guests/mishaps.c").lines().position(|line| line.contains(mark)).unwrap();
    let [fault, call] = ["the first fault", "the call"].map(|mark| format!("mishaps.c:{}\n", line(mark)));
    lab.write("a.boot", script("unset_mtvec", "-accel tcg,jit=off", "1h"));
    lab.test(&["a.boot"]).assert(1, &[FIRST_FAULT, &fault, "#0", &fault, "#2", &call]);
}

#[test]
fn a_lone_hart_that_waits_for_another_is_stuck() {
    let lab = with_kernel();
    lab.write("a.boot", script("no_ipi", "-smp 1", "1h"));
    lab.test(&["a.boot"]).assert(1, &[ASLEEP, "no hart is awake to send it"]);
}

#[test]
fn a_kernel_on_the_built_in_sbi_is_explained() {
    let lab = Lab::new();
    lab.build_kernel("kernel.elf", "ready", true);
    lab.write("a.boot", "machine -smp 2 -kernel kernel.elf\nsend unmapped\nexpect never");
    lab.test(&["a.boot"]).assert(1, &[LOOP, "instruction page fault", " in turn_paging_on+", "hart 1: stopped"]);
    lab.write("a.boot", "machine -smp 2 -kernel kernel.elf\nsend halts\nexpect never");
    lab.test(&["a.boot"]).assert(1, &["\"never\", 120s of guest time ran out\n"]);
}

#[test]
fn a_healthy_or_halted_guest_only_runs_out_of_time() {
    let lab = with_kernel();
    for (command, timeout) in HEALTHY {
        lab.write("a.boot", script(command, "-smp 2", timeout));
        lab.test(&["a.boot", "--no-record"]).assert(1, &["of guest time ran out\n"]);
    }
}

/// An ordinary run, with a thread for each hart.
struct Run<'a> {
    child: Child,
    lab: &'a Lab,
    command: &'a str,
}

impl<'a> Run<'a> {
    fn start(lab: &'a Lab, command: &'a str) -> Self {
        let mut hartwell = lab.command();
        hartwell.args(["-nographic", "-smp", "2", "-bios", "none", "-kernel", "kernel.elf"]).stdin(Stdio::piped());
        let child = hartwell.stdout(Stdio::null()).stderr(File::create(lab.path(command)).unwrap()).spawn().unwrap();
        write!(child.stdin.as_ref().unwrap(), "{command}\r").unwrap();
        Self { child, lab, command }
    }

    fn await_report(&self) {
        let deadline = Instant::now() + Duration::from_secs(120);
        while !self.lab.read(self.command).ends_with('\n') && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Its standard error. The machine must still be there to take Ctrl-A x.
    fn quit(mut self) -> String {
        let text = self.lab.read(self.command);
        assert_eq!(self.child.try_wait().unwrap(), None, "{text}");
        self.child.stdin.as_ref().unwrap().write_all(b"\x01x").unwrap();
        assert!(self.child.wait().unwrap().success());
        text
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

#[test]
fn an_ordinary_run_says_so_once_and_goes_on() {
    let lab = with_kernel();
    let healthy = ["waits_for_input", "halts", "polls_by_ecall"].map(|command| Run::start(&lab, command));
    let chosen = HANGS.iter().filter(|(command, _)| ["unset_mtvec", "handler_sleeps", "no_ier"].contains(command));
    let hung: Vec<_> = chosen.map(|(command, parts)| (Run::start(&lab, command), parts)).collect();
    hung.iter().for_each(|(run, _)| run.await_report());
    std::thread::sleep(Duration::from_millis(500));
    for (run, parts) in hung {
        let text = run.quit();
        assert_in_order(&text, parts);
        assert_eq!(text.matches("hartwell: ").count(), 1, "{text}");
    }
    healthy.into_iter().for_each(|run| assert_eq!(run.quit(), ""));
}
