//! `mtime`, which all harts share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::host::clock::Clock;

pub const TIMEBASE_HZ: u64 = 10_000_000;
const NANOS_PER_TICK: u64 = 1_000_000_000 / TIMEBASE_HZ;

#[derive(Debug)]
pub struct Timebase {
    clock: Arc<Clock>,
    offset: AtomicU64,
}

impl Timebase {
    pub fn new(clock: Arc<Clock>) -> Self {
        Self { clock, offset: AtomicU64::new(0) }
    }

    #[inline]
    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    pub fn mtime(&self) -> u64 {
        (self.clock.nanos() / NANOS_PER_TICK).wrapping_add(self.offset.load(Relaxed))
    }

    /// The caller wakes the harts, whose timers now expire at another moment.
    pub fn set_mtime(&self, ticks: u64) {
        self.offset.store(ticks.wrapping_sub(self.clock.nanos() / NANOS_PER_TICK), Relaxed);
    }

    /// The guest time at which `mtime` reaches `ticks`, which lies ahead.
    pub fn moment(&self, ticks: u64) -> u64 {
        let tick = (self.clock.nanos() / NANOS_PER_TICK).saturating_add(ticks.saturating_sub(self.mtime()));
        tick.saturating_mul(NANOS_PER_TICK)
    }

    /// How long until `mtime` reaches `ticks`.
    pub fn until(&self, ticks: u64) -> Duration {
        Duration::from_nanos(ticks.saturating_sub(self.mtime()).saturating_mul(NANOS_PER_TICK))
    }
}
