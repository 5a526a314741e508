//! Functions of each element.

use anydnn_kernels::ScratchSize;
use anydnn_kernels::map::Function;

use super::Backward;
use super::plan::{Core, Setup, Stage, execute, operation};
use super::steps::{Bits, Keyed, map, mapped};
use crate::Result;
use crate::memory::{AsWritten, MemoryDesc, View, ViewMut};
use crate::primitive::{Activation, Forward};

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
}

impl From<Activation> for UnaryOp {
    fn from(function: Activation) -> Self {
        UnaryOp::Activation(function)
    }
}

impl Bits for UnaryOp {
    fn bits(&self) -> (&'static str, [Option<u32>; 2]) {
        match *self {
            UnaryOp::Activation(function) => function.bits(),
            UnaryOp::Affine(scale, shift) => {
                ("affine", [scale, shift].map(|number| Some(number.to_bits())))
            }
            UnaryOp::Abs => ("abs", [None; 2]),
            UnaryOp::Exp => ("exp", [None; 2]),
            UnaryOp::Log => ("log", [None; 2]),
            UnaryOp::Sqrt => ("sqrt", [None; 2]),
            UnaryOp::Pow(exponent) => ("pow", exponent.bits().1),
        }
    }
}

impl UnaryOp {
    fn function(self) -> Result<Function> {
        Ok(match self {
            UnaryOp::Activation(function) => Function::Activation(function.lower()?),
            UnaryOp::Affine(scale, shift) => Function::Affine(scale, shift),
            UnaryOp::Abs => Function::Abs,
            UnaryOp::Exp => Function::Exp,
            UnaryOp::Log => Function::Ln,
            UnaryOp::Sqrt => Function::Sqrt,
            UnaryOp::Pow(exponent) => Function::Power(exponent),
        })
    }

    /// The gradient of `x`, where `y` is that of the result.
    fn gradient(self) -> Result<Function> {
        Ok(match self {
            UnaryOp::Activation(function) => Function::ActivationGradient(function.lower()?),
            UnaryOp::Affine(scale, _) => Function::ScaledPower(scale, 0.0),
            UnaryOp::Abs => Function::AbsGradient,
            UnaryOp::Exp => Function::ExpGradient,
            UnaryOp::Log => Function::LnGradient,
            UnaryOp::Sqrt => Function::SqrtGradient,
            // Zero, even where `y` is not finite.
            UnaryOp::Pow(0.0) => Function::Compare([0.0; 3]),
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
    op: Keyed<UnaryOp>,
    src: AsWritten,
}

operation!(Eltwise, "eltwise");

impl Eltwise {
    /// `op` of a source in any layout.
    pub fn new(op: impl Into<UnaryOp>, src: &MemoryDesc) -> Eltwise {
        Eltwise { op: Keyed(op.into()), src: src.into() }
    }

    fn lower(&self, mut setup: Setup<'_>) -> Result<Core> {
        let (Eltwise { op: Keyed(op), src }, cpu) = (self, setup.cpu);
        let dense = src.densified()?;
        let dst = setup.resolve_dst(&dense)?;
        let (kernel, count) = if setup.stage() == Stage::Forward {
            let [natives, walked] = mapped([src, &dst])?;
            setup.input("src", src, &natives[0])?.output("dst", &dst, &natives[1])?;
            (map(op.function()?, &[&walked[0]], &walked[1])?, 1)
        } else {
            let [natives, walked] = mapped([src, &dst, &dense])?;
            setup
                .input("src", src, &natives[0])?
                .input("diff_dst", &dst, &natives[1])?
                .diff_src(&dense, &natives[2])?;
            (map(op.gradient()?, &[&walked[0], &walked[1]], &walked[2])?, 2)
        };
        setup.finish(ScratchSize::default(), move |inputs, outputs, resources| {
            kernel.run(
                cpu,
                &[Some(inputs[0]), Some(inputs[count - 1])][..count],
                outputs[0].reborrow(),
                resources,
            )
        })
    }
}

execute! {
    /// Computes `dst`.
    Eltwise, Forward, (src: View<'_>, dst: ViewMut<'_>), |_| [Some(src)], [Some(dst)]
}
execute! {
    /// Computes `diff_src`. A destination of the source's type can stand in for `src` of a ReLU, and of a
    /// clip whose bounds that type holds exactly.
    Eltwise, Backward, (src: View<'_>, diff_dst: View<'_>, diff_src: ViewMut<'_>),
    |_| [Some(src), Some(diff_dst)], [Some(diff_src)]
}
