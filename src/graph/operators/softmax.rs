//! Softmax, its relatives, and the losses over classes.

use super::gather::one_hot_mask;
use super::setup::{Kernel, Setup, kernel, kernel_of_several};
use super::values::{Inputs, axis_of, wide};
use crate::memory::DType;
use crate::nn::{NllLoss, Reduction};
use crate::{Result, Tensor};

/// An operator from a `function` along one axis. Before opset 13, that axis and all later ones count as one.
fn along_axis(setup: &Setup<'_>, function: fn(&Tensor, usize) -> Result<Tensor>) -> Result<Kernel> {
    let flattens = setup.opset < 13;
    let axis = setup.or("axis", if flattens { 1 } else { -1 })?;
    kernel(move |inputs| {
        let x = &inputs[0];
        let axis = axis_of(axis, x.rank())?;
        if x.dims().contains(&0) {
            Ok(x.clone())
        } else if flattens && axis + 1 < x.rank() {
            function(&x.flatten(axis)?, axis)?.reshape(x.dims())
        } else {
            function(x, axis)
        }
    })
}

pub(super) fn softmax(setup: &Setup<'_>) -> Result<Kernel> {
    along_axis(setup, Tensor::softmax)
}

pub(super) fn log_softmax(setup: &Setup<'_>) -> Result<Kernel> {
    along_axis(setup, |x, axis| precise_log_softmax(x, axis)?.to_dtype(x.dtype()))
}

/// The result in f32. ONNX asks that it keep its digits near zero, where [`Tensor::log_softmax`], like PyTorch's,
/// rounds the other terms away beside the largest, which is 1. So that one is left out of the sum.
fn precise_log_softmax(x: &Tensor, axis: usize) -> Result<Tensor> {
    let x = x.to_dtype(DType::F32)?;
    let (largest, index) = x.max_along(axis, true)?;
    let shifted = x.sub(&largest)?;
    let others = shifted.exp()?.scatter(axis, &index, 0.0)?.sum_over([axis], true)?;
    shifted.sub(&others.log1p()?)
}

pub(super) fn hardmax(setup: &Setup<'_>) -> Result<Kernel> {
    along_axis(setup, |x, axis| {
        one_hot_mask(&x.argmax_along(axis, true)?, axis, x.dims()[axis])?.to_dtype(x.dtype())
    })
}

/// The node's loss as a function of logarithms of probabilities. The targets and weights are its later inputs.
fn loss_of(setup: &Setup<'_>) -> Result<impl Fn(&Tensor, &Inputs<'_>) -> Result<Tensor> + use<>> {
    let reductions =
        [("mean", Reduction::Mean), ("sum", Reduction::Sum), ("none", Reduction::None)];
    let reduction = setup.choice("reduction", &reductions)?;
    // Unlike PyTorch, ONNX ignores no target by default.
    let ignored = setup.or("ignore_index", i64::MIN)?;
    Ok(move |logs: &Tensor, inputs: &Inputs<'_>| {
        let mut loss = NllLoss::new().reduction(reduction).ignore_index(ignored);
        if let Some(weight) = inputs.get(2) {
            loss = loss.weight(weight);
        }
        loss.forward(logs, &wide(&inputs[1])?)?.to_dtype(inputs[0].dtype())
    })
}

pub(super) fn negative_log_likelihood_loss(setup: &Setup<'_>) -> Result<Kernel> {
    let loss = loss_of(setup)?;
    kernel(move |inputs| loss(&inputs[0], inputs))
}

pub(super) fn softmax_cross_entropy_loss(setup: &Setup<'_>) -> Result<Kernel> {
    let loss = loss_of(setup)?;
    kernel_of_several(move |inputs| {
        let logs = precise_log_softmax(&inputs[0], 1)?;
        Ok(vec![loss(&logs, inputs)?, logs.to_dtype(inputs[0].dtype())?])
    })
}
