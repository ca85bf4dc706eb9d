//! `hartwell exec`.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::time::SystemTime;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{HARTWELL, image};

/// A command that finds the image and the tests' own cache, and is ended if it hangs.
fn command(program: &str, folder: &TempDir) -> Command {
    let mut command = Command::new("timeout");
    command.args(["--foreground", "--signal=KILL", "300", program]).current_dir(folder);
    command.env("HARTWELL_IMAGE", image::file("")).env("HARTWELL_CACHE", env!("CARGO_TARGET_TMPDIR"));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn exec(folder: &TempDir, words: &[&str]) -> Command {
    let mut command = command(HARTWELL, folder);
    command.arg("exec").args(words);
    command
}

#[track_caller]
fn finish(command: &mut Command, status: i32) -> (String, String) {
    let Output { status: found, stdout, stderr } = command.output().unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert_eq!(found.code(), Some(status), "{stdout}\n{stderr}");
    (stdout, stderr)
}

fn compile(source: &str, program: &Path) {
    fs::write(program.with_extension("c"), source).unwrap();
    let built = Command::new("riscv64-linux-gnu-gcc").arg(program.with_extension("c")).arg("-o").arg(program).status();
    assert!(built.expect("riscv64-linux-gnu-gcc").success());
}

#[test]
fn a_program_from_elsewhere_gets_its_arguments_and_environment_as_a_cargo_runner_gives_them() {
    let (folder, target) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let program = target.path().join("a b");
    let source = r#"#include <stdio.h>
        #include <stdlib.h>
        int main(int count, char **words) { while (count--) printf("%s|", *words++); fputs(getenv("CARGO_A"), stderr); return 101; }"#;
    compile(source, &program);
    let words = [
        program.as_os_str().as_bytes(),
        b"--help",
        b"--",
        b"",
        b"--image",
        b"a 'b' \"c\"\n$d *\\",
        b"\xff\x01",
        &[b'x'; 100_000],
    ];
    let output = exec(&folder, &[]).args(words.map(OsStr::from_bytes)).env("CARGO_A", "b=c\n").output().unwrap();
    assert_eq!((output.status.code(), &*String::from_utf8_lossy(&output.stderr)), (Some(101), "b=c\n"));
    assert!(output.stdout == [words.join(&b'|'), b"|".into()].concat());

    let (_, log) = finish(exec(&folder, &["--strace"]).arg(&program).env("CARGO_A", ""), 101);
    assert!(log.contains("exit_group(101)"), "{log}");
}

#[test]
fn a_recorded_program_makes_the_same_calls_in_its_replay() {
    let folder = TempDir::new().unwrap();
    compile("#include <unistd.h>\nint main(void) { return write(1, \"hello\", 5); }", &folder.path().join("greet"));
    assert_eq!(finish(&mut exec(&folder, &["--record", "tape", "./greet"]), 5).0, "hello");
    fs::remove_file(folder.path().join("greet")).unwrap();
    let (_, log) = finish(command(HARTWELL, &folder).args(["replay", "tape", "-strace", "greet"]), 0);
    assert!(log.contains("\"hello\"") && log.contains("exit_group(5)"), "{log}");
}

#[test]
fn the_streams_pass_apart_and_byte_for_byte() {
    let folder = TempDir::new().unwrap();
    let mut input = vec![0; 3 << 20];
    fastrand::Rng::with_seed(1).fill(&mut input);
    let mut child = exec(&folder, &["sh", "-c", "tee copy /dev/stderr; printf end"]).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(|| stdin.write_all(&input).map(|()| drop(stdin)).unwrap());
        child.wait_with_output().unwrap()
    });
    assert!(output.status.success() && output.stdout == [&input[..], b"end"].concat() && output.stderr == input);
    assert!(fs::read(folder.path().join("copy")).unwrap() == input);

    let script = r#""$0" exec sh -c 'echo 1; echo 2 >&2; echo 3; sleep 1000 &' 2>&1; yes | "$0" exec yes | head -n 1"#;
    assert_eq!(finish(command("sh", &folder).args(["-c", script, HARTWELL]), 0).0, "1\n2\n3\ny\n");
    let (_, error) = finish(exec(&folder, &["echo"]).stdout(fs::File::create("/dev/full").unwrap()), 125);
    assert!(error.contains("No space left"), "{error}");
}

#[test]
fn each_run_has_the_present_time_its_own_random_bytes_and_a_fresh_disk() {
    let (folder, other) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let script = "pwd; date +%s; head -c 16 /dev/urandom | od -x; ! test -e /root/a && touch /root/a";
    let start = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let [first, second] = [(); 2].map(|()| finish(&mut exec(&folder, &["sh", "-c", script]), 0).0);
    let [first, second] = [&first, &second].map(|output| output.lines().collect::<Vec<_>>());
    assert_eq!(Path::new(first[0]), folder.path().canonicalize().unwrap());
    assert!(first[1].parse::<u64>().unwrap() >= start && first[2] != second[2], "{first:?} {second:?}");

    let other = other.path().canonicalize().unwrap();
    let file = other.join("made");
    finish(exec(&folder, &["touch"]).arg(&file), 1);
    finish(exec(&folder, &["--share"]).arg(&other).arg("touch").arg(&file), 0);
    assert!(file.exists());
}

#[test]
fn a_folder_also_has_the_name_that_the_shell_knows_it_by() {
    let (folder, other) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let link = other.path().join("link");
    std::os::unix::fs::symlink(&folder, &link).unwrap();
    let beside = TempDir::new().unwrap();
    let share = Path::new("..").join(beside.path().file_name().unwrap());
    finish(exec(&folder, &["--share"]).arg(share).arg("touch").arg(link.join("made")).env("PWD", &link), 0);
    assert!(folder.path().join("made").exists());
}

#[test]
fn a_kernel_that_hangs_is_explained() {
    let folder = TempDir::new().unwrap();
    for name in ["initrd", "image.qcow2"] {
        std::os::unix::fs::symlink(image::file(name), folder.path().join(name)).unwrap();
    }
    fs::write(folder.path().join("kernel"), [0; 4]).unwrap();
    let (_, error) = finish(&mut exec(&folder, &["--image", ".", "true"]), 125);
    assert!(error.contains("cannot boot") && error.contains("trap loop"), "{error}");
}

fn start_until_ready(folder: &TempDir, script: &str) -> (Child, impl Read + use<>) {
    // `timeout` passes the signals on.
    let mut child = exec(folder, &["sh", "-c", script]).spawn().unwrap();
    let (mut stdout, mut line) = (BufReader::new(child.stdout.take().unwrap()), String::new());
    stdout.read_line(&mut line).unwrap();
    assert_eq!(line, "ready\n");
    (child, stdout)
}

#[test]
fn signals_reach_the_program_and_its_status_is_ours() {
    let folder = TempDir::new().unwrap();
    for (signal, script, status) in [
        (Signal::INT, "trap 'exit 7' INT; echo ready; while :; do sleep 1; done", 7),
        (Signal::INT, "echo ready; exec sleep 1000", 130),
        // Its output is stalled, since nobody reads it.
        (Signal::TERM, "trap 'echo >got; exit 9' TERM; echo ready; yes & wait", 9),
    ] {
        let (mut child, mut stdout) = start_until_ready(&folder, script);
        kill_process(Pid::from_child(&child), signal).unwrap();
        while signal == Signal::TERM && !folder.path().join("got").exists() && child.try_wait().unwrap().is_none() {
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        std::io::copy(&mut stdout, &mut std::io::sink()).unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(status), "{script}");
    }
    finish(&mut exec(&folder, &["sh", "-c", "kill -SEGV $$"]), 139);
    let (_, error) = finish(&mut exec(&folder, &["sh", "-c", "echo c >/proc/sysrq-trigger"]), 125);
    assert!(error.contains("Kernel panic"), "{error}");
}

#[test]
fn a_terminal_stays_one() {
    let folder = TempDir::new().unwrap();
    let mut command = Command::new(HARTWELL);
    command.args(["exec", "sh", "-c", "test -t 1 && echo ready && read line && echo got $line && sleep 1000"]);
    command
        .current_dir(&folder)
        .env("HARTWELL_IMAGE", image::file(""))
        .env("HARTWELL_CACHE", env!("CARGO_TARGET_TMPDIR"));
    let mut session = rexpect::session::spawn_command(command, Some(300_000)).unwrap();
    session.exp_string("ready\r\n").unwrap();
    session.send_line("this").unwrap();
    session.exp_string("got this\r\n").unwrap();
    session.send_control('c').unwrap();
    assert_eq!(session.exp_eof().unwrap(), "");
}

#[test]
fn what_cannot_run_is_refused_as_a_shell_would() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("script"), "#!/bin/sh\n").unwrap();
    for (words, status, cause) in [
        (&["./gone"][..], 127, "./gone: No such file"),
        (&["gone"], 127, "cannot run gone"),
        (&[HARTWELL], 126, "another processor"),
        (&["script"], 126, "chmod"),
        (&["--image", ".", "true"], 125, "hartwell image debian ."),
        (&["--memory", "64", "true"], 125, "at least 256M"),
        (&["--smp", "0", "true"], 125, "1 to 64 harts"),
    ] {
        let (output, error) = finish(&mut exec(&folder, words), status);
        assert!(output.is_empty() && error.starts_with("hartwell: ") && error.contains(cause), "{error}");
    }
}

#[test]
fn go_test_runs_its_tests_through_it() {
    let folder = TempDir::new().unwrap();
    let test = r#"package a
        import ("os"; "runtime"; "testing")
        func TestPasses(t *testing.T) {
            if text, _ := os.ReadFile("testdata/a"); string(text) != runtime.GOARCH || one() != 1 { t.Fatal(text) }
            t.TempDir()
        }
        func TestFails(t *testing.T) { t.Fatal("on purpose") }"#;
    fs::create_dir(folder.path().join("testdata")).unwrap();
    let code = "package a\nfunc one() int { return 1 }";
    for (name, text) in
        [("go.mod", "module a\ngo 1.19\n"), ("a.go", code), ("a_test.go", test), ("testdata/a", "riscv64")]
    {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let go = |flags: &[&str], status| {
        let mut go = command("go", &folder);
        go.args(["test", "-vet=off", "-exec", &format!("'{HARTWELL}' exec")]).args(flags);
        finish(go.env("GOARCH", "riscv64").env("CGO_ENABLED", "0").env("GOPROXY", "off"), status).0
    };
    assert!(go(&["-run", "Passes", "-coverprofile", "cover"], 0).contains("coverage: 100.0%"));
    assert!(fs::read_to_string(folder.path().join("cover")).unwrap().contains("a/a.go"));
    assert!(go(&[], 1).contains("on purpose"));
}

#[test]
fn gdb_has_the_program_from_its_first_instruction() {
    let (folder, target) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let program = target.path().join("a-name-of-over-15-bytes");
    fs::write(folder.path().join("main.go"), "package main\nimport \"os\"\nfunc main() { os.Exit(5) }").unwrap();
    let mut go = command("go", &folder);
    finish(go.args(["build", "-o"]).arg(&program).arg("main.go").env("GOARCH", "riscv64").env("CGO_ENABLED", "0"), 0);
    let mut child = exec(&folder, &["--gdb", "0"]).arg(&program).spawn().unwrap();
    let (mut stderr, mut notice) = (BufReader::new(child.stderr.take().unwrap()), String::new());
    stderr.read_line(&mut notice).unwrap();
    let port: String = notice.rsplit(':').next().unwrap().chars().take_while(char::is_ascii_digit).collect();
    let script =
        [&format!("target remote 127.0.0.1:{port}"), "info symbol $pc", "break main.main", "continue", "continue"];
    let mut gdb = command("gdb-multiarch", &folder);
    let (log, _) =
        finish(gdb.args(["-nx", "-batch"]).args(script.iter().flat_map(|line| ["-ex", line])).arg(&program), 0);
    for wanted in ["_rt0_riscv64_linux in section", "main.main () at", "exited with code 05"] {
        assert!(log.contains(wanted), "{notice}{log}");
    }
    assert_eq!(child.wait().unwrap().code(), Some(5));
}
