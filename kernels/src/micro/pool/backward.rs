//! The backward pass. It finds each maximum again, so that no indices are kept.
//!
//! With too few channels to fill a vector, the windows that meet no padding along the width go side by
//! side: each lane is a place where a window could start, and those between the strides get no gradient.

use std::ops::Range;

use super::forward::flat_outputs;
use super::{Pooling, WindowRow, share};
use crate::cpu::tuning::POOL_FLAT_ELEMENTS;
use crate::format::{Axis, LINE};
use crate::micro::math;
use crate::ranges::{blocks, reach};
use crate::simd::{Access, Backend, Simd, Stored, Vector};

/// The search for the first largest tap of each lane. Taps are numbered in f32, which counts exactly to 2^24.
struct Search<V> {
    best: V,
    winner: V,
    number: V,
}

impl<V: Vector> Search<V> {
    #[inline(always)]
    fn new<S: Simd<V = V>>(simd: S) -> Self {
        Search { best: simd.splat(f32::NEG_INFINITY), winner: simd.zero(), number: simd.zero() }
    }

    #[inline(always)]
    fn next<S: Simd<V = V>>(&mut self, simd: S, value: V) {
        let if_number = self.best.if_less(value, self.number, self.winner);
        self.winner = value.if_equal(value, if_number, self.number);
        self.best = math::max(self.best, value);
        self.number = self.number + simd.splat(1.0);
    }
}

#[inline(always)]
pub(super) fn backward<S: Backend, T: Stored<S>>(
    simd: S,
    problem: &Pooling,
    windows: &WindowRow<'_>,
    sums: &mut [f32],
) {
    let Pooling { channels, axes: [_, _, width], max, .. } = *problem;
    let flat = if windows.pitch < LINE { flat_outputs(problem) } else { 0..0 };
    if !flat.is_empty() {
        backward_flat::<S, T>(simd, problem, windows, flat.clone(), sums);
    }
    let WindowRow { depths, heights, depth_tap, ref rows, pitch, .. } = *windows;
    let input = problem.src();
    let src = T::of(windows.src);
    let one = simd.splat(1.0);
    for w in (0..flat.start).chain(flat.end..width.axis.output) {
        let diff_dst = &T::of(windows.diff_dst)[w * channels..][..channels];
        let columns = width.taps(w);
        let scale = simd.splat(share(depths, heights, columns));
        for (vector, dy) in diff_dst.chunks(S::LANES).enumerate() {
            let channel = vector * S::LANES;
            let lanes = S::LANES.min(pitch - channel);
            let dy = T::read(simd, dy);
            let mut search = Search::new(simd);
            if max {
                for kd in 0..depths.count {
                    for kh in 0..heights.count {
                        let pixel = input.pixel(0, [depths.at(kd), heights.at(kh), 0]);
                        let row = &src[pixel * channels + channel..];
                        for kw in 0..columns.count {
                            search.next(simd, T::read(simd, &row[columns.at(kw) * channels..]));
                        }
                    }
                }
            }
            for kh in 0..heights.count {
                if !rows.contains(&heights.at(kh)) {
                    continue;
                }
                let row = (heights.at(kh) - rows.start) * input.width() * pitch + channel;
                let mut number =
                    simd.splat(((depth_tap * heights.count + kh) * columns.count) as f32);
                for kw in 0..columns.count {
                    let sums = &mut sums[row + columns.at(kw) * pitch..][..lanes];
                    let part = if max {
                        search.winner.if_equal(number, dy, simd.zero())
                    } else {
                        dy * scale
                    };
                    f32::write(simd, sums, f32::read(simd, sums) + part);
                    number = number + one;
                }
            }
        }
    }
}

#[inline(always)]
fn backward_flat<S: Backend, T: Stored<S>>(
    simd: S,
    problem: &Pooling,
    windows: &WindowRow<'_>,
    outputs: Range<usize>,
    sums: &mut [f32],
) {
    let Pooling { channels, axes: [_, _, width], max, .. } = *problem;
    let Axis { kernel, stride, dilation, .. } = width.axis;
    let WindowRow { depths, heights, depth_tap, ref rows, .. } = *windows;
    let input = problem.src();
    let tap_step = dilation * channels;
    let scale = if max { 1.0 } else { share(depths, heights, width.taps(outputs.start)) };
    let [gradients, winners] = &mut [[0.0; POOL_FLAT_ELEMENTS + LINE]; 2];
    for outputs in blocks(outputs, (POOL_FLAT_ELEMENTS / channels - 1) / stride + 1) {
        let first = width.taps(outputs.start).first * channels;
        let len = reach(outputs.len(), stride, 1) * channels;
        let diff_dst = &T::of(windows.diff_dst)[outputs.start * channels..outputs.end * channels];
        for channel in 0..channels {
            let places = gradients[channel..].iter_mut().step_by(stride * channels);
            for (to, from) in places.zip(diff_dst[channel..].iter().step_by(channels)) {
                *to = from.to_f32() * scale;
            }
        }
        for (vector, to) in winners[..if max { len } else { 0 }].chunks_mut(S::LANES).enumerate() {
            let mut search = Search::new(simd);
            for kd in 0..depths.count {
                for kh in 0..heights.count {
                    let pixel = input.pixel(0, [depths.at(kd), heights.at(kh), 0]);
                    let row = &T::of(windows.src)[pixel * channels + first + vector * S::LANES..];
                    for kw in 0..kernel {
                        search.next(simd, T::read(simd, &row[kw * tap_step..]));
                    }
                }
            }
            f32::write(simd, to, search.winner);
        }
        for kh in (0..heights.count).filter(|&kh| rows.contains(&heights.at(kh))) {
            for kw in 0..kernel {
                let number = simd.splat(((depth_tap * heights.count + kh) * kernel + kw) as f32);
                let start = (heights.at(kh) - rows.start) * input.row_len() + first + kw * tap_step;
                let parts = gradients.chunks_exact(S::LANES).zip(winners.chunks_exact(S::LANES));
                for (sums, (dy, winner)) in sums[start..][..len].chunks_mut(S::LANES).zip(parts) {
                    let mut part = f32::read(simd, dy);
                    if max {
                        part = f32::read(simd, winner).if_equal(number, part, simd.zero());
                    }
                    f32::write(simd, sums, f32::read(simd, sums) + part);
                }
            }
        }
    }
}
