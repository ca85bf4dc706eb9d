//! A range of the board's addresses that leads to the bus. What no function claims reads as all ones.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::{Bar, BarKind, Function};
use crate::bus::Bridge;

/// Where a BAR answers, or [`Decoder::OFF`]. It follows from the function's registers.
#[derive(Clone)]
pub(super) struct Decoder {
    pub bar: Bar,
    pub base: Arc<AtomicU64>,
}

impl Decoder {
    pub const OFF: u64 = u64::MAX;
}

/// The default has no functions behind it, as the unused part of ECAM has none.
#[derive(Default)]
pub struct Window {
    /// The bus address of the window's first byte.
    start: u64,
    targets: Vec<(Decoder, Arc<Mutex<Function>>)>,
}

impl Window {
    /// A window into the space of this kind of BAR.
    pub fn new(kind: BarKind, start: u64, functions: &[Arc<Mutex<Function>>]) -> Self {
        let mut targets = Vec::new();
        for function in functions {
            let decoders = function.lock().decoders.clone().into_iter().filter(|decoder| decoder.bar.kind == kind);
            targets.extend(decoders.map(|decoder| (decoder, function.clone())));
        }
        Self { start, targets }
    }

    /// The function and BAR that hold all of these bytes, and the offset into that BAR.
    fn find(&self, offset: u64, size: usize) -> Option<(&Mutex<Function>, usize, u64)> {
        self.targets.iter().find_map(|(Decoder { bar, base }, function)| {
            let offset = (self.start + offset).checked_sub(base.load(Relaxed))?;
            (offset + size as u64 <= bar.size).then_some((&**function, bar.index, offset))
        })
    }
}

impl Bridge for Window {
    fn read(&self, offset: u64, size: usize) -> u64 {
        let target = self.find(offset, size);
        target.map_or(u64::MAX, |(function, bar, offset)| function.lock().endpoint.read(bar, offset, size))
    }

    fn write(&self, offset: u64, size: usize, value: u64) {
        if let Some((function, bar, offset)) = self.find(offset, size) {
            function.lock().endpoint.write(bar, offset, size, value);
        }
    }
}
