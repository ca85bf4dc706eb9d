//! Wrong scripts and command lines are refused with status 2, before anything boots.

use crate::{MACHINE, with_kernel};

/// The lines after the machine's, and the message for the last of them.
const MISTAKES: &[(&str, &str)] = &[
    ("expcet ready", "unknown step 'expcet'; did you mean expect?"),
    ("Expect ready", "did you mean expect?"),
    ("frobnicate", "the steps are machine, timeout,"),
    ("expect", "write `expect PATTERN`"),
    ("send echo hello", "with quotes around text that has spaces"),
    ("expect \"(ready\"", "bad pattern \"(ready\": unclosed group"),
    ("fail-on \"panic|\"", "matches any text"),
    ("expect \"ready", "a \" is not closed"),
    ("expect “ready”", "typographic quote"),
    ("expect ${NOT_SET_ANYWHERE}", "${NOT_SET_ANYWHERE} is not set; pass -D NOT_SET_ANYWHERE=VALUE"),
    ("expect ${A:-b}", "a variable is written ${NAME}"),
    ("timeout 30", "'30' is not a duration"),
    ("timeout 0s", "more than 0"),
    ("key ctrl-alt-del", "unknown key"),
    ("exits 256", "from 0 to 255"),
    ("run uname -m", "expected prints or status, not '-m'"),
    ("run true prints", "prints needs a word after it"),
    ("put missing /root/a", "missing: No such file"),
    ("put cache/.. /root/a", "cache/..: "),
    ("get /a nowhere/a", "nowhere: there is no such folder"),
    ("symbols a.boot", "not an ELF file"),
    ("reach mian", "there is no symbol 'mian' in kernel.elf"),
    ("exits 0\nsend more", "only expect can follow"),
    ("expect ready\nmachine -m 1G", "the machine has run since line 2"),
    ("test a\nexpect ready\ntest b", "nothing is tested here"),
];

/// Flags for a second `machine` line.
const BAD_FLAGS: &[(&str, &str)] = &[
    ("-smpp 2", "unknown flag -smpp; did you mean -smp?"),
    ("-m lots", "-m lots"),
    ("-initrd missing.cpio", "missing.cpio: No such file"),
    ("-drive file=missing.qcow2", "missing.qcow2: No such file"),
    ("-serial file:log", "the console belongs to the script"),
    ("-version", "runs no machine"),
];

#[test]
fn each_mistake_is_named_with_its_file_and_line() {
    let lab = with_kernel();
    lab.write("good.boot", format!("{MACHINE}expect ready\nsave booted"));
    let scripts = MISTAKES.iter().map(|(lines, message)| (lines.to_string(), 1 + lines.lines().count(), message));
    let flags =
        BAD_FLAGS.iter().map(|(flags, message)| (format!("machine {flags}\nmachine -no-reboot\nexits 0"), 2, message));
    for (lines, line, message) in scripts.chain(flags) {
        lab.write("a.boot", format!("{MACHINE}{lines}\n"));
        lab.test(&["good.boot", "a.boot"]).assert(2, &[&format!("a.boot:{line}: "), message, "no test was run"]);
    }
    assert!(!lab.path("booted").exists());
}

#[test]
fn all_mistakes_are_reported_together_and_once() {
    let lab = with_kernel();
    lab.write("a.boot", format!("{MACHINE}put missing /a\ntest a\nexpect x\ntest a\nreach nothing"));
    lab.write("b.boot", "expect ready");
    lab.write("c.boot", "# nothing\n");
    lab.write("d.boot", b"\nexpect caf\xe9");
    lab.write("e.boot", "machine -m 1G\nexits 0");
    let ran = lab.test(&["."]);
    ran.assert(
        2,
        &["a.boot:2: ", "a.boot:5: an earlier test has this name", "a.boot:6: ", "b.boot:1: there is no machine"],
    );
    ran.assert(
        2,
        &["c.boot: the script has no steps", "d.boot:2: this is not UTF-8", "e.boot:1: there is nothing to boot"],
    );
    assert_eq!(ran.text.lines().count(), 8, "{}", ran.text);
}

#[test]
fn a_wrong_command_line_has_status_2() {
    let lab = with_kernel();
    lab.write("a.boot", format!("{MACHINE}expect ready"));
    lab.write("empty/readme", "");
    for (arguments, message) in [
        ("", "<PATH>"),
        ("missing.boot", "missing.boot: No such file"),
        ("empty", "there is no *.boot file"),
        ("a.boot --shard 0/2", "I from 1 to N"),
        ("a.boot --shard 3/2", "I from 1 to N"),
        ("a.boot --jobs 0", "--jobs"),
        ("a.boot -D NAME", "write NAME=VALUE"),
        ("a.boot --filter other", "no test has this in its name"),
        ("a.boot --junit a.boot/report.xml", "--junit a.boot/report.xml"),
        ("a.boot --frobnicate", "--frobnicate"),
    ] {
        lab.test(&Vec::from_iter(arguments.split_whitespace())).assert(2, &[message]);
    }
}
