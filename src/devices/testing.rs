//! What the devices' tests share.

use std::sync::Arc;

use parking_lot::Mutex;
use proptest::prelude::*;

use crate::bus::{Device, HartLine, IrqLine};
use crate::host::Waker;
use crate::host::clock::Clock;

/// The same cases on every run.
pub fn seeded() -> ProptestConfig {
    crate::host::seeded(128)
}

pub fn harts(count: usize) -> Vec<Arc<HartLine>> {
    (0..count).map(|_| Arc::default()).collect()
}

pub fn paused_clock() -> Arc<Clock> {
    let clock = Clock::default();
    clock.pause();
    Arc::new(clock)
}

/// A waker, and a message for each call of it.
pub fn waker() -> (Waker, crossbeam_channel::Receiver<()>) {
    let (sender, wakes) = crossbeam_channel::unbounded();
    (Arc::new(move || _ = sender.send(())), wakes)
}

/// The far end of an interrupt line.
#[derive(Clone, Default)]
pub struct Probe(Arc<Mutex<(bool, usize)>>);

impl Probe {
    pub fn line(&self) -> IrqLine {
        let seen = self.0.clone();
        IrqLine::new(move |level| {
            let mut seen = seen.lock();
            *seen = (level, seen.1 + usize::from(level));
        })
    }

    pub fn is_high(&self) -> bool {
        self.0.lock().0
    }

    /// How often the line was driven high since the last call.
    pub fn take_events(&self) -> usize {
        std::mem::take(&mut self.0.lock().1)
    }
}

/// A read, or a write of `value`.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub offset: u64,
    pub size: usize,
    pub value: Option<u64>,
}

impl Access {
    /// Makes the access as the bus would, whether or not the device refuses it.
    pub fn apply(self, device: &mut dyn Device) {
        let _ = match self.value {
            Some(value) => device.write(self.offset, self.size, value & (u64::MAX >> (64 - 8 * self.size))),
            None => device.read(self.offset, self.size).map(drop),
        };
    }
}

/// Accesses of all sizes, most often of `usual_size`, with values that are often small or all ones.
pub fn traffic(offsets: impl Strategy<Value = u64>, usual_size: usize) -> impl Strategy<Value = Vec<Access>> {
    let size = prop_oneof![4 => Just(usual_size), 1 => (0..4).prop_map(|log| 1usize << log)];
    let value = proptest::option::weighted(0.7, prop_oneof![0..16u64, Just(u64::MAX), any::<u64>()]);
    let access = (offsets, size, value).prop_map(|(offset, size, value)| Access { offset, size, value });
    proptest::collection::vec(access, 0..200)
}
