//! What the planning passes need to know of an operation.

use crate::cpu::Access;
use crate::isa::{FloatOp, Op, Operand, X};

/// The base, offset, size and kind of a plain load or store.
pub fn access_of(op: Op) -> Option<(X, i32, usize, Access)> {
    match op {
        Op::Load { width, base, offset, .. } => Some((base, offset, width.bytes(), Access::Read)),
        Op::Store { width, base, offset, .. } => Some((base, offset, width.bytes(), Access::Write)),
        Op::FloatLoad { precision, base, offset, .. } => Some((base, offset, precision.width().bytes(), Access::Read)),
        Op::FloatStore { precision, base, offset, .. } => {
            Some((base, offset, precision.width().bytes(), Access::Write))
        }
        _ => None,
    }
}

/// The integer register that an operation writes, or `x0`.
pub fn destination(op: Op) -> X {
    match op {
        Op::Alu { rd, .. }
        | Op::AddPc { rd, .. }
        | Op::Jump { link: rd, .. }
        | Op::JumpReg { link: rd, .. }
        | Op::Load { rd, .. }
        | Op::LoadReserved { rd, .. }
        | Op::StoreConditional { rd, .. }
        | Op::Amo { rd, .. }
        | Op::Csr { rd, .. } => rd,
        Op::Float(float) if float.op.writes_integer() => X(float.rd),
        _ => X::ZERO,
    }
}

/// The integer registers that an operation reads, filled up with `x0`.
pub fn sources(op: Op) -> [X; 2] {
    match op {
        Op::Alu { a, b: Operand::Reg(b), .. }
        | Op::Branch { a, b, .. }
        | Op::Store { base: a, src: b, .. }
        | Op::StoreConditional { base: a, src: b, .. }
        | Op::Amo { base: a, src: b, .. } => [a, b],
        Op::Alu { a, .. }
        | Op::JumpReg { base: a, .. }
        | Op::Load { base: a, .. }
        | Op::LoadReserved { base: a, .. }
        | Op::ZeroBlock { base: a }
        | Op::FloatLoad { base: a, .. }
        | Op::FloatStore { base: a, .. }
        | Op::Csr { src: Operand::Reg(a), .. } => [a, X::ZERO],
        Op::Float(float) if matches!(float.op, FloatOp::FromInt { .. } | FloatOp::MoveFromInt) => {
            [X(float.rs1), X::ZERO]
        }
        _ => [X::ZERO; 2],
    }
}

/// A set of registers, of one.
pub fn bit(register: X) -> u32 {
    1 << register.index()
}
