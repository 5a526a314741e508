//! One query against a run of keys, which are read where they lie. Vectors run along the features.

use super::Mask;
use crate::cpu::hints::prefetch;
use crate::cpu::tuning::ATTENTION_PREFETCH_KEYS;
use crate::format::Slice;
use crate::micro::math;
use crate::ranges::reach;
use crate::simd::{Access, Backend, Simd, Stored, Vector, entry};

/// Rows of the kernel's type, whose features are adjacent.
#[derive(Clone, Copy)]
pub(crate) struct Rows<'a> {
    pub data: Slice<'a>,
    pub pitch: usize,
}

pub(crate) struct QueryRow<'a> {
    pub query: &'a [f32],
    pub keys: Rows<'a>,
    pub values: Rows<'a>,
    pub scale: f32,
    pub mask: Mask<'a>,
    /// Room for a score for each key. There is at least one.
    pub scores: &'a mut [f32],
    /// Gets the sum of the values, each times `e^(score - maximum)`.
    pub result: &'a mut [f32],
}

/// What it takes to join the results of several runs.
#[derive(Clone, Copy)]
pub(crate) struct Weight {
    pub maximum: f32,
    /// Of `e^(score - maximum)`.
    pub sum: f32,
}

pub(crate) type AttendFn = fn(QueryRow<'_>) -> Weight;

pub(crate) const fn kernel<S: Backend, T: Stored<S>>() -> AttendFn {
    entry!(S, attend::<S, T>, row)
}

/// The vectors of a row that are worked on side by side.
const ABREAST: usize = 4;

#[inline(always)]
fn attend<S: Backend, T: Stored<S>>(simd: S, row: QueryRow<'_>) -> Weight {
    let QueryRow { query, keys, values, scale, mask, scores, result } = row;
    let all_keys = T::of(keys.data)[..reach(scores.len(), keys.pitch, query.len())].as_ptr();
    let all_values = T::of(values.data)[..reach(scores.len(), values.pitch, result.len())].as_ptr();

    let whole = scores.len() / ABREAST * ABREAST;
    let (groups, rest) = scores.as_chunks_mut::<ABREAST>();
    // SAFETY: the keys were cut to a row for each score.
    unsafe {
        for (group, scores) in groups.iter_mut().enumerate() {
            *scores = dots(simd, query, all_keys.add(group * ABREAST * keys.pitch), keys.pitch);
        }
        for (key, score) in rest.iter_mut().enumerate() {
            [*score] = dots(simd, query, all_keys.add((whole + key) * keys.pitch), keys.pitch);
        }
    }
    let weight = exponentiate(simd, scores, scale, mask);

    let mut feature = 0;
    // SAFETY: the values were cut to a row for each score, as long as the result.
    unsafe {
        while feature + ABREAST * S::LANES <= result.len() {
            let to = &mut result[feature..][..ABREAST * S::LANES];
            weigh::<S, T, ABREAST>(simd, scores, all_values.add(feature), values.pitch, to);
            feature += ABREAST * S::LANES;
        }
        if feature + 2 * S::LANES <= result.len() {
            let to = &mut result[feature..][..2 * S::LANES];
            weigh::<S, T, 2>(simd, scores, all_values.add(feature), values.pitch, to);
            feature += 2 * S::LANES;
        }
        for to in result[feature..].chunks_mut(S::LANES) {
            weigh::<S, T, 1>(simd, scores, all_values.add(feature), values.pitch, to);
            feature += S::LANES;
        }
    }
    weight
}

/// The products of `query` with `N` rows of its length, which must be readable.
#[inline(always)]
unsafe fn dots<S: Simd, T: Access<S>, const N: usize>(
    simd: S,
    query: &[f32],
    keys: *const T,
    pitch: usize,
) -> [f32; N] {
    let mut sums = [simd.zero(); N];
    for (vector, part) in query.chunks(S::LANES).enumerate() {
        let factors = f32::read(simd, part);
        for i in 0..N {
            let from = keys.wrapping_add(i * pitch + vector * S::LANES);
            prefetch(from.wrapping_add(pitch.wrapping_mul(ATTENTION_PREFETCH_KEYS)));
            // SAFETY: the caller's promise.
            sums[i] = unsafe { T::load_up_to(simd, from, part.len()) }.mul_add(factors, sums[i]);
        }
    }
    let mut dots = [0.0; N];
    for i in 0..N {
        dots[i] = sums[i].sum();
    }
    dots
}

/// Replaces products by `e^(score - maximum)`.
#[inline(always)]
fn exponentiate<S: Simd>(simd: S, scores: &mut [f32], scale: f32, mask: Mask<'_>) -> Weight {
    let hidden = simd.splat(f32::NEG_INFINITY);
    let mut maxima = hidden;
    for (vector, scores) in scores.chunks_mut(S::LANES).enumerate() {
        let masked =
            mask.apply(simd, f32::read(simd, scores), simd.splat(scale), vector * S::LANES);
        maxima = maxima.at_least(simd.first_lanes(scores.len(), masked, hidden));
        f32::write(simd, scores, masked);
    }
    let maximum = math::largest_lane(simd, maxima);
    let shift = simd.splat(if maximum == f32::NEG_INFINITY { 0.0 } else { maximum });
    let mut sums = simd.zero();
    for scores in scores.chunks_mut(S::LANES) {
        let powers = math::scaled_exp::<S, 0>(simd, f32::read_or(simd, scores, hidden) - shift);
        sums = sums + powers;
        f32::write(simd, scores, powers);
    }
    Weight { maximum, sum: sums.sum() }
}

/// Stores in `to`, which has `N` vectors, the sum of a row of `values` for each of `weights`, times that.
/// The rows must be readable.
#[inline(always)]
unsafe fn weigh<S: Simd, T: Access<S>, const N: usize>(
    simd: S,
    weights: &[f32],
    values: *const T,
    pitch: usize,
    to: &mut [f32],
) {
    let mut sums = [simd.zero(); N];
    for (key, &weight) in weights.iter().enumerate() {
        for i in 0..N {
            let from = values.wrapping_add(key * pitch + i * S::LANES);
            prefetch(from.wrapping_add(pitch.wrapping_mul(ATTENTION_PREFETCH_KEYS)));
            // SAFETY: the caller's promise.
            let value = unsafe { T::load_up_to(simd, from, to.len() - i * S::LANES) };
            sums[i] = value.mul_add(simd.splat(weight), sums[i]);
        }
    }
    for i in 0..N {
        f32::write(simd, &mut to[i * S::LANES..], sums[i]);
    }
}
