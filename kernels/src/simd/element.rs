//! The storage types, so that one kernel body reads and writes both.

use super::Simd;
use crate::{Kind, Slice, SliceMut, bf16};

/// f32, or bf16 as `u16` bits. The `unsafe` methods need what [`Simd`]'s do.
pub(crate) trait Element: Copy + Send + Sync {
    const KIND: Kind;

    /// The elements of `slice`. Panics if they are of another type.
    fn of(slice: Slice<'_>) -> &[Self];
    /// Like [`of`](Self::of), to write.
    fn of_mut(slice: SliceMut<'_>) -> &mut [Self];
    fn to_f32(self) -> f32;
    fn from_f32(value: f32) -> Self;
    unsafe fn load<S: Simd>(simd: S, from: *const Self) -> S::V;
    unsafe fn load_partial<S: Simd>(simd: S, from: *const Self, count: usize) -> S::V;
    unsafe fn store<S: Simd>(simd: S, to: *mut Self, value: S::V);
    unsafe fn store_partial<S: Simd>(simd: S, to: *mut Self, count: usize, value: S::V);

    /// Loads `count` lanes, or all if that is fewer.
    #[inline(always)]
    unsafe fn load_up_to<S: Simd>(simd: S, from: *const Self, count: usize) -> S::V {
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
    unsafe fn store_up_to<S: Simd>(simd: S, to: *mut Self, count: usize, value: S::V) {
        // SAFETY: neither branch touches more than `count` elements.
        unsafe {
            match count >= S::LANES {
                true => Self::store(simd, to, value),
                false => Self::store_partial(simd, to, count, value),
            }
        }
    }
}

macro_rules! element {
    ($type:ty, $kind:ident, $widen:expr, $round:expr,
     $load:ident, $load_partial:ident, $store:ident, $store_partial:ident) => {
        impl Element for $type {
            const KIND: Kind = Kind::$kind;

            #[inline(always)]
            fn of(slice: Slice<'_>) -> &[Self] {
                let Slice::$kind(data) = slice else { panic!("operands differ in type") };
                data
            }

            #[inline(always)]
            fn of_mut(slice: SliceMut<'_>) -> &mut [Self] {
                let SliceMut::$kind(data) = slice else { panic!("operands differ in type") };
                data
            }

            #[inline(always)]
            fn to_f32(self) -> f32 {
                $widen(self)
            }

            #[inline(always)]
            fn from_f32(value: f32) -> Self {
                $round(value)
            }

            #[inline(always)]
            unsafe fn load<S: Simd>(simd: S, from: *const Self) -> S::V {
                // SAFETY: the same contract.
                unsafe { simd.$load(from) }
            }

            #[inline(always)]
            unsafe fn load_partial<S: Simd>(simd: S, from: *const Self, count: usize) -> S::V {
                // SAFETY: the same contract.
                unsafe { simd.$load_partial(from, count) }
            }

            #[inline(always)]
            unsafe fn store<S: Simd>(simd: S, to: *mut Self, value: S::V) {
                // SAFETY: the same contract.
                unsafe { simd.$store(to, value) }
            }

            #[inline(always)]
            unsafe fn store_partial<S: Simd>(simd: S, to: *mut Self, count: usize, value: S::V) {
                // SAFETY: the same contract.
                unsafe { simd.$store_partial(to, count, value) }
            }
        }
    };
}

element! {
    f32, F32, std::convert::identity, std::convert::identity,
    load_f32, load_f32_partial, store_f32, store_f32_partial
}
element! {
    u16, Bf16, bf16::widen, bf16::round,
    load_bf16, load_bf16_partial, store_bf16, store_bf16_partial
}
