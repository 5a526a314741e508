//! Element-wise functions of one or two arrays.

mod power;
pub(crate) mod rows;
mod sine;

use std::f32::consts::FRAC_2_SQRT_PI;

use super::activation::{self, Activation, Clip};
use super::math;
use crate::format::LINE;
pub use crate::simd::Rounding;
use crate::simd::{Doubled, Simd, Vector};
use power::Power;

/// A function of `x`, and for some of `y`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    /// An activation of `x`.
    Activation(Activation),
    /// The gradient of an activation's input `x`, where `y` is that of its result.
    ActivationGradient(Activation),
    /// `x` times the first, plus the second.
    Affine(f32, f32),
    /// `|x|`.
    Abs,
    /// `y` times the sign of `x`.
    AbsGradient,
    /// `e^x`.
    Exp,
    /// `y e^x`.
    ExpGradient,
    /// The natural logarithm of `x`.
    Ln,
    /// `y / x`.
    LnGradient,
    /// The square root of `x`.
    Sqrt,
    /// `y / (2 sqrt(x))`.
    SqrtGradient,
    /// `x` to this power.
    Power(f32),
    /// `y` times the first, times `x` to the power of the second. That is wide enough for an f32
    /// exponent less 1.
    ScaledPower(f32, f64),
    /// `1 / sqrt(x)`.
    Rsqrt,
    /// `y` times its slope.
    RsqrtGradient,
    /// `ln(1 + x)`.
    Ln1p,
    /// `y / (1 + x)`.
    Ln1pGradient,
    /// `e^x - 1`.
    ExpM1,
    /// The error function of `x`.
    Erf,
    /// `y` times its slope.
    ErfGradient,
    /// The sine of `x`.
    Sin,
    /// `y cos(x)`.
    SinGradient,
    /// The cosine of `x`.
    Cos,
    /// `-y sin(x)`.
    CosGradient,
    /// An integer near `x`.
    Round(Rounding),
    /// `x + y`.
    Add,
    /// `x - y`.
    Sub,
    /// `x y`.
    Mul,
    /// `x y`, but zero where `x` is, whatever `y` is.
    Masked,
    /// `x / y`.
    Div,
    /// The larger.
    Max,
    /// The smaller.
    Min,
    /// The first if `x < y`, the second if they are equal, and else the third.
    Compare([f32; 3]),
    /// `x`, but this number where `y` is not zero.
    FillIf(f32),
    /// `x`, but this number where `y` is zero.
    FillUnless(f32),
    /// `x` above zero, else `x y`.
    Prelu,
    /// 1 where `x` is above zero, else `y`.
    PreluSlope,
    /// `x sigmoid(y)`.
    Gate,
    /// Huber's loss of `x - y`, which is linear beyond this distance.
    Huber(f32),
    /// `x clip(αx + β, 0, 1)`, for these α and β.
    HardSwish(f32, f32),
    /// The integer nearest to `x / y`, plus this zero point.
    Quantize(f32),
    /// `x` less this zero point, times `y`.
    Dequantize(f32),
}

impl Function {
    /// The same function of one input alone, where the other, which is `x` or `y`, has this `value`.
    pub(crate) fn with_constant(self, is_x: bool, value: f32) -> Option<Function> {
        // Adding -0 changes nothing, not even a zero's sign.
        match self {
            Function::Mul => Some(Function::Affine(value, -0.0)),
            Function::Add => Some(Function::Affine(1.0, value)),
            Function::Prelu if !is_x && value.is_finite() => {
                Some(Function::Activation(Activation::LeakyRelu(value)))
            }
            Function::Sub if is_x => Some(Function::Affine(-1.0, value)),
            Function::Sub => Some(Function::Affine(1.0, -value)),
            _ => None,
        }
    }
}

/// `to[i] = function(x[i], y[i])` for `len` elements, which are whole [`LINE`]s.
///
/// All three pointers must be valid for `len` values, even if the function has no `y`. `to` may be
/// equal to an input.
pub(crate) type MapFn =
    unsafe fn(function: &Function, x: *const f32, y: *const f32, to: *mut f32, len: usize);

pub(super) const fn kernel<S: Simd>() -> MapFn {
    // SAFETY: the same contract, and a table is used only where its instructions can run.
    |function, x, y, to, len| unsafe { apply(S::assume(), function, x, y, to, len) }
}

/// See [`MapFn`]. It is a call even from other microkernels, so each function is compiled once.
#[inline(never)]
pub(super) unsafe fn apply<S: Simd>(
    simd: S,
    function: &Function,
    x: *const f32,
    y: *const f32,
    to: *mut f32,
    len: usize,
) {
    debug_assert!(len.is_multiple_of(LINE));
    // Each function enters on its own: unoptimized, one frame for all would overflow the stack.
    macro_rules! each {
        (|$x:pat_param, $y:pat_param| $value:expr) => {
            simd.enter(
                #[inline(always)]
                move || {
                    let mut at = 0;
                    while at < len {
                        // SAFETY: `len` is whole vectors, and the caller grants them.
                        unsafe {
                            let $x = simd.load_f32(x.add(at));
                            let $y = simd.load_f32(y.add(at));
                            simd.store_f32(to.add(at), $value);
                        }
                        at += S::LANES;
                    }
                },
            )
        };
    }
    // The processor looks too few instructions ahead to overlap such long chains by itself. Four at a time
    // gain 15 to 25%.
    macro_rules! each_by_fours {
        ($function:path) => {
            simd.enter(
                #[inline(always)]
                move || {
                    let four = Doubled(Doubled(simd));
                    let mut at = 0;
                    // SAFETY: `len` is whole vectors, and the caller grants them.
                    unsafe {
                        while at + 4 * S::LANES <= len {
                            four.store_f32(to.add(at), $function(four, four.load_f32(x.add(at))));
                            at += 4 * S::LANES;
                        }
                        while at < len {
                            simd.store_f32(to.add(at), $function(simd, simd.load_f32(x.add(at))));
                            at += S::LANES;
                        }
                    }
                },
            )
        };
    }
    match *function {
        Function::Activation(function) => match function {
            Activation::Clip(low, high) => each!(|x, _| Clip { low, high }.apply(simd, x)),
            Activation::LeakyRelu(slope) => {
                each!(|x, _| x.if_less(simd.zero(), x * simd.splat(slope), x))
            }
            Activation::GeluErf => each_by_fours!(activation::gelu_erf),
            Activation::GeluTanh => each_by_fours!(activation::gelu_tanh),
            Activation::Silu => each_by_fours!(activation::silu),
            Activation::HardSwish => each!(|x, _| activation::hard_swish(simd, x)),
            Activation::Sigmoid => each_by_fours!(math::sigmoid),
            Activation::Tanh => each!(|x, _| math::tanh(simd, x)),
            Activation::Elu(alpha) => each!(|x, _| activation::elu(simd, alpha, x)),
            Activation::Softplus(beta) => each!(|x, _| activation::softplus(simd, beta, x)),
            Activation::Mish => each!(|x, _| activation::mish(simd, x)),
            Activation::HardSigmoid => each!(|x, _| activation::hard_sigmoid(simd, x)),
        },
        Function::ActivationGradient(function) => match function {
            Activation::Clip(low, high) => each!(|x, y| Clip { low, high }.gradient(simd, x, y)),
            Activation::LeakyRelu(slope) => {
                each!(|x, y| simd.zero().if_less(x, y, y * simd.splat(slope)))
            }
            Activation::GeluErf => each!(|x, y| activation::gelu_erf_gradient(simd, x, y)),
            Activation::GeluTanh => each!(|x, y| activation::gelu_tanh_gradient(simd, x, y)),
            Activation::Silu => each!(|x, y| activation::silu_gradient(simd, x, y)),
            Activation::HardSwish => each!(|x, y| activation::hard_swish_gradient(simd, x, y)),
            Activation::Sigmoid => each!(|x, y| activation::sigmoid_gradient(simd, x, y)),
            Activation::Tanh => each!(|x, y| activation::tanh_gradient(simd, x, y)),
            Activation::Elu(alpha) => each!(|x, y| activation::elu_gradient(simd, alpha, x, y)),
            Activation::Softplus(beta) => {
                each!(|x, y| y * math::sigmoid(simd, x * simd.splat(beta)))
            }
            Activation::Mish => each!(|x, y| activation::mish_gradient(simd, x, y)),
            Activation::HardSigmoid => each!(|x, y| activation::hard_sigmoid_gradient(simd, x, y)),
        },
        Function::Affine(scale, shift) => {
            each!(|x, _| x.mul_add(simd.splat(scale), simd.splat(shift)))
        }
        Function::Abs => each!(|x, _| math::abs(simd, x)),
        Function::AbsGradient => each!(|x, y| {
            let zero = simd.zero();
            zero.if_less(x, y, x.if_less(zero, zero - y, zero))
        }),
        Function::Exp => each!(|x, _| math::exp(simd, x)),
        Function::ExpGradient => each!(|x, y| y * math::exp(simd, x)),
        Function::Ln => each!(|x, _| math::ln(simd, x)),
        Function::LnGradient => each!(|x, y| y / x),
        Function::Sqrt => each!(|x, _| x.sqrt()),
        Function::SqrtGradient => each!(|x, y| y / (x.sqrt() * simd.splat(2.0))),
        Function::Power(exponent) => match Power::new(exponent.into()) {
            Power::Squaring(power) => each!(|x, _| power.of(simd, x)),
            Power::Exponential(power) => each!(|x, _| power.of(simd, x)),
        },
        Function::ScaledPower(scale, exponent) => match Power::new(exponent) {
            Power::Squaring(power) => each!(|x, y| y * (simd.splat(scale) * power.of(simd, x))),
            Power::Exponential(power) => each!(|x, y| y * (simd.splat(scale) * power.of(simd, x))),
        },
        Function::Rsqrt => each!(|x, _| simd.splat(1.0) / x.sqrt()),
        Function::RsqrtGradient => {
            each!(|x, y| y * simd.splat(-0.5) / (math::abs(simd, x) * x.sqrt()))
        }
        Function::Ln1p => each!(|x, _| math::ln_1p(simd, x)),
        Function::Ln1pGradient => each!(|x, y| y / (x + simd.splat(1.0))),
        Function::ExpM1 => each!(|x, _| math::exp_m1(simd, x)),
        Function::Erf => each!(|x, _| math::erf(simd, x)),
        Function::ErfGradient => each!(|x, y| {
            y * simd.splat(FRAC_2_SQRT_PI) * math::scaled_exp::<S, 0>(simd, simd.zero() - x * x)
        }),
        // SAFETY: the same contract.
        Function::Sin => unsafe { sine::apply::<S, false>(simd, None, x, y, to, len) },
        // SAFETY: the same contract.
        Function::SinGradient => unsafe { sine::apply::<S, true>(simd, Some(1.0), x, y, to, len) },
        // SAFETY: the same contract.
        Function::Cos => unsafe { sine::apply::<S, true>(simd, None, x, y, to, len) },
        // SAFETY: the same contract.
        Function::CosGradient => unsafe {
            sine::apply::<S, false>(simd, Some(-1.0), x, y, to, len)
        },
        Function::Round(Rounding::Nearest) => each!(|x, _| x.rounded(Rounding::Nearest)),
        Function::Round(Rounding::Down) => each!(|x, _| x.rounded(Rounding::Down)),
        Function::Round(Rounding::Up) => each!(|x, _| x.rounded(Rounding::Up)),
        Function::Round(Rounding::Inwards) => each!(|x, _| x.rounded(Rounding::Inwards)),
        Function::FillIf(value) => each!(|x, y| y.if_equal(simd.zero(), x, simd.splat(value))),
        Function::FillUnless(value) => each!(|x, y| y.if_equal(simd.zero(), simd.splat(value), x)),
        Function::Prelu => each!(|x, y| simd.zero().if_less(x, x, x * y)),
        Function::PreluSlope => each!(|x, y| simd.zero().if_less(x, simd.splat(1.0), y)),
        Function::Gate => each!(|x, y| x * math::sigmoid(simd, y)),
        Function::Huber(delta) => each!(|x, y| {
            let clipped = Clip { low: -delta, high: delta }.apply(simd, x - y);
            clipped * clipped.mul_add(simd.splat(-0.5), x - y)
        }),
        Function::HardSwish(alpha, beta) => each!(|x, _| {
            x * Clip { low: 0.0, high: 1.0 }
                .apply(simd, x.mul_add(simd.splat(alpha), simd.splat(beta)))
        }),
        Function::Quantize(zero_point) => {
            each!(|x, y| (x / y).rounded(Rounding::Nearest) + simd.splat(zero_point))
        }
        Function::Dequantize(zero_point) => each!(|x, y| (x - simd.splat(zero_point)) * y),
        Function::Add => each!(|x, y| x + y),
        Function::Sub => each!(|x, y| x - y),
        Function::Mul => each!(|x, y| x * y),
        Function::Masked => each!(|x, y| x.if_equal(simd.zero(), x, x * y)),
        Function::Div => each!(|x, y| x / y),
        Function::Max => each!(|x, y| math::max(x, y)),
        Function::Min => each!(|x, y| math::min(x, y)),
        Function::Compare([less, equal, more]) => each!(|x, y| {
            x.if_less(y, simd.splat(less), x.if_equal(y, simd.splat(equal), simd.splat(more)))
        }),
    }
}
