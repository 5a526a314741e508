//! The kernel of a matmul, and of a linear layer's forward and backward-data passes.

use anydnn_kernels::Resources;

use super::engine::{MatmulEngine, Matrices, ProductOptions};
use crate::Result;
use crate::memory::MemoryDesc;
use crate::primitive::common::fused::{Columns, FusedPostOps};
use crate::primitive::common::layer::{DataSlices, LayerNames};
use crate::primitive::plan::{CheckedCall, Kernel, PassKind, Planner};

/// One product with its bias and post-ops.
pub struct FusedProduct {
    engine: MatmulEngine,
    post_ops: FusedPostOps,
}

impl FusedProduct {
    /// `matrices` are the pass's input, weights and output. Post-ops broadcast to `dst_dims`.
    pub fn new(
        planner: &mut Planner<'_>,
        matrices: Matrices<&MemoryDesc>,
        dst_dims: &[usize],
    ) -> Result<FusedProduct> {
        let request = planner.request;
        let LayerNames { src, weights, dst, .. } = LayerNames::of(request.pass);
        let names = match request.pass {
            PassKind::BackwardData => Matrices { a: dst, b: weights, c: src },
            _ => Matrices { a: src, b: weights, c: dst },
        };
        let post_ops =
            FusedPostOps::new(planner, dst_dims, Columns { axis: dst_dims.len() - 1, blocks: 1 })?;
        let options = ProductOptions {
            accumulates: request.post_ops.reads_output(),
            operands: post_ops.has_operands() || request.bias.is_some(),
            widens: request.weights_dtype.is_some(),
            ..ProductOptions::default()
        };
        let engine = MatmulEngine::new(names, matrices, options, &mut planner.info)?;
        Ok(FusedProduct { engine, post_ops })
    }
}

impl Kernel for FusedProduct {
    fn run(&self, call: CheckedCall<'_>, resources: &mut Resources<'_>) {
        let DataSlices { input, weights, bias, operands, output } = DataSlices::of(call);
        self.post_ops.with_epilogue(bias, operands, resources, |epilogue, resources| {
            self.engine.run(input, weights, output, epilogue, resources)
        });
    }
}
