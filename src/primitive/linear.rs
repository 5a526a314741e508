//! The linear layer, or inner product.

use std::marker::PhantomData;
use std::sync::Arc;

use anydnn_kernels::epilogue::Epilogue;
use anydnn_kernels::reduce::{Fold, Reduction};
use anydnn_kernels::{Cpu, Resources};

use super::common::layer::{GradientSlices, LayerArguments, LayerDescs, layer_record};
use super::common::layer_api::{
    builder_methods, forward_methods, gradient_methods, layer_execute, plan_methods,
};
use super::matmul::{
    FusedProduct, MatmulEngine, Matrices, ProductDims, ProductOptions, WeightsAxes,
};
use super::plan::{
    self, Access, BackwardData, BackwardWeights, CheckedCall, Forward, Kernel, Pass, PassKind,
    Plan, PlanInfo, Planner, Primitive, Request, Staging,
};
use super::quantized::{Accumulation, QuantizedLayer, QuantizedPlan};
use crate::error::{Result, ensure};
use crate::memory::{MemoryDesc, View, ViewMut};
use crate::runtime::log::Record;

/// `dst = src weightsᵀ + bias`, for a source `[…, IC]` of any rank from 1 and weights `[OC, IC]`.
///
/// Weights that are *any* are packed, in the same layout for all three passes, so their gradient
/// comes back in their layout. Plain weights work in every pass too.
///
/// ```
/// use anydnn::memory::{Buffer, DType};
/// use anydnn::primitive::Linear;
///
/// let linear = Linear::new([2], [3, 2]);
/// let forward = linear.forward().plan()?;
/// let src = Buffer::from_values(forward.src_desc(), &[1.0, 10.0])?;
/// let weights = Buffer::from_values(forward.weights_desc(), &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])?;
/// let mut dst = Buffer::zeros(forward.dst_desc())?;
/// forward.execute(src.view(), weights.view(), None, dst.view_mut())?;
/// assert_eq!(dst.to_values()?, [21.0, 43.0, 65.0]);
///
/// let diff_dst = Buffer::from_values(forward.dst_desc(), &[1.0, 0.0, 2.0])?;
/// let mut diff_src = Buffer::zeros(src.desc())?;
/// linear.backward_data().plan()?.execute(diff_dst.view(), weights.view(), diff_src.view_mut())?;
/// assert_eq!(diff_src.to_values()?, [11.0, 14.0]);
///
/// let mut diff_weights = Buffer::zeros(weights.desc())?;
/// let gradient = linear.backward_weights().plan()?;
/// gradient.execute(src.view(), diff_dst.view(), diff_weights.view_mut(), None)?;
/// assert_eq!(diff_weights.to_values()?, [1.0, 10.0, 0.0, 0.0, 2.0, 20.0]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Linear {
    pub(crate) src: Vec<usize>,
    pub(crate) weights: Vec<usize>,
}

impl Linear {
    /// The layer for a source and weights of these dims.
    pub fn new(src_dims: impl AsRef<[usize]>, weights_dims: impl AsRef<[usize]>) -> Linear {
        Linear { src: src_dims.as_ref().into(), weights: weights_dims.as_ref().into() }
    }

    /// Checks the dims, and gives those of the destination.
    pub fn dst_dims(&self) -> Result<Vec<usize>> {
        let Linear { src, weights } = self;
        let checked = || {
            let fit = weights.len() == 2 && src.last() == weights.last();
            ensure!(
                fit,
                ShapeMismatch,
                "operands",
                "src […, IC] and weights [OC, IC]",
                "{src:?} and {weights:?}"
            );
            Ok([&src[..src.len() - 1], &weights[..1]].concat())
        };
        checked().map_err(|error: crate::Error| error.during(self.name()))
    }

    /// Starts planning the forward pass.
    pub fn forward(&self) -> LinearBuilder<Forward> {
        self.builder()
    }

    /// Starts planning the gradient of the source.
    pub fn backward_data(&self) -> LinearBuilder<BackwardData> {
        self.builder()
    }

    /// Starts planning the gradients of the weights and the bias.
    pub fn backward_weights(&self) -> LinearBuilder<BackwardWeights> {
        self.builder()
    }

    fn builder<P: Pass>(&self) -> LinearBuilder<P> {
        LinearBuilder { linear: self.clone(), request: Request::new(P::KIND), pass: PhantomData }
    }
}

/// The types and layouts for one pass of a [`Linear`].
#[derive(Clone, Debug)]
#[must_use]
pub struct LinearBuilder<P: Pass> {
    linear: Linear,
    request: Request,
    pass: PhantomData<P>,
}

impl<P: Pass> LinearBuilder<P> {
    builder_methods!();

    /// Checks the problem, chooses a kernel and resolves every *any*.
    pub fn plan(self) -> Result<LinearPlan<P>> {
        Ok(LinearPlan { plan: plan::plan(self.linear, self.request)?, pass: PhantomData })
    }
}

impl LinearBuilder<Forward> {
    forward_methods!();

    /// Plans it for weights of one byte. See [`QuantizedPlan`].
    pub fn plan_quantized(self, accumulation: Accumulation) -> Result<QuantizedPlan> {
        QuantizedPlan::new(QuantizedLayer::Linear(self.linear), accumulation, self.request)
    }
}

impl LinearBuilder<BackwardWeights> {
    gradient_methods!();
}

/// One pass of a [`Linear`], ready to execute on tensors in the layouts that it reports.
/// [`Linear`] has an example of each.
#[derive(Clone, Debug)]
pub struct LinearPlan<P: Pass> {
    plan: Arc<Plan>,
    pass: PhantomData<P>,
}

impl<P: Pass> LinearPlan<P> {
    plan_methods!();
}

layer_execute! {
    /// Computes `dst`.
    forward for LinearPlan<Forward>
}
layer_execute! {
    /// Computes `diff_src`.
    backward_data for LinearPlan<BackwardData>
}
layer_execute! {
    /// Computes `diff_weights`, and `diff_bias` if the plan has a bias.
    backward_weights for LinearPlan<BackwardWeights>
}

impl Primitive for Linear {
    fn name(&self) -> &'static str {
        "linear"
    }

    fn negotiate(&self, mut planner: Planner<'_>) -> Result<Plan> {
        let Linear { src, weights } = self;
        let weights_axes = WeightsAxes { n: 0, k: 1 };
        let dims = ProductDims { src, weights, weights_axes, dst: &self.dst_dims()? };
        let descs = dims.resolve(planner.request, planner.cpu())?;
        let kernel: Box<dyn Kernel> = if planner.pass() == PassKind::BackwardWeights {
            Box::new(WeightGradient::new(&descs, &mut planner.info)?)
        } else {
            let src = &with_rows(&descs.src)?;
            let dst = &with_rows(&descs.dst)?;
            let matrices = match planner.pass() {
                PassKind::Forward => {
                    Matrices { a: src, b: &descs.weights.permute([1, 0])?, c: dst }
                }
                _ => Matrices { a: dst, b: &descs.weights, c: src },
            };
            Box::new(FusedProduct::new(&mut planner, matrices, dims.dst)?)
        };
        descs.declare(&mut planner);
        planner.describe(record);
        Ok(planner.finish_unstaged(kernel))
    }
}

/// A vector as a matrix of one row, and any other tensor as it is.
fn with_rows(desc: &MemoryDesc) -> Result<MemoryDesc> {
    if let &[len] = desc.dims() { desc.reshape([1, len]) } else { Ok(desc.clone()) }
}

fn record(plan: &Plan) -> Record {
    let LayerArguments { src, weights, .. } = LayerArguments::of(plan);
    let batch: usize = src.desc().dims().iter().rev().skip(1).product();
    let weights = weights.desc().dims();
    layer_record(plan, "inner_product", format!("mb{batch}ic{}oc{}", weights[1], weights[0]))
}

/// `diff_weights = diff_dstᵀ src`, and `diff_bias` as the sum of the rows of `diff_dst`. Both sum over
/// all the leading axes, so the two inputs are first made single matrices.
struct WeightGradient {
    cpu: Cpu,
    diff_dst: Staging,
    src: Staging,
    product: MatmulEngine,
    row_sum: Reduction,
}

impl WeightGradient {
    fn new(descs: &LayerDescs, info: &mut PlanInfo) -> Result<WeightGradient> {
        let diff_dst = FlatInput::new("diff_dst", &descs.dst, descs.bias.is_some(), info)?;
        let src = FlatInput::new("src", &descs.src, false, info)?;
        let row_sum = Reduction {
            layers: 1,
            fold: Fold::Sum(1.0),
            matrices: 1,
            rows: diff_dst.matrix.dims()[0],
            columns: diff_dst.matrix.dims()[1],
            pitch: diff_dst.matrix.strides()[0],
        };
        info.scratch = info.scratch.and(row_sum.scratch());
        let names = Matrices { a: "diff_dst", b: "src", c: "diff_weights" };
        let matrices =
            Matrices { a: &diff_dst.matrix.permute([1, 0])?, b: &src.matrix, c: &descs.weights };
        Ok(WeightGradient {
            cpu: info.cpu,
            product: MatmulEngine::new(names, matrices, ProductOptions::default(), info)?,
            diff_dst: diff_dst.staging,
            src: src.staging,
            row_sum,
        })
    }
}

impl Kernel for WeightGradient {
    fn run(&self, call: CheckedCall<'_>, resources: &mut Resources<'_>) {
        let GradientSlices { src, diff_dst, diff_weights, diff_bias } = GradientSlices::of(call);
        let resources = &mut resources.reborrow();
        let diff_dst = self.diff_dst.read(diff_dst, resources);
        let src = self.src.read(src, resources);
        self.product.run(diff_dst, src, diff_weights, Epilogue::NONE, resources);
        if let Some(diff_bias) = diff_bias {
            self.row_sum.run(self.cpu, diff_dst, diff_bias, resources);
        }
    }
}

/// An input with all axes but the last merged into one.
struct FlatInput {
    matrix: MemoryDesc,
    staging: Staging,
}

impl FlatInput {
    fn new(
        name: &'static str,
        desc: &MemoryDesc,
        needs_adjacent_columns: bool,
        info: &mut PlanInfo,
    ) -> Result<FlatInput> {
        let (batch, columns) = desc.dims().split_at(desc.rank() - 1);
        let dims = [batch.iter().product(), columns[0]];
        if let Ok(matrix) = desc.at_start()?.reshape(dims)
            && !matrix.is_blocked()
            && (!needs_adjacent_columns || matrix.strides()[1] == 1)
        {
            return Ok(FlatInput { matrix, staging: Staging::in_place(desc.offset()) });
        }
        let plain = MemoryDesc::row_major(desc.dims(), desc.dtype())?;
        let staging = Staging::new(name, desc, &plain, Access::Read, info)?;
        Ok(FlatInput { matrix: plain.reshape(dims)?, staging })
    }
}
