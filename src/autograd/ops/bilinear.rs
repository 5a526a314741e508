//! What linear layers and convolutions share. Both take an input, weights and perhaps a bias, and are
//! linear in the input and in the weights.
//!
//! The derivative of each of their three passes is made of the other two, which gives gradients of
//! every order.

use std::fmt::Debug;

use super::factors::Factors;
use crate::autograd::apply::apply;
use crate::autograd::graph::{BackwardStep, Gradient, Gradients, Tensor};
use crate::autograd::mode::is_recording;
use crate::autograd::op::{Inputs, Op};
use crate::error::{Result, ensure};
use crate::memory::{DType, MemoryDesc};

/// The passes of such an operation. Weights have the dims that its caller gives them.
pub(super) trait Bilinear: Clone + Debug + Send + Sync + 'static {
    /// The axis that the bias runs along, in a result with `rank` axes.
    fn bias_axis(&self, rank: usize) -> usize;

    /// Applies the operation, with no bias. Unlike the passes below, this is recorded.
    fn apply_to(&self, input: &Tensor, weights: &Tensor) -> Result<Tensor>;

    fn backward_data(
        &self,
        gradient: &Tensor,
        weights: &Tensor,
        input_dims: &[usize],
    ) -> Result<Tensor>;

    /// The gradient of the weights, if possible in `layout`, and that of a bias of the given type.
    fn backward_weights(
        &self,
        input: &Tensor,
        gradient: &Tensor,
        layout: &MemoryDesc,
        bias: Option<DType>,
    ) -> Result<(Tensor, Option<Tensor>)>;
}

pub(super) fn check_weights_type(input: &Tensor, weights: &Tensor) -> Result<()> {
    let input = input.desc();
    let given = weights.desc();
    ensure!(
        [input.dtype(), DType::F32].contains(&given.dtype())
            || input.dtype() == DType::F32 && given.dtype().is_float(),
        TypeMismatch,
        "weight",
        "f32, the type of the input {input}, or any float if that is f32",
        "{given}"
    );
    Ok(())
}

/// The bias, if there is one, as the kernels take it.
pub(super) fn row_major_bias(inputs: &Inputs<'_>) -> Result<Option<Tensor>> {
    let Some(bias) = inputs.get(2) else { return Ok(None) };
    bias.in_layout(&MemoryDesc::row_major(bias.dims(), bias.dtype())?).map(Some)
}

/// The operation's [`Op::backward`]. The left factor is its input, and the right its weights.
pub(super) fn backward(
    op: &impl Bilinear,
    factors: &Factors,
    step: &BackwardStep<'_>,
) -> Result<Gradients> {
    let gradient = step.gradient();
    let needs_bias = step.needed.get(2) == Some(&true);
    let bias_type = needs_bias.then(|| step.input_desc(2).dtype());

    let mut of_weights = None;
    let mut of_bias = None;
    if step.needed[1] {
        let layout = step.input_desc(1).densified()?;
        if is_recording() {
            let weights_gradient = WeightsGradient { of: op.clone(), layout };
            of_weights = Some(apply(weights_gradient, &[factors.left(), gradient])?);
        } else {
            let (weights, bias) =
                op.backward_weights(factors.left(), gradient, &layout, bias_type)?;
            of_weights = Some(weights);
            of_bias = bias;
        }
    }
    if of_bias.is_none()
        && let Some(dtype) = bias_type
    {
        let bias_axis = op.bias_axis(gradient.rank());
        let others: Vec<usize> = (0..gradient.rank()).filter(|&axis| axis != bias_axis).collect();
        of_bias = Some(gradient.to_dtype(dtype)?.sum_over(others, false)?);
    }
    let mut of_input = None;
    if step.needed[0] {
        of_input = Some(input_gradient(op, gradient, factors.right(), step.input_dims(0))?);
    }
    let gradients = [of_input, of_weights, of_bias].into_iter().take(step.needed.len());
    Ok(gradients.map(|gradient| gradient.map(Gradient::Whole)).collect())
}

/// The backward-data pass, which is recorded if a graph is.
fn input_gradient(
    op: &impl Bilinear,
    gradient: &Tensor,
    weights: &Tensor,
    input_dims: &[usize],
) -> Result<Tensor> {
    if is_recording() {
        apply(InputGradient { of: op.clone(), input_dims: input_dims.into() }, &[gradient, weights])
    } else {
        op.backward_data(gradient, weights, input_dims)
    }
}

/// The backward-data pass as an operation, on the result's gradient and the weights.
#[derive(Debug)]
struct InputGradient<B> {
    of: B,
    input_dims: Vec<usize>,
}

impl<B: Bilinear> Op for InputGradient<B> {
    type Saved = Factors;

    fn name(&self) -> &'static str {
        "input gradient"
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Factors)> {
        let result = self.of.backward_data(inputs[0], inputs[1], &self.input_dims)?;
        Ok((vec![result], Factors::save(inputs[0], inputs[1])))
    }

    fn backward(&self, factors: &Factors, step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|input| {
            if input == 0 {
                return self.of.apply_to(step.gradient(), factors.right());
            }
            let layout = step.input_desc(1).densified()?;
            apply(
                WeightsGradient { of: self.of.clone(), layout },
                &[step.gradient(), factors.left()],
            )
        })
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }
}

/// The backward-weights pass as an operation, on the input and the result's gradient.
#[derive(Debug)]
struct WeightsGradient<B> {
    of: B,
    layout: MemoryDesc,
}

impl<B: Bilinear> Op for WeightsGradient<B> {
    type Saved = Factors;

    fn name(&self) -> &'static str {
        "weight gradient"
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Factors)> {
        let (result, _) = self.of.backward_weights(inputs[0], inputs[1], &self.layout, None)?;
        Ok((vec![result], Factors::save(inputs[0], inputs[1])))
    }

    fn backward(&self, factors: &Factors, step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|input| match input {
            0 => input_gradient(&self.of, factors.right(), step.gradient(), step.input_dims(0)),
            _ => self.of.apply_to(factors.left(), step.gradient()),
        })
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }
}
