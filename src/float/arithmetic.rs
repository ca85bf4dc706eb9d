//! The arithmetic operations. Each settles the special operands, or computes in 128 bits and rounds once.

use super::format::Value::{Finite, Infinite, Nan, Zero};
use super::format::{Number, unpack};
use super::rounding::shift_right_sticky;
use super::{Env, Format, Rounding, flags};

/// A term of a sum, ±`significand` × 2^`exponent`. Its leading one is bit 124 or 125, which leaves room for a carry.
/// Its low 20 bits are zero, so terms close enough to cancel are aligned without loss.
#[derive(Clone, Copy)]
struct Term {
    negative: bool,
    exponent: i32,
    significand: u128,
}

impl Term {
    #[inline(always)]
    fn new(a: Number) -> Self {
        Self { negative: a.negative, exponent: a.exponent - 62, significand: u128::from(a.significand) << 62 }
    }

    #[inline(always)]
    fn product(a: Number, b: Number) -> Self {
        Self {
            negative: a.negative != b.negative,
            exponent: a.exponent + b.exponent + 2,
            significand: (u128::from(a.significand) * u128::from(b.significand)) >> 2,
        }
    }
}

impl Env {
    pub fn add<F: Format>(&mut self, a: u64, b: u64) -> u64 {
        match (unpack::<F>(a), unpack::<F>(b)) {
            (Finite(x), Finite(y)) => self.sum::<F>(Term::new(x), Term::new(y)),
            (Nan, _) | (_, Nan) => self.propagate_nan::<F>(&[a, b]),
            (Infinite, Infinite) if a != b => self.invalid::<F>(),
            (Zero, Zero) if a != b => self.cancelled::<F>(),
            (Infinite, _) | (_, Zero) => a,
            (_, Infinite) | (Zero, _) => b,
        }
    }

    pub fn sub<F: Format>(&mut self, a: u64, b: u64) -> u64 {
        self.add::<F>(a, b ^ F::SIGN)
    }

    pub fn mul<F: Format>(&mut self, a: u64, b: u64) -> u64 {
        let sign = (a ^ b) & F::SIGN;
        match (unpack::<F>(a), unpack::<F>(b)) {
            (Finite(x), Finite(y)) => {
                let Term { negative, exponent, significand } = Term::product(x, y);
                self.pack_wide::<F>(negative, exponent, significand)
            }
            (Nan, _) | (_, Nan) => self.propagate_nan::<F>(&[a, b]),
            (Infinite, Zero) | (Zero, Infinite) => self.invalid::<F>(),
            (Infinite, _) | (_, Infinite) => sign | F::INFINITY,
            (Zero, _) | (_, Zero) => sign,
        }
    }

    /// `a` × `b` + `c`, rounded once. Zero times infinity is invalid even when `c` is a quiet NaN.
    pub fn mul_add<F: Format>(&mut self, a: u64, b: u64, c: u64) -> u64 {
        match (unpack::<F>(a), unpack::<F>(b), unpack::<F>(c)) {
            (Finite(x), Finite(y), Finite(z)) => self.sum::<F>(Term::product(x, y), Term::new(z)),
            (Finite(_), Finite(_), Zero) => self.mul::<F>(a, b),
            (Finite(_), Finite(_), Infinite) => c,
            (Finite(_), Finite(_), Nan) => self.propagate_nan::<F>(&[c]),
            _ => {
                // The product is a zero, an infinity or a NaN, so it needs no rounding.
                let product = self.mul::<F>(a, b);
                self.add::<F>(product, c)
            }
        }
    }

    pub fn div<F: Format>(&mut self, a: u64, b: u64) -> u64 {
        let sign = (a ^ b) & F::SIGN;
        match (unpack::<F>(a), unpack::<F>(b)) {
            (Finite(x), Finite(y)) => {
                let (dividend, divisor) = (u128::from(x.significand) << 63, u128::from(y.significand));
                let quotient = dividend / divisor;
                let significand = quotient as u64 | u64::from(quotient * divisor != dividend);
                self.pack::<F>(Number { negative: sign != 0, exponent: x.exponent - y.exponent - 63, significand })
            }
            (Nan, _) | (_, Nan) => self.propagate_nan::<F>(&[a, b]),
            (Infinite, Infinite) | (Zero, Zero) => self.invalid::<F>(),
            (Infinite, _) => sign | F::INFINITY,
            (Zero, _) | (_, Infinite) => sign,
            (Finite(_), Zero) => {
                self.flags |= flags::DIVIDE_BY_ZERO;
                sign | F::INFINITY
            }
        }
    }

    pub fn sqrt<F: Format>(&mut self, a: u64) -> u64 {
        match unpack::<F>(a) {
            Nan => self.propagate_nan::<F>(&[a]),
            Zero => a,
            _ if F::is_negative(a) => self.invalid::<F>(),
            Infinite => a,
            Finite(x) => {
                let shift = 64 - (x.exponent & 1);
                let radicand = u128::from(x.significand) << shift;
                let root = radicand.isqrt();
                let significand = root as u64 | u64::from(root * root != radicand);
                self.pack::<F>(Number { negative: false, exponent: (x.exponent - shift) / 2, significand })
            }
        }
    }

    #[inline(always)]
    fn sum<F: Format>(&mut self, a: Term, b: Term) -> u64 {
        let (high, low) = if a.exponent >= b.exponent { (a, b) } else { (b, a) };
        let aligned = shift_right_sticky(low.significand, high.exponent.abs_diff(low.exponent)) as i128;
        let total = high.significand as i128 + if high.negative == low.negative { aligned } else { -aligned };
        if total == 0 {
            return self.cancelled::<F>();
        }
        self.pack_wide::<F>(high.negative != (total < 0), high.exponent, total.unsigned_abs())
    }

    /// The zero that opposite terms add up to.
    fn cancelled<F: Format>(&self) -> u64 {
        F::sign(self.rounding == Rounding::Down)
    }
}
