//! Deterministic mode, recording and replay on Linux.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::HARTWELL;
use crate::boot::{Copy, come_up};
use crate::gdb::{Desk, own_address};
use crate::guest::Guest;

fn replay(tape: &Path) -> Command {
    let mut command = Command::new(HARTWELL);
    command.arg("replay").arg(tape);
    command
}

#[test]
fn two_harts_boot_alike_whatever_is_compiled() {
    let work = "loglevel=7 init=/bin/sh -- -c \"sleep 600; ls -lR /usr/lib | md5sum; head -c9 /dev/urandom | od; date; /sbin/poweroff -ff\"";
    let [one, other] = ["tcg", "tcg,hot=3,tb-size=8"].map(|accel| {
        let mut command = Guest::command(work);
        command.args(["-smp", "2", "-icount", "shift=0", "-rtc", "base=2031-01-01,clock=vm", "-accel", accel]);
        let mut guest = Guest::start(&mut command);
        guest.expect("reboot: Power down")
    });
    assert!(one.contains("Jan  1 00:10:0") && one == other, "{one}\n{other}");
}

#[test]
fn a_run_with_typing_ssh_and_a_shared_folder_replays_without_its_files() {
    let (copy, kept) = (Copy::new(), TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    let (tape, console, profile) = (kept.path().join("tape"), kept.path().join("console"), kept.path().join("profile"));
    let flags = format!(
        "-record {} -virtfs local,path=.,mount_tag=host,security_model=none
         -chardev stdio,id=console,logfile={} -serial chardev:console -monitor none",
        tape.display(),
        console.display()
    );
    let mut guest = Guest::start(copy.command("", 2).args(flags.split_whitespace()));
    come_up(&mut guest);
    let digest = copy.ssh("root", "head -c 1M /dev/urandom | tee /home/file | sha256sum");
    assert_eq!(guest.run("sha256sum </home/file"), digest);
    assert!(guest.run("mount -t 9p -o trans=virtio host /mnt && date && cat /mnt/askpass").contains("PASSWORD"));
    guest.power_off();
    drop(copy);

    let replayed = replay(&tape).arg("-profile").arg(&profile).stdin(Stdio::null()).output().unwrap();
    assert!(replayed.status.success(), "{}", String::from_utf8_lossy(&replayed.stderr));
    assert!(replayed.stdout == fs::read(console).unwrap());
    let profile = fs::read_to_string(profile).unwrap();
    for name in ["\"processName\":\"systemd\"", "\"processName\":\"sha256sum\"", "\"do_trap_ecall_u\"", "libc.so.6"] {
        assert!(profile.contains(name), "the profile lacks {name}");
    }
}

#[test]
fn from_a_go_programs_signal_handler_back_to_the_code_that_it_interrupted() {
    let kept = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let tape = kept.path().join("tape");
    let build = "GOOS=linux GOARCH=riscv64 go build -o busy $S/busy/main.go";
    let mut desk = Desk::with_flags(build, "2", "", &["-record", tape.to_str().unwrap()]);
    desk.guest.run("timeout -s USR1 --preserve-status 1 ./busy");
    desk.guest.send("/sbin/poweroff -ff\n");
    desk.guest.expect_exit();

    desk.address = own_address();
    desk.guest = Guest::start(replay(&tape).args(["-gdb", &format!("tcp:{},process=busy", desk.address)]));
    desk.gdb(
        "file busy
        set trust-readonly-sections on
        target remote PORT => _rt0_riscv64_linux
        break runtime.sigtramp if $a0 == 10
        continue => Breakpoint 1, runtime.sigtramp
        reverse-stepi => main.spin => !sigtramp
        reverse-stepi => !sigtramp
        info symbol $pc => spin
        continue => Breakpoint 1, runtime.sigtramp
        delete
        continue => The process exits with status 0 here
        set language c
        watch -l 'main.laps'
        reverse-continue => Old value => New value => main.spin
        delete
        break main.main
        reverse-continue => Breakpoint 3, => main.main ()
        reverse-continue => No more reverse-execution history => _rt0_riscv64_linux
        detach",
    )
    .finish();
    desk.guest.expect_exit();
}
