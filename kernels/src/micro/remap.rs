//! Rows whose elements are short weighted sums of another row's.

use std::ops::Range;

use crate::cpu::hints::prefetch;
use crate::cpu::tuning::REMAP_PREFETCH_ELEMENTS;
use crate::format::{LINE, Slice};
use crate::ranges::overlap;
use crate::simd::{Access, Backend, Stored, Vector, entry};

/// One term of a weighted sum.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tap {
    /// The index of the input.
    pub source: usize,
    /// What it is multiplied by.
    pub weight: f32,
}

impl Tap {
    /// A copy of the first input.
    pub(crate) const FIRST: Tap = Tap { source: 0, weight: 1.0 };
}

/// Adjacent outputs, of which each has the taps of the one before, moved on by one input.
#[derive(Clone, Debug)]
pub(crate) struct Span {
    pub outputs: Range<usize>,
    /// Those of the first output, within a list of all.
    pub taps: Range<usize>,
}

/// Spans whose inputs and outputs are each `inner` adjacent elements. One with no taps gets `fill`.
pub(crate) struct Spans<'a> {
    pub list: &'a [Span],
    pub taps: &'a [Tap],
    pub inner: usize,
    /// The inputs of each matrix of the source.
    pub inputs: usize,
    /// The outputs that each matrix of the destination has. Every span has some of them.
    pub outputs: Range<usize>,
    /// A factor of all weights.
    pub scale: f32,
    pub fill: f32,
    /// Whether the sums are added to what the outputs hold.
    pub accumulates: bool,
}

pub(crate) type SumSpansFn = fn(&Spans<'_>, from: Slice<'_>, to: &mut [f32]);

pub(super) const fn spans_kernel<S: Backend, T: Stored<S>>() -> SumSpansFn {
    entry!(S, sum_spans::<S, T>, spans, from, to)
}

/// The matrices that take each span in turn. Few, so that their rows are still in cache for the next span.
const MATRIX_GROUP: usize = 8;

/// The vectors that are summed side by side.
const ABREAST: usize = 4;

#[inline(always)]
fn sum_spans<S: Backend, T: Stored<S>>(
    simd: S,
    spans: &Spans<'_>,
    from: Slice<'_>,
    to: &mut [f32],
) {
    let Spans { inner, ref outputs, .. } = *spans;
    let from = T::of(from);
    let [from_len, to_len] = [spans.inputs * inner, outputs.len() * inner];
    // A few matrices share the set-up of each span.
    for (group, to) in to.chunks_mut(MATRIX_GROUP * to_len).enumerate() {
        let from = &from[group * MATRIX_GROUP * from_len..];
        for span in spans.list {
            let own = overlap(&span.outputs, outputs.clone());
            let (start, len) = ((own.start - outputs.start) * inner, own.len() * inner);
            let first = (own.start - span.outputs.start) * inner;
            let taps = &spans.taps[span.taps.clone()];
            let is_copy =
                matches!(taps, [tap] if tap.weight * spans.scale == 1.0) && !spans.accumulates;
            let mut matrix = 0;
            while matrix * to_len < to.len() {
                let (from, to) =
                    (&from[matrix * from_len..], &mut to[matrix * to_len + start..][..len]);
                match is_copy {
                    true => copy(simd, &from[taps[0].source * inner + first..][..len], to),
                    false => sum_span(simd, spans, taps, from, first, to),
                }
                matrix += 1;
            }
        }
    }
}

#[inline(always)]
fn prefetch_ahead<T>(here: &[T]) {
    prefetch(here.as_ptr().wrapping_add(REMAP_PREFETCH_ELEMENTS));
}

#[inline(always)]
fn copy<S: Backend, T: Stored<S>>(simd: S, from: &[T], to: &mut [f32]) {
    if let ([from], [to]) = (from, &mut *to) {
        return *to = from.to_f32();
    }
    for (from, to) in from.chunks_exact(S::LANES).zip(to.chunks_exact_mut(S::LANES)) {
        prefetch_ahead(from);
        prefetch_ahead(to);
        f32::write(simd, to, T::read(simd, from));
    }
    // The last vector overlaps the one before, if there is one.
    let last = to.len().saturating_sub(S::LANES);
    f32::write(simd, &mut to[last..], T::read(simd, &from[last..]));
}

/// Computes a span's elements from the one at `at` on.
#[inline(always)]
fn sum_span<S: Backend, T: Stored<S>>(
    simd: S,
    &Spans { inner, scale, fill, accumulates, .. }: &Spans<'_>,
    taps: &[Tap],
    from: &[T],
    mut at: usize,
    to: &mut [f32],
) {
    // Adding -0 changes nothing, so a lone tap of weight 1 is an exact copy.
    let start = simd.splat(if taps.is_empty() { fill } else { -0.0 });
    let mut groups = to.chunks_exact_mut(ABREAST * S::LANES);
    for to in &mut groups {
        let mut sums = [start; ABREAST];
        if accumulates {
            for i in 0..ABREAST {
                sums[i] = f32::read(simd, &to[i * S::LANES..]);
            }
        }
        for tap in taps {
            let from = &from[tap.source * inner + at..][..ABREAST * S::LANES];
            let weight = simd.splat(tap.weight * scale);
            for i in 0..ABREAST {
                sums[i] = T::read(simd, &from[i * S::LANES..]).mul_add(weight, sums[i]);
            }
        }
        for i in 0..ABREAST {
            prefetch_ahead(&to[i * S::LANES..]);
            f32::write(simd, &mut to[i * S::LANES..], sums[i]);
        }
        at += to.len();
    }
    for to in groups.into_remainder().chunks_mut(S::LANES) {
        let mut sum = if accumulates { f32::read(simd, to) } else { start };
        for tap in taps {
            let value = T::read(simd, &from[tap.source * inner + at..]);
            sum = value.mul_add(simd.splat(tap.weight * scale), sum);
        }
        f32::write(simd, to, sum);
        at += S::LANES;
    }
}

/// What a vector of outputs takes from one vector of inputs. A lane whose weight
/// is zero takes nothing.
#[derive(Clone, Debug)]
#[repr(C, align(64))]
pub(crate) struct Term {
    pub lanes: [u32; LINE],
    pub weights: [f32; LINE],
}

/// The sums of a row, a vector at a time. It is made for one width of vectors.
#[derive(Clone, Debug, Default)]
pub(crate) struct Terms {
    /// The elements of a row, in the source and in the destination.
    pub lens: [usize; 2],
    /// For each vector of outputs: what its lanes start from, and which terms it has.
    pub vectors: Vec<([f32; LINE], Range<usize>)>,
    pub terms: Vec<Term>,
    /// Where each term's inputs start.
    pub firsts: Vec<usize>,
}

/// Computes all the rows that `to` has.
pub(crate) type SumTermsFn = fn(&Terms, from: &[f32], to: &mut [f32]);

pub(super) const fn terms_kernel<S: Backend>() -> SumTermsFn {
    entry!(S, sum_terms::<S>, terms, from, to)
}

#[inline(always)]
fn sum_terms<S: Backend>(simd: S, all: &Terms, from: &[f32], to: &mut [f32]) {
    let [input, output] = all.lens;
    let rows = to.len() / output;
    let abreast = rows / ABREAST * ABREAST;
    for row in (0..abreast).step_by(ABREAST) {
        sum_rows::<S, ABREAST>(simd, all, &from[row * input..], &mut to[row * output..]);
    }
    for row in abreast..rows {
        sum_rows::<S, 1>(simd, all, &from[row * input..], &mut to[row * output..]);
    }
}

/// A row's last vector spills into later rows, so it goes first, and they put that right.
#[inline(always)]
fn sum_rows<S: Backend, const ROWS: usize>(simd: S, all: &Terms, from: &[f32], to: &mut [f32]) {
    let [input, output] = all.lens;
    let count = all.vectors.len();
    for turn in 0..count {
        let vector = if turn == 0 { count - 1 } else { turn - 1 };
        let (start, terms) = &all.vectors[vector];
        let mut sums = [f32::read(simd, start); ROWS];
        for (term, &first) in all.terms[terms.clone()].iter().zip(&all.firsts[terms.clone()]) {
            let weights = f32::read(simd, &term.weights);
            for row in 0..ROWS {
                let from = &from[row * input + first..];
                prefetch_ahead(from);
                let values = simd.permute(f32::read(simd, from), &term.lanes);
                sums[row] =
                    weights.if_equal(simd.zero(), sums[row], values.mul_add(weights, sums[row]));
            }
        }
        for row in 0..ROWS {
            let to = &mut to[row * output + vector * S::LANES..];
            prefetch_ahead(to);
            f32::write(simd, to, sums[row]);
        }
    }
}
