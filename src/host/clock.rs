//! Guest time. It is the only way by which harts and devices learn the time, and it stands still while paused.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use super::calendar::Calendar;

use super::timer::Agenda;

/// Set in `Clock::state` while the clock is paused.
const PAUSED: u64 = 1 << 63;

/// Follows the host's monotonic clock, less the time spent paused. A counted clock moves only when it is set.
#[derive(Debug)]
pub struct Clock {
    origin: Instant,
    /// Guest time with `PAUSED` set, or else how far guest time lags behind `origin.elapsed()`, modulo 2^63.
    state: AtomicU64,
    calendar_origin: AtomicU64,
    /// Only a counted clock has this.
    agenda: Option<Agenda>,
    calendar_runs_while_paused: bool,
}

impl Default for Clock {
    fn default() -> Self {
        Self::new(Calendar::default())
    }
}

impl Clock {
    /// A running clock that reads zero.
    pub fn new(Calendar { base, runs_while_paused }: Calendar) -> Self {
        let state = AtomicU64::new(0);
        Self {
            origin: Instant::now(),
            agenda: None,
            state,
            calendar_origin: AtomicU64::new(base.now().as_nanos() as u64),
            calendar_runs_while_paused: runs_while_paused,
        }
    }

    /// Nanoseconds since power-on.
    pub fn nanos(&self) -> u64 {
        match self.state.load(Ordering::Acquire) {
            state if state & PAUSED != 0 => state & !PAUSED,
            lag => self.host_nanos().wrapping_sub(lag) & !PAUSED,
        }
    }

    /// Nanoseconds since 1970, as the guest's calendar has it.
    pub fn calendar_nanos(&self) -> u64 {
        let elapsed = if self.calendar_runs_while_paused { self.host_nanos() } else { self.nanos() };
        self.calendar_origin.load(Ordering::Relaxed).wrapping_add(elapsed)
    }

    /// Sets the calendar of a paused clock, unless it is one that keeps to the host's.
    pub fn set_calendar_nanos(&self, nanos: u64) {
        if !self.calendar_runs_while_paused {
            self.calendar_origin.store(nanos.wrapping_sub(self.nanos()), Ordering::Relaxed);
        }
    }

    /// Stops time. Only one thread may pause and resume.
    pub fn pause(&self) {
        self.state.store(self.nanos() | PAUSED, Ordering::Release);
    }

    /// Lets time go on from where it stopped.
    pub fn resume(&self) {
        if self.agenda.is_none() {
            let now = self.nanos();
            self.state.store(self.host_nanos().wrapping_sub(now) & !PAUSED, Ordering::Release);
        }
    }

    /// Makes this a counted clock that reads zero. Its calendar follows guest time.
    pub fn counted(self) -> Self {
        Self {
            state: AtomicU64::new(PAUSED),
            agenda: Some(Agenda::default()),
            calendar_runs_while_paused: false,
            ..self
        }
    }

    /// Sets a clock that is counted or paused.
    #[inline]
    pub fn set_nanos(&self, nanos: u64) {
        self.state.store(nanos | PAUSED, Ordering::Release);
    }

    pub(super) fn agenda(&self) -> Option<&Agenda> {
        self.agenda.as_ref()
    }

    /// When the first timer of a counted clock is due.
    pub fn next_deadline(&self) -> u64 {
        self.agenda().map_or(u64::MAX, |agenda| agenda.next.load(Ordering::Relaxed))
    }

    /// Fires the timers of a counted clock that are due. Returns whether there were any.
    pub fn fire(&self) -> bool {
        let now = self.nanos();
        self.agenda().filter(|_| self.next_deadline() <= now).inspect(|agenda| agenda.fire(now)).is_some()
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
        std::thread::sleep(std::time::Duration::from_millis(5));
        assert_eq!(clock.nanos(), stopped);
        let resumed = Instant::now();
        clock.resume();
        let now = clock.nanos();
        assert!(now >= stopped && u128::from(now - stopped) <= resumed.elapsed().as_nanos());
    }
}
