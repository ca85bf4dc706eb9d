//! Rounding an exact result to a format: the one place that decides overflow and underflow.
//!
//! A result too long to hold is cut short and its lowest bit set ("sticky") if anything was lost. That rounds as the
//! exact result would, provided that it keeps two bits more than the format's precision.

use super::format::Number;
use super::{Env, Format, flags};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    NearestEven,
    TowardZero,
    Down,
    Up,
    NearestAway,
}

impl Rounding {
    /// Decodes `frm` or an instruction's `rm` field. The reserved values and "dynamic" are `None`.
    #[inline]
    pub fn from_bits(rm: u8) -> Option<Rounding> {
        [Self::NearestEven, Self::TowardZero, Self::Down, Self::Up, Self::NearestAway].get(usize::from(rm)).copied()
    }

    /// Rounds ±`magnitude` / 2^`shift` to an integer. Returns that integer's magnitude, and whether it is inexact.
    #[inline(always)]
    pub(super) fn shift_right(self, negative: bool, magnitude: u64, shift: u32) -> (u64, bool) {
        const HALF: u64 = 1 << 63;
        let fixed_point = shift_right_sticky(u128::from(magnitude) << 64, shift);
        let (whole, fraction) = ((fixed_point >> 64) as u64, fixed_point as u64);
        let away = match self {
            Self::NearestEven => fraction > HALF - (whole & 1),
            Self::TowardZero => false,
            Self::Down => negative && fraction != 0,
            Self::Up => !negative && fraction != 0,
            Self::NearestAway => fraction >= HALF,
        };
        (whole + u64::from(away), fraction != 0)
    }
}

#[inline(always)]
pub(super) fn shift_right_sticky(x: u128, shift: u32) -> u128 {
    let shift = shift.min(127);
    x >> shift | u128::from(x & ((1 << shift) - 1) != 0)
}

impl Env {
    /// Rounds and encodes a number whose significand need not be normalised.
    #[inline(always)]
    pub(super) fn pack<F: Format>(&mut self, number: Number) -> u64 {
        let Number { negative, exponent, significand } = number;
        let zeros = significand.leading_zeros();
        let significand = significand << zeros;
        let biased = exponent + 63 - zeros as i32 + F::BIAS;
        let spare = 63 - F::FRACTION_BITS;
        let (rounded, inexact) = self.rounding.shift_right(negative, significand, spare);

        if biased < 1 {
            // Tininess is judged on `rounded`, which had no bound on its exponent.
            let tiny = biased < 0 || rounded < 2 * F::MIN_NORMAL;
            let (subnormal, inexact) = self.rounding.shift_right(negative, significand, spare + (1 - biased) as u32);
            self.raise_if(inexact, flags::INEXACT);
            self.raise_if(inexact && tiny, flags::UNDERFLOW);
            return F::sign(negative) | subnormal;
        }
        // The leading one, and any carry out of rounding, add to the exponent field.
        let magnitude = (((biased - 1).min(2 * F::BIAS) as u64) << F::FRACTION_BITS) + rounded;
        if magnitude >= F::INFINITY {
            return self.overflow::<F>(negative);
        }
        self.raise_if(inexact, flags::INEXACT);
        F::sign(negative) | magnitude
    }

    /// The same, for the number ±`significand` × 2^`exponent` of double width.
    #[inline(always)]
    pub(super) fn pack_wide<F: Format>(&mut self, negative: bool, exponent: i32, significand: u128) -> u64 {
        let zeros = significand.leading_zeros();
        let significand = shift_right_sticky(significand << zeros, 64) as u64;
        self.pack::<F>(Number { negative, exponent: exponent + 64 - zeros as i32, significand })
    }

    #[cold]
    fn overflow<F: Format>(&mut self, negative: bool) -> u64 {
        self.flags |= flags::OVERFLOW | flags::INEXACT;
        let stays_finite = match self.rounding {
            Rounding::NearestEven | Rounding::NearestAway => false,
            Rounding::TowardZero => true,
            Rounding::Down => !negative,
            Rounding::Up => negative,
        };
        F::sign(negative) | (F::INFINITY - u64::from(stays_finite))
    }
}
