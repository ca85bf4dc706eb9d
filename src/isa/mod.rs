//! The instruction set. One table row gives an instruction's mnemonic, its encoding and its meaning as an [`Op`].
//!
//! The interpreter carries out an `Op` and the compiler translates it, so neither knows any encoding.

mod alu;
mod atomic;
mod base;
mod bitmanip;
mod compressed;
mod csr;
mod decode;
mod disassemble;
mod extension;
mod fields;
mod floating;
mod multiply;
mod op;
mod system;

pub use alu::Alu;
pub use csr::CsrName;
pub use decode::{Decoder, Row, length, rows};
pub use disassemble::{F_NAMES, X_NAMES, disassemble};
pub use extension::{Extension, Extensions};
pub use op::{Amo, Condition, CsrOp, F, Float, FloatOp, Op, Operand, Precision, Sign, System, Width, X};

#[cfg(test)]
mod tests;
