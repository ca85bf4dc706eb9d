//! The only part that knows the host's instructions.
//!
//! Compiled code does not depend on its page's virtual address, which it reads from the hart. A *label* is a way in
//! from the same unit. An *entry* is a way in from anywhere: it takes the guest's `pc` in `RAX`, checks that the unit is
//! mapped there, and else goes to look for the right code.
//!
//! Compiled code calls nothing. For whatever it cannot do, it leaves before the instruction has any effect.

mod abi;
mod asm;
mod atomic;
mod control;
mod convert;
mod csr;
mod emit;
mod float;
mod frame;
mod integer;
mod memory;
mod registers;
mod thunks;

pub use abi::{STANDARD, Seating};
pub use asm::{Assembler, Section, Site};
pub use emit::{Emitter, Label, Labels, Target, compiles, needs_spare};
pub(super) use frame::enter;
pub use frame::{Frame, SLOTS, supported};
pub use memory::careful_site;
pub use thunks::Thunks;
