//! Runs the programs in `tests/guests` on both engines. `tests/guests/runtime/test.h` says how to write one.

mod common;

use std::fs;
use std::time::Duration;

use common::{Engine, Guest};

const FOUR_HARTS: [&str; 2] = ["-smp", "4"];

/// Makes the tests `NAME::jit` and `NAME::interpreter`. With no body, they run the program of that name.
macro_rules! on_both_engines {
    ($($name:ident),*) => {
        $(on_both_engines!($name: |engine| Guest::bare(engine, stringify!($name), &[]).passes());)*
    };
    ($name:ident: $body:expr) => {
        mod $name {
            use super::*;

            #[test]
            fn jit() {
                $body(Engine::Jit);
            }

            #[test]
            fn interpreter() {
                $body(Engine::Interpreter);
            }
        }
    };
}

on_both_engines!(code_changes, console, control, counters, exceptions, float, integer, interrupts, memory, paging, pmp);

on_both_engines!(harts: |engine| Guest::bare(engine, "harts", &[]).args(FOUR_HARTS).passes());

on_both_engines!(reboot: |engine| Guest::bare(engine, "reboot", &[]).args(FOUR_HARTS).passes());

on_both_engines!(failure: |engine| {
    let outcome = Guest::bare(engine, "failure", &[]).run();
    outcome.assert(1, "failure.c:5: round_number / 100 is 0x1, not 0x0\n");
    outcome.assert(1, "the cause of an unexpected trap is 0x7");
});

on_both_engines!(clock: |engine| {
    let outcome = Guest::bare(engine, "clock", &[]).passes();
    let ticks: u64 = outcome.console.lines().find_map(|line| line.strip_prefix("ticks ")?.parse().ok()).unwrap();
    assert!(Duration::from_nanos(100 * ticks) <= outcome.elapsed, "{ticks} ticks in {:?}", outcome.elapsed);
});

on_both_engines!(legacy_disk: |engine| disk(Guest::bare(engine, "disk", &["VERSION=1"])));

on_both_engines!(modern_disk: |engine| {
    disk(Guest::bare(engine, "disk", &["VERSION=2"]).args(["-global", "virtio-mmio.force-legacy=false"]));
});

fn disk(guest: Guest) {
    let mut guest = guest
        .args(["-drive", "file=disk.img,if=none,id=hd"])
        .args(["-device", "virtio-blk-device,drive=hd,bus=virtio-mmio-bus.0"]);
    let before: Vec<u8> = (0..128 * 512).map(|n| (n % 251) as u8).collect();
    fs::write(guest.file("disk.img"), &before).unwrap();
    guest.passes();
    let after = fs::read(guest.file("disk.img")).unwrap();
    assert_eq!(after[..512], before[..512]);
    assert_eq!(after[127 * 512..], [b'w'; 512]);
}

on_both_engines!(sbi: |engine| {
    Guest::on_sbi(engine, "sbi", &[]).args(FOUR_HARTS).passes().assert(0, "\nwritten by the SBI!?\n");
});

on_both_engines!(sbi_reset: |engine| {
    // The last of these gives a system failure as its reason.
    for (call, code) in [("SHUTDOWN=SRST,0,0,0", 0), ("SHUTDOWN=LEGACY_SHUTDOWN,0", 0), ("SHUTDOWN=SRST,0,0,1", 1)] {
        Guest::on_sbi(engine, "sbi_reset", &[call]).args(FOUR_HARTS).run().assert(code, "shutting down after 3 boots");
    }
});
