//! The matrix product.

use anydnn::primitive::Matmul;
use candle_core::{CpuStorage, CustomOp2, Error, Layout, Result, Shape, Tensor};

use crate::storage::{Operand, written};

/// The product of `[…, M, K]` and `[…, K, N]`, whose batch axes broadcast.
pub fn matmul(lhs: &Tensor, rhs: &Tensor) -> Result<Tensor> {
    lhs.apply_op2(rhs, Product)
}

struct Product;

impl CustomOp2 for Product {
    fn name(&self) -> &'static str {
        "anydnn-matmul"
    }

    fn cpu_fwd(
        &self,
        lhs: &CpuStorage,
        lhs_layout: &Layout,
        rhs: &CpuStorage,
        rhs_layout: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let (lhs, rhs) = (Operand::new(lhs, lhs_layout)?, Operand::new(rhs, rhs_layout)?);
        let plan = Matmul::new(lhs.desc.dims(), rhs.desc.dims())
            .src(&lhs.desc)
            .weights(&rhs.desc)
            .dst("abx")
            .plan()
            .map_err(Error::wrap)?;
        written(plan.dst_desc().dims(), lhs.desc.dtype(), |dst| {
            plan.execute(lhs.view()?, rhs.view()?, None, dst)
        })
        .map_err(Error::wrap)
    }

    fn bwd(
        &self,
        lhs: &Tensor,
        rhs: &Tensor,
        _: &Tensor,
        gradient: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>)> {
        let of_lhs =
            lhs.track_op().then(|| sum_to(gradient.apply_op2_no_bwd(&rhs.t()?, self)?, lhs.dims()));
        let of_rhs =
            rhs.track_op().then(|| sum_to(lhs.t()?.apply_op2_no_bwd(gradient, self)?, rhs.dims()));
        Ok((of_lhs.transpose()?, of_rhs.transpose()?))
    }
}

/// Sums over the axes along which a tensor of `dims` was broadcast.
fn sum_to(gradient: Tensor, dims: &[usize]) -> Result<Tensor> {
    let leading = gradient.rank() - dims.len();
    let axes: Vec<usize> = (0..gradient.rank())
        .filter(|&axis| axis < leading || dims[axis - leading] != gradient.dims()[axis])
        .collect();
    if axes.is_empty() {
        return Ok(gradient);
    }
    gradient
        .to_dtype(candle_core::DType::F32)?
        .sum_keepdim(axes)?
        .reshape(dims)?
        .to_dtype(gradient.dtype())
}
