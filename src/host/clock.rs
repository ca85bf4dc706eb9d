//! Guest time. It is the only way by which harts and devices learn the time, and it stands still while paused.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

/// Set in `Clock::state` while the clock is paused.
const PAUSED: u64 = 1 << 63;

/// Follows the host's monotonic clock, less the time spent paused.
#[derive(Debug)]
pub struct Clock {
    origin: Instant,
    /// Guest time with `PAUSED` set, or else how far guest time lags behind `origin.elapsed()`.
    state: AtomicU64,
    calendar_origin: Duration,
}

impl Default for Clock {
    /// A running clock that reads zero.
    fn default() -> Self {
        let calendar_origin = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self { origin: Instant::now(), state: AtomicU64::new(0), calendar_origin }
    }
}

impl Clock {
    /// Nanoseconds since power-on.
    pub fn nanos(&self) -> u64 {
        match self.state.load(Ordering::Acquire) {
            state if state & PAUSED != 0 => state & !PAUSED,
            lag => self.host_nanos() - lag,
        }
    }

    /// Nanoseconds since 1970, as the guest's calendar has it.
    pub fn calendar_nanos(&self) -> u64 {
        self.calendar_origin.as_nanos() as u64 + self.nanos()
    }

    /// Stops time. Only one thread may pause and resume.
    pub fn pause(&self) {
        self.state.store(self.nanos() | PAUSED, Ordering::Release);
    }

    /// Lets time go on from where it stopped.
    pub fn resume(&self) {
        let now = self.nanos();
        self.state.store(self.host_nanos() - now, Ordering::Release);
    }

    fn host_nanos(&self) -> u64 {
        let elapsed = self.origin.elapsed();
        elapsed.as_secs() * 1_000_000_000 + u64::from(elapsed.subsec_nanos())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_stands_still_while_paused() {
        let clock = Clock::default();
        clock.pause();
        let stopped = clock.nanos();
        std::thread::sleep(Duration::from_millis(5));
        assert_eq!(clock.nanos(), stopped);
        let resumed = Instant::now();
        clock.resume();
        let now = clock.nanos();
        assert!(now >= stopped && u128::from(now - stopped) <= resumed.elapsed().as_nanos());
    }
}
