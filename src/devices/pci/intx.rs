//! The four interrupt lines that all functions share.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Address;
use crate::bus::IrqLine;

/// One line. The sets have a bit for each function that is wired to it, and follow from those functions' state.
struct Wire {
    asserted: u64,
    disabled: u64,
    output: IrqLine,
}

pub struct Intx([Arc<Mutex<Wire>>; Self::LINES]);

impl Intx {
    pub const LINES: usize = 4;

    pub fn new(outputs: [IrqLine; Self::LINES]) -> Self {
        Self(outputs.map(|output| Arc::new(Mutex::new(Wire { asserted: 0, disabled: 0, output }))))
    }

    /// The line that a slot's pin drives, where pin 0 is INTA.
    pub fn line_of(slot: usize, pin: usize) -> usize {
        (slot + pin) % Self::LINES
    }

    /// A function's INTA.
    pub fn pin(&self, address: Address) -> Pin {
        let slot = usize::from(address.slot);
        let bit = 1 << (slot / Self::LINES * 8 + usize::from(address.function));
        Pin { wire: self.0[Self::line_of(slot, 0)].clone(), bit }
    }
}

#[derive(Clone)]
pub struct Pin {
    wire: Arc<Mutex<Wire>>,
    bit: u64,
}

impl Pin {
    /// What the function's device drives.
    pub fn input(&self) -> IrqLine {
        let pin = self.clone();
        IrqLine::new(move |level| pin.change(|wire| &mut wire.asserted, level))
    }

    pub(super) fn is_asserted(&self) -> bool {
        self.wire.lock().asserted & self.bit != 0
    }

    pub(super) fn set_disabled(&self, disabled: bool) {
        self.change(|wire| &mut wire.disabled, disabled);
    }

    fn change(&self, set: fn(&mut Wire) -> &mut u64, member: bool) {
        let mut wire = self.wire.lock();
        let before = wire.asserted & !wire.disabled;
        *set(&mut wire) = *set(&mut wire) & !self.bit | if member { self.bit } else { 0 };
        let after = wire.asserted & !wire.disabled;
        // A function that is silent before and after has no news for the controller.
        if (before | after) & self.bit != 0 {
            wire.output.set(after != 0);
        }
    }
}
