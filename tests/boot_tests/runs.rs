//! The steps that need no shell, the choice of tests, and the reports.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::lab::{Ran, assert_in_order};
use crate::{MACHINE, with_kernel};

const STEPS: &str = r#"
fail-on "Kernel panic"
expect ready

test "patterns see plain text"
  send colours
  expect "^red and plain$"
  expect "^size 55$"
  expect "é"
  expect "^> $"

test "keys"
  send names_keys
  key ctrl-c
  key up
  key q
  send '"$ #'
  expect "^03 1b 5b 41 71 22 24 20 23 $"

test "starts from the opening"
  send counts
  expect "count 1"
  send counts
  expect "count 2"

test "starts from the opening too"
  send counts
  expect "count 1"

test "idle time is skipped"
  send sleeps_an_hour
  timeout 61m
  expect morning

test "reaches a function each time"
  symbols kernel.elf
  send counts
  send counts
  reach counts
  reach counts
  timeout 1ms
  expect "count 1"
  expect "count 2"

test "ends"
  send exit_3
  exits 3
  expect bye
"#;

#[test]
fn steps_do_what_they_say_from_any_folder() {
    let lab = with_kernel();
    lab.write("a.boot", format!("{MACHINE}{STEPS}"));
    let path = lab.path("a.boot");
    Ran::of(lab.command().current_dir("/").arg("test").arg(path)).assert(0, &["\n7 passed, 0 failed\n"]);
}

#[test]
fn scripts_saved_on_windows_work() {
    let lab = with_kernel();
    let text = format!("\u{feff}{MACHINE}machine -nographic -m \\\n  64M\n{STEPS}").replace('\n', "\r\n");
    lab.write("utf-8.boot", &text);
    lab.write("utf-16.BOOT", Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)));
    lab.test(&["."]).assert(0, &["14 passed, 0 failed"]);
}

#[test]
fn the_example_for_a_bare_kernel_passes() {
    let lab = with_kernel();
    lab.example("kernel.boot");
    lab.test(&["kernel.boot"]).assert(0, &["3 passed, 0 failed"]);
}

#[test]
fn a_failure_says_where_and_why() {
    let lab = with_kernel();
    for (steps, parts) in [
        (
            "send panics\nexpect never",
            &["a.boot:5: expect never", "\"Kernel panic\", which line 2", "rest of the message"][..],
        ),
        ("send panics\nreach counts", &["a.boot:5: reach counts", "which line 2 fails on"]),
        (
            "send sleeps_an_hour\ntimeout 59m\nexpect morning",
            &["3540s of guest time", "hart 0: asleep in M-mode", "sleeps_an"],
        ),
        ("send colours\nexpect \"^size 5$\"\n", &["a.boot:5:", "| size 55", "hart 0: running in M-mode at 0x8"]),
        ("expect ready\nexpect ready", &["a.boot:5:", "ran out"]),
        ("send exit_3\nexits 0", &["a.boot:5:", "ended with status 3, not 0", "| bye"]),
        ("send exit_3\nexpect never", &["while waiting for \"never\", the machine ended with status 3"]),
        ("login root secret", &["a.boot:4: login root\n", "a login prompt"]),
        ("run true", &["a.boot:4: run true", "a POSIX shell"]),
    ] {
        lab.write(
            "a.boot",
            format!(
                "machine -bios none -kernel kernel.elf -icount shift=10\nfail-on \"Kernel panic\"\ntimeout 1s\n{steps}"
            ),
        );
        lab.test(&["a.boot"]).assert(1, parts).assert(1, &["FAIL", "repeat it with: ", "\n0 passed, 1 failed\n"]);
    }
}

#[test]
fn a_failed_opening_fails_each_test_and_is_not_cached() {
    let lab = with_kernel();
    lab.write("a.boot", format!("{MACHINE}send halts\nexpect never\ntest a\nexpect x\ntest b\nexpect y"));
    lab.test(&["a.boot"]).assert(1, &["a.boot:3: ", "a.boot:3: ", "0 passed, 2 failed"]);
    assert!(lab.files("cache/snapshots", "snapshot").is_empty());
}

#[test]
fn the_command_in_a_report_repeats_that_test_whatever_its_name() {
    let lab = with_kernel();
    let tests =
        "test \"it's $(touch a); <b>\"\nsend ${COMMAND}\nexits 0\ntest \"it's $(touch a); <b> too\"\nexpect ready";
    lab.write("my tests.boot", format!("{MACHINE}{tests}"));
    let first = lab.test(&["my tests.boot", "-D", "COMMAND=exit_3", "-D", "UNUSED=`touch a` \"", "--seed", "7"]);
    let command = first.assert(1, &["1 passed, 1 failed"]).after("repeat it with: ");
    assert!(command.contains("--seed 7"));
    lab.shell(command).assert(1, &["status 3, not 0", command, "0 passed, 1 failed"]);
    assert!(!lab.path("a").exists());
}

#[test]
fn a_definition_comes_before_the_environment_and_stays_one_word() {
    let lab = with_kernel();
    lab.write("a.boot", format!("{MACHINE}send names_keys\nsend ${{A}}${{B}}$$\nexpect \"^61 20 22 23 62 24 $\""));
    let mut command = lab.command();
    Ran::of(command.env("A", "wrong").env("B", "b").args(["test", "-DA=a \"#", "a.boot"])).assert(0, &["1 passed"]);
}

#[test]
fn shards_share_no_test_and_leave_none_out() {
    let lab = with_kernel();
    let tests: String = (0..5).map(|number| format!("test t{number}\nexpect ready\n")).collect();
    lab.write("suite/a.boot", format!("machine -bios none -kernel ../kernel.elf\n{tests}"));
    lab.write("suite/deep/b.boot", "machine -bios none -kernel ../../kernel.elf\nexpect ready");
    lab.write("suite/.#a.boot", "an editor's");
    let mut titles = Vec::new();
    for (shard, count) in [("1/4", 2), ("2/4", 2), ("3/4", 1), ("4/4", 1), ("7/7", 0)] {
        let ran = lab.test(&["suite", "suite/a.boot", "--shard", shard]);
        ran.assert(0, &[&format!("{count} passed, 0 failed")]);
        titles.extend(ran.text.lines().filter_map(|line| Some(line.split_once("s  ")?.1.to_owned())));
    }
    let listed = lab.test(&["suite", "--list"]).text;
    assert_eq!((titles.len(), BTreeSet::from_iter(titles)), (6, listed.lines().map(String::from).collect()));
    lab.test(&["suite", "--filter", "t3"]).assert(0, &["suite/a.boot: t3", "1 passed"]);
}

#[test]
fn the_junit_report_holds_any_text() {
    let lab = with_kernel();
    let tests = "test '<a & \"b\">'\nexpect ready\ntest \"]]>\x1b\"\nsend colours\nsend exit_3\nexpect never";
    lab.write("a.boot", format!("{MACHINE}{tests}"));
    let ran = lab.test(&["a.boot", "--junit", "out/report.xml"]);
    assert!(!ran.assert(1, &[]).text.contains('\x1b'));
    let report = quick_junit::Report::deserialize_from_str(&lab.read("out/report.xml")).unwrap();
    assert_eq!((report.tests, report.failures, report.test_suites[0].name.as_str()), (2, 1, "a.boot"));
    let [passed, failed] = &report.test_suites[0].test_cases[..] else { panic!("{report:?}") };
    assert_eq!((passed.name.as_str(), failed.name.as_str()), ("<a & \"b\">", "]]>\\u{1b}"));
    assert_in_order(&format!("{:?}", failed.status), &["ended with status 3", "a.boot:7: expect never"]);
    assert!(failed.system_out.as_ref().unwrap().contains("red and plain\nsize 55\n<b>&é\u{fffd}\n"));
}

#[test]
fn a_signal_ends_the_run_with_a_report() {
    let lab = with_kernel();
    lab.write("a.boot", format!("{MACHINE}timeout 1000h\ntest a\nexpect ready\ntest b\nsend spins_for_ever\nexits 0"));
    let mut command = lab.command();
    let mut child =
        command.args(["test", "-j1", "--junit=report.xml", "a.boot"]).stdout(Stdio::piped()).spawn().unwrap();
    let (mut output, mut text) = (BufReader::new(child.stdout.take().unwrap()), String::new());
    output.read_line(&mut text).unwrap();
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    output.read_to_string(&mut text).unwrap();
    Ran { status: child.wait().unwrap().code(), text }.assert(1, &["1 passed, 0 failed, 1 interrupted"]);
    assert!(lab.read("report.xml").contains("<skipped"));
}

#[test]
fn a_saved_machine_can_be_resumed() {
    let lab = with_kernel();
    lab.write("a.boot", format!("{MACHINE}send counts\nexpect \"count 1\"\nsave state\ntest a\nexpect >"));
    for _ in 0..2 {
        lab.test(&["a.boot"]).assert(0, &[]);
        let resume = format!("printf 'counts\\rexit_3\\r' | '{}' resume state", env!("CARGO_BIN_EXE_hartwell"));
        lab.shell(&resume).assert(3, &["count 2"]);
        std::fs::remove_file(lab.path("state")).unwrap();
    }
}

#[test]
fn a_failed_test_keeps_a_recording_until_it_passes() {
    let lab = with_kernel();
    let script = |status| format!("{MACHINE}expect ready\ntest a\nsend counts\nsend exit_3\nexits {status}");
    lab.write("a.boot", script(0));
    lab.test(&["a.boot", "--no-record"]).assert(1, &[]);
    assert!(!lab.path("hartwell-failures").exists());
    let ran = lab.test(&["a.boot"]);
    lab.shell(ran.assert(1, &[]).after("replay it with: ")).assert(3, &["count 1", "bye"]);
    lab.write("a.boot", script(3));
    lab.test(&["a.boot"]).assert(0, &[]);
    assert!(lab.files("hartwell-failures", "recording").is_empty());
}
