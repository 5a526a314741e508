//! The backward pass. It finds each maximum again, so that no indices are kept.

use std::hint::select_unpredictable;

use super::{Pooling, WindowRow, share};
use crate::cpu::tuning;
use crate::format::{Element, Scalar};
use crate::micro::math;
use crate::simd::{Access, Backend, Stored, Vector};

#[inline(always)]
pub(super) fn backward<S: Backend, T: Stored<S>>(
    simd: S,
    problem: &Pooling,
    windows: &WindowRow<'_>,
    sums: &mut [f32],
) {
    let Pooling { channels, axes: [_, _, width], max, .. } = *problem;
    if channels <= tuning::POOL_SCALAR_CHANNELS {
        return backward_singly::<T>(problem, windows, sums);
    }
    let WindowRow { depths, heights, depth_tap, ref rows, .. } = *windows;
    let input = problem.src();
    let src = T::of(windows.src);
    let one = simd.splat(1.0);
    for (w, diff_dst) in T::of(windows.diff_dst).chunks_exact(channels).enumerate() {
        let columns = width.taps(w);
        let scale = simd.splat(share(depths, heights, columns));
        for (vector, dy) in diff_dst.chunks(S::LANES).enumerate() {
            let channel = vector * S::LANES;
            let lanes = dy.len();
            let dy = T::read(simd, dy);
            // Taps are numbered in f32, which counts exactly to 2^24.
            let mut winner = simd.zero();
            if max {
                let mut best = simd.splat(f32::NEG_INFINITY);
                let mut number = simd.zero();
                for kd in 0..depths.count {
                    for kh in 0..heights.count {
                        let pixel = input.pixel(0, [depths.at(kd), heights.at(kh), 0]);
                        let row = &src[pixel * channels + channel..];
                        for kw in 0..columns.count {
                            let value = T::read(simd, &row[columns.at(kw) * channels..]);
                            let if_number = best.if_less(value, number, winner);
                            winner = value.if_equal(value, if_number, number);
                            best = math::max(best, value);
                            number = number + one;
                        }
                    }
                }
            }
            for kh in 0..heights.count {
                if !rows.contains(&heights.at(kh)) {
                    continue;
                }
                let row = (heights.at(kh) - rows.start) * input.row_len() + channel;
                let mut number =
                    simd.splat(((depth_tap * heights.count + kh) * columns.count) as f32);
                for kw in 0..columns.count {
                    let sums = &mut sums[row + columns.at(kw) * channels..][..lanes];
                    let part =
                        if max { winner.if_equal(number, dy, simd.zero()) } else { dy * scale };
                    f32::write(simd, sums, f32::read(simd, sums) + part);
                    number = number + one;
                }
            }
        }
    }
}

/// The same, for channels so few that partial vectors would cost more than they save.
#[inline(never)]
fn backward_singly<T: Scalar + Element>(
    problem: &Pooling,
    windows: &WindowRow<'_>,
    sums: &mut [f32],
) {
    let Pooling { channels, axes: [_, _, width], max, .. } = *problem;
    let WindowRow { depths, heights, depth_tap, ref rows, .. } = *windows;
    let input = problem.src();
    let src = T::of(windows.src);
    // Counted from the start of the image.
    let first_own = input.pixel(0, [depths.at(depth_tap), rows.start, 0]) * channels;
    let mut add = |at: usize, part: f32| {
        if let Some(sum) = sums.get_mut(at.wrapping_sub(first_own)) {
            *sum += part;
        }
    };
    for (w, diff_dst) in T::of(windows.diff_dst).chunks_exact(channels).enumerate() {
        let columns = width.taps(w);
        for (channel, dy) in diff_dst.iter().enumerate() {
            let place = |kd, kh, kw| {
                input.pixel(0, [depths.at(kd), heights.at(kh), columns.at(kw)]) * channels + channel
            };
            if !max {
                let part = dy.to_f32() * share(depths, heights, columns);
                for kh in 0..heights.count {
                    for kw in 0..columns.count {
                        add(place(depth_tap, kh, kw), part);
                    }
                }
                continue;
            }
            if depths.count * heights.count * columns.count == 0 {
                continue;
            }
            let mut winner = place(0, 0, 0);
            let mut best = f32::NEG_INFINITY;
            for kd in 0..depths.count {
                for kh in 0..heights.count {
                    for kw in 0..columns.count {
                        let at = place(kd, kh, kw);
                        let value = src[at].to_f32();
                        let wins = (value > best) | value.is_nan();
                        winner = select_unpredictable(wins, at, winner);
                        best = f32::from_bits(select_unpredictable(
                            wins,
                            value.to_bits(),
                            best.to_bits(),
                        ));
                    }
                }
            }
            add(winner, dy.to_f32());
        }
    }
}
