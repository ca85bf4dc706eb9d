//! Conversions between formats, to and from integers, and to integral values.

use super::format::Value::{Finite, Infinite, Nan, Zero};
use super::format::{Number, unpack};
use super::{Double, Env, Format, Rounding, flags};

/// The integer side of a conversion: `w`, `wu`, `l` or `lu`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Integer {
    I32,
    U32,
    I64,
    U64,
}

impl Integer {
    fn limits(self) -> (i128, i128) {
        match self {
            Self::I32 => (i32::MIN.into(), i32::MAX.into()),
            Self::U32 => (0, u32::MAX.into()),
            Self::I64 => (i64::MIN.into(), i64::MAX.into()),
            Self::U64 => (0, u64::MAX.into()),
        }
    }

    fn read(self, register: u64) -> i128 {
        match self {
            Self::I32 => (register as i32).into(),
            Self::U32 => (register as u32).into(),
            Self::I64 => (register as i64).into(),
            Self::U64 => register.into(),
        }
    }

    fn write(self, value: i128) -> u64 {
        match self {
            Self::I32 | Self::U32 => value as i32 as u64,
            Self::I64 | Self::U64 => value as u64,
        }
    }
}

impl Env {
    pub fn convert<From: Format, To: Format>(&mut self, a: u64) -> u64 {
        let sign = To::sign(From::is_negative(a));
        match unpack::<From>(a) {
            Finite(x) => self.pack::<To>(x),
            Zero => sign,
            Infinite => sign | To::INFINITY,
            Nan => {
                self.propagate_nan::<From>(&[a]);
                To::CANONICAL_NAN
            }
        }
    }

    /// Converts with saturation, to what the `x` register gets: a 32-bit result is sign-extended even if unsigned.
    pub fn to_int<F: Format>(&mut self, a: u64, integer: Integer) -> u64 {
        let (value, inexact) = nearest_integer::<F>(a, self.rounding);
        integer.write(self.saturate(value, inexact, integer))
    }

    /// Zfa's `fcvtmod.w.d`: truncates, and keeps the low 32 bits. The flags are those of `fcvt.w.d`.
    pub fn to_i32_modular(&mut self, a: u64) -> u64 {
        let (value, inexact) = nearest_integer::<Double>(a, Rounding::TowardZero);
        self.saturate(value, inexact, Integer::I32);
        Integer::I32.write(value)
    }

    /// Converts the part of the `x` register that `integer` selects.
    pub fn from_int<F: Format>(&mut self, x: u64, integer: Integer) -> u64 {
        let value = integer.read(x);
        self.pack_integer::<F>(value < 0, value.unsigned_abs() as u64)
    }

    /// Zfa's `fround`, or with `exact` its `froundnx`, which raises inexact when the value changes.
    pub fn round<F: Format>(&mut self, a: u64, exact: bool) -> u64 {
        match unpack::<F>(a) {
            Nan => self.propagate_nan::<F>(&[a]),
            Finite(x) if x.exponent < 0 => {
                let (whole, inexact) = self.rounding.shift_right(x.negative, x.significand, x.exponent.unsigned_abs());
                self.raise_if(exact && inexact, flags::INEXACT);
                self.pack_integer::<F>(x.negative, whole)
            }
            _ => a,
        }
    }

    fn pack_integer<F: Format>(&mut self, negative: bool, magnitude: u64) -> u64 {
        match magnitude {
            0 => F::sign(negative),
            significand => self.pack::<F>(Number { negative, exponent: 0, significand }),
        }
    }

    /// A value out of range is invalid, and then not inexact.
    fn saturate(&mut self, value: i128, inexact: bool, integer: Integer) -> i128 {
        let (min, max) = integer.limits();
        let clamped = value.clamp(min, max);
        self.raise_if(clamped != value, flags::INVALID);
        self.raise_if(clamped == value && inexact, flags::INEXACT);
        clamped
    }
}

/// Rounds to an integer, and says whether that is inexact. Anything huge, and a NaN as if it were positive, gives a
/// stand-in that is out of every range and has the right low 32 bits.
fn nearest_integer<F: Format>(a: u64, rounding: Rounding) -> (i128, bool) {
    const HUGE: i128 = 1 << 96;
    let (magnitude, inexact) = match unpack::<F>(a) {
        Nan => return (HUGE, false),
        Zero => (0, false),
        Infinite => (HUGE, false),
        Finite(x) if x.exponent >= 0 => (i128::from(x.significand) << x.exponent.min(32), false),
        Finite(x) => {
            let (whole, inexact) = rounding.shift_right(x.negative, x.significand, x.exponent.unsigned_abs());
            (whole.into(), inexact)
        }
    };
    (if F::is_negative(a) { -magnitude } else { magnitude }, inexact)
}
