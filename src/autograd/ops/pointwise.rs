//! The kernels' element-wise functions that are no primitive's, on tensors. Nothing here is recorded.

use anydnn_kernels::map::Function;

use crate::Result;
use crate::autograd::graph::Tensor;
use crate::memory::{DType, MemoryDesc};
use crate::primitive::{Binary, BinaryOp, direct};

/// The layout of a function of `x` and `y`, after checking that they broadcast. It has no blocks.
pub(super) fn joint_desc(x: &MemoryDesc, y: &MemoryDesc) -> Result<MemoryDesc> {
    Binary::new(BinaryOp::Add, x, y).default_dst()?.dense_unblocked()
}

/// `function` of two tensors that broadcast, in `dtype`. Their values pass through f32.
pub(crate) fn pointwise(
    function: Function,
    x: &Tensor,
    y: &Tensor,
    dtype: DType,
) -> Result<Tensor> {
    let desc = joint_desc(x.desc(), y.desc())?.with_dtype(dtype);
    let [x, y] = [x.without_blocks()?, y.without_blocks()?];
    Tensor::written(&desc, |dst| direct::map_into(function, x.view()?, y.view()?, dst))
}

impl Tensor {
    /// The elements with no history, and copied if they are in blocks.
    pub(super) fn without_blocks(&self) -> Result<Tensor> {
        if self.desc().is_blocked() {
            self.copied(&self.desc().dense_unblocked()?)
        } else {
            Ok(self.detach())
        }
    }
}
