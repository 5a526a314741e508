//! The matmul primitive, and the plan that linear shares with it.

use std::sync::Arc;

use anydnn_kernels::epilogue::{Epilogue, Operand};
use anydnn_kernels::{Cpu, Resources, Slice, SliceMut};

use super::ProductShape;
use super::engine::{Engine, Needs, packed_weights};
use crate::memory::{DType, Layout, MemoryDesc, View, ViewMut};
use crate::primitive::cache::Cache;
use crate::primitive::layer::{
    LayerDescs, LayerKey, LayerRequest, builder_methods, forward_methods, plan_methods,
};
use crate::primitive::pass::PassKind;
use crate::primitive::post_ops::Fused;
use crate::primitive::verbose::{self, Fields};
use crate::primitive::{Extras, PlanInfo};
use crate::runtime;
use crate::{Result, isa};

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
    dims: [Vec<usize>; 2],
    request: LayerRequest,
}

impl Matmul {
    /// Starts planning the product of tensors of these dims.
    pub fn new(src_dims: impl AsRef<[usize]>, weights_dims: impl AsRef<[usize]>) -> Matmul {
        Matmul {
            dims: [src_dims.as_ref().into(), weights_dims.as_ref().into()],
            request: LayerRequest::new(PassKind::Forward),
        }
    }

    /// Checks the dims, and gives those of the destination.
    pub fn dst_dims(&self) -> Result<Vec<usize>> {
        let shape = ProductShape::of(&self.dims[0], &self.dims[1]);
        Ok(shape.map_err(|error| error.during("matmul"))?.dims().into())
    }

    builder_methods!();
    forward_methods!();

    /// Checks the problem, chooses a kernel and resolves every *any*.
    pub fn plan(self) -> Result<MatmulPlan> {
        static CACHE: Cache<LayerKey<[Vec<usize>; 2]>, Arc<Plan>> = Cache::new();
        let (dst, cpu) = (self.dst_dims()?, isa::cpu(self.request.max_isa)?);
        let plan =
            CACHE.get_or_build((self.dims, self.request, cpu), |([src, weights], request, cpu)| {
                let descs = resolve(
                    request,
                    *cpu,
                    [src, weights, &dst],
                    [weights.len() - 2, weights.len() - 1],
                )?;
                let factors = [descs.src.clone(), descs.weights.clone(), descs.dst.clone()];
                Plan::new("matmul", request, descs, factors, PlanInfo::new("", *cpu)).map(Arc::new)
            });
        Ok(MatmulPlan { plan: plan.map_err(|error| error.during("matmul"))? })
    }
}

/// A [`Matmul`], ready to execute on tensors in the layouts that it reports.
#[derive(Clone, Debug)]
pub struct MatmulPlan {
    plan: Arc<Plan>,
}

impl MatmulPlan {
    plan_methods!();

    /// Computes `dst`. [`Matmul`] has an example.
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

/// The layouts of a source, weights and a destination of `dims`. `weights_axes` are the axis that
/// the forward pass sums over, and the one that it writes.
pub(super) fn resolve(
    request: &LayerRequest,
    cpu: Cpu,
    dims: [&[usize]; 3],
    weights_axes: [usize; 2],
) -> Result<LayerDescs> {
    let (names, (_, dtypes)) = (request.pass.tensor_names(), request.dtypes());
    let activations = |layout: &Layout, name, tensor: usize| match layout.fixed(
        name,
        dims[tensor],
        dtypes[tensor],
    )? {
        Some(desc) => Ok(desc),
        None => {
            MemoryDesc::row_major(dims[tensor], dtypes[tensor]).map_err(|error| error.about(name))
        }
    };
    Ok(LayerDescs {
        src: activations(&request.src, names[0], 0)?,
        weights: match request.weights.fixed(names[1], dims[1], dtypes[1])? {
            Some(desc) => desc,
            None => packed_weights(cpu, dims[1], dtypes[1], weights_axes)?,
        },
        bias: request
            .bias
            .map(|dtype| MemoryDesc::row_major([dims[1][weights_axes[1]]], dtype))
            .transpose()?,
        dst: activations(&request.dst, names[3], 2)?,
    })
}

/// One product with its post-ops.
#[derive(Debug)]
pub(super) struct Plan {
    name: &'static str,
    request: LayerRequest,
    pub descs: LayerDescs,
    pub info: PlanInfo,
    engine: Engine,
    post_ops: Fused,
}

impl Plan {
    /// `factors` are the pass's tensors as the matrices `A`, `B` and `C`.
    pub fn new(
        name: &'static str,
        request: &LayerRequest,
        descs: LayerDescs,
        factors: [MemoryDesc; 3],
        mut info: PlanInfo,
    ) -> Result<Plan> {
        let [src, weights, _, dst] = request.pass.tensor_names();
        let names = match request.pass {
            PassKind::Forward => [src, weights, dst],
            PassKind::BackwardData => [dst, weights, src],
            PassKind::BackwardWeights => [dst, src, weights],
        };
        let post_ops =
            Fused::new(&request.post_ops, descs.dst.dims(), descs.dst.rank() - 1, &mut info)?;
        let operands =
            post_ops.has_operands() || request.pass == PassKind::Forward && descs.bias.is_some();
        let needs =
            Needs { accumulates: request.post_ops.reads_output(), operands, ..Needs::default() };
        let engine = Engine::new(names, factors.each_ref(), needs, &mut info)?;
        Ok(Plan { name, request: request.clone(), descs, info, engine, post_ops })
    }

    fn fields(&self) -> Fields {
        let LayerDescs { src, weights, .. } = &self.descs;
        let (pass, problem) = match (self.name, weights.dims()) {
            ("linear", &[outputs, inputs]) => {
                let batch: usize = src.dims()[..src.rank() - 1].iter().product();
                (self.request.pass.name(), format!("mb{batch}ic{inputs}oc{outputs}"))
            }
            _ => (
                "undef",
                format!("{}:{}", verbose::dims(src.dims()), verbose::dims(weights.dims())),
            ),
        };
        Fields {
            primitive: if self.name == "linear" { "inner_product" } else { self.name },
            implementation: self.info.to_string(),
            pass,
            tensors: self.descs.verbose(&self.request),
            attributes: self.request.post_ops.attribute(self.descs.dst.rank()),
            problem,
            ..Fields::default()
        }
    }

    /// Checks the source, weights, destination and bias of a call, and then runs it.
    #[inline]
    pub fn execute(
        &self,
        tensors: [&MemoryDesc; 3],
        bias: Option<&MemoryDesc>,
        extras: Extras<'_>,
        run: impl FnOnce(&mut Resources<'_>),
    ) -> Result<()> {
        let checked = || {
            self.descs.check(self.request.pass, tensors, bias)?;
            self.post_ops.check(extras.operands)?;
            runtime::with_resources(self.info.scratch, extras.scratch, |resources| {
                verbose::execution(|| self.fields(), || run(resources))
            })
        };
        checked().map_err(|error| error.during(self.name))
    }

    /// The bare product.
    pub fn multiply(
        &self,
        factors: [Slice<'_>; 2],
        product: SliceMut<'_>,
        resources: &mut Resources<'_>,
    ) {
        self.engine.run(factors, product, Epilogue::NONE, resources);
    }

    pub fn forward(
        &self,
        src: View<'_>,
        weights: View<'_>,
        bias: Option<View<'_>>,
        dst: ViewMut<'_>,
        extras: Extras<'_>,
    ) -> Result<()> {
        let operands = extras.operands;
        self.execute(
            [src.desc, weights.desc, dst.desc],
            bias.map(|bias| bias.desc),
            extras,
            |resources| {
                self.post_ops.with_operands(operands, resources, |operands, resources| {
                    let addend = bias.map(|bias| (Operand::bias(bias.elements()), 1.0));
                    let epilogue =
                        Epilogue { addend, ops: &self.post_ops.ops, operands, ..Epilogue::NONE };
                    self.engine.run([src.data, weights.data], dst.data, epilogue, resources);
                });
            },
        )
    }
}
