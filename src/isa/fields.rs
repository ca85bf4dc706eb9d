//! The fields of a 32-bit instruction, and the operations that most rows of the table make of them.

use super::{Alu, Op, Operand, X};

#[derive(Clone, Copy)]
pub struct Fields(pub u32);

impl Fields {
    /// Bits `high` down to `low`.
    pub const fn bits(self, high: u32, low: u32) -> u32 {
        self.0 >> low & ((2 << (high - low)) - 1)
    }

    pub const fn rd(self) -> X {
        X(self.bits(11, 7) as u8)
    }

    pub const fn rs1(self) -> X {
        X(self.bits(19, 15) as u8)
    }

    pub const fn rs2(self) -> X {
        X(self.bits(24, 20) as u8)
    }

    pub const fn imm_i(self) -> i32 {
        self.0 as i32 >> 20
    }

    pub const fn imm_s(self) -> i32 {
        self.imm_i() & !31 | self.bits(11, 7) as i32
    }

    pub const fn imm_b(self) -> i32 {
        self.sign() << 12 | (self.bits(7, 7) << 11 | self.bits(30, 25) << 5 | self.bits(11, 8) << 1) as i32
    }

    pub const fn imm_u(self) -> i32 {
        self.0 as i32 & !0xfff
    }

    pub const fn imm_j(self) -> i32 {
        self.sign() << 20 | (self.bits(19, 12) << 12 | self.bits(20, 20) << 11 | self.bits(30, 21) << 1) as i32
    }

    const fn sign(self) -> i32 {
        self.0 as i32 >> 31
    }

    /// `rd = op(rs1, rs2)`
    pub const fn reg(self, op: Alu) -> Op {
        self.alu(op, Operand::Reg(self.rs2()))
    }

    /// `rd = op(rs1, immediate)`
    pub const fn imm(self, op: Alu) -> Op {
        self.alu(op, Operand::Imm(self.imm_i()))
    }

    /// `rd = op(rs1, shift amount)`
    pub const fn shift(self, op: Alu) -> Op {
        self.alu(op, Operand::Imm(self.bits(25, 20) as i32))
    }

    /// `rd = op(rs1)`
    pub const fn unary(self, op: Alu) -> Op {
        self.alu(op, Operand::Imm(0))
    }

    const fn alu(self, op: Alu, b: Operand) -> Op {
        Op::Alu { op, rd: self.rd(), a: self.rs1(), b }
    }
}
