//! What a map computes.

use super::power::Power;
use crate::epilogue::{Activation, specialized};
use crate::simd::{Backend, Vector, math};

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
}

impl Function {
    /// Computes `len` results.
    ///
    /// # Safety
    /// Each pointer must be valid for `len` values. `to` may be equal to an input.
    pub(super) unsafe fn apply<S: Backend>(
        self,
        simd: S,
        [x, y]: [*const f32; 2],
        to: *mut f32,
        len: usize,
    ) {
        let (whole, rest) = (len / S::LANES * S::LANES, len % S::LANES);
        macro_rules! sweep {
            (|$x:pat_param, $y:pat_param| $value:expr) => {
                // SAFETY: the whole vectors and the rest add up to `len`.
                unsafe {
                    for at in (0..whole).step_by(S::LANES) {
                        let ($x, $y) = (simd.load_f32(x.add(at)), simd.load_f32(y.add(at)));
                        simd.store_f32(to.add(at), $value);
                    }
                    if rest > 0 {
                        let $x = simd.load_f32_partial(x.add(whole), rest);
                        let $y = simd.load_f32_partial(y.add(whole), rest);
                        simd.store_f32_partial(to.add(whole), rest, $value);
                    }
                }
            };
        }
        // Each function enters on its own: unoptimized, one frame for all would overflow the stack.
        macro_rules! each {
            ($($function:tt)*) => {
                simd.enter(#[inline(always)] move || sweep!($($function)*))
            };
        }
        match self {
            Function::Activation(function) => {
                specialized!(enter simd, function => sweep!(|x, _| function.apply(simd, x)))
            }
            Function::ActivationGradient(function) => {
                specialized!(enter simd, function => sweep!(|x, y| function.gradient(simd, x, y)))
            }
            Function::Affine(scale, shift) => {
                each!(|x, _| x.mul_add(simd.splat(scale), simd.splat(shift)))
            }
            Function::Abs => each!(|x, _| math::abs(simd, x)),
            Function::AbsGradient => {
                each!(|x, y| {
                    let zero = simd.zero();
                    zero.if_less(x, y, x.if_less(zero, zero - y, zero))
                })
            }
            Function::Exp => each!(|x, _| math::exp(simd, x)),
            Function::Ln => each!(|x, _| math::ln(simd, x)),
            Function::LnGradient => each!(|x, y| y / x),
            Function::Sqrt => each!(|x, _| x.sqrt()),
            Function::SqrtGradient => each!(|x, y| y / (x.sqrt() * simd.splat(2.0))),
            Function::Power(exponent) => match Power::new(exponent.into()) {
                Power::Product(power) => each!(|x, _| power.of(simd, x)),
                Power::Exponential(power) => each!(|x, _| power.of(simd, x)),
            },
            Function::ExpGradient => each!(|x, y| y * math::exp(simd, x)),
            Function::ScaledPower(scale, exponent) => match Power::new(exponent) {
                Power::Product(power) => each!(|x, y| y * (simd.splat(scale) * power.of(simd, x))),
                Power::Exponential(power) => {
                    each!(|x, y| y * (simd.splat(scale) * power.of(simd, x)))
                }
            },
            Function::Add => each!(|x, y| x + y),
            Function::Sub => each!(|x, y| x - y),
            Function::Mul => each!(|x, y| x * y),
            Function::Masked => each!(|x, y| x.if_equal(simd.zero(), x, x * y)),
            Function::Div => each!(|x, y| x / y),
            Function::Max => each!(|x, y| math::max(x, y)),
            Function::Min => each!(|x, y| math::min(x, y)),
            Function::Compare([less, equal, more]) => {
                each!(|x, y| x.if_less(
                    y,
                    simd.splat(less),
                    x.if_equal(y, simd.splat(equal), simd.splat(more))
                ))
            }
        }
    }
}
