//! The operations behind the functions of each element.

use super::slopes::curved_gradient;
use crate::Result;
use crate::autograd::apply::apply;
use crate::autograd::graph::{BackwardStep, Gradients, Tensor};
use crate::autograd::mode::is_recording;
use crate::autograd::names::NameRule;
use crate::autograd::op::{FusionRule, Inputs, Op};
use crate::memory::{DType, ViewMut};
use crate::primitive::{Activation, Eltwise, UnaryOp};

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

/// The same, recorded if a graph is.
fn gradient_at(function: UnaryOp, input: &Tensor, gradient: &Tensor) -> Result<Tensor> {
    if !is_recording() {
        return input_gradient(function, input, gradient);
    }
    match curved_gradient(function, &input.to_dtype(DType::F32)?, &gradient.to_dtype(DType::F32)?)?
    {
        Some(product) => product.to_dtype(input.dtype()),
        None => apply(Slope { function }, &[gradient, input]),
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
            Activation::Elu(_) => "elu",
            Activation::Softplus(_) => "softplus",
            Activation::Mish => "mish",
            Activation::HardSigmoid => "hard_sigmoid",
        }
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::LikeInput
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Activated)> {
        let result = map(self.function.into(), inputs[0])?;
        let saved = self.save(inputs[0], &result);
        Ok((vec![result], saved))
    }

    fn backward(&self, saved: &Activated, step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|_| gradient_at(self.function.into(), &saved.point, step.gradient()))
    }

    fn is_twice_differentiable(&self) -> bool {
        true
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

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::LikeInput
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
#[derive(Debug)]
pub(crate) struct Unary {
    pub function: UnaryOp,
}

impl Op for Unary {
    /// The input.
    type Saved = Tensor;

    fn name(&self) -> &'static str {
        match self.function {
            UnaryOp::Abs => "abs",
            UnaryOp::Exp => "exp",
            UnaryOp::Log => "log",
            UnaryOp::Sqrt => "sqrt",
            UnaryOp::Pow(_) => "powf",
            UnaryOp::Rsqrt => "rsqrt",
            UnaryOp::Log1p => "log1p",
            UnaryOp::Expm1 => "expm1",
            UnaryOp::Erf => "erf",
            UnaryOp::Sin => "sin",
            UnaryOp::Cos => "cos",
            UnaryOp::Round => "round",
            UnaryOp::Floor => "floor",
            UnaryOp::Ceil => "ceil",
            UnaryOp::Trunc => "trunc",
            UnaryOp::Activation(_) | UnaryOp::Affine(..) => {
                unreachable!("they are operations of their own")
            }
        }
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::LikeInput
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Tensor)> {
        Ok((vec![map(self.function, inputs[0])?], inputs[0].clone()))
    }

    fn backward(&self, input: &Tensor, step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|_| gradient_at(self.function, input, step.gradient()))
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }
}

/// A clip that has a slope at its bounds.
#[derive(Debug)]
pub(crate) struct Clamp {
    pub min: f32,
    pub max: f32,
}

impl Op for Clamp {
    /// The input.
    type Saved = Tensor;

    fn name(&self) -> &'static str {
        "clamp"
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::LikeInput
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Tensor)> {
        Ok((vec![map(Activation::Clip(self.min, self.max).into(), inputs[0])?], inputs[0].clone()))
    }

    fn backward(&self, input: &Tensor, step: &BackwardStep<'_>) -> Result<Gradients> {
        let wider = Activation::Clip(self.min.next_down(), self.max.next_up());
        step.for_each_input(&|_| gradient_at(wider.into(), input, step.gradient()))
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
            0 => gradient_at(self.function, point, step.gradient()),
            _ => Tensor::repeated_zero(point.dims(), point.dtype()),
        })
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }
}
