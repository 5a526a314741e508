//! What the functions of [`blas`](super::blas) do. They keep no plan: a call checks its shapes and sets
//! up the kernel on the stack, so that it needs no look-up in the cache.

use anydnn_kernels::epilogue::{Broadcast, Epilogue, Operand, PostOp};
use anydnn_kernels::{Resources, Slice};

use super::ProductShape;
use super::engine::{MatmulEngine, Matrices, ProductOptions, plain_kernel};
use super::layouts::broadcast_stride;
use crate::error::{Result, ensure};
use crate::isa;
#[cfg(feature = "buffer")]
use crate::memory::Buffer;
use crate::memory::{MemoryDesc, View, ViewMut};
use crate::primitive::plan::{Access, PlanInfo, Staging, launch};
use crate::runtime::log::{self, LoggedTensor, Record};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    /// `[M, K]` by `[K, N]`.
    Single,
    /// `[B, M, K]` by `[B, K, N]`.
    Batch,
    /// The sum of a batch's products.
    SummedBatch,
}

/// `beta addend + alpha a b`. With no addend, `beta` scales what the output held.
#[derive(Clone, Copy)]
pub(super) struct BlasProduct<'a> {
    /// The function that was called.
    pub name: &'static str,
    pub form: Form,
    pub alpha: f32,
    pub a: View<'a>,
    pub b: View<'a>,
    pub beta: f32,
    pub addend: Option<View<'a>>,
}

/// An addend with no inner blocks, from its first element on.
#[derive(Clone, Copy)]
struct Addend<'a> {
    desc: &'a MemoryDesc,
    data: Slice<'a>,
}

impl BlasProduct<'_> {
    /// Checks the inputs, and calls `then` with the dims of the result.
    #[inline]
    fn checked<R>(&self, then: impl FnOnce(&[usize]) -> Result<R>) -> Result<R> {
        let a = self.a.desc.dims();
        let b = self.b.desc.dims();
        let checked = || {
            let rank = if self.form == Form::Single { 2 } else { 3 };
            let fit = a.len() == rank && b.len() == rank;
            ensure!(fit, ShapeMismatch, "operands", "{rank} axes in each", "{a:?} and {b:?}");
            let fit = rank == 2 || a[0] == b[0];
            ensure!(fit, ShapeMismatch, "operands", "batches of one size", "{a:?} and {b:?}");
            let shape = ProductShape::of(a, b)?;
            let dims = &shape.dims()[usize::from(self.form == Form::SummedBatch)..];
            if let Some(View { desc, .. }) = self.addend {
                let own = desc.dims();
                ensure!(
                    desc.broadcasts_to(dims),
                    ShapeMismatch,
                    "addend",
                    "dims that broadcast to the product's {dims:?}",
                    "{own:?}"
                );
            }
            then(dims)
        };
        checked().map_err(|error| error.during(self.name))
    }

    #[cfg(feature = "buffer")]
    pub fn allocate(&self) -> Result<Buffer> {
        self.checked(|dims| {
            let mut out = Buffer::zeros(&MemoryDesc::row_major(dims, self.a.desc.dtype())?)?;
            self.compute(out.view_mut()).map(|()| out)
        })
    }

    pub fn write(&self, out: ViewMut<'_>) -> Result<()> {
        self.checked(|dims| {
            let own = out.desc.dims();
            let fits = own.iter().eq(dims);
            ensure!(fits, ShapeMismatch, "output", "the product's dims {dims:?}", "{own:?}");
            self.compute(out)
        })
    }

    #[inline]
    fn compute(&self, out: ViewMut<'_>) -> Result<()> {
        let BlasProduct { a, b, .. } = *self;
        let descs = Matrices { a: a.desc, b: b.desc, c: out.desc };
        for (name, desc) in [("a", a.desc), ("b", b.desc), ("output", out.desc)] {
            desc.dtype().check_float(name)?;
        }
        self.addend.map_or(Ok(()), |addend| addend.desc.dtype().check_float("addend"))?;
        let mut info = PlanInfo::new("", isa::cpu(None)?);
        let addend = self.addend.filter(|_| self.beta != 0.0);
        // Building an engine would slow a tiny product by a tenth.
        if addend.is_none_or(|addend| !addend.desc.is_blocked())
            && self.alpha != 0.0
            && let Some(kernel) = plain_kernel(info.cpu, descs)
        {
            info.kernel = kernel.name();
            info.scratch = kernel.scratch(1);
            return self.launch(&info, descs.c, |resources| {
                let addend = addend.map(|view| Addend { desc: view.desc, data: view.elements() });
                self.with_epilogue(addend, descs.c, |epilogue| {
                    kernel.run(
                        &[],
                        a.elements(),
                        b.elements(),
                        out.into_elements(),
                        epilogue,
                        resources,
                    );
                });
            });
        }

        let options = ProductOptions {
            accumulates: self.accumulates(),
            operands: addend.is_some(),
            sums_batch: self.form == Form::SummedBatch,
            skips_products: self.alpha == 0.0,
            widens: false,
        };
        let engine =
            MatmulEngine::new(Matrices { a: "a", b: "b", c: "output" }, descs, options, &mut info)?;
        let mut staged = None;
        if let Some(View { desc, data }) = addend {
            let native = desc.unblocked()?;
            let staging = Staging::new("addend", desc, &native, Access::Read, &mut info)?;
            staged = Some((native, staging, data));
        }
        self.launch(&info, descs.c, |resources| {
            let resources = &mut resources.reborrow();
            let addend = staged
                .as_ref()
                .map(|(desc, staging, data)| Addend { desc, data: staging.read(*data, resources) });
            self.with_epilogue(addend, descs.c, |epilogue| {
                engine.run(a.data, b.data, out.data, epilogue, resources)
            });
        })
    }

    fn accumulates(&self) -> bool {
        self.addend.is_none() && self.beta != 0.0
    }

    /// Calls `run` with the epilogue for the output `out`.
    #[inline]
    fn with_epilogue(
        &self,
        addend: Option<Addend<'_>>,
        out: &MemoryDesc,
        run: impl FnOnce(Epilogue<'_>),
    ) {
        let ops = &[PostOp::Sum(self.beta)][..usize::from(self.accumulates())];
        let mut epilogue = Epilogue { scale: self.alpha, ops, ..Epilogue::NONE };
        // The output's size and the addend's stride along the rows, and then along the batch.
        let row_axes;
        if let Some(Addend { desc, data }) = addend {
            let row_stride = broadcast_stride(desc, 2);
            let batch_stride = broadcast_stride(desc, 3);
            row_axes = [(out.dims()[out.rank() - 2], row_stride), (out.dims()[0], batch_stride)];
            let is_one_row = row_stride == 0 && batch_stride == 0;
            let rows = if is_one_row { &[] } else { &row_axes[..out.rank() - 1] };
            let broadcast = Broadcast { rows, column: broadcast_stride(desc, 1) };
            epilogue.addend = Some((Operand { data, broadcast }, self.beta));
        }
        run(epilogue);
    }

    #[inline]
    fn launch(
        &self,
        info: &PlanInfo,
        out: &MemoryDesc,
        run: impl FnOnce(&mut Resources<'_>),
    ) -> Result<()> {
        launch(info, None, || self.record(info, out), run)
    }

    #[cold]
    fn record(&self, info: &PlanInfo, out: &MemoryDesc) -> Record {
        let a = self.a.desc;
        let b = self.b.desc;
        let tensors = vec![
            LoggedTensor::new("src", a),
            LoggedTensor::new("wei", b),
            LoggedTensor::new("dst", out),
        ];
        let problem = format!("{}:{}", log::dims(a.dims()), log::dims(b.dims()));
        let auxiliary = format!("call:{}", self.name);
        Record { auxiliary, ..Record::new("matmul", info, tensors, problem) }
    }
}
