//! The board's devices. Each keeps what the guest can see in one plain struct, apart from its wires and back end.

mod clint;
mod finisher;
pub mod pci;
mod plic;
mod registers;
mod rom;
mod rtc;
mod sswi;
#[cfg(test)]
mod testing;
mod uart;
pub mod virtio;

pub use clint::Clint;
pub use finisher::Finisher;
pub use plic::Plic;
pub use rom::Rom;
pub use rtc::Rtc;
pub use sswi::Sswi;
pub use uart::Uart;
