//! Takes filters to one row of points.

use std::ops::Range;

use super::points::{Evaluate, Transform};
use super::scheme::{PerScheme, per_scheme};
use crate::format::{Element, LINE, Slice};
use crate::micro::multiply::Multiply;
use crate::ranges::reach;
use crate::simd::{Simd, Vector, entry};

/// The filters of 16 written channels, as `[tap][read channel][16]` in a GEMM kernel's format, and how
/// their rows of taps make one row of points.
pub(crate) struct FilterRow<'a> {
    pub data: Slice<'a>,
    /// The read channels.
    pub channels: usize,
    /// For each row of taps that counts, at least one, the number of its first tap and its factor.
    pub terms: &'a [(usize, f32)],
    /// The distance between the taps of a row, in their numbers.
    pub tap_step: usize,
    /// Whether the taps of a row run backwards, as they do for the gradient of the input.
    pub flipped: bool,
}

/// Evaluates the filters of some read `channels` at the row's points. Each point gets an f32 panel of
/// those channels in `to`, and the points are `pitch` apart.
pub(crate) type FiltersFn =
    fn(&FilterRow<'_>, channels: Range<usize>, to: &mut [f32], pitch: usize);

/// By the scheme along the row.
pub(crate) const fn filters_kernels<S: Simd, M: Multiply<S>>() -> PerScheme<FiltersFn> {
    per_scheme!(|_M, R, N| entry!(S, filters::<S, M, R, N>, row, channels, to, pitch))
}

#[inline(always)]
fn filters<S: Simd, M: Multiply<S>, const TAPS: usize, const POINTS: usize>(
    simd: S,
    row: &FilterRow<'_>,
    channels: Range<usize>,
    to: &mut [f32],
    pitch: usize,
) {
    assert!(channels.end <= row.channels && row.channels.is_multiple_of(M::K_GROUP));
    let data = M::B::of(row.data);
    let tap_len = row.channels.saturating_mul(LINE);
    for &(first_tap, _) in row.terms {
        assert!(
            reach(TAPS, row.tap_step, 1).saturating_add(first_tap).saturating_mul(tap_len)
                <= data.len()
        );
    }
    let mut taps = [data.as_ptr(); TAPS];
    for tap in 0..TAPS {
        let stored = if row.flipped { TAPS - 1 - tap } else { tap };
        taps[tap] = taps[tap].wrapping_add(stored * row.tap_step * tap_len);
    }
    let to = &mut to[..reach(POINTS, pitch, channels.len() * LINE)];
    // SAFETY: each tap has a line for every read channel, and `to` was cut to `channels`.
    unsafe {
        // With their number known, the terms stay in registers.
        match *row.terms {
            [a] => evaluate::<S, M, TAPS, POINTS>(simd, taps, tap_len, &[a], channels, to, pitch),
            [a, b, c] if TAPS == 3 => {
                evaluate::<S, M, TAPS, POINTS>(simd, taps, tap_len, &[a, b, c], channels, to, pitch)
            }
            _ => {
                evaluate::<S, M, TAPS, POINTS>(simd, taps, tap_len, row.terms, channels, to, pitch)
            }
        }
    }
}

#[inline(always)]
unsafe fn evaluate<S: Simd, M: Multiply<S>, const TAPS: usize, const POINTS: usize>(
    simd: S,
    taps: [*const M::B; TAPS],
    tap_len: usize,
    terms: &[(usize, f32)],
    channels: Range<usize>,
    to: &mut [f32],
    pitch: usize,
) {
    for vector in 0..channels.len() * LINE / S::LANES {
        let at = channels.start * LINE + vector * S::LANES;
        let mut columns = [simd.zero(); TAPS];
        // SAFETY: the caller has checked both sides.
        unsafe {
            for &(first_tap, factor) in terms {
                for tap in 0..TAPS {
                    let weights = M::load_ungrouped(simd, taps[tap].add(first_tap * tap_len), at);
                    columns[tap] = weights.mul_add(simd.splat(factor), columns[tap]);
                }
            }
            let values = Evaluate::<true>::apply::<S, TAPS, POINTS>(simd, columns);
            for point in 0..POINTS {
                simd.store_f32(
                    to.as_mut_ptr().add(point * pitch + vector * S::LANES),
                    values[point],
                );
            }
        }
    }
}
