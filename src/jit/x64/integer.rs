//! Integer arithmetic.

use super::abi::{self, XMM0, XMM1};
use super::asm::{Arith, Bit, Cc, Count, Mem, RAX, RCX, RDX, Reg, Rm, Shift, Unary, Vex};
use super::emit::Emitter;
use super::float::{MOVE_IN, MOVE_OUT, XOR};
use crate::isa::Width::{self, Byte, Double, Half, Word};
use crate::isa::{Alu, Condition, Op, Operand, X};
use crate::jit::indexing::Scaled;
use crate::jit::operands::{bit, destination, sources};
use crate::jit::region::Instruction;
use crate::jit::words::keeps_words;

const COMPARE_BYTES: Vex = Vex(1, 1, 0x74);
const CARRYLESS_MULTIPLY: Vex = Vex(1, 3, 0x44);
const EXTRACT: Vex = Vex(1, 3, 0x16);

impl Emitter<'_> {
    /// Emits two instructions as one, if the second overwrites the first's result and there is a shorter way.
    pub(super) fn fuse(&mut self, first: &Instruction, second: &Instruction) -> bool {
        use {Alu::*, Operand::Imm};
        match (first.op, second.op) {
            // The jump has its target already.
            (Op::AddPc { rd, .. }, Op::JumpReg { link, .. }) if link == rd && second.target.is_some() => {
                self.pending += 1;
                self.offset = second.offset;
                self.control(second);
                return true;
            }
            (first, second)
                if destination(first) == destination(second)
                    && let Some(Op::Alu { op, rd, a, b }) =
                        Scaled::by(first).and_then(|scaled| scaled.fold_into(second, destination(first))) =>
            {
                self.alu(op, rd, a, b);
            }
            (first, Op::Alu { op, rd, a, b: Imm(b) }) if rd == a && rd != X::ZERO => match (first, op, b) {
                (Op::AddPc { rd: to, offset }, Add, _) if to == rd => {
                    self.set_address(rd, i64::from(self.offset) + i64::from(offset) + i64::from(b));
                }
                (Op::Alu { op: Add, rd: to, a: X::ZERO, b: Imm(value) }, ..) if to == rd => {
                    self.write_constant(rd, op.eval(value as u64, b as u64));
                }
                (Op::Alu { op: left, rd: to, a, b: Imm(up) }, ..) if to == rd => match (left, up, op, b) {
                    (Sll, 48, Srl, 0..=48) => self.extend_and_shift(Half, false, rd, a, 48 - b),
                    (Sll, 48, Sra, 48) | (SllW, 16, SraW, 16) => self.extend_and_shift(Half, true, rd, a, 0),
                    (Sll, 56, Sra, 56) | (SllW, 24, SraW, 24) => self.extend_and_shift(Byte, true, rd, a, 0),
                    _ => return false,
                },
                _ => return false,
            },
            _ => return false,
        }
        self.pending += 2;
        true
    }

    pub(super) fn alu(&mut self, op: Alu, rd: X, a: X, b: Operand) {
        use {Alu::*, Operand::Imm};
        let whole = Op::Alu { op, rd, a, b };
        let on_halves =
            keeps_words(whole) && sources(whole).iter().any(|&source| self.registers.halves & bit(source) != 0);
        let b = if b == Operand::Reg(X::ZERO) { Imm(0) } else { b };
        match (op, a, b) {
            _ if rd == X::ZERO => {}
            (And, ..) if on_halves => self.arith(Arith::And, Word, rd, a, b),
            (Or, ..) if on_halves => self.arith(Arith::Or, Word, rd, a, b),
            (Xor, ..) if on_halves => self.arith(Arith::Xor, Word, rd, a, b),
            (_, X::ZERO, Imm(b)) => self.write_constant(rd, op.eval(0, b as u64)),
            (Add | Or | Xor, a, Imm(0)) | (Add | Or | Xor, X::ZERO, Operand::Reg(a)) => {
                let value = self.read(a, self.destination(rd));
                self.write(rd, value);
            }
            (AddW, _, Imm(0)) => self.extend_and_shift(Word, true, rd, a, 0),
            (ShiftAddUw(shift), _, Imm(0)) => self.extend_and_shift(Word, false, rd, a, shift.into()),
            (And, _, Imm(0xff)) => self.extend_and_shift(Byte, false, rd, a, 0),
            (SextB, ..) => self.extend_and_shift(Byte, true, rd, a, 0),
            (SextH, ..) => self.extend_and_shift(Half, true, rd, a, 0),
            (ZextH, ..) => self.extend_and_shift(Half, false, rd, a, 0),
            (SllUw, _, Imm(count)) => self.extend_and_shift(Word, false, rd, a, count & 63),
            (Add, ..) => self.add(Double, rd, a, b),
            (AddW, ..) => self.add(Word, rd, a, b),
            (Sub, ..) => self.arith(Arith::Sub, Double, rd, a, b),
            (SubW, ..) => self.arith(Arith::Sub, Word, rd, a, b),
            (And, ..) => self.arith(Arith::And, Double, rd, a, b),
            (Or, ..) => self.arith(Arith::Or, Double, rd, a, b),
            (Xor, ..) => self.arith(Arith::Xor, Double, rd, a, b),
            (Sll, ..) => self.shift(Shift::Shl, Double, rd, a, b),
            (Srl, ..) => self.shift(Shift::Shr, Double, rd, a, b),
            (Sra, ..) => self.shift(Shift::Sar, Double, rd, a, b),
            (Rol, ..) => self.shift(Shift::Rol, Double, rd, a, b),
            (Ror, ..) => self.shift(Shift::Ror, Double, rd, a, b),
            (SllW, ..) => self.shift(Shift::Shl, Word, rd, a, b),
            (SrlW, ..) => self.shift(Shift::Shr, Word, rd, a, b),
            (SraW, ..) => self.shift(Shift::Sar, Word, rd, a, b),
            (RolW, ..) => self.shift(Shift::Rol, Word, rd, a, b),
            (RorW, ..) => self.shift(Shift::Ror, Word, rd, a, b),
            (Slt | Sltu, ..) => {
                let cc = self.compare(if op == Slt { Condition::Lt } else { Condition::Ltu }, a, b);
                self.write_condition(rd, cc);
            }
            (Clz, ..) => self.count(Count::LeadingZeros, Double, rd, a),
            (ClzW, ..) => self.count(Count::LeadingZeros, Word, rd, a),
            (Ctz, ..) => self.count(Count::TrailingZeros, Double, rd, a),
            (CtzW, ..) => self.count(Count::TrailingZeros, Word, rd, a),
            (Cpop, ..) => self.count(Count::Ones, Double, rd, a),
            (CpopW, ..) => self.count(Count::Ones, Word, rd, a),
            (Bclr, ..) => self.bit(Bit::Reset, rd, a, b),
            (Binv, ..) => self.bit(Bit::Complement, rd, a, b),
            (Bset, ..) => self.bit(Bit::Set, rd, a, b),
            (Mul | MulW, ..) => {
                let (width, (a, b)) = (if op == Mul { Double } else { Word }, self.commuted(rd, a, b));
                let to = self.start(rd, a, b);
                let by = self.operand(b);
                self.asm.imul(width, to, by);
                self.finish(width, rd, to);
            }
            (Div | Divu | Rem | Remu, ..) => {
                self.divide(Double, matches!(op, Div | Rem), matches!(op, Rem | Remu), rd, a, b)
            }
            (DivW | DivuW | RemW | RemuW, ..) => {
                self.divide(Word, matches!(op, DivW | RemW), matches!(op, RemW | RemuW), rd, a, b);
            }
            _ => {
                let result = self.uncommon(op, self.destination(rd), a, b);
                self.write(rd, result);
            }
        }
    }

    /// Returns the register with the result: `to`, or a scratch register.
    fn uncommon(&mut self, op: Alu, to: Reg, a: X, b: Operand) -> Reg {
        use Alu::*;
        match op {
            ShiftAdd(shift) | ShiftAddUw(shift) => {
                let index = if op == ShiftAdd(shift) {
                    self.read(a, RAX)
                } else {
                    self.asm.mov(Word, RAX, self.source(a));
                    RAX
                };
                let base = self.operand_register(b);
                self.asm.lea(Double, to, Mem::new(base, 0).indexed(index, shift));
                return to;
            }
            Andn => {
                let inverted = self.operand_register(b);
                self.asm.andn(Double, to, inverted, self.place(a));
                return to;
            }
            _ => self.copy(RAX, a),
        }
        let b = if matches!(op, OrcB | Rev8) { RCX } else { self.operand_register(b) };
        match op {
            Orn => {
                self.asm.andn(Double, RAX, RAX, b);
                self.asm.unary(Unary::Not, Double, RAX);
            }
            Xnor => {
                self.asm.arith(Arith::Xor, Double, RAX, b);
                self.asm.unary(Unary::Not, Double, RAX);
            }
            Max | Maxu | Min | Minu => self.select(op, RAX, b.into()),
            Mulh | Mulhu => {
                self.asm.unary(if op == Mulh { Unary::Imul } else { Unary::Mul }, Double, b);
                return RDX;
            }
            Mulhsu => {
                self.asm.unary(Unary::Mul, Double, b);
                self.copy(RAX, a);
                self.asm.shift(Shift::Sar, Double, RAX, 63);
                self.asm.arith(Arith::And, Double, RAX, b);
                self.asm.arith(Arith::Sub, Double, RDX, RAX);
                return RDX;
            }
            Bext => {
                self.asm.shift_by(Shift::Shr, Double, RAX, RAX, b);
                self.asm.arith_imm(Arith::And, Word, RAX, 1);
            }
            CzeroEqz | CzeroNez => {
                self.asm.test(Double, b, b);
                self.asm.cmov(if op == CzeroEqz { Cc::Equal } else { Cc::NotEqual }, RAX, abi::home(X::ZERO));
            }
            Rev8 => self.asm.bswap(RAX),
            OrcB => {
                self.asm.vex(MOVE_IN, Double, XMM0.0, 0, RAX);
                self.asm.vex(XOR, Word, XMM1.0, XMM1.0, XMM1);
                self.asm.vex(COMPARE_BYTES, Word, XMM0.0, XMM0.0, XMM1);
                self.asm.vex(MOVE_OUT, Double, XMM0.0, 0, RAX);
                self.asm.unary(Unary::Not, Double, RAX);
            }
            Clmul | Clmulh | Clmulr => self.carryless_multiply(op, b),
            _ => unreachable!("{op:?} has code of its own"),
        }
        RAX
    }

    /// Leaves the larger or smaller of the two in `to`.
    pub(super) fn select(&mut self, op: Alu, to: Reg, other: Rm) {
        let replace = match op {
            Alu::Max => Cc::Less,
            Alu::Maxu => Cc::Below,
            Alu::Min => Cc::Greater,
            _ => Cc::Above,
        };
        self.asm.arith(Arith::Cmp, Double, to, other);
        self.asm.cmov(replace, to, other);
    }

    fn carryless_multiply(&mut self, op: Alu, by: Reg) {
        self.asm.vex(MOVE_IN, Double, XMM0.0, 0, RAX);
        self.asm.vex(MOVE_IN, Double, XMM1.0, 0, by);
        self.asm.vex(CARRYLESS_MULTIPLY, Word, XMM0.0, XMM0.0, XMM1);
        self.asm.byte(0);
        self.asm.vex(EXTRACT, Double, XMM0.0, 0, RAX);
        self.asm.byte((op != Alu::Clmul).into());
        if op == Alu::Clmulr {
            self.asm.vex(MOVE_OUT, Double, XMM0.0, 0, RCX);
            self.asm.shift(Shift::Shr, Double, RCX, 63);
            self.asm.lea(Double, RAX, Mem::new(RCX, 0).indexed(RAX, 1));
        }
    }

    /// It may use `RCX`.
    fn operand(&mut self, operand: Operand) -> Rm {
        match operand {
            Operand::Reg(register) => self.place(register),
            Operand::Imm(_) => self.operand_register(operand).into(),
        }
    }

    /// It may use `RCX`.
    pub(super) fn operand_register(&mut self, operand: Operand) -> Reg {
        match operand {
            Operand::Reg(register) if let Some(host) = self.seat(register) => return host,
            Operand::Reg(register) => self.asm.mov(Double, RCX, abi::home(register)),
            Operand::Imm(value) => self.asm.mov_imm(RCX, value as u64),
        }
        RCX
    }

    /// The operands of a commutative operation in the order that needs the fewest moves.
    fn commuted(&self, rd: X, a: X, b: Operand) -> (X, Operand) {
        match b {
            Operand::Reg(b) if a != rd && (b == rd || self.source(b) == RAX.into()) => (b, Operand::Reg(a)),
            _ => (a, b),
        }
    }

    /// Copies `a` to a register in which to compute `rd`, and keeps `b` intact.
    fn start(&mut self, rd: X, a: X, b: Operand) -> Reg {
        let to = if b == Operand::Reg(rd) && a != rd { RAX } else { self.destination(rd) };
        self.copy(to, a);
        to
    }

    pub(super) fn finish(&mut self, width: Width, rd: X, result: Reg) {
        if width == Word && self.registers.low_half_suffices {
            self.write(rd, result);
            self.registers.halves |= bit(rd);
        } else if width == Word && rd != X::ZERO {
            self.asm.extend(Word, true, self.destination(rd), result);
            self.write(rd, self.destination(rd));
        } else {
            self.write(rd, result);
        }
    }

    pub(super) fn write_condition(&mut self, rd: X, cc: Cc) {
        self.asm.set(cc, RAX);
        self.asm.extend(Byte, false, self.destination(rd), RAX);
        self.write(rd, self.destination(rd));
    }

    /// Puts `base + offset` in `to`.
    pub(super) fn sum(&mut self, to: Reg, base: X, offset: i32) {
        match self.source(base) {
            _ if offset == 0 => self.copy(to, base),
            Rm::Reg(base) => self.asm.lea(Double, to, Mem::new(base, offset)),
            home => {
                self.asm.mov(Double, to, home);
                self.asm.arith_imm(Arith::Add, Double, to, offset);
            }
        }
    }

    fn add(&mut self, width: Width, rd: X, a: X, b: Operand) {
        let (a, b) = self.commuted(rd, a, b);
        let to = self.destination(rd);
        let address = match (self.source(a), b) {
            (Rm::Reg(a), _) if a == to => None,
            (Rm::Reg(a), Operand::Imm(b)) => Some(Mem::new(a, b)),
            (Rm::Reg(a), Operand::Reg(b)) => self.seat(b).map(|b| Mem::new(a, 0).indexed(b, 0)),
            _ => None,
        };
        let Some(address) = address else { return self.arith(Arith::Add, width, rd, a, b) };
        self.asm.lea(width, to, address);
        self.finish(width, rd, to);
    }

    fn arith(&mut self, op: Arith, width: Width, rd: X, a: X, b: Operand) {
        let (a, b) = if op == Arith::Sub { (a, b) } else { self.commuted(rd, a, b) };
        let to = self.start(rd, a, b);
        match b {
            Operand::Imm(value) => self.asm.arith_imm(op, width, to, value),
            Operand::Reg(register) => self.asm.arith(op, width, to, self.place(register)),
        }
        self.finish(width, rd, to);
    }

    fn extend_and_shift(&mut self, width: Width, signed: bool, rd: X, a: X, left: i32) {
        let to = self.destination(rd);
        self.asm.extend(width, signed, to, self.source(a));
        if left != 0 {
            self.asm.shift(Shift::Shl, Double, to, left as u8);
        }
        self.write(rd, to);
    }

    fn shift(&mut self, op: Shift, width: Width, rd: X, a: X, b: Operand) {
        let (to, bits) = (self.destination(rd), 8 * width as u8);
        match (op, b) {
            (Shift::Rol | Shift::Ror, Operand::Imm(count)) => {
                let right = if op == Shift::Ror { count as u8 } else { (count as u8).wrapping_neg() };
                self.asm.rorx(width, to, self.source(a), right % bits);
            }
            (Shift::Sar, Operand::Imm(count)) if width == Word => {
                self.asm.extend(Word, true, to, self.source(a));
                self.asm.shift(op, Double, to, count as u8 % bits);
                return self.write(rd, to);
            }
            (_, Operand::Imm(count)) => {
                self.copy(to, a);
                self.asm.shift(op, width, to, count as u8 % bits);
                if op == Shift::Shr && !(count as u8).is_multiple_of(bits) {
                    return self.write(rd, to);
                }
            }
            (Shift::Rol | Shift::Ror, Operand::Reg(count)) => {
                self.copy(RCX, count);
                self.copy(to, a);
                self.asm.shift_by(op, width, to, to, RCX);
            }
            (_, Operand::Reg(count)) => {
                let count = self.read(count, RCX);
                self.asm.shift_by(op, width, to, self.source(a), count);
            }
        }
        self.finish(width, rd, to);
    }

    fn count(&mut self, op: Count, width: Width, rd: X, a: X) {
        self.asm.count(op, width, self.destination(rd), self.source(a));
        self.write(rd, self.destination(rd));
    }

    fn bit(&mut self, op: Bit, rd: X, a: X, b: Operand) {
        let to = self.start(rd, a, b);
        if let Operand::Imm(number) = b {
            self.asm.bit_imm(op, to, number as u8);
        } else {
            let number = self.operand_register(b);
            self.asm.bit(op, to, number);
        }
        self.write(rd, to);
    }

    fn divide(&mut self, width: Width, signed: bool, remainder: bool, rd: X, a: X, b: Operand) {
        self.copy(RAX, a);
        let divisor = self.operand_register(b);
        // The host traps on zero, and on minus one if the quotient overflows.
        if signed {
            self.asm.lea(width, RDX, Mem::new(divisor, 1));
            self.asm.arith_imm(Arith::Cmp, width, RDX, 1);
            self.step_if(Cc::BelowEqual);
            self.asm.spread_sign(width);
        } else {
            self.asm.test(width, divisor, divisor);
            self.step_if(Cc::Equal);
            self.asm.arith(Arith::Xor, Word, RDX, RDX);
        }
        self.asm.unary(if signed { Unary::Idiv } else { Unary::Div }, width, divisor);
        self.finish(width, rd, if remainder { RDX } else { RAX });
    }
}
