//! The boot scripts in `scripts/`, and the example in the docs. They share a cache, and so most share one boot.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::image;
use crate::lab::{Lab, Ran};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn run(lab: &Lab, script: &str, arguments: &[&str]) -> Ran {
    if !lab.path(script).exists() {
        fs::copy(Path::new(ROOT).join("tests/debian/scripts").join(script), lab.path(script)).unwrap();
    }
    let mut command = lab.command();
    command
        .env("HARTWELL_CACHE", Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache"))
        .env("HARTWELL_CACHE_MIB", "1024");
    Ran::of(command.env("GUEST", image::file("")).args(["test", script]).args(arguments))
}

fn mode(lab: &Lab, name: &str) -> u32 {
    lab.path(name).metadata().unwrap().permissions().mode() & 0o7777
}

#[test]
fn the_example_in_the_docs_passes() {
    let lab = Lab::new();
    lab.example("debian.boot");
    let mut go = Command::new("go");
    go.args(["build", "-o"]).arg(lab.path("signals")).arg(Path::new(ROOT).join("tests/guests/debug/signals/main.go"));
    Ran::of(go.env("GOARCH", "riscv64").env("GOOS", "linux")).assert(0, &[]);
    run(&lab, "debian.boot", &[]).assert(0, &["3 passed"]);
}

#[test]
fn the_image_holds_what_it_should() {
    run(&Lab::new(), "image.boot", &[]).assert(0, &["4 passed"]);
}

#[test]
fn debian_comes_up_through_its_firmware() {
    run(&Lab::new(), "firmware.boot", &[]).assert(0, &["1 passed"]);
}

#[test]
fn commands_and_files_pass_unchanged() {
    let (lab, mut random) = (Lab::new(), fastrand::Rng::with_seed(1));
    let data = Vec::from_iter((0..300_000).map(|_| random.u8(..)));
    for (name, contents, mode) in [("data", &data[..], 0o751), ("empty", &[], 0o640)] {
        lab.write(name, contents);
        fs::set_permissions(lab.path(name), Permissions::from_mode(mode)).unwrap();
    }
    let text = "it's\t100% é ^C\x03 \x1b[A\n(a) ~ # ;";
    run(&lab, "shell.boot", &["-D", &format!("TEXT={text}"), "-D", &format!("LONG={}", "x".repeat(6000))])
        .assert(0, &["7 passed"]);
    assert_eq!(lab.read("quoted"), text);
    for name in ["back", "from-ash", "interrupted"] {
        assert!(fs::read(lab.path(name)).unwrap() == data, "{name} differs");
    }
    assert_eq!((mode(&lab, "back"), mode(&lab, "-empty"), lab.read("-empty")), (0o710, 0o640, String::new()));
}

#[test]
fn failures_are_explained() {
    let lab = Lab::new();
    lab.write("empty", "");
    let ran = run(&lab, "failures.boot", &["--jobs", "1", "--no-record"]);
    ran.assert(
        1,
        &[
            "did not print \"needle\"",
            "# true needle\n",
            "status 2, not 0",
            "No such file",
            "could not write /missing/file",
        ],
    );
    ran.assert(
        1,
        &[
            "could not read /missing",
            "refused the login",
            "line 5 fails on",
            "sysrq triggered crash",
            "0 passed, 6 failed",
        ],
    );
    assert!(
        ran.text.contains("running in S-mode at 0xffffffff8") && ran.text.contains("serial_out+0x"),
        "{}",
        ran.text
    );
    assert!(!lab.path("never").exists());
}

#[test]
fn a_fault_that_opensbi_passes_on_is_explained() {
    let lab = Lab::new();
    lab.build_kernel("kernel.elf", "ready", true);
    lab.write("a.boot", "machine -bios ${GUEST}/fw_jump.elf -kernel kernel.elf\nexpect ready\ntest a\nsend bad_stvec\nexits 0\ntest b\nsend halts\nexits 0");
    let first = "First: store access fault on 0x18000008 in S-mode";
    let parts =
        ["trap loop", first, " in faulty+", "stvec leads to 0x18000000", "over and over", "a.boot:8", "ran out\n"];
    run(&lab, "a.boot", &["--jobs", "1"]).assert(1, &parts);
}

#[test]
fn fifty_runs_give_one_transcript_and_another_seed_another() {
    let lab = Lab::new();
    let transcript = |arguments: &[&str]| {
        run(&lab, "transcript.boot", &[&["--logs", "logs"], arguments].concat()).assert(0, &[]);
        fs::read_to_string(&lab.files("logs", "log")[0]).unwrap()
    };
    // Each half has one boot from power-on.
    let half = || (0..25).map(|run| transcript(if run == 0 { &["--no-cache"] } else { &[] }));
    let mut transcripts = BTreeSet::from_iter(half());
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    std::hint::spin_loop()
                }
            });
        }
        let outcome = scope.spawn(|| transcripts.extend(half())).join();
        is_done.store(true, Relaxed);
        outcome.unwrap();
    });
    assert_eq!(transcripts.len(), 1);
    assert!(!transcripts.contains(&transcript(&["--seed", "1", "--no-cache"])));
}
