//! Matrix products in one call, with no plan to keep.
//!
//! They follow PyTorch's functions of the same names, in up to three forms: allocating, `_into` a
//! given output, and `_in_place`. The addend `c` broadcasts to the product, except in place, where
//! it is the output. With `beta == 0` it is not read, and with `alpha == 0` neither are the factors,
//! so NaN in them does no harm. The factors have one type; the addend and the output may have another.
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

use super::unplanned::{BlasProduct, Form};
use crate::Result;
#[cfg(feature = "buffer")]
use crate::memory::Buffer;
use crate::memory::{Element, MemoryDesc, View, ViewMut};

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
    let (a, a_strides) = a;
    let (b, b_strides) = b;
    let (c, c_strides) = c;
    let a_desc = MemoryDesc::strided([m, k], I::DTYPE, a_strides, 0).map_err(about("a"))?;
    let b_desc = MemoryDesc::strided([k, n], I::DTYPE, b_strides, 0).map_err(about("b"))?;
    let c_desc = MemoryDesc::strided([m, n], O::DTYPE, c_strides, 0).map_err(about("c"))?;
    let a = View::new(&a_desc, a).map_err(about("a"))?;
    let b = View::new(&b_desc, b).map_err(about("b"))?;
    let c = ViewMut::new(&c_desc, c).map_err(about("c"))?;
    BlasProduct { name: "gemm", form: Form::Single, alpha, a, b, beta, addend: None }.write(c)
}

/// One form of product in its variants: allocating, into an output, and, with an addend, in place.
macro_rules! product {
    ($what:literal, $form:ident, $name:ident, $into:ident) => {
        #[doc = concat!($what, " The result is row-major, in the factors' type.")]
        #[cfg(feature = "buffer")]
        pub fn $name(a: View<'_>, b: View<'_>) -> Result<Buffer> {
            BlasProduct {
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
            BlasProduct {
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
            BlasProduct {
                name: stringify!($name),
                form: Form::$form,
                alpha,
                a,
                b,
                beta,
                addend: Some(c),
            }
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
            BlasProduct {
                name: stringify!($name),
                form: Form::$form,
                alpha,
                a,
                b,
                beta,
                addend: Some(c),
            }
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
            BlasProduct {
                name: stringify!($name),
                form: Form::$form,
                alpha,
                a,
                b,
                beta,
                addend: None,
            }
            .write(c)
        }
    };
}

product!("`a b`, for matrices `[M, K]` and `[K, N]`.", Single, mm, mm_into);
product!("`a b`, for batches `[B, M, K]` and `[B, K, N]`.", Batch, bmm, bmm_into);
product!(
    "`beta c + alpha a b`, for matrices `[M, K]` and `[K, N]`.",
    Single,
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
