//! Activation functions.

use super::math;
use crate::simd::{Simd, Vector};

/// A function of one element. NaN stays NaN in all of them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    /// `x`, limited to the range from the first bound to the second. ReLU is one of these.
    Clip(f32, f32),
    /// `x` above zero, else `x` times the slope.
    LeakyRelu(f32),
    /// `x Φ(x)`.
    GeluErf,
    /// GELU by its tanh approximation.
    GeluTanh,
    /// `x sigmoid(x)`.
    Silu,
    /// `x clip(x / 6 + 1/2, 0, 1)`.
    HardSwish,
    /// `1 / (1 + e^-x)`.
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// `x` above zero, else `e^x - 1` times this.
    Elu(f32),
    /// `ln(1 + e^(βx)) / β`, for this β.
    Softplus(f32),
    /// `x tanh(softplus(x))`.
    Mish,
    /// `clip(x / 6 + 1/2, 0, 1)`.
    HardSigmoid,
}

// `0.5 (1 + tanh(u))` is `sigmoid(2u)`; these are the coefficients of `x` and `x³` in `2u`.
const GELU_LINEAR: f32 = 1.595_769_2;
const GELU_CUBIC: f32 = 0.071_354_814;

/// [`Activation::Clip`] alone: the one activation that tiles apply in their registers.
#[derive(Clone, Copy, Debug)]
pub struct Clip {
    /// The lower bound.
    pub low: f32,
    /// The upper bound.
    pub high: f32,
}

impl Clip {
    #[inline(always)]
    pub(crate) fn apply<S: Simd>(self, simd: S, x: S::V) -> S::V {
        x.at_least(simd.splat(self.low)).at_most(simd.splat(self.high))
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    pub(crate) fn apply_to_all<S: Simd, const N: usize>(self, simd: S, values: &mut [S::V; N]) {
        for i in 0..N {
            values[i] = self.apply(simd, values[i]);
        }
    }

    #[inline(always)]
    pub(crate) fn apply_to_scalar(self, x: f32) -> f32 {
        let x = if x < self.low { self.low } else { x };
        if x > self.high { self.high } else { x }
    }

    /// At the bounds it is zero, so the unrounded result can stand in for `x`.
    #[inline(always)]
    pub(crate) fn gradient<S: Simd>(self, simd: S, x: S::V, dy: S::V) -> S::V {
        let Clip { low, high } = self;
        let zero = simd.zero();
        let below_high =
            if high < f32::INFINITY { x.if_less(simd.splat(high), dy, zero) } else { dy };
        x.if_equal(x, simd.splat(low).if_less(x, below_high, zero), dy)
    }
}

// The other activations, each with the gradient of `x` given that of the result, `dy`.

#[inline(always)]
pub(super) fn gelu_erf<S: Simd>(simd: S, x: S::V) -> S::V {
    let (cdf, _) = math::normal_cdf(simd, x);
    x * cdf
}

#[inline(always)]
pub(super) fn gelu_erf_gradient<S: Simd>(simd: S, x: S::V, dy: S::V) -> S::V {
    let (cdf, bell) = math::normal_cdf(simd, x);
    dy * (x * bell).mul_add(simd.splat(0.398_942_3), cdf)
}

#[inline(always)]
fn gelu_tanh_gate<S: Simd>(simd: S, x: S::V) -> S::V {
    math::sigmoid(simd, x * (x * x).mul_add(simd.splat(GELU_CUBIC), simd.splat(GELU_LINEAR)))
}

#[inline(always)]
pub(super) fn gelu_tanh<S: Simd>(simd: S, x: S::V) -> S::V {
    x * gelu_tanh_gate(simd, x)
}

#[inline(always)]
pub(super) fn gelu_tanh_gradient<S: Simd>(simd: S, x: S::V, dy: S::V) -> S::V {
    let gate = gelu_tanh_gate(simd, x);
    let slope = (x * x).mul_add(simd.splat(3.0 * GELU_CUBIC), simd.splat(GELU_LINEAR));
    // Where the slope overflows its factor is zero, and the product must not be NaN.
    dy * (x * gate * (simd.splat(1.0) - gate)).mul_add(slope.at_most(simd.splat(f32::MAX)), gate)
}

#[inline(always)]
pub(super) fn silu<S: Simd>(simd: S, x: S::V) -> S::V {
    x * math::sigmoid(simd, x)
}

#[inline(always)]
pub(super) fn silu_gradient<S: Simd>(simd: S, x: S::V, dy: S::V) -> S::V {
    let one = simd.splat(1.0);
    let gate = math::sigmoid(simd, x);
    dy * gate * x.mul_add(one - gate, one)
}

#[inline(always)]
pub(super) fn hard_swish<S: Simd>(simd: S, x: S::V) -> S::V {
    x * hard_sigmoid(simd, x)
}

#[inline(always)]
pub(super) fn hard_swish_gradient<S: Simd>(simd: S, x: S::V, dy: S::V) -> S::V {
    let ramp = dy * x.mul_add(simd.splat(1.0 / 3.0), simd.splat(0.5));
    // The ramp is what is left when both tests fail, so that NaN reaches it.
    let end = 3f32.next_down();
    x.if_less(simd.splat(-end), simd.zero(), simd.splat(end).if_less(x, dy, ramp))
}

#[inline(always)]
pub(super) fn sigmoid_gradient<S: Simd>(simd: S, x: S::V, dy: S::V) -> S::V {
    let y = math::sigmoid(simd, x);
    dy * y * (simd.splat(1.0) - y)
}

#[inline(always)]
pub(super) fn tanh_gradient<S: Simd>(simd: S, x: S::V, dy: S::V) -> S::V {
    let y = math::tanh(simd, x);
    dy * (simd.splat(1.0) - y * y)
}

#[inline(always)]
pub(super) fn hard_sigmoid<S: Simd>(simd: S, x: S::V) -> S::V {
    let ramp = x.mul_add(simd.splat(1.0 / 6.0), simd.splat(0.5));
    ramp.at_least(simd.zero()).at_most(simd.splat(1.0))
}

#[inline(always)]
pub(super) fn hard_sigmoid_gradient<S: Simd>(simd: S, x: S::V, dy: S::V) -> S::V {
    math::abs(simd, x).if_less(simd.splat(3.0), dy * simd.splat(1.0 / 6.0), simd.zero())
}

#[inline(always)]
pub(super) fn elu<S: Simd>(simd: S, alpha: f32, x: S::V) -> S::V {
    simd.zero().if_less(x, x, math::exp_m1(simd, x) * simd.splat(alpha))
}

#[inline(always)]
pub(super) fn elu_gradient<S: Simd>(simd: S, alpha: f32, x: S::V, dy: S::V) -> S::V {
    simd.zero().if_less(x, dy, dy * simd.splat(alpha) * math::scaled_exp::<S, 0>(simd, x))
}

#[inline(always)]
pub(super) fn softplus<S: Simd>(simd: S, beta: f32, x: S::V) -> S::V {
    let zero = simd.zero();
    let scaled = x * simd.splat(beta);
    let excess = math::ln_1p(simd, math::scaled_exp::<S, 0>(simd, zero - math::abs(simd, scaled)));
    excess.mul_add(simd.splat(beta.recip()), scaled.if_less(zero, zero, x))
}

/// `tanh(softplus(x))`, and its slope.
#[inline(always)]
fn mish_gate<S: Simd>(simd: S, x: S::V) -> (S::V, S::V) {
    let two = simd.splat(2.0);
    // The gate is 1 long before its powers overflow.
    let limit = simd.splat(20.0);
    let power = math::scaled_exp::<S, 0>(simd, x.at_most(limit));
    let numerator = power * (power + two);
    let share = two / (numerator + two);
    let slope = power.mul_add(power, power) * share * share;
    (numerator * share * simd.splat(0.5), limit.if_less(x, simd.zero(), slope))
}

#[inline(always)]
pub(super) fn mish<S: Simd>(simd: S, x: S::V) -> S::V {
    x * mish_gate(simd, x).0
}

#[inline(always)]
pub(super) fn mish_gradient<S: Simd>(simd: S, x: S::V, dy: S::V) -> S::V {
    let (gate, slope) = mish_gate(simd, x);
    dy * x.mul_add(slope, gate)
}
