//! Wires: from a device to its interrupt controller, and from anywhere to a hart.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::host::Waker;

/// A device's level-triggered interrupt output.
#[derive(Clone)]
pub struct IrqLine(Arc<dyn Fn(bool) + Send + Sync>);

impl IrqLine {
    pub fn new(input: impl Fn(bool) + Send + Sync + 'static) -> Self {
        Self(Arc::new(input))
    }

    /// Drives the line. Driving a high line high again tells the controller of a new event.
    pub fn set(&self, level: bool) {
        (self.0)(level);
    }
}

/// The interrupts that come from outside a hart, numbered as in `mip`. The timer's is [`HartLine::set_mtimecmp`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interrupt {
    MachineSoftware = 3,
    SupervisorExternal = 9,
    MachineExternal = 11,
}

/// Work that another thread asks of a hart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// Return to the run control.
    Yield = 1 << 0,
    /// Forget all address translations.
    FlushTlb = 1 << 1,
    /// Forget all permission to write RAM directly: a page has gained compiled code.
    RevokeWrites = 1 << 2,
    /// Forget all ways into compiled code: some of it is stale.
    ForgetCode = 1 << 3,
    /// Set `mip.SSIP`.
    SupervisorSoftware = 1 << 4,
    /// Forget the address translations that are not global.
    FlushAddressSpace = 1 << 5,
    /// Execute nothing while another hart runs alone.
    Hold = 1 << 6,
}

impl Request {
    pub fn is_in(self, requests: u32) -> bool {
        requests & self as u32 != 0
    }
}

/// The part of a hart that other threads reach. A running hart polls it, and a change wakes a sleeping one.
#[derive(Default)]
#[repr(align(128))]
pub struct HartLine {
    levels: AtomicU64,
    mtimecmp: AtomicU64,
    requests: AtomicU32,
    away: AtomicBool,
    /// Whether anything has changed since the last sleep ended.
    changed: AtomicBool,
    sleeper: Mutex<()>,
    on_change: Condvar,
    listener: OnceLock<Waker>,
}

impl HartLine {
    pub fn set(&self, interrupt: Interrupt, level: bool) {
        let bit = 1 << interrupt as u32;
        if !level {
            self.levels.fetch_and(!bit, SeqCst);
        } else if self.levels.fetch_or(bit, SeqCst) & bit == 0 {
            self.wake();
        }
    }

    pub fn is_set(&self, interrupt: Interrupt) -> bool {
        self.levels() & 1 << interrupt as u32 != 0
    }

    /// The lines that are high, as `mip` bits.
    pub fn levels(&self) -> u64 {
        self.levels.load(SeqCst)
    }

    pub fn mtimecmp(&self) -> u64 {
        self.mtimecmp.load(SeqCst)
    }

    /// The hart compares this with the timebase itself, so no thread has to wait for it.
    pub fn set_mtimecmp(&self, ticks: u64) {
        self.mtimecmp.store(ticks, SeqCst);
        self.wake();
    }

    pub fn request(&self, request: Request) {
        self.post(request);
        self.wake();
    }

    /// Leaves a request that can wait until the hart wakes for another reason.
    pub fn post(&self, request: Request) {
        self.requests.fetch_or(request as u32, SeqCst);
    }

    pub fn withdraw(&self, request: Request) {
        self.requests.fetch_and(!(request as u32), SeqCst);
    }

    /// The open requests, as a set of [`Request`] bits.
    pub fn requests(&self) -> u32 {
        self.requests.load(SeqCst)
    }

    /// Removes and returns the open requests.
    pub fn take_requests(&self) -> u32 {
        if self.requests() == 0 { 0 } else { self.requests.swap(0, SeqCst) }
    }

    /// Whether the hart is sure to take its requests before it next executes an instruction.
    pub fn is_away(&self) -> bool {
        self.away.load(SeqCst)
    }

    pub fn set_away(&self, away: bool) {
        self.away.store(away, SeqCst);
    }

    /// Ends the current sleep, or else the next one.
    pub fn wake(&self) {
        self.changed.store(true, SeqCst);
        drop(self.sleeper.lock());
        self.on_change.notify_one();
        self.listener.get().inspect(|listener| listener());
    }

    /// For a scheduler that waits for several lines at once. Only the first call counts.
    pub fn on_wake(&self, listener: Waker) {
        let _ = self.listener.set(listener);
    }

    /// Whether [`Self::sleep`] would return at once.
    pub fn has_changed(&self) -> bool {
        self.changed.load(SeqCst)
    }

    /// Blocks until something has changed since the last sleep, or for `limit`. It may return early.
    pub fn sleep(&self, limit: Duration) {
        let mut sleeper = self.sleeper.lock();
        if !self.has_changed() && !limit.is_zero() {
            self.on_change.wait_for(&mut sleeper, limit);
        }
        self.changed.store(false, SeqCst);
    }
}
