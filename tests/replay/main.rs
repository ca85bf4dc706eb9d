//! Deterministic mode, recording and replay, on bare-metal guests. `tests/debian` has the same on Linux.

#[path = "../common/mod.rs"]
mod common;
mod determinism;
