//! IEEE 754 arithmetic with RISC-V's rules: every NaN result is the canonical NaN, tininess is detected after
//! rounding, and conversions to integers saturate.
//!
//! A value is its raw encoding in the low bits of a `u64`, already unboxed, with the other bits zero. Only integer
//! instructions are used, so compiled code may call in with the guest's rounding mode and flags in the host's FPU.

mod arithmetic;
mod compare;
mod convert;
mod format;
mod rounding;
#[cfg(test)]
mod tests;

pub use convert::Integer;
pub use format::{Double, Format, Single, classify, constant};
pub use rounding::Rounding;

/// The exception flags, as `fflags` holds them.
pub mod flags {
    pub const INEXACT: u8 = 1;
    pub const UNDERFLOW: u8 = 2;
    pub const OVERFLOW: u8 = 4;
    pub const DIVIDE_BY_ZERO: u8 = 8;
    pub const INVALID: u8 = 16;
}

/// The rounding mode that operations use, and the flags that they have accrued.
#[derive(Clone, Copy, Debug)]
pub struct Env {
    pub rounding: Rounding,
    pub flags: u8,
}

impl Env {
    #[inline]
    pub fn new(rounding: Rounding) -> Self {
        Self { rounding, flags: 0 }
    }

    #[inline]
    fn raise_if(&mut self, condition: bool, flags: u8) {
        self.flags |= if condition { flags } else { 0 };
    }

    /// The result of an invalid operation.
    #[cold]
    fn invalid<F: Format>(&mut self) -> u64 {
        self.flags |= flags::INVALID;
        F::CANONICAL_NAN
    }

    /// The result of an operation with a NaN among its operands. Only a signalling one makes it invalid.
    #[cold]
    fn propagate_nan<F: Format>(&mut self, operands: &[u64]) -> u64 {
        self.raise_if(operands.iter().any(|&a| F::is_signalling(a)), flags::INVALID);
        F::CANONICAL_NAN
    }
}
