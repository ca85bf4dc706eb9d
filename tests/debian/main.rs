//! Tests that boot Debian. They share one image, which the binary under test builds (see `image`), and drive the
//! guest through its console (see `guest`).

mod boot;
mod builder;
mod consoles;
mod exec;
mod gdb;
mod guest;
mod image;
#[path = "../common/lab.rs"]
mod lab;
mod network;
mod pci;
mod replay;
mod scripts;
mod share;
mod snapshots;
mod tracing;

const HARTWELL: &str = env!("CARGO_BIN_EXE_hartwell");
