//! The virt machine.

mod backends;
mod board;
mod config;
mod fdt;
mod handoff;
pub mod layout;
mod load;
mod rom;

pub use board::{Board, Boot};
pub use config::{Config, Engine, Firmware, Kernel, Serial, Virtio, VirtioKind};
pub use load::device_tree;
