//! Where everything is on the board. The addresses and interrupt numbers are those of QEMU's virt machine.

use crate::bus::PhysAddr;
use crate::devices::{Clint, Finisher, Plic, Rtc, Sswi, Uart};

/// A device's place in the address map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub base: PhysAddr,
    pub len: u64,
}

const fn window(base: u64, len: u64) -> Window {
    Window { base: PhysAddr(base), len }
}

pub const ROM: Window = window(0x1000, 0xf000);
pub const FINISHER: Window = window(0x10_0000, Finisher::SIZE);
pub const RTC: Window = window(0x10_1000, Rtc::SIZE);
pub const CLINT: Window = window(0x200_0000, Clint::SIZE);
/// Only with `aclint=on`.
pub const SSWI: Window = window(0x2f0_0000, Sswi::SIZE);
pub const PLIC: Window = window(0xc00_0000, Plic::SIZE);
pub const UART: Window = window(0x1000_0000, Uart::SIZE);
pub const PCI_IO: Window = window(0x300_0000, 0x1_0000);
pub const ECAM: Window = window(0x3000_0000, 0x1000_0000);
pub const RAM_BASE: PhysAddr = PhysAddr(0x8000_0000);
/// The RAM that OpenSBI keeps for itself. The built-in SBI keeps a kernel out of it too.
pub const SBI_RESERVED: Window = window(RAM_BASE.0, 0x8_0000);

pub const UART_IRQ: u32 = 10;
pub const RTC_IRQ: u32 = 11;
/// The first of the four INTx lines.
pub const PCI_IRQ: u32 = 32;

pub const VIRTIO_SLOTS: usize = 8;

/// The window and interrupt of `virtio-mmio-bus.SLOT`.
pub const fn virtio(slot: usize) -> (Window, u32) {
    (window(0x1000_1000 + 0x1000 * slot as u64, 0x1000), 1 + slot as u32)
}

/// Where memory BARs can go: below RAM, and after `ram_size` bytes of it. Bus addresses are the board's own.
pub const fn pci_memory(ram_size: u64) -> [Window; 2] {
    const HIGH: u64 = 16 << 30;
    [window(0x4000_0000, 0x4000_0000), window((RAM_BASE.0 + ram_size).next_multiple_of(HIGH), HIGH)]
}
