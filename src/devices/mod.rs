//! The board's devices. Each keeps what the guest can see in one plain struct, apart from its wires and back end.

mod registers;
#[cfg(test)]
mod testing;
pub mod virtio;
