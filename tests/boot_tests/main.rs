//! `hartwell test` and the explanations of hangs, on the small kernel in `tests/guests/mishaps.c`.

mod cache;
mod hangs;
#[path = "../common/lab.rs"]
mod lab;
mod mistakes;
mod runs;

use lab::Lab;

const MACHINE: &str = "machine -bios none -kernel kernel.elf\n";

fn with_kernel() -> Lab {
    let lab = Lab::new();
    lab.build_kernel("kernel.elf", "ready", false);
    lab
}
