//! Takes filters to the points, and their gradients back.

use std::ops::Range;

use super::points::{self, FILTER, INPUT_SIDE, POINTS, TAPS, along_both_axes};
use crate::format::{Element, LINE, Slice};
use crate::micro::multiply::Multiply;
use crate::ranges::reach;
use crate::simd::{Simd, Vector, entry};

/// The 3x3 filters of 16 written channels, as `[tap][read channel][16]` in a GEMM kernel's format.
pub(crate) struct FilterPanel<'a> {
    pub data: Slice<'a>,
    /// The read channels.
    pub channels: usize,
    /// Whether taps run backwards, as they do for the gradient of the input.
    pub flipped: bool,
}

/// Evaluates the filters of some read `channels` at the six points of one `row`. Each point gets an f32
/// panel of those channels in `to`, and the points are `pitch` apart.
pub(crate) type FiltersFn =
    fn(&FilterPanel<'_>, row: usize, channels: Range<usize>, to: &mut [f32], pitch: usize);

/// Makes the gradients of a panel of filters from the `products` at the points, which are `pitch`
/// apart. It stores them in `taps`, which are equally long, or adds them there.
pub(crate) type TapGradientsFn =
    fn(products: &[f32], pitch: usize, taps: &mut [&mut [f32]; TAPS], accumulate: bool);

pub(crate) const fn filters_kernel<S: Simd, M: Multiply<S>>() -> FiltersFn {
    entry!(S, filters::<S, M>, panel, row, channels, to, pitch)
}

pub(crate) const fn tap_gradients_kernel<S: Simd>() -> TapGradientsFn {
    entry!(S, tap_gradients::<S>, products, pitch, taps, accumulate)
}

#[inline(always)]
fn filters<S: Simd, M: Multiply<S>>(
    simd: S,
    panel: &FilterPanel<'_>,
    row: usize,
    channels: Range<usize>,
    to: &mut [f32],
    pitch: usize,
) {
    assert!(channels.end <= panel.channels && panel.channels.is_multiple_of(M::K_GROUP));
    let data = M::B::of(panel.data)[..panel.channels.saturating_mul(TAPS * LINE)].as_ptr();
    let mut taps = [data; TAPS];
    for tap in 0..TAPS {
        let stored = if panel.flipped { TAPS - 1 - tap } else { tap };
        taps[tap] = data.wrapping_add(stored * panel.channels * LINE);
    }
    let to = to[..reach(INPUT_SIDE, pitch, channels.len() * LINE)].as_mut_ptr();
    let [top, middle, bottom] = FILTER[row];
    for vector in 0..channels.len() * LINE / S::LANES {
        let at = channels.start * LINE + vector * S::LANES;
        let mut columns = [simd.zero(); 3];
        // SAFETY: each tap has a line for every read channel, and `to` was cut to `channels`.
        unsafe {
            for j in 0..3 {
                // The first and last points look at one row of taps, so the others are not read.
                columns[j] = match row {
                    0 => M::load_ungrouped(simd, taps[j], at) * simd.splat(top),
                    5 => M::load_ungrouped(simd, taps[6 + j], at),
                    _ => {
                        let sum = M::load_ungrouped(simd, taps[6 + j], at) * simd.splat(bottom);
                        let sum =
                            M::load_ungrouped(simd, taps[j], at).mul_add(simd.splat(top), sum);
                        M::load_ungrouped(simd, taps[3 + j], at).mul_add(simd.splat(middle), sum)
                    }
                };
            }
            let values = points::taps(simd, columns);
            for j in 0..INPUT_SIDE {
                simd.store_f32(to.add(j * pitch + vector * S::LANES), values[j]);
            }
        }
    }
}

#[inline(always)]
fn tap_gradients<S: Simd>(
    simd: S,
    products: &[f32],
    pitch: usize,
    taps: &mut [&mut [f32]; TAPS],
    accumulate: bool,
) {
    let len = taps[0].len();
    let from = products[..reach(POINTS, pitch, len)].as_ptr();
    let mut starts = [std::ptr::null_mut(); TAPS];
    for tap in 0..TAPS {
        starts[tap] = taps[tap][..len].as_mut_ptr();
    }
    for vector in 0..len / S::LANES {
        let at = vector * S::LANES;
        // SAFETY: all the slices were cut to `len`.
        unsafe {
            along_both_axes!(
                simd,
                points::tap_gradients,
                INPUT_SIDE => 3,
                |i, j| simd.load_f32(from.add((i * INPUT_SIDE + j) * pitch + at)),
                |value| {
                    let to = starts[i * 3 + j].add(at);
                    simd.store_f32(to, if accumulate { value + simd.load_f32(to) } else { value })
                }
            );
        }
    }
}
