//! Converters: all that microkernels know of a storage type is how to load and store it as f32.

use super::token::{Backend, Simd};
use crate::format::{Element, Scalar};

/// A type that the instruction set `S` can load and store. The `unsafe` methods need what
/// [`Simd`]'s do.
pub(crate) trait Access<S: Simd>: Scalar {
    unsafe fn load(simd: S, from: *const Self) -> S::V;
    /// The other lanes are zero.
    unsafe fn load_partial(simd: S, from: *const Self, count: usize) -> S::V;
    unsafe fn store(simd: S, to: *mut Self, value: S::V);
    unsafe fn store_partial(simd: S, to: *mut Self, count: usize, value: S::V);

    /// Stores two vectors in a row, which some instruction sets round more cheaply together.
    #[inline(always)]
    unsafe fn store_two(simd: S, to: *mut Self, low: S::V, high: S::V) {
        // SAFETY: the caller grants room for both.
        unsafe {
            Self::store(simd, to, low);
            Self::store(simd, to.add(S::LANES), high);
        }
    }

    /// Likewise four, which as bytes fill a register.
    #[inline(always)]
    unsafe fn store_four(simd: S, to: *mut Self, [a, b, c, d]: [S::V; 4]) {
        // SAFETY: the caller grants room for all.
        unsafe {
            Self::store_two(simd, to, a, b);
            Self::store_two(simd, to.add(2 * S::LANES), c, d);
        }
    }

    /// Loads `count` lanes, or all if that is fewer.
    #[inline(always)]
    unsafe fn load_up_to(simd: S, from: *const Self, count: usize) -> S::V {
        // SAFETY: neither branch touches more than `count` elements.
        unsafe {
            match count >= S::LANES {
                true => Self::load(simd, from),
                false => Self::load_partial(simd, from, count),
            }
        }
    }

    /// Stores `count` lanes, or all if that is fewer.
    #[inline(always)]
    unsafe fn store_up_to(simd: S, to: *mut Self, count: usize, value: S::V) {
        // SAFETY: neither branch touches more than `count` elements.
        unsafe {
            match count >= S::LANES {
                true => Self::store(simd, to, value),
                false => Self::store_partial(simd, to, count, value),
            }
        }
    }

    /// The first lanes from the start of `from`, and zeros past its end.
    #[inline(always)]
    fn read(simd: S, from: &[Self]) -> S::V {
        // SAFETY: no more lanes are read than the slice has.
        unsafe { Self::load_up_to(simd, from.as_ptr(), from.len()) }
    }

    /// Like [`read`](Self::read), with `padding` past the end.
    #[inline(always)]
    fn read_or(simd: S, from: &[Self], padding: S::V) -> S::V {
        simd.first_lanes(from.len(), Self::read(simd, from), padding)
    }

    /// Writes as many lanes as fit at the start of `to`.
    #[inline(always)]
    fn write(simd: S, to: &mut [Self], value: S::V) {
        // SAFETY: no more lanes are written than the slice has.
        unsafe { Self::store_up_to(simd, to.as_mut_ptr(), to.len(), value) }
    }
}

impl<S: Simd> Access<S> for f32 {
    #[inline(always)]
    unsafe fn load(simd: S, from: *const f32) -> S::V {
        // SAFETY: the same contract.
        unsafe { simd.load_f32(from) }
    }

    #[inline(always)]
    unsafe fn load_partial(simd: S, from: *const f32, count: usize) -> S::V {
        // SAFETY: the same contract.
        unsafe { simd.load_f32_partial(from, count) }
    }

    #[inline(always)]
    unsafe fn store(simd: S, to: *mut f32, value: S::V) {
        // SAFETY: the same contract.
        unsafe { simd.store_f32(to, value) }
    }

    #[inline(always)]
    unsafe fn store_partial(simd: S, to: *mut f32, count: usize, value: S::V) {
        // SAFETY: the same contract.
        unsafe { simd.store_f32_partial(to, count, value) }
    }
}

/// A type that `S` can load and store by the register and by the line.
pub(crate) trait Movable<S: Backend>: Access<S> + Access<S::Line> {}

impl<S: Backend, T: Access<S> + Access<S::Line>> Movable<S> for T {}

/// A data type for which `S` has converters.
pub(crate) trait Stored<S: Backend>: Movable<S> + Element {}

impl<S: Backend, T: Movable<S> + Element> Stored<S> for T {}
