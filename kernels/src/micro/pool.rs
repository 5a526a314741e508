//! Max and average pooling of dense channels-last tensors. Vectors run across the channels.

use std::ops::Range;

use super::math::{self, LongSum};
use crate::format::{Axis, Image, Slice, SliceMut};
use crate::ranges::inside;
use crate::simd::{Access, Backend, Stored, Vector, entry};

/// Where the windows along one axis are.
#[derive(Clone, Copy, Debug)]
pub struct PoolAxis {
    /// The sizes, and unless the axis is adaptive the windows.
    pub axis: Axis,
    /// Whether the windows are whatever shares the input evenly between the outputs.
    pub adaptive: bool,
    /// The padded size, if an average counts the padding.
    pub counted: Option<usize>,
}

/// The taps of one window, along one axis, that are not padding.
#[derive(Clone, Copy)]
pub(crate) struct Taps {
    first: usize,
    step: usize,
    count: usize,
    /// What an average divides by.
    divisor: usize,
}

impl Taps {
    /// The input position of a tap.
    #[inline(always)]
    fn at(self, tap: usize) -> usize {
        self.first + tap * self.step
    }

    /// The tap that reads `position`, if any does.
    pub fn find(self, position: usize) -> Option<usize> {
        (0..self.count).find(|&tap| self.at(tap) == position)
    }
}

/// What an average multiplies its sum by.
#[inline(always)]
fn share(depths: Taps, heights: Taps, columns: Taps) -> f32 {
    (depths.divisor as f32 * heights.divisor as f32 * columns.divisor as f32).recip()
}

impl PoolAxis {
    #[inline(always)]
    pub(crate) fn taps(&self, at: usize) -> Taps {
        let Axis { input, output, kernel, stride, dilation, padding } = self.axis;
        if self.adaptive {
            let first = at * input / output;
            let count = ((at + 1) * input).div_ceil(output) - first;
            return Taps { first, step: 1, count, divisor: count };
        }
        let start = (at * stride) as isize - padding as isize;
        let taps = inside(start, dilation, kernel, input);
        Taps {
            first: (taps.start * dilation).wrapping_add_signed(start),
            step: dilation,
            count: taps.len(),
            divisor: self.counted.map_or(taps.len(), |padded| kernel.min(padded - at * stride)),
        }
    }
}

/// A pooling problem. Its tensors have one type.
#[derive(Clone, Copy, Debug)]
pub struct Pooling {
    /// The number of images.
    pub batch: usize,
    /// The number of channels.
    pub channels: usize,
    /// Depth, height and width.
    pub axes: [PoolAxis; 3],
    /// Whether it takes the largest, and not the average.
    pub max: bool,
}

impl Pooling {
    #[inline(always)]
    pub(crate) fn src(&self) -> Image {
        let [d, h, w] = &self.axes;
        let size = [d.axis.input, h.axis.input, w.axis.input];
        Image { batch: self.batch, size, channels: self.channels }
    }

    #[inline(always)]
    pub(crate) fn dst(&self) -> Image {
        let [d, h, w] = &self.axes;
        let size = [d.axis.output, h.axis.output, w.axis.output];
        Image { batch: self.batch, size, channels: self.channels }
    }
}

/// One row of windows, whose gradients go to some rows of one plane of the input.
pub(crate) struct WindowRow<'a> {
    /// From the windows' image on. Only a maximum reads it.
    pub src: Slice<'a>,
    /// The row's gradients.
    pub diff_dst: Slice<'a>,
    pub depths: Taps,
    pub heights: Taps,
    /// The tap along the depth that reads the plane.
    pub depth_tap: usize,
    /// The plane's rows that get gradients.
    pub rows: Range<usize>,
}

pub(crate) struct Kernels {
    /// Computes as many rows of the output as `dst` has, from `first_row` on.
    pub forward: fn(&Pooling, src: Slice<'_>, first_row: usize, dst: SliceMut<'_>),
    /// Adds to `sums`, which has the input's rows. The first of equal maxima gets the gradient.
    pub backward: fn(&Pooling, &WindowRow<'_>, sums: &mut [f32]),
}

impl Kernels {
    pub const fn new<S: Backend, T: Stored<S>>() -> Kernels {
        Kernels {
            forward: entry!(S, forward::<S, T>, problem, src, first_row, dst),
            backward: entry!(S, backward::<S, T>, problem, windows, sums),
        }
    }
}

#[inline(always)]
fn forward<S: Backend, T: Stored<S>>(
    simd: S,
    problem: &Pooling,
    src: Slice<'_>,
    first_row: usize,
    dst: SliceMut<'_>,
) {
    let Pooling { channels, axes: [depth, height, width], max, .. } = *problem;
    let input = problem.src();
    for (index, dst) in T::of_mut(dst).chunks_exact_mut(problem.dst().row_len()).enumerate() {
        let plane = (first_row + index) / height.axis.output;
        let depths = depth.taps(plane % depth.axis.output);
        let heights = height.taps((first_row + index) % height.axis.output);
        let image = &T::of(src)[input.pixel(plane / depth.axis.output, [0; 3]) * channels..];
        for (w, dst) in dst.chunks_exact_mut(channels).enumerate() {
            let columns = width.taps(w);
            let scale = simd.splat(share(depths, heights, columns));
            for (vector, dst) in dst.chunks_mut(S::LANES).enumerate() {
                let mut maximum = simd.splat(f32::NEG_INFINITY);
                let mut sum = LongSum::new(simd);
                for kd in 0..depths.count {
                    for kh in 0..heights.count {
                        let pixel = input.pixel(0, [depths.at(kd), heights.at(kh), 0]);
                        let row = &image[pixel * channels + vector * S::LANES..];
                        for kw in 0..columns.count {
                            let value = T::read(simd, &row[columns.at(kw) * channels..]);
                            match max {
                                true => maximum = math::max(maximum, value),
                                false => sum.add(value),
                            }
                        }
                    }
                }
                T::write(simd, dst, if max { maximum } else { sum.total() * scale });
            }
        }
    }
}

#[inline(always)]
fn backward<S: Backend, T: Stored<S>>(
    simd: S,
    problem: &Pooling,
    windows: &WindowRow<'_>,
    sums: &mut [f32],
) {
    let Pooling { channels, axes: [_, _, width], max, .. } = *problem;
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
