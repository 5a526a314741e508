//! Layers that are linear in both their input and their weights: linear and convolution.
//!
//! The derivative of each of their three passes is made of the other two, which gives gradients of
//! every order.

use std::sync::Arc;

use super::saved;
use crate::autograd::tensor::Ingredients;
use crate::autograd::{Derivative, Tensor, is_recording, operation};
use crate::error::{Result, ensure};
use crate::memory::{DType, MemoryDesc};
use crate::primitive::{Linear, Matmul};

/// The three passes, on values alone. Weights are in the caller's form.
pub(super) trait Passes: Send + Sync + 'static {
    fn name(&self) -> &'static str;
    /// The axis of the output that the bias runs along.
    fn bias_axis(&self) -> usize;
    fn forward(&self, input: &Tensor, weights: &Tensor, bias: Option<&Tensor>) -> Result<Tensor>;
    fn input_gradient(&self, gradient: &Tensor, weights: &Tensor) -> Result<Tensor>;
    /// The gradient of the weights in the layout `like`, and that of a bias of the given type.
    fn weights_gradient(
        &self,
        input: &Tensor,
        gradient: &Tensor,
        like: &MemoryDesc,
        bias: Option<DType>,
    ) -> Result<(Tensor, Option<Tensor>)>;
}

/// Passes that record themselves.
#[derive(Clone)]
pub(super) struct Layer(pub Arc<dyn Passes>);

impl Layer {
    /// `make` checks the shapes.
    pub fn apply(
        name: &'static str,
        input: &Tensor,
        weights: &Tensor,
        bias: Option<&Tensor>,
        make: impl FnOnce() -> Result<Layer>,
    ) -> Result<Tensor> {
        let inputs: Vec<&Tensor> = [input, weights].into_iter().chain(bias).collect();
        operation(name, &inputs, || {
            let layer = make()?;
            let (own, given) = (input.desc(), weights.desc());
            ensure!(
                [own.dtype(), DType::F32].contains(&given.dtype()),
                TypeMismatch,
                "weight",
                "f32, or the type of the input {own}",
                "{given}"
            );
            let plain_bias = bias
                .map(|bias| bias.in_layout(&MemoryDesc::row_major(bias.dims(), bias.dtype())?))
                .transpose()?;
            let result = layer.0.forward(input, weights, plain_bias.as_ref())?;
            let (like, bias) = (given.densified()?, bias.map(Tensor::dtype));
            let (input, weights) = (
                weights.requires_grad().then(|| input.clone()),
                input.requires_grad().then(|| weights.clone()),
            );
            let derivative = Derivative::joint(move |gradient, needed| {
                let wants_bias = bias.filter(|_| needed[2]);
                let (of_weights, mut of_bias) = match needed[1] {
                    true if is_recording() => {
                        (Some(layer.weights_gradient(saved(&input), gradient, &like)?), None)
                    }
                    true => layer
                        .0
                        .weights_gradient(saved(&input), gradient, &like, wants_bias)
                        .map(|(weights, bias)| (Some(weights), bias))?,
                    false => (None, None),
                };
                if let (None, Some(dtype)) = (&of_bias, wants_bias) {
                    let others: Vec<usize> =
                        (0..gradient.rank()).filter(|&axis| axis != layer.0.bias_axis()).collect();
                    of_bias = Some(gradient.to_dtype(dtype)?.sum_over(others, false)?);
                }
                let of_input = needed[0]
                    .then(|| layer.input_gradient(gradient, saved(&weights)))
                    .transpose()?;
                Ok([of_input, of_weights, of_bias].into_iter().take(needed.len()).collect())
            });
            Ok((result, derivative.differentiable()))
        })
    }

    fn forward(&self, input: &Tensor, weights: &Tensor) -> Result<Tensor> {
        Layer::apply(self.0.name(), input, weights, None, || Ok(self.clone()))
    }

    fn input_gradient(&self, gradient: &Tensor, weights: &Tensor) -> Result<Tensor> {
        if !is_recording() {
            return self.0.input_gradient(gradient, weights);
        }
        operation("input gradient", &[gradient, weights], || {
            let (layer, first, kept) = (self.clone(), gradient.clone(), weights.clone());
            let derivative = Derivative::new(move |second, index| match index {
                0 => layer.forward(second, &kept),
                _ => layer.weights_gradient(second, &first, &kept.desc().densified()?),
            });
            Ok((self.0.input_gradient(gradient, weights)?, derivative.differentiable()))
        })
    }

    fn weights_gradient(
        &self,
        input: &Tensor,
        gradient: &Tensor,
        like: &MemoryDesc,
    ) -> Result<Tensor> {
        operation("weight gradient", &[input, gradient], || {
            let (layer, kept, first) = (self.clone(), input.clone(), gradient.clone());
            let derivative = Derivative::new(move |second, index| match index {
                0 => layer.input_gradient(&first, second),
                _ => layer.forward(&kept, second),
            });
            Ok((
                self.0.weights_gradient(input, gradient, like, None)?.0,
                derivative.differentiable(),
            ))
        })
    }
}

impl Tensor {
    /// `view` in `desc`, where `view` is this tensor as a kernel sees it. A copy is kept.
    pub(super) fn packed(&self, view: &Tensor, desc: &MemoryDesc) -> Result<Tensor> {
        if view.desc() == desc {
            return Ok(view.detach());
        }
        self.kept_copy(view, desc, &Ingredients::default(), || view.in_layout(desc))
    }

    /// `self weightᵀ + bias`, for an input `[…, in]` of any rank and a weight `[out, in]`. The weight and
    /// the bias may be f32 when the input is bf16.
    pub fn linear(&self, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        Layer::apply("linear", self, weight, bias, || {
            let problem = Linear::new(self.dims(), weight.dims());
            problem.dst_dims().map(|_| Layer(Arc::new(problem)))
        })
    }
}

impl Passes for Linear {
    fn name(&self) -> &'static str {
        "linear"
    }

    fn bias_axis(&self) -> usize {
        self.src.len() - 1
    }

    fn forward(&self, input: &Tensor, weights: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        let plan = bias
            .iter()
            .fold(Linear::forward(self).src(input.desc()), |builder, bias| {
                builder.bias(bias.dtype())
            })
            .plan()?;
        let weights = weights.packed(weights, plan.weights_desc())?;
        Tensor::written(plan.dst_desc(), |dst| {
            plan.execute(input.view()?, weights.view()?, bias.map(Tensor::view).transpose()?, dst)
        })
    }

    fn input_gradient(&self, gradient: &Tensor, weights: &Tensor) -> Result<Tensor> {
        if weights.dtype() == gradient.dtype() {
            let plan = self.backward_data().dst(gradient.desc()).weights(weights.desc()).plan()?;
            return Tensor::written(plan.src_desc(), |diff| {
                plan.execute(gradient.view()?, weights.view()?, diff)
            });
        }
        // The weights must be converted anyway, so they are packed for this direction.
        let rows = if gradient.rank() == 1 { gradient.unsqueeze(0)? } else { gradient.clone() };
        let plan = Matmul::new(rows.dims(), weights.dims()).src(rows.desc()).plan()?;
        let weights = weights.packed(weights, plan.weights_desc())?;
        Tensor::written(plan.dst_desc(), |diff| {
            plan.execute(rows.view()?, weights.view()?, None, diff)
        })?
        .redescribed(|desc| desc.reshape(&self.src))
    }

    fn weights_gradient(
        &self,
        input: &Tensor,
        gradient: &Tensor,
        like: &MemoryDesc,
        bias: Option<DType>,
    ) -> Result<(Tensor, Option<Tensor>)> {
        let builder = self.backward_weights().src(input.desc()).dst(gradient.desc()).weights(like);
        let plan = bias.into_iter().fold(builder, |builder, dtype| builder.bias(dtype)).plan()?;
        Tensor::written_pair(like, plan.bias_desc(), |weights, bias| {
            plan.execute(input.view()?, gradient.view()?, weights, bias)
        })
    }
}
