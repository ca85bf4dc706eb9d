//! Deterministic mode, recording and replay, on bare-metal guests. `tests/debian` has the same on Linux.

#[path = "../common/mod.rs"]
mod common;
mod determinism;
#[path = "../cli/lab.rs"]
#[allow(dead_code, reason = "this uses a part of it")]
mod lab;
mod recording;
