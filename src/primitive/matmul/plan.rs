//! The matmul primitive.

use std::sync::Arc;

use super::{FusedProduct, Matrices, ProductDims, ProductShape, WeightsAxes};
use crate::Result;
use crate::memory::{View, ViewMut};
use crate::primitive::common::layer::{LayerArguments, layer_record};
use crate::primitive::common::layer_api::{
    builder_methods, forward_methods, layer_execute, plan_methods,
};
use crate::primitive::plan::{self, PassKind, Plan, Planner, Primitive, Request};
use crate::primitive::quantized::{Accumulation, QuantizedLayer, QuantizedPlan};
use crate::runtime::log::{self, Record};

/// The product of a source `[…, M, K]` and weights `[…, K, N]`, whose batch axes broadcast.
///
/// Factors with any strides work in place, so a transpose, slice or broadcast needs no copy. A source
/// or destination that is *any* is row-major. Weights that are *any* are packed for the kernel:
/// reorder them once, and reuse them with every plan of the same weights' dims and type.
///
/// For one product, the functions of [`blas`](super::blas) are shorter.
///
/// ```
/// use anydnn::memory::Buffer;
/// use anydnn::primitive::Matmul;
///
/// let plan = Matmul::new([2, 1, 2], [2, 3]).plan()?;
/// assert_eq!(plan.weights_desc().tag(), "Ba16b");
/// let src = Buffer::from_values(plan.src_desc(), &[1.0, 0.0, 1.0, 1.0])?;
/// let weights = Buffer::from_values(plan.weights_desc(), &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])?;
/// let mut dst = Buffer::zeros(plan.dst_desc())?;
/// plan.execute(src.view(), weights.view(), None, dst.view_mut())?;
/// assert_eq!(dst.to_values()?, [1.0, 2.0, 3.0, 5.0, 7.0, 9.0]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Matmul {
    problem: MatmulProblem,
    request: Request,
}

impl Matmul {
    /// Starts planning the product of tensors of these dims.
    pub fn new(src_dims: impl AsRef<[usize]>, weights_dims: impl AsRef<[usize]>) -> Matmul {
        let problem =
            MatmulProblem { src: src_dims.as_ref().into(), weights: weights_dims.as_ref().into() };
        Matmul { problem, request: Request::new(PassKind::Forward) }
    }

    /// Checks the dims, and gives those of the destination.
    pub fn dst_dims(&self) -> Result<Vec<usize>> {
        let shape = ProductShape::of(&self.problem.src, &self.problem.weights);
        Ok(shape.map_err(|error| error.during(self.problem.name()))?.dims().into())
    }

    builder_methods!();
    forward_methods!();

    /// Checks the problem, chooses a kernel and resolves every *any*.
    pub fn plan(self) -> Result<MatmulPlan> {
        Ok(MatmulPlan { plan: plan::plan(self.problem, self.request)? })
    }

    /// Plans it for weights of one byte. See [`QuantizedPlan`].
    pub fn plan_quantized(self, accumulation: Accumulation) -> Result<QuantizedPlan> {
        let MatmulProblem { src, weights } = self.problem;
        QuantizedPlan::new(QuantizedLayer::Matmul { src, weights }, accumulation, self.request)
    }
}

/// A [`Matmul`], ready to execute on tensors in the layouts that it reports.
#[derive(Clone, Debug)]
pub struct MatmulPlan {
    plan: Arc<Plan>,
}

impl MatmulPlan {
    plan_methods!();
}

layer_execute! {
    /// Computes `dst`. [`Matmul`] has an example.
    forward for MatmulPlan
}

/// The dims of the two factors.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct MatmulProblem {
    src: Vec<usize>,
    weights: Vec<usize>,
}

impl Primitive for MatmulProblem {
    fn name(&self) -> &'static str {
        "matmul"
    }

    fn negotiate(&self, mut planner: Planner<'_>) -> Result<Plan> {
        let MatmulProblem { src, weights } = self;
        let shape = ProductShape::of(src, weights)?;
        let weights_axes = WeightsAxes { k: weights.len() - 2, n: weights.len() - 1 };
        let dims = ProductDims { src, weights, weights_axes, dst: shape.dims() };
        let descs = dims.resolve(planner.request, planner.cpu())?;
        let matrices = Matrices { a: &descs.src, b: &descs.weights, c: &descs.dst };
        let product = FusedProduct::new(&mut planner, matrices, dims.dst)?;
        descs.declare(&mut planner);
        planner.describe(record);
        Ok(planner.finish_unstaged(Box::new(product)))
    }
}

fn record(plan: &Plan) -> Record {
    let LayerArguments { src, weights, .. } = LayerArguments::of(plan);
    let problem = format!("{}:{}", log::dims(src.desc().dims()), log::dims(weights.desc().dims()));
    Record { pass: None, ..layer_record(plan, plan.name, problem) }
}
