//! The MMIO transport (section 4.2): one slot's registers, legacy or modern.

use std::io;
use std::sync::Arc;

use anyhow::ensure;
use serde::{Deserialize, Serialize};
use virtio_bindings::virtio_mmio::*;

use super::transport::Transport;
use super::{MAX_QUEUE_SIZE, VirtioDevice};
use crate::bus::{AccessFault, Device, IrqLine, PAGE_SIZE, PhysAddr, Ram};
use crate::devices::registers::{half, set_half};
use crate::guest_error;
use crate::state::{self, Loader, Saver, Stateful, Value};

const MAGIC: u32 = u32::from_le_bytes(*b"virt");
/// xv6 accepts no other.
const VENDOR: u32 = u32::from_le_bytes(*b"QEMU");

/// The value of the `Version` register.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum MmioVersion {
    #[default]
    Legacy = 1,
    Modern = 2,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Registers {
    device_features_sel: u32,
    driver_features_sel: u32,
    queue_sel: usize,
    /// Until the driver gives a page size, `QueuePFN` counts bytes.
    guest_page_shift: u32,
    /// Each queue's `QueueAlign`.
    aligns: Vec<u32>,
}

impl Registers {
    fn new(transport: Option<&Transport>) -> Self {
        let queues = transport.map_or(0, |transport| transport.state.rings.len());
        Self { aligns: vec![PAGE_SIZE as u32; queues], ..Self::default() }
    }
}

/// One slot, with or without a device.
pub struct VirtioMmio {
    version: MmioVersion,
    registers: Registers,
    transport: Option<Transport>,
}

impl VirtioMmio {
    pub fn new(version: MmioVersion, device: Box<dyn VirtioDevice>, ram: Arc<Ram>, irq: IrqLine) -> Self {
        let transport = Some(Transport::new(device, ram, irq));
        Self { version, registers: Registers::new(transport.as_ref()), transport }
    }

    /// A slot that shows device id 0.
    pub fn empty(version: MmioVersion) -> Self {
        Self { version, registers: Registers::default(), transport: None }
    }

    fn read_register(&self, register: u32) -> u32 {
        let transport = match (register, &self.transport) {
            (VIRTIO_MMIO_MAGIC_VALUE, _) => return MAGIC,
            (VIRTIO_MMIO_VERSION, _) => return self.version as u32,
            (VIRTIO_MMIO_VENDOR_ID, _) => return VENDOR,
            (_, None) => return 0,
            (_, Some(transport)) => transport,
        };
        let (registers, legacy) = (&self.registers, self.version == MmioVersion::Legacy);
        let ring = transport.state.rings.get(registers.queue_sel);
        match register {
            VIRTIO_MMIO_DEVICE_ID => transport.device.id(),
            VIRTIO_MMIO_DEVICE_FEATURES => match registers.device_features_sel {
                word @ (0 | 1) => half(transport.offered_features(legacy), word == 1),
                _ => 0,
            },
            VIRTIO_MMIO_QUEUE_NUM_MAX => ring.map_or(0, |_| MAX_QUEUE_SIZE.into()),
            VIRTIO_MMIO_QUEUE_PFN if legacy => {
                ring.map_or(0, |r| (r.descriptors.0 >> registers.guest_page_shift) as u32)
            }
            VIRTIO_MMIO_QUEUE_READY if !legacy => ring.is_some_and(|ring| ring.ready).into(),
            VIRTIO_MMIO_INTERRUPT_STATUS => transport.state.interrupt_status,
            VIRTIO_MMIO_STATUS => transport.state.status,
            // A length and a base of all ones say that there is no such shared memory region.
            VIRTIO_MMIO_SHM_LEN_LOW..=VIRTIO_MMIO_SHM_BASE_HIGH => u32::MAX,
            VIRTIO_MMIO_CONFIG_GENERATION => 0,
            _ => {
                guest_error!("virtio-mmio: version {} has no readable register at {register:#x}", self.version as u32);
                0
            }
        }
    }

    fn write_register(&mut self, register: u32, value: u32) {
        let (Some(transport), registers) = (&mut self.transport, &mut self.registers) else { return };
        match register {
            VIRTIO_MMIO_QUEUE_NOTIFY => transport.notify(usize::from(value as u16)),
            VIRTIO_MMIO_INTERRUPT_ACK => transport.acknowledge(value),
            VIRTIO_MMIO_DEVICE_FEATURES_SEL => registers.device_features_sel = value,
            VIRTIO_MMIO_DRIVER_FEATURES_SEL => registers.driver_features_sel = value,
            VIRTIO_MMIO_DRIVER_FEATURES => {
                if let word @ (0 | 1) = registers.driver_features_sel {
                    let mut features = transport.state.features;
                    set_half(&mut features, word == 1, value);
                    transport.set_features(features, self.version == MmioVersion::Legacy);
                }
            }
            VIRTIO_MMIO_GUEST_PAGE_SIZE => registers.guest_page_shift = value.trailing_zeros() % u32::BITS,
            VIRTIO_MMIO_SHM_SEL => {}
            VIRTIO_MMIO_QUEUE_SEL => registers.queue_sel = value as usize,
            VIRTIO_MMIO_STATUS => {
                if value as u8 == 0 {
                    // Linux and U-Boot give the page size once, before they first reset the device.
                    let guest_page_shift = registers.guest_page_shift;
                    *registers = Registers { guest_page_shift, ..Registers::new(Some(transport)) };
                }
                transport.set_status(value as u8);
            }
            _ => self.write_queue_register(register, value),
        }
    }

    fn write_queue_register(&mut self, register: u32, value: u32) {
        let Registers { queue_sel, guest_page_shift, aligns, .. } = &mut self.registers;
        let Some(ring) = self.transport.as_mut().and_then(|transport| transport.state.rings.get_mut(*queue_sel)) else {
            return guest_error!("virtio-mmio: register {register:#x} is written while no queue is selected");
        };
        let (legacy, high) = (self.version == MmioVersion::Legacy, register & 4 != 0);
        match (register, legacy) {
            (VIRTIO_MMIO_QUEUE_NUM, _) => ring.set_size(value),
            (VIRTIO_MMIO_QUEUE_ALIGN, true) if value == 0 => {}
            (VIRTIO_MMIO_QUEUE_ALIGN, true) => aligns[*queue_sel] = value,
            (VIRTIO_MMIO_QUEUE_PFN, true) if value == 0 => *ring = Default::default(),
            (VIRTIO_MMIO_QUEUE_PFN, true) => {
                (ring.descriptors, ring.ready) = (PhysAddr(u64::from(value) << *guest_page_shift), true);
            }
            (VIRTIO_MMIO_QUEUE_READY, false) => ring.ready = value != 0,
            (VIRTIO_MMIO_QUEUE_DESC_LOW | VIRTIO_MMIO_QUEUE_DESC_HIGH, false) => {
                set_half(&mut ring.descriptors.0, high, value);
            }
            (VIRTIO_MMIO_QUEUE_AVAIL_LOW | VIRTIO_MMIO_QUEUE_AVAIL_HIGH, false) => {
                set_half(&mut ring.avail.0, high, value);
            }
            (VIRTIO_MMIO_QUEUE_USED_LOW | VIRTIO_MMIO_QUEUE_USED_HIGH, false) => {
                set_half(&mut ring.used.0, high, value)
            }
            _ => guest_error!(
                "virtio-mmio: version {} has no writable register at {register:#x} \
                 (-global virtio-mmio.force-legacy=true|false selects version 1 or 2)",
                self.version as u32
            ),
        }
        if legacy {
            ring.lay_out_legacy(aligns[*queue_sel]);
        }
    }
}

impl Device for VirtioMmio {
    fn read(&mut self, offset: u64, size: usize) -> Result<u64, AccessFault> {
        let register = offset as u32;
        Ok(match (offset.checked_sub(VIRTIO_MMIO_CONFIG.into()), size) {
            (Some(offset), _) => self.transport.as_ref().map_or(0, |t| t.read_config(offset as usize, size)),
            (None, 4) => self.read_register(register).into(),
            (None, 8) => u64::from(self.read_register(register)) | u64::from(self.read_register(register + 4)) << 32,
            _ => {
                guest_error!("virtio-mmio: register {register:#x} is read with {size} bytes, not 4");
                0
            }
        })
    }

    fn write(&mut self, offset: u64, size: usize, value: u64) -> Result<(), AccessFault> {
        match (offset.checked_sub(VIRTIO_MMIO_CONFIG.into()), size) {
            (Some(offset), _) => self.transport.iter_mut().for_each(|t| t.write_config(offset as usize, size, value)),
            (None, 4) => self.write_register(offset as u32, value as u32),
            (None, 8) => {
                self.write_register(offset as u32, half(value, false));
                self.write_register(offset as u32 + 4, half(value, true));
            }
            _ => guest_error!("virtio-mmio: register {offset:#x} is written with {size} bytes, not 4"),
        }
        Ok(())
    }

    fn reset(&mut self) {
        self.registers = Registers::new(self.transport.as_ref());
        self.transport.iter_mut().for_each(Transport::reset);
    }

    fn service(&mut self) {
        self.transport.iter_mut().for_each(Transport::service);
    }

    fn flush(&mut self) -> io::Result<()> {
        self.transport.as_mut().map_or(Ok(()), |transport| transport.device.flush())
    }
}

impl Stateful for VirtioMmio {
    fn save(&mut self, saver: &mut Saver) -> anyhow::Result<Value> {
        let Some(transport) = &mut self.transport else { return Ok(Value::Null) };
        Ok(state::record([("registers", state::encode(&self.registers)?), ("transport", transport.save(saver)?)]))
    }

    fn restore(&mut self, value: &Value, loader: &Loader) -> anyhow::Result<()> {
        ensure!(value.is_null() == self.transport.is_none(), "the slot is empty in only one of the machines");
        let Some(transport) = &mut self.transport else { return Ok(()) };
        let registers @ Registers { guest_page_shift, .. } = state::get(value, "registers")?;
        transport.restore(state::field(value, "transport")?, loader)?;
        let aligns = &registers.aligns;
        ensure!(
            aligns.len() == self.registers.aligns.len() && !aligns.contains(&0) && guest_page_shift < u32::BITS,
            "a queue has a bad alignment"
        );
        self.registers = registers;
        Ok(())
    }
}
