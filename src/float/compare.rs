//! Comparisons, and choosing the lesser or the greater of two values.

use std::cmp::{self, Ordering};

use super::{Env, Format, flags};

impl Env {
    pub fn eq<F: Format>(&mut self, a: u64, b: u64) -> bool {
        self.compare_quiet::<F>(a, b).is_some_and(Ordering::is_eq)
    }

    pub fn lt<F: Format>(&mut self, a: u64, b: u64) -> bool {
        self.compare_signalling::<F>(a, b).is_some_and(Ordering::is_lt)
    }

    pub fn le<F: Format>(&mut self, a: u64, b: u64) -> bool {
        self.compare_signalling::<F>(a, b).is_some_and(Ordering::is_le)
    }

    /// Zfa's `fltq`.
    pub fn lt_quiet<F: Format>(&mut self, a: u64, b: u64) -> bool {
        self.compare_quiet::<F>(a, b).is_some_and(Ordering::is_lt)
    }

    /// Zfa's `fleq`.
    pub fn le_quiet<F: Format>(&mut self, a: u64, b: u64) -> bool {
        self.compare_quiet::<F>(a, b).is_some_and(Ordering::is_le)
    }

    /// `fmin`: a number wins over a NaN.
    pub fn min<F: Format>(&mut self, a: u64, b: u64) -> u64 {
        let minimum = self.minimum::<F>(a, b);
        only_number::<F>(a, b).unwrap_or(minimum)
    }

    /// `fmax`: a number wins over a NaN.
    pub fn max<F: Format>(&mut self, a: u64, b: u64) -> u64 {
        let maximum = self.maximum::<F>(a, b);
        only_number::<F>(a, b).unwrap_or(maximum)
    }

    /// Zfa's `fminm`: a NaN wins over a number.
    pub fn minimum<F: Format>(&mut self, a: u64, b: u64) -> u64 {
        self.compare_quiet::<F>(a, b).map_or(F::CANONICAL_NAN, |_| cmp::min_by_key(a, b, rank::<F>))
    }

    /// Zfa's `fmaxm`: a NaN wins over a number.
    pub fn maximum<F: Format>(&mut self, a: u64, b: u64) -> u64 {
        self.compare_quiet::<F>(a, b).map_or(F::CANONICAL_NAN, |_| cmp::max_by_key(a, b, rank::<F>))
    }

    /// `None` if either operand is a NaN. Only a signalling one is invalid.
    fn compare_quiet<F: Format>(&mut self, a: u64, b: u64) -> Option<Ordering> {
        if F::is_nan(a) || F::is_nan(b) {
            self.propagate_nan::<F>(&[a, b]);
            return None;
        }
        Some(if F::magnitude(a | b) == 0 { Ordering::Equal } else { rank::<F>(&a).cmp(&rank::<F>(&b)) })
    }

    /// `None`, and invalid, if either operand is a NaN.
    fn compare_signalling<F: Format>(&mut self, a: u64, b: u64) -> Option<Ordering> {
        let ordering = self.compare_quiet::<F>(a, b);
        self.raise_if(ordering.is_none(), flags::INVALID);
        ordering
    }
}

/// An integer that sorts as the number does, with -0 below +0.
fn rank<F: Format>(a: &u64) -> i64 {
    let magnitude = F::magnitude(*a) as i64;
    if F::is_negative(*a) { !magnitude } else { magnitude }
}

/// The operand that is not a NaN, if just one is.
fn only_number<F: Format>(a: u64, b: u64) -> Option<u64> {
    (F::is_nan(a) != F::is_nan(b)).then_some(if F::is_nan(a) { b } else { a })
}
