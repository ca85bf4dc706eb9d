//! Runs `tests/guests/broken.c`. `HARTWELL_ROUNDS` makes a long run, and `HARTWELL_SEED` another.

use std::fs;
use std::process::Stdio;

use crate::lab::{HARTWELL, Lab, Process};
use crate::targets::guest;
use crate::{ENDINGS, setting};

const DESCRIPTORS: usize = 512;
const MEMORY_KIB: usize = 200 << 10;
/// Each place in the source reports a hundred times at most.
const LOG_LINES: usize = 4000;

fn survives(number: u64, defines: &str, flags: &str) {
    let (lab, seed) = (Lab::new(), 10 * setting("HARTWELL_SEED", 0) + number);
    let defines = format!("-DSEED={seed}ul -DROUNDS={} {defines}", setting("HARTWELL_ROUNDS", 100_000));
    let machine = guest::broken(&lab.path(""), ".", &defines);
    let common = "-nographic -d guest_errors -chardev null,id=host -semihosting-config enable=on,chardev=host";
    let mut shell = lab.command("sh", "-c");
    shell.arg(format!("ulimit -n {DESCRIPTORS}; exec \"$0\" {common} {machine} {flags}")).arg(HARTWELL);
    let mut machine = Process::spawn(shell.stdin(Stdio::piped()));
    assert!(!machine.until("survived\n").contains("served no request"));

    let process = format!("/proc/{}", machine.child.id());
    let read = |name| fs::read_to_string(format!("{process}/{name}")).unwrap();
    let status = read("status");
    let peak = status.split_once("VmHWM:").and_then(|(_, rest)| rest.split_whitespace().next()?.parse::<usize>().ok());
    let descriptors = fs::read_dir(format!("{process}/fd")).unwrap().count();
    let maps = read("maps");
    let has = |permissions| maps.lines().any(|line| line.split(' ').nth(1).is_some_and(|it| it.contains(permissions)));
    assert!(!has("wx"), "a mapping is writable and executable:\n{maps}");
    assert_eq!(has("r-xs"), hartwell::jit::supported() && !flags.contains("jit=off"), "compiled code:\n{maps}");

    ENDINGS[number as usize % 2](&mut machine);
    let outcome = machine.finish();
    let lines = outcome.stderr.lines().count();
    println!("{peak:?} KiB, {descriptors} descriptors, {lines} lines");
    assert!(outcome.status.success() && lines < LOG_LINES, "{}", outcome.stderr);
    assert!(peak.unwrap() < MEMORY_KIB && descriptors < DESCRIPTORS / 4);
}

#[test]
fn legacy_devices_under_the_compiler() {
    survives(0, "", "");
}

#[test]
fn modern_devices_under_the_interpreter() {
    survives(1, "", "-accel tcg,jit=off -global virtio-mmio.force-legacy=false");
}

#[test]
fn modern_devices_while_recording() {
    survives(2, "", "-record tape -global virtio-mmio.force-legacy=false");
}

#[test]
fn the_sbi_under_the_compiler() {
    survives(3, "-DON_SBI", "");
}

#[test]
fn the_sbi_under_the_interpreter() {
    survives(4, "-DON_SBI", "-accel tcg,jit=off");
}
