//! Converters: all that microkernels know of a storage type is how to load and store it as f32.

use super::token::{Backend, Simd};
use super::vector::Vector;
use crate::format::{Element, LINE, Scalar};

/// A type that the instruction set `S` can load and store. The `unsafe` methods need what
/// [`Simd`]'s do.
pub(crate) trait Access<S: Simd>: Scalar {
    unsafe fn load(simd: S, from: *const Self) -> S::V;
    /// The other lanes are zero.
    unsafe fn load_partial(simd: S, from: *const Self, count: usize) -> S::V;
    unsafe fn store(simd: S, to: *mut Self, value: S::V);
    unsafe fn store_partial(simd: S, to: *mut Self, count: usize, value: S::V);

    /// Stores two vectors in a row, which some instruction sets round more cheaply together.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    unsafe fn store_two(simd: S, to: *mut Self, low: S::V, high: S::V) {
        // SAFETY: the caller grants room for both.
        unsafe {
            Self::store(simd, to, low);
            Self::store(simd, to.add(S::LANES), high);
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
        const LANE_NUMBERS: [f32; LINE] =
            [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
        if from.len() >= S::LANES {
            return Self::read(simd, from);
        }
        let count = simd.splat(from.len() as f32);
        <f32 as Access<S>>::read(simd, &LANE_NUMBERS).if_less(
            count,
            Self::read(simd, from),
            padding,
        )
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
