//! Serves the queue of a device whose requests can take long, or can have to wait for the host.
//!
//! A full queue could hold the hart, and so the monitor, for hours. So one call does a bounded amount of work. The
//! rest stays in the queue, and a timer in guest time comes back for it, which keeps a run repeatable.

use std::sync::Arc;

use super::{Chain, DriverError, Queues};
use crate::host::Waker;
use crate::host::clock::Clock;
use crate::host::timer::Timer;
use crate::state::{self, Value};

/// No request is begun after this much work in one call. The unit is the time to move a byte.
pub const BUDGET: u64 = 64 << 20;
/// The time between two calls, in nanoseconds.
const REST: u64 = 50_000;
/// The key of the deadline in the device's saved state.
const KEY: &str = "resumes_at";

pub enum Served {
    Done {
        written: usize,
        cost: u64,
    },
    /// The same request comes again.
    NotYet,
}

pub struct Pacer {
    clock: Arc<Clock>,
    timer: Timer,
    resumes_at: Option<u64>,
}

impl Pacer {
    /// `waker` must lead to the device's `service`.
    pub fn new(clock: Arc<Clock>, waker: Waker) -> Self {
        Self { timer: Timer::new(clock.clone(), waker), clock, resumes_at: None }
    }

    pub(super) fn run(
        &mut self,
        queue: usize,
        queues: &mut Queues<'_>,
        mut serve: impl FnMut(&mut Chain<'_>) -> Result<Served, DriverError>,
    ) -> Result<(), DriverError> {
        self.reset();
        let mut spent = 0;
        while let Some(mut chain) = queues.pop(queue)? {
            let served = if spent < BUDGET { serve(&mut chain)? } else { Served::NotYet };
            let Served::Done { written, cost } = served else {
                queues.put_back(queue, 1);
                self.resume_at(self.clock.nanos() + REST);
                break;
            };
            queues.complete(queue, &chain, written)?;
            spent += cost;
        }
        Ok(())
    }

    /// Whether it is time for another `run`.
    pub(super) fn is_due(&self) -> bool {
        self.resumes_at.is_some_and(|deadline| deadline <= self.clock.nanos())
    }

    pub(super) fn reset(&mut self) {
        if self.resumes_at.take().is_some() {
            self.timer.cancel();
        }
    }

    fn resume_at(&mut self, deadline: u64) {
        self.resumes_at = Some(deadline);
        self.timer.set(deadline);
    }

    /// A field for the device's record.
    pub(super) fn save(&self) -> anyhow::Result<(&'static str, Value)> {
        Ok((KEY, state::encode(&self.resumes_at)?))
    }

    pub(super) fn restore(&mut self, record: &Value) -> anyhow::Result<()> {
        self.reset();
        let saved: Option<u64> = state::field(record, KEY).map_or(Ok(None), state::decode)?;
        saved.into_iter().for_each(|deadline| self.resume_at(deadline));
        Ok(())
    }
}

#[cfg(test)]
impl Pacer {
    /// One whose time moves only with the clock that comes with it. The test calls `service`.
    pub(super) fn counted() -> (Self, Arc<Clock>) {
        let clock = Arc::new(Clock::default().counted());
        (Self::new(clock.clone(), Arc::new(|| ())), clock)
    }
}
