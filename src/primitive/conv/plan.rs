//! The builder and the plan.

use std::marker::PhantomData;
use std::sync::Arc;

use anydnn_kernels::Resources;

use super::engine::{DataEngine, Engine, Weights};
use super::negotiate::negotiate;
use super::{Algorithm, Conv, ConvShape};
use crate::error::{Result, ensure};
use crate::isa;
use crate::memory::{DType, Layout, MemoryDesc, View, ViewMut};
use crate::primitive::cache::Cache;
use crate::primitive::layer::{
    LayerDescs, LayerKey, LayerRequest, builder_methods, forward_methods, gradient_methods,
    plan_methods,
};
use crate::primitive::verbose::{self, Fields};
use crate::primitive::{BackwardData, BackwardWeights, Extras, Forward, Pass, PlanInfo};
use crate::runtime;

/// The types and layouts for one pass of a [`Conv`].
///
/// Activations that are *any* become channels-last. Weights that are *any* take the kernel's
/// layout. Fixed weights may be described with or without their group axis, but
/// without it no inner block may cross the end of a group of several channels.
#[derive(Clone, Debug)]
#[must_use]
pub struct ConvBuilder<P: Pass> {
    conv: Conv,
    request: LayerRequest,
    pass: PhantomData<P>,
}

impl ConvBuilder<Forward> {
    forward_methods!();
}

impl ConvBuilder<BackwardWeights> {
    gradient_methods!();
}

impl<P: Pass> ConvBuilder<P> {
    pub(super) fn new(conv: &Conv) -> Self {
        ConvBuilder { conv: conv.clone(), request: LayerRequest::new(P::KIND), pass: PhantomData }
    }

    builder_methods!();

    /// Checks the problem, chooses a kernel and resolves every *any*.
    pub fn plan(mut self) -> Result<ConvPlan<P>> {
        static CACHE: Cache<LayerKey<Conv>, Arc<Plan>> = Cache::new();
        let (name, cpu) = (self.conv.name(), isa::cpu(self.request.max_isa)?);
        self.conv.algorithm = self.conv.algorithm.allowed()?;
        let plan = CACHE.get_or_build((self.conv, self.request, cpu), |(conv, request, cpu)| {
            negotiate(conv, request, *cpu).map(Arc::new)
        });
        Ok(ConvPlan { plan: plan.map_err(|error| error.during(name))?, pass: PhantomData })
    }
}

/// One pass of a [`Conv`], ready to execute on tensors in the layouts that it reports.
#[derive(Clone, Debug)]
pub struct ConvPlan<P: Pass> {
    pub(super) plan: Arc<Plan>,
    pass: PhantomData<P>,
}

impl<P: Pass> ConvPlan<P> {
    plan_methods!();

    /// The algorithm that was chosen, which is never [`Algorithm::Auto`].
    pub fn algorithm(&self) -> Algorithm {
        if self.plan.is_winograd() { Algorithm::Winograd } else { Algorithm::Direct }
    }
}

#[derive(Debug)]
pub(super) struct Plan {
    pub shape: ConvShape,
    pub request: LayerRequest,
    pub descs: LayerDescs,
    /// The same memory as `descs.weights`, without the group axis.
    pub flat_weights: Option<MemoryDesc>,
    pub info: PlanInfo,
    pub engine: Engine,
}

impl Plan {
    fn is_winograd(&self) -> bool {
        self.info.kernel == anydnn_kernels::conv::WINOGRAD
    }

    /// Weights without their group axis stand for the plan's own.
    pub fn regrouped<'a>(&'a self, weights: &'a MemoryDesc) -> &'a MemoryDesc {
        if Some(weights) == self.flat_weights.as_ref() { &self.descs.weights } else { weights }
    }

    pub fn name(&self) -> &'static str {
        if self.shape.transposed { "deconvolution" } else { "convolution" }
    }

    pub fn fields(&self) -> Fields {
        Fields {
            primitive: self.name(),
            implementation: self.info.to_string(),
            pass: self.request.pass.name(),
            tensors: self.descs.verbose(&self.request),
            attributes: self.request.post_ops.attribute(self.descs.dst.rank()),
            auxiliary: format!(
                "alg:{}_{}",
                self.name(),
                if self.is_winograd() { "winograd" } else { "direct" }
            ),
            problem: self.shape.to_string(),
        }
    }

    pub fn data_engine(&self) -> &DataEngine {
        let Engine::Data(engine) = &self.engine else {
            unreachable!("the pass's type fixes the engine")
        };
        engine
    }

    /// Checks the source, weights, destination and bias of a call, and then runs it.
    pub fn execute(
        &self,
        [src, weights, dst]: [&MemoryDesc; 3],
        bias: Option<&MemoryDesc>,
        Extras { operands, scratch }: Extras<'_>,
        run: impl FnOnce(&mut Resources<'_>),
    ) -> Result<()> {
        let checked = || {
            let weights = self.regrouped(weights);
            self.descs.check(self.request.pass, [src, weights, dst], bias)?;
            match &self.engine {
                Engine::Data(engine) => engine.post_ops.check(operands)?,
                Engine::Gradient(_) => {
                    ensure!(operands.is_empty(), InvalidArgument, "operands", "none", "some")
                }
            }
            runtime::with_resources(self.info.scratch, scratch, |resources| {
                verbose::execution(|| self.fields(), || run(resources))
            })
        };
        checked().map_err(|error| error.during(self.name()))
    }
}

impl ConvPlan<Forward> {
    /// Computes `dst`.
    ///
    /// ```
    /// use anydnn::memory::{Buffer, DType};
    /// use anydnn::primitive::Conv;
    ///
    /// let plan = Conv::new([1, 1, 4], [1, 1, 2]).forward().bias(DType::F32).plan()?;
    /// let src = Buffer::from_values(plan.src_desc(), &[1.0, 2.0, 3.0, 4.0])?;
    /// let weights = Buffer::from_values(plan.weights_desc(), &[1.0, 1.0])?;
    /// let bias = Buffer::from_values(plan.bias_desc().unwrap(), &[0.5])?;
    /// let mut dst = Buffer::zeros(plan.dst_desc())?;
    /// plan.execute(src.view(), weights.view(), Some(bias.view()), dst.view_mut())?;
    /// assert_eq!(dst.to_values()?, [3.5, 5.5, 7.5]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn execute(
        &self,
        src: View<'_>,
        weights: View<'_>,
        bias: Option<View<'_>>,
        dst: ViewMut<'_>,
    ) -> Result<()> {
        self.execute_with(src, weights, bias, dst, Extras::new())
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
        let operands = extras.operands;
        self.plan.execute(
            [src.desc, weights.desc, dst.desc],
            bias.map(|bias| bias.desc),
            extras,
            |resources| {
                let bias = bias.map(|bias| bias.elements());
                self.plan.data_engine().run(
                    src.data,
                    Weights::Given(weights.data),
                    bias,
                    operands,
                    dst.data,
                    resources,
                );
            },
        )
    }
}

impl ConvPlan<BackwardData> {
    /// Computes `diff_src`. [`Conv`] has an example.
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
            self.plan.data_engine().run(
                diff_dst.data,
                Weights::Given(weights.data),
                None,
                &[],
                diff_src.data,
                resources,
            );
        })
    }
}

impl ConvPlan<BackwardWeights> {
    /// Computes `diff_weights`, and `diff_bias` if the plan has a bias.
    ///
    /// ```
    /// use anydnn::memory::Buffer;
    /// use anydnn::primitive::Conv;
    ///
    /// let plan = Conv::new([1, 1, 4], [1, 1, 2]).backward_weights().plan()?;
    /// let src = Buffer::from_values(plan.src_desc(), &[1.0, 2.0, 3.0, 4.0])?;
    /// let diff_dst = Buffer::from_values(plan.dst_desc(), &[1.0; 3])?;
    /// let mut diff_weights = Buffer::zeros(plan.weights_desc())?;
    /// plan.execute(src.view(), diff_dst.view(), diff_weights.view_mut(), None)?;
    /// assert_eq!(diff_weights.to_values()?, [6.0, 9.0]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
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
        let Engine::Gradient(engine) = &self.plan.engine else {
            unreachable!("the pass's type fixes the engine")
        };
        let bias = diff_bias.as_ref().map(|bias| bias.desc);
        self.plan.execute([src.desc, diff_weights.desc, diff_dst.desc], bias, extras, |resources| {
            engine.run(
                [src.data, diff_dst.data],
                diff_weights.data,
                diff_bias.map(ViewMut::into_elements),
                resources,
            );
        })
    }
}
