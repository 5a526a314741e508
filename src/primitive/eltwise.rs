//! Functions of each element.

use std::hash::Hash;
use std::mem;

use anydnn_kernels::ScratchSize;
use anydnn_kernels::map::{Function, Rounding};

use super::Activation;
use super::bits::{Bits, ByBits};
use super::common::operation::{OpPlan, operation};
use super::common::signature::execute;
use super::common::steps::MapWalk;
use super::plan::{Backward, Forward, PassKind, Plan, Planner, Primitive};
use crate::Result;
use crate::memory::{AsWritten, MemoryDesc, View, ViewMut};

/// The function of an [`Eltwise`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum UnaryOp {
    /// An activation.
    Activation(Activation),
    /// `x` times the first number, plus the second.
    Affine(f32, f32),
    /// `|x|`.
    Abs,
    /// `e^x`.
    Exp,
    /// The natural logarithm.
    Log,
    /// The square root.
    Sqrt,
    /// `x` to this power.
    Pow(f32),
    /// `1 / sqrt(x)`.
    Rsqrt,
    /// `ln(1 + x)`, accurate for small `x`.
    Log1p,
    /// `e^x - 1`, likewise.
    Expm1,
    /// The error function.
    Erf,
    /// The sine.
    Sin,
    /// The cosine.
    Cos,
    /// The nearest integer, and the even one of two.
    Round,
    /// The largest integer that is not above `x`.
    Floor,
    /// The smallest that is not below it.
    Ceil,
    /// The integer part.
    Trunc,
}

impl From<Activation> for UnaryOp {
    fn from(function: Activation) -> Self {
        UnaryOp::Activation(function)
    }
}

impl Bits for UnaryOp {
    fn bits(self) -> impl Eq + Hash {
        let (activation, parameters) = match self {
            UnaryOp::Activation(function) => (Some(function.bits()), [0.0; 2]),
            UnaryOp::Affine(scale, shift) => (None, [scale, shift]),
            UnaryOp::Pow(exponent) => (None, [exponent, 0.0]),
            _ => (None, [0.0; 2]),
        };
        (mem::discriminant(&self), activation, parameters.map(f32::to_bits))
    }
}

impl UnaryOp {
    pub(super) fn function(self) -> Result<Function> {
        Ok(match self {
            UnaryOp::Activation(function) => Function::Activation(function.lower()?),
            UnaryOp::Affine(scale, shift) => Function::Affine(scale, shift),
            UnaryOp::Abs => Function::Abs,
            UnaryOp::Exp => Function::Exp,
            UnaryOp::Log => Function::Ln,
            UnaryOp::Sqrt => Function::Sqrt,
            UnaryOp::Pow(exponent) => Function::Power(exponent),
            UnaryOp::Rsqrt => Function::Rsqrt,
            UnaryOp::Log1p => Function::Ln1p,
            UnaryOp::Expm1 => Function::ExpM1,
            UnaryOp::Erf => Function::Erf,
            UnaryOp::Sin => Function::Sin,
            UnaryOp::Cos => Function::Cos,
            UnaryOp::Round => Function::Round(Rounding::Nearest),
            UnaryOp::Floor => Function::Round(Rounding::Down),
            UnaryOp::Ceil => Function::Round(Rounding::Up),
            UnaryOp::Trunc => Function::Round(Rounding::Inwards),
        })
    }

    /// The source's gradient, as a function of the source `x` and the destination's gradient `y`.
    fn gradient(self) -> Result<Function> {
        Ok(match self {
            UnaryOp::Activation(function) => Function::ActivationGradient(function.lower()?),
            UnaryOp::Affine(scale, _) => Function::ScaledPower(scale, 0.0),
            UnaryOp::Abs => Function::AbsGradient,
            UnaryOp::Exp | UnaryOp::Expm1 => Function::ExpGradient,
            UnaryOp::Rsqrt => Function::RsqrtGradient,
            UnaryOp::Log1p => Function::Ln1pGradient,
            UnaryOp::Erf => Function::ErfGradient,
            UnaryOp::Sin => Function::SinGradient,
            UnaryOp::Cos => Function::CosGradient,
            UnaryOp::Log => Function::LnGradient,
            UnaryOp::Sqrt => Function::SqrtGradient,
            // Zero, even where `y` is not finite.
            UnaryOp::Pow(0.0)
            | UnaryOp::Round
            | UnaryOp::Floor
            | UnaryOp::Ceil
            | UnaryOp::Trunc => Function::Compare([0.0; 3]),
            UnaryOp::Pow(exponent) => Function::ScaledPower(exponent, f64::from(exponent) - 1.0),
        })
    }
}

/// A function of each element of a tensor.
///
/// ```
/// use anydnn::memory::{DType, MemoryDesc, View, ViewMut};
/// use anydnn::primitive::{Activation, Eltwise};
///
/// let desc = MemoryDesc::row_major([3], DType::F32)?;
/// let (relu, src) = (Eltwise::new(Activation::Relu, &desc), View::new(&desc, &[-1.0f32, 0.0, 2.0])?);
/// let mut result = [0.0f32; 3];
/// relu.forward().plan()?.execute(src, ViewMut::new(&desc, &mut result)?)?;
/// assert_eq!(result, [0.0, 0.0, 2.0]);
///
/// let diff_dst = View::new(&desc, &[5.0f32; 3])?;
/// relu.backward().plan()?.execute(src, diff_dst, ViewMut::new(&desc, &mut result)?)?;
/// assert_eq!(result, [0.0, 0.0, 5.0]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Eltwise {
    op: ByBits<UnaryOp>,
    src: AsWritten,
}

impl Eltwise {
    /// `op` of a source in any layout.
    pub fn new(op: impl Into<UnaryOp>, src: &MemoryDesc) -> Eltwise {
        Eltwise { op: ByBits(op.into()), src: src.into() }
    }
}

operation!(Eltwise);

impl Primitive for Eltwise {
    fn name(&self) -> &'static str {
        "eltwise"
    }

    fn negotiate(&self, mut planner: Planner<'_>) -> Result<Plan> {
        let Eltwise { op: ByBits(op), src } = self;
        let dense = src.densified()?;
        let dst = planner.resolve_dst(&dense)?;

        let cpu = planner.cpu();
        if planner.pass() == PassKind::Forward {
            let walk = MapWalk::over(&[src, &dst]);
            planner.input("src", src, &walk.native(src)?)?;
            planner.output("dst", &dst, &walk.native(&dst)?)?;
            let kernel = walk.map(op.function()?, &[src], &dst)?;
            return Ok(planner.finish(ScratchSize::default(), move |[src], [dst], resources| {
                kernel.run(cpu, &[Some(src)], dst, resources)
            }));
        }
        let walk = MapWalk::over(&[src, &dst, &dense]);
        planner.input("src", src, &walk.native(src)?)?;
        planner.input("diff_dst", &dst, &walk.native(&dst)?)?;
        planner.diff_src(&dense, &walk.native(&dense)?)?;
        let kernel = walk.map(op.gradient()?, &[src, &dst], &dense)?;
        Ok(planner.finish(ScratchSize::default(), move |[src, diff_dst], [diff_src], resources| {
            kernel.run(cpu, &[Some(src), Some(diff_dst)], diff_src, resources)
        }))
    }
}

execute! {
    /// Computes `dst`.
    OpPlan<Eltwise, Forward>: fn(src: View<'_>, dst: ViewMut<'_>)
    inputs [src] outputs [dst]
}
execute! {
    /// Computes `diff_src`. A destination of the source's type can stand in for `src` of a ReLU, and of a
    /// clip whose bounds that type holds exactly.
    OpPlan<Eltwise, Backward>: fn(src: View<'_>, diff_dst: View<'_>, diff_src: ViewMut<'_>)
    inputs [src, diff_dst] outputs [diff_src]
}
