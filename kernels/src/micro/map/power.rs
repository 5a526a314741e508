//! Powers with a fixed exponent. Zeros, infinities, NaN and negative bases follow IEEE 754's `pow`.

use std::f32::consts::{LN_2, LOG2_E};

use crate::micro::math;
use crate::simd::{Simd, Vector};

/// The way to raise to one exponent.
#[derive(Clone, Copy)]
pub(super) enum Power {
    Squaring(Squaring),
    Exponential(Exponential),
}

impl Power {
    pub fn new(exponent: f64) -> Power {
        let halves = 2.0 * exponent.abs();
        if halves <= 32.0 && f64::from(halves as u32) == halves {
            return Power::Squaring(Squaring {
                factors: halves as u32 / 2,
                has_root: halves as u32 % 2 == 1,
                is_reciprocal: exponent < 0.0,
            });
        }
        // The largest finite exponent is even, and has the results of an infinite one.
        let exponent = exponent.clamp(f32::MIN.into(), f32::MAX.into());
        let high = f32::from_bits((exponent as f32).to_bits() & !0xff);
        let parity = match exponent.abs() % 2.0 {
            0.0 => Parity::Even,
            1.0 => Parity::Odd,
            _ => Parity::Fractional,
        };
        Power::Exponential(Exponential { high, low: (exponent - f64::from(high)) as f32, parity })
    }
}

/// For small multiples of a half: repeated squaring, and perhaps a square root.
#[derive(Clone, Copy)]
pub(super) struct Squaring {
    factors: u32,
    has_root: bool,
    is_reciprocal: bool,
}

impl Squaring {
    #[inline(always)]
    pub fn of<S: Simd>(self, simd: S, mut x: S::V) -> S::V {
        // Reciprocals come first, or the product would overflow where the result is subnormal.
        let one = simd.splat(1.0);
        let mut result = one;
        if self.has_root {
            // Unlike a square root, a power ignores the signs of -0 and -inf.
            let infinity = simd.splat(f32::INFINITY);
            x = x.if_equal(simd.splat(f32::NEG_INFINITY), infinity, x + simd.zero());
            result = if self.is_reciprocal { one / x.sqrt() } else { x.sqrt() };
        }
        if self.factors == 0 {
            return result;
        }
        let mut square = if self.is_reciprocal { one / x } else { x };
        let mut left = self.factors;
        while left > 1 {
            if left % 2 == 1 {
                result = result * square;
            }
            square = square * square;
            left /= 2;
        }
        result * square
    }
}

/// For any exponent but 0: `e^(exponent ln |x|)`, with a sign.
#[derive(Clone, Copy)]
pub(super) struct Exponential {
    /// The exponent's first 16 bits, whose product with the binary exponent of an f32 is exact.
    high: f32,
    /// The rest of it.
    low: f32,
    parity: Parity,
}

#[derive(Clone, Copy)]
enum Parity {
    Even,
    Odd,
    Fractional,
}

impl Exponential {
    /// Two to this power overflows, and its reciprocal rounds to zero.
    const MAX_LOG2: f32 = 200.0;

    #[inline(always)]
    pub fn of<S: Simd>(self, simd: S, x: S::V) -> S::V {
        let zero = simd.zero();
        let one = simd.splat(1.0);
        let magnitude = self.of_positive(simd, math::abs(simd, x));
        match self.parity {
            Parity::Even => magnitude,
            Parity::Odd => {
                let of_zero = if self.high < 0.0 { one / x } else { x };
                x.if_less(zero, simd.splat(-0.0) - magnitude, x.if_equal(zero, of_zero, magnitude))
            }
            Parity::Fractional => {
                let of_negative =
                    x.if_equal(simd.splat(f32::NEG_INFINITY), magnitude, simd.splat(f32::NAN));
                // 1 stays 1 even if the exponent is NaN.
                x.if_less(zero, of_negative, x.if_equal(one, one, magnitude))
            }
        }
    }

    #[inline(always)]
    fn of_positive<S: Simd>(self, simd: S, x: S::V) -> S::V {
        let exponent = simd.splat(self.high + self.low);
        let (k, rest) = math::split_ln(simd, x);
        let log2 = exponent * rest.mul_add(simd.splat(LOG2_E), k);
        let bounded =
            log2.at_least(simd.splat(-Self::MAX_LOG2)).at_most(simd.splat(Self::MAX_LOG2));
        let n = math::round(simd, bounded);
        // `log2` has too few bits for its fraction, which is computed again with `n` taken off first.
        let from_k = k.mul_add(simd.splat(self.low), k * simd.splat(self.high) - n);
        let r = from_k.mul_add(simd.splat(LN_2), exponent * rest);
        // Out of bounds `r` means nothing. This stand-in is 0, or NaN if `log2` is.
        let r = log2.if_equal(bounded, r, bounded - n);
        math::exp_times_power_of_two(simd, r, n)
    }
}
