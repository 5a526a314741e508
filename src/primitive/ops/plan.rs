//! The builder and the plan that these primitives share.

use std::fmt;
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::Arc;

use anydnn_kernels::{Cpu, Resources, ScratchSize, Slice, SliceMut};

use crate::error::{Result, ensure};
use crate::memory::{DType, Layout, MemoryDesc, View, ViewMut};
use crate::primitive::cache::Cache;
use crate::primitive::reorder::Staging;
use crate::primitive::verbose::{self, Fields};
use crate::primitive::{Extras, Forward, PlanInfo};
use crate::runtime;
use crate::{Isa, isa};

/// The pass of an [`Operation`] that computes its gradients.
#[derive(Clone, Copy, Debug)]
pub enum Backward {}

/// The pass of a [`Norm`](super::Norm) that computes its means and variances.
#[derive(Clone, Copy, Debug)]
pub enum Statistics {}

/// A primitive without weights, such as [`Pool`](super::Pool). It cannot be implemented outside this
/// crate.
pub trait Operation: Sealed {}

#[doc(hidden)]
pub trait Sealed: Clone + fmt::Debug + Hash + Eq + Send + 'static {
    const NAME: &'static str;
    fn cache() -> &'static Cache<(Self, Request, Cpu), Arc<Core>>;
    fn build(&self, setup: Setup<'_>) -> Result<Core>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stage {
    Forward,
    Backward,
    Statistics,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Request {
    stage: Stage,
    dst: Layout,
    dst_dtype: Option<DType>,
    max_isa: Option<Isa>,
}

/// Makes a type with a `lower` method an [`Operation`] with two passes.
macro_rules! operation {
    ($type:ident, $name:literal) => {
        impl super::Operation for $type {}

        impl super::plan::Sealed for $type {
            const NAME: &'static str = $name;

            fn cache() -> &'static super::plan::Plans<Self> {
                static CACHE: super::plan::Plans<$type> = super::plan::Plans::new();
                &CACHE
            }

            fn build(&self, setup: Setup<'_>) -> Result<Core> {
                self.lower(setup)
            }
        }

        impl $type {
            /// Starts planning the forward pass.
            pub fn forward(&self) -> super::OpBuilder<Self, Forward> {
                super::OpBuilder::new(self, super::plan::Stage::Forward)
            }

            /// Starts planning the backward pass.
            pub fn backward(&self) -> super::OpBuilder<Self, Backward> {
                super::OpBuilder::new(self, super::plan::Stage::Backward)
            }
        }
    };
}
pub(super) use operation;

pub type Plans<O> = Cache<(O, Request, Cpu), Arc<Core>>;

/// Gives a plan `execute` and `execute_with`, which hand their arguments to its kernel in this order.
macro_rules! execute {
    (
        $(#[$doc:meta])*
        $type:ident, $pass:ident, ($($argument:ident: $kind:ty),*),
        |$operands:pat_param| $inputs:expr, $outputs:expr
    ) => {
        impl super::OpPlan<$type, $pass> {
            $(#[$doc])*
            pub fn execute(&self, $($argument: $kind),*) -> Result<()> {
                self.execute_with($($argument,)* $crate::primitive::Extras::new())
            }

            /// Like [`execute`](Self::execute), with the optional arguments.
            pub fn execute_with(
                &self,
                $($argument: $kind,)*
                extras: $crate::primitive::Extras<'_>,
            ) -> Result<()> {
                let $operands = extras.operands;
                self.core.execute($inputs, $outputs, extras)
            }
        }
    };
}
pub(super) use execute;

/// The layouts for one pass of an [`Operation`].
#[derive(Clone, Debug)]
#[must_use]
pub struct OpBuilder<O: Operation, P> {
    problem: O,
    request: Request,
    pass: PhantomData<P>,
}

impl<O: Operation, P> OpBuilder<O, P> {
    pub(super) fn new(problem: &O, stage: Stage) -> Self {
        let request = Request { stage, dst: Layout::ANY, dst_dtype: None, max_isa: None };
        OpBuilder { problem: problem.clone(), request, pass: PhantomData }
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
        let cpu = isa::cpu(self.request.max_isa)?;
        let core = O::cache().get_or_build(
            (self.problem, self.request, cpu),
            |(problem, request, cpu)| {
                let info = PlanInfo::new(O::NAME, *cpu);
                problem
                    .build(Setup {
                        request,
                        cpu: *cpu,
                        info,
                        inputs: Vec::new(),
                        outputs: Vec::new(),
                        dst: None,
                    })
                    .map(Arc::new)
            },
        );
        Ok(OpPlan { core: core.map_err(|error| error.during(O::NAME))?, marker: PhantomData })
    }
}

impl<O: Operation> OpBuilder<O, Forward> {
    /// The type of the destination. The default is that of the first source.
    pub fn output_dtype(mut self, dtype: DType) -> Self {
        self.request.dst_dtype = Some(dtype);
        self
    }
}

/// One pass of an [`Operation`], ready to execute. Each operation has an example.
#[derive(Clone, Debug)]
pub struct OpPlan<O: Operation, P> {
    pub(super) core: Arc<Core>,
    marker: PhantomData<(O, P)>,
}

impl<O: Operation, P> OpPlan<O, P> {
    /// The layout of the destination, or of its gradient. For [`Statistics`] it is that of each.
    pub fn dst_desc(&self) -> &MemoryDesc {
        &self.core.dst
    }

    /// How the plan will run.
    pub fn info(&self) -> &PlanInfo {
        &self.core.info
    }
}

impl<O: Operation> OpPlan<O, Backward> {
    /// The layout of the gradient of the first source: the source's own if that is dense.
    pub fn diff_src_desc(&self) -> &MemoryDesc {
        &self.core.outputs[0].desc
    }
}

/// An argument of an execution.
pub(super) struct Argument {
    name: &'static str,
    pub desc: MemoryDesc,
    staging: Staging,
    optional: bool,
}

type Kernel = dyn Fn(&[Slice<'_>], &mut [SliceMut<'_>], &mut Resources<'_>) + Send + Sync;

/// A plan that is being made. Its arguments are declared in the order in which the kernel gets them.
pub struct Setup<'a> {
    request: &'a Request,
    pub(super) cpu: Cpu,
    info: PlanInfo,
    inputs: Vec<Argument>,
    outputs: Vec<Argument>,
    dst: Option<MemoryDesc>,
}

impl Setup<'_> {
    pub(super) fn stage(&self) -> Stage {
        self.request.stage
    }

    /// The layout that the caller fixed for the destination, or else `default`.
    pub(super) fn resolve_dst(&mut self, default: &MemoryDesc) -> Result<MemoryDesc> {
        let Request { dst, dst_dtype, stage, .. } = self.request;
        let dtype = dst_dtype.or(dst.dtype()).unwrap_or(default.dtype());
        let fixed = dst.fixed(
            if *stage == Stage::Backward { "diff_dst" } else { "dst" },
            default.dims(),
            dtype,
        )?;
        Ok(self.dst.insert(fixed.unwrap_or_else(|| default.with_dtype(dtype))).clone())
    }

    pub(super) fn input(
        &mut self,
        name: &'static str,
        given: &MemoryDesc,
        native: &MemoryDesc,
    ) -> Result<&mut Self> {
        let staging = Staging::input(name, given, native, &mut self.info)?;
        self.inputs.push(Argument { name, desc: given.clone(), staging, optional: false });
        Ok(self)
    }

    /// Only the first output can be in another layout than the kernel's.
    pub(super) fn output(
        &mut self,
        name: &'static str,
        given: &MemoryDesc,
        native: &MemoryDesc,
    ) -> Result<&mut Self> {
        let staging = Staging::output(name, given, native, false, &mut self.info)?;
        self.outputs.push(Argument { name, desc: given.clone(), staging, optional: false });
        Ok(self)
    }

    /// Declares the gradient of `src`, which the kernel writes as `native`.
    pub(super) fn diff_src(&mut self, src: &MemoryDesc, native: &MemoryDesc) -> Result<&mut Self> {
        self.output(
            "diff_src",
            &if src.is_dense() { src.at_start()? } else { native.with_dtype(src.dtype()) },
            native,
        )
    }

    /// Lets the last argument be absent. The kernel then gets an empty slice.
    pub(super) fn optional(&mut self, optional: bool) -> &mut Self {
        self.outputs
            .last_mut()
            .or(self.inputs.last_mut())
            .into_iter()
            .for_each(|last| last.optional = optional);
        self
    }

    pub(super) fn finish(
        mut self,
        scratch: ScratchSize,
        kernel: impl Fn(&[Slice<'_>], &mut [SliceMut<'_>], &mut Resources<'_>) + Send + Sync + 'static,
    ) -> Result<Core> {
        self.info.scratch = self.info.scratch.and(scratch);
        let Setup { request, info, inputs, outputs, dst, .. } = self;
        let dst = dst.unwrap_or_else(|| outputs[0].desc.clone());
        Ok(Core { stage: request.stage, info, inputs, outputs, dst, kernel: Box::new(kernel) })
    }
}

pub struct Core {
    stage: Stage,
    info: PlanInfo,
    pub(super) inputs: Vec<Argument>,
    pub(super) outputs: Vec<Argument>,
    dst: MemoryDesc,
    kernel: Box<Kernel>,
}

impl Core {
    /// Arguments past those that were declared must be absent.
    pub(super) fn execute<const I: usize, const O: usize>(
        &self,
        inputs: [Option<View<'_>>; I],
        outputs: [Option<ViewMut<'_>>; O],
        extras: Extras<'_>,
    ) -> Result<()> {
        let checked = || {
            let (needed, given) = (
                self.inputs.iter().filter(|input| input.name == "residual").count(),
                extras.operands.len(),
            );
            ensure!(needed == given, InvalidArgument, "operands", "{needed}", "{given}");
            let descs = inputs.iter().map(|view| view.map(|view| view.desc)).zip(&self.inputs);
            for (desc, own) in descs.chain(
                outputs.iter().map(|view| view.as_ref().map(|view| view.desc)).zip(&self.outputs),
            ) {
                let planned = &own.desc;
                ensure!(
                    desc.is_some() || own.optional,
                    InvalidArgument,
                    own.name,
                    "{planned}",
                    "none"
                );
                desc.map_or(Ok(()), |desc| desc.check_is(planned, own.name))?;
            }
            runtime::with_resources(self.info.scratch, extras.scratch, |resources| {
                verbose::execution(
                    || self.fields(),
                    || self.run(inputs, outputs, &mut resources.reborrow()),
                )
            })
        };
        checked().map_err(|error| error.during(self.info.kernel))
    }

    fn run<'a, const I: usize, const O: usize>(
        &self,
        inputs: [Option<View<'a>>; I],
        outputs: [Option<ViewMut<'_>>; O],
        resources: &mut Resources<'a>,
    ) {
        let inputs: [Slice<'_>; I] =
            std::array::from_fn(|index| match inputs[index].zip(self.inputs.get(index)) {
                Some((view, own)) => {
                    own.staging.read(view.data, resources).head(own.staging.len(&own.desc))
                }
                None => Slice::F32(&[]),
            });
        let mut outputs = outputs.into_iter();
        let first = outputs.next().flatten();
        let run = |first: SliceMut<'_>, resources: &mut Resources<'_>| {
            let mut slices: [SliceMut<'_>; O] = std::array::from_fn(|_| SliceMut::F32(&mut []));
            for (slice, view) in slices[1..].iter_mut().zip(outputs) {
                view.into_iter().for_each(|view| *slice = view.data.head(view.desc.required_len()));
            }
            slices[0] = first;
            (self.kernel)(&inputs, &mut slices, resources);
        };
        match first {
            Some(view) => self.outputs[0].staging.write(
                view.data.head(view.desc.required_len()),
                resources,
                run,
            ),
            None => run(SliceMut::F32(&mut []), resources),
        }
    }

    fn fields(&self) -> Fields {
        let arguments = self.inputs.iter().chain(&self.outputs);
        Fields {
            primitive: self.info.kernel,
            implementation: self.info.to_string(),
            pass: match self.stage {
                Stage::Forward => "forward_training",
                Stage::Backward => "backward",
                Stage::Statistics => "statistics",
            },
            tensors: arguments
                .map(|argument| verbose::tensor(argument.name, Some(&argument.desc), false))
                .collect(),
            problem: verbose::dims(self.inputs[0].desc.dims()),
            ..Fields::default()
        }
    }
}

impl fmt::Debug for Core {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan")
            .field("dst", &self.dst)
            .field("info", &self.info)
            .finish_non_exhaustive()
    }
}
