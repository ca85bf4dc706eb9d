//! One function's configuration space: a type 0 header, and then whatever its endpoint adds.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::ensure;
use serde::{Deserialize, Serialize};

use super::Pin;
use super::window::Decoder;
use crate::bus::{AccessFault, Device};
use crate::devices::registers::little_endian;
use crate::state::{self, Loader, Saver, Stateful, Value};

const COMMAND: usize = 0x04;
const STATUS: usize = 0x06;
const CACHE_LINE_SIZE: usize = 0x0c;
const HEADER_TYPE: usize = 0x0e;
const BARS: usize = 0x10;
const CAPABILITIES_POINTER: usize = 0x34;
const INTERRUPT_LINE: usize = 0x3c;
const INTERRUPT_PIN: usize = 0x3d;
/// Conventional PCI has no more, and QEMU's virtio functions on the root bus are conventional.
const CONFIG_END: usize = 0x100;

const COMMAND_IO: u16 = 1 << 0;
const COMMAND_MEMORY: u16 = 1 << 1;
const COMMAND_BUS_MASTER: u16 = 1 << 2;
const COMMAND_SERR: u16 = 1 << 8;
const COMMAND_INTX_DISABLE: u16 = 1 << 10;
const STATUS_INTERRUPT: u8 = 1 << 3;
const STATUS_CAPABILITIES: u8 = 1 << 4;

/// The values are those of a BAR's low bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BarKind {
    Io = 0x1,
    /// Prefetchable and 64 bits wide, so it takes the next register too.
    Memory = 0xc,
}

#[derive(Clone, Copy, Debug)]
pub struct Bar {
    pub index: usize,
    pub kind: BarKind,
    /// A power of two, from 16.
    pub size: u64,
}

impl Bar {
    /// Where its register is, and how long.
    fn register(self) -> (usize, usize) {
        (BARS + 4 * self.index, if self.kind == BarKind::Io { 4 } else { 8 })
    }
}

/// What never changes about a function.
#[derive(Clone, Debug, Default)]
pub struct Header {
    pub vendor: u16,
    pub device: u16,
    pub revision: u8,
    /// Class, subclass and programming interface.
    pub class: u32,
    pub subsystem_vendor: u16,
    pub subsystem: u16,
    pub bars: Vec<Bar>,
    /// Where the list of capabilities starts, or 0.
    pub capabilities: u8,
}

impl Header {
    pub const SIZE: usize = 0x40;
}

/// The device behind a function. Accesses lie wholly inside the BAR, or inside one word of the configuration space.
pub trait Endpoint: Stateful + Send {
    fn header(&self) -> Header;

    fn read(&mut self, _bar: usize, _offset: u64, _size: usize) -> u64 {
        0
    }

    fn write(&mut self, _bar: usize, _offset: u64, _size: usize, _value: u64) {}

    /// Reads the configuration space after the header. `offset` counts from the header's start.
    fn read_capability(&mut self, _offset: usize, _size: usize) -> u64 {
        0
    }

    fn write_capability(&mut self, _offset: usize, _size: usize, _value: u64) {}

    /// The guest took away the right to master the bus, as Linux does before `kexec`.
    fn stop_dma(&mut self) {}

    fn reset(&mut self) {}

    /// As [`Device::service`].
    fn service(&mut self) {}

    /// As [`Device::flush`].
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Function 00.0, with the ids of QEMU's generic host.
pub struct HostBridge;

crate::stateless!(HostBridge);

impl Endpoint for HostBridge {
    fn header(&self) -> Header {
        let header = Header { vendor: 0x1b36, device: 0x0008, class: 0x06_0000, ..Header::default() };
        Header { subsystem_vendor: 0x1af4, subsystem: 0x1100, ..header }
    }
}

#[derive(Debug, Serialize, Deserialize)]
struct State {
    header: Vec<u8>,
}

pub struct Function {
    state: State,
    power_on: [u8; Header::SIZE],
    /// The bits of the header that the guest can change.
    writable: [u8; Header::SIZE],
    pin: Option<Pin>,
    pub(super) decoders: Vec<Decoder>,
    pub(super) endpoint: Box<dyn Endpoint>,
}

impl Function {
    /// Its share of ECAM.
    pub const SIZE: u64 = 0x1000;

    /// `multifunction` tells the guest to look for other functions in the slot.
    pub fn new(endpoint: Box<dyn Endpoint>, pin: Option<Pin>, multifunction: bool) -> Self {
        let header = endpoint.header();
        let (mut power_on, mut writable) = ([0; Header::SIZE], [0; Header::SIZE]);
        let commands = COMMAND_IO | COMMAND_MEMORY | COMMAND_BUS_MASTER | COMMAND_SERR | COMMAND_INTX_DISABLE;
        let fields = [
            ((0x00, 2), header.vendor.into(), 0),
            ((0x02, 2), header.device.into(), 0),
            ((COMMAND, 2), 0, commands.into()),
            ((STATUS, 1), if header.capabilities == 0 { 0 } else { STATUS_CAPABILITIES.into() }, 0),
            ((0x08, 1), header.revision.into(), 0),
            ((0x09, 3), header.class.into(), 0),
            ((CACHE_LINE_SIZE, 1), 0, 0xff),
            ((HEADER_TYPE, 1), u64::from(multifunction) << 7, 0),
            ((0x2c, 2), header.subsystem_vendor.into(), 0),
            ((0x2e, 2), header.subsystem.into(), 0),
            ((CAPABILITIES_POINTER, 1), header.capabilities.into(), 0),
            ((INTERRUPT_LINE, 1), 0, 0xff),
            ((INTERRUPT_PIN, 1), pin.is_some().into(), 0),
        ];
        let bars = header.bars.iter().map(|bar| (bar.register(), bar.kind as u64, !(bar.size - 1)));
        for ((offset, len), value, mask) in fields.into_iter().chain(bars) {
            power_on[offset..][..len].copy_from_slice(&value.to_le_bytes()[..len]);
            writable[offset..][..len].copy_from_slice(&mask.to_le_bytes()[..len]);
        }
        let decoders = header.bars.iter().map(|&bar| Decoder { bar, base: Arc::new(Decoder::OFF.into()) }).collect();
        Self { state: State { header: power_on.to_vec() }, power_on, writable, pin, decoders, endpoint }
    }

    fn command(&self) -> u16 {
        little_endian(&self.state.header, COMMAND, 2, 0) as u16
    }

    /// Makes the windows and the interrupt line follow the header.
    fn publish(&self) {
        for Decoder { bar, base } in &self.decoders {
            let (offset, len) = bar.register();
            let address = little_endian(&self.state.header, offset, len, 0) & !(bar.size - 1);
            let enable = if bar.kind == BarKind::Io { COMMAND_IO } else { COMMAND_MEMORY };
            base.store(if self.command() & enable == 0 { Decoder::OFF } else { address }, Relaxed);
        }
        self.pin.iter().for_each(|pin| pin.set_disabled(self.command() & COMMAND_INTX_DISABLE != 0));
    }

    fn read_word(&mut self, offset: usize, size: usize) -> u64 {
        match offset {
            ..Header::SIZE => {
                let asserted = self.pin.as_ref().is_some_and(Pin::is_asserted);
                let status = &mut self.state.header[STATUS];
                *status = *status & !STATUS_INTERRUPT | if asserted { STATUS_INTERRUPT } else { 0 };
                little_endian(&self.state.header, offset, size, 0)
            }
            Header::SIZE..CONFIG_END => self.endpoint.read_capability(offset, size),
            _ => u64::MAX,
        }
    }

    fn write_word(&mut self, offset: usize, size: usize, value: u64) {
        match offset {
            ..Header::SIZE => {
                let before = self.command();
                for (at, byte) in (offset..offset + size).zip(value.to_le_bytes()) {
                    self.state.header[at] = self.state.header[at] & !self.writable[at] | byte & self.writable[at];
                }
                if before & !self.command() & COMMAND_BUS_MASTER != 0 {
                    self.endpoint.stop_dma();
                }
                self.publish();
            }
            Header::SIZE..CONFIG_END => self.endpoint.write_capability(offset, size, value),
            _ => {}
        }
    }
}

/// Cuts an access where it crosses words. Each piece is its offset, size, position in the value and mask.
fn words(offset: u64, size: usize) -> impl Iterator<Item = (usize, usize, usize, u64)> {
    let (start, end) = (offset as usize, offset as usize + size);
    (start..end).filter(move |&at| at == start || at % 4 == 0).map(move |at| {
        let len = (4 - at % 4).min(end - at);
        (at, len, 8 * (at - start), (1 << (8 * len)) - 1)
    })
}

impl Device for Function {
    fn read(&mut self, offset: u64, size: usize) -> Result<u64, AccessFault> {
        Ok(words(offset, size).map(|(at, len, shift, mask)| (self.read_word(at, len) & mask) << shift).sum())
    }

    fn write(&mut self, offset: u64, size: usize, value: u64) -> Result<(), AccessFault> {
        words(offset, size).for_each(|(at, len, shift, mask)| self.write_word(at, len, value >> shift & mask));
        Ok(())
    }

    fn reset(&mut self) {
        self.state = State { header: self.power_on.to_vec() };
        self.endpoint.reset();
        self.publish();
    }

    fn service(&mut self) {
        self.endpoint.service();
    }

    fn flush(&mut self) -> io::Result<()> {
        self.endpoint.flush()
    }
}

impl Stateful for Function {
    fn save(&mut self, saver: &mut Saver) -> anyhow::Result<Value> {
        Ok(state::record([("config", state::encode(&self.state)?), ("endpoint", self.endpoint.save(saver)?)]))
    }

    fn restore(&mut self, value: &Value, loader: &Loader) -> anyhow::Result<()> {
        let state: State = state::get(value, "config")?;
        ensure!(
            state.header.len() == Header::SIZE && state.header[..COMMAND] == self.power_on[..COMMAND],
            "it is another type of PCI device"
        );
        self.state = state;
        self.endpoint.restore(state::field(value, "endpoint")?, loader)?;
        self.publish();
        Ok(())
    }
}
