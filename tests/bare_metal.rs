//! Runs the programs in `tests/guests` on both engines. `tests/guests/runtime/test.h` says how to write one.

mod common;

use std::fs;
use std::time::Duration;

use common::{Engine, Guest};

const FOUR_HARTS: [&str; 2] = ["-smp", "4"];
const UNCOMPRESSED: &str = "-march=rv64ima_zicsr_zifencei";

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

// `HARTWELL_ROUNDS` makes a long run.
on_both_engines!(litmus: |engine| {
    let rounds = format!("ROUNDS={}", std::env::var("HARTWELL_ROUNDS").unwrap_or("4".into()));
    print!("{}", Guest::bare(engine, "litmus", &[&rounds]).args(FOUR_HARTS).passes().console);
});

on_both_engines!(litmus_in_turns: |engine| {
    Guest::bare(engine, "litmus", &["ROUNDS=1"]).args(FOUR_HARTS).args(["-icount", "shift=0"]).passes()
});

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

on_both_engines!(extensions: |engine| Guest::bare(engine, "extensions", &[]).args(["-cpu", "max"]).passes());

on_both_engines!(svade: |engine| Guest::on_sbi(engine, "sbi_svade", &[]).args(["-cpu", "rv64,svade=on"]).passes());

on_both_engines!(uncompressed: |engine| {
    Guest::bare(engine, "uncompressed", &[UNCOMPRESSED]).args(["-cpu", "rv64,c=off"]).passes();
});

on_both_engines!(fewer_modes: |engine| {
    for (cpu, defines) in [
        ("rv64,s=off", &["MODES=(IN_M|IN_U)"][..]),
        ("rv64,s=off,pmp=off", &["MODES=(IN_M|IN_U)", "NO_PMP"]),
        ("rv64,s=off,u=off,mmu=off,pmp=off", &["MODES=IN_M", "NO_PMP"]),
    ] {
        Guest::bare(engine, "fewer_modes", defines).args(["-cpu", cpu]).passes();
    }
});

on_both_engines!(as_described: |engine| {
    for (cpu, description) in [
        ("rv64", "_zca_zcd_zba_zbb_zbc_zbs_sstc_svadu_svvptc riscv,sv57"),
        ("max", "_zca_zcb_zcd_zba_zbb_zbc_zbs_sstc_svadu_svinval_svnapot_svpbmt_svvptc riscv,sv57"),
        ("sifive-u54", "rv64imafdc_zicntr_zicsr_zifencei_zihpm_zmmul_zaamo_zalrsc_zca_zcd riscv,sv39"),
        ("rv64i,m=on,a=on,zicsr=on,s=on,pmp=on", "rv64ima_zicsr_zmmul_zaamo_zalrsc riscv,none"),
        ("rv64,d=off,zba=off,zbs=off,svade=on,svpbmt=on,sv57=off", "_zbc_sstc_svade_svadu_svpbmt_svvptc riscv,sv48"),
        ("rv64,c=off,zcb=on,zbc=off,zicboz=off,svade=on,svadu=off", "_zca_zcb_zba_zbb_zbs_sstc_svade_svvptc "),
        ("rv64,f=off,zbb=off,zihpm=off,sstc=off,mmu=off", "_zawrs_zca_zba_zbc_zbs_svadu_svvptc riscv,none"),
    ] {
        Guest::bare(engine, "as_described", &[UNCOMPRESSED]).args(["-cpu", cpu]).passes().assert(0, description);
    }
});
