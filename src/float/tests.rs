//! Compares every operation with Berkeley SoftFloat's RISC-V build, and the rest with the specification.

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::flags::{INEXACT, INVALID};
use super::*;

const CASES: usize = 30_000;

/// Seeded operands that crowd around the edges: extreme exponents, integer limits, runs of ones and near ties.
struct Operands(TestRng);

impl Operands {
    fn new() -> Self {
        Self(TestRng::deterministic_rng(RngAlgorithm::XorShift))
    }

    fn below(&mut self, limit: u64) -> u64 {
        self.0.next_u64() % limit
    }

    fn pattern(&mut self) -> u64 {
        let run = (u64::MAX >> self.below(64)) << self.below(64);
        match self.below(8) {
            0 => 0,
            1 => self.below(5).wrapping_sub(2),
            2 => run,
            3 => !run,
            4 => run ^ 1 << self.below(64),
            5 => self.0.next_u64() & run,
            _ => self.0.next_u64(),
        }
    }

    fn float<F: Format>(&mut self) -> u64 {
        let (bias, precision) = (F::BIAS as u64, u64::from(F::FRACTION_BITS) + 1);
        let exponent = match self.below(10) {
            0 => self.below(3),
            1 => 2 * bias + 1 - self.below(3),
            2 => self.below(precision + 3),
            3 | 4 => bias - 2 + self.below(4),
            5 => bias + [30, 62][self.below(2) as usize] + self.below(3),
            6 => bias + self.below(100),
            // Where narrowing to a single overflows or underflows.
            7 => {
                [bias + 126, bias.saturating_sub(128), bias.saturating_sub(151)][self.below(3) as usize] + self.below(3)
            }
            _ => self.below(2 * bias + 2),
        };
        F::sign(self.below(2) == 0) | exponent << F::FRACTION_BITS | self.pattern() & (F::MIN_NORMAL - 1)
    }

    /// Half of the time a value close to ±`a`, so that sums cancel.
    fn partner<F: Format>(&mut self, a: u64) -> u64 {
        let magnitude = match self.below(4) {
            0 => a.wrapping_add(self.below(5)).wrapping_sub(2),
            1 => a.wrapping_sub(self.below(64) << F::FRACTION_BITS) ^ self.pattern() & (F::MIN_NORMAL - 1),
            _ => return self.float::<F>(),
        };
        F::sign(self.below(2) == 0) | F::magnitude(magnitude)
    }
}

fn outcome(rm: u8, operation: impl FnOnce(&mut Env) -> u64) -> (u64, u8) {
    let mut env = Env::new(Rounding::from_bits(rm).unwrap());
    (operation(&mut env), env.flags)
}

/// Asserts that two expressions give the same bits and flags. SoftFloat numbers modes and flags as RISC-V does.
macro_rules! same {
    ($rm:expr, $operands:expr, |$env:ident| $ours:expr, $theirs:expr) => {{
        // SAFETY: SoftFloat's functions take plain values, and its state is local to the thread.
        let expected = unsafe {
            softfloat_sys::softfloat_detectTininess_write_helper(softfloat_sys::softfloat_tininess_afterRounding);
            softfloat_sys::softfloat_roundingMode_write_helper($rm);
            softfloat_sys::softfloat_exceptionFlags_write_helper(0);
            ($theirs as u64, softfloat_sys::softfloat_exceptionFlags_read_helper())
        };
        let actual = outcome($rm, |$env| $ours as u64);
        assert_eq!(actual, expected, "{} in mode {} of {:x?}", stringify!($ours), $rm, $operands);
    }};
}

macro_rules! agrees_with_softfloat {
    ($test:ident, $F:ty, $Other:ty, $wrap:ident, [$($binary:ident $their_binary:ident),*],
     [$($compare:ident $their_compare:ident),*], [$($integer:ident $int:ident $extend:ident $to:ident $from:ident),*],
     $mul_add:ident, $sqrt:ident, $round:ident, $convert:ident) => {
        #[test]
        #[allow(unsafe_code, clippy::unnecessary_cast)]
        fn $test() {
            use softfloat_sys::*;
            let mut operands = Operands::new();
            for _ in 0..CASES {
                let (a, n) = (operands.float::<$F>(), operands.pattern());
                let b = operands.partner::<$F>(a);
                let c = operands.partner::<$F>(outcome(0, |env| env.mul::<$F>(a, b)).0);
                let [x, y, z] = [a, b, c].map(|bits| $wrap { v: bits as _ });
                for rm in 0..5 {
                    $(same!(rm, [a, b], |env| env.$binary::<$F>(a, b), $their_binary(x, y).v);)*
                    $(same!(rm, [a, b], |env| env.$compare::<$F>(a, b), $their_compare(x, y));)*
                    $(same!(rm, a, |env| env.to_int::<$F>(a, Integer::$integer), $to(x, rm, true) as $extend);)*
                    $(same!(rm, n, |env| env.from_int::<$F>(n, Integer::$integer), $from(n as $int).v);)*
                    same!(rm, [a, b, c], |env| env.mul_add::<$F>(a, b, c), $mul_add(x, y, z).v);
                    same!(rm, a, |env| env.sqrt::<$F>(a), $sqrt(x).v);
                    same!(rm, a, |env| env.round::<$F>(a, false), $round(x, rm, false).v);
                    same!(rm, a, |env| env.round::<$F>(a, true), $round(x, rm, true).v);
                    same!(rm, a, |env| env.convert::<$F, $Other>(a), $convert(x).v);
                }
            }
        }
    };
}

agrees_with_softfloat!(
    singles_agree_with_softfloat, Single, Double, float32_t,
    [add f32_add, sub f32_sub, mul f32_mul, div f32_div],
    [eq f32_eq, lt f32_lt, le f32_le, lt_quiet f32_lt_quiet, le_quiet f32_le_quiet],
    [I32 i32 i32 f32_to_i32 i32_to_f32, U32 u32 i32 f32_to_ui32 ui32_to_f32,
     I64 i64 i64 f32_to_i64 i64_to_f32, U64 u64 i64 f32_to_ui64 ui64_to_f32],
    f32_mulAdd, f32_sqrt, f32_roundToInt, f32_to_f64
);

agrees_with_softfloat!(
    doubles_agree_with_softfloat, Double, Single, float64_t,
    [add f64_add, sub f64_sub, mul f64_mul, div f64_div],
    [eq f64_eq, lt f64_lt, le f64_le, lt_quiet f64_lt_quiet, le_quiet f64_le_quiet],
    [I32 i32 i32 f64_to_i32 i32_to_f64, U32 u32 i32 f64_to_ui32 ui32_to_f64,
     I64 i64 i64 f64_to_i64 i64_to_f64, U64 u64 i64 f64_to_ui64 ui64_to_f64],
    f64_mulAdd, f64_sqrt, f64_roundToInt, f64_to_f32
);

const NAN: u64 = 0x7ff8_0000_0000_0000;
const SIGNALLING: u64 = 0xfff0_0000_0000_0001;
const TWO: u64 = 2f64.to_bits();
const MINUS_ZERO: u64 = 1 << 63;

#[test]
fn minima_and_maxima_order_zeros_and_handle_nans() {
    // Its low word alone would be a signalling single.
    const QUIET: u64 = 0x7ff8_0000_ff80_0123;
    let (low, high) = ((-3f64).to_bits(), (-1f64).to_bits());
    for (a, b, results, flags) in [
        (low, high, [low, high, low, high], 0),
        (low, TWO, [low, TWO, low, TWO], 0),
        (0, MINUS_ZERO, [MINUS_ZERO, 0, MINUS_ZERO, 0], 0),
        (TWO, QUIET, [TWO, TWO, NAN, NAN], 0),
        (TWO, SIGNALLING, [TWO, TWO, NAN, NAN], INVALID),
        (QUIET, QUIET, [NAN; 4], 0),
        (QUIET, SIGNALLING, [NAN; 4], INVALID),
    ] {
        let operations = [Env::min::<Double>, Env::max::<Double>, Env::minimum::<Double>, Env::maximum::<Double>];
        for (operation, result) in operations.into_iter().zip(results) {
            assert_eq!(outcome(0, |env| operation(env, a, b)), (result, flags), "{a:x} {b:x}");
            assert_eq!(outcome(0, |env| operation(env, b, a)), (result, flags), "{b:x} {a:x}");
        }
    }
}

#[test]
fn the_root_of_minus_zero_is_itself() {
    assert_eq!(outcome(0, |env| env.sqrt::<Double>(MINUS_ZERO)), (MINUS_ZERO, 0));
}

#[test]
fn fused_zero_times_infinity_is_invalid_despite_a_quiet_addend() {
    assert_eq!(outcome(0, |env| env.mul_add::<Double>(0, Double::INFINITY, NAN)), (NAN, INVALID));
}

#[test]
fn flags_accrue() {
    let mut env = Env::new(Rounding::Up);
    env.sqrt::<Double>(TWO);
    env.add::<Double>(SIGNALLING, TWO);
    env.add::<Double>(TWO, TWO);
    assert_eq!(env.flags, INEXACT | INVALID);
}

#[test]
fn reserved_rounding_modes_do_not_decode() {
    assert!((5..=u8::MAX).all(|rm| Rounding::from_bits(rm).is_none()));
}

#[test]
fn modular_conversion_wraps_with_the_flags_of_a_truncating_one() {
    let mut operands = Operands::new();
    for _ in 0..CASES {
        let a = operands.float::<Double>();
        // The remainder is exact, and a NaN (also that of an infinity) casts to 0.
        let wrapped = (f64::from_bits(a) % 4_294_967_296.0) as i64 as i32 as u64;
        let (_, flags) = outcome(1, |env| env.to_int::<Double>(a, Integer::I32));
        assert_eq!(outcome(3, |env| env.to_i32_modular(a)), (wrapped, flags), "{a:x}");
    }
}

#[test]
fn each_class_has_its_bit() {
    let singles =
        [0xff80_0000, 0x8080_0000, 0x807f_ffff, 0x8000_0000, 0, 1, 0x7f7f_ffff, 0x7f80_0000, 0x7fbf_ffff, 0xffc0_0000];
    let doubles = [0xfff << 52, 0x801 << 52, MINUS_ZERO | 1, MINUS_ZERO, 0, 1, TWO, 0x7ff << 52, SIGNALLING, NAN];
    let masks = std::array::from_fn(|bit| 1 << bit);
    assert_eq!(singles.map(classify::<Single>), masks);
    assert_eq!(doubles.map(classify::<Double>), masks);
}

#[test]
fn constants_match_the_zfa_table() {
    #[rustfmt::skip]
    let table: [f32; 32] = [
        -1.0, f32::MIN_POSITIVE, 1.0 / 65536.0, 1.0 / 32768.0, 1.0 / 256.0, 1.0 / 128.0, 0.0625, 0.125,
        0.25, 0.3125, 0.375, 0.4375, 0.5, 0.625, 0.75, 0.875, 1.0, 1.25, 1.5, 1.75, 2.0, 2.5, 3.0, 4.0,
        8.0, 16.0, 128.0, 256.0, 32768.0, 65536.0, f32::INFINITY, f32::from_bits(0x7fc0_0000),
    ];
    for (index, value) in (0..).zip(table) {
        let double = match index {
            1 => f64::MIN_POSITIVE.to_bits(),
            31 => NAN,
            _ => f64::from(value).to_bits(),
        };
        assert_eq!((constant::<Single>(index), constant::<Double>(index)), (value.to_bits().into(), double));
    }
}

#[test]
fn constants_fit_a_narrow_format() {
    #[derive(Clone, Copy)]
    struct Half;
    impl Format for Half {
        const BITS: u32 = 16;
        const FRACTION_BITS: u32 = 10;
    }
    assert_eq!([1, 2, 3, 28, 29, 31].map(constant::<Half>), [0x400, 0x100, 0x200, 0x7800, 0x7c00, 0x7e00]);
}
