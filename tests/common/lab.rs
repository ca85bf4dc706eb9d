//! A folder for boot scripts and their files, with a cache of its own.

#![allow(dead_code, reason = "each test binary uses its own part of this")]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const COMPILER_FLAGS: &str = "-g -O1 -Wall -Wextra -Werror -march=rv64imac_zicsr_zifencei -mabi=lp64 -mcmodel=medany \
    -ffreestanding -fno-pie -fno-stack-protector -fno-omit-frame-pointer -nostdlib -static -no-pie -T runtime/link.ld";

pub struct Lab(TempDir);

pub struct Ran {
    pub status: Option<i32>,
    /// Standard output, and then standard error.
    pub text: String,
}

impl Lab {
    pub fn new() -> Self {
        Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Builds `tests/guests/mishaps.c`, which starts by printing `greeting`.
    pub fn build_kernel(&self, name: &str, greeting: &str, on_sbi: bool) {
        let (address, mode) = if on_sbi { ("0x80200000", "-DON_SBI") } else { ("0x80000000", "-UON_SBI") };
        let mut compiler = Command::new("riscv64-linux-gnu-gcc");
        compiler.current_dir(Path::new(ROOT).join("tests/guests")).arg(format!("-Wl,--defsym=LOAD_ADDRESS={address}"));
        compiler.args(COMPILER_FLAGS.split_whitespace()).args([mode, &format!("-DGREETING=\"{greeting}\"")]);
        Ran::of(compiler.args(["-Wl,--build-id=none", "mishaps.c", "-o"]).arg(self.path(name))).assert(0, &[]);
    }

    /// `hartwell`, in this folder.
    pub fn command(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_hartwell"));
        command.current_dir(&self.0).env("HARTWELL_CACHE", self.path("cache"));
        command
    }

    /// `hartwell test`.
    pub fn test(&self, arguments: &[&str]) -> Ran {
        Ran::of(self.command().arg("test").args(arguments))
    }

    /// A shell's command line, such as one that a report gives.
    pub fn shell(&self, line: &str) -> Ran {
        Ran::of(Command::new("sh").args(["-c", line]).current_dir(&self.0).env("HARTWELL_CACHE", self.path("cache")))
    }

    /// The files in a folder that have this ending, in order.
    pub fn files(&self, folder: &str, ending: &str) -> Vec<PathBuf> {
        let all = fs::read_dir(self.path(folder)).into_iter().flatten().map(|entry| entry.unwrap().path());
        let mut files = Vec::from_iter(all.filter(|path| path.extension().is_some_and(|it| it == ending)));
        files.sort();
        files
    }

    /// Copies a script from `docs/examples`, which `docs/boot-tests.md` must show as it is.
    pub fn example(&self, name: &str) {
        let read = |path: &str| fs::read_to_string(Path::new(ROOT).join("docs").join(path)).unwrap();
        let script = read(&format!("examples/{name}"));
        assert!(read("boot-tests.md").contains(&format!("```sh\n{script}```")), "the docs differ from {name}");
        self.write(name, script);
    }
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Self { status: output.status.code(), text: String::from_utf8([output.stdout, output.stderr].concat()).unwrap() }
    }

    /// The parts must come in this order.
    #[track_caller]
    pub fn assert(&self, status: i32, parts: &[&str]) -> &Self {
        assert_eq!(self.status, Some(status), "\n{}", self.text);
        assert_in_order(&self.text, parts);
        self
    }

    /// The rest of the first line that has `lead`.
    pub fn after(&self, lead: &str) -> &str {
        let rest = self.text.lines().find_map(|line| line.split_once(lead));
        rest.unwrap_or_else(|| panic!("no {lead:?} in:\n{}", self.text)).1
    }
}

#[track_caller]
pub fn assert_in_order(text: &str, parts: &[&str]) {
    let mut rest = text;
    for part in parts {
        let Some((_, after)) = rest.split_once(part) else { panic!("{part:?} is missing, or too early, in:\n{text}") };
        rest = after;
    }
}
