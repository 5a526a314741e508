//! Layer normalization of adjacent elements. A row is in cache after its first reading, so the
//! backward pass finds its statistics again instead of keeping them.

use super::affine::Affine;
use crate::format::{Slice, SliceMut};
use crate::micro::math::LongSum;
use crate::simd::{Access, Backend, Simd, Stored, Vector, entry};

/// Normalizes each of `rows` rows of `len` elements.
#[derive(Clone, Copy, Debug)]
pub struct LayerNorm {
    /// The number of rows.
    pub rows: usize,
    /// Their length.
    pub len: usize,
    /// Added to the variance.
    pub epsilon: f32,
    /// Whether the mean is subtracted. If not, this is RMS normalization.
    pub centres: bool,
}

/// Some whole rows of a backward pass.
pub(crate) struct BackwardRows<'a> {
    pub src: Slice<'a>,
    pub diff_dst: Slice<'a>,
    /// Empty if it is 1.
    pub scale: &'a [f32],
    pub diff_src: Option<SliceMut<'a>>,
    /// These two are added to. Any padding after a row gets anything.
    pub diff_scale: &'a mut [f32],
    pub diff_shift: &'a mut [f32],
}

pub(crate) struct Kernels {
    /// Computes as many rows as `dst` has.
    pub forward: fn(LayerNorm, src: Slice<'_>, Affine<'_>, dst: SliceMut<'_>),
    pub backward: fn(LayerNorm, BackwardRows<'_>),
}

impl Kernels {
    pub const fn new<S: Backend, T: Stored<S>>() -> Kernels {
        Kernels {
            forward: entry!(S, forward::<S, T>, problem, src, affine, dst),
            backward: entry!(S, backward::<S, T>, problem, rows),
        }
    }
}

/// `values` from `at` on, or `absent` if there are none.
#[inline(always)]
fn optional<S: Simd>(simd: S, values: &[f32], at: usize, absent: f32) -> S::V {
    if values.is_empty() { simd.splat(absent) } else { f32::read(simd, &values[at..]) }
}

#[derive(Clone, Copy)]
struct RowStatistics {
    mean: f32,
    inverse_deviation: f32,
}

/// Both passes call this one copy.
#[inline(always)]
fn statistics<S: Simd, T: Access<S>>(
    simd: S,
    row: &[T],
    epsilon: f32,
    centres: bool,
) -> RowStatistics {
    simd.enter(
        #[inline(always)]
        move || {
            let share = 1.0 / row.len() as f32;
            let mut sum = LongSum::new(simd);
            for x in row[..if centres { row.len() } else { 0 }].chunks(S::LANES) {
                sum.add(T::read(simd, x));
            }
            let mean = sum.total().sum() * share;
            let mut rest = LongSum::new(simd);
            let mut squares = LongSum::new(simd);
            for x in row.chunks(S::LANES) {
                let centred = T::read_or(simd, x, simd.splat(mean)) - simd.splat(mean);
                rest.add(centred);
                squares.add(centred * centred);
            }
            // What rounding took from the mean is put back, or it is all that a constant row shows.
            let error = if centres { rest.total().sum() * share } else { 0.0 };
            // The cap keeps an infinite sum of squares from becoming NaN.
            let variance = squares.total().sum() * share - (error * error).min(f32::MAX);
            let variance = if variance < 0.0 { 0.0 } else { variance };
            let inverse_deviation = (variance + epsilon).sqrt().recip();
            RowStatistics { mean: mean + error, inverse_deviation }
        },
    )
}

#[inline(always)]
fn forward<S: Backend, T: Stored<S>>(
    simd: S,
    LayerNorm { len, epsilon, centres, .. }: LayerNorm,
    src: Slice<'_>,
    affine: Affine<'_>,
    dst: SliceMut<'_>,
) {
    for (row, dst) in T::of_mut(dst).chunks_exact_mut(len).enumerate() {
        let src = &T::of(src)[row * len..][..len];
        let statistics = statistics(simd, src, epsilon, centres);
        let mean = simd.splat(statistics.mean);
        let inverse = simd.splat(statistics.inverse_deviation);
        let mut at = 0;
        while at < len {
            let normal = (T::read(simd, &src[at..]) - mean) * inverse;
            let scale = optional(simd, affine.scale, at, 1.0);
            let shift = optional(simd, affine.shift, at, 0.0);
            T::write(simd, &mut dst[at..], normal.mul_add(scale, shift));
            at += S::LANES;
        }
    }
}

#[inline(always)]
fn backward<S: Backend, T: Stored<S>>(
    simd: S,
    LayerNorm { len, epsilon, centres, .. }: LayerNorm,
    rows: BackwardRows<'_>,
) {
    let scale = rows.scale;
    let (diff_scale, diff_shift) = (rows.diff_scale, rows.diff_shift);
    let mut outputs = rows.diff_src.map(T::of_mut).unwrap_or_default().chunks_exact_mut(len);
    for (row, src) in T::of(rows.src).chunks_exact(len).enumerate() {
        let diff_dst = &T::of(rows.diff_dst)[row * len..][..len];
        let statistics = statistics(simd, src, epsilon, centres);
        let mean = simd.splat(statistics.mean);
        let inverse = simd.splat(statistics.inverse_deviation);
        let mut sum = LongSum::new(simd);
        let mut products = LongSum::new(simd);
        let mut at = 0;
        while at < len {
            let normal = (T::read_or(simd, &src[at..], mean) - mean) * inverse;
            let dy = T::read(simd, &diff_dst[at..]);
            let diff_normal = dy * optional(simd, scale, at, 1.0);
            sum.add(diff_normal);
            products.add(diff_normal * normal);
            let diff_scale = &mut diff_scale[at..];
            let diff_shift = &mut diff_shift[at..];
            f32::write(simd, diff_scale, dy.mul_add(normal, f32::read(simd, diff_scale)));
            f32::write(simd, diff_shift, dy + f32::read(simd, diff_shift));
            at += S::LANES;
        }
        let Some(diff_src) = outputs.next() else { continue };
        let offset = simd.splat(if centres { -sum.total().sum() / len as f32 } else { 0.0 });
        let slope = simd.splat(-products.total().sum() / len as f32);
        let mut at = 0;
        while at < len {
            let normal = (T::read(simd, &src[at..]) - mean) * inverse;
            let dy = T::read(simd, &diff_dst[at..]);
            let sum = dy.mul_add(optional(simd, scale, at, 1.0), normal.mul_add(slope, offset));
            T::write(simd, &mut diff_src[at..], sum * inverse);
            at += S::LANES;
        }
    }
}
