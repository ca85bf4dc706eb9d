//! Pauses in a long run of input.
//!
//! Our line is infinitely fast, and an interrupt handler reads until the FIFO is empty. Without pauses, the process that
//! wants a large paste would never run, and the guest's kernel would drop what its own buffer cannot hold.

use serde::{Deserialize, Serialize};

/// The bytes between two pauses.
pub const BURST: u32 = 1024;
/// A pause is this many times as long as the burst took, so it suits a guest of any speed.
const REST_FACTOR: u64 = 3;
const LONGEST_PAUSE_NANOS: u64 = 20_000_000;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Pacing {
    count: u32,
    began: u64,
    paused_until: Option<u64>,
}

impl Pacing {
    pub fn is_paused(&self) -> bool {
        self.paused_until.is_some()
    }

    pub fn pause_end(&self) -> Option<u64> {
        self.paused_until
    }

    pub fn is_valid(&self) -> bool {
        self.count <= BURST
    }

    /// Counts a byte that has more behind it. If a pause begins, returns when it ends.
    pub fn count(&mut self, now: impl Fn() -> u64) -> Option<u64> {
        self.count += 1;
        if self.count == 1 {
            self.began = now();
        } else if self.count == BURST {
            let now = now();
            let rest = now.saturating_sub(self.began).saturating_mul(REST_FACTOR);
            self.paused_until = Some(now + rest.min(LONGEST_PAUSE_NANOS));
        }
        self.paused_until
    }

    /// Ends the pause if its time has come.
    pub fn resume(&mut self, now: u64) {
        if self.paused_until.is_some_and(|end| end <= now) {
            *self = Self::default();
        }
    }
}
