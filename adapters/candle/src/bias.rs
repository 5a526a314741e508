//! The gradient of a bias.

use anydnn::primitive::{Reduce, ReduceOp};
use candle_core::{CpuStorage, CustomOp1, Error, Layout, Result, Shape, Tensor};

use crate::storage::{Operand, written};

/// The gradient of a `bias` that was added along axis 1, if it needs one.
pub fn bias_gradient(bias: &Tensor, gradient: &Tensor) -> Result<Option<Tensor>> {
    let sums =
        || gradient.apply_op1_no_bwd(&ChannelSums)?.reshape(bias.shape())?.to_dtype(bias.dtype());
    bias.track_op().then(sums).transpose()
}

/// Unlike candle's own sum, it adds bf16 in f32.
struct ChannelSums;

impl CustomOp1 for ChannelSums {
    fn name(&self) -> &'static str {
        "anydnn-bias-backward"
    }

    fn cpu_fwd(&self, gradient: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        let gradient = Operand::new(gradient, layout)?;
        let axes: Vec<usize> = (0..gradient.desc.rank()).filter(|&axis| axis != 1).collect();
        let plan = Reduce::new(ReduceOp::Sum, &gradient.desc, axes)
            .forward()
            .dst("abx")
            .plan()
            .map_err(Error::wrap)?;
        written(plan.dst_desc().dims(), gradient.desc.dtype(), |sums| {
            plan.execute(gradient.view()?, sums)
        })
        .map_err(Error::wrap)
    }
}
