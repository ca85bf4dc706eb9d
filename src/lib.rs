//! A RISC-V full-system emulator that takes the command line of `qemu-system-riscv64 -machine virt`.
//!
//! The modules are layers: `docs/architecture.md` gives their order, and each uses only those before it.

pub mod block;
pub mod bus;
pub mod chardev;
pub mod cli;
pub mod commands;
pub mod cpu;
pub mod devices;
pub mod exec;
pub mod float;
pub mod formats;
pub mod gdb;
pub mod hang;
pub mod host;
pub mod image;
pub mod inspect;
pub mod isa;
pub mod jit;
pub mod machine;
pub mod monitor;
pub mod net;
pub mod sbi;
pub mod script;
pub mod semihosting;
pub mod share;
pub mod state;
pub mod tape;
