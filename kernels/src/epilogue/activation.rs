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

/// Compiles `$body` for each function, which keeps the choice out of its loops. With `enter`, each
/// copy is a function of its own.
macro_rules! specialized {
    (enter $simd:ident, $function:ident => $body:expr) => {
        specialized!(@ $function, $function, $body, [$simd.enter])
    };
    ($activation:expr, $function:ident => $body:expr) => {
        specialized!(@ $activation, $function, $body, [])
    };
    (@ [] $block:block) => { $block };
    (@ [$($enter:tt)+] $block:block) => { $($enter)+(#[inline(always)] move || $block) };
    (@ $activation:expr, $function:ident, $body:expr, $call:tt) => {
        specialized!(
            @ $activation, $function, $body, $call,
            Clip(low, high) LeakyRelu(slope) GeluErf GeluTanh Silu HardSwish Sigmoid Tanh
        )
    };
    (
        @ $activation:expr, $function:ident, $body:expr, $call:tt,
        $($name:ident $(($($field:ident),*))?)*
    ) => {
        match $activation {
            $(Activation::$name $(($($field),*))? => specialized!(@ $call {
                let $function = Activation::$name $(($($field),*))?;
                $body
            }),)*
        }
    };
}
pub(crate) use specialized;

/// [`Activation::Clip`] alone. Kernels that need no other function use it, because inlining all of
/// them only to drop the others takes the compiler long.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds(pub f32, pub f32);

impl Bounds {
    #[inline(always)]
    pub fn apply<S: Simd>(self, simd: S, x: S::V) -> S::V {
        x.at_least(simd.splat(self.0)).at_most(simd.splat(self.1))
    }

    #[inline(always)]
    pub fn gradient<S: Simd>(self, simd: S, x: S::V, dy: S::V) -> S::V {
        let (Bounds(low, high), zero) = (self, simd.zero());
        let below_high =
            if high < f32::INFINITY { x.if_less(simd.splat(high), dy, zero) } else { dy };
        x.if_equal(x, simd.splat(low).if_less(x, below_high, zero), dy)
    }
}

impl Activation {
    #[inline(always)]
    pub(crate) fn apply<S: Simd>(self, simd: S, x: S::V) -> S::V {
        match self {
            Activation::Clip(low, high) => Bounds(low, high).apply(simd, x),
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

    /// The gradient of `x`, given that of the result. At a clip's bounds it is zero, so for a clip
    /// the unrounded result can stand in for `x`.
    #[inline(always)]
    pub(crate) fn gradient<S: Simd>(self, simd: S, x: S::V, dy: S::V) -> S::V {
        let (zero, one) = (simd.zero(), simd.splat(1.0));
        match self {
            Activation::Clip(low, high) => Bounds(low, high).gradient(simd, x, dy),
            Activation::LeakyRelu(slope) => zero.if_less(x, dy, dy * simd.splat(slope)),
            Activation::GeluErf => {
                let (cdf, bell) = math::normal_cdf(simd, x);
                dy * (x * bell).mul_add(simd.splat(0.398_942_3), cdf)
            }
            Activation::GeluTanh => {
                let (square, linear) = (x * x, simd.splat(GELU_TANH.0));
                let gate = math::sigmoid(simd, x * square.mul_add(simd.splat(GELU_TANH.1), linear));
                let slope = square.mul_add(simd.splat(3.0 * GELU_TANH.1), linear);
                // Where the slope overflows its factor is zero, and the product must not be NaN.
                dy * (x * gate * (one - gate)).mul_add(slope.at_most(simd.splat(f32::MAX)), gate)
            }
            Activation::Silu => {
                let gate = math::sigmoid(simd, x);
                dy * gate * x.mul_add(one - gate, one)
            }
            Activation::HardSwish => {
                let ramp = dy * x.mul_add(simd.splat(1.0 / 3.0), simd.splat(0.5));
                // The ramp is what is left when both tests fail, so that NaN reaches it.
                let end = 3f32.next_down();
                x.if_less(simd.splat(-end), zero, simd.splat(end).if_less(x, dy, ramp))
            }
            Activation::Sigmoid => {
                let y = math::sigmoid(simd, x);
                dy * y * (one - y)
            }
            Activation::Tanh => {
                let y = math::tanh(simd, x);
                dy * (one - y * y)
            }
        }
    }

    /// Applies the function to each of `values`, whose length is a multiple of the lanes.
    #[inline(always)]
    pub(crate) fn apply_to_all<S: Simd>(self, simd: S, values: &mut [f32]) {
        specialized!(self, function => for chunk in values.chunks_exact_mut(S::LANES) {
            simd.write(chunk, function.apply(simd, simd.read(chunk)));
        })
    }
}
