//! Activation functions.

use crate::simd::{Simd, Vector, math};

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
}

/// `0.5 (1 + tanh(u))` is `sigmoid(2u)`; these are the coefficients of `x` and `x³` in `2u`.
const GELU_TANH: (f32, f32) = (1.595_769_2, 0.071_354_814);

impl Activation {
    #[inline(always)]
    pub(crate) fn apply<S: Simd>(self, simd: S, x: S::V) -> S::V {
        match self {
            Activation::Clip(low, high) => x.at_least(simd.splat(low)).at_most(simd.splat(high)),
            Activation::LeakyRelu(slope) => x.if_less(simd.zero(), x * simd.splat(slope), x),
            Activation::GeluErf => x * math::normal_cdf(simd, x).0,
            Activation::GeluTanh => {
                let inner = (x * x).mul_add(simd.splat(GELU_TANH.1), simd.splat(GELU_TANH.0));
                x * math::sigmoid(simd, x * inner)
            }
            Activation::Silu => x * math::sigmoid(simd, x),
            Activation::HardSwish => {
                let gate = x.mul_add(simd.splat(1.0 / 6.0), simd.splat(0.5));
                x * gate.at_least(simd.zero()).at_most(simd.splat(1.0))
            }
            Activation::Sigmoid => math::sigmoid(simd, x),
            Activation::Tanh => math::tanh(simd, x),
        }
    }

    /// Applies the function to each of `values`, whose length is a multiple of the lanes.
    #[inline(always)]
    pub(crate) fn apply_to_all<S: Simd>(self, simd: S, values: &mut [f32]) {
        // A loop for each function keeps the choice out of the loop.
        macro_rules! all {
            ($function:expr) => {
                for chunk in values.chunks_exact_mut(S::LANES) {
                    simd.write(chunk, $function.apply(simd, simd.read(chunk)));
                }
            };
        }
        match self {
            Activation::Clip(low, high) => all!(Activation::Clip(low, high)),
            Activation::LeakyRelu(slope) => all!(Activation::LeakyRelu(slope)),
            Activation::GeluErf => all!(Activation::GeluErf),
            Activation::GeluTanh => all!(Activation::GeluTanh),
            Activation::Silu => all!(Activation::Silu),
            Activation::HardSwish => all!(Activation::HardSwish),
            Activation::Sigmoid => all!(Activation::Sigmoid),
            Activation::Tanh => all!(Activation::Tanh),
        }
    }
}
