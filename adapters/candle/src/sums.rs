//! The gradients of tensors that were broadcast. Unlike candle's own sums, these add bf16 and f16 in f32.

use anydnn::primitive::{Reduce, ReduceOp};
use candle_core::{Error, Result, Tensor};

use crate::storage::{Operand, Output};

/// The gradient of a `bias` that was added along axis 1, if it needs one.
pub fn bias_gradient(bias: &Tensor, gradient: &Tensor) -> Result<Option<Tensor>> {
    let axes = Vec::from_iter((0..gradient.rank()).filter(|&axis| axis != 1));
    let sums = || sum(gradient, &axes)?.reshape(bias.shape())?.to_dtype(bias.dtype());
    bias.track_op().then(sums).transpose()
}

/// Sums over the axes along which a tensor of `dims` was broadcast.
pub fn sum_to(gradient: Tensor, dims: &[usize]) -> Result<Tensor> {
    let leading = gradient.rank() - dims.len();
    let axes: Vec<usize> = (0..gradient.rank())
        .filter(|&axis| axis < leading || dims[axis - leading] != gradient.dims()[axis])
        .collect();
    if axes.is_empty() { Ok(gradient) } else { sum(&gradient, &axes)?.reshape(dims) }
}

fn sum(tensor: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let src = Operand::lock(tensor)?;
    let builder = Reduce::new(ReduceOp::Sum, &src.desc, axes).forward().dst("abx");
    let plan = builder.plan().map_err(Error::wrap)?;
    let sums = Output::written(plan.dst_desc(), |sums| plan.execute(src.view()?, sums));
    sums.map_err(Error::wrap)?.into_tensor()
}
