//! Where compiled code keeps things: guest registers in host registers, and the rest around [`CORE`].
//!
//! `RAX`, `RCX`, `RDX`, `XMM0` and `XMM1` are scratch.

use std::mem::offset_of;

use super::asm::{Mem, RCX, Reg, Rm, Xmm};
use crate::bus::PAGE_SIZE;
use crate::cpu::Core;
use crate::cpu::tlb::{DATA_LEN, Table};
use crate::isa::{F, X};

/// Points [`BIAS`] bytes into the hart's [`Core`], so that `x1` to `x31` have one-byte displacements.
/// Its low 16 bits also tell `bextr` which bits of an address pick the slot in a data table of the TLB.
pub const CORE: Reg = Reg(5);
pub const BIAS: usize = offset_of!(Core, state.x) + 124;
const _: () = assert!(BIAS as u16 == (DATA_LEN.ilog2() << 8 | PAGE_SIZE.ilog2()) as u16);
/// How many more instructions may run.
pub const BUDGET: Reg = Reg(15);

pub const XMM0: Xmm = Xmm(0);
pub const XMM1: Xmm = Xmm(1);

/// The host registers that hold guest registers.
pub const SEATS: [Reg; 10] = [Reg(3), Reg(6), Reg(7), Reg(8), Reg(9), Reg(10), Reg(11), Reg(12), Reg(13), Reg(14)];
/// The guest register in each of those.
pub type Seating = [X; SEATS.len()];
/// The registers that compilers use most. This is the seating everywhere but inside a stretch.
pub const STANDARD: Seating = [X(15), X(14), X(10), X(11), X(12), X(13), X(8), X(16), X(9), X::SP];

/// These take `XMM2` and up, in order.
const PINNED_FLOATS: [u8; 14] = [15, 14, 13, 12, 11, 10, 0, 1, 2, 3, 4, 5, 8, 9];

pub fn pinned_float(register: F) -> Option<Xmm> {
    PINNED_FLOATS.iter().position(|&number| number == register.0).map(|index| Xmm(index as u8 + 2))
}

/// The byte at `offset` in [`Core`].
pub const fn core(offset: usize) -> Mem {
    Mem::new(CORE, offset as i32 - BIAS as i32)
}

/// A field of the hart's [`State`].
macro_rules! state {
    ($field:ident) => {
        $crate::jit::x64::abi::core(std::mem::offset_of!($crate::cpu::Core, state.$field))
    };
}

/// A field of the hart's [`Frame`](super::Frame).
macro_rules! frame {
    ($field:ident) => {
        $crate::jit::x64::abi::core(
            std::mem::offset_of!($crate::cpu::Core, annex) + std::mem::offset_of!($crate::jit::x64::Frame, $field),
        )
    };
}
pub(super) use {frame, state};

/// Where a register is while it is not in a host register. That of `x0` holds zero.
pub fn home(register: X) -> Mem {
    state!(x).plus(8 * register.index() as i32)
}

pub fn float_home(register: F) -> Mem {
    state!(f).plus(8 * register.index() as i32)
}

pub fn float_place(register: F) -> Rm {
    pinned_float(register).map_or(float_home(register).into(), Rm::from)
}

/// An array of the TLB: where it is in [`Core`], and the size of an element as a power of two.
#[derive(Clone, Copy)]
pub struct TlbField(usize, u8);

impl TlbField {
    pub const READ: Self = Self(offset_of!(Core, tlb.read), 3);
    pub const WRITE: Self = Self(offset_of!(Core, tlb.write), 3);
    pub const HOST: Self = Self(offset_of!(Core, tlb.host), 3);
    pub const ADDEND: Self = Self(offset_of!(Core, tlb.addend), 3);
    pub const CODE: Self = Self(offset_of!(Core, tlb.code), 1);

    /// The element for the slot of `table` that is in `RCX`.
    pub fn of(self, table: Table) -> Mem {
        core(self.0 + (table.start << self.1)).indexed(RCX, self.1)
    }
}

/// Holds one more than the virtual address of a unit's page, or zero while the unit must not run.
pub fn unit_page(unit: u16) -> Mem {
    core(offset_of!(Core, tlb.code_pages) + 8 * usize::from(unit))
}
