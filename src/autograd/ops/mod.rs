//! The operations on tensors. Each has its forward pass and its derivative side by side.

mod arithmetic;
mod bilinear;
mod conv;
mod elementwise;
mod fusion;
mod loss;
mod matmul;
mod norm;
mod operators;
mod pool;
mod reduce;
mod views;

pub use conv::ConvOptions;
pub(crate) use conv::packed_layout;
pub(super) use fusion::Recipe;
pub(crate) use norm::BatchStatistics;

use super::Tensor;
use crate::error::{Result, ensure};

fn check_same_type(a: &Tensor, b: &Tensor) -> Result<()> {
    let (a, b) = (a.desc(), b.desc());
    ensure!(a.dtype() == b.dtype(), TypeMismatch, "operands", "one type", "{a} and {b}");
    Ok(())
}

fn check_axis(tensor: &Tensor, axis: usize) -> Result<()> {
    let dims = tensor.dims();
    ensure!(axis < dims.len(), InvalidArgument, "axis", "one of {dims:?}", "{axis}");
    Ok(())
}

/// A tensor that a derivative has saved because it knew that it would need it.
fn saved(tensor: &Option<Tensor>) -> &Tensor {
    tensor.as_ref().expect("what a needed gradient reads is saved")
}
