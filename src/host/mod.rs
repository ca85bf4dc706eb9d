//! What the emulator needs from the host's operating system. Nothing here knows about RISC-V.

pub mod arena;
pub mod background;
pub mod buffer;
pub mod calendar;
pub mod clock;
mod counters;
pub mod daemon;
pub mod descriptor;
pub mod entropy;
pub mod fifo;
pub mod lock;
pub mod log;
pub mod memory;
pub mod output;
pub mod prefault;
pub mod quit;
pub mod spelling;
pub mod stream;
pub mod tap;
pub mod temporary;
pub mod terminal;
pub mod timer;
pub mod writeback;

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

/// What a back end calls, from any thread, once it has input or room for its device.
///
/// The device then pulls from the back end, so the machine alone decides when the guest sees host events.
/// The call may lock the device and use the back end at once: the caller must hold none of the back end's locks,
/// and a back end never calls it from inside a call that the device made.
pub type Waker = Arc<dyn Fn() + Send + Sync>;

/// Starts a named thread. A host refuses one under a limit on processes or on memory.
pub fn spawn<T: Send + 'static>(name: &str, work: impl FnOnce() -> T + Send + 'static) -> io::Result<JoinHandle<T>> {
    let started = thread::Builder::new().name(name.into()).spawn(work);
    started.map_err(|error| io::Error::new(error.kind(), format!("cannot start a thread for {name}: {error}")))
}

/// For a thread that starts on demand, where nobody could act on an error and going on would be a silent hang.
pub fn spawn_or_exit(name: &str, work: impl FnOnce() + Send + 'static) {
    if let Err(error) = spawn(name, work) {
        tracing::error!("{error}");
        std::process::exit(1);
    }
}

/// How property tests run: with the same cases each time, and without leaving files.
#[cfg(test)]
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
