//! Debugging Linux, and single processes in it, with stock gdb.

#[path = "../gdb/client.rs"]
mod client;

use std::net::TcpListener;
use std::process::Command;

use client::Gdb;
use tempfile::TempDir;

use crate::guest::Guest;
use crate::image;

/// A guest with a root shell that has a terminal, the programs in `/tmp`, and a gdb server.
pub struct Desk {
    pub guest: Guest,
    folder: TempDir,
    pub port: u16,
}

/// A port that nothing listens on.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

impl Desk {
    /// `build` makes the programs from the sources in `$S`. `properties` are for `-gdb`.
    fn new(build: &str, harts: &str, properties: &str) -> Self {
        Self::with_flags(build, harts, properties, &[])
    }

    pub fn with_flags(build: &str, harts: &str, properties: &str, flags: &[&str]) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        let sources = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/guests/debug");
        let script = format!("{build}; tar cf programs.tar *");
        assert!(
            Command::new("sh")
                .args(["-ec", &script])
                .env("S", sources)
                .current_dir(&folder)
                .status()
                .unwrap()
                .success()
        );
        let drive = format!("file={}/programs.tar,format=raw,if=none,id=programs", folder.path().display());
        let server = format!("tcp::{port}{properties}");
        let disk = "virtio-blk-device,drive=programs,serial=programs";
        let mut guest =
            Guest::shell(&[flags, &["-smp", harts, "-drive", &drive, "-device", disk, "-gdb", &server]].concat());
        guest.run("cd /tmp; tar xf /dev/$(grep -l programs /sys/block/*/serial | cut -d/ -f4)");
        guest.send("PS1= PS2= setsid -c sh -ic \"echo '<'terminal'>'; exec sh -i\"\n");
        guest.expect("<terminal>");
        Self { guest, folder, port }
    }

    /// `PORT` in the script stands for the server's.
    pub fn gdb(&self, script: &str) -> Gdb {
        Gdb::start(self.folder.path(), &script.replace("PORT", &format!("localhost:{}", self.port)))
    }
}

#[test]
fn from_opensbi_into_linux_and_its_first_program() {
    let (folder, port) = (TempDir::new().unwrap(), free_port());
    let mut command = Guest::command("init=/bin/sh");
    command.arg("-bios").arg(image::file("fw_jump.elf")).args(["-S", "-gdb", &format!("tcp::{port}")]);
    let mut guest = Guest::start(&mut command);
    let script = "break *0x80000000
        break *0x80200000
        continue => Breakpoint 1
        print $priv => = 3
        continue => Breakpoint 2
        print $priv => = 1
        x/wx $a1 => 0xedfe0dd0
        delete
        monitor catch fetch-page-fault
        continue => took fetch-page-fault => in ?? ()
        print/x (unsigned long)$pc >> 32 => = 0xffffffff
        monitor gva2gpa $pc => gpa: 0x80
        monitor catch off supervisor-ecall
        continue => S -> M
        x/i $mepc => ecall
        monitor catch off user-ecall
        continue => U -> S
        monitor catch off
        monitor dmesg => Linux version
        monitor ps => [kthreadd]
        detach";
    Gdb::start(folder.path(), &format!("target remote localhost:{port}\n{script}")).finish();
    guest.expect("\n# ");
}

#[test]
fn a_go_program_from_its_start_to_a_signal_beside_its_twin() {
    let build = "GOOS=linux GOARCH=riscv64 go build -o signals $S/signals/main.go; cp signals twin";
    let mut desk = Desk::new(build, "2", ",process=signals");
    desk.guest.send("while :; do timeout 0.3 ./twin | grep got; done &\n");
    desk.guest.expect("got terminated");
    let gdb = desk.gdb(
        "file signals
        target remote PORT => _rt0_riscv64_linux
        break runtime.rt0_go
        continue => Breakpoint 1, runtime.rt0_go
        tbreak runtime.schedinit
        continue => runtime.schedinit
        tbreak runtime.newproc
        continue => runtime.newproc
        backtrace => runtime.newproc => runtime.rt0_go
        break runtime.sigtramp if $a0 != 23
        continue => Breakpoint 4, runtime.sigtramp
        print $a0 => = 2
        info threads => signals, sleeping
        continue => exited normally",
    );
    desk.guest.send("./signals; echo \"<exit $?>\"\n");
    for line in ["ready", "got terminated", "got terminated"] {
        desk.guest.expect(line);
    }
    desk.guest.send("\x03");
    gdb.finish();
    for line in ["got interrupt", "<exit 0>", "got terminated"] {
        desk.guest.expect(line);
    }
}

#[test]
fn threads_their_locals_a_coroutine_and_a_longjmp() {
    for (harts, link) in [("1", "-static"), ("2", "-pie")] {
        let build = format!("riscv64-linux-gnu-gcc -g -pthread {link} $S/threads.c -o threads");
        let mut desk = Desk::new(&build, harts, ",process=threads");
        desk.guest.send("./threads; echo \"<exit $?>\"\n");
        desk.gdb(
            "file threads
            target remote PORT
            break counted
            continue => counted (id=2)
            print counter => = 200
            thread apply all -q print counter => = 100
            thread apply all -q print counter => = 300
            thread apply 1 backtrace => in main ()
            thread apply all backtrace => count (id=0x3)
            print counter = 250
            finish => count (id=0x2)
            break inside_coroutine
            continue => inside_coroutine ()
            python step = lambda: (gdb.execute('stepi', False, True), gdb.newest_frame().name())[1]
            python step_to = lambda name: any(step() == name for _ in range(9999))
            python print(step_to('main')) => True
            python print(step_to('inside_coroutine')) => True
            python print(step_to('main')) => True
            print $a0 => = 7
            continue => exited with code 07",
        )
        .finish();
        desk.guest.expect("thread 2 counted 250");
        desk.guest.expect("<exit 7>");
    }
}

#[test]
fn a_fork_a_handler_a_crash_and_an_exec() {
    let mut desk = Desk::new("riscv64-linux-gnu-gcc -g $S/mishaps.c -o mishaps", "2", ",process=mishaps,again=on");
    desk.guest.send("./mishaps; echo \"<exit $?>\"; ./mishaps /bin/false; echo \"<exit $?>\"\n");
    desk.gdb(
        "target remote PORT => Reading symbols from target:/tmp/mishaps => ld-linux
        print untouched[1 << 19] => = 1234
        tbreak main
        continue => main (count=1
        info sharedlibrary => libc.so.6
        info proc mappings => /tmp/mishaps => [stack]
        next 3 => printf
        break shared
        continue => shared (value=41)
        delete
        print shared(1) => = 2
        break handler
        continue => SIGUSR1
        stepi => handler (number=10)
        backtrace => <signal handler called> => in main
        watch handled
        continue => Old value = 0 => New value = 10
        continue => SIGSEGV => crash (nowhere=0x0)
        x/i $pc => sw
        continue => terminated with signal SIGSEGV",
    )
    .finish();
    desk.guest.expect("the child gave 42");
    desk.guest.expect("<exit 139>");
    desk.gdb("target remote PORT\ncontinue => executing new program: /usr/bin/false => exited with code 01").finish();
    desk.guest.expect("<exit 1>");
}

#[test]
fn attaching_to_a_running_process_detaching_and_killing() {
    let mut desk = Desk::new("touch nothing", "1", "");
    let pid = desk.guest.run("sh -c 'sleep 9999; : \"<&>\"' & sleep 1; cat /proc/$!/task/$!/children");
    desk.gdb(&format!(
        "target extended-remote PORT
        info os processes => {pid} => sleep 9999
        info os processes => \"<&>\"
        attach {pid} => /usr/bin/sleep
        backtrace => nanosleep
        detach
        attach 99999 => failed
        attach {pid}
        kill => killed"
    ))
    .finish();
    desk.guest.run(&format!("wait; ! test -d /proc/{pid}"));
}
