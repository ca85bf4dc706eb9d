//! Virtio devices and their transports.
//!
//! A device sees only [`Queues`], so it works unchanged over any transport. It serves requests at once, on the thread
//! of the hart that notifies it, and holds no chain from one call to the next: no request is ever in flight.
//! What must wait stays in the queue.

mod block;
mod chain;
mod console;
#[cfg(test)]
mod driver;
mod mmio;
mod net;
mod pacer;
mod pci;
mod queue;
mod rng;
mod share;
#[cfg(test)]
mod tests;
mod transport;

use std::io;

pub use block::VirtioBlock;
pub use chain::{Buffers, Chain, GuestSlice, Reader, Writer};
pub use console::{PortIdentity, VirtioConsole};
pub use mmio::{MmioVersion, VirtioMmio};
pub use net::{NetFeatures, VirtioNet};
pub use pacer::Pacer;
pub use pci::{PciMode, VirtioPci};
pub use queue::{DriverError, MAX_QUEUE_SIZE, Queues};
pub use rng::VirtioRng;
pub use share::VirtioShare;

use crate::state::Stateful;

/// One type of device, as chapter 5 of the specification describes it.
pub trait VirtioDevice: Stateful + Send {
    /// One of `virtio_ids`.
    fn id(&self) -> u32;

    /// The feature bits of this type of device. The transport adds its own and those of the rings.
    fn features(&self) -> u64 {
        0
    }

    fn queue_count(&self) -> usize;

    /// The whole configuration space.
    fn config(&self) -> Vec<u8> {
        Vec::new()
    }

    /// The driver wrote these bytes, which lie within the configuration space.
    fn write_config(&mut self, _offset: usize, _bytes: &[u8]) {}

    /// The driver accepted these of the offered features. [`Queues::has_feature`] tells the same.
    fn set_features(&mut self, _features: u64) {}

    /// The driver added chains to `queue`. It need not notify again until [`Queues::pop`] has found the queue empty.
    ///
    /// After an error the queues stay empty until the driver resets the device.
    fn notify(&mut self, queue: usize, queues: &mut Queues<'_>) -> Result<(), DriverError>;

    /// The back end has input or room, or the driver has just become ready.
    fn service(&mut self, _queues: &mut Queues<'_>) -> Result<(), DriverError> {
        Ok(())
    }

    /// The driver or the machine reset the device.
    fn reset(&mut self) {}

    /// Writes out all that the device holds for the host.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The mask with these feature bits set.
pub const fn feature_mask(bits: &[u32]) -> u64 {
    match bits {
        [] => 0,
        [bit, rest @ ..] => 1 << *bit | feature_mask(rest),
    }
}
