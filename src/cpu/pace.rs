//! How time follows a hart's instructions during its turn, in deterministic mode.

use super::Hart;
use crate::bus::Request;

#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// Guest time at step zero, modulo 2⁶⁴.
    pub origin: u64,
    /// An instruction takes two to the power of this many nanoseconds.
    pub shift: u8,
}

impl Hart {
    /// Brings the clock up to this hart's count of instructions, if it follows that.
    #[inline]
    pub fn tell_time(&self) {
        if let Some(Pace { origin, shift }) = self.pace {
            self.platform.timebase.clock().set_nanos(origin.wrapping_add(self.core.state.steps << shift));
        }
    }

    /// Comes before anything that may read the clock or set a timer. The scheduler gets a look at the timers after it.
    #[inline]
    pub fn meet_clock(&self) {
        if self.pace.is_some() {
            self.tell_time();
            self.line.post(Request::Yield);
        }
    }
}
