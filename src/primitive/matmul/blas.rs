//! Matrix products in one call, with no plan to keep.
//!
//! They follow PyTorch's functions of the same names, in up to three forms: allocating, `_into` a
//! given output, and `_in_place`. The addend `c` broadcasts to the product, except in place, where
//! it is the output. With `beta == 0` it is not read, and with `alpha == 0` neither are the factors,
//! so NaN in them does no harm. The factors have one type; the addend and the output may have either.
//!
//! A warm call allocates nothing if no layout is blocked and it is given an output whose rows each
//! have adjacent elements.
//!
//! ```
//! use anydnn::memory::{Buffer, DType, MemoryDesc};
//! use anydnn::primitive::blas;
//!
//! let tensor = |dims: &[usize], values: &[f32]| {
//!     Buffer::from_values(&MemoryDesc::row_major(dims, DType::F32)?, values)
//! };
//! let (a, b) = (tensor(&[2, 1], &[1.0, 2.0])?, tensor(&[1, 2], &[3.0, 4.0])?);
//! let row = tensor(&[2], &[10.0, 20.0])?;
//!
//! let mut product = blas::mm(a.view(), b.view())?;
//! assert_eq!(product.to_values()?, [3.0, 4.0, 6.0, 8.0]);
//! blas::addmm_in_place(2.0, product.view_mut(), -1.0, a.view(), b.view())?;
//! assert_eq!(product.to_values()?, [3.0, 4.0, 6.0, 8.0]);
//! blas::addmm_into(1.0, row.view(), 1.0, a.view(), b.view(), product.view_mut())?;
//! assert_eq!(product.to_values()?, [13.0, 24.0, 16.0, 28.0]);
//!
//! let (a, b) = (tensor(&[2, 1, 1], &[1.0, 2.0])?, tensor(&[2, 1, 2], &[3.0, 4.0, 5.0, 6.0])?);
//! assert_eq!(blas::bmm(a.view(), b.view())?.to_values()?, [3.0, 4.0, 10.0, 12.0]);
//! let products = blas::baddbmm(1.0, row.view(), 1.0, a.view(), b.view())?;
//! assert_eq!(products.to_values()?, [13.0, 24.0, 20.0, 32.0]);
//! assert_eq!(blas::addbmm(1.0, row.view(), 1.0, a.view(), b.view())?.to_values()?, [23.0, 36.0]);
//! # Ok::<(), anydnn::Error>(())
//! ```

use anydnn_kernels::epilogue::{Broadcast, Epilogue, Operand, PostOp};
use anydnn_kernels::{Resources, Slice};

use super::ProductShape;
use super::engine::{Engine, Needs, plain_kernel};
use crate::error::{Result, ensure};
use crate::isa;
#[cfg(feature = "buffer")]
use crate::memory::Buffer;
use crate::memory::{Element, MemoryDesc, View, ViewMut};
use crate::primitive::PlanInfo;
use crate::primitive::reorder::Staging;
use crate::primitive::verbose::{self, Fields};
use crate::runtime;

/// `C = alpha A B + beta C` on slices, where `A` is `m` by `k` and `B` is `k` by `n`. Each matrix
/// comes with its row and column strides: `[columns, 1]` if it is row-major.
///
/// ```
/// let (a, b, mut c) = ([1.0f32, 2.0, 3.0, 4.0], [1.0f32, 1.0], [0.0f32; 2]);
/// anydnn::primitive::blas::gemm([2, 1, 2], 1.0, (&a, [2, 1]), (&b, [1, 1]), 0.0, (&mut c, [1, 1]))?;
/// assert_eq!(c, [3.0, 7.0]);
/// # Ok::<(), anydnn::Error>(())
/// ```
pub fn gemm<I: Element, O: Element>(
    [m, n, k]: [usize; 3],
    alpha: f32,
    a: (&[I], [usize; 2]),
    b: (&[I], [usize; 2]),
    beta: f32,
    c: (&mut [O], [usize; 2]),
) -> Result<()> {
    let about = |name| move |error: crate::Error| error.about(name).during("gemm");
    let a_desc = MemoryDesc::strided([m, k], I::DTYPE, a.1, 0).map_err(about("a"))?;
    let b_desc = MemoryDesc::strided([k, n], I::DTYPE, b.1, 0).map_err(about("b"))?;
    let c_desc = MemoryDesc::strided([m, n], O::DTYPE, c.1, 0).map_err(about("c"))?;
    let (a, b) = (
        View::new(&a_desc, a.0).map_err(about("a"))?,
        View::new(&b_desc, b.0).map_err(about("b"))?,
    );
    let call = Call { name: "gemm", form: Form::Matrices, alpha, a, b, beta, addend: None };
    call.write(ViewMut::new(&c_desc, c.0).map_err(about("c"))?)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    /// `[M, K]` by `[K, N]`.
    Matrices,
    /// `[B, M, K]` by `[B, K, N]`.
    Batch,
    /// The sum of a batch's products.
    SummedBatch,
}

/// `beta addend + alpha a b`. With no addend, `beta` scales what the output held.
#[derive(Clone, Copy)]
struct Call<'a> {
    name: &'static str,
    form: Form,
    alpha: f32,
    a: View<'a>,
    b: View<'a>,
    beta: f32,
    addend: Option<View<'a>>,
}

impl Call<'_> {
    /// Checks the inputs, and calls `then` with the dims of the result.
    #[inline]
    fn checked<R>(&self, then: impl FnOnce(&[usize]) -> Result<R>) -> Result<R> {
        let (a, b) = (self.a.desc.dims(), self.b.desc.dims());
        let checked = || {
            let rank = if self.form == Form::Matrices { 2 } else { 3 };
            ensure!(
                a.len() == rank && b.len() == rank,
                ShapeMismatch,
                "operands",
                "{rank} axes in each",
                "{a:?} and {b:?}"
            );
            ensure!(
                rank == 2 || a[0] == b[0],
                ShapeMismatch,
                "operands",
                "batches of one size",
                "{a:?} and {b:?}"
            );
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
    fn allocate(&self) -> Result<Buffer> {
        self.checked(|dims| {
            let mut out = Buffer::zeros(&MemoryDesc::row_major(dims, self.a.desc.dtype())?)?;
            self.compute(out.view_mut()).map(|()| out)
        })
    }

    fn write(&self, out: ViewMut<'_>) -> Result<()> {
        self.checked(|dims| {
            let own = out.desc.dims();
            ensure!(
                own.iter().eq(dims),
                ShapeMismatch,
                "output",
                "the product's dims {dims:?}",
                "{own:?}"
            );
            self.compute(out)
        })
    }

    #[inline]
    fn compute(&self, out: ViewMut<'_>) -> Result<()> {
        let (Call { a, b, .. }, mut info) = (*self, PlanInfo::new("", isa::cpu(None)?));
        let (addend, descs) =
            (self.addend.filter(|_| self.beta != 0.0), [a.desc, b.desc, out.desc]);
        let plain_addend = addend.is_none_or(|addend| !addend.desc.is_blocked());
        // Building an engine would slow a tiny product by a tenth.
        if let Some(kernel) =
            plain_kernel(info.cpu, descs).filter(|_| plain_addend && self.alpha != 0.0)
        {
            (info.kernel, info.scratch) = (kernel.name(), kernel.scratch(1));
            return self.execute(&info, descs, |resources| {
                self.with_epilogue(
                    addend.map(|addend| (addend.desc, addend.elements())),
                    descs[2],
                    |epilogue| {
                        kernel.run(
                            &[],
                            [a.elements(), b.elements()],
                            out.into_elements(),
                            epilogue,
                            resources,
                        );
                    },
                );
            });
        }

        let needs = Needs {
            accumulates: self.accumulates(),
            operands: addend.is_some(),
            sums_batch: self.form == Form::SummedBatch,
            skips_products: self.alpha == 0.0,
        };
        let engine = Engine::new(["a", "b", "output"], descs, needs, &mut info)?;
        let mut stage = |addend: View<'_>| -> Result<(MemoryDesc, Staging)> {
            let native = addend.desc.unblocked()?;
            Staging::input("addend", addend.desc, &native, &mut info)
                .map(|staging| (native, staging))
        };
        let staged = addend.map(&mut stage).transpose()?;
        self.execute(&info, descs, |resources| {
            let resources = &mut resources.reborrow();
            let addend = staged
                .as_ref()
                .zip(addend)
                .map(|((native, staging), addend)| (native, staging.read(addend.data, resources)));
            self.with_epilogue(addend, descs[2], |epilogue| {
                engine.run([a.data, b.data], out.data, epilogue, resources)
            });
        })
    }

    fn accumulates(&self) -> bool {
        self.addend.is_none() && self.beta != 0.0
    }

    /// Calls `run` with the epilogue for an unblocked `addend` and the output `out`.
    #[inline]
    fn with_epilogue(
        &self,
        addend: Option<(&MemoryDesc, Slice<'_>)>,
        out: &MemoryDesc,
        run: impl FnOnce(Epilogue<'_>),
    ) {
        // The output's size and the addend's stride along the columns, the rows and the batch.
        let mut axes = [(1, 0); 3];
        if let Some((desc, _)) = addend {
            for from_end in 1..=out.rank() {
                let own = desc.rank().checked_sub(from_end).filter(|&axis| desc.dims()[axis] > 1);
                axes[from_end - 1] =
                    (out.dims()[out.rank() - from_end], own.map_or(0, |axis| desc.strides()[axis]));
            }
        }
        let rows = if axes[1].1 == 0 && axes[2].1 == 0 { &[] } else { &axes[1..out.rank()] };
        let addend = addend.map(|(_, data)| {
            (Operand { data, broadcast: Broadcast { rows, column: axes[0].1 } }, self.beta)
        });
        let ops = &[PostOp::Sum(self.beta)][..usize::from(self.accumulates())];
        run(Epilogue { scale: self.alpha, addend, ops, ..Epilogue::NONE });
    }

    #[inline]
    fn execute(
        &self,
        info: &PlanInfo,
        [a, b, out]: [&MemoryDesc; 3],
        run: impl FnOnce(&mut Resources<'_>),
    ) -> Result<()> {
        let fields = || Fields {
            primitive: "matmul",
            implementation: info.to_string(),
            pass: "undef",
            tensors: [("src", a), ("wei", b), ("dst", out)]
                .map(|(name, desc)| verbose::tensor(name, Some(desc), false))
                .into(),
            auxiliary: format!("call:{}", self.name),
            problem: format!("{}:{}", verbose::dims(a.dims()), verbose::dims(b.dims())),
            ..Fields::default()
        };
        runtime::with_resources(info.scratch, None, |resources| {
            verbose::execution(fields, || run(resources))
        })
    }
}

macro_rules! product {
    ($what:literal, $form:ident, $name:ident, $into:ident) => {
        #[doc = concat!($what, " The result is row-major, in the factors' type.")]
        #[cfg(feature = "buffer")]
        pub fn $name(a: View<'_>, b: View<'_>) -> Result<Buffer> {
            Call {
                name: stringify!($name),
                form: Form::$form,
                alpha: 1.0,
                a,
                b,
                beta: 0.0,
                addend: None,
            }
            .allocate()
        }

        #[doc = concat!($what, " The result goes to `out`.")]
        pub fn $into(a: View<'_>, b: View<'_>, out: ViewMut<'_>) -> Result<()> {
            Call {
                name: stringify!($name),
                form: Form::$form,
                alpha: 1.0,
                a,
                b,
                beta: 0.0,
                addend: None,
            }
            .write(out)
        }
    };
    ($what:literal, $form:ident, $name:ident, $into:ident, $in_place:ident) => {
        #[doc = concat!($what, " The result is row-major, in the factors' type.")]
        #[cfg(feature = "buffer")]
        pub fn $name(
            beta: f32,
            c: View<'_>,
            alpha: f32,
            a: View<'_>,
            b: View<'_>,
        ) -> Result<Buffer> {
            Call { name: stringify!($name), form: Form::$form, alpha, a, b, beta, addend: Some(c) }
                .allocate()
        }

        #[doc = concat!($what, " The result goes to `out`.")]
        pub fn $into(
            beta: f32,
            c: View<'_>,
            alpha: f32,
            a: View<'_>,
            b: View<'_>,
            out: ViewMut<'_>,
        ) -> Result<()> {
            Call { name: stringify!($name), form: Form::$form, alpha, a, b, beta, addend: Some(c) }
                .write(out)
        }

        #[doc = concat!($what, " The result replaces `c`, which must have its dims.")]
        pub fn $in_place(
            beta: f32,
            c: ViewMut<'_>,
            alpha: f32,
            a: View<'_>,
            b: View<'_>,
        ) -> Result<()> {
            Call { name: stringify!($name), form: Form::$form, alpha, a, b, beta, addend: None }
                .write(c)
        }
    };
}

product!("`a b`, for matrices `[M, K]` and `[K, N]`.", Matrices, mm, mm_into);
product!("`a b`, for batches `[B, M, K]` and `[B, K, N]`.", Batch, bmm, bmm_into);
product!(
    "`beta c + alpha a b`, for matrices `[M, K]` and `[K, N]`.",
    Matrices,
    addmm,
    addmm_into,
    addmm_in_place
);
product!(
    "`beta c + alpha a b`, for batches `[B, M, K]` and `[B, K, N]`.",
    Batch,
    baddbmm,
    baddbmm_into,
    baddbmm_in_place
);
product!(
    "`beta c + alpha Σ aᵢ bᵢ`, summed over batches `[B, M, K]` and `[B, K, N]`.",
    SummedBatch,
    addbmm,
    addbmm_into,
    addbmm_in_place
);
