//! Between floating point and integers, and rounding to whole numbers.

use super::abi::{self, XMM0, XMM1};
use super::asm::{Arith, Cc, Mem, RAX, RCX, Reg, Shift, Transfer, Vex, Xmm};
use super::emit::Emitter;
use super::float::{ADD, AWAY, DOWN, NEAREST, SUB, TOWARDS_ZERO, UP, is_double, scalar};
use crate::isa::Width::{self, Double, Word};
use crate::isa::{F, Float, Precision, X};

/// Opcodes for [`scalar`].
const FROM_INTEGER: u8 = 0x2a;
const TRUNCATE: u8 = 0x2c;
const TO_INTEGER: u8 = 0x2d;
/// Raises invalid for any NaN.
const COMPARE_LOUDLY: Vex = Vex(0, 1, 0x2f);

fn leading_word_of_power(precision: Precision, exponent: u8) -> i32 {
    if precision == Precision::Single { (127 + i32::from(exponent)) << 23 } else { (1023 + i32::from(exponent)) << 20 }
}

impl Emitter<'_> {
    /// Rounds to a whole number.
    pub(super) fn round(&mut self, precision: Precision, to: Xmm, a: F, rm: Option<u8>, raise_inexact: bool) {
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

    pub(super) fn convert_from_integer(&mut self, precision: Precision, rd: F, a: X, width: Width, signed: bool) {
        self.asm.extend(width, signed, RAX, self.source(a));
        let (to, ones) = (Self::float_destination(rd), self.all_ones(XMM1));
        let convert = |this: &mut Self| this.asm.vex(scalar(precision, FROM_INTEGER), Double, to.0, ones.0, RAX);
        let large = (width == Double && !signed).then(|| {
            self.asm.test(Double, RAX, RAX);
            self.asm.open(Transfer::If(Cc::Sign))
        });
        convert(self);
        if let Some(large) = large {
            let done = self.asm.here();
            self.cold(|this| {
                // Half of it rounds alike, as long as it keeps a trace of the lowest bit.
                this.asm.land(large);
                this.asm.mov(Word, RCX, RAX);
                this.asm.arith_imm(Arith::And, Word, RCX, 1);
                this.asm.shift(Shift::Shr, Double, RAX, 1);
                this.asm.arith(Arith::Or, Double, RAX, RCX);
                convert(this);
                this.asm.vex(scalar(precision, ADD), Word, to.0, to.0, to);
                this.asm.transfer(Transfer::Jump, done);
            });
        }
        self.write_float(precision, rd, to);
    }

    /// Puts in `RAX` the word of a register that has its sign and exponent.
    fn leading_word(&mut self, precision: Precision, register: F) {
        self.bits(precision.width(), register);
        if precision == Precision::Double {
            self.asm.shift(Shift::Shr, Double, RAX, 32);
        }
    }

    pub(super) fn convert_to_integer(
        &mut self,
        Float { precision, rd, rs1, rm, .. }: Float,
        width: Width,
        signed: bool,
    ) {
        // The host converts only a value well inside the range.
        let (a, to, bits) = (F(rs1), self.destination(X(rd)), 8 * width as u8 - u8::from(signed));
        self.leading_word(precision, a);
        if signed {
            self.asm.arith_imm(Arith::And, Word, RAX, i32::MAX);
        }
        self.asm.arith_imm(Arith::Cmp, Word, RAX, leading_word_of_power(precision, bits.min(63)) - 1);
        let (outside, step) = (self.asm.open(Transfer::If(Cc::AboveEqual)), self.step_stub());
        self.round_to_integer(precision, to, a, rm);
        let done = self.asm.here();
        self.cold(|this| {
            // A value well outside saturates. One near a limit is the interpreter's.
            this.asm.land(outside);
            let saturate = |this: &mut Self, result: u64| {
                let nan = this.all_ones(XMM1);
                this.asm.vex(COMPARE_LOUDLY, Word, nan.0, 0, nan);
                this.asm.mov_imm(to, result);
                this.asm.transfer(Transfer::Jump, done);
            };
            let require_beyond = |this: &mut Self, power: u8| {
                this.asm.arith_imm(Arith::And, Word, RAX, i32::MAX);
                this.asm.arith_imm(Arith::Cmp, Word, RAX, leading_word_of_power(precision, power));
                this.asm.transfer(Transfer::If(Cc::BelowEqual), step);
            };
            let value = this.read_float(a, XMM0);
            this.compare_quietly(precision, value, value);
            let is_nan = this.asm.open(Transfer::If(Cc::Parity));
            this.leading_word(precision, a);
            this.asm.test(Word, RAX, RAX);
            let is_negative = this.asm.open(Transfer::If(Cc::Sign));
            require_beyond(this, bits);
            this.asm.land(is_nan);
            saturate(this, u64::MAX >> (64 - bits));
            this.asm.land(is_negative);
            require_beyond(this, if signed { bits } else { 0 });
            saturate(this, if signed { !0 << bits } else { 0 });
        });
        self.finish(if signed { Double } else { width }, X(rd), to);
    }

    fn round_to_integer(&mut self, precision: Precision, to: Reg, a: F, rm: Option<u8>) {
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
                return self.asm.lea(Double, to, Mem::new(RAX, 0).indexed(RCX, 0));
            }
            _ => {
                self.round(precision, XMM0, a, rm, true);
                (TRUNCATE, XMM0.into())
            }
        };
        self.asm.vex(scalar(precision, opcode), Double, to.0, 0, value);
    }
}
