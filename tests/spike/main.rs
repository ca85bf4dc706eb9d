//! Runs random programs on Spike and on both engines, and compares. `docs/reliability.md` says what that covers.
//!
//! `HARTWELL_BATCHES=FIRST..END` chooses the seeds, each of which makes a thousand programs.

mod batch;
mod code;
#[path = "../common/mod.rs"]
mod common;
#[path = "../../src/jit/tests/program.rs"]
#[allow(dead_code, reason = "only the pieces are used here")]
mod program;

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, thread};

use batch::{Batch, PROGRAMS};
use common::{Engine, Guest};
use hartwell::isa::{self, Decoder, Extensions};

/// `-cpu max` in Spike's words. With Zicclsm it carries out misaligned loads and stores.
const ISA: &str = "--isa=rv64imafdcb_zicbom_zicbop_zicboz_zicclsm_zicntr_zicond_zihintntl_zihintpause_zihpm_zawrs_zfa_\
    zcb_zbc_sstc_svadu_svinval_svnapot_svpbmt";

/// The guest, and where in its file the batch goes.
struct Image {
    guest: Guest,
    offset: u64,
}

impl Image {
    fn new(engine: Engine, args: &[&str]) -> Self {
        let defines = batch::defines();
        let guest = Guest::bare(engine, "random_programs", &defines.iter().map(String::as_str).collect::<Vec<_>>());
        let offset = memchr::memmem::find(&fs::read(guest.file("guest.elf")).unwrap(), b"the batch goes here").unwrap();
        Self { guest: guest.args(["-cpu", "max"]).args(args.iter().copied()), offset: offset as u64 }
    }

    fn load(&self, batch: &Batch) -> PathBuf {
        let path = self.guest.file("guest.elf");
        let file = File::options().write(true).open(&path).unwrap();
        file.write_all_at(bytemuck::cast_slice(&batch.words), self.offset).unwrap();
        path
    }

    fn on_hartwell(&mut self, batch: &Batch) -> Vec<String> {
        self.load(batch);
        let outcome = self.guest.run();
        outcome.assert(0, "");
        results(&outcome.console)
    }

    fn on_spike(&self, batch: &Batch) -> Vec<String> {
        let installer = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/install-spike");
        let spike = Command::new(installer).arg("--where").output().unwrap().stdout;
        let output = Command::new("timeout")
            .args(["120", str::from_utf8(&spike).unwrap().trim_end(), ISA, "-m128", "--triggers=0"])
            .arg(self.load(batch))
            .stdin(Stdio::null())
            .output()
            .unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "Spike, which scripts/install-spike provides: {}\n{errors}", output.status);
        results(&String::from_utf8_lossy(&output.stdout))
    }
}

fn results(console: &str) -> Vec<String> {
    console.lines().filter_map(|line| line.strip_prefix('=')).map(String::from).collect()
}

fn first_difference(expected: &[String], actual: &[String]) -> Option<usize> {
    (0..expected.len().max(actual.len())).find(|&index| expected.get(index) != actual.get(index))
}

/// The listing of a program, and the first value that differs, after the traps that lead up to it.
fn explain(batch: &mut Batch, number: usize, spike: &Image, subject: &mut Image) -> String {
    let ((start, program), decoder) = (&batch.programs[number], Decoder::new(Extensions::default()));
    let (mut text, mut offset) = (String::new(), 0);
    while offset < program.bytes.len() {
        let bytes = &program.bytes[offset..][..isa::length(program.bytes[offset].into()) as usize];
        let (bits, pc) = (bytes.iter().rfold(0, |bits, &byte| bits << 8 | u32::from(byte)), start + offset as u64);
        text += &format!("{pc:x} {bits:8x} {}\n", isa::disassemble(&decoder, bits, pc));
        offset += bytes.len();
    }
    batch.trace(number);
    let (expected, actual) = (spike.on_spike(batch), subject.on_hartwell(batch));
    let Some(index) = first_difference(&expected, &actual) else { return text + "It does not differ when traced." };
    let traps: Vec<_> = expected[..index].iter().filter(|line| line.contains("cause, epc")).collect();
    text.extend(traps[traps.len().saturating_sub(12)..].iter().map(|line| format!("{line}\n")));
    let rest =
        |lines: &[String]| lines[index.min(lines.len())..].iter().take(4).cloned().collect::<Vec<_>>().join("\n");
    text + &format!("Then Spike:\n{}\nBut hartwell:\n{}", rest(&expected), rest(&actual))
}

#[test]
fn random_programs_run_as_on_spike() {
    let seeds = env::var("HARTWELL_BATCHES").unwrap_or("0..3".into());
    let (first, end) = seeds.split_once("..").expect("HARTWELL_BATCHES is FIRST..END");
    let (spike, mut interpreter) = (Image::new(Engine::Interpreter, &[]), Image::new(Engine::Interpreter, &[]));
    let mut compilers =
        ["tcg,hot=0", "tcg,hot=1", "tcg,hot=2"].map(|accel| Image::new(Engine::Jit, &["-accel", accel]));
    for seed in first.parse::<usize>().unwrap()..end.parse().unwrap() {
        let (mut batch, hot) = (Batch::random(seed as u64), seed % compilers.len());
        let mut subjects = [("jit=off".into(), &mut interpreter), (format!("hot={hot}"), &mut compilers[hot])];
        let (expected, actual) = thread::scope(|scope| {
            let expected = scope.spawn(|| spike.on_spike(&batch));
            let actual = subjects.each_mut().map(|(_, subject)| subject.on_hartwell(&batch));
            (expected.join().unwrap(), actual)
        });
        assert_eq!(expected.len() as u64, PROGRAMS);
        for ((name, subject), actual) in subjects.into_iter().zip(actual) {
            if let Some(number) = first_difference(&expected, &actual) {
                let explanation = explain(&mut batch, number, &spike, subject);
                panic!("{explanation}\nProgram {number} of batch {seed} differs from Spike with {name}.");
            }
        }
    }
}
