//! Functions of each element.

use crate::Result;
use crate::autograd::apply::apply;
use crate::autograd::graph::{BackwardStep, Gradients, Tensor};
use crate::autograd::mode::is_recording;
use crate::autograd::op::{FusionRule, Inputs, Op};
use crate::memory::{DType, ViewMut};
use crate::primitive::{Activation, Eltwise, UnaryOp};

impl Tensor {
    /// Applies an activation function.
    pub fn activation(&self, function: Activation) -> Result<Tensor> {
        apply(Activate { function }, &[self])
    }

    /// `max(x, 0)`.
    pub fn relu(&self) -> Result<Tensor> {
        self.activation(Activation::Relu)
    }

    /// GELU, without the tanh approximation.
    pub fn gelu(&self) -> Result<Tensor> {
        self.activation(Activation::GeluErf)
    }

    /// `1 / (1 + e^-x)`.
    pub fn sigmoid(&self) -> Result<Tensor> {
        self.activation(Activation::Sigmoid)
    }

    /// The hyperbolic tangent.
    pub fn tanh(&self) -> Result<Tensor> {
        self.activation(Activation::Tanh)
    }

    /// `x scale + shift`.
    pub fn affine(&self, scale: f32, shift: f32) -> Result<Tensor> {
        apply(Affine { scale, shift }, &[self])
    }

    /// `-x`.
    pub fn neg(&self) -> Result<Tensor> {
        self.affine(-1.0, -0.0)
    }

    /// `|x|`.
    pub fn abs(&self) -> Result<Tensor> {
        apply(Unary::Abs, &[self])
    }

    /// `e^x`.
    pub fn exp(&self) -> Result<Tensor> {
        apply(Unary::Exp, &[self])
    }

    /// The natural logarithm.
    pub fn log(&self) -> Result<Tensor> {
        apply(Unary::Log, &[self])
    }

    /// The square root.
    pub fn sqrt(&self) -> Result<Tensor> {
        apply(Unary::Sqrt, &[self])
    }

    /// `x` to the power `exponent`, with the special values of [`f32::powf`].
    pub fn powf(&self, exponent: f32) -> Result<Tensor> {
        apply(Unary::Pow { exponent }, &[self])
    }
}

/// `function` of each element.
pub(crate) fn map(function: UnaryOp, input: &Tensor) -> Result<Tensor> {
    let plan = Eltwise::new(function, input.desc()).forward().plan()?;
    Tensor::written(plan.dst_desc(), |dst| plan.execute(input.view()?, dst))
}

/// Writes `gradient` times the slope of `function` at `input`. `dst` has `input`'s layout, made dense.
pub(crate) fn write_gradient(
    function: UnaryOp,
    input: &Tensor,
    gradient: &Tensor,
    dst: ViewMut<'_>,
) -> Result<()> {
    let plan = Eltwise::new(function, input.desc()).backward().dst(gradient.desc()).plan()?;
    plan.execute(input.view()?, gradient.view()?, dst)
}

/// The same as a tensor, with no history.
fn input_gradient(function: UnaryOp, input: &Tensor, gradient: &Tensor) -> Result<Tensor> {
    Tensor::written(&input.desc().densified()?, |dst| {
        write_gradient(function, input, gradient, dst)
    })
}

/// The same for a function made of straight pieces. It is recorded if a graph is.
fn piecewise_gradient(function: UnaryOp, input: &Tensor, gradient: &Tensor) -> Result<Tensor> {
    if is_recording() {
        apply(Slope { function }, &[gradient, input])
    } else {
        input_gradient(function, input, gradient)
    }
}

#[derive(Debug)]
pub(crate) struct Activate {
    pub function: Activation,
}

pub(crate) struct Activated {
    /// Where the slope is taken: the input, or the result with the input's history.
    pub point: Tensor,
    /// Whether the input is a normalization that can compute it again, so that it needs no memory.
    pub follows_norm: bool,
}

impl Activate {
    /// Saves the result instead of the input where it can, as the next layer is likely to save that
    /// anyway.
    pub fn save(&self, input: &Tensor, result: &Tensor) -> Activated {
        let mut point =
            if self.result_shows_slope(input.dtype()) { result } else { input }.detach();
        point.origin.clone_from(&input.origin);
        Activated { point, follows_norm: false }
    }

    /// Whether the slope at the result is that at the input. A bound that is rounded may move inwards.
    fn result_shows_slope(&self, dtype: DType) -> bool {
        /// Every 16-bit float type holds the integers up to this.
        const MAX_EXACT_INTEGER: f32 = 256.0;
        let is_exact = |bound: f32| {
            let is_small_integer = bound.fract() == 0.0 && bound.abs() <= MAX_EXACT_INTEGER;
            dtype == DType::F32 || bound.is_infinite() || is_small_integer
        };
        match self.function {
            Activation::Relu => true,
            Activation::Clip(low, high) => is_exact(low) && is_exact(high),
            _ => false,
        }
    }
}

impl Op for Activate {
    type Saved = Activated;

    fn name(&self) -> &'static str {
        match self.function {
            Activation::Relu => "relu",
            Activation::LeakyRelu(_) => "leaky_relu",
            Activation::Clip(..) => "clip",
            Activation::GeluErf | Activation::GeluTanh => "gelu",
            Activation::Silu => "silu",
            Activation::HardSwish => "hard_swish",
            Activation::Sigmoid => "sigmoid",
            Activation::Tanh => "tanh",
        }
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Activated)> {
        let result = map(self.function.into(), inputs[0])?;
        let saved = self.save(inputs[0], &result);
        Ok((vec![result], saved))
    }

    fn backward(&self, saved: &Activated, step: &BackwardStep<'_>) -> Result<Gradients> {
        // The functions that are not made of straight pieces never get here while recording.
        step.for_each_input(&|_| {
            piecewise_gradient(self.function.into(), &saved.point, step.gradient())
        })
    }

    fn is_twice_differentiable(&self) -> bool {
        matches!(self.function, Activation::Relu | Activation::Clip(..) | Activation::LeakyRelu(_))
    }

    fn fusion_rule(&self) -> Option<&dyn FusionRule<Activated>> {
        Some(self)
    }
}

#[derive(Debug)]
pub(crate) struct Affine {
    pub scale: f32,
    pub shift: f32,
}

impl Op for Affine {
    type Saved = ();

    fn name(&self) -> &'static str {
        "affine"
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, ())> {
        Ok((vec![map(UnaryOp::Affine(self.scale, self.shift), inputs[0])?], ()))
    }

    fn backward(&self, _: &(), step: &BackwardStep<'_>) -> Result<Gradients> {
        let gradient = step.gradient();
        step.for_each_input(&|_| {
            if self.scale == 1.0 { Ok(gradient.clone()) } else { gradient * self.scale }
        })
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }
}

/// The other functions, whose gradients read their input.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Unary {
    Abs,
    Exp,
    Log,
    Sqrt,
    Pow { exponent: f32 },
}

impl Unary {
    fn function(self) -> UnaryOp {
        match self {
            Unary::Abs => UnaryOp::Abs,
            Unary::Exp => UnaryOp::Exp,
            Unary::Log => UnaryOp::Log,
            Unary::Sqrt => UnaryOp::Sqrt,
            Unary::Pow { exponent } => UnaryOp::Pow(exponent),
        }
    }

    /// The gradient of `x`, by operations that can be differentiated in turn.
    fn recorded_gradient(self, x: &Tensor, gradient: &Tensor) -> Result<Tensor> {
        match self {
            Unary::Abs | Unary::Pow { exponent: 0.0 } => {
                piecewise_gradient(self.function(), x, gradient)
            }
            Unary::Exp => gradient * x.exp()?,
            Unary::Log => gradient / x,
            Unary::Sqrt => gradient / (x.sqrt()? * 2.0)?,
            Unary::Pow { exponent } => gradient * (x.powf(exponent - 1.0)? * exponent)?,
        }
    }
}

impl Op for Unary {
    /// The input.
    type Saved = Tensor;

    fn name(&self) -> &'static str {
        match self {
            Unary::Abs => "abs",
            Unary::Exp => "exp",
            Unary::Log => "log",
            Unary::Sqrt => "sqrt",
            Unary::Pow { .. } => "powf",
        }
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Tensor)> {
        Ok((vec![map(self.function(), inputs[0])?], inputs[0].clone()))
    }

    fn backward(&self, input: &Tensor, step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|_| {
            if is_recording() {
                self.recorded_gradient(input, step.gradient())
            } else {
                input_gradient(self.function(), input, step.gradient())
            }
        })
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }
}

/// Its first input times the slope, at its second, of a function made of straight pieces. The gradient
/// of the second is zero, but it is an input so that one can be asked for.
#[derive(Debug)]
struct Slope {
    function: UnaryOp,
}

impl Op for Slope {
    /// Where the slope is taken.
    type Saved = Tensor;

    fn name(&self) -> &'static str {
        "slope"
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Tensor)> {
        let point = inputs[1];
        Ok((vec![input_gradient(self.function, point, inputs[0])?], point.clone()))
    }

    fn backward(&self, point: &Tensor, step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|input| match input {
            0 => piecewise_gradient(self.function, point, step.gradient()),
            _ => Tensor::zeros([])?.to_dtype(point.dtype())?.expand(point.dims()),
        })
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }
}
