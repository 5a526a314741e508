//! Softmax and its logarithm along adjacent elements. A row is read three times, from the cache: for
//! its maximum, for the sum of its exponentials, and for the results.

use super::math::{self, LongSum};
use crate::format::{LINE, Slice, SliceMut};
use crate::simd::{Access, Backend, Simd, Stored, Vector, entry};

/// Softmax over each of `rows` rows of `len` elements. All tensors have one type.
#[derive(Clone, Copy, Debug)]
pub struct Softmax {
    /// The number of rows.
    pub rows: usize,
    /// Their length.
    pub len: usize,
    /// Whether the result is the logarithm.
    pub log: bool,
}

/// Each computes as many rows as its output has.
pub(crate) struct Kernels {
    pub forward: fn(Softmax, src: Slice<'_>, dst: SliceMut<'_>),
    pub backward: fn(Softmax, dst: Slice<'_>, diff_dst: Slice<'_>, diff_src: SliceMut<'_>),
}

impl Kernels {
    pub const fn new<S: Backend, T: Stored<S>>() -> Kernels {
        Kernels {
            forward: entry!(S, forward::<S, T>, problem, src, dst),
            backward: entry!(S, backward::<S, T>, problem, dst, diff_dst, diff_src),
        }
    }
}

/// `2 e^x`, which is zero only where `e^x` is too small for a normal number.
#[inline(always)]
fn twice_exp<S: Simd>(simd: S, x: S::V) -> S::V {
    math::scaled_exp::<S, 1>(simd, x)
}

#[inline(always)]
fn forward<S: Backend, T: Stored<S>>(
    simd: S,
    Softmax { len, log, .. }: Softmax,
    src: Slice<'_>,
    dst: SliceMut<'_>,
) {
    let lowest = simd.splat(f32::NEG_INFINITY);
    for (src, dst) in T::of(src).chunks_exact(len).zip(T::of_mut(dst).chunks_exact_mut(len)) {
        let mut maxima = lowest;
        for src in src.chunks(S::LANES) {
            maxima = maxima.at_least(T::read_or(simd, src, lowest));
        }
        let mut lanes = [f32::NEG_INFINITY; LINE];
        f32::write(simd, &mut lanes, maxima);
        let maximum = simd.splat(lanes.into_iter().fold(f32::NEG_INFINITY, f32::max));

        let mut sum = LongSum::new(simd);
        for src in src.chunks(S::LANES) {
            sum.add(twice_exp(simd, T::read_or(simd, src, lowest) - maximum));
        }
        let sum = sum.total().sum();

        let normalizer = simd.splat(if log { (0.5 * sum).ln() } else { sum.recip() });
        for (src, dst) in src.chunks(S::LANES).zip(dst.chunks_mut(S::LANES)) {
            let shifted = T::read(simd, src) - maximum;
            let result =
                if log { shifted - normalizer } else { twice_exp(simd, shifted) * normalizer };
            T::write(simd, dst, result);
        }
    }
}

#[inline(always)]
fn backward<S: Backend, T: Stored<S>>(
    simd: S,
    Softmax { len, log, .. }: Softmax,
    dst: Slice<'_>,
    diff_dst: Slice<'_>,
    diff_src: SliceMut<'_>,
) {
    for (row, diff_src) in T::of_mut(diff_src).chunks_exact_mut(len).enumerate() {
        let dst = &T::of(dst)[row * len..][..len];
        let diff_dst = &T::of(diff_dst)[row * len..][..len];
        let mut sum = LongSum::new(simd);
        for (y, dy) in dst.chunks(S::LANES).zip(diff_dst.chunks(S::LANES)) {
            let dy = T::read(simd, dy);
            sum.add(if log { dy } else { dy * T::read(simd, y) });
        }
        let sum = simd.splat(sum.total().sum() * if log { 0.5 } else { 1.0 });
        for (index, dx) in diff_src.chunks_mut(S::LANES).enumerate() {
            let y = T::read(simd, &dst[index * S::LANES..]);
            let dy = T::read(simd, &diff_dst[index * S::LANES..]);
            T::write(simd, dx, if log { dy - twice_exp(simd, y) * sum } else { y * (dy - sum) });
        }
    }
}
