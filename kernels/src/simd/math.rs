//! Elementary functions on vectors, accurate to a few units in the last place. NaN stays NaN.
//!
//! The polynomials are least-squares fits at Chebyshev nodes, highest power first.

use super::{Simd, Vector};

#[inline(always)]
fn polynomial<S: Simd, const N: usize>(simd: S, x: S::V, coefficients: [f32; N]) -> S::V {
    let mut sum = simd.splat(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, simd.splat(coefficient));
    }
    sum
}

#[inline(always)]
pub(crate) fn abs<S: Simd>(simd: S, x: S::V) -> S::V {
    // A tie keeps the first, so both zeros give +0.
    (simd.zero() - x).at_least(x)
}

/// `e^x`. Results below about 1e-38 are zero.
#[inline(always)]
pub(crate) fn exp<S: Simd>(simd: S, x: S::V) -> S::V {
    // Adding this rounds to an integer n, and leaves n + 126, the exponent field of 2^(n-1), in
    // the low bits. Halving the power lets n reach 128, where e^x may still be finite.
    const ROUNDER: f32 = 12_582_912.0 + 126.0;
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = -2.121_944_4e-4;
    let x = x.at_least(simd.splat(-87.4)).at_most(simd.splat(88.9));
    let biased = x.mul_add(simd.splat(std::f32::consts::LOG2_E), simd.splat(ROUNDER));
    let n = biased - simd.splat(ROUNDER);
    let r = n.mul_add(simd.splat(-LN_2_LOW), n.mul_add(simd.splat(-LN_2_HIGH), x));
    let twice_exp = [0.002_786_74, 0.016_726_36, 0.083_332_92, 0.333_331_54, 1.0, 2.0, 2.0];
    polynomial(simd, r, twice_exp) * biased.low_bits_to_exponent()
}

/// The larger of the two, or NaN if either is.
#[inline(always)]
pub(crate) fn max<V: Vector>(a: V, b: V) -> V {
    b.if_equal(b, a.at_least(b), b)
}

/// The smaller of the two, or NaN if either is.
#[inline(always)]
pub(crate) fn min<V: Vector>(a: V, b: V) -> V {
    b.if_equal(b, a.at_most(b), b)
}

/// The natural logarithm.
#[inline(always)]
pub(crate) fn ln<S: Simd>(simd: S, x: S::V) -> S::V {
    let (zero, one, least) = (simd.zero(), simd.splat(1.0), simd.splat(f32::MIN_POSITIVE));
    let (mantissa, exponent) = x.if_less(least, x * simd.splat(8_388_608.0), x).split_exponent();
    let root = simd.splat(std::f32::consts::SQRT_2);
    let exponent =
        exponent + root.if_less(mantissa, one, zero) - x.if_less(least, simd.splat(23.0), zero);
    let mantissa = root.if_less(mantissa, mantissa * simd.splat(0.5), mantissa);
    // ln m = 2 atanh((m - 1) / (m + 1)), whose series converges quickly near 1.
    let s = (mantissa - one) / (mantissa + one);
    let series = polynomial(simd, s * s, [2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0]) * s;
    let finite = exponent.mul_add(simd.splat(std::f32::consts::LN_2), series);
    let positive = x.if_less(simd.splat(f32::INFINITY), finite, x);
    zero.if_less(x, positive, x.if_equal(zero, simd.splat(f32::NEG_INFINITY), simd.splat(f32::NAN)))
}

#[inline(always)]
pub(crate) fn sigmoid<S: Simd>(simd: S, x: S::V) -> S::V {
    let one = simd.splat(1.0);
    one / (one + exp(simd, simd.zero() - x))
}

#[inline(always)]
pub(crate) fn tanh<S: Simd>(simd: S, x: S::V) -> S::V {
    let (one, square) = (simd.splat(1.0), x * x);
    let far = one - simd.splat(2.0) / (exp(simd, x + x) + one);
    // Near zero the formula above cancels.
    let series = [-0.006_276_38, 0.021_116_21, -0.053_875_14, 0.133_329_24, -0.333_333_3];
    let near = (polynomial(simd, square, series) * square).mul_add(x, x);
    square.if_less(simd.splat(0.36), near, far)
}

/// The standard normal distribution function at `x`, and `e^(-x²/2)`.
#[inline(always)]
pub(crate) fn normal_cdf<S: Simd>(simd: S, x: S::V) -> (S::V, S::V) {
    let one = simd.splat(1.0);
    let bell = exp(simd, x * x * simd.splat(-0.5));
    let t = one / abs(simd, x).mul_add(simd.splat(0.3), one);
    let tail_over_bell = [
        0.036_864_977,
        -0.162_063_72,
        0.214_553_43,
        -0.061_065_72,
        0.132_378_88,
        0.098_783_19,
        0.120_930_99,
        0.119_618,
    ];
    let tail = polynomial(simd, t, tail_over_bell) * t * bell;
    (x.if_less(simd.zero(), tail, one - tail), bell)
}

/// A sum of vectors that goes in runs, so that millions of terms lose little to rounding.
#[derive(Clone, Copy)]
pub(crate) struct LongSum<V> {
    zero: V,
    run: V,
    earlier: V,
    count: u8,
}

impl<V: Vector> LongSum<V> {
    #[inline(always)]
    pub fn new<S: Simd<V = V>>(simd: S) -> Self {
        LongSum { zero: simd.zero(), run: simd.zero(), earlier: simd.zero(), count: 0 }
    }

    #[inline(always)]
    pub fn add(&mut self, term: V) {
        (self.run, self.count) = (self.run + term, self.count.wrapping_add(1));
        if self.count == 0 {
            // What rounding drops stays in the run, unless the total is not finite.
            let total = self.earlier + self.run;
            let dropped = self.run - (total - self.earlier);
            (self.earlier, self.run) =
                (total, (total * self.zero).if_equal(self.zero, dropped, self.zero));
        }
    }

    #[inline(always)]
    pub fn total(self) -> V {
        self.earlier + self.run
    }
}
