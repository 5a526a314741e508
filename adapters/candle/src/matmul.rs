//! The matrix product.

use anydnn::primitive::Matmul;
use candle_core::{CpuStorage, CustomOp2, CustomOp3, Error, Layout, Result, Shape, Tensor};

use crate::storage::{Operand, Output};
use crate::sums::{bias_gradient, sum_to};

/// The product of `[…, M, K]` and `[…, K, N]`, whose batch axes broadcast.
pub fn matmul(lhs: &Tensor, rhs: &Tensor) -> Result<Tensor> {
    lhs.apply_op2(rhs, Product)
}

/// The product of two matrices, plus a bias for each column.
pub(crate) fn affine(lhs: &Tensor, rhs: &Tensor, bias: &Tensor) -> Result<Tensor> {
    lhs.apply_op3(rhs, &bias.contiguous()?, Product)
}

struct Product;

fn run(
    lhs: Operand<'_>,
    rhs: Operand<'_>,
    bias: Option<Operand<'_>>,
) -> Result<(CpuStorage, Shape)> {
    let mut builder =
        Matmul::new(lhs.desc.dims(), rhs.desc.dims()).src(&lhs.desc).weights(&rhs.desc).dst("abx");
    if let Some(bias) = &bias {
        builder = builder.bias(bias.desc.dtype());
    }
    let plan = builder.plan().map_err(Error::wrap)?;
    let output = Output::written(plan.dst_desc(), |dst| {
        plan.execute(lhs.view()?, rhs.view()?, bias.as_ref().map(Operand::view).transpose()?, dst)
    });
    output.map(Output::into_parts).map_err(Error::wrap)
}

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
        run(Operand::new(lhs, lhs_layout)?, Operand::new(rhs, rhs_layout)?, None)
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
        // A matrix that the whole batch shares takes one product, with no gradient for each item.
        let rows = |side: &Tensor| match rhs.rank() {
            2 => side.flatten_to(side.rank() - 2),
            _ => Ok(side.clone()),
        };
        let of_rhs = rhs
            .track_op()
            .then(|| sum_to(rows(lhs)?.t()?.apply_op2_no_bwd(&rows(gradient)?, self)?, rhs.dims()));
        Ok((of_lhs.transpose()?, of_rhs.transpose()?))
    }
}

impl CustomOp3 for Product {
    fn name(&self) -> &'static str {
        CustomOp2::name(self)
    }

    fn cpu_fwd(
        &self,
        lhs: &CpuStorage,
        lhs_layout: &Layout,
        rhs: &CpuStorage,
        rhs_layout: &Layout,
        bias: &CpuStorage,
        bias_layout: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let bias = Operand::new(bias, bias_layout)?;
        run(Operand::new(lhs, lhs_layout)?, Operand::new(rhs, rhs_layout)?, Some(bias))
    }

    fn bwd(
        &self,
        lhs: &Tensor,
        rhs: &Tensor,
        bias: &Tensor,
        output: &Tensor,
        gradient: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
        let (of_lhs, of_rhs) = CustomOp2::bwd(self, lhs, rhs, output, gradient)?;
        Ok((of_lhs, of_rhs, bias_gradient(bias, gradient)?))
    }
}
