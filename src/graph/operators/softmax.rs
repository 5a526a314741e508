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
    along_axis(setup, Tensor::log_softmax)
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
        let logs = inputs[0].to_dtype(DType::F32)?.log_softmax(1)?;
        Ok(vec![loss(&logs, inputs)?, logs.to_dtype(inputs[0].dtype())?])
    })
}
