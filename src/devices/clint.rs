//! The core-local interruptor: each hart's `msip` and `mtimecmp`, and `mtime`.
//!
//! It has no state and no thread of its own. The harts hold these registers, and watch the time themselves.

use std::sync::Arc;

use anyhow::ensure;

use super::registers::{half, set_half};
use crate::bus::{AccessFault, Device, HartLine, Interrupt, Timebase};
use crate::guest_error;
use crate::state::{self, Loader, Saver, Stateful, Value};

const MTIMECMP: u64 = 0x4000;
const MTIME: u64 = 0xbff8;

pub struct Clint {
    harts: Vec<Arc<HartLine>>,
    timebase: Arc<Timebase>,
}

/// An aligned 64 bits of the window.
#[derive(Clone, Copy)]
enum Register<'a> {
    /// Of two harts, or of the last one alone.
    Msip(&'a [Arc<HartLine>]),
    Mtimecmp(&'a HartLine),
    Mtime,
}

impl Clint {
    pub const SIZE: u64 = 0x1_0000;

    pub fn new(harts: Vec<Arc<HartLine>>, timebase: Arc<Timebase>) -> Self {
        Self { harts, timebase }
    }

    fn decode(&self, offset: u64, size: usize) -> Result<Option<Register<'_>>, AccessFault> {
        if size < 4 || !offset.is_multiple_of(size as u64) {
            return Err(AccessFault);
        }
        let register = match offset & !7 {
            ..MTIMECMP => self.harts.chunks(2).nth(offset as usize / 8).map(Register::Msip),
            MTIME => Some(Register::Mtime),
            _ => self.harts.get((offset - MTIMECMP) as usize / 8).map(|hart| Register::Mtimecmp(hart)),
        };
        if register.is_none() {
            guest_error!("clint: no register at {offset:#x} with {} harts", self.harts.len());
        }
        Ok(register)
    }

    fn value(&self, register: Register<'_>) -> u64 {
        match register {
            Register::Msip(pair) => {
                pair.iter().rfold(0, |value, hart| value << 32 | u64::from(hart.is_set(Interrupt::MachineSoftware)))
            }
            Register::Mtimecmp(hart) => hart.mtimecmp(),
            Register::Mtime => self.timebase.mtime(),
        }
    }
}

impl Device for Clint {
    fn read(&mut self, offset: u64, size: usize) -> Result<u64, AccessFault> {
        let value = self.decode(offset, size)?.map_or(0, |register| self.value(register));
        Ok(if size == 8 { value } else { half(value, offset & 4 != 0).into() })
    }

    fn write(&mut self, offset: u64, size: usize, value: u64) -> Result<(), AccessFault> {
        let Some(register) = self.decode(offset, size)? else { return Ok(()) };
        let mut new = value;
        if size == 4 {
            new = self.value(register);
            set_half(&mut new, offset & 4 != 0, value as u32);
        }
        match register {
            Register::Msip(pair) => {
                for (hart, high) in pair.iter().zip([false, true]) {
                    hart.set(Interrupt::MachineSoftware, half(new, high) & 1 != 0);
                }
            }
            Register::Mtimecmp(hart) => hart.set_mtimecmp(new),
            Register::Mtime => {
                self.timebase.set_mtime(new);
                self.harts.iter().for_each(|hart| hart.wake());
            }
        }
        Ok(())
    }

    fn reset(&mut self) {
        self.timebase.set_mtime(0);
        for hart in &self.harts {
            hart.set(Interrupt::MachineSoftware, false);
            hart.set_mtimecmp(0);
        }
    }
}

impl Stateful for Clint {
    fn save(&mut self, _: &mut Saver) -> anyhow::Result<Value> {
        let msip: Vec<_> = self.harts.iter().map(|hart| hart.is_set(Interrupt::MachineSoftware)).collect();
        let mtimecmp: Vec<_> = self.harts.iter().map(|hart| hart.mtimecmp()).collect();
        Ok(state::record([
            ("mtime", self.timebase.mtime().into()),
            ("msip", state::encode(&msip)?),
            ("mtimecmp", state::encode(&mtimecmp)?),
        ]))
    }

    fn restore(&mut self, value: &Value, _: &Loader) -> anyhow::Result<()> {
        let (msip, mtimecmp): (Vec<bool>, Vec<u64>) = (state::get(value, "msip")?, state::get(value, "mtimecmp")?);
        ensure!([msip.len(), mtimecmp.len()] == [self.harts.len(); 2], "it is for another number of harts");
        self.timebase.set_mtime(state::get(value, "mtime")?);
        for (id, hart) in self.harts.iter().enumerate() {
            hart.set(Interrupt::MachineSoftware, msip[id]);
            hart.set_mtimecmp(mtimecmp[id]);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::devices::testing::{harts, paused_clock, seeded, traffic};

    fn clint() -> Clint {
        Clint::new(harts(3), Arc::new(Timebase::new(paused_clock())))
    }

    fn software_interrupts(clint: &Clint) -> Vec<bool> {
        clint.harts.iter().map(|hart| hart.is_set(Interrupt::MachineSoftware)).collect()
    }

    #[test]
    fn each_hart_has_its_own_msip_bit() {
        let mut clint = clint();
        for (offset, value) in [(4, 0xff), (0, 2), (8, 1), (12, 1)] {
            clint.write(offset, 4, value).unwrap();
        }
        assert_eq!(software_interrupts(&clint), [false, true, true]);
        assert_eq!([0, 4, 8, 12].map(|offset| clint.read(offset, 4).unwrap()), [0, 1, 1, 0]);
    }

    #[test]
    fn timers_are_reached_whole_or_by_halves() {
        let mut clint = clint();
        for register in [MTIMECMP + 16, MTIME] {
            clint.write(register, 8, u64::MAX).unwrap();
            clint.write(register + 4, 4, 7).unwrap();
            assert_eq!(clint.read(register, 8), Ok(0x7_ffff_ffff));
            clint.write(register, 4, 9).unwrap();
            assert_eq!((clint.read(register, 4), clint.read(register + 4, 4)), (Ok(9), Ok(7)));
            assert_eq!((clint.read(register, 2), clint.read(register + 4, 8)), (Err(AccessFault), Err(AccessFault)));
        }
        assert_eq!((clint.harts[2].mtimecmp(), clint.timebase.mtime()), (0x7_0000_0009, 0x7_0000_0009));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn reset_undoes_any_traffic(
            accesses in traffic(prop_oneof![0..24u64, MTIMECMP..MTIMECMP + 40, MTIME - 8..MTIME + 16], 4),
        ) {
            let mut clint = clint();
            accesses.iter().for_each(|access| access.apply(&mut clint));
            clint.reset();
            prop_assert_eq!(software_interrupts(&clint), [false; 3]);
            prop_assert_eq!((clint.read(MTIME, 8), clint.read(MTIMECMP, 8)), (Ok(0), Ok(0)));
        }
    }
}
