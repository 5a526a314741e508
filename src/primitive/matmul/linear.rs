//! The linear layer, or inner product.

use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;

use anydnn_kernels::Cpu;
use anydnn_kernels::reduce::{Fold, Reduction};

use super::plan::{Plan, resolve};
use crate::error::{Result, ensure};
use crate::isa;
use crate::memory::{DType, Layout, MemoryDesc, View, ViewMut};
use crate::primitive::cache::Cache;
use crate::primitive::layer::{
    LayerKey, LayerRequest, builder_methods, forward_methods, gradient_methods, plan_methods,
};
use crate::primitive::pass::PassKind;
use crate::primitive::reorder::Staging;
use crate::primitive::{BackwardData, BackwardWeights, Extras, Forward, Pass, PlanInfo};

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
        checked().map_err(|error: crate::Error| error.during("linear"))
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
        LinearBuilder {
            linear: self.clone(),
            request: LayerRequest::new(P::KIND),
            pass: PhantomData,
        }
    }
}

/// The types and layouts for one pass of a [`Linear`].
#[derive(Clone, Debug)]
#[must_use]
pub struct LinearBuilder<P: Pass> {
    linear: Linear,
    request: LayerRequest,
    pass: PhantomData<P>,
}

impl<P: Pass> LinearBuilder<P> {
    builder_methods!();

    /// Checks the problem, chooses a kernel and resolves every *any*.
    pub fn plan(self) -> Result<LinearPlan<P>> {
        static CACHE: Cache<LayerKey<Linear>, Arc<Passes>> = Cache::new();
        let cpu = isa::cpu(self.request.max_isa)?;
        let plan = CACHE
            .get_or_build((self.linear, self.request, cpu), |(linear, request, cpu)| {
                Passes::new(linear, request, *cpu).map(Arc::new)
            });
        Ok(LinearPlan { plan: plan.map_err(|error| error.during("linear"))?, pass: PhantomData })
    }
}

impl LinearBuilder<Forward> {
    forward_methods!();
}

impl LinearBuilder<BackwardWeights> {
    gradient_methods!();
}

/// The product, and what a weight gradient does around it.
#[derive(Debug)]
struct Passes {
    product: Plan,
    /// Makes matrices of `diff_dst` and the source.
    flatten: Option<[Staging; 2]>,
    bias: Option<Reduction>,
}

impl Deref for Passes {
    type Target = Plan;

    fn deref(&self) -> &Plan {
        &self.product
    }
}

impl Passes {
    fn new(linear: &Linear, request: &LayerRequest, cpu: Cpu) -> Result<Passes> {
        let descs =
            resolve(request, cpu, [&linear.src, &linear.weights, &linear.dst_dims()?], [1, 0])?;
        let (mut info, mut flatten, mut bias) = (PlanInfo::new("", cpu), None, None);
        let matrices = |desc: &MemoryDesc| {
            if desc.rank() == 1 { desc.reshape([1, desc.dims()[0]]) } else { Ok(desc.clone()) }
        };
        let factors = match request.pass {
            PassKind::Forward => {
                [matrices(&descs.src)?, descs.weights.permute([1, 0])?, matrices(&descs.dst)?]
            }
            PassKind::BackwardData => {
                [matrices(&descs.dst)?, descs.weights.clone(), matrices(&descs.src)?]
            }
            PassKind::BackwardWeights => {
                let (diff_dst, from_diff_dst) =
                    flattened("diff_dst", &descs.dst, descs.bias.is_some(), &mut info)?;
                let (src, from_src) = flattened("src", &descs.src, false, &mut info)?;
                let sums = Reduction {
                    fold: Fold::Sum(1.0),
                    matrices: 1,
                    rows: diff_dst.dims()[0],
                    columns: diff_dst.dims()[1],
                    pitch: diff_dst.strides()[0],
                };
                (flatten, bias) =
                    (Some([from_diff_dst, from_src]), descs.bias.as_ref().map(|_| sums));
                info.scratch = info.scratch.and(sums.scratch());
                [diff_dst.permute([1, 0])?, src, descs.weights.clone()]
            }
        };
        Ok(Passes { product: Plan::new("linear", request, descs, factors, info)?, flatten, bias })
    }
}

/// `desc` as one matrix, whose columns are adjacent if `adjacent`, and how to get there.
fn flattened(
    name: &'static str,
    desc: &MemoryDesc,
    adjacent: bool,
    info: &mut PlanInfo,
) -> Result<(MemoryDesc, Staging)> {
    let (batch, columns) = desc.dims().split_at(desc.rank() - 1);
    let dims = [batch.iter().product(), columns[0]];
    let suits =
        |matrix: &MemoryDesc| !matrix.is_blocked() && (!adjacent || matrix.strides()[1] == 1);
    if let Some(matrix) = desc.at_start()?.reshape(dims).ok().filter(suits) {
        return Ok((matrix, Staging::in_place(desc)));
    }
    let plain = MemoryDesc::row_major(desc.dims(), desc.dtype())?;
    Ok((plain.reshape(dims)?, Staging::input(name, desc, &plain, info)?))
}

/// One pass of a [`Linear`], ready to execute on tensors in the layouts that it reports.
/// [`Linear`] has an example of each.
#[derive(Clone, Debug)]
pub struct LinearPlan<P: Pass> {
    plan: Arc<Passes>,
    pass: PhantomData<P>,
}

impl<P: Pass> LinearPlan<P> {
    plan_methods!();
}

impl LinearPlan<Forward> {
    /// Computes `dst`.
    pub fn execute(
        &self,
        src: View<'_>,
        weights: View<'_>,
        bias: Option<View<'_>>,
        dst: ViewMut<'_>,
    ) -> Result<()> {
        self.plan.forward(src, weights, bias, dst, Extras::new())
    }

    /// Like [`execute`](Self::execute), with post-op operands or the caller's scratch.
    pub fn execute_with(
        &self,
        src: View<'_>,
        weights: View<'_>,
        bias: Option<View<'_>>,
        dst: ViewMut<'_>,
        extras: Extras<'_>,
    ) -> Result<()> {
        self.plan.forward(src, weights, bias, dst, extras)
    }
}

impl LinearPlan<BackwardData> {
    /// Computes `diff_src`.
    pub fn execute(
        &self,
        diff_dst: View<'_>,
        weights: View<'_>,
        diff_src: ViewMut<'_>,
    ) -> Result<()> {
        self.execute_with(diff_dst, weights, diff_src, Extras::new())
    }

    /// Like [`execute`](Self::execute), with the caller's scratch.
    pub fn execute_with(
        &self,
        diff_dst: View<'_>,
        weights: View<'_>,
        diff_src: ViewMut<'_>,
        extras: Extras<'_>,
    ) -> Result<()> {
        self.plan.execute([diff_src.desc, weights.desc, diff_dst.desc], None, extras, |resources| {
            self.plan.multiply([diff_dst.data, weights.data], diff_src.data, resources);
        })
    }
}

impl LinearPlan<BackwardWeights> {
    /// Computes `diff_weights`, and `diff_bias` if the plan has a bias.
    pub fn execute(
        &self,
        src: View<'_>,
        diff_dst: View<'_>,
        diff_weights: ViewMut<'_>,
        diff_bias: Option<ViewMut<'_>>,
    ) -> Result<()> {
        self.execute_with(src, diff_dst, diff_weights, diff_bias, Extras::new())
    }

    /// Like [`execute`](Self::execute), with the caller's scratch.
    pub fn execute_with(
        &self,
        src: View<'_>,
        diff_dst: View<'_>,
        diff_weights: ViewMut<'_>,
        diff_bias: Option<ViewMut<'_>>,
        extras: Extras<'_>,
    ) -> Result<()> {
        let Some([from_diff_dst, from_src]) = &self.plan.flatten else {
            unreachable!("a weight gradient's plan has them")
        };
        let bias = diff_bias.as_ref().map(|bias| bias.desc);
        self.plan.execute([src.desc, diff_weights.desc, diff_dst.desc], bias, extras, |resources| {
            let resources = &mut resources.reborrow();
            let (diff_dst, src) =
                (from_diff_dst.read(diff_dst.data, resources), from_src.read(src.data, resources));
            self.plan.multiply([diff_dst, src], diff_weights.data, resources);
            if let Some((sums, diff_bias)) = self.plan.bias.zip(diff_bias) {
                sums.run(self.plan.info.cpu, diff_dst, diff_bias.into_elements(), resources);
            }
        })
    }
}
