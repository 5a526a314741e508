//! Depthwise microkernels whose vectors run along the pixels of a row and their few channels together.
//!
//! A *period* is the least number of elements that is whole pixels and whole vectors. Vectors that are a
//! period apart have the same channel in each lane, so they share their weights.

use crate::ranges::reach;
use crate::simd::{Access, Simd, Vector, entry};

/// The inputs of a run of outputs: a term of output `i` reads `patch[offset + i]`.
#[derive(Clone, Copy)]
pub(crate) struct FlatTerms<'a> {
    pub patch: &'a [f32],
    pub offsets: &'a [usize],
    pub period: usize,
}

impl FlatTerms<'_> {
    /// Panics unless every term has `len` inputs, and a period is whole vectors.
    #[inline(always)]
    fn check(&self, len: usize, lanes: usize) {
        assert!(self.period > 0 && self.period.is_multiple_of(lanes));
        assert!(self.offsets.iter().all(|offset| offset.saturating_add(len) <= self.patch.len()));
    }
}

/// Rows of the outputs' gradients, end to end.
#[derive(Clone, Copy)]
pub(crate) struct FlatGradients<'a> {
    pub data: &'a [f32],
    pub row_len: usize,
    /// The distance between the rows' inputs.
    pub patch_pitch: usize,
}

pub(crate) struct FlatKernels {
    pub lanes: usize,
    /// Sets `sums`, which is whole periods. `factors` has a period for each term, and then one of bias.
    pub correlate: fn(FlatTerms<'_>, factors: &[f32], sums: &mut [f32]),
    /// Adds each term's inputs times the gradients to its period of `sums`.
    pub add_gradients: fn(FlatTerms<'_>, FlatGradients<'_>, sums: &mut [f32]),
}

impl FlatKernels {
    pub const fn new<S: Simd>() -> FlatKernels {
        FlatKernels {
            lanes: S::LANES,
            correlate: entry!(S, correlate::<S>, terms, factors, sums),
            add_gradients: entry!(S, add_gradients::<S>, terms, gradients, sums),
        }
    }
}

#[inline(always)]
fn correlate<S: Simd>(simd: S, terms: FlatTerms<'_>, factors: &[f32], sums: &mut [f32]) {
    terms.check(sums.len(), S::LANES);
    let factors = &factors[..(terms.offsets.len() + 1).saturating_mul(terms.period)];
    let mut done = 0;
    // SAFETY: the terms were checked for all the sums, and the factors were cut to the terms.
    unsafe {
        correlate_tiles::<S, 8>(simd, terms, factors, sums, &mut done);
        correlate_tiles::<S, 3>(simd, terms, factors, sums, &mut done);
        correlate_tiles::<S, 1>(simd, terms, factors, sums, &mut done);
    }
}

/// Goes on from `done` for as long as there are `PERIODS` left.
#[inline(always)]
unsafe fn correlate_tiles<S: Simd, const PERIODS: usize>(
    simd: S,
    FlatTerms { patch, offsets, period }: FlatTerms<'_>,
    factors: &[f32],
    sums: &mut [f32],
    done: &mut usize,
) {
    while (sums.len() - *done) / PERIODS >= period {
        for vector in 0..period / S::LANES {
            let first = *done + vector * S::LANES;
            // SAFETY: these periods are among the sums, for which the caller has checked the rest.
            unsafe {
                let factors = factors.as_ptr().add(vector * S::LANES);
                let mut tile = [simd.load_f32(factors.add(offsets.len() * period)); PERIODS];
                for (term, offset) in offsets.iter().enumerate() {
                    let factor = simd.load_f32(factors.add(term * period));
                    let inputs = patch.as_ptr().add(first + offset);
                    for i in 0..PERIODS {
                        tile[i] = simd.load_f32(inputs.add(i * period)).mul_add(factor, tile[i]);
                    }
                }
                for i in 0..PERIODS {
                    simd.store_f32(sums.as_mut_ptr().add(first + i * period), tile[i]);
                }
            }
        }
        *done += PERIODS * period;
    }
}

#[inline(always)]
fn add_gradients<S: Simd>(
    simd: S,
    terms: FlatTerms<'_>,
    gradients: FlatGradients<'_>,
    sums: &mut [f32],
) {
    let rows = gradients.data.len() / gradients.row_len;
    terms.check(reach(rows, gradients.patch_pitch, gradients.row_len), S::LANES);
    let mut done = 0;
    // SAFETY: the terms were checked for all the rows.
    unsafe {
        gradient_tiles::<S, 9>(simd, terms, gradients, sums, &mut done);
        gradient_tiles::<S, 3>(simd, terms, gradients, sums, &mut done);
        gradient_tiles::<S, 1>(simd, terms, gradients, sums, &mut done);
    }
}

/// Goes on from term `done` for as long as there are `TERMS` left.
#[inline(always)]
unsafe fn gradient_tiles<S: Simd, const TERMS: usize>(
    simd: S,
    FlatTerms { patch, offsets, period }: FlatTerms<'_>,
    FlatGradients { data, row_len, patch_pitch }: FlatGradients<'_>,
    sums: &mut [f32],
    done: &mut usize,
) {
    while let Some(offsets) = offsets[*done..].first_chunk::<TERMS>() {
        let inputs = offsets.map(|offset| patch.as_ptr().wrapping_add(offset));
        for vector in 0..period / S::LANES {
            let mut tile = [simd.zero(); TERMS];
            for (row, gradients) in data.chunks_exact(row_len).enumerate() {
                let mut at = vector * S::LANES;
                // SAFETY: each term has an input for each gradient. None is read beyond the row, where
                // it would be no part of any window.
                unsafe {
                    while at + S::LANES <= row_len {
                        let gradient = simd.load_f32(gradients.as_ptr().add(at));
                        for i in 0..TERMS {
                            let input = simd.load_f32(inputs[i].add(row * patch_pitch + at));
                            tile[i] = input.mul_add(gradient, tile[i]);
                        }
                        at += period;
                    }
                    if at < row_len {
                        let gradient = f32::read(simd, &gradients[at..]);
                        for i in 0..TERMS {
                            let input = simd.load_f32_partial(
                                inputs[i].add(row * patch_pitch + at),
                                row_len - at,
                            );
                            tile[i] = input.mul_add(gradient, tile[i]);
                        }
                    }
                }
            }
            for i in 0..TERMS {
                let sums = &mut sums[(*done + i) * period + vector * S::LANES..][..S::LANES];
                f32::write(simd, sums, f32::read(simd, sums) + tile[i]);
            }
        }
        *done += TERMS;
    }
}
