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
pub mod lock;
pub mod log;
pub mod memory;
pub mod prefault;
pub mod quit;
pub mod spelling;
pub mod tap;
pub mod temporary;
pub mod terminal;
pub mod timer;
pub mod writeback;

use std::sync::Arc;

/// What a back end calls, from any thread, once it has input or room for its device.
///
/// The device then pulls from the back end, so the machine alone decides when the guest sees host events.
/// The call may lock the device and use the back end at once: the caller must hold none of the back end's locks,
/// and a back end never calls it from inside a call that the device made.
pub type Waker = Arc<dyn Fn() + Send + Sync>;

/// Starts a named thread that nobody joins.
///
/// # Panics
/// If the host has no thread to give, as `std::thread::spawn` does.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().name(name.into()).spawn(work).expect("the host refuses another thread");
}
