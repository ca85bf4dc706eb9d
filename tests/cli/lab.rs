//! A scratch folder in which tests link a few lines of assembly in some way, and run `hartwell` on the result.

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use rustix::process::{Pid, Signal, kill_process};

pub const HARTWELL: &str = env!("CARGO_BIN_EXE_hartwell");
const TIMEOUT: Duration = Duration::from_secs(60);

/// Prompts, and echoes its input until a `q`.
pub const ECHO: &str = "print '>'; li s0, 'q'; 1: get a0; beq a0, s0, 2f; put a0; j 1b; 2: finish 0x35555";

/// The macros use `t5` and `t6`.
const PRELUDE: &str = r"
    .macro put register
        li t6, 0x10000000
        sb \register, 0(t6)
    .endm
    .macro print character
        li t5, \character
        put t5
    .endm
    .macro get register
        li t6, 0x10000000
    9:  lbu t5, 5(t6)
        andi t5, t5, 1
        beqz t5, 9b
        lbu \register, 0(t6)
    .endm
    .macro finish word=0x5555
        li t6, 0x100000
        li t5, \word
        sw t5, 0(t6)
        j .
    .endm
    .option norelax
    .globl _start
    .text
";

pub struct Lab(tempfile::TempDir);

impl Lab {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A lab with `code` as the raw image `k`.
    pub fn with_kernel(code: &str) -> Self {
        let lab = Self::new();
        lab.raw("k", code);
        lab
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), bytes).unwrap();
    }

    /// Runs a shell command, which must succeed.
    pub fn sh(&self, line: &str) {
        let output = self.command("sh", "-ec").arg(line).output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    }

    /// `source` defines `_start`.
    pub fn elf(&self, name: &str, source: &str, link_flags: &str) {
        self.write("guest.s", format!("{PRELUDE}{source}\n"));
        self.sh(&format!("riscv64-linux-gnu-gcc -nostdlib {link_flags} guest.s -o {name}"));
    }

    pub fn raw(&self, name: &str, code: &str) {
        self.elf(name, &format!("_start: {code}"), "-static");
        self.sh(&format!("riscv64-linux-gnu-objcopy -O binary -j .text {name}"));
    }

    /// Its input is empty, and its outputs are pipes.
    pub fn command(&self, program: impl AsRef<OsStr>, words: &str) -> Command {
        let mut command = Command::new(program);
        command.args(words.split_whitespace()).current_dir(&self.0);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Waits until a socket of this name listens.
    pub fn connect(&self, name: &str) -> UnixStream {
        let socket = eventually(|| UnixStream::connect(self.path(name)).ok());
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket
    }

    pub fn start(&self, flags: &str) -> Process {
        Process::spawn(self.command(HARTWELL, flags).stdin(Stdio::piped()))
    }

    pub fn run(&self, flags: &str) -> Outcome {
        Process::spawn(&mut self.command(HARTWELL, flags)).finish()
    }
}

/// Polls until there is a value.
#[track_caller]
pub fn eventually<T>(mut poll: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        match poll() {
            Some(value) => return value,
            None => assert!(start.elapsed() < TIMEOUT, "it has not happened after {TIMEOUT:?}"),
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// A running program, which is killed if the test fails.
pub struct Process {
    pub child: Child,
    /// What has been taken from `stdout` so far.
    seen: Vec<u8>,
    stdout: Receiver<Vec<u8>>,
    stderr: Receiver<Vec<u8>>,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let (stdout, stderr) = (child.stdout.take().map(collect), child.stderr.take().map(collect));
        let or_empty = |output: Option<_>| output.unwrap_or_else(|| collect(std::io::empty()));
        Self { child, seen: Vec::new(), stdout: or_empty(stdout), stderr: or_empty(stderr) }
    }

    /// Waits until standard output, from its start, is this.
    #[track_caller]
    pub fn expect(&mut self, text: &str) {
        while self.seen.len() < text.len()
            && let Ok(bytes) = self.stdout.recv_timeout(TIMEOUT)
        {
            self.seen.extend(bytes);
        }
        assert_eq!(String::from_utf8_lossy(&self.seen), text);
    }

    /// Takes standard output up to `end`, and returns what comes before that.
    #[track_caller]
    pub fn until(&mut self, end: &str) -> String {
        loop {
            if let Some(at) = self.seen.windows(end.len()).position(|window| window == end.as_bytes()) {
                return String::from_utf8_lossy(&self.seen.drain(..at + end.len()).as_slice()[..at]).into_owned();
            }
            match self.stdout.recv_timeout(TIMEOUT) {
                Ok(bytes) => self.seen.extend(bytes),
                Err(_) => panic!("wanted {end:?} after {:?}", String::from_utf8_lossy(&self.seen)),
            }
        }
    }

    /// Takes a line of standard error.
    pub fn error_line(&mut self) -> String {
        let mut line = Vec::new();
        while !line.ends_with(b"\n") {
            line.extend(self.stderr.recv_timeout(TIMEOUT).unwrap());
        }
        String::from_utf8(line).unwrap()
    }

    pub fn send(&mut self, text: &str) {
        self.child.stdin.as_ref().unwrap().write_all(text.as_bytes()).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        eventually(|| self.child.try_wait().unwrap());
        self.seen.extend(self.stdout.iter().flatten());
        let stderr: Vec<u8> = self.stderr.iter().flatten().collect();
        let [stdout, stderr] = [&self.seen, &stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        Outcome { status: self.child.wait().unwrap(), stdout, stderr }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn collect(mut pipe: impl Read + Send + 'static) -> Receiver<Vec<u8>> {
    let (sender, receiver) = crossbeam_channel::unbounded();
    std::thread::spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok(len @ 1..) = pipe.read(&mut buffer)
            && sender.send(buffer[..len].to_vec()).is_ok()
        {}
    });
    receiver
}

#[derive(Debug)]
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn is(&self, code: i32, stdout: &str) {
        assert!(self.status.code() == Some(code) && self.stdout == stdout, "wanted {code} and {stdout:?}: {self:?}");
    }

    /// Exit status 1, no output from the guest, and one line that holds all of `parts`.
    #[track_caller]
    pub fn is_refusal(&self, parts: &[&str]) {
        self.is(1, "");
        let is_one_line = self.stderr.starts_with("hartwell: ") && self.stderr.lines().count() == 1;
        assert!(is_one_line && parts.iter().all(|part| self.stderr.contains(part)), "wanted {parts:?}: {self:?}");
    }
}
