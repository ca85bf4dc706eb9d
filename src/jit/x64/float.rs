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
const SQRT: u8 = 0x51;
pub const ADD: u8 = 0x58;
const MUL: u8 = 0x59;
const CONVERT: u8 = 0x5a;
pub const SUB: u8 = 0x5c;
const MIN: u8 = 0x5d;
const DIV: u8 = 0x5e;
const MAX: u8 = 0x5f;
const COMPARE: u8 = 0xc2;

pub const NEAREST: u8 = 0;
pub const TOWARDS_ZERO: u8 = 1;
pub const DOWN: u8 = 2;
pub const UP: u8 = 3;
pub const AWAY: u8 = 4;

pub fn scalar(precision: Precision, opcode: u8) -> Vex {
    Vex(if precision == Precision::Single { 2 } else { 3 }, 1, opcode)
}

pub fn is_double(precision: Precision) -> u8 {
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
    pub(super) fn bits(&mut self, width: Width, register: F) {
        match abi::pinned_float(register) {
            Some(host) => self.asm.vex(MOVE_OUT, width, host.0, 0, RAX),
            None => self.asm.mov(width, RAX, abi::float_home(register)),
        }
    }

    pub(super) fn read_float(&mut self, register: F, scratch: Xmm) -> Xmm {
        let host = abi::pinned_float(register).unwrap_or(scratch);
        copy(self.asm, host, abi::float_place(register));
        host
    }

    pub(super) fn float_destination(rd: F) -> Xmm {
        abi::pinned_float(rd).unwrap_or(XMM0)
    }

    pub(super) fn write_float(&mut self, precision: Precision, rd: F, value: Xmm) {
        match abi::pinned_float(rd) {
            Some(host) => copy(self.asm, host, value.into()),
            None => store(self.asm, abi::float_home(rd), value),
        }
        self.boxed = self.boxed & !(1 << rd.0) | u32::from(precision == Precision::Single) << rd.0;
    }

    pub(super) fn all_ones(&mut self, register: Xmm) -> Xmm {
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
    pub(super) fn compare_quietly(&mut self, precision: Precision, a: Xmm, b: impl Into<Rm>) {
        self.asm.vex(Vex(is_double(precision), 1, 0x2e), Word, a.0, 0, b);
    }

    /// Writes a result, as the canonical NaN if it is any NaN.
    fn write_canonical(&mut self, precision: Precision, rd: F, value: Xmm) {
        self.compare_quietly(precision, value, value);
        self.detour(Cc::Parity, |this| this.canonical_nan(precision, value));
        self.write_float(precision, rd, value);
    }

    fn canonical_nan(&mut self, precision: Precision, to: Xmm) {
        let nan = match precision {
            Precision::Single => float::Single::CANONICAL_NAN | Precision::NAN_BOX,
            Precision::Double => float::Double::CANONICAL_NAN,
        };
        self.asm.mov_imm(RAX, nan);
        self.asm.vex(MOVE_IN, Double, to.0, 0, RAX);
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
            Min | Minimum => self.extreme(MIN, OR, float),
            Max | Maximum => self.extreme(MAX, AND, float),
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
        self.compare_quietly(precision, XMM0, XMM0);
        self.detour(Cc::Parity, |this| {
            // The host does not raise invalid for zero times infinity plus a quiet NaN. A product with zero raises
            // nothing else.
            this.asm.vex(XOR, Word, XMM0.0, XMM0.0, XMM0);
            this.compare_quietly(precision, XMM0, a);
            let zero = this.asm.open(Transfer::If(Cc::Equal));
            this.compare_quietly(precision, XMM0, abi::float_place(b));
            let neither = this.asm.open(Transfer::If(Cc::NotEqual));
            this.asm.land(zero);
            this.asm.vex(scalar(precision, MUL), Word, XMM0.0, a.0, abi::float_place(b));
            this.asm.land(neither);
            this.canonical_nan(precision, XMM0);
        });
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
    fn extreme(&mut self, opcode: u8, merge: Vex, Float { op, precision, rd, rs1, rs2, .. }: Float) {
        let (to, a, b) = (Self::float_destination(F(rd)), self.read_float(F(rs1), XMM0), self.read_float(F(rs2), XMM1));
        self.compare_quietly(precision, a, b);
        let equal_or_unordered = self.asm.open(Transfer::If(Cc::Equal));
        self.asm.vex(scalar(precision, opcode), Word, to.0, a.0, b);
        let done = self.asm.here();
        self.cold(|this| {
            this.asm.land(equal_or_unordered);
            let unordered = this.asm.open(Transfer::If(Cc::Parity));
            this.asm.vex(merge, Word, to.0, a.0, b);
            this.asm.transfer(Transfer::Jump, done);
            this.asm.land(unordered);
            for number in [a, b].into_iter().filter(|_| matches!(op, FloatOp::Min | FloatOp::Max)) {
                this.compare_quietly(precision, number, number);
                let is_nan = this.asm.open(Transfer::If(Cc::Parity));
                copy(this.asm, to, number.into());
                this.asm.transfer(Transfer::Jump, done);
                this.asm.land(is_nan);
            }
            this.canonical_nan(precision, to);
            this.asm.transfer(Transfer::Jump, done);
        });
        self.write_float(precision, F(rd), to);
    }

    fn predicate(&mut self, predicate: u8, precision: Precision, rd: X, a: F, b: F) {
        let (to, a) = (self.destination(rd), self.read_float(a, XMM0));
        self.asm.vex(scalar(precision, COMPARE), Word, XMM0.0, a.0, abi::float_place(b));
        self.asm.byte(predicate);
        self.asm.vex(MOVE_OUT, Word, XMM0.0, 0, to);
        self.asm.arith_imm(Arith::And, Word, to, 1);
        self.write(rd, to);
    }

    fn classify(&mut self, precision: Precision, rd: X, a: F) {
        let (width, exponent_bits) = (precision.width(), if precision == Precision::Single { 8 } else { 11 });
        self.bits(width, a);
        self.asm.lea(width, RCX, Mem::new(RAX, 0).indexed(RAX, 0));
        self.asm.shift(Shift::Shr, width, RCX, 8 * width as u8 - exponent_bits);
        self.asm.arith_imm(Arith::Sub, Word, RCX, 1);
        self.asm.arith_imm(Arith::Cmp, Word, RCX, (1 << exponent_bits) - 2);
        // The classes for a positive and a negative sign are in the two halves.
        let classes = |positive: u32, negative: u32| 1 << positive | 1 << negative << 16;
        self.asm.mov_imm(RCX, classes(6, 1));
        self.detour(Cc::AboveEqual, |this| {
            // With the exponent's last bit as the sign, the fraction's first bit is the next.
            this.asm.mov(width, RCX, RAX);
            this.asm.shift(Shift::Shl, width, RCX, exponent_bits);
            this.asm.test(width, RCX, RCX);
            let mut found = Vec::new();
            let mut case = |this: &mut Self, cc, classes| {
                let other = this.asm.open(Transfer::If(cc));
                this.asm.mov_imm(RCX, classes);
                found.push(this.asm.open(Transfer::Jump));
                this.asm.land(other);
            };
            case(this, Cc::NotEqual, classes(4, 3));
            case(this, Cc::Sign, classes(5, 2));
            this.asm.arith(Arith::Add, width, RCX, RCX);
            case(this, Cc::NotEqual, classes(7, 0));
            case(this, Cc::Sign, classes(8, 8));
            this.asm.mov_imm(RCX, classes(9, 9));
            found.into_iter().for_each(|site| this.asm.land(site));
        });
        self.asm.shift(Shift::Sar, width, RAX, 8 * width as u8 - 1);
        self.asm.arith_imm(Arith::And, Word, RAX, 16);
        self.asm.shift_by(Shift::Shr, Word, RAX, RCX, RAX);
        self.asm.extend(Width::Half, false, RAX, RAX);
        self.write(rd, RAX);
    }
}
