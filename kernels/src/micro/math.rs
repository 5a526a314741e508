//! Elementary functions on vectors, accurate to a few units in the last place. NaN stays NaN.
//!
//! The polynomials are least-squares fits at Chebyshev nodes, highest power first.

use std::f32::consts::{FRAC_1_PI, FRAC_2_SQRT_PI, LN_2, LOG2_E, SQRT_2};

use crate::format::LINE;
use crate::simd::{Access, Simd, Vector};

/// Adding this to a small number rounds it to an integer, which the sum has in its low bits.
const ROUNDER: f32 = 12_582_912.0;

#[inline(always)]
fn polynomial<S: Simd, const N: usize>(simd: S, x: S::V, coefficients: [f32; N]) -> S::V {
    let mut sum = simd.splat(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, simd.splat(coefficient)).settled();
    }
    sum
}

#[inline(always)]
pub(crate) fn abs<S: Simd>(simd: S, x: S::V) -> S::V {
    // A tie keeps the first, so both zeros give +0.
    (simd.zero() - x).at_least(x)
}

/// `x`, or zero if its magnitude is below `minimum`.
#[inline(always)]
pub(crate) fn flushed<S: Simd>(simd: S, x: S::V, minimum: f32) -> S::V {
    abs(simd, x).if_less(simd.splat(minimum), simd.zero(), x)
}

/// The nearest integer.
#[inline(always)]
pub(crate) fn round<S: Simd>(simd: S, x: S::V) -> S::V {
    (x + simd.splat(ROUNDER)) - simd.splat(ROUNDER)
}

/// `x - n ln 2`, in two steps so that nothing is lost where they cancel.
#[inline(always)]
fn minus_ln_2_times<S: Simd>(simd: S, x: S::V, n: S::V) -> S::V {
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = -2.121_944_4e-4;
    n.mul_add(simd.splat(-LN_2_LOW), n.mul_add(simd.splat(-LN_2_HIGH), x))
}

/// `2 e^r`, for `|r|` up to half of `ln 2`.
#[inline(always)]
fn twice_exp_near_zero<S: Simd>(simd: S, r: S::V) -> S::V {
    polynomial(simd, r, [0.002_786_74, 0.016_726_36, 0.083_332_92, 0.333_331_54, 1.0, 2.0, 2.0])
}

/// `e^r 2^n`, for `|r|` up to half of `ln 2` and an integer `|n|` up to 250. It underflows gradually.
#[inline(always)]
pub(crate) fn exp_times_power_of_two<S: Simd>(simd: S, r: S::V, n: S::V) -> S::V {
    // The power may lie beyond the normal numbers, so it comes as two factors. The second also
    // halves the polynomial.
    let bias = simd.splat(ROUNDER + 127.0);
    let first = n.mul_add(simd.splat(0.5), bias);
    let second = n - (first - bias) + simd.splat(ROUNDER + 126.0);
    twice_exp_near_zero(simd, r) * first.low_bits_to_exponent() * second.low_bits_to_exponent()
}

/// `e^x`, subnormal results included.
#[inline(always)]
pub(crate) fn exp<S: Simd>(simd: S, x: S::V) -> S::V {
    let x = x.at_least(simd.splat(-150.0)).at_most(simd.splat(89.0));
    let n = x.mul_add(simd.splat(LOG2_E), simd.splat(ROUNDER)) - simd.splat(ROUNDER);
    exp_times_power_of_two(simd, minus_ln_2_times(simd, x, n), n)
}

/// `e^x 2^POWER`, or zero where that is below 1.7e-38. It takes fewer operations than [`exp`], and
/// makes no subnormal number, each of which costs an Intel core over a hundred cycles.
///
/// The factor is free. With it a caller moves the range that it needs inside the normal numbers.
#[inline(always)]
pub(crate) fn scaled_exp<S: Simd, const POWER: i32>(simd: S, x: S::V) -> S::V {
    let [fraction, power] = scaled_exp_factors::<S, POWER>(simd, x);
    fraction * power
}

#[inline(always)]
fn scaled_exp_factors<S: Simd, const POWER: i32>(simd: S, x: S::V) -> [S::V; 2] {
    let shift = POWER as f32 * LN_2;
    let x = x.at_least(simd.splat(-87.4 - shift)).at_most(simd.splat(88.9 - shift));
    // The low bits become the exponent field of 2^(n + POWER - 1). Halving the power lets the
    // result reach the largest finite numbers.
    let bias = simd.splat(ROUNDER + 126.0 + POWER as f32);
    let biased = x.mul_add(simd.splat(LOG2_E), bias);
    [
        twice_exp_near_zero(simd, minus_ln_2_times(simd, x, biased - bias)),
        biased.low_bits_to_exponent(),
    ]
}

/// `e^x` for `x` up to 88, or zero below -87. It takes still fewer operations, for an error of `|x|` units in the
/// last place. That suits the weights of a mean, of which the largest is 1.
#[inline(always)]
pub(crate) fn rough_exp<S: Simd>(simd: S, x: S::V) -> S::V {
    let x = (x * simd.splat(LOG2_E)).at_least(simd.splat(-126.0));
    let bias = simd.splat(ROUNDER + 126.0);
    let biased = x + bias;
    let twice_power = [0.002_652_945_2, 0.019_343_026, 0.111_014_67, 0.480_444_85, 1.386_294, 2.0];
    polynomial(simd, x - (biased - bias), twice_power) * biased.low_bits_to_exponent()
}

/// The larger of the two, or NaN if either is.
#[inline(always)]
pub(crate) fn max<V: Vector>(a: V, b: V) -> V {
    a.at_least(b).or_nan_of(b)
}

/// The largest lane that is not NaN.
#[inline(always)]
pub(crate) fn largest_lane<S: Simd>(simd: S, values: S::V) -> f32 {
    let mut lanes = [f32::NEG_INFINITY; LINE];
    f32::write(simd, &mut lanes, values);
    lanes.into_iter().fold(f32::NEG_INFINITY, f32::max)
}

/// The smaller of the two, or NaN if either is.
#[inline(always)]
pub(crate) fn min<V: Vector>(a: V, b: V) -> V {
    a.at_most(b).or_nan_of(b)
}

/// The integer `k` and the rest, of at most half of `ln 2`, for which `ln x = k ln 2 + rest`. If
/// `ln x` is not finite, it is the rest.
#[inline(always)]
pub(crate) fn split_ln<S: Simd>(simd: S, x: S::V) -> (S::V, S::V) {
    let zero = simd.zero();
    let one = simd.splat(1.0);
    let min_normal = simd.splat(f32::MIN_POSITIVE);
    let (mantissa, exponent) =
        x.if_less(min_normal, x * simd.splat(8_388_608.0), x).split_exponent();
    let root = simd.splat(SQRT_2);
    let exponent = exponent + root.if_less(mantissa, one, zero)
        - x.if_less(min_normal, simd.splat(23.0), zero);
    let mantissa = root.if_less(mantissa, mantissa * simd.splat(0.5), mantissa);
    // ln m = 2 atanh((m - 1) / (m + 1)), whose series converges quickly near 1.
    let s = (mantissa - one) / (mantissa + one);
    let series = polynomial(simd, s * s, [2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0]) * s;
    let if_positive = x.if_less(simd.splat(f32::INFINITY), series, x);
    let otherwise = x.if_equal(zero, simd.splat(f32::NEG_INFINITY), simd.splat(f32::NAN));
    (exponent, zero.if_less(x, if_positive, otherwise))
}

/// The natural logarithm.
#[inline(always)]
pub(crate) fn ln<S: Simd>(simd: S, x: S::V) -> S::V {
    let (exponent, rest) = split_ln(simd, x);
    exponent.mul_add(simd.splat(LN_2), rest)
}

#[inline(always)]
pub(crate) fn sigmoid<S: Simd>(simd: S, x: S::V) -> S::V {
    // Both sides of the fraction are divided by 32, so that the exponential stays finite for as long
    // as `x sigmoid(x)` is a normal number.
    let scale = simd.splat(1.0 / 32.0);
    let [fraction, power] = scaled_exp_factors::<S, -5>(simd, simd.zero() - x);
    scale / fraction.mul_add(power, scale)
}

#[inline(always)]
pub(crate) fn tanh<S: Simd>(simd: S, x: S::V) -> S::V {
    let one = simd.splat(1.0);
    let square = x * x;
    let far = one - simd.splat(2.0) / (scaled_exp::<S, 0>(simd, x + x) + one);
    // Near zero the formula above cancels.
    let series = [-0.006_276_38, 0.021_116_21, -0.053_875_14, 0.133_329_24, -0.333_333_3];
    let near = polynomial(simd, square, series).mul_add(square, one) * x;
    square.if_less(simd.splat(0.36), near, far)
}

/// The standard normal distribution function at `x`, and `e^(-x²/2)`.
#[inline(always)]
pub(crate) fn normal_cdf<S: Simd>(simd: S, x: S::V) -> (S::V, S::V) {
    let one = simd.splat(1.0);
    let bell = scaled_exp::<S, 0>(simd, x * x * simd.splat(-0.5));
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

/// The error function.
#[inline(always)]
pub(crate) fn erf<S: Simd>(simd: S, x: S::V) -> S::V {
    let one = simd.splat(1.0);
    let square = x * x;
    let (cdf, _) = normal_cdf(simd, x * simd.splat(SQRT_2));
    // Near zero `2 cdf - 1` cancels.
    let series = [
        7.847_259e-5,
        -0.000_800_818_9,
        0.005_188_099,
        -0.026_853_692,
        0.112_835_824,
        -0.376_126_26,
        FRAC_2_SQRT_PI,
    ];
    square.if_less(one, polynomial(simd, square, series) * x, (cdf + cdf) - one)
}

/// `ln(1 + x)`.
#[inline(always)]
pub(crate) fn ln_1p<S: Simd>(simd: S, x: S::V) -> S::V {
    let one = simd.splat(1.0);
    let sum = x + one;
    // What rounding took from the sum, times the logarithm's slope. It is NaN where the result is not finite.
    let correction = (x - (sum - one)) / sum;
    let result = ln(simd, sum) + correction.if_equal(correction, correction, simd.zero());
    sum.if_equal(one, x, result)
}

/// `e^x - 1`.
#[inline(always)]
pub(crate) fn exp_m1<S: Simd>(simd: S, x: S::V) -> S::V {
    let series =
        [0.000_198_583_79, 0.001_398_192_7, 0.008_333_506, 0.041_665_796, 0.166_666_66, 0.5, 1.0];
    let far = scaled_exp::<S, 0>(simd, x) - simd.splat(1.0);
    abs(simd, x).if_less(simd.splat(0.5), polynomial(simd, x, series) * x, far)
}

/// [`sine`] is accurate for arguments below this.
pub(crate) const MAX_ANGLE: f32 = 25_000.0;

/// The sine, or the cosine if `IS_COSINE`.
#[inline(always)]
pub(crate) fn sine<S: Simd, const IS_COSINE: bool>(simd: S, x: S::V) -> S::V {
    // π / 2 in parts. All but the last have 10 bits, so their products with `quarters` are exact.
    const QUARTER_TURN: [f32; 4] =
        [1.570_312_5, 0.000_483_989_72, -1.629_814_5e-7, 6.077_100_6e-11];
    let shift = simd.splat(if IS_COSINE { 0.5 } else { 0.0 });
    let halves = round(simd, x.mul_add(simd.splat(FRAC_1_PI), shift));
    let quarters = (halves - shift) * simd.splat(2.0);
    let mut rest = x;
    for part in QUARTER_TURN {
        rest = quarters.mul_add(simd.splat(-part), rest);
    }
    let square = rest * rest;
    let series =
        [-2.407_065_1e-8, 2.753_601_4e-6, -0.000_198_410_8, 0.008_333_333, -0.166_666_67, 1.0];
    let value = polynomial(simd, square, series) * rest;
    let half = halves * simd.splat(0.5);
    let result = half.if_equal(round(simd, half), value, simd.zero() - value);
    if IS_COSINE { result } else { x.if_equal(simd.zero(), x, result) }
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
        self.run = self.run + term;
        self.count = self.count.wrapping_add(1);
        if self.count == 0 {
            // What rounding drops stays in the run, unless the total is not finite.
            let total = self.earlier + self.run;
            let dropped = self.run - (total - self.earlier);
            self.earlier = total;
            self.run = (total * self.zero).if_equal(self.zero, dropped, self.zero);
        }
    }

    #[inline(always)]
    pub fn total(self) -> V {
        self.earlier + self.run
    }
}
