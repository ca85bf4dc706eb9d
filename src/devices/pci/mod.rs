//! The PCI Express host bridge: one bus behind ECAM, with INTx.
//!
//! Each [`Function`] is a device of its own, which the board maps at its page of ECAM. Its BARs are reached through a
//! [`Window`], which takes no lock of its own, so that a slow disk does not hold up a network card.

mod function;
mod intx;
#[cfg(test)]
mod tests;
mod window;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub use function::{Bar, BarKind, Endpoint, Function, Header, HostBridge};
pub use intx::{Intx, Pin};
pub use window::Window;

/// A function's place on bus 0, written `SLOT[.FUNCTION]` in hexadecimal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Address {
    slot: u8,
    function: u8,
}

impl Address {
    pub const SLOTS: u8 = 32;
    pub const HOST_BRIDGE: Self = Self { slot: 0, function: 0 };

    pub fn new(slot: u8, function: u8) -> Option<Self> {
        Some(Self { slot, function }).filter(|address| address.is_valid())
    }

    /// Only one from a snapshot can fail this.
    pub fn is_valid(self) -> bool {
        self.slot < Self::SLOTS && self.function < 8
    }

    pub fn slot(self) -> u8 {
        self.slot
    }

    /// The function by which a guest finds this one's slot.
    pub fn first_of_slot(self) -> Self {
        Self { function: 0, ..self }
    }

    /// Where its configuration space starts in ECAM.
    pub fn ecam_offset(self) -> u64 {
        u64::from(self.slot << 3 | self.function) * Function::SIZE
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (slot, function) = text.split_once('.').unwrap_or((text, "0"));
        let hex = |text: &str| u8::from_str_radix(text.to_ascii_lowercase().trim_start_matches("0x"), 16).ok();
        let address = hex(slot).zip(hex(function)).and_then(|(slot, function)| Self::new(slot, function));
        address.ok_or("expected SLOT[.FUNCTION] in hexadecimal, up to 1f.7")
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:02x}.{}", self.slot, self.function)
    }
}
