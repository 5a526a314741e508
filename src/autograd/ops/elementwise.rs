//! Functions of each element.

use super::Recipe;
use crate::Result;
use crate::autograd::{Derivative, Tensor, is_recording, operation};
use crate::memory::{DType, ViewMut};
use crate::primitive::{Activation, Eltwise, UnaryOp};

fn name_of(function: Activation) -> &'static str {
    match function {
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

/// Whether the gradient at the result is that at the input. A bound that is rounded may move inwards.
fn result_shows_slope(function: Activation, dtype: DType) -> bool {
    let is_exact = |bound: f32| dtype == DType::F32 || bound.to_bits() & 0xffff == 0;
    match function {
        Activation::Clip(low, high) => is_exact(low) && is_exact(high),
        _ => matches!(function, Activation::Relu),
    }
}

/// Writes the gradient of `op`'s `input` in the layout of `input`, made dense.
pub(super) fn write_gradient(
    op: UnaryOp,
    input: &Tensor,
    gradient: &Tensor,
    to: ViewMut<'_>,
) -> Result<()> {
    Eltwise::new(op, input.desc()).backward().dst(gradient.desc()).plan()?.execute(
        input.view()?,
        gradient.view()?,
        to,
    )
}

impl Tensor {
    fn mapped(&self, op: UnaryOp) -> Result<Tensor> {
        let plan = Eltwise::new(op, self.desc()).forward().plan()?;
        Tensor::written(plan.dst_desc(), |dst| plan.execute(self.view()?, dst))
    }

    /// This gradient, taken back through `op` at `input`.
    fn through(&self, op: UnaryOp, input: &Tensor) -> Result<Tensor> {
        Tensor::written(&input.desc().densified()?, |to| write_gradient(op, input, self, to))
    }

    /// The same for a function made of straight pieces, whose slope is a constant.
    fn through_pieces(&self, op: UnaryOp, input: &Tensor) -> Result<Tensor> {
        if !is_recording() {
            return self.through(op, input);
        }
        // The input's own gradient is zero, but it is an input so that one can be asked for.
        operation("slope", &[self, input], || {
            let kept = input.clone();
            let derivative = Derivative::new(move |gradient, index| match index {
                0 => gradient.through_pieces(op, &kept),
                _ => Tensor::zeros([])?.to_dtype(kept.dtype())?.expand(kept.dims()),
            });
            Ok((self.through(op, input)?, derivative.differentiable()))
        })
    }

    /// `recorded` takes a gradient and the input to the input's gradient, for gradients of gradients.
    fn smooth(
        &self,
        name: &'static str,
        op: UnaryOp,
        recorded: impl Fn(&Tensor, &Tensor) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Result<Tensor> {
        operation(name, &[self], || {
            let input = self.clone();
            let derivative = Derivative::new(move |gradient, _| {
                if is_recording() {
                    recorded(gradient, &input)
                } else {
                    gradient.through(op, &input)
                }
            });
            Ok((self.mapped(op)?, derivative.differentiable()))
        })
    }

    /// Applies an activation function.
    pub fn activation(&self, function: Activation) -> Result<Tensor> {
        operation(name_of(function), &[self], || {
            let (op, fused) = (UnaryOp::Activation(function), self.fused_activation(function)?);
            let follows_norm = self.is_pending_norm();
            let result = fused.map_or_else(|| self.mapped(op), Ok)?;
            // The next layer is likely to save the result anyway.
            let saves_result = !follows_norm && result_shows_slope(function, self.dtype());
            let mut input = if saves_result { result.clone() } else { self.clone() };
            input.node.clone_from(&self.node);
            let has_pieces = matches!(
                function,
                Activation::Relu | Activation::Clip(..) | Activation::LeakyRelu(_)
            );
            let derivative =
                Derivative::new(move |gradient, _| match follows_norm && !is_recording() {
                    true => Ok(Tensor::deferred(
                        Recipe::Gradient {
                            function,
                            input: input.detach(),
                            gradient: gradient.evaluated()?,
                        },
                        input.desc(),
                    )),
                    false => gradient.through_pieces(op, &input),
                });
            Ok((result, if has_pieces { derivative.differentiable() } else { derivative }))
        })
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
        operation("affine", &[self], || {
            let derivative = Derivative::linear(move |gradient, _| {
                if scale == 1.0 { Ok(gradient.clone()) } else { gradient * scale }
            });
            Ok((self.mapped(UnaryOp::Affine(scale, shift))?, derivative))
        })
    }

    /// `-x`.
    pub fn neg(&self) -> Result<Tensor> {
        self.affine(-1.0, -0.0)
    }

    /// `|x|`.
    pub fn abs(&self) -> Result<Tensor> {
        operation("abs", &[self], || {
            let input = self.clone();
            Ok((
                self.mapped(UnaryOp::Abs)?,
                Derivative::new(move |gradient, _| gradient.through_pieces(UnaryOp::Abs, &input))
                    .differentiable(),
            ))
        })
    }

    /// `e^x`.
    pub fn exp(&self) -> Result<Tensor> {
        self.smooth("exp", UnaryOp::Exp, |gradient, x| gradient * x.exp()?)
    }

    /// The natural logarithm.
    pub fn log(&self) -> Result<Tensor> {
        self.smooth("log", UnaryOp::Log, |gradient, x| gradient / x)
    }

    /// The square root.
    pub fn sqrt(&self) -> Result<Tensor> {
        self.smooth("sqrt", UnaryOp::Sqrt, |gradient, x| gradient / (x.sqrt()? * 2.0)?)
    }

    /// `x` to the power `exponent`, with the special values of [`f32::powf`].
    pub fn powf(&self, exponent: f32) -> Result<Tensor> {
        self.smooth("powf", UnaryOp::Pow(exponent), move |gradient, x| match exponent {
            0.0 => gradient.through_pieces(UnaryOp::Pow(exponent), x),
            _ => gradient * (x.powf(exponent - 1.0)? * exponent)?,
        })
    }
}
