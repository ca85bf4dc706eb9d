//! The binary interchange formats, and taking their encodings apart.

/// A binary format of at most 64 bits. Two widths define it.
pub trait Format: Copy + 'static {
    const BITS: u32;
    /// The width of the trailing significand field.
    const FRACTION_BITS: u32;

    const SIGN: u64 = 1 << (Self::BITS - 1);
    const MIN_NORMAL: u64 = 1 << Self::FRACTION_BITS;
    const INFINITY: u64 = Self::SIGN - Self::MIN_NORMAL;
    const CANONICAL_NAN: u64 = Self::INFINITY | Self::MIN_NORMAL >> 1;
    const BIAS: i32 = (Self::INFINITY >> (Self::FRACTION_BITS + 1)) as i32;

    /// The sign bit of a negative or a positive value, which is also that zero.
    #[inline]
    fn sign(negative: bool) -> u64 {
        if negative { Self::SIGN } else { 0 }
    }

    #[inline]
    fn magnitude(a: u64) -> u64 {
        a & (Self::SIGN - 1)
    }

    #[inline]
    fn is_negative(a: u64) -> bool {
        a & Self::SIGN != 0
    }

    #[inline]
    fn is_nan(a: u64) -> bool {
        Self::magnitude(a) > Self::INFINITY
    }

    #[inline]
    fn is_signalling(a: u64) -> bool {
        Self::is_nan(a) && Self::magnitude(a) < Self::CANONICAL_NAN
    }
}

/// binary32, of the F extension.
#[derive(Clone, Copy)]
pub struct Single;

impl Format for Single {
    const BITS: u32 = 32;
    const FRACTION_BITS: u32 = 23;
}

/// binary64, of the D extension.
#[derive(Clone, Copy)]
pub struct Double;

impl Format for Double {
    const BITS: u32 = 64;
    const FRACTION_BITS: u32 = 52;
}

/// The number ±`significand` × 2^`exponent`, which is not zero.
#[derive(Clone, Copy)]
pub(super) struct Number {
    pub negative: bool,
    pub exponent: i32,
    pub significand: u64,
}

pub(super) enum Value {
    Zero,
    /// Normal or subnormal. Either way, bit 63 of the significand is set.
    Finite(Number),
    Infinite,
    Nan,
}

#[inline(always)]
pub(super) fn unpack<F: Format>(a: u64) -> Value {
    let magnitude = F::magnitude(a);
    let (biased, significand, shift) = if (F::MIN_NORMAL..F::INFINITY).contains(&magnitude) {
        ((magnitude >> F::FRACTION_BITS) as i32, magnitude | F::MIN_NORMAL, 63 - F::FRACTION_BITS)
    } else if magnitude == 0 {
        return Value::Zero;
    } else if magnitude < F::MIN_NORMAL {
        (1, magnitude, magnitude.leading_zeros())
    } else {
        return if magnitude == F::INFINITY { Value::Infinite } else { Value::Nan };
    };
    Value::Finite(Number {
        negative: F::is_negative(a),
        exponent: biased - F::BIAS - (F::FRACTION_BITS + shift) as i32,
        significand: significand << shift,
    })
}

/// `fclass`: a mask with one of ten bits set.
pub fn classify<F: Format>(a: u64) -> u64 {
    // The eight signed classes mirror each other, from negative infinity in bit 0 to positive infinity in bit 7.
    let from_zero = match unpack::<F>(a) {
        Value::Nan => return if F::is_signalling(a) { 1 << 8 } else { 1 << 9 },
        Value::Zero => 0,
        Value::Finite(_) if F::magnitude(a) < F::MIN_NORMAL => 1,
        Value::Finite(_) => 2,
        Value::Infinite => 3,
    };
    1 << if F::is_negative(a) { 3 - from_zero } else { 4 + from_zero }
}

/// Zfa's `fli`: the constant that the five low bits of `index` select.
pub fn constant<F: Format>(index: u8) -> u64 {
    // Each finite constant is (1 + quarters / 4) × 2^exponent.
    let encode = |exponent: i32, quarters: u8| match exponent + F::BIAS {
        // These two arms are for formats as narrow as binary16, where 2^-16 is subnormal and 2^16 is infinity.
        biased @ ..=0 => F::MIN_NORMAL >> (1 - biased),
        biased if biased > 2 * F::BIAS => F::INFINITY,
        biased => (biased as u64) << F::FRACTION_BITS | u64::from(quarters) << (F::FRACTION_BITS - 2),
    };
    match index % 32 {
        0 => F::SIGN | encode(0, 0),
        1 => F::MIN_NORMAL,
        i @ 2..=7 => encode([-16, -15, -8, -7, -4, -3][usize::from(i - 2)], 0),
        i @ 8..=22 => encode(i32::from(i / 4) - 4, i % 4),
        i @ 23..=29 => encode([2, 3, 4, 7, 8, 15, 16][usize::from(i - 23)], 0),
        30 => F::INFINITY,
        _ => F::CANONICAL_NAN,
    }
}
