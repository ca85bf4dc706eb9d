//! The console as a whole process has it: the terminal, signals and quitting.
//!
//! Each test starts itself again as a child, in which a loop that echoes through the UART stands in for a guest.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write, pipe};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use hartwell::bus::{Device, IrqLine};
use hartwell::chardev::{CharOptions, Chardevs, DEFAULT_ESCAPE, Mux, Role};
use hartwell::devices::Uart;
use hartwell::host::quit;
use parking_lot::Mutex;
use rustix::fs::{OFlags, fcntl_getfl};
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};

const ROLE: &str = "HARTWELL_CONSOLE_TEST_ROLE";

/// Echoes its input, and obeys some capital letters.
fn guest() -> ! {
    static STOP: AtomicBool = AtomicBool::new(false);
    let stop = || STOP.store(true, SeqCst);
    let chardevs = Chardevs::new(Mux { escape: DEFAULT_ESCAPE, quit: Arc::new(stop) });
    let stream = chardevs.attach(&CharOptions::terminal("console"), Role::Uart).unwrap();
    chardevs.open().unwrap();
    quit::on_signal(stop).unwrap();
    let uart = Arc::new_cyclic(|uart: &Weak<Mutex<Uart>>| {
        let uart = uart.clone();
        let waker = Arc::new(move || uart.upgrade().iter().for_each(|uart| uart.lock().service()));
        Mutex::new(Uart::new(Box::new(stream), Arc::default(), IrqLine::new(|_| ()), waker))
    });
    chardevs.start();
    uart.lock().put(b"ready\n");
    let mut flooding = false;
    while !STOP.load(SeqCst) {
        let byte = uart.lock().take();
        match byte {
            _ if flooding => uart.lock().put(&[b'y'; 4096]),
            Some(b'F') => flooding = true,
            Some(b'E') => std::process::exit(3),
            Some(b'P') => panic!("as asked"),
            Some(b'O') => _ = overflow_the_stack(0),
            Some(b'Q') => break,
            Some(byte) => uart.lock().write(0, 1, byte.into()).unwrap(),
            None => std::thread::sleep(Duration::from_millis(1)),
        }
    }
    uart.lock().flush().unwrap();
    drop((uart, chardevs));
    std::process::exit(0)
}

fn overflow_the_stack(depth: u64) -> u64 {
    if depth == u64::MAX { 0 } else { std::hint::black_box(overflow_the_stack(depth + 1)) }
}

/// The command that runs the current test again. In that child, this call plays `role` and does not return.
fn child(role: &str) -> Command {
    // A shell starts its background jobs with SIGQUIT ignored, and that is inherited.
    let mut command = Command::new("env");
    command.arg("--default-signal").arg(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap()]).env(ROLE, role).stderr(Stdio::null());
    let Ok(role) = std::env::var(ROLE) else { return command };
    rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }).unwrap();
    if role != "guest" {
        rustix::process::setsid().unwrap();
        rustix::process::ioctl_tiocsctty(rustix::stdio::stdin()).unwrap();
    }
    if role == "shell" {
        let job = command.env(ROLE, "guest").process_group(0).spawn().unwrap();
        let job = Running(job);
        std::io::stdin().read_line(&mut String::new()).unwrap();
        job.signal(Signal::TERM);
        std::process::exit(job.wait().code().unwrap());
    }
    guest()
}

/// Kills the child if the test fails.
struct Running(Child);

impl Running {
    /// Returns once the guest has its console.
    fn start(mut command: Command, stdin: impl Into<Stdio>) -> (Self, impl BufRead) {
        let (screen, stdout) = pipe().unwrap();
        let (child, mut screen) = (Self(command.stdin(stdin).stdout(stdout).spawn().unwrap()), BufReader::new(screen));
        drop(command);
        assert!(screen.by_ref().lines().any(|line| line.unwrap().ends_with("ready")));
        (child, screen)
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    fn wait(mut self) -> ExitStatus {
        eventually(|| self.0.try_wait().unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn eventually<T>(mut poll: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        match poll() {
            Some(value) => return value,
            None => assert!(start.elapsed() < Duration::from_secs(20), "it never happened"),
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// The keyboard's end and the process's end of a new terminal.
fn terminal() -> (File, File) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let keyboard = pty::openpt(flags).unwrap();
    pty::unlockpt(&keyboard).unwrap();
    let tty = pty::ioctl_tiocgptpeer(&keyboard, flags).unwrap();
    (keyboard.into(), tty.into())
}

fn is_raw(tty: &File) -> bool {
    !tcgetattr(tty).unwrap().local_modes.intersects(LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG)
}

fn modes(tty: &File) -> String {
    format!("{:?} {:?}", tcgetattr(tty).unwrap(), fcntl_getfl(tty).unwrap())
}

#[test]
fn the_terminal_is_raw_and_is_restored_on_every_way_out() {
    let keys = [("Q", Ok(0)), ("\x01x", Ok(0)), ("E", Ok(3)), ("P", Ok(101)), ("O", Err(Signal::ABORT))];
    let handled = [Signal::TERM, Signal::INT, Signal::HUP].map(|signal| (Err(signal), Ok(0)));
    let fatal = [Signal::QUIT, Signal::ABORT, Signal::SEGV, Signal::USR1].map(|signal| (Err(signal), Err(signal)));
    for (way_out, end) in keys.map(|(keys, end)| (Ok(keys), end)).into_iter().chain(handled).chain(fatal) {
        let (command, (mut keyboard, tty)) = (child("foreground"), terminal());
        let before = modes(&tty);
        let (guest, mut screen) = Running::start(command, tty.try_clone().unwrap());
        assert!(is_raw(&tty) && !fcntl_getfl(&tty).unwrap().contains(OFlags::NONBLOCK));
        let (typed, mut echoed) = (*b"\x03\x1a\x13\r", [0; 4]);
        keyboard.write_all(&typed).unwrap();
        screen.read_exact(&mut echoed).unwrap();
        assert_eq!(echoed, typed);
        match way_out {
            Ok(keys) => keyboard.write_all(keys.as_bytes()).unwrap(),
            Err(signal) => guest.signal(signal),
        }
        let status = guest.wait();
        assert_eq!(status.code().ok_or(status.signal()), end.map_err(|signal| Some(signal.as_raw())), "{way_out:?}");
        assert_eq!(modes(&tty), before, "{way_out:?}");
    }
}

#[test]
fn the_terminal_is_raw_again_after_a_stop() {
    let (command, (_keyboard, tty)) = (child("foreground"), terminal());
    let cooked = tcgetattr(&tty).unwrap();
    let (guest, _screen) = Running::start(command, tty.try_clone().unwrap());
    guest.signal(Signal::STOP);
    tcsetattr(&tty, OptionalActions::Now, &cooked).unwrap();
    guest.signal(Signal::CONT);
    eventually(|| is_raw(&tty).then_some(()));
}

#[test]
fn a_background_job_runs_and_leaves_the_terminal_alone() {
    let (command, (mut keyboard, tty)) = (child("shell"), terminal());
    let before = modes(&tty);
    let (shell, _screen) = Running::start(command, tty.try_clone().unwrap());
    assert_eq!(modes(&tty), before);
    keyboard.write_all(b"for the shell\n").unwrap();
    assert!(shell.wait().success());
}

#[test]
fn a_stalled_reader_does_not_prevent_quitting() {
    for by_signal in [false, true] {
        let (command, (stdin, mut keyboard)) = (child("guest"), pipe().unwrap());
        let (guest, _unread) = Running::start(command, stdin);
        keyboard.write_all(b"F").unwrap();
        for unread_input in [&[b'a'; 100_000][..], b"\x01h"] {
            std::thread::sleep(Duration::from_millis(100));
            keyboard.write_all(unread_input).unwrap();
        }
        if by_signal {
            guest.signal(Signal::TERM)
        } else {
            keyboard.write_all(b"\x01x").unwrap()
        }
        assert!(guest.wait().success());
    }
}

#[test]
fn a_file_on_stdin_is_read_whole() {
    let (command, file) = (child("guest"), tempfile::NamedTempFile::new().unwrap());
    let text = "the quick brown fox\n".repeat(50_000);
    std::fs::write(&file, format!("{text}Q")).unwrap();
    let (guest, screen) = Running::start(command, file.reopen().unwrap());
    assert!(std::io::read_to_string(screen).unwrap() == text && guest.wait().success());
}

#[test]
fn the_end_of_input_ends_only_the_reading() {
    let (mut guest, _screen) = Running::start(child("guest"), Stdio::null());
    let threads = format!("/proc/{}/task", guest.0.id());
    let is_reader = |thread: std::fs::DirEntry| {
        std::fs::read(thread.path().join("comm")).is_ok_and(|name| name == b"console input\n")
    };
    std::thread::sleep(Duration::from_millis(50));
    eventually(|| (!std::fs::read_dir(&threads).unwrap().flatten().any(is_reader)).then_some(()));
    assert!(guest.0.try_wait().unwrap().is_none());
    guest.signal(Signal::TERM);
    assert!(guest.wait().success());
}
