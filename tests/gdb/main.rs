//! Debugging the machine: stock gdb on bare-metal programs, and single packets for what gdb would never send.
//!
//! `tests/debian/gdb.rs` debugs Linux and its processes.

mod client;
mod connecting;
#[path = "../cli/lab.rs"]
#[allow(dead_code, reason = "this uses a part of it")]
mod lab;
mod machine;
mod protocol;
mod reverse;

use std::os::unix::net::UnixStream;

use lab::{Lab, Process};

/// The emulator on the program `k`, with its server on the socket `gdb`.
struct Bench {
    emulator: Process,
    lab: Lab,
}

impl Bench {
    fn assembly(code: &str, flags: &str) -> Self {
        let lab = Lab::new();
        lab.elf("k", &format!("_start: {code}"), "-g -static -Wl,-N,-Ttext=0x80000000,--build-id=none");
        Self::start(lab, flags)
    }

    /// `tests/guests/debug/pair.c` on two harts, paused at reset.
    fn pair() -> Self {
        Self::pair_with("")
    }

    fn pair_with(flags: &str) -> Self {
        Self::start(Self::compile("pair.c", include_str!("../guests/debug/pair.c")), &format!("-smp 2 -S {flags}"))
    }

    fn compile(name: &str, source: &str) -> Lab {
        let lab = Lab::new();
        lab.write(name, source);
        lab.sh(&format!(
            "riscv64-linux-gnu-gcc -g -O0 -nostdlib -static -fno-pie -mcmodel=medany -mno-relax {name} -o k \
            -Wl,-N,-Ttext=0x80000000,--build-id=none -fno-toplevel-reorder"
        ));
        lab
    }

    fn start(lab: Lab, flags: &str) -> Self {
        let emulator = lab.start(&format!("-nographic -bios none -kernel k -gdb unix:gdb,server=on,wait=off {flags}"));
        let bench = Self { emulator, lab };
        bench.connect();
        bench
    }

    fn connect(&self) -> UnixStream {
        self.lab.connect("gdb")
    }

    #[track_caller]
    fn gdb(&self, script: &str) {
        client::Gdb::start(&self.lab.path(""), &format!("file k\ntarget remote gdb\n{script}")).finish();
    }
}
