//! Nodes that have been fused into another. The kernel takes in those that it can, once it knows their operands' dims,
//! and applies the others one by one. So no fusion needs to know a shape, and none can change a result's.

use super::arithmetic::{Arithmetic, select};
use super::shapes::reshaped_dims;
use super::values::{Inputs, integers, keeping_type};
use super::views::Factored;
use crate::primitive::Activation;
use crate::{Result, Tensor};

/// A function of the result so far. Its other operands are inputs of the node, which it has the numbers of.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Stage {
    Activation(Activation),
    Scale(f32),
    /// The result so far is the left side.
    Arithmetic {
        function: Arithmetic,
        operand: usize,
    },
    /// Puts `value` where the mask is `fills_where`.
    Fill {
        mask: usize,
        value: usize,
        fills_where: bool,
    },
    Transpose(Vec<usize>),
    Reshape {
        shape: usize,
        allows_zero: bool,
    },
}

impl Stage {
    pub fn name(&self) -> &'static str {
        match self {
            Stage::Activation(Activation::Relu) => "Relu",
            Stage::Activation(Activation::LeakyRelu(_)) => "LeakyRelu",
            Stage::Activation(Activation::Clip(..)) => "Clip",
            Stage::Activation(Activation::GeluErf | Activation::GeluTanh) => "Gelu",
            Stage::Activation(Activation::Silu) => "Silu",
            Stage::Activation(Activation::HardSwish) => "HardSwish",
            Stage::Activation(Activation::Sigmoid) => "Sigmoid",
            Stage::Activation(Activation::Tanh) => "Tanh",
            Stage::Activation(Activation::Elu(_)) => "Elu",
            Stage::Activation(Activation::Softplus(_)) => "Softplus",
            Stage::Activation(Activation::Mish) => "Mish",
            Stage::Activation(Activation::HardSigmoid) => "HardSigmoid",
            Stage::Scale(_) => "Mul",
            Stage::Arithmetic { function, .. } => function.name(),
            Stage::Fill { .. } => "Where",
            Stage::Transpose(_) => "Transpose",
            Stage::Reshape { .. } => "Reshape",
        }
    }

    pub fn is_view(&self) -> bool {
        matches!(self, Stage::Transpose(_) | Stage::Reshape { .. })
    }

    /// Whether the values of the node's input with this number decide the dims of its result.
    pub fn is_shaped_by(&self, input: usize) -> bool {
        matches!(*self, Stage::Reshape { shape, .. } if shape == input)
    }

    fn apply(&self, x: &Tensor, inputs: &Inputs<'_>) -> Result<Tensor> {
        match *self {
            Stage::Activation(function) => keeping_type(x, |x| x.activation(function)),
            Stage::Scale(factor) => x * factor,
            Stage::Arithmetic { function, operand } => function.of(x, &inputs[operand]),
            Stage::Fill { mask, value, fills_where: true } => {
                select(&inputs[mask], &inputs[value], x)
            }
            Stage::Fill { mask, value, fills_where: false } => {
                select(&inputs[mask], x, &inputs[value])
            }
            Stage::Transpose(ref axes) => x.permute(axes),
            Stage::Reshape { shape, allows_zero } => {
                x.reshape(reshaped_dims(x.dims(), &integers(&inputs[shape])?, allows_zero)?)
            }
        }
    }
}

pub(super) fn apply_all(
    mut stages: &[Stage],
    mut x: Tensor,
    inputs: &Inputs<'_>,
) -> Result<Tensor> {
    while let [stage, rest @ ..] = stages {
        (x, stages) = match apply_views(stages, &x, inputs)? {
            Some(viewed) => viewed,
            None => (stage.apply(&x, inputs)?, rest),
        };
    }
    Ok(x)
}

/// Applies together the views that `stages` begin with, if it can. Gives the stages that are left too.
fn apply_views<'a>(
    mut stages: &'a [Stage],
    x: &Tensor,
    inputs: &Inputs<'_>,
) -> Result<Option<(Tensor, &'a [Stage])>> {
    let count = stages.len();
    let Some(mut view) =
        (stages[0].is_view() && !x.is_followed()).then(|| Factored::new(x)).flatten()
    else {
        return Ok(None);
    };
    while let [stage, rest @ ..] = stages {
        let next = match *stage {
            Stage::Transpose(ref axes) => view.transposed(axes),
            Stage::Reshape { shape, allows_zero } => view.reshaped(&reshaped_dims(
                &view.dims(),
                &integers(&inputs[shape])?,
                allows_zero,
            )?),
            _ => None,
        };
        let Some(next) = next else { break };
        (view, stages) = (next, rest);
    }
    (stages.len() < count).then(|| Ok((view.finish()?, stages))).transpose()
}
