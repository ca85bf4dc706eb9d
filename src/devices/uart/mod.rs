//! The 16550A UART, on a line with no baud rate.
//!
//! A written byte goes straight to the back end, and the transmitter is busy only while that lacks room. The host's
//! input is never overrun or discarded: clearing the FIFO is as if its bytes had been still on the wire.
//!
//! The interrupt line is driven again at each new event and at no other time, as the PLIC's pending rule needs.

mod pacing;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use anyhow::ensure;
use pacing::Pacing;
use serde::{Deserialize, Serialize};

use crate::bus::{AccessFault, Device, IrqLine};
use crate::chardev::{CharBackend, Input};
use crate::host::Waker;
use crate::host::clock::Clock;
use crate::host::timer::Timer;
use crate::state::{self, Loader, Saver, Stateful, Value};

const FIFO_SIZE: usize = 16;

/// RBR when read and THR when written.
const DATA: u64 = 0;
const IER: u64 = 1;
/// FCR when written.
const IIR: u64 = 2;
const LCR: u64 = 3;
const MCR: u64 = 4;
const LSR: u64 = 5;
const MSR: u64 = 6;
const SCR: u64 = 7;

const IER_RECEIVED: u8 = 0x01;
const IER_THR_EMPTY: u8 = 0x02;
const IER_LINE_STATUS: u8 = 0x04;
const IER_MODEM_STATUS: u8 = 0x08;

const IIR_MODEM_STATUS: u8 = 0x00;
const IIR_NONE: u8 = 0x01;
const IIR_THR_EMPTY: u8 = 0x02;
const IIR_RECEIVED: u8 = 0x04;
const IIR_LINE_STATUS: u8 = 0x06;
const IIR_TIMEOUT: u8 = 0x0c;
const IIR_FIFOS_ENABLED: u8 = 0xc0;

const FCR_ENABLE: u8 = 0x01;
const FCR_CLEAR_RECEIVER: u8 = 0x02;
const FCR_CLEAR_TRANSMITTER: u8 = 0x04;

const LCR_DLAB: u8 = 0x80;

const MCR_OUT2: u8 = 0x08;
const MCR_LOOPBACK: u8 = 0x10;

const LSR_DATA_READY: u8 = 0x01;
const LSR_OVERRUN: u8 = 0x02;
const LSR_BREAK: u8 = 0x10;
/// THRE and TEMT.
const LSR_TRANSMITTER_EMPTY: u8 = 0x60;

const MSR_RING: u8 = 0x40;
/// DCD, DSR and CTS.
const MSR_CONNECTED: u8 = 0xb0;

#[derive(Debug, Default, Serialize, Deserialize)]
struct State {
    divisor: [u8; 2],
    ier: u8,
    fcr: u8,
    lcr: u8,
    mcr: u8,
    scr: u8,
    /// The low half of MSR.
    modem_changes: u8,
    overrun: bool,
    transmitter_busy: bool,
    /// The transmitter has become empty, and IIR has yet to say so.
    thr_emptied: bool,
    /// The receiver's FIFO, and the one that stands in for it in loopback mode.
    from_host: VecDeque<Input>,
    looped_back: VecDeque<Input>,
    pacing: Pacing,
}

impl State {
    fn new() -> Self {
        Self { divisor: [12, 0], mcr: MCR_OUT2, ..Self::default() }
    }

    fn loopback(&self) -> bool {
        self.mcr & MCR_LOOPBACK != 0
    }

    fn fifos_enabled(&self) -> bool {
        self.fcr & FCR_ENABLE != 0
    }

    /// The bytes that the guest can read now.
    fn receiver(&mut self) -> Option<&mut VecDeque<Input>> {
        match self.loopback() {
            true => Some(&mut self.looped_back),
            false => (!self.pacing.is_paused()).then_some(&mut self.from_host),
        }
    }

    fn lsr(&mut self) -> u8 {
        let received = match self.receiver().and_then(|fifo| fifo.front()) {
            Some(Input::Break) => LSR_DATA_READY | LSR_BREAK,
            Some(Input::Byte(_)) => LSR_DATA_READY,
            None => 0,
        };
        received | flag(self.overrun, LSR_OVERRUN) | flag(!self.transmitter_busy, LSR_TRANSMITTER_EMPTY)
    }

    /// The high half of MSR. Loopback wires OUT2 to DCD, OUT1 to RI, DTR to DSR and RTS to CTS.
    fn modem_inputs(&self) -> u8 {
        let mcr = self.mcr;
        if self.loopback() { (mcr & 0x0c) << 4 | (mcr & 0x01) << 5 | (mcr & 0x02) << 3 } else { MSR_CONNECTED }
    }

    /// The most urgent enabled interrupt, as IIR names it.
    fn cause(&mut self) -> u8 {
        let (ier, lsr) = (self.ier, self.lsr());
        if ier & IER_LINE_STATUS != 0 && lsr & (LSR_OVERRUN | LSR_BREAK) != 0 {
            IIR_LINE_STATUS
        } else if ier & IER_RECEIVED != 0 && lsr & LSR_DATA_READY != 0 {
            // Four characters' time is no time here, so a FIFO below its trigger level times out at once.
            let trigger = if self.fifos_enabled() { [1, 4, 8, 14][usize::from(self.fcr >> 6)] } else { 1 };
            if self.receiver().is_some_and(|fifo| fifo.len() < trigger) { IIR_TIMEOUT } else { IIR_RECEIVED }
        } else if ier & IER_THR_EMPTY != 0 && self.thr_emptied {
            IIR_THR_EMPTY
        } else if ier & IER_MODEM_STATUS != 0 && self.modem_changes != 0 {
            IIR_MODEM_STATUS
        } else {
            IIR_NONE
        }
    }

    fn loop_back(&mut self, byte: u8) {
        if !self.fifos_enabled() {
            self.overrun |= self.looped_back.pop_front().is_some();
        }
        if self.looped_back.len() < FIFO_SIZE {
            self.looped_back.push_back(Input::Byte(byte));
        } else {
            self.overrun = true;
        }
    }

    fn write_ier(&mut self, value: u8) {
        if (self.ier ^ value) & IER_THR_EMPTY != 0 {
            self.thr_emptied = !self.transmitter_busy;
        }
        self.ier = value & 0x0f;
    }

    fn write_fcr(&mut self, value: u8) {
        let toggled = (self.fcr ^ value) & FCR_ENABLE != 0;
        if toggled || value & FCR_CLEAR_RECEIVER != 0 {
            self.looped_back.clear();
        }
        if toggled || value & FCR_CLEAR_TRANSMITTER != 0 {
            self.thr_emptied = !self.transmitter_busy;
        }
        self.fcr = value;
    }

    fn write_mcr(&mut self, value: u8) {
        let before = self.modem_inputs();
        self.mcr = value & 0x1f;
        let after = self.modem_inputs();
        // RI counts only when it falls.
        self.modem_changes |= ((before ^ after) & !(after & MSR_RING)) >> 4;
    }
}

fn flag(condition: bool, bits: u8) -> u8 {
    if condition { bits } else { 0 }
}

pub struct Uart {
    state: State,
    backend: Box<dyn CharBackend>,
    irq: IrqLine,
    /// The level last driven.
    irq_high: bool,
    clock: Arc<Clock>,
    timer: Timer,
}

impl Uart {
    pub const SIZE: u64 = 0x100;

    /// Connects the back end. `waker` is called for its input and room, and at the end of a pause in the input.
    pub fn new(mut backend: Box<dyn CharBackend>, clock: Arc<Clock>, irq: IrqLine, waker: Waker) -> Self {
        backend.connect(waker.clone());
        Self { state: State::new(), backend, irq, irq_high: false, timer: Timer::new(clock.clone(), waker), clock }
    }

    /// Writes to the console whatever the registers say, for firmware that runs on the host.
    pub fn put(&mut self, bytes: &[u8]) {
        self.backend.write(bytes);
    }

    /// Reads from the console whatever the registers say, for firmware that runs on the host.
    pub fn take(&mut self) -> Option<u8> {
        self.refill();
        let input = self.state.from_host.pop_front()?;
        self.refill();
        self.drive_irq(false);
        Some(data_of(input))
    }

    pub fn enables_interrupts(&self) -> bool {
        self.state.ier != 0
    }

    fn refill(&mut self) {
        let room = FIFO_SIZE - self.state.from_host.len();
        self.state.from_host.extend(std::iter::from_fn(|| self.backend.read()).take(room));
    }

    fn drive_irq(&mut self, event: bool) {
        let level = self.state.ier != 0 && self.state.cause() != IIR_NONE;
        if level != self.irq_high || level && event {
            self.irq_high = level;
            self.irq.set(level);
        }
    }

    fn receive(&mut self) -> u8 {
        let Some(input) = self.state.receiver().and_then(VecDeque::pop_front) else { return 0 };
        self.refill();
        let state = &mut self.state;
        // A guest that polls sets its own pace.
        if state.from_host.is_empty() || state.ier & IER_RECEIVED == 0 || state.loopback() {
            state.pacing = Pacing::default();
        } else if let Some(end) = state.pacing.count(|| self.clock.nanos()) {
            self.timer.set(end);
        }
        self.drive_irq(true);
        data_of(input)
    }

    fn transmit(&mut self, byte: u8) {
        if self.state.loopback() {
            self.state.loop_back(byte);
        } else {
            self.state.transmitter_busy = !self.backend.write(&[byte]);
        }
        self.state.thr_emptied = !self.state.transmitter_busy;
    }
}

fn data_of(input: Input) -> u8 {
    match input {
        Input::Byte(byte) => byte,
        Input::Break => 0,
    }
}

/// An access of any size reaches the one register at its address.
impl Device for Uart {
    fn read(&mut self, offset: u64, _size: usize) -> Result<u64, AccessFault> {
        let state = &mut self.state;
        let value = match offset {
            DATA | IER if state.lcr & LCR_DLAB != 0 => state.divisor[offset as usize],
            DATA => return Ok(self.receive().into()),
            IER => state.ier,
            IIR => {
                let cause = state.cause();
                state.thr_emptied &= cause != IIR_THR_EMPTY;
                cause | flag(state.fifos_enabled(), IIR_FIFOS_ENABLED)
            }
            LCR => state.lcr,
            MCR => state.mcr,
            LSR => {
                let lsr = state.lsr();
                if lsr & (LSR_BREAK | LSR_OVERRUN) == 0 {
                    return Ok(lsr.into());
                }
                state.overrun = false;
                if let Some(next) = state.receiver().and_then(VecDeque::front_mut) {
                    *next = Input::Byte(data_of(*next));
                }
                lsr
            }
            MSR => state.modem_inputs() | std::mem::take(&mut state.modem_changes),
            SCR => state.scr,
            _ => return Err(AccessFault),
        };
        // A line status that has just been cleared uncovers the data behind it.
        self.drive_irq(offset == LSR);
        Ok(value.into())
    }

    fn write(&mut self, offset: u64, _size: usize, value: u64) -> Result<(), AccessFault> {
        let (state, value) = (&mut self.state, value as u8);
        let mut event = false;
        match offset {
            DATA | IER if state.lcr & LCR_DLAB != 0 => state.divisor[offset as usize] = value,
            DATA => {
                self.transmit(value);
                event = true;
            }
            IER => {
                event = value & !state.ier != 0;
                state.write_ier(value);
            }
            IIR => state.write_fcr(value),
            LCR => state.lcr = value,
            MCR => state.write_mcr(value),
            LSR | MSR => {}
            SCR => state.scr = value,
            _ => return Err(AccessFault),
        }
        self.drive_irq(event);
        Ok(())
    }

    fn reset(&mut self) {
        self.state = State { from_host: std::mem::take(&mut self.state.from_host), ..State::new() };
        self.drive_irq(false);
    }

    fn service(&mut self) {
        self.refill();
        self.state.pacing.resume(self.clock.nanos());
        if self.state.transmitter_busy && self.backend.has_room() {
            (self.state.transmitter_busy, self.state.thr_emptied) = (false, true);
        }
        self.drive_irq(true);
    }

    fn flush(&mut self) -> io::Result<()> {
        self.backend.flush()
    }
}

impl Stateful for Uart {
    fn save(&mut self, _: &mut Saver) -> anyhow::Result<Value> {
        state::encode(&self.state)
    }

    fn restore(&mut self, value: &Value, _: &Loader) -> anyhow::Result<()> {
        let state: State = state::decode(value)?;
        ensure!(state.from_host.len().max(state.looped_back.len()) <= FIFO_SIZE, "a FIFO is too full");
        ensure!(state.pacing.is_valid(), "its burst of input is too long");
        self.state = state;
        match self.state.pacing.pause_end() {
            Some(end) => self.timer.set(end),
            None => self.timer.cancel(),
        }
        self.drive_irq(false);
        Ok(())
    }
}
