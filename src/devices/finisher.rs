//! SiFive's test finisher, by which a guest turns the machine off or resets it.

use crate::bus::{AccessFault, Device, PowerLine, PowerRequest};
use crate::guest_error;

const FAIL: u16 = 0x3333;
const PASS: u16 = 0x5555;
const RESET: u16 = 0x7777;

pub struct Finisher {
    power: PowerLine,
}

impl Finisher {
    pub const SIZE: u64 = 0x1000;

    pub fn new(power: PowerLine) -> Self {
        Self { power }
    }
}

impl Device for Finisher {
    fn read(&mut self, _offset: u64, _size: usize) -> Result<u64, AccessFault> {
        Ok(0)
    }

    fn write(&mut self, offset: u64, _size: usize, value: u64) -> Result<(), AccessFault> {
        let status = (value >> 16) as u8;
        match (offset, value as u16) {
            (0, PASS) => (self.power)(PowerRequest::Off { status }),
            // QEMU would exit 0 for a code that is a multiple of 256, and so pass a failed test.
            (0, FAIL) => (self.power)(PowerRequest::Off { status: status.max(1) }),
            (0, RESET) => (self.power)(PowerRequest::Reset),
            _ => guest_error!("finisher: {value:#x} at {offset:#x} is no command"),
        }
        Ok(())
    }

    fn reset(&mut self) {}
}

crate::stateless!(Finisher);

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn commands_reach_the_power_line_and_fail_never_exits_0() {
        let (sender, requests) = crossbeam_channel::unbounded();
        let mut finisher = Finisher::new(Arc::new(move |request| sender.send(request).unwrap()));
        let off = |status| Some(PowerRequest::Off { status });
        for (offset, value, expected) in [
            (0, 0x5555, off(0)),
            (0, 0x2a_5555, off(42)),
            (0, 0x3333, off(1)),
            (0, 0x100_3333, off(1)),
            (0, 0x107_3333, off(7)),
            (0, 0x7777, Some(PowerRequest::Reset)),
            (0, 0x1234, None),
            (4, 0x5555, None),
        ] {
            finisher.write(offset, 4, value).unwrap();
            assert_eq!(requests.try_recv().ok(), expected, "{value:#x}");
        }
    }
}
