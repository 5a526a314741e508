//! Max and average pooling of dense channels-last tensors of one type.

use std::ops::Range;

use crate::conv::Axis;
use crate::conv::geometry::inside;
use crate::copy::convert;
use crate::data::of_kind;
use crate::parallel::block;
use crate::simd::math::LongSum;
use crate::simd::{Backend, Element, Vector, dispatch, math};
use crate::{Cpu, Kind, Resources, ScratchSize, Slice, SliceMut};

/// Elements in a task, unless a row is longer.
const TASK_ELEMENTS: usize = 16 * 1024;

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

/// The taps of one window that are not padding.
#[derive(Clone, Copy)]
struct Window {
    first: usize,
    step: usize,
    count: usize,
    /// What an average divides by.
    size: usize,
}

impl Window {
    #[inline(always)]
    fn taps(self) -> impl Iterator<Item = usize> {
        (0..self.count).map(move |tap| self.first + tap * self.step)
    }
}

/// What an average multiplies its sum by.
#[inline(always)]
fn share([depths, heights, columns]: [Window; 3]) -> f32 {
    (depths.size as f32 * heights.size as f32 * columns.size as f32).recip()
}

impl PoolAxis {
    #[inline(always)]
    fn window(&self, at: usize) -> Window {
        let Axis { input, output, kernel, stride, dilation, padding } = self.axis;
        if self.adaptive {
            let (first, end) = (at * input / output, ((at + 1) * input).div_ceil(output));
            return Window { first, step: 1, count: end - first, size: end - first };
        }
        let start = (at * stride) as isize - padding as isize;
        let taps = inside(start, dilation, kernel, input);
        let size = self.counted.map_or(taps.len(), |padded| kernel.min(padded - at * stride));
        Window {
            first: (taps.start * dilation).wrapping_add_signed(start),
            step: dilation,
            count: taps.len(),
            size,
        }
    }

    /// Outputs that include all whose windows meet `inputs`.
    fn readers(&self, inputs: Range<usize>) -> Range<usize> {
        let Axis { input, output, kernel, stride, dilation, padding } = self.axis;
        match self.adaptive {
            true => {
                inputs.start * output / input..(inputs.end * output).div_ceil(input).min(output)
            }
            false => {
                (inputs.start + padding).saturating_sub((kernel - 1) * dilation).div_ceil(stride)
                    ..(inputs.end + padding).div_ceil(stride).min(output)
            }
        }
    }
}

/// A pooling problem.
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
    /// The sizes of the input or of the `output`, and the length of one of its rows.
    fn side(&self, output: bool) -> ([usize; 3], usize) {
        let size = self.axes.map(|pool| if output { pool.axis.output } else { pool.axis.input });
        (size, size[2] * self.channels)
    }

    fn len(&self, output: bool) -> usize {
        let ([depth, height, _], row) = self.side(output);
        self.batch * depth * height * row
    }

    /// The rows of `diff_src` in a task. Windows at its edges are searched twice, so it has several.
    fn band(&self) -> usize {
        let Axis { input, kernel, dilation, .. } = self.axes[1].axis;
        let searched = if self.max { kernel.saturating_mul(dilation).min(input) } else { 0 };
        (TASK_ELEMENTS / self.side(false).1.max(1)).max(searched).max(8)
    }

    /// The scratch that `backward` needs for a `diff_src` of `kind`.
    pub fn scratch(&self, kind: Kind) -> ScratchSize {
        let (len, task) = (self.len(false), self.band() * self.side(false).1);
        let sums = if kind == Kind::F32 { 0 } else { len.min(task) };
        ScratchSize::default().and_each::<f32>(sums).for_tasks(len.div_ceil(task.max(1)))
    }

    /// Computes `dst`.
    pub fn forward(
        &self,
        cpu: Cpu,
        src: Slice<'_>,
        dst: SliceMut<'_>,
        resources: &mut Resources<'_>,
    ) {
        let (row, len) = (self.side(true).1, self.len(true));
        let rows = (TASK_ELEMENTS * len / self.len(false).max(1) / row.max(1)).max(1);
        resources.for_each_run(
            dst.head(len),
            rows * row,
            [(len + self.len(false)) / 2, 0],
            &|task, dst, _| {
                dispatch!(cpu, simd => of_kind!(src.kind(), T => self.forward_rows(
                    simd,
                    T::of(src),
                    task * rows,
                    T::of_mut(dst)
                )))
            },
        );
    }

    /// Computes `diff_src`. Only a maximum reads `src`; the first of equal ones gets the gradient.
    pub fn backward(
        &self,
        cpu: Cpu,
        [src, diff_dst]: [Slice<'_>; 2],
        diff_src: SliceMut<'_>,
        resources: &mut Resources<'_>,
    ) {
        let (([_, height, _], row), len) = (self.side(false), self.len(false));
        let work = [len + self.len(true), self.scratch(diff_src.as_slice().kind()).per_worker()];
        resources.for_each_run(
            diff_src.head(len),
            self.band() * row,
            work,
            &|task, diff_src, mut scratch| {
                let (sums, rounded) = match diff_src {
                    SliceMut::F32(sums) => (sums, None),
                    rounded => (scratch.take::<f32>(rounded.as_slice().len()), Some(rounded)),
                };
                sums.fill(0.0);
                let (rows, mut rest) = (block(len / row, self.band(), task), &mut *sums);
                for plane in rows.start / height..rows.end.div_ceil(height) {
                    let own = rows.start.saturating_sub(plane * height)
                        ..height.min(rows.end - plane * height);
                    let sums =
                        rest.split_off_mut(..own.len() * row).expect("a task has whole rows");
                    dispatch!(cpu, simd => of_kind!(diff_dst.kind(), T => self.backward_rows(
                        simd,
                        [T::of(src), T::of(diff_dst)],
                        plane,
                        own,
                        sums
                    )));
                }
                rounded.into_iter().for_each(|to| convert(cpu, Slice::F32(sums), to));
            },
        );
    }

    fn forward_rows<S: Backend, T: Element>(
        &self,
        simd: S,
        src: &[T],
        first_row: usize,
        dst: &mut [T],
    ) {
        let ((input, in_row), (output, out_row), channels) =
            (self.side(false), self.side(true), self.channels);
        simd.enter(
            #[inline(always)]
            move || {
                for (row, dst) in (first_row..).zip(dst.chunks_exact_mut(out_row)) {
                    let (depths, heights) = (
                        self.axes[0].window(row / output[1] % output[0]),
                        self.axes[1].window(row % output[1]),
                    );
                    let image = &src[row / output[1] / output[0] * input[0] * input[1] * in_row..];
                    for (w, dst) in dst.chunks_exact_mut(channels).enumerate() {
                        let columns = self.axes[2].window(w);
                        let scale = simd.splat(share([depths, heights, columns]));
                        for (index, dst) in dst.chunks_mut(S::LANES).enumerate() {
                            let mut total = simd.splat(f32::NEG_INFINITY);
                            let mut sum = LongSum::new(simd);
                            for d in depths.taps() {
                                for h in heights.taps() {
                                    let row =
                                        &image[(d * input[1] + h) * in_row + index * S::LANES..];
                                    for w in columns.taps() {
                                        let value = simd.read(&row[w * channels..]);
                                        match self.max {
                                            true => total = math::max(total, value),
                                            false => sum.add(value),
                                        }
                                    }
                                }
                            }
                            simd.write(dst, if self.max { total } else { sum.total() * scale });
                        }
                    }
                }
            },
        );
    }

    /// Adds to `sums`, which has `rows` of one `plane` of the input, the gradients of its windows.
    fn backward_rows<S: Backend, T: Element>(
        &self,
        simd: S,
        [src, diff_dst]: [&[T]; 2],
        plane: usize,
        rows: Range<usize>,
        sums: &mut [f32],
    ) {
        let ((input, in_row), (output, out_row), channels) =
            (self.side(false), self.side(true), self.channels);
        let (image, own_depth) = (plane / input[0], plane % input[0]);
        for od in self.axes[0].readers(own_depth..own_depth + 1) {
            let depths = self.axes[0].window(od);
            let Some(depth_tap) = depths.taps().position(|d| d == own_depth) else { continue };
            for oh in self.axes[1].readers(rows.clone()) {
                let heights = self.axes[1].window(oh);
                let diff_dst =
                    &diff_dst[((image * output[0] + od) * output[1] + oh) * out_row..][..out_row];
                simd.enter(
                    #[inline(always)]
                    || {
                        for (ow, diff_dst) in diff_dst.chunks_exact(channels).enumerate() {
                            let (columns, one) = (self.axes[2].window(ow), simd.splat(1.0));
                            let scale = simd.splat(share([depths, heights, columns]));
                            for (index, dy) in diff_dst.chunks(S::LANES).enumerate() {
                                let (at, lanes, dy) = (index * S::LANES, dy.len(), simd.read(dy));
                                // Taps are numbered in f32, which counts exactly to 2^24.
                                let (mut best, mut winner, mut number) =
                                    (simd.splat(f32::NEG_INFINITY), simd.zero(), simd.zero());
                                for d in depths.taps().filter(|_| self.max) {
                                    for h in heights.taps() {
                                        let row = &src[((image * input[0] + d) * input[1] + h)
                                            * in_row
                                            + at..];
                                        for w in columns.taps() {
                                            let value = simd.read(&row[w * channels..]);
                                            winner = value.if_equal(
                                                value,
                                                best.if_less(value, number, winner),
                                                number,
                                            );
                                            (best, number) = (math::max(best, value), number + one);
                                        }
                                    }
                                }
                                for (tap, h) in
                                    heights.taps().enumerate().filter(|(_, h)| rows.contains(h))
                                {
                                    let mut number = simd.splat(
                                        ((depth_tap * heights.count + tap) * columns.count) as f32,
                                    );
                                    for w in columns.taps() {
                                        let sums = &mut sums
                                            [(h - rows.start) * in_row + w * channels + at..]
                                            [..lanes];
                                        let part = if self.max {
                                            winner.if_equal(number, dy, simd.zero())
                                        } else {
                                            dy * scale
                                        };
                                        simd.write(sums, simd.read(sums) + part);
                                        number = number + one;
                                    }
                                }
                            }
                        }
                    },
                );
            }
        }
    }
}
