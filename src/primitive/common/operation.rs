//! The builder and the plan of every primitive that has no weights to negotiate. Such a primitive
//! starts from its sources' descriptors, and only its destination can be *any*.

use std::marker::PhantomData;
use std::sync::Arc;

use anydnn_kernels::ChannelLayout;

use crate::memory::{DType, Layout, MemoryDesc};
use crate::primitive::plan::{
    self, Argument, Backward, Forward, PassKind, Plan, PlanInfo, Planner, Primitive, Request,
};
use crate::{Isa, Result};

/// A primitive without weights, such as [`Pool`](crate::primitive::Pool). It cannot be implemented
/// outside this crate.
pub trait Operation: Primitive {}

/// Makes a [`Primitive`] an [`Operation`] with two passes. Its forward pass must declare `dst` as its
/// first output, and its backward pass `diff_dst` as its last input and `diff_src` as its first output.
macro_rules! operation {
    ($type:ident) => {
        impl $crate::primitive::Operation for $type {}

        impl $type {
            /// Starts planning the forward pass.
            pub fn forward(&self) -> $crate::primitive::OpBuilder<Self, Forward> {
                $crate::primitive::OpBuilder::new(self, PassKind::Forward)
            }

            /// Starts planning the backward pass.
            pub fn backward(&self) -> $crate::primitive::OpBuilder<Self, Backward> {
                $crate::primitive::OpBuilder::new(self, PassKind::Backward)
            }
        }
    };
}
pub(crate) use operation;

/// The layouts for one pass of an [`Operation`].
#[derive(Clone, Debug)]
#[must_use]
pub struct OpBuilder<O: Operation, P> {
    problem: O,
    request: Request,
    pass: PhantomData<P>,
}

impl<O: Operation, P> OpBuilder<O, P> {
    pub(crate) fn new(problem: &O, pass: PassKind) -> Self {
        OpBuilder { problem: problem.clone(), request: Request::new(pass), pass: PhantomData }
    }

    /// The layout of the destination, or of its gradient. The default is *any*, which follows the
    /// source where that suits the kernel. A descriptor also fixes the type.
    pub fn dst(mut self, layout: impl Into<Layout>) -> Self {
        self.request.dst = layout.into();
        self
    }

    /// Caps the instruction set of this plan.
    pub fn max_isa(mut self, isa: Isa) -> Self {
        self.request.max_isa = Some(isa);
        self
    }

    /// Checks the problem, and resolves every *any*.
    pub fn plan(self) -> Result<OpPlan<O, P>> {
        Ok(OpPlan { plan: plan::plan(self.problem, self.request)?, marker: PhantomData })
    }
}

impl<O: Operation> OpBuilder<O, Forward> {
    /// Plans for a source of images. One that is channels-first stays so, if that spares a reorder.
    #[cfg(feature = "autograd")]
    pub(crate) fn plan_for_images(self, src: &MemoryDesc) -> Result<OpPlan<O, Forward>> {
        if src.is_channels_first() { self.plan_without_reorders("abx") } else { self.plan() }
    }

    /// Plans for a destination in `layout` if that needs no reorder, and else for *any*.
    #[cfg(feature = "autograd")]
    pub(crate) fn plan_without_reorders(
        self,
        layout: impl Into<Layout>,
    ) -> Result<OpPlan<O, Forward>> {
        let plan = self.clone().dst(layout).plan()?;
        if plan.info().reorders().is_empty() { Ok(plan) } else { self.plan() }
    }

    /// The type of the destination. The default is that of the first source.
    pub fn output_dtype(mut self, dtype: DType) -> Self {
        self.request.output_dtype = Some(dtype);
        self
    }
}

/// One pass of an [`Operation`], ready to execute. Each operation has an example.
#[derive(Clone, Debug)]
pub struct OpPlan<O: Operation, P> {
    pub(crate) plan: Arc<Plan>,
    marker: PhantomData<(O, P)>,
}

impl<O: Operation, P> OpPlan<O, P> {
    /// The layout of the destination, or of its gradient. For
    /// [`Statistics`](crate::primitive::Statistics) it is that of each.
    pub fn dst_desc(&self) -> &MemoryDesc {
        let arguments = &self.plan.arguments;
        match self.plan.request.pass {
            PassKind::Backward => arguments.inputs[arguments.inputs.len() - 1].desc(),
            _ => arguments.outputs[0].desc(),
        }
    }

    /// How the plan will run.
    pub fn info(&self) -> &PlanInfo {
        &self.plan.info
    }
}

impl<O: Operation> OpPlan<O, Backward> {
    /// The layout of the gradient of the first source: the source's own if that is dense.
    pub fn diff_src_desc(&self) -> &MemoryDesc {
        self.plan.arguments.outputs[0].desc()
    }
}

/// The rules that the docs above promise.
impl Planner<'_> {
    /// The layout and type that the caller asked for the destination, or else those of `default`.
    pub(crate) fn resolve_dst(&self, default: &MemoryDesc) -> Result<MemoryDesc> {
        let Request { pass, dst, output_dtype, .. } = self.request;
        let name = if *pass == PassKind::Backward { "diff_dst" } else { "dst" };
        let dtype = output_dtype.or(dst.dtype()).unwrap_or(default.dtype());
        Ok(dst.fixed(name, default.dims(), dtype)?.unwrap_or_else(|| default.with_dtype(dtype)))
    }

    /// The destination of `dims` for a source of images, and the layout in which a kernel has both. *Any*
    /// follows a source's blocks of channels, and is else channels-last.
    pub(crate) fn resolve_images(
        &self,
        src: &MemoryDesc,
        dims: &[usize],
    ) -> Result<(MemoryDesc, ChannelLayout)> {
        let own = src.channel_layout().unwrap_or(ChannelLayout::Last);
        let default = if own == ChannelLayout::First { ChannelLayout::Last } else { own };
        let dst = self.resolve_dst(&MemoryDesc::of_images(dims, src.dtype(), default)?)?;
        // Either one side is reordered, or neither. A backward pass has the source's layout twice.
        let is_own = dst.has_layout_of(&MemoryDesc::of_images(dims, src.dtype(), own)?);
        let keeps_own = is_own || self.pass() == PassKind::Backward;
        Ok((dst, if keeps_own { own } else { ChannelLayout::Last }))
    }

    /// Declares the gradient of `src` as the next output, which the kernel writes as `native`.
    pub(crate) fn diff_src(
        &mut self,
        src: &MemoryDesc,
        native: &MemoryDesc,
    ) -> Result<&mut Argument> {
        let given = if src.is_dense() { src.at_start()? } else { native.with_dtype(src.dtype()) };
        self.output("diff_src", &given, native)
    }
}
