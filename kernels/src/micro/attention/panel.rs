//! Softmax on a panel of transposed scores: a line for each key, in which each of 16 queries has a lane.
//! So maxima and sums need no step across lanes.

use super::Mask;
use crate::format::LINE;
use crate::micro::math;
use crate::simd::{Access, Backend, Doubled, Simd, Vector, entry};

/// Panels have room for a multiple of this many keys, whose exponentials go side by side.
pub(crate) const KEYS_ABREAST: usize = 4;

/// A value for each query of a panel.
pub(crate) type Line = [f32; LINE];

/// What turns the products of a panel's keys and queries into scores.
pub(crate) struct Scoring<'a> {
    pub keys: usize,
    pub scale: f32,
    pub mask: Mask<'a>,
    /// The query in lane `i` sees the keys up to `i + diagonal`.
    pub diagonal: isize,
    /// What dropout multiplies each probability by. Empty without dropout.
    pub dropout: &'a [f32],
}

/// The online softmax of a panel's queries, over the keys so far.
pub(crate) struct Running<'a> {
    pub maxima: &'a mut Line,
    /// Of `e^(score - maximum)`.
    pub sums: &'a mut Line,
    /// Those powers times the values: a line for each feature.
    pub results: &'a mut [f32],
}

/// What the backward pass knows of a panel's queries.
pub(crate) struct Known<'a> {
    pub log_sum_exp: &'a Line,
    /// The dot product of each one's result and that's gradient.
    pub dots: &'a Line,
}

/// Which probabilities dropout keeps. That depends on the query's seed and the key's number alone.
pub(crate) struct Draws {
    pub seeds: [u32; LINE],
    pub first_key: usize,
    pub probability: f32,
}

pub(crate) struct Kernels {
    /// Replaces products by powers, adds those to the sums, and brings the results to the new maxima.
    pub forward: fn(&Scoring<'_>, products: &mut [f32], Running<'_>),
    /// Replaces products by probabilities, and the probabilities' `gradients` by those of the products.
    pub backward: fn(&Scoring<'_>, products: &mut [f32], gradients: &mut [f32], Known<'_>),
    /// Divides the results by the sums, and replaces the maxima by the log-sum-exps. A query that sees
    /// no key gets zeros, and minus infinity.
    pub normalize: fn(Running<'_>),
    /// The dot products of the columns of two panels.
    pub dots: fn(&[f32], &[f32]) -> Line,
    /// Makes [`Scoring::dropout`].
    pub draw: fn(&Draws, factors: &mut [f32]),
}

impl Kernels {
    pub const fn new<S: Backend>() -> Kernels {
        Kernels {
            forward: entry!(S, forward::<S>, scoring, products, running),
            backward: entry!(S, backward::<S>, scoring, products, gradients, known),
            normalize: entry!(S, normalize::<S>, running),
            dots: entry!(S, dots::<S>, left, right),
            draw: entry!(S, draw::<S>, draws, factors),
        }
    }
}

/// Four registers, which span whole keys.
type Wide<S> = Doubled<Doubled<S>>;

/// `value` for each key of a wide vector.
#[inline(always)]
fn widened<S: Backend>(simd: S, value: <S::Line as Simd>::V) -> <Wide<S> as Simd>::V {
    let mut lines = [[0.0; LINE]; KEYS_ABREAST];
    for line in &mut lines {
        f32::write(simd.line(), line, value);
    }
    f32::read(Doubled(Doubled(simd)), lines.as_flattened())
}

/// Replaces products by scores, hides the keys that only fill up the panel, and returns the maxima.
#[inline(always)]
fn score<L: Simd>(line: L, scoring: &Scoring<'_>, products: &mut [f32]) -> L::V {
    let Scoring { keys, mask, diagonal, .. } = *scoring;
    let scale = line.splat(scoring.scale);
    let hidden = line.splat(f32::NEG_INFINITY);
    let (products, filling) = products.as_chunks_mut::<LINE>().0.split_at_mut(keys);
    let seen_by_all = usize::try_from(diagonal.saturating_add(1)).unwrap_or(0).min(keys);
    let unmasked = if matches!(mask, Mask::None) { seen_by_all } else { 0 };
    let (whole, _) = products[..unmasked].as_chunks_mut::<KEYS_ABREAST>();
    let mut maxima = [hidden; KEYS_ABREAST];
    for products in whole.iter_mut() {
        for key in 0..KEYS_ABREAST {
            let scores = f32::read(line, &products[key]) * scale;
            maxima[key] = maxima[key].at_least(scores);
            f32::write(line, &mut products[key], scores);
        }
    }
    let mut maxima = maxima[0].at_least(maxima[1]).at_least(maxima[2].at_least(maxima[3]));
    for key in whole.len() * KEYS_ABREAST..keys {
        let mut scores = mask.apply(line, f32::read(line, &products[key]), scale, key * LINE);
        if key >= seen_by_all {
            scores = line.first_lanes((key as isize - diagonal) as usize, hidden, scores);
        }
        maxima = maxima.at_least(scores);
        f32::write(line, &mut products[key], scores);
    }
    for scores in filling {
        f32::write(line, scores, hidden);
    }
    maxima
}

#[inline(always)]
fn multiply<S: Simd>(simd: S, values: &mut [f32], factors: &[f32]) {
    for (values, factors) in values.chunks_exact_mut(S::LANES).zip(factors.chunks_exact(S::LANES)) {
        f32::write(simd, values, f32::read(simd, values) * f32::read(simd, factors));
    }
}

#[inline(always)]
fn scale_lines<L: Simd>(line: L, values: &mut [f32], factors: L::V) {
    for values in values.chunks_exact_mut(LINE) {
        f32::write(line, values, f32::read(line, values) * factors);
    }
}

#[inline(always)]
fn forward<S: Backend>(simd: S, scoring: &Scoring<'_>, products: &mut [f32], running: Running<'_>) {
    let line = simd.line();
    let wide = Doubled(Doubled(simd));
    let products = &mut products[..scoring.keys.next_multiple_of(KEYS_ABREAST) * LINE];
    let earlier = f32::read(line, running.maxima);
    let maxima = earlier.at_least(score(line, scoring, products));
    f32::write(line, running.maxima, maxima);
    // A query that has seen no key yet must not subtract minus infinity from itself.
    let shift = maxima.if_equal(line.splat(f32::NEG_INFINITY), line.zero(), maxima);

    let wide_shift = widened(simd, shift);
    let mut wide_sums = wide.zero();
    for scores in products.chunks_exact_mut(Wide::<S>::LANES) {
        let powers = math::rough_exp(wide, f32::read(wide, scores) - wide_shift);
        wide_sums = wide_sums + powers;
        f32::write(wide, scores, powers);
    }
    multiply(simd, products, scoring.dropout);

    let kept = math::rough_exp(line, earlier - shift);
    let mut sums = f32::read(line, running.sums) * kept;
    let mut parts = [[0.0; LINE]; KEYS_ABREAST];
    f32::write(wide, parts.as_flattened_mut(), wide_sums);
    for part in &parts {
        sums = sums + f32::read(line, part);
    }
    f32::write(line, running.sums, sums);
    scale_lines(line, running.results, kept);
}

#[inline(always)]
fn normalize<S: Backend>(simd: S, running: Running<'_>) {
    let line = simd.line();
    let sums = f32::read(line, running.sums);
    scale_lines(line, running.results, sums.if_equal(line.zero(), sums, line.splat(1.0) / sums));
    let log_sum_exp = f32::read(line, running.maxima) + math::ln(line, sums);
    f32::write(line, running.maxima, log_sum_exp);
}

#[inline(always)]
fn backward<S: Backend>(
    simd: S,
    scoring: &Scoring<'_>,
    products: &mut [f32],
    gradients: &mut [f32],
    known: Known<'_>,
) {
    let line = simd.line();
    let wide = Doubled(Doubled(simd));
    let products = &mut products[..scoring.keys.next_multiple_of(KEYS_ABREAST) * LINE];
    score(line, scoring, products);
    multiply(simd, gradients, scoring.dropout);
    let shift = f32::read(line, known.log_sum_exp);
    let shift = widened(simd, shift.if_equal(line.splat(f32::NEG_INFINITY), line.zero(), shift));
    let dots = widened(simd, f32::read(line, known.dots));
    let scale = wide.splat(scoring.scale);
    let gradients = gradients.chunks_exact_mut(Wide::<S>::LANES);
    for (scores, gradients) in products.chunks_exact_mut(Wide::<S>::LANES).zip(gradients) {
        let probabilities = math::rough_exp(wide, f32::read(wide, scores) - shift);
        f32::write(wide, scores, probabilities);
        f32::write(wide, gradients, (f32::read(wide, gradients) - dots) * scale * probabilities);
    }
    multiply(simd, products, scoring.dropout);
}

#[inline(always)]
fn dots<S: Backend>(simd: S, left: &[f32], right: &[f32]) -> Line {
    let line = simd.line();
    let mut sums = line.zero();
    for (left, right) in left.chunks_exact(LINE).zip(right.chunks_exact(LINE)) {
        sums = f32::read(line, left).mul_add(f32::read(line, right), sums);
    }
    let mut dots = [0.0; LINE];
    f32::write(line, &mut dots, sums);
    dots
}

/// MurmurHash3's finalizer.
#[inline(always)]
pub(crate) fn mix(mut bits: u32) -> u32 {
    bits = (bits ^ (bits >> 16)).wrapping_mul(0x85eb_ca6b);
    bits = (bits ^ (bits >> 13)).wrapping_mul(0xc2b2_ae35);
    bits ^ (bits >> 16)
}

/// The compiler vectorizes this.
#[inline(always)]
fn draw<S: Simd>(_: S, draws: &Draws, factors: &mut [f32]) {
    let Draws { seeds, first_key, probability } = *draws;
    let dropped = (probability * (1 << 24) as f32) as i32;
    let kept = 1.0 / (1.0 - probability);
    for (key, factors) in factors.as_chunks_mut::<LINE>().0.iter_mut().enumerate() {
        let salt = mix((first_key + key) as u32);
        for lane in 0..LINE {
            let fraction = (mix(seeds[lane] ^ salt) >> 8) as i32;
            factors[lane] = if fraction < dropped { 0.0 } else { kept };
        }
    }
}
