//! What harts and devices share: guest RAM, the address map, interrupt lines and the timebase.

mod address;
mod chunks;
mod irq;
mod map;
mod power;
mod ram;
mod timebase;
mod watch;

pub use address::{PAGE_SIZE, PhysAddr, VirtAddr};
pub use chunks::{CHUNK_SIZE, RamSource};
pub use irq::{HartLine, Interrupt, IrqLine, Request};
pub use map::{AccessFault, AddressMap, Bridge, Device, SharedDevice};
pub use power::{PowerLine, PowerRequest};
pub use ram::{OutsideRam, Ram};
pub use timebase::{TIMEBASE_HZ, Timebase};
pub use watch::{CodeListener, CodeWatch};
