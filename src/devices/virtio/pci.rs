//! The PCI transport (section 4.1), with the ids and layout of QEMU's. There is no MSI-X: the board could not take it.

use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use virtio_bindings::virtio_ids::*;

use super::VirtioDevice;
use super::transport::Transport;
use crate::bus::{IrqLine, PAGE_SIZE, PhysAddr, Ram};
use crate::devices::pci::{Bar, BarKind, Endpoint, Header};
use crate::devices::registers::{half, little_endian, overwrite, set_half};
use crate::guest_error;
use crate::state::{self, Loader, Saver, Stateful, Value};

const VENDOR: u16 = 0x1af4;
const LEGACY_BAR: usize = 0;
const MODERN_BAR: usize = 4;
const NO_VECTOR: u64 = 0xffff;

/// The legacy registers (section 4.1.4.10).
const HOST_FEATURES: u64 = 0;
const GUEST_FEATURES: u64 = 4;
const QUEUE_PFN: u64 = 8;
const QUEUE_NUM: u64 = 12;
const QUEUE_SEL: u64 = 14;
const QUEUE_NOTIFY: u64 = 16;
const STATUS: u64 = 18;
const LEGACY_ISR: u64 = 19;
const LEGACY_CONFIG: u64 = 20;

/// The pages of the modern BAR.
const COMMON: u64 = 0;
const ISR: u64 = 1;
const DEVICE: u64 = 2;
const NOTIFY: u64 = 3;
const NOTIFY_OFF_MULTIPLIER: u32 = 4;

/// The fields of `virtio_pci_common_cfg`.
const DEVICE_FEATURE_SELECT: u64 = 0;
const DEVICE_FEATURE: u64 = 4;
const DRIVER_FEATURE_SELECT: u64 = 8;
const DRIVER_FEATURE: u64 = 12;
const CONFIG_MSIX_VECTOR: u64 = 16;
const NUM_QUEUES: u64 = 18;
const DEVICE_STATUS: u64 = 20;
const QUEUE_SELECT: u64 = 22;
const QUEUE_SIZE: u64 = 24;
const QUEUE_MSIX_VECTOR: u64 = 26;
const QUEUE_ENABLE: u64 = 28;
const QUEUE_NOTIFY_OFF: u64 = 30;
const QUEUE_DESC: u64 = 32;
const QUEUE_DRIVER: u64 = 40;
const QUEUE_DEVICE: u64 = 48;

/// `virtio_pci_cfg_cap`, which reaches the BARs through the configuration space, and its writable part.
const ACCESS_CAPABILITY: usize = 0x84;
const ACCESS_FIELDS: usize = ACCESS_CAPABILITY + 4;
const ACCESS_DATA: usize = ACCESS_CAPABILITY + 16;

/// The interfaces that a function has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum PciMode {
    #[default]
    Transitional,
    Legacy,
    Modern,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Registers {
    device_feature_select: u32,
    driver_feature_select: u32,
    queue_select: u16,
    /// The `bar`, `offset`, `length` and `pci_cfg_data` of the access capability.
    access: [u8; 16],
}

pub struct VirtioPci {
    mode: PciMode,
    registers: Registers,
    transport: Transport,
}

impl VirtioPci {
    pub fn new(mode: PciMode, device: Box<dyn VirtioDevice>, ram: Arc<Ram>, irq: IrqLine) -> Self {
        Self { mode, registers: Registers::default(), transport: Transport::new(device, ram, irq) }
    }

    fn set_status(&mut self, status: u8) {
        if status == 0 {
            self.registers = Registers { access: self.registers.access, ..Registers::default() };
        }
        self.transport.set_status(status);
    }

    /// Reading the status acknowledges the interrupt.
    fn take_isr(&mut self) -> u64 {
        let causes = self.transport.state.interrupt_status;
        if causes != 0 {
            self.transport.acknowledge(causes);
        }
        causes.into()
    }

    fn read_legacy(&mut self, offset: u64, size: usize) -> u64 {
        let state = &self.transport.state;
        let ring = state.rings.get(usize::from(self.registers.queue_select));
        match offset {
            HOST_FEATURES => self.transport.offered_features(true),
            GUEST_FEATURES => state.features,
            QUEUE_PFN => ring.map_or(0, |ring| ring.descriptors.0 / PAGE_SIZE),
            QUEUE_NUM => ring.map_or(0, |ring| ring.size().into()),
            QUEUE_SEL => self.registers.queue_select.into(),
            STATUS => state.status.into(),
            LEGACY_ISR => self.take_isr(),
            LEGACY_CONFIG.. => self.transport.read_config((offset - LEGACY_CONFIG) as usize, size),
            _ => u64::MAX,
        }
    }

    fn write_legacy(&mut self, offset: u64, size: usize, value: u64) {
        let ring = self.transport.state.rings.get_mut(usize::from(self.registers.queue_select));
        match (offset, ring) {
            (QUEUE_NOTIFY, _) => self.transport.notify(usize::from(value as u16)),
            (GUEST_FEATURES, _) => self.transport.set_features(value, true),
            (QUEUE_PFN, Some(ring)) if value as u32 == 0 => *ring = Default::default(),
            (QUEUE_PFN, Some(ring)) => {
                (ring.descriptors, ring.ready) = (PhysAddr(u64::from(value as u32) * PAGE_SIZE), true);
                ring.lay_out_legacy(PAGE_SIZE as u32);
            }
            (QUEUE_SEL, _) => self.registers.queue_select = value as u16,
            (STATUS, _) => self.set_status(value as u8),
            (LEGACY_CONFIG.., _) => self.transport.write_config((offset - LEGACY_CONFIG) as usize, size, value),
            _ => guest_error!("virtio-pci: legacy register {offset:#x} is read-only, or no queue is selected"),
        }
    }

    fn read_common(&self, offset: u64) -> u64 {
        let (registers, state) = (&self.registers, &self.transport.state);
        let word = |features, select| if select < 2 { half(features, select == 1).into() } else { 0 };
        match (offset, state.rings.get(usize::from(registers.queue_select))) {
            (DEVICE_FEATURE_SELECT, _) => registers.device_feature_select.into(),
            (DEVICE_FEATURE, _) => word(self.transport.offered_features(false), registers.device_feature_select),
            (DRIVER_FEATURE_SELECT, _) => registers.driver_feature_select.into(),
            (DRIVER_FEATURE, _) => word(state.features, registers.driver_feature_select),
            (CONFIG_MSIX_VECTOR | QUEUE_MSIX_VECTOR, _) => NO_VECTOR,
            (NUM_QUEUES, _) => state.rings.len() as u64,
            (DEVICE_STATUS, _) => state.status.into(),
            (QUEUE_SELECT | QUEUE_NOTIFY_OFF, _) => registers.queue_select.into(),
            (QUEUE_SIZE, Some(ring)) => ring.size().into(),
            (QUEUE_ENABLE, Some(ring)) => ring.ready.into(),
            (QUEUE_DESC..QUEUE_DRIVER, Some(ring)) => ring.descriptors.0 >> (8 * (offset % 8)),
            (QUEUE_DRIVER..QUEUE_DEVICE, Some(ring)) => ring.avail.0 >> (8 * (offset % 8)),
            (QUEUE_DEVICE..56, Some(ring)) => ring.used.0 >> (8 * (offset % 8)),
            _ => 0,
        }
    }

    fn write_common(&mut self, offset: u64, size: usize, value: u64) {
        let (registers, transport) = (&mut self.registers, &mut self.transport);
        let set_address = |address: &mut PhysAddr| {
            let mut bytes = address.0.to_le_bytes();
            overwrite(&mut bytes, offset as usize % 8, size, value);
            address.0 = u64::from_le_bytes(bytes);
        };
        match (offset, transport.state.rings.get_mut(usize::from(registers.queue_select))) {
            (DEVICE_FEATURE_SELECT, _) => registers.device_feature_select = value as u32,
            (DRIVER_FEATURE_SELECT, _) => registers.driver_feature_select = value as u32,
            (DRIVER_FEATURE, _) => {
                if let word @ (0 | 1) = registers.driver_feature_select {
                    let mut features = transport.state.features;
                    set_half(&mut features, word == 1, value as u32);
                    transport.set_features(features, false);
                }
            }
            (CONFIG_MSIX_VECTOR | QUEUE_MSIX_VECTOR, _) => {}
            (DEVICE_STATUS, _) => self.set_status(value as u8),
            (QUEUE_SELECT, _) => registers.queue_select = value as u16,
            (QUEUE_SIZE, Some(ring)) => ring.set_size((value as u16).into()),
            (QUEUE_ENABLE, Some(ring)) => ring.ready = value as u16 != 0,
            (QUEUE_DESC..QUEUE_DRIVER, Some(ring)) => set_address(&mut ring.descriptors),
            (QUEUE_DRIVER..QUEUE_DEVICE, Some(ring)) => set_address(&mut ring.avail),
            (QUEUE_DEVICE..56, Some(ring)) => set_address(&mut ring.used),
            _ => guest_error!("virtio-pci: common register {offset:#x} is read-only, or no queue is selected"),
        }
    }

    /// The configuration space after the header. The list runs backwards through it.
    fn capabilities(&self) -> Vec<u8> {
        let head = |next: u32, len: u32, cfg_type: u32| 0x09 | next << 8 | len << 16 | cfg_type << 24;
        let at = |head, page: u64| [head, MODERN_BAR as u32, (page * PAGE_SIZE) as u32, PAGE_SIZE as u32];
        let structures = [
            at(head(0, 16, 1), COMMON),
            at(head(0x40, 16, 3), ISR),
            at(head(0x50, 16, 4), DEVICE),
            at(head(0x60, 20, 2), NOTIFY),
        ];
        let words = structures.into_iter().flatten().chain([NOTIFY_OFF_MULTIPLIER, head(0x70, 20, 5)]);
        words.flat_map(u32::to_le_bytes).chain(self.registers.access).collect()
    }

    /// The BAR, offset and size that the access capability points at, if they are valid and `at` is in its data.
    fn access_target(&self, at: usize) -> Option<(usize, u64, usize)> {
        let field = |offset, size| little_endian(&self.registers.access, offset, size, 0);
        let (index, offset, size) = (field(0, 1) as usize, field(4, 4), field(8, 4));
        let bar = self.header().bars.into_iter().find(|bar| bar.index == index)?;
        let valid = (ACCESS_DATA..ACCESS_DATA + 4).contains(&at) && matches!(size, 1 | 2 | 4);
        (valid && offset + size <= bar.size).then_some((index, offset, size as usize))
    }
}

impl Endpoint for VirtioPci {
    fn header(&self) -> Header {
        let id = self.transport.device.id();
        let (transitional_id, class) = match id {
            VIRTIO_ID_NET => (Some(0x1000), 0x02_0000),
            VIRTIO_ID_BLOCK => (Some(0x1001), 0x01_0000),
            VIRTIO_ID_CONSOLE => (Some(0x1003), 0x07_8000),
            VIRTIO_ID_RNG => (Some(0x1005), 0x00_ff00),
            VIRTIO_ID_9P => (Some(0x1009), 0x00_0200),
            _ => (None, 0x00_ff00),
        };
        let mut header = Header { vendor: VENDOR, subsystem_vendor: VENDOR, class, ..Header::default() };
        if let Some(device) = transitional_id.filter(|_| self.mode != PciMode::Modern) {
            (header.device, header.subsystem) = (device, id as u16);
            // QEMU leaves room for the two MSI-X registers.
            let size = (LEGACY_CONFIG + 4 + self.transport.device.config().len() as u64).next_power_of_two();
            header.bars.push(Bar { index: LEGACY_BAR, kind: BarKind::Io, size });
        } else {
            (header.device, header.subsystem, header.revision) = (0x1040 + id as u16, 0x1100, 1);
        }
        if self.mode != PciMode::Legacy {
            header.capabilities = ACCESS_CAPABILITY as u8;
            header.bars.push(Bar { index: MODERN_BAR, kind: BarKind::Memory, size: 4 * PAGE_SIZE });
        }
        header
    }

    fn read(&mut self, bar: usize, offset: u64, size: usize) -> u64 {
        match (bar, offset / PAGE_SIZE) {
            (LEGACY_BAR, _) => self.read_legacy(offset, size),
            (_, COMMON) => self.read_common(offset),
            (_, ISR) => self.take_isr(),
            (_, DEVICE) => self.transport.read_config((offset % PAGE_SIZE) as usize, size),
            _ => 0,
        }
    }

    fn write(&mut self, bar: usize, offset: u64, size: usize, value: u64) {
        let in_page = (offset % PAGE_SIZE) as usize;
        match (bar, offset / PAGE_SIZE) {
            (LEGACY_BAR, _) => self.write_legacy(offset, size, value),
            (_, COMMON) => self.write_common(offset, size, value),
            (_, DEVICE) => self.transport.write_config(in_page, size, value),
            (_, NOTIFY) => self.transport.notify(in_page / NOTIFY_OFF_MULTIPLIER as usize),
            _ => {}
        }
    }

    fn read_capability(&mut self, at: usize, size: usize) -> u64 {
        if self.mode == PciMode::Legacy {
            return 0;
        }
        if let Some((bar, offset, len)) = self.access_target(at) {
            let value = self.read(bar, offset, len);
            overwrite(&mut self.registers.access, ACCESS_DATA - ACCESS_FIELDS, len, value);
        }
        little_endian(&self.capabilities(), at - Header::SIZE, size, 0)
    }

    fn write_capability(&mut self, at: usize, size: usize, value: u64) {
        if self.mode == PciMode::Legacy || at < ACCESS_FIELDS {
            return;
        }
        overwrite(&mut self.registers.access, at - ACCESS_FIELDS, size, value);
        if let Some((bar, offset, len)) = self.access_target(at) {
            self.write(bar, offset, len, little_endian(&self.registers.access, ACCESS_DATA - ACCESS_FIELDS, len, 0));
        }
    }

    fn stop_dma(&mut self) {
        self.transport.stop();
    }

    fn reset(&mut self) {
        self.registers = Registers::default();
        self.transport.reset();
    }

    fn service(&mut self) {
        self.transport.service();
    }

    fn flush(&mut self) -> io::Result<()> {
        self.transport.device.flush()
    }
}

impl Stateful for VirtioPci {
    fn save(&mut self, saver: &mut Saver) -> anyhow::Result<Value> {
        Ok(state::record([("registers", state::encode(&self.registers)?), ("transport", self.transport.save(saver)?)]))
    }

    fn restore(&mut self, value: &Value, loader: &Loader) -> anyhow::Result<()> {
        self.registers = state::get(value, "registers")?;
        self.transport.restore(state::field(value, "transport")?, loader)
    }
}
