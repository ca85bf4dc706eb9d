//! Debugging Linux, and single processes in it, with stock gdb.

#[path = "../gdb/client.rs"]
mod client;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use client::Gdb;
use tempfile::TempDir;

use crate::guest::Guest;
use crate::image;

/// A guest with a root shell that has a terminal, the programs in `/tmp`, and a gdb server.
pub struct Desk {
    pub guest: Guest,
    folder: TempDir,
    pub address: SocketAddr,
}

/// A free port on a loopback address that no other test has, so that it stays free until the emulator binds it.
pub fn own_address() -> SocketAddr {
    static NEXT: AtomicU8 = AtomicU8::new(2);
    let [.., high, low] = std::process::id().to_be_bytes();
    TcpListener::bind((Ipv4Addr::new(127, high, low, NEXT.fetch_add(1, Relaxed)), 0)).unwrap().local_addr().unwrap()
}

impl Desk {
    /// `build` makes the programs from the sources in `$S`. `properties` are for `-gdb`.
    fn new(build: &str, harts: &str, properties: &str) -> Self {
        Self::with_flags(build, harts, properties, &[])
    }

    pub fn with_flags(build: &str, harts: &str, properties: &str, flags: &[&str]) -> Self {
        let (folder, address) = (TempDir::new().unwrap(), own_address());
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
        let server = format!("tcp:{address}{properties}");
        let disk = "virtio-blk-device,drive=programs,serial=programs";
        let mut guest =
            Guest::shell(&[flags, &["-smp", harts, "-drive", &drive, "-device", disk, "-gdb", &server]].concat());
        guest.run("cd /tmp; tar xf /dev/$(grep -l programs /sys/block/*/serial | cut -d/ -f4)");
        guest.send("PS1= PS2= setsid -c sh -ic \"echo '<'terminal'>'; exec sh -i\"\n");
        guest.expect("<terminal>");
        Self { guest, folder, address }
    }

    /// `PORT` in the script stands for the server's.
    pub fn gdb(&self, script: &str) -> Gdb {
        Gdb::start(self.folder.path(), &script.replace("PORT", &self.address.to_string()))
    }
}

#[test]
fn from_opensbi_into_linux_and_its_first_program() {
    let (folder, address) = (TempDir::new().unwrap(), own_address());
    let mut command = Guest::command("init=/bin/sh");
    command.arg("-bios").arg(image::file("fw_jump.elf")).args(["-S", "-gdb", &format!("tcp:{address}")]);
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
    Gdb::start(folder.path(), &format!("target remote {address}\n{script}")).finish();
    guest.expect("\n# ");
}

#[test]
fn a_go_program_from_its_start_to_a_signal_beside_its_twin() {
    let build = "GOOS=linux GOARCH=riscv64 go build -o signals $S/signals/main.go; cp signals twin";
    let mut desk = Desk::new(build, "2", ",process=signals");
    desk.guest.send("twin() { sh -c 'echo $$; exec ./twin' | { read pid; read ready; kill $pid; cat; }; }\n");
    desk.guest.send("while :; do twin; sleep 0.2; done &\n");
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
        let mut desk = Desk::new(&build, harts, ",process=threads,again=on");
        desk.guest.send("for run in 1 2 3; do ./threads; echo \"<exit $?>\"; done >log; cat log\n");
        desk.guest.expect("waits for gdb");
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
        desk.guest.expect("waits for gdb");
        desk.gdb(
            "file threads
            target remote PORT
            break inside_coroutine
            continue => swapcontext(&coroutine, &caller)
            next => longjmp(escape, 7)
            step => stopped => in main () => setjmp(escape)
            continue => exited with code 07",
        )
        .finish();
        desk.guest.expect("waits for gdb");
        desk.gdb(
            "file threads
            target remote PORT
            break makecontext
            continue
            finish => swapcontext(&caller, &coroutine)
            next => !stopped => swapcontext(&caller, &coroutine)
            next => stopped => in main () => setjmp(escape)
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
    // The second run stops the machine at once, wherever the terminal has got to. So the output comes afterwards.
    desk.guest
        .send("{ ./mishaps; echo \"<exit $?>\"; ./mishaps /bin/false; echo \"<exit $?>\"; } >log 2>&1; cat log\n");
    desk.guest.expect("waits for gdb");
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
        continue => SIGUSR1
        stepi => handler (
        info symbol $pc => handler in section
        backtrace => <signal handler called> => in main
        continue => SIGUSR1
        continue => !handler => SIGUSR1
        print handled = 0
        watch handled
        continue => Old value = 0 => New value = 10
        delete
        continue => SIGSEGV => crash (nowhere=0x0)
        x/i $pc => sw
        step => handler (number=
        info symbol $pc => handler
        continue => SIGSEGV => crash (nowhere=0x0)
        continue => terminated with signal SIGSEGV",
    )
    .finish();
    desk.guest.expect("waits for gdb");
    desk.gdb("target remote PORT\ncontinue => executing new program: /usr/bin/false => exited with code 01").finish();
    for line in ["the child gave 42", "<exit 139>", "<exit 1>"] {
        desk.guest.expect(line);
    }
}

#[test]
fn attaching_to_a_running_process_detaching_and_killing() {
    let mut desk = Desk::new("touch nothing", "1", "");
    let pid = desk.guest.run(
        "sh -c 'sleep 9999; : \"<&>\"' &
        until read pid </proc/$!/task/$!/children; grep -qs nanosleep /proc/$pid/wchan; do :; done; echo $pid",
    );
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
