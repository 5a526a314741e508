//! The linear layer.

use super::bilinear::{self, Bilinear, check_weights_type, row_major_bias};
use super::factors::Factors;
use crate::Result;
use crate::autograd::apply::apply;
use crate::autograd::graph::{BackwardStep, Gradients, Tensor};
use crate::autograd::names::NameRule;
use crate::autograd::op::{Inputs, Op};
use crate::autograd::tensor::Unwritten;
use crate::memory::{DType, MemoryDesc};
use crate::primitive;

impl Tensor {
    /// `self weightᵀ + bias`, for an input `[…, in]` of any rank and a weight `[out, in]`. The weight and
    /// the bias may be f32 when the input is narrower. An f32 input also takes a weight of f16 or bf16, which is widened in
    /// registers.
    pub fn linear(&self, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        match bias {
            Some(bias) => apply(Linear, &[self, weight, bias]),
            None => apply(Linear, &[self, weight]),
        }
    }
}

/// Its inputs are the input, the weights and perhaps a bias.
#[derive(Clone, Debug)]
pub(crate) struct Linear;

impl Op for Linear {
    type Saved = Factors;

    fn name(&self) -> &'static str {
        "linear"
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::Linear
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Factors)> {
        let input = inputs[0];
        let weights = inputs[1];
        let problem = primitive::Linear::new(input.dims(), weights.dims());
        // A mistake in the dims is reported before one in the types.
        problem.dst_dims()?;
        check_weights_type(input, weights)?;
        let bias = row_major_bias(inputs)?;
        let mut builder = problem.forward().src(input.desc());
        if input.dtype() == DType::F32 {
            builder = builder.weights_dtype(weights.dtype());
        }
        if let Some(bias) = &bias {
            builder = builder.bias(bias.dtype());
        }
        let plan = builder.plan()?;
        let packed = weights.packed(weights, plan.weights_desc())?;
        let bias = bias.as_ref().map(Tensor::view).transpose()?;
        let result = Tensor::written(plan.dst_desc(), |dst| {
            plan.execute(input.view()?, packed.view()?, bias, dst)
        })?;
        Ok((vec![result], Factors::save(input, weights)))
    }

    fn backward(&self, factors: &Factors, step: &BackwardStep<'_>) -> Result<Gradients> {
        bilinear::backward(self, factors, step)
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }
}

impl Bilinear for Linear {
    fn bias_axis(&self, rank: usize) -> usize {
        rank - 1
    }

    fn apply_to(&self, input: &Tensor, weights: &Tensor) -> Result<Tensor> {
        input.linear(weights, None)
    }

    fn backward_data(
        &self,
        gradient: &Tensor,
        weights: &Tensor,
        input_dims: &[usize],
    ) -> Result<Tensor> {
        if weights.dtype() == gradient.dtype() {
            let problem = primitive::Linear::new(input_dims, weights.dims());
            let plan =
                problem.backward_data().dst(gradient.desc()).weights(weights.desc()).plan()?;
            return Tensor::written(plan.src_desc(), |diff| {
                plan.execute(gradient.view()?, weights.view()?, diff)
            });
        }
        // The weights must be converted anyway, so they are packed for this direction.
        let rows = if gradient.rank() == 1 { gradient.unsqueeze(0)? } else { gradient.clone() };
        let plan = primitive::Matmul::new(rows.dims(), weights.dims()).src(rows.desc()).plan()?;
        let packed = weights.packed(weights, plan.weights_desc())?;
        let product = Tensor::written(plan.dst_desc(), |diff| {
            plan.execute(rows.view()?, packed.view()?, None, diff)
        })?;
        product.redescribed(|desc| desc.reshape(input_dims))
    }

    fn backward_weights(
        &self,
        input: &Tensor,
        gradient: &Tensor,
        layout: &MemoryDesc,
        bias: Option<DType>,
    ) -> Result<(Tensor, Option<Tensor>)> {
        let problem = primitive::Linear::new(input.dims(), layout.dims());
        let mut builder =
            problem.backward_weights().src(input.desc()).dst(gradient.desc()).weights(layout);
        if let Some(dtype) = bias {
            builder = builder.bias(dtype);
        }
        let plan = builder.plan()?;
        let mut of_bias = plan.bias_desc().map(Unwritten::new).transpose()?;
        let of_weights = Tensor::written(layout, |diff| {
            let diff_bias = of_bias.as_mut().map(Unwritten::view_mut);
            plan.execute(input.view()?, gradient.view()?, diff, diff_bias)
        })?;
        Ok((of_weights, of_bias.map(Unwritten::finish)))
    }
}
