//! What all transports share: the device's status, feature negotiation, the queues and the interrupt.
//!
//! Like QEMU, it does not hold a driver to the order of section 3.1: teaching kernels skip and swap those steps.

use std::sync::Arc;

use anyhow::ensure;
use serde::{Deserialize, Serialize};
use virtio_bindings::virtio_config::{
    VIRTIO_CONFIG_S_DRIVER_OK, VIRTIO_CONFIG_S_NEEDS_RESET, VIRTIO_F_ANY_LAYOUT, VIRTIO_F_NOTIFY_ON_EMPTY,
    VIRTIO_F_VERSION_1,
};
use virtio_bindings::virtio_mmio::{VIRTIO_MMIO_INT_CONFIG, VIRTIO_MMIO_INT_VRING};
use virtio_bindings::virtio_ring::{VIRTIO_RING_F_EVENT_IDX, VIRTIO_RING_F_INDIRECT_DESC};

use super::queue::Ring;
use super::{DriverError, MAX_QUEUE_SIZE, Queues, VirtioDevice, feature_mask};
use crate::bus::{IrqLine, Ram};
use crate::devices::registers::little_endian;
use crate::guest_error;
use crate::state::{self, Loader, Saver, Stateful, Value};

const RING_FEATURES: u64 = feature_mask(&[VIRTIO_RING_F_INDIRECT_DESC, VIRTIO_RING_F_EVENT_IDX]);
const LEGACY_FEATURES: u64 = feature_mask(&[VIRTIO_F_NOTIFY_ON_EMPTY, VIRTIO_F_ANY_LAYOUT]);
const MODERN_FEATURES: u64 = feature_mask(&[VIRTIO_F_VERSION_1]);

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct State {
    pub status: u32,
    pub features: u64,
    pub interrupt_status: u32,
    pub rings: Vec<Ring>,
    /// The driver has set `DRIVER_OK`, or notified without it.
    started: bool,
}

pub(super) struct Transport {
    pub state: State,
    pub device: Box<dyn VirtioDevice>,
    ram: Arc<Ram>,
    irq: IrqLine,
}

impl State {
    fn new(device: &dyn VirtioDevice) -> Self {
        Self { rings: vec![Ring::default(); device.queue_count()], ..Self::default() }
    }
}

impl Transport {
    pub fn new(device: Box<dyn VirtioDevice>, ram: Arc<Ram>, irq: IrqLine) -> Self {
        Self { state: State::new(&*device), device, ram, irq }
    }

    pub fn reset(&mut self) {
        self.state = State::new(&*self.device);
        self.device.reset();
        self.irq.set(false);
    }

    /// What a driver sees through the legacy interface, or else through the modern one.
    pub fn offered_features(&self, legacy: bool) -> u64 {
        let all = self.device.features() | RING_FEATURES;
        if legacy { (all | LEGACY_FEATURES) & u64::from(u32::MAX) } else { all | MODERN_FEATURES }
    }

    pub fn set_features(&mut self, features: u64, legacy: bool) {
        self.state.features = features & self.offered_features(legacy);
        self.device.set_features(self.state.features);
    }

    pub fn set_status(&mut self, status: u8) {
        if status == 0 {
            return self.reset();
        }
        let state = &mut self.state;
        state.status = u32::from(status) & !VIRTIO_CONFIG_S_NEEDS_RESET | state.status & VIRTIO_CONFIG_S_NEEDS_RESET;
        if state.status & VIRTIO_CONFIG_S_DRIVER_OK != 0 {
            state.started = true;
            self.service();
        }
    }

    /// Leaves the queues alone until the driver next says that it is ready, or notifies.
    pub fn stop(&mut self) {
        self.state.status &= !VIRTIO_CONFIG_S_DRIVER_OK;
        self.state.started = false;
    }

    pub fn acknowledge(&mut self, causes: u32) {
        self.state.interrupt_status &= !causes;
        self.irq.set(self.state.interrupt_status != 0);
    }

    /// Bytes beyond the configuration space read as all ones.
    pub fn read_config(&self, offset: usize, size: usize) -> u64 {
        little_endian(&self.device.config(), offset, size, 0xff)
    }

    pub fn write_config(&mut self, offset: usize, size: usize, value: u64) {
        if offset + size <= self.device.config().len() {
            self.device.write_config(offset, &value.to_le_bytes()[..size]);
        }
    }

    pub fn notify(&mut self, queue: usize) {
        if self.state.rings.get(queue).is_some_and(|ring| ring.ready) {
            self.state.started = true;
            self.run(|device, queues| device.notify(queue, queues));
        } else {
            guest_error!("virtio device {}: queue {queue} is notified but not set up", self.device.id());
        }
    }

    pub fn service(&mut self) {
        self.run(|device, queues| device.service(queues));
    }

    fn run(&mut self, call: impl FnOnce(&mut dyn VirtioDevice, &mut Queues<'_>) -> Result<(), DriverError>) {
        let State { status, features, rings, started, interrupt_status } = &mut self.state;
        let running = *started && *status & VIRTIO_CONFIG_S_NEEDS_RESET == 0;
        let mut outcome = call(&mut *self.device, &mut Queues { ram: &self.ram, rings, features: *features, running });
        let mut causes = 0;
        for ring in rings {
            match ring.settle(&self.ram, *features) {
                Ok(true) => causes |= VIRTIO_MMIO_INT_VRING,
                Ok(false) => {}
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        if let Err(error) = outcome {
            guest_error!("virtio device {}: {error}; the device is stopped until it is reset", self.device.id());
            *status |= VIRTIO_CONFIG_S_NEEDS_RESET;
            causes |= VIRTIO_MMIO_INT_CONFIG;
        }
        if causes != 0 {
            *interrupt_status |= causes;
            self.irq.set(true);
        }
    }
}

impl Stateful for Transport {
    fn save(&mut self, saver: &mut Saver) -> anyhow::Result<Value> {
        Ok(state::record([
            ("id", self.device.id().into()),
            ("common", state::encode(&self.state)?),
            ("device", self.device.save(saver)?),
        ]))
    }

    fn restore(&mut self, value: &Value, loader: &Loader) -> anyhow::Result<()> {
        let (id, state): (u32, State) = (state::get(value, "id")?, state::get(value, "common")?);
        ensure!(
            id == self.device.id() && state.rings.len() == self.state.rings.len(),
            "it is another type of virtio device"
        );
        let lacking = state.features & !(self.offered_features(true) | self.offered_features(false));
        ensure!(lacking == 0, "the guest uses the features {lacking:#x}, which this device has turned off");
        ensure!(state.rings.iter().all(|ring| (1..=MAX_QUEUE_SIZE).contains(&ring.size())), "a queue has a bad size");
        self.state = state;
        self.device.set_features(self.state.features);
        self.device.restore(state::field(value, "device")?, loader)?;
        self.irq.set(self.state.interrupt_status != 0);
        Ok(())
    }
}
