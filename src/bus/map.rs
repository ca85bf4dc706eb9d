//! The address map of everything that is not RAM.

use std::sync::Arc;

use parking_lot::Mutex;

use super::PhysAddr;
use crate::state::Stateful;

/// Nothing answers at this address, or not to an access of this size. The hart takes an access fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AccessFault;

/// A memory-mapped device. `size` is 1, 2, 4 or 8, and the whole access lies inside the device's window.
pub trait Device: Stateful + Send {
    fn read(&mut self, offset: u64, size: usize) -> Result<u64, AccessFault>;

    /// `value` has no bits above `size` bytes.
    fn write(&mut self, offset: u64, size: usize, value: u64) -> Result<(), AccessFault>;

    /// Reads for a debugger. Only a device that is plain memory does, and returns true.
    fn peek(&self, _offset: u64, _bytes: &mut [u8]) -> bool {
        false
    }

    /// Returns to the power-on state.
    fn reset(&mut self);

    /// Takes what the device's back end has ready. The machine calls this after the back end's `Waker`.
    fn service(&mut self) {}

    /// Writes out all that the device holds for the host. The machine calls this before it ends.
    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub type SharedDevice = Arc<Mutex<dyn Device>>;

/// A way to another bus, whose devices move about and have locks of their own. No access to it faults.
pub trait Bridge: Send + Sync {
    fn read(&self, offset: u64, size: usize) -> u64;

    fn write(&self, offset: u64, size: usize, value: u64);
}

struct Window {
    base: PhysAddr,
    len: u64,
    device: SharedDevice,
}

/// Routes physical addresses to devices.
#[derive(Default)]
pub struct AddressMap {
    /// Sorted and disjoint.
    windows: Vec<Window>,
    /// Each with its base and length. They get what no device covers.
    bridges: Vec<(PhysAddr, u64, Box<dyn Bridge>)>,
}

impl AddressMap {
    /// # Panics
    /// If the window overlaps another, which is a mistake in the board.
    pub fn insert(&mut self, base: PhysAddr, len: u64, device: SharedDevice) {
        assert!(self.windows.iter().all(|w| w.base + w.len <= base || base + len <= w.base), "overlap at {base}");
        let position = self.windows.partition_point(|window| window.base < base);
        self.windows.insert(position, Window { base, len, device });
    }

    pub fn insert_bridge(&mut self, base: PhysAddr, len: u64, bridge: Box<dyn Bridge>) {
        self.bridges.push((base, len, bridge));
    }

    pub fn devices(&self) -> impl Iterator<Item = &SharedDevice> {
        self.windows.iter().map(|window| &window.device)
    }

    /// Each device with the address at which it starts, lowest first.
    pub fn placed(&self) -> impl Iterator<Item = (PhysAddr, &SharedDevice)> {
        self.windows.iter().map(|window| (window.base, &window.device))
    }

    /// Whether one device covers all of these bytes.
    pub fn covers(&self, address: PhysAddr, size: usize) -> bool {
        self.find(address, size).is_ok() || self.find_bridge(address, size).is_ok()
    }

    pub fn read(&self, address: PhysAddr, size: usize) -> Result<u64, AccessFault> {
        let Ok((device, offset)) = self.find(address, size) else {
            return self.find_bridge(address, size).map(|(bridge, offset)| bridge.read(offset, size) & mask(size));
        };
        Ok(device.lock().read(offset, size)? & mask(size))
    }

    pub fn write(&self, address: PhysAddr, size: usize, value: u64) -> Result<(), AccessFault> {
        let Ok((device, offset)) = self.find(address, size) else {
            return self
                .find_bridge(address, size)
                .map(|(bridge, offset)| bridge.write(offset, size, value & mask(size)));
        };
        device.lock().write(offset, size, value & mask(size))
    }

    pub fn peek(&self, address: PhysAddr, bytes: &mut [u8]) -> bool {
        self.find(address, bytes.len()).is_ok_and(|(device, offset)| device.lock().peek(offset, bytes))
    }

    fn find_bridge(&self, address: PhysAddr, size: usize) -> Result<(&dyn Bridge, u64), AccessFault> {
        let found = self.bridges.iter().find_map(|(base, len, bridge)| {
            let offset = address.0.checked_sub(base.0)?;
            (offset.saturating_add(size as u64) <= *len).then_some((&**bridge, offset))
        });
        found.ok_or(AccessFault)
    }

    fn find(&self, address: PhysAddr, size: usize) -> Result<(&SharedDevice, u64), AccessFault> {
        let after = self.windows.partition_point(|window| window.base <= address);
        let window = self.windows[..after].last().ok_or(AccessFault)?;
        let offset = address.0 - window.base.0;
        if offset.saturating_add(size as u64) <= window.len { Ok((&window.device, offset)) } else { Err(AccessFault) }
    }
}

fn mask(size: usize) -> u64 {
    u64::MAX >> (64 - 8 * size)
}
