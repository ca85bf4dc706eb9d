//! The ways in which a client reaches the server.

use std::process::Stdio;

use crate::Bench;
use crate::client::Gdb;
use crate::lab::{HARTWELL, Lab, Process};

const MACHINE: &str = "-display none -bios none -kernel k";

fn lab() -> Lab {
    let lab = Lab::new();
    lab.elf(
        "k",
        "_start: print '>'; spin: j spin; end: finish 0x53333",
        "-static -Wl,-N,-Ttext=0x80000000,--build-id=none",
    );
    lab
}

fn debug(lab: &Lab, target: &str) {
    let script = "tbreak *spin\ncontinue => in spin\njump *end => exited with code 05";
    Gdb::start(&lab.path(""), &format!("file k\ntarget remote {target}\n{script}")).finish();
}

#[test]
fn plain_s_listens_on_port_1234_of_loopback() {
    let lab = lab();
    let mut machine = lab.start(&format!("{MACHINE} -serial stdio -s"));
    // The guest runs only once the port is its own.
    machine.expect(">");
    Gdb::start(&lab.path(""), "file k\ntarget remote 127.0.0.1:1234 => in spin\njump *end => with code 05").finish();
    machine.finish().is(5, ">");
}

#[test]
fn gdb_starts_the_machine_on_a_pipe() {
    let lab = lab();
    std::os::unix::fs::symlink(HARTWELL, lab.path("hartwell")).unwrap();
    debug(&lab, &format!("| ./hartwell {MACHINE} -serial null -S -gdb stdio"));
}

#[test]
fn a_pseudo_terminal_takes_one_client_after_another() {
    let lab = lab();
    let mut machine = lab.start(&format!("{MACHINE} -serial null -S -gdb pty"));
    machine.until("redirected to ");
    let path = machine.until(" ");
    Gdb::start(&lab.path(""), &format!("target remote {path}\nstepi => 0x0000000000001004\ndisconnect")).finish();
    debug(&lab, &path);
    assert_eq!(machine.finish().status.code(), Some(5));
}

#[test]
fn a_chardev_that_waits_holds_the_machine_for_its_client() {
    let lab = lab();
    let machine = lab.start(&format!("{MACHINE} -serial null -gdb chardev:g -chardev socket,id=g,path=gdb,server=on"));
    lab.connect("gdb");
    debug(&lab, "gdb => 0x0000000000001000");
    machine.finish().is(5, "");
}

/// Gives gdb's machine interface the commands that VS Code's C/C++ extension makes of the documented settings.
#[test]
fn the_settings_for_vs_code_drive_a_session() {
    let docs = include_str!("../../docs/debugging.md");
    let json = docs.split_once("```json").and_then(|(_, rest)| rest.split_once("```")).unwrap().0;
    let settings = &serde_json::from_str::<serde_json::Value>(json).unwrap()["configurations"][0];
    let (bench, text) = (Bench::pair(), |value: &serde_json::Value| value.as_str().unwrap().to_owned());
    let mut command = bench.lab.command(text(&settings["miDebuggerPath"]), "-nx --interpreter=mi");
    let mut gdb = Process::spawn(command.stdin(Stdio::piped()));
    let setup = format!("-interpreter-exec console {}", settings["setupCommands"][0]["text"]);
    for (command, end, wanted) in [
        ("-gdb-set target-async on", "^done", ""),
        (&setup, "^done", ""),
        ("-file-exec-and-symbols k", "^done", ""),
        ("-target-select remote gdb", "^connected", "*stopped"),
        ("-break-insert -f count", "^done", ""),
        ("-exec-continue", "stopped-threads", r#"reason="breakpoint-hit""#),
        ("-thread-info", "current-thread-id", "CPU#1"),
        ("-stack-list-frames 0 1000", "}]\n", r#"func="main""#),
        ("-var-create - * \"limit\"", "has_more", r#"value="100000""#),
        ("-break-delete 1", "^done", ""),
        ("-exec-finish", "stopped-threads", r#"reason="function-finished""#),
        ("-exec-step", "stopped-threads", r#"reason="end-stepping-range""#),
        ("-data-evaluate-expression \"limit = 2147483647\"", "^done", ""),
        ("-exec-continue", "*running", ""),
        ("-exec-interrupt", "stopped-threads", "SIGINT"),
        ("-interpreter-exec console kill", "^done", "thread-group-exited"),
    ] {
        gdb.send(&format!("{command}\n"));
        let output = gdb.until(end);
        assert!(output.contains(wanted) && !output.contains("^error"), "{command}: {output}");
    }
    bench.emulator.finish().is(0, "");
}
