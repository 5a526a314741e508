//! The ways in which a GEMM tile can multiply.

use std::marker::PhantomData;

use crate::format::{Element, Slice, SliceMut, Strides};
use crate::simd::{Access, Simd, Vector};

/// How a kernel with a K group brings neighbours along K side by side.
#[derive(Clone, Copy)]
pub(crate) struct Interleave {
    /// Packs `rows` by `columns` of `from` into zero-padded panels. The rows are whole groups.
    pub pack: fn(from: Slice<'_>, Strides, rows: usize, columns: usize, to: SliceMut<'_>),
    /// Turns `rows` that were widened to f32, each `width` long, into rows of groups at the start
    /// of the same memory. The last group is filled with zeros.
    pub regroup: fn(rows: &mut [f32], width: usize),
}

/// The operand types of a GEMM kernel, and the instruction that multiplies them.
pub(crate) trait Multiply<S: Simd> {
    type A: Element;
    type B: Element;
    /// The neighbours along K that share a lane, and that one step takes.
    const K_GROUP: usize;
    /// How operands are grouped so, unless a group is one element.
    const INTERLEAVE: Option<Interleave>;

    /// Whether A is f32 and the instruction set [multiplies by lane](Simd::MULTIPLIES_BY_LANE).
    const BY_LANE: bool = false;

    /// One group of A, in every lane.
    unsafe fn broadcast(simd: S, a: *const Self::A) -> S::V;
    /// A group of B in each lane.
    unsafe fn load(simd: S, b: *const Self::B) -> S::V;
    fn multiply_add(simd: S, a: S::V, b: S::V, sum: S::V) -> S::V;
    /// The f32 values that an ungrouped `panel` would have from element `at` on, which starts a vector.
    unsafe fn load_ungrouped(simd: S, panel: *const Self::B, at: usize) -> S::V;
}

/// An FMA of f32 from A and `T` from B, which becomes f32 in the registers.
pub(crate) struct Widening<T>(PhantomData<T>);

impl<S: Simd, T: Element + Access<S>> Multiply<S> for Widening<T> {
    type A = f32;
    type B = T;
    const K_GROUP: usize = 1;
    const INTERLEAVE: Option<Interleave> = None;
    const BY_LANE: bool = S::MULTIPLIES_BY_LANE;

    #[inline(always)]
    unsafe fn broadcast(simd: S, a: *const f32) -> S::V {
        // SAFETY: the caller grants one element.
        simd.splat(unsafe { *a })
    }

    #[inline(always)]
    unsafe fn load(simd: S, b: *const T) -> S::V {
        // SAFETY: the caller grants a vector.
        unsafe { T::load(simd, b) }
    }

    #[inline(always)]
    fn multiply_add(_: S, a: S::V, b: S::V, sum: S::V) -> S::V {
        a.mul_add(b, sum)
    }

    #[inline(always)]
    unsafe fn load_ungrouped(simd: S, panel: *const T, at: usize) -> S::V {
        // SAFETY: the caller grants the panel.
        unsafe { T::load(simd, panel.add(at)) }
    }
}
