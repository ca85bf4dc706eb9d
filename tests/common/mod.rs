//! Builds the programs in `tests/guests` with Debian's cross compiler, and runs them on the `hartwell` binary.
//!
//! Setting `TEST_EMULATOR` runs them on another program, which is how to check a new test against QEMU.

#![allow(dead_code, reason = "each test binary uses its own part of this")]

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use tempfile::TempDir;

const COMPILER: &str = "riscv64-linux-gnu-gcc";
const COMPILER_FLAGS: &str = "-std=gnu11 -O1 -Wall -Wextra -Werror -march=rv64imac_zicsr_zifencei -mabi=lp64 \
    -mcmodel=medany -mno-relax -ffreestanding -fno-pie -fno-stack-protector -fno-toplevel-reorder -nostdlib -static \
    -no-pie -Wl,--build-id=none -T runtime/link.ld runtime/start.S runtime/runner.c runtime/trap.c runtime/paging.c";

/// Far more than any program needs, even unoptimised on a busy host.
const TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy)]
pub enum Engine {
    Jit,
    Interpreter,
}

/// A built program, and the command line that will run it.
pub struct Guest {
    directory: TempDir,
    emulator: Command,
}

impl Guest {
    /// A program that starts in M-mode. Each of `defines` is a `NAME=VALUE` for the preprocessor,
    /// or a flag for the compiler if it starts with a dash.
    pub fn bare(engine: Engine, program: &str, defines: &[&str]) -> Self {
        Self::build(engine, program, defines, 0x8000_0000).args(["-bios", "none"])
    }

    /// A program that starts in S-mode, on the built-in SBI.
    pub fn on_sbi(engine: Engine, program: &str, defines: &[&str]) -> Self {
        Self::build(engine, program, &[defines, &["ON_SBI"]].concat(), 0x8020_0000)
    }

    fn build(engine: Engine, program: &str, defines: &[&str], load_address: u64) -> Self {
        let directory = TempDir::new().unwrap();
        let elf = directory.path().join("guest.elf");
        let compiler = Command::new(COMPILER)
            .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/guests"))
            .arg(format!("-Wl,--defsym=LOAD_ADDRESS={load_address:#x}"))
            .args(COMPILER_FLAGS.split_whitespace())
            .args(
                defines
                    .iter()
                    .map(|&define| if define.starts_with('-') { define.into() } else { format!("-D{define}") }),
            )
            .args([&format!("{program}.c"), "-o"])
            .arg(&elf)
            .output()
            .unwrap_or_else(|error| panic!("cannot run {COMPILER}: {error}; install gcc-riscv64-linux-gnu"));
        assert!(compiler.status.success(), "{}", String::from_utf8_lossy(&compiler.stderr));

        let binary = env::var_os("TEST_EMULATOR").unwrap_or_else(|| OsString::from(env!("CARGO_BIN_EXE_hartwell")));
        let mut emulator = Command::new(binary);
        emulator.current_dir(&directory).args(["-machine", "virt", "-nographic", "-kernel"]).arg(elf);
        if let Engine::Interpreter = engine {
            emulator.args(["-accel", "tcg,jit=off"]);
        }
        Self { directory, emulator }
    }

    pub fn args<'a>(mut self, args: impl IntoIterator<Item = &'a str>) -> Self {
        self.emulator.args(args);
        self
    }

    /// A file in the emulator's working directory, which lasts as long as the `Guest`.
    pub fn file(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Runs the program until the emulator exits, and sends it the input that it asks for.
    pub fn run(&mut self) -> Outcome {
        let (output, writer) = io::pipe().unwrap();
        let start = Instant::now();
        self.emulator.stdin(Stdio::piped()).stdout(writer.try_clone().unwrap()).stderr(writer);
        let mut child = self.emulator.spawn().unwrap();
        // The command holds our ends of the pipe, which would keep it from ever reporting its end.
        self.emulator.stdout(Stdio::null()).stderr(Stdio::null());

        let input = child.stdin.take().unwrap();
        let (closed, has_closed) = crossbeam_channel::bounded::<()>(0);
        let console = thread::spawn(move || {
            let _closed = closed;
            converse(BufReader::new(output), input)
        });
        let timed_out = has_closed.recv_timeout(TIMEOUT).is_err_and(|error| error.is_timeout());
        if timed_out {
            child.kill().unwrap();
        }
        let (status, console) = (child.wait().unwrap(), console.join().unwrap());
        assert!(!timed_out, "the guest still ran after {TIMEOUT:?}:\n{console}");
        Outcome { status, console, elapsed: start.elapsed() }
    }

    /// Runs the program, and asserts that all its tests passed.
    #[track_caller]
    pub fn passes(&mut self) -> Outcome {
        let outcome = self.run();
        outcome.assert(0, "\npassed\n");
        outcome
    }
}

pub struct Outcome {
    pub status: ExitStatus,
    /// Standard output and standard error together.
    pub console: String,
    pub elapsed: Duration,
}

impl Outcome {
    #[track_caller]
    pub fn assert(&self, code: i32, text: &str) {
        let Self { status, console, .. } = self;
        assert!(
            status.code() == Some(code) && console.contains(text),
            "expected exit status {code} and {text:?}, but got {status} and:\n{console}"
        );
    }
}

/// Collects the console, and answers each line that the guest's `request_input` prints.
fn converse(output: impl BufRead, mut input: ChildStdin) -> String {
    let mut console = String::new();
    for line in output.split(b'\n') {
        let line = String::from_utf8_lossy(&line.unwrap()).into_owned();
        console.extend([line.trim_end(), "\n"]);
        if let ["send", count, delay] = line.split_whitespace().collect::<Vec<_>>()[..] {
            thread::sleep(Duration::from_millis(delay.parse().unwrap()));
            let bytes: Vec<u8> = (0..count.parse().unwrap()).map(|i: u64| b' ' + ((i + i / 95) % 95) as u8).collect();
            if let Err(error) = input.write_all(&bytes) {
                console += &format!("(the input was not all read: {error})\n");
            }
        }
    }
    console
}
