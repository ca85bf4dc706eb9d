//! The goldfish real-time clock: nanoseconds since 1970, and one alarm.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::registers::{half, set_half};
use crate::bus::{AccessFault, Device, IrqLine};
use crate::guest_error;
use crate::host::Waker;
use crate::host::clock::Clock;
use crate::host::timer::Timer;
use crate::state::{self, Loader, Saver, Stateful, Value};

const TIME_LOW: u64 = 0x00;
const TIME_HIGH: u64 = 0x04;
const ALARM_LOW: u64 = 0x08;
const ALARM_HIGH: u64 = 0x0c;
const IRQ_ENABLED: u64 = 0x10;
const CLEAR_ALARM: u64 = 0x14;
const ALARM_STATUS: u64 = 0x18;
const CLEAR_INTERRUPT: u64 = 0x1c;

#[derive(Debug, Default, Serialize, Deserialize)]
struct State {
    /// How far the guest has set the time from the machine's calendar. It outlasts a reset.
    offset: u64,
    /// Latched by a read of `TIME_LOW`.
    time_high: u32,
    alarm: u64,
    alarm_running: bool,
    irq_enabled: bool,
    irq_pending: bool,
}

pub struct Rtc {
    state: State,
    clock: Arc<Clock>,
    timer: Timer,
    irq: IrqLine,
}

impl Rtc {
    pub const SIZE: u64 = 0x1000;

    /// `waker` is called when the alarm is due.
    pub fn new(clock: Arc<Clock>, irq: IrqLine, waker: Waker) -> Self {
        Self { state: State::default(), timer: Timer::new(clock.clone(), waker), clock, irq }
    }

    fn time(&self) -> u64 {
        self.clock.calendar_nanos().wrapping_add(self.state.offset)
    }

    fn drive_irq(&self) {
        self.irq.set(self.state.irq_enabled && self.state.irq_pending);
    }
}

impl Device for Rtc {
    fn read(&mut self, offset: u64, size: usize) -> Result<u64, AccessFault> {
        let value = match offset {
            _ if size != 4 => return Err(AccessFault),
            TIME_LOW => {
                let time = self.time();
                self.state.time_high = half(time, true);
                half(time, false)
            }
            TIME_HIGH => self.state.time_high,
            ALARM_LOW | ALARM_HIGH => half(self.state.alarm, offset == ALARM_HIGH),
            IRQ_ENABLED => self.state.irq_enabled.into(),
            ALARM_STATUS => self.state.alarm_running.into(),
            _ => {
                guest_error!("rtc: no readable register at {offset:#x}");
                0
            }
        };
        Ok(value.into())
    }

    fn write(&mut self, offset: u64, size: usize, value: u64) -> Result<(), AccessFault> {
        match offset {
            _ if size != 4 => return Err(AccessFault),
            TIME_LOW | TIME_HIGH => {
                let old = self.time();
                let mut new = old;
                set_half(&mut new, offset == TIME_HIGH, value as u32);
                self.state.offset = self.state.offset.wrapping_add(new.wrapping_sub(old));
                self.service();
            }
            ALARM_HIGH => set_half(&mut self.state.alarm, true, value as u32),
            ALARM_LOW => {
                set_half(&mut self.state.alarm, false, value as u32);
                self.state.alarm_running = true;
                self.service();
            }
            IRQ_ENABLED => {
                self.state.irq_enabled = value & 1 != 0;
                self.drive_irq();
            }
            CLEAR_ALARM => {
                self.state.alarm_running = false;
                self.timer.cancel();
            }
            CLEAR_INTERRUPT => {
                self.state.irq_pending = false;
                self.drive_irq();
            }
            _ => guest_error!("rtc: no writable register at {offset:#x}"),
        }
        Ok(())
    }

    fn reset(&mut self) {
        self.state = State { offset: self.state.offset, ..State::default() };
        self.timer.cancel();
        self.drive_irq();
    }

    fn service(&mut self) {
        match self.state.alarm.saturating_sub(self.time()) {
            _ if !self.state.alarm_running => {}
            0 => {
                (self.state.alarm_running, self.state.irq_pending) = (false, true);
                self.drive_irq();
            }
            remaining => self.timer.set(self.clock.nanos().saturating_add(remaining)),
        }
    }
}

impl Stateful for Rtc {
    fn save(&mut self, _: &mut Saver) -> anyhow::Result<Value> {
        state::encode(&self.state)
    }

    fn restore(&mut self, value: &Value, _: &Loader) -> anyhow::Result<()> {
        self.state = state::decode(value)?;
        match self.state.alarm.saturating_sub(self.time()) {
            remaining if self.state.alarm_running => self.timer.set(self.clock.nanos().saturating_add(remaining)),
            _ => self.timer.cancel(),
        }
        self.drive_irq();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::devices::testing::{Probe, paused_clock, seeded, traffic, waker};

    fn set(rtc: &mut Rtc, low: u64, value: u64) {
        rtc.write(low + 4, 4, value >> 32).unwrap();
        rtc.write(low, 4, value & 0xffff_ffff).unwrap();
    }

    fn time(rtc: &mut Rtc) -> u64 {
        rtc.read(TIME_LOW, 4).unwrap() | rtc.read(TIME_HIGH, 4).unwrap() << 32
    }

    #[test]
    fn the_time_can_be_set_and_outlasts_a_reset() {
        let clock = paused_clock();
        let mut rtc = Rtc::new(clock.clone(), Probe::default().line(), waker().0);
        assert_eq!(time(&mut rtc), clock.calendar_nanos());
        set(&mut rtc, TIME_LOW, 0x1234_5678_9abc);
        rtc.reset();
        assert_eq!(rtc.read(TIME_HIGH, 4), Ok(0), "the high half is latched by the low");
        assert_eq!(time(&mut rtc), 0x1234_5678_9abc);
    }

    #[test]
    fn the_alarm_interrupts_when_it_is_due() {
        let (clock, irq, (waker, wakes)) = (paused_clock(), Probe::default(), waker());
        let mut rtc = Rtc::new(clock.clone(), irq.line(), waker);
        rtc.write(IRQ_ENABLED, 4, 1).unwrap();
        set(&mut rtc, ALARM_LOW, clock.calendar_nanos() + 1_000_000);
        rtc.service();
        assert!(!irq.is_high() && rtc.read(ALARM_STATUS, 4) == Ok(1));
        clock.resume();
        wakes.recv().unwrap();
        rtc.service();
        assert!(irq.is_high() && rtc.read(ALARM_STATUS, 4) == Ok(0));
        rtc.write(CLEAR_INTERRUPT, 4, 1).unwrap();
        assert!(!irq.is_high());

        set(&mut rtc, ALARM_LOW, u64::MAX);
        rtc.write(CLEAR_ALARM, 4, 1).unwrap();
        assert!(!irq.is_high() && rtc.read(ALARM_STATUS, 4) == Ok(0));
        set(&mut rtc, ALARM_LOW, 5);
        assert!(irq.is_high(), "an alarm in the past is due at once");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn reset_undoes_any_traffic(accesses in traffic((0..10u64).prop_map(|word| 4 * word), 4)) {
            let irq = Probe::default();
            let mut rtc = Rtc::new(Arc::default(), irq.line(), waker().0);
            accesses.iter().for_each(|access| access.apply(&mut rtc));
            rtc.reset();
            prop_assert!(!irq.is_high() && rtc.read(ALARM_STATUS, 4) == Ok(0));
        }
    }
}
