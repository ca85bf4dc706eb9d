use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::common::{Engine, Guest, Outcome};
use crate::lab::{ECHO, HARTWELL, Lab, Process, eventually};

const ENGINES: [(Engine, &str); 2] = [(Engine::Jit, "tcg,jit=off"), (Engine::Interpreter, "tcg,hot=1")];

/// Standard error comes after standard output.
fn replay(tape: &Path, flags: &[&str]) -> Outcome {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hartwell"));
    let output = command.arg("replay").arg(tape).args(flags).stdin(Stdio::null()).output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let console = text.lines().flat_map(|line| [line.trim_end(), "\n"]).collect();
    Outcome { status: output.status, console, elapsed: Default::default() }
}

/// Records on each engine and replays on the other, once all other files are gone.
fn repeats(make: impl Fn(Engine) -> Guest, status: i32) {
    for (engine, other) in ENGINES {
        let mut guest = make(engine).args(["-record", "tape"]);
        let recorded = guest.run();
        recorded.assert(status, "");
        let others = fs::read_dir(guest.file("")).unwrap().flatten().filter(|entry| entry.file_name() != "tape");
        others.for_each(|entry| fs::remove_file(entry.path()).unwrap());
        let replayed = replay(&guest.file("tape"), &["-accel", other]);
        // The host's side of a device may have warnings, and a replay has no such side.
        // One can come in the middle of a line of the console's.
        let lines = recorded.console.split_inclusive('\n');
        let lines = lines.map(|line| line.split_once("hartwell: warning: disk").map_or(line, |(before, _)| before));
        assert_eq!((replayed.status, replayed.console), (recorded.status, lines.collect()));
    }
}

#[test]
fn typing_replays() {
    repeats(|engine| Guest::on_sbi(engine, "sbi", &[]).args(["-smp", "4"]), 0);
    repeats(|engine| Guest::bare(engine, "clock", &[]).args(["-icount", "shift=10,sleep=on"]), 0);
}

#[test]
fn races_the_date_and_random_bytes_replay() {
    repeats(|engine| Guest::bare(engine, "repeatable", &[]).args(["-smp", "2", "-icount", "0"]), 0);
}

#[test]
fn reboots_and_the_exit_status_replay() {
    repeats(|engine| Guest::on_sbi(engine, "sbi_reset", &["SHUTDOWN=SRST,0,0,1"]).args(["-smp", "4"]), 1);
}

#[test]
fn semihosting_replays_without_touching_a_file() {
    let lab = Lab::new();
    lab.write("k.c", include_str!("../guests/semihosted.c"));
    lab.sh("riscv64-linux-gnu-gcc -O2 -nostdlib -static -mcmodel=medany -Wl,-Ttext=0x80000000,--no-relax k.c -o k");
    let mut machine = lab.start("-bios none -kernel k -nodefaults -semihosting -append x -record tape");
    machine.until("k x");
    machine.send("12");
    machine.finish().is(42, "");
    fs::remove_file(lab.path("new")).unwrap();
    let replayed = lab.run("replay tape");
    replayed.is(42, "k x");
    assert!(replayed.stderr == "?21!" && !lab.path("new").exists(), "{replayed:?}");
}

#[test]
fn semihosted_input_from_a_socket_replays() {
    let lab =
        Lab::with_kernel(".option norvc; li a0, 7; slli zero, zero, 31; ebreak; srai zero, zero, 7; put a0; finish");
    let machine = lab.start(
        "-nographic -bios none -kernel k -record tape -chardev socket,id=keys,path=keys,server=on,wait=off
        -semihosting-config enable=on,chardev=keys",
    );
    let mut keys = lab.connect("keys");
    keys.write_all(b"k").unwrap();
    machine.finish().is(0, "k");
    lab.run("replay tape").is(0, "k");
}

#[test]
fn a_reset_from_the_monitor_replays() {
    for rest in ["1: j 1b", "1: wfi; j 1b"] {
        let lab = Lab::with_kernel(&format!("bnez a0, 1f; print 'a'; {rest}"));
        let mut machine =
            lab.start("-nographic -bios none -kernel k -smp 2 -record tape -monitor unix:monitor,server=on,wait=off");
        let mut monitor = lab.connect("monitor");
        for (text, commands) in [("a", "system_reset\n"), ("aa", "stop\nsystem_reset\ncont\n"), ("aaa", "quit\n")] {
            machine.expect(text);
            monitor.write_all(commands.as_bytes()).unwrap();
        }
        machine.finish().is(0, "aaa");
        lab.run("replay tape").is(0, "aaa");
    }
}

#[test]
fn on_a_full_disk_the_guest_runs_on_and_what_was_written_replays() {
    let lab = Lab::with_kernel(ECHO);
    // Past its limit on the size of files, a process that ignores SIGXFSZ has its writes fail.
    let line = "trap '' XFSZ; exec \"$0\" -nographic -bios none -kernel k -record tape";
    let mut machine = Process::spawn(lab.command("sh", "-c").args([line, HARTWELL]).stdin(Stdio::piped()));
    machine.send("a");
    eventually(|| (lab.run("replay tape").stdout == ">a").then_some(()));
    let limit = Some(fs::metadata(lab.path("tape")).unwrap().len() + 30);
    prlimit(Some(Pid::from_child(&machine.child)), Resource::Fsize, Rlimit { current: limit, maximum: limit }).unwrap();
    assert!(machine.error_line().contains("the guest runs on, but is no longer recorded"));
    machine.send("bq");
    machine.finish().is(3, ">ab");
    let replayed = lab.run("replay tape");
    replayed.is(0, ">a");
    assert!(replayed.stderr.contains("cut short"), "{replayed:?}");
}

#[test]
fn a_disk_replays_without_its_image() {
    let make = |engine| {
        let guest = Guest::bare(engine, "disk", &["VERSION=1"]).args(["-drive", "file=disk.img,if=none,id=hd"]);
        fs::write(guest.file("disk.img"), Vec::from_iter((0..128 * 512).map(|n| (n % 251) as u8))).unwrap();
        guest.args(["-device", "virtio-blk-device,drive=hd,bus=virtio-mmio-bus.0"])
    };
    repeats(make, 0);
}

/// Where each part starts, its kind, and the length of its contents.
fn parts(tape: &[u8]) -> Vec<(usize, u8, usize)> {
    let at = |start: usize| {
        let header = tape.get(start..start + 25)?;
        Some((start, header[0], u64::from_le_bytes(header[9..17].try_into().unwrap()) as usize))
    };
    std::iter::successors(at(20), |(start, _, len)| at(start + 25 + len)).collect()
}

#[test]
fn a_cut_recording_replays_as_far_as_it_goes_and_a_false_one_is_noticed() {
    let mut guest = Guest::bare(Engine::Jit, "clock", &[]).args(["-icount", "shift=10,sleep=on", "-record", "tape"]);
    let (recorded, path) = (guest.passes(), guest.file("tape"));
    let whole = fs::read(&path).unwrap();
    let answers: Vec<_> = parts(&whole).into_iter().filter(|(_, kind, len)| *kind == 3 && *len > 0).collect();
    let (start, _, len) = answers[answers.len() - 1];
    let try_with = |bytes: &[u8]| fs::write(&path, bytes).map(|()| replay(&path, &[])).unwrap();

    let cut = try_with(&whole[..start + 26]);
    cut.assert(0, "the recording was cut short");
    let shown = cut.console.rsplit_once("hartwell:").unwrap().0.trim_end();
    assert!(shown.contains("send 1") && recorded.console.starts_with(shown) && !shown.contains("passed"), "{shown}");

    let mut bytes = whole.clone();
    bytes[start + 25 + len - 1] ^= 1;
    try_with(&bytes).assert(1, "it is damaged near byte");

    // This changes the first hash, and gives its part sound checksums.
    let hash_in = |&(start, _, len): &(usize, u8, usize)| {
        let next = |at: &usize| Some(at + 17 + whole[at + 9] as usize).filter(|&at| at < start + 25 + len);
        Some((start, len, std::iter::successors(Some(start + 25), next).find(|at| whole[at + 8] == 2)?))
    };
    let (mut bytes, (start, len, entry)) = (whole.clone(), answers.iter().find_map(hash_in).unwrap());
    bytes[entry + 17 + 1] ^= 1;
    let crc = crc32fast::hash(&bytes[start + 25..][..len]);
    bytes[start + 17..][..4].copy_from_slice(&crc.to_le_bytes());
    let crc = crc32fast::hash(&bytes[start..][..21]);
    bytes[start + 21..][..4].copy_from_slice(&crc.to_le_bytes());
    try_with(&bytes).assert(1, "the replay has diverged by position ");

    try_with(&whole[..100]).assert(1, "it is cut short before the first instruction");
    try_with(b"text").assert(1, "it is not a recording");
    replay(&path, &["-m", "1G"]).assert(1, "-m does not apply to a replay");
}

#[test]
fn a_recording_that_cannot_be_written_is_refused_at_once() {
    Guest::bare(Engine::Jit, "integer", &[])
        .args(["-record", "/dev/full"])
        .run()
        .assert(1, "recording /dev/full: No space");
    Guest::bare(Engine::Jit, "integer", &[]).args(["-record", "guest.elf"]).run().assert(1, "is not a recording");
}

/// How many samples have each function innermost.
fn hottest(path: &Path) -> Vec<(usize, String)> {
    let profile: serde_json::Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    let mut counts = std::collections::BTreeMap::new();
    for thread in profile["threads"].as_array().unwrap() {
        for stack in thread["samples"]["stack"].as_array().unwrap() {
            let path = [("stackTable", "frame"), ("frameTable", "func"), ("funcTable", "name")];
            let name = path
                .iter()
                .fold(stack, |index, (table, column)| &thread[table][column][index.as_u64().unwrap() as usize]);
            *counts.entry(thread["stringArray"][name.as_u64().unwrap() as usize].to_string()).or_default() += 1;
        }
    }
    let mut counts: Vec<_> = counts.into_iter().map(|(name, count)| (count, name)).collect();
    counts.sort_by(|one, other| other.cmp(one));
    counts
}

#[test]
fn a_run_and_its_replay_have_the_same_profile() {
    let flags = ["-smp", "2", "-icount", "3", "-record", "tape", "-profile", "live.json"];
    let mut guest = Guest::bare(Engine::Jit, "repeatable", &[]).args(flags);
    guest.passes();
    let profile = format!("{},symbols={}", guest.file("again.json").display(), guest.file("guest.elf").display());
    replay(&guest.file("tape"), &["-profile", &profile]).assert(0, "passed");
    let live = hottest(&guest.file("live.json"));
    assert!(live[0].0 > 100 && live[0].1 == "\"count\"", "{live:?}");
    assert_eq!(hottest(&guest.file("again.json")), live);
    let tape = guest.file("tape");
    replay(&tape, &["-profile", tape.to_str().unwrap()]).assert(1, "so it is left alone");
    replay(&tape, &["-profile", &profile]).assert(0, "passed");
}

#[test]
fn the_default_mode_can_be_profiled() {
    let mut guest =
        Guest::bare(Engine::Interpreter, "repeatable", &["ONLY_RACE"]).args(["-smp", "2", "-profile", "live.json"]);
    guest.passes();
    // How long one hart waits for the other is up to the host.
    assert!(hottest(&guest.file("live.json")).iter().any(|(_, name)| name == "\"count\""));
}
