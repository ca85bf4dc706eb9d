//! Floating point on the host's scalar instructions. Where they differ from RISC-V's, the interpreter takes over.
//!
//! A host register holds the guest's 64 bits, so a single is NaN-boxed there too. The scalar instructions copy the
//! upper bits from their first source, which keeps the box.

use super::abi::{self, XMM0, XMM1, frame};
use super::asm::{Arith, Assembler, Cc, Mem, RAX, RCX, Rm, Shift, Transfer, Vex, Xmm};
use super::emit::Emitter;
use super::frame::FloatLevel;
use crate::float::{self, Format};
use crate::isa::Width::{self, Double, Word};
use crate::isa::{F, Float, FloatOp, Precision, Sign, X};

pub const MOVE_IN: Vex = Vex(1, 1, 0x6e);
pub const MOVE_OUT: Vex = Vex(1, 1, 0x7e);
pub const XOR: Vex = Vex(0, 1, 0x57);
const AND: Vex = Vex(0, 1, 0x54);
const AND_NOT: Vex = Vex(0, 1, 0x55);
const OR: Vex = Vex(0, 1, 0x56);
const COPY: Vex = Vex(0, 1, 0x28);
const COMPARE_WORDS: Vex = Vex(1, 1, 0x76);
const INSERT_WORD: Vex = Vex(1, 3, 0x22);

/// Opcodes for [`scalar`].
const LOAD: u8 = 0x10;
const STORE: u8 = 0x11;
const FROM_INTEGER: u8 = 0x2a;
const TRUNCATE: u8 = 0x2c;
const TO_INTEGER: u8 = 0x2d;
const SQRT: u8 = 0x51;
const ADD: u8 = 0x58;
const MUL: u8 = 0x59;
const CONVERT: u8 = 0x5a;
const SUB: u8 = 0x5c;
const MIN: u8 = 0x5d;
const DIV: u8 = 0x5e;
const MAX: u8 = 0x5f;
const COMPARE: u8 = 0xc2;

const NEAREST: u8 = 0;
const TOWARDS_ZERO: u8 = 1;
const DOWN: u8 = 2;
const UP: u8 = 3;
const AWAY: u8 = 4;

fn scalar(precision: Precision, opcode: u8) -> Vex {
    Vex(if precision == Precision::Single { 2 } else { 3 }, 1, opcode)
}

fn is_double(precision: Precision) -> u8 {
    (precision == Precision::Double).into()
}

pub fn copy(asm: &mut Assembler, to: Xmm, from: Rm) {
    match from {
        Rm::Mem(_) => asm.vex(scalar(Precision::Double, LOAD), Word, to.0, 0, from),
        _ if from == to.into() => {}
        Rm::Reg(_) => asm.vex(COPY, Word, to.0, 0, from),
    }
}

pub fn store(asm: &mut Assembler, to: Mem, from: Xmm) {
    asm.vex(scalar(Precision::Double, STORE), Word, from.0, 0, to);
}

/// What the code for an operation assumes. None if it has no code.
pub fn level_needed(Float { op, precision, rm, .. }: Float) -> Option<FloatLevel> {
    let exact = precision == Precision::Double && matches!(op, FloatOp::Convert | FloatOp::FromInt { width: Word, .. });
    match (op, rm) {
        (FloatOp::ToWordModular, _) => None,
        (_, None) => Some(FloatLevel::Live),
        (_, Some(Float::DYNAMIC)) => Some(FloatLevel::Dynamic),
        (_, Some(NEAREST..=AWAY)) if exact => Some(FloatLevel::Live),
        (FloatOp::ToInt { .. }, Some(NEAREST..=AWAY)) | (FloatOp::Round { .. }, Some(NEAREST..=UP)) => {
            Some(FloatLevel::Live)
        }
        (_, Some(NEAREST)) => Some(FloatLevel::Nearest),
        _ => None,
    }
}

impl Emitter<'_> {
    pub(super) fn require_floats(&mut self, level: FloatLevel) {
        if self.float_level < level {
            self.asm.arith_imm(Arith::Cmp, Word, frame!(float_level), level as i32);
            self.step_if(Cc::Below);
            self.float_level = level;
        }
    }

    fn require_boxed(&mut self, register: F) {
        if self.boxed >> register.0 & 1 == 0 {
            let upper = self.upper_word(register);
            self.asm.arith_imm(Arith::Cmp, Word, upper, -1);
            self.step_if(Cc::NotEqual);
            self.boxed |= 1 << register.0;
        }
    }

    /// It may use `RAX`.
    fn upper_word(&mut self, register: F) -> Rm {
        let Some(host) = abi::pinned_float(register) else { return abi::float_home(register).plus(4).into() };
        self.asm.vex(MOVE_OUT, Double, host.0, 0, RAX);
        self.asm.shift(Shift::Shr, Double, RAX, 32);
        RAX.into()
    }

    /// Puts the low bits of a register in `RAX`.
    fn bits(&mut self, width: Width, register: F) {
        match abi::pinned_float(register) {
            Some(host) => self.asm.vex(MOVE_OUT, width, host.0, 0, RAX),
            None => self.asm.mov(width, RAX, abi::float_home(register)),
        }
    }

    fn read_float(&mut self, register: F, scratch: Xmm) -> Xmm {
        let host = abi::pinned_float(register).unwrap_or(scratch);
        copy(self.asm, host, abi::float_place(register));
        host
    }

    fn float_destination(rd: F) -> Xmm {
        abi::pinned_float(rd).unwrap_or(XMM0)
    }

    fn write_float(&mut self, precision: Precision, rd: F, value: Xmm) {
        match abi::pinned_float(rd) {
            Some(host) => copy(self.asm, host, value.into()),
            None => store(self.asm, abi::float_home(rd), value),
        }
        self.boxed = self.boxed & !(1 << rd.0) | u32::from(precision == Precision::Single) << rd.0;
    }

    fn all_ones(&mut self, register: Xmm) -> Xmm {
        self.asm.vex(COMPARE_WORDS, Word, register.0, register.0, register);
        register
    }

    /// `from` is memory or an integer register.
    pub(super) fn load_float(&mut self, precision: Precision, rd: F, from: Rm) {
        let to = Self::float_destination(rd);
        if precision == Precision::Single {
            let ones = self.all_ones(XMM1);
            self.asm.vex(INSERT_WORD, Word, to.0, ones.0, from);
            self.asm.byte(0);
        } else {
            self.asm.vex(MOVE_IN, Double, to.0, 0, from);
        }
        self.write_float(precision, rd, to);
    }

    pub(super) fn store_float(&mut self, precision: Precision, to: Mem, src: F) {
        let value = self.read_float(src, XMM0);
        self.asm.vex(scalar(precision, STORE), Word, value.0, 0, to);
    }

    /// Sets the flags, with `Cc::Parity` for a NaN. Only a signalling one raises invalid.
    fn compare_quietly(&mut self, precision: Precision, a: Xmm, b: Xmm) {
        self.asm.vex(Vex(is_double(precision), 1, 0x2e), Word, a.0, 0, b);
    }

    /// Writes a result, as the canonical NaN if it is any NaN.
    fn write_canonical(&mut self, precision: Precision, rd: F, value: Xmm) {
        self.compare_quietly(precision, value, value);
        self.detour(Cc::Parity, |this| {
            let nan = match precision {
                Precision::Single => float::Single::CANONICAL_NAN | Precision::NAN_BOX,
                Precision::Double => float::Double::CANONICAL_NAN,
            };
            this.asm.mov_imm(RAX, nan);
            this.asm.vex(MOVE_IN, Double, value.0, 0, RAX);
        });
        self.write_float(precision, rd, value);
    }

    pub(super) fn float(&mut self, float: Float) {
        use FloatOp::*;
        let Float { op, precision, rm, .. } = float;
        let [rd, a, b, c] = [float.rd, float.rs1, float.rs2, float.rs3].map(F);
        self.require_floats(level_needed(float).expect("the operation has code"));
        let other = if precision == Precision::Single { Precision::Double } else { Precision::Single };
        let (inputs, count) = match op {
            Constant | FromInt { .. } | MoveFromInt | MoveToInt => (precision, 0),
            Convert => (other, 1),
            Sqrt | Round { .. } | Class | ToInt { .. } => (precision, 1),
            MulAdd { .. } => (precision, 3),
            _ => (precision, 2),
        };
        if inputs == Precision::Single {
            [a, b, c][..count].iter().for_each(|&register| self.require_boxed(register));
        }
        let to = Self::float_destination(rd);
        match op {
            Add => self.binary(ADD, precision, rd, a, b),
            Mul => self.binary(MUL, precision, rd, a, b),
            Sub => self.binary(SUB, precision, rd, a, b),
            Div => self.binary(DIV, precision, rd, a, b),
            Sqrt => self.binary(SQRT, precision, rd, a, a),
            MulAdd { negate_product, negate_addend } => {
                self.mul_add(
                    0xb9 | u8::from(negate_product) << 2 | u8::from(negate_addend) << 1,
                    precision,
                    rd,
                    [a, b, c],
                );
            }
            Inject(sign) => self.inject(sign, precision, rd, a, b),
            Min | Minimum => self.extreme(MIN, OR, precision, rd, a, b),
            Max | Maximum => self.extreme(MAX, AND, precision, rd, a, b),
            Eq => self.predicate(0x00, precision, X(rd.0), a, b),
            Lt => self.predicate(0x01, precision, X(rd.0), a, b),
            Le => self.predicate(0x02, precision, X(rd.0), a, b),
            LtQuiet => self.predicate(0x11, precision, X(rd.0), a, b),
            LeQuiet => self.predicate(0x12, precision, X(rd.0), a, b),
            Round { exact } => {
                self.round(precision, to, a, rm, exact);
                self.write_canonical(precision, rd, to);
            }
            Convert => {
                let ones = self.all_ones(XMM1);
                self.asm.vex(scalar(other, CONVERT), Word, to.0, ones.0, abi::float_place(a));
                self.write_canonical(precision, rd, to);
            }
            Constant => {
                let bits = match precision {
                    Precision::Single => float::constant::<float::Single>(a.0),
                    Precision::Double => float::constant::<float::Double>(a.0),
                };
                self.asm.mov_imm(RAX, bits);
                self.load_float(precision, rd, RAX.into());
            }
            MoveFromInt => self.load_float(precision, rd, self.source(X(a.0))),
            MoveToInt => {
                self.bits(precision.width(), a);
                self.finish(precision.width(), X(rd.0), RAX);
            }
            FromInt { width, signed } => self.convert_from_integer(precision, rd, X(a.0), width, signed),
            ToInt { width, signed } => self.convert_to_integer(float, width, signed),
            Class => self.classify(precision, X(rd.0), a),
            ToWordModular => unreachable!("{op:?} has no code"),
        }
    }

    fn binary(&mut self, opcode: u8, precision: Precision, rd: F, a: F, b: F) {
        let (to, a) = (Self::float_destination(rd), self.read_float(a, XMM0));
        self.asm.vex(scalar(precision, opcode), Word, to.0, a.0, abi::float_place(b));
        self.write_canonical(precision, rd, to);
    }

    fn mul_add(&mut self, opcode: u8, precision: Precision, rd: F, [a, b, c]: [F; 3]) {
        let (a, b) = if abi::pinned_float(a).is_some() { (a, b) } else { (b, a) };
        copy(self.asm, XMM0, abi::float_place(c));
        let a = self.read_float(a, XMM1);
        self.asm.vex(Vex(1, 2, opcode), precision.width(), XMM0.0, a.0, abi::float_place(b));
        // The host does not raise invalid for zero times infinity plus a quiet NaN.
        self.compare_quietly(precision, XMM0, XMM0);
        self.step_if(Cc::Parity);
        self.write_float(precision, rd, XMM0);
    }

    fn inject(&mut self, sign: Sign, precision: Precision, rd: F, a: F, b: F) {
        let (to, mask) = (Self::float_destination(rd), frame!(signs).plus(16 * i32::from(is_double(precision))));
        let first = self.read_float(a, XMM0);
        match sign {
            Sign::Copy if a == b => return self.write_float(precision, rd, first),
            Sign::Negate if a == b => self.asm.vex(XOR, Word, to.0, first.0, mask),
            _ => {
                // `XMM1` gets the sign bit if the first operand's must flip.
                let mut flip = self.read_float(b, XMM1);
                if sign != Sign::Xor {
                    self.asm.vex(XOR, Word, XMM1.0, flip.0, first);
                    flip = XMM1;
                }
                self.asm.vex(if sign == Sign::Negate { AND_NOT } else { AND }, Word, XMM1.0, flip.0, mask);
                self.asm.vex(XOR, Word, to.0, first.0, XMM1);
            }
        }
        self.write_float(precision, rd, to);
    }

    /// `merge` picks between equal operands, which may be zeros of both signs.
    fn extreme(&mut self, opcode: u8, merge: Vex, precision: Precision, rd: F, a: F, b: F) {
        let (to, a, b) = (Self::float_destination(rd), self.read_float(a, XMM0), self.read_float(b, XMM1));
        self.compare_quietly(precision, a, b);
        self.step_if(Cc::Parity);
        let equal = self.asm.open(Transfer::If(Cc::Equal));
        self.asm.vex(scalar(precision, opcode), Word, to.0, a.0, b);
        let done = self.asm.here();
        self.cold(|this| {
            this.asm.land(equal);
            this.asm.vex(merge, Word, to.0, a.0, b);
            this.asm.transfer(Transfer::Jump, done);
        });
        self.write_float(precision, rd, to);
    }

    fn predicate(&mut self, predicate: u8, precision: Precision, rd: X, a: F, b: F) {
        let (to, a) = (self.destination(rd), self.read_float(a, XMM0));
        self.asm.vex(scalar(precision, COMPARE), Word, XMM0.0, a.0, abi::float_place(b));
        self.asm.byte(predicate);
        self.asm.vex(MOVE_OUT, Word, XMM0.0, 0, to);
        self.asm.arith_imm(Arith::And, Word, to, 1);
        self.write(rd, to);
    }

    /// Rounds to a whole number.
    fn round(&mut self, precision: Precision, to: Xmm, a: F, rm: Option<u8>, raise_inexact: bool) {
        let mode = match rm {
            Some(NEAREST) => 0,
            Some(DOWN) => 1,
            Some(UP) => 2,
            Some(TOWARDS_ZERO) => 3,
            _ => 4,
        };
        let a = self.read_float(a, XMM0);
        self.asm.vex(Vex(1, 3, 0x0a | is_double(precision)), Word, to.0, a.0, a);
        self.asm.byte(mode | u8::from(!raise_inexact) << 3);
    }

    fn convert_from_integer(&mut self, precision: Precision, rd: F, a: X, width: Width, signed: bool) {
        self.asm.extend(width, signed, RAX, self.source(a));
        if width == Double && !signed {
            self.asm.test(Double, RAX, RAX);
            self.step_if(Cc::Sign);
        }
        let (to, ones) = (Self::float_destination(rd), self.all_ones(XMM1));
        self.asm.vex(scalar(precision, FROM_INTEGER), Double, to.0, ones.0, RAX);
        self.write_float(precision, rd, to);
    }

    fn convert_to_integer(&mut self, Float { precision, rd, rs1, rm, .. }: Float, width: Width, signed: bool) {
        // Only a value well inside the range is converted here, which the word with its exponent tells.
        let bound = (1u64 << if width == Double { 63 } else { 32 - u32::from(signed) }) as f32;
        let (a, bound) = (F(rs1), [bound.to_bits(), (f64::from(bound).to_bits() >> 32) as u32]);
        self.bits(precision.width(), a);
        if precision == Precision::Double {
            self.asm.shift(Shift::Shr, Double, RAX, 32);
        }
        if signed {
            self.asm.arith_imm(Arith::And, Word, RAX, i32::MAX);
        }
        self.asm.arith_imm(Arith::Cmp, Word, RAX, bound[usize::from(is_double(precision))] as i32 - 1);
        self.step_if(Cc::AboveEqual);
        let (opcode, value) = match rm {
            Some(TOWARDS_ZERO) => (TRUNCATE, abi::float_place(a)),
            Some(Float::DYNAMIC) => (TO_INTEGER, abi::float_place(a)),
            Some(AWAY) => {
                // The whole part, plus the whole part of twice the rest. Each step is exact.
                self.round(precision, XMM1, a, Some(TOWARDS_ZERO), true);
                let value = self.read_float(a, XMM0);
                self.asm.vex(scalar(precision, SUB), Word, XMM0.0, value.0, XMM1);
                self.asm.vex(scalar(precision, ADD), Word, XMM0.0, XMM0.0, XMM0);
                self.asm.vex(scalar(precision, TRUNCATE), Double, RAX.0, 0, XMM0);
                self.asm.vex(scalar(precision, TRUNCATE), Double, RCX.0, 0, XMM1);
                self.asm.arith(Arith::Add, Double, RAX, RCX);
                return self.finish(if signed { Double } else { width }, X(rd), RAX);
            }
            _ => {
                self.round(precision, XMM0, a, rm, true);
                (TRUNCATE, XMM0.into())
            }
        };
        let to = self.destination(X(rd));
        self.asm.vex(scalar(precision, opcode), Double, to.0, 0, value);
        self.finish(if signed { Double } else { width }, X(rd), to);
    }

    /// Handles normal numbers and zeros.
    fn classify(&mut self, precision: Precision, rd: X, a: F) {
        let (width, exponent_bits) = (precision.width(), if precision == Precision::Single { 8 } else { 11 });
        let step = self.step_stub();
        self.bits(width, a);
        self.asm.lea(width, RCX, Mem::new(RAX, 0).indexed(RAX, 0));
        self.asm.shift(Shift::Shr, width, RCX, 8 * width as u8 - exponent_bits);
        self.asm.arith_imm(Arith::Sub, Word, RCX, 1);
        self.asm.arith_imm(Arith::Cmp, Word, RCX, (1 << exponent_bits) - 2);
        // The classes for a positive and a negative sign are in the two bytes.
        self.asm.mov_imm(RCX, 1 << 6 | 1 << 1 << 8);
        self.detour(Cc::AboveEqual, |this| {
            this.asm.lea(width, RCX, Mem::new(RAX, 0).indexed(RAX, 0));
            this.asm.test(width, RCX, RCX);
            this.asm.transfer(Transfer::If(Cc::NotEqual), step);
            this.asm.mov_imm(RCX, 1 << 4 | 1 << 3 << 8);
        });
        self.asm.shift(Shift::Sar, width, RAX, 8 * width as u8 - 1);
        self.asm.arith_imm(Arith::And, Word, RAX, 8);
        self.asm.shift_by(Shift::Shr, Word, RAX, RCX, RAX);
        self.asm.extend(Width::Byte, false, RAX, RAX);
        self.write(rd, RAX);
    }
}
