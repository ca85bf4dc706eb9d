//! Wires the PCI Express host and its functions into the board.

use std::sync::Arc;

use anyhow::Result;

use super::board::attach;
use super::layout::{self, Window};
use super::{Config, VirtioKind};
use crate::bus::{AddressMap, IrqLine, Ram};
use crate::devices::pci::{self, Address, BarKind, Function, HostBridge, Intx};
use crate::devices::virtio::{VirtioDevice, VirtioPci};
use crate::host::Waker;

/// `irq` gives the wire into a PLIC source, and `open` builds a device around its waker.
pub fn connect(
    map: &mut AddressMap,
    config: &Config,
    ram: &Arc<Ram>,
    irq: impl Fn(u32) -> IrqLine,
    mut open: impl FnMut(&VirtioKind, Waker) -> Result<Box<dyn VirtioDevice>>,
) -> Result<()> {
    let intx = Intx::new(std::array::from_fn(|line| irq(layout::PCI_IRQ + line as u32)));
    let placed = config.functions()?;
    let page = |address: Address| Window { base: layout::ECAM.base + address.ecam_offset(), len: Function::SIZE };
    let has_siblings =
        |address: Address| placed.keys().any(|&other| other != address && other.slot() == address.slot());
    attach(map, page(Address::HOST_BRIDGE), |_| Ok(Function::new(Box::new(HostBridge), None, false)))?;
    let mut functions = Vec::new();
    for (&address, &(mode, kind)) in &placed {
        functions.push(attach(map, page(address), |waker| {
            let pin = intx.pin(address);
            let endpoint = VirtioPci::new(mode, open(kind, waker)?, ram.clone(), pin.input());
            Ok(Function::new(Box::new(endpoint), Some(pin), has_siblings(address)))
        })?);
    }
    map.insert_bridge(layout::ECAM.base, layout::ECAM.len, Box::new(pci::Window::default()));
    map.insert_bridge(layout::PCI_IO.base, layout::PCI_IO.len, Box::new(pci::Window::new(BarKind::Io, 0, &functions)));
    for Window { base, len } in layout::pci_memory(config.memory) {
        map.insert_bridge(base, len, Box::new(pci::Window::new(BarKind::Memory, base.0, &functions)));
    }
    Ok(())
}
