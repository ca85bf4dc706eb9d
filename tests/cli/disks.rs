//! What a disk image holds after the emulator is killed, or the host fails it.

#[path = "../common/mod.rs"]
mod common;

use std::io::Write;
use std::time::Duration;

use common::{Engine, Guest};
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, prlimit};

use crate::lab::{HARTWELL, Lab, Process, eventually};

const SECTORS: u64 = 16 << 11;
const READ: u64 = 0;
const WRITE: u64 = 1;
const FLUSH: u64 = 4;
const DISCARD: u64 = 11;
const WRITE_ZEROES: u64 = 13;

const MACHINE: &str = "-bios none -kernel k -display none -device loader,file=requests,addr=0x84000000,force-raw=on \
    -device virtio-blk-device,drive=d,bus=virtio-mmio-bus.0";
/// What the guest prints before its first request.
const GREETING: &str = "the_requests_are_made\n";

/// The type, the first sector and the number of sectors.
type Request = [u64; 3];

/// A lab with `tests/guests/disk_requests.c` as `k`.
fn lab() -> Lab {
    let (lab, guest) = (Lab::new(), Guest::bare(Engine::Jit, "disk_requests", &["VERSION=1", "REQUESTS=0x84000000"]));
    std::fs::copy(guest.file("guest.elf"), lab.path("k")).unwrap();
    lab
}

fn load(lab: &Lab, requests: &[Request]) {
    lab.write(
        "requests",
        Vec::from_iter(requests.as_flattened().iter().chain(&[!0]).flat_map(|word| word.to_le_bytes())),
    );
}

/// The first word of each sector, as QEMU reads the disk.
fn sectors(lab: &Lab) -> Vec<u64> {
    lab.sh("qemu-img convert -O raw disk converted");
    let first_word = |sector: &[u8]| {
        assert!(sector[8..] == sector[..504], "a sector is torn");
        u64::from_le_bytes(sector[..8].try_into().unwrap())
    };
    lab.read("converted").chunks(512).map(first_word).collect()
}

/// Fails unless each sector is as the first `durable` requests left it, or as a later one would.
fn assert_holds(actual: &[u64], before: &[u64], requests: &[Request], durable: usize) {
    let mut is_right = Vec::from_iter(actual.iter().zip(before).map(|(actual, before)| actual == before));
    for (index, &[kind, first, count]) in requests.iter().enumerate() {
        for sector in first as usize..(first + count) as usize {
            let new = if kind == WRITE { (index as u64 + 1) << 32 | sector as u64 } else { 0 };
            is_right[sector] = actual[sector] == new || is_right[sector] && (index >= durable || kind == DISCARD);
        }
    }
    let wrong = is_right.iter().position(|&right| !right).map(|sector| (sector, actual[sector]));
    assert_eq!(wrong, None, "after {durable} durable requests");
}

fn random_requests(rng: &mut fastrand::Rng) -> Vec<Request> {
    let request = |_| {
        let (count, unit) = (rng.u64(1..=256) >> rng.u32(0..5), 1 << rng.u32(0..8));
        let first = rng.u64(0..SECTORS - 512) / unit * unit;
        match rng.u32(0..16) {
            0..=1 => [FLUSH, 0, 0],
            kind => [[DISCARD, WRITE_ZEROES].get(kind as usize - 2).map_or(WRITE, |&it| it), first, count.max(unit)],
        }
    };
    (0..600).map(request).collect()
}

/// `HARTWELL_KILLS` makes a long run.
#[test]
fn sigkill_loses_nothing_that_the_guest_flushed() {
    let wanted = std::env::var("HARTWELL_KILLS").map_or(24, |count| count.parse().unwrap());
    let (lab, mut rng) = (lab(), fastrand::Rng::with_seed(1));
    lab.write("base", Vec::from_iter((0..SECTORS).flat_map(|sector| (!sector).to_le_bytes().repeat(64))));
    let images = [
        "create -f qcow2 disk 16M",
        "create -f qcow2 -o cluster_size=512,refcount_bits=64 disk 16M",
        "create -f qcow2 -o extended_l2=on -b base -F raw disk",
        "create -f qcow2 -o compat=0.10,cluster_size=4k -b base -F raw disk",
        "convert -c -O qcow2 base disk; qemu-img snapshot -c kept disk",
        "convert -O raw base disk",
    ];
    let (mut kills, mut leaks) = (0, 0);
    for round in 0.. {
        // Each image is killed twice, so that the second run starts from what a crash left.
        let (image, cache) =
            (images[round / 2 % images.len()], rng.choice(["writeback", "writethrough", "unsafe"]).unwrap());
        if round % 2 == 0 {
            lab.sh(&format!("rm -f disk; qemu-img {image}"));
        }
        let (before, requests) = (sectors(&lab), random_requests(&mut rng));
        load(&lab, &requests);
        let mut machine =
            lab.start(&format!("{MACHINE} -serial stdio -drive file=disk,id=d,discard=unmap,cache={cache}"));
        machine.until(GREETING);
        let seen = rng.usize(0..400);
        machine.until(&".".repeat(seen + 1));
        std::thread::sleep(Duration::from_micros(rng.u64(0..1000)));
        machine.signal(Signal::KILL);
        let rest = machine.finish().stdout;
        let done = seen + 1 + rest.matches('.').count();
        println!("{image}, cache={cache}: killed after {done} requests");
        assert!(!rest.contains('E'));

        // Status 3 is for leaks, and 63 for a raw image.
        let check = lab.command("qemu-img", "check disk").output().unwrap();
        assert!(matches!(check.status.code(), Some(0 | 3 | 63)), "{check:?}");
        let flushed = requests[..done].iter().rposition(|request| request[0] == FLUSH).unwrap_or(0);
        assert_holds(&sectors(&lab), &before, &requests, if cache == "writethrough" { done } else { flushed });
        if image.contains("kept") {
            lab.sh("qemu-img convert -l kept -O raw disk converted; cmp converted base");
        }
        // On a busy host, the guest may have finished before the signal came.
        kills += usize::from(done < requests.len());
        leaks += usize::from(check.status.code() == Some(3));
        if kills == wanted {
            return println!("{kills} kills under writes in {} runs; {leaks} leaked clusters", round + 1);
        }
        assert!(round < 20 * wanted, "the signals come too late");
    }
}

/// Its monitor is on standard input, and its console goes to the file `console`.
fn start_paused(lab: &Lab, flags: &str) -> Process {
    let mut machine = lab.start(&format!("{MACHINE}{flags} -S -monitor stdio -serial file:console"));
    machine.until("(qemu) ");
    machine
}

fn limit_files(machine: &Process, current: Option<u64>) {
    let limit = Rlimit { current, ..getrlimit(Resource::Fsize) };
    prlimit(Some(Pid::from_child(&machine.child)), Resource::Fsize, limit).unwrap();
}

fn wait_for_error(machine: &mut Process) {
    eventually(|| {
        machine.send("info status\n");
        machine.until("VM status: ");
        (machine.until("\r\n") == "paused (io-error)").then_some(())
    });
}

fn console(lab: &Lab) -> String {
    String::from_utf8(lab.read("console")).unwrap().replace(GREETING, "").replace("passed\n", "")
}

/// Only the first and the last fit in a file of 1 MiB, and the second ends half way.
const OUTGROWING: [Request; 5] =
    [[WRITE, 0, 8], [WRITE, 2048, 2048], [WRITE, 8192, 2048], [FLUSH, 0, 0], [WRITE, 8, 8]];

#[test]
fn a_failed_write_reaches_the_guest_or_is_ignored_and_damages_nothing() {
    let lab = lab();
    load(&lab, &OUTGROWING);
    for (policy, statuses, warning) in
        [("", ".EE..", "the guest gets an I/O error"), (",werror=ignore", ".....", "ignored")]
    {
        lab.sh("qemu-img create -f qcow2 disk 16M");
        let mut machine = start_paused(&lab, &format!(" -drive file=disk,id=d{policy}"));
        limit_files(&machine, Some(1 << 20));
        machine.send("cont\n");
        let outcome = machine.finish();
        assert!(outcome.status.success() && outcome.stderr.matches(warning).count() == 1, "{outcome:?}");
        assert_eq!(console(&lab), statuses);
        lab.sh("qemu-img check disk");
        let succeeded = OUTGROWING.map(|request| if request[2] == 8 { request } else { [FLUSH, 0, 0] });
        assert_holds(&sectors(&lab), &[0; SECTORS as usize], &succeeded, 5);
    }
}

#[test]
fn a_failed_write_can_pause_the_machine_until_there_is_room() {
    let lab = lab();
    load(&lab, &OUTGROWING);
    for (flags, resumed) in [
        (" -drive file=disk,id=d,werror=stop", false),
        (",werror=stop -drive file=disk,id=d,werror=report -record tape", false),
        (" -drive file=disk,id=d,werror=stop", true),
    ] {
        lab.sh("qemu-img create -f qcow2 disk 16M");
        let mut machine = start_paused(&lab, flags);
        limit_files(&machine, Some(1 << 20));
        for _ in 0..2 {
            machine.send("cont\n");
            wait_for_error(&mut machine);
        }
        assert!(machine.error_line().contains("disk image disk: File too large"));
        limit_files(&machine, getrlimit(Resource::Fsize).current);
        if resumed {
            machine.send("savevm ./saved\nquit\n");
        } else {
            // A try that failed just before there was room may pause the machine once more.
            eventually(|| {
                let _ = machine.child.stdin.as_ref().unwrap().write_all(b"cont\n");
                std::thread::sleep(Duration::from_millis(20));
                machine.child.try_wait().unwrap()
            });
        }
        assert!(machine.finish().status.success());
        if resumed {
            assert!(lab.run(&format!("{MACHINE}{flags} -serial file:console -loadvm ./saved")).status.success());
        }
        assert_eq!(console(&lab), if resumed { "...." } else { "....." });
        lab.sh("qemu-img check disk");
        assert_holds(&sectors(&lab), &[0; SECTORS as usize], &OUTGROWING, 5);
    }
    lab.run("replay tape").is(0, &format!("{GREETING}.....passed\n"));
}

#[test]
fn a_failed_read_reaches_the_guest_or_pauses_the_machine() {
    let lab = lab();
    load(&lab, &[[READ, 0, 1], [READ, 128, 1]]);
    lab.sh("qemu-img create -f qcow2 disk 16M; qemu-io -c 'write 0 64k' disk");
    let mut image = lab.read("disk");
    let pointer = |at: usize| u32::from_be_bytes(image[at + 4..][..4].try_into().unwrap()) as usize;
    // The first L2 entry now points into the middle of a cluster.
    let entry = pointer(pointer(40));
    image[entry + 6] = 2;
    lab.write("disk", image);
    assert!(lab.run(&format!("{MACHINE} -drive file=disk,id=d -serial file:console")).stderr.contains("damaged"));
    assert_eq!(console(&lab), "E.");
    let mut machine = start_paused(&lab, " -drive file=disk,id=d,rerror=stop");
    machine.send("cont\n");
    wait_for_error(&mut machine);
}

#[test]
fn bad_images_are_refused_in_little_memory() {
    let lab = Lab::with_kernel("finish");
    lab.sh("touch empty; mkfifo pipe; qemu-img create -f qcow2 sound 1G; head -c 70000 sound >cut
        qemu-img create -f qcow2 -u -b ./loop -F qcow2 loop 1G");
    for (name, offset) in [("huge-l1", 36), ("huge-refcounts", 56), ("many-snapshots", 60)] {
        let mut image = lab.read("sound");
        image[offset..][..4].fill(0xff);
        lab.write(name, image);
    }
    for (name, cause) in [
        ("empty", "it is empty"),
        ("pipe", "neither a regular file"),
        ("/dev/zero", "neither a regular file"),
        ("cut", "cut off"),
        ("loop", "form a loop"),
        ("huge-l1", "L1 table is larger"),
        ("huge-refcounts", "larger than 8 MiB"),
        ("many-snapshots", "65536 snapshots"),
    ] {
        let script = format!("ulimit -d 131072; exec \"$0\" -m 4M -bios k -display none -drive file={name}");
        Process::spawn(lab.command("sh", "-c").args([&script, HARTWELL])).finish().is_refusal(&[name, cause]);
    }
}
