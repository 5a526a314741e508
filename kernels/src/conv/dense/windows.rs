//! Copies a few values from the window of each of some output pixels into dense f32 rows.

use std::ops::Range;

use crate::conv::geometry::{Axis, Geometry, Image, inside};
use crate::data::typed;
use crate::gemm::Segment;
use crate::simd::{Backend, Element, Simd, dispatch, prefetch};
use crate::{Cpu, LINE, Slice, reach};

/// The values that are copied from each window at a time: whole lines, and whole strips.
pub(super) const CHUNK: usize = 48;

/// The windows of one group of a convolution.
pub(super) struct Windows<'a> {
    pub cpu: Cpu,
    pub geometry: &'a Geometry,
    pub input: Slice<'a>,
    pub shape: Image,
    pub group: usize,
}

/// Values that are adjacent in every window.
#[derive(Clone, Copy)]
struct Run {
    /// The tap along depth and height.
    taps: [usize; 2],
    /// From the window's first element in that row of the input.
    shift: usize,
    len: usize,
}

impl Windows<'_> {
    /// Gives each of `pixels` a row of `to`, [`CHUNK`] long, that starts with `values` of its
    /// window, which are numbered by tap and then by channel. Padding becomes zero.
    pub fn copy(&self, pixels: Range<usize>, values: Range<usize>, to: &mut [f32]) {
        let Geometry { groups, inputs, axes: [_, height, width], .. } = *self.geometry;
        let adjacent =
            if groups == 1 && width.dilation == 1 { width.kernel * inputs } else { inputs };
        let mut at = values.start;
        while at < values.end {
            let (tap, len) = (at / inputs, (adjacent - at % adjacent).min(values.end - at));
            let (row, column) = (tap / width.kernel, tap % width.kernel);
            let shift =
                column * width.dilation * self.shape.channels + self.group * inputs + at % inputs;
            let (run, to) = (
                Run { taps: [row / height.kernel, row % height.kernel], shift, len },
                &mut to[at - values.start..],
            );
            dispatch!(self.cpu, simd => typed!(self.input, input => self.copy_run(
                simd.line(),
                input,
                &pixels,
                run,
                to
            )));
            at += len;
        }
    }

    /// Lists the runs of `pixels` for which `tap` is not padding, as segments over the input in place
    /// and over panels of those pixels.
    pub fn segments<'s>(
        &self,
        pixels: Range<usize>,
        tap: usize,
        list: &'s mut [Segment],
    ) -> &'s [Segment] {
        let (Geometry { inputs, axes: [depth, height, width], .. }, mut len) = (*self.geometry, 0);
        let position = |axis: Axis, output: usize, tap: usize| {
            (output * axis.stride + tap * axis.dilation).wrapping_sub(axis.padding)
        };
        let (kd, kh, kw) = (
            tap / width.kernel / height.kernel,
            tap / width.kernel % height.kernel,
            tap % width.kernel,
        );
        let columns =
            inside(position(width, 0, kw) as isize, width.stride, width.output, width.input);
        for row in pixels.start / width.output..pixels.end.div_ceil(width.output) {
            let (plane, first) = (row / height.output, row * width.output);
            let (d, h) = (
                position(depth, plane % depth.output, kd),
                position(height, row % height.output, kh),
            );
            let own = pixels.start.max(first + columns.start)..pixels.end.min(first + columns.end);
            if d < depth.input && h < height.input && !own.is_empty() {
                let pixel = self
                    .shape
                    .pixel(plane / depth.output, [d, h, position(width, own.start - first, kw)]);
                let segment = Segment {
                    a: pixel * self.shape.channels + self.group * inputs,
                    b: (own.start - pixels.start) * LINE,
                    len: own.len(),
                };
                len = segment.join(list, len, [self.step(), LINE]);
            }
        }
        &list[..len]
    }

    /// The distance between the windows of a row.
    pub fn step(&self) -> usize {
        self.geometry.axes[2].stride * self.shape.channels
    }

    fn copy_run<S: Simd, T: Element>(
        &self,
        line: S,
        input: &[T],
        pixels: &Range<usize>,
        run: Run,
        mut to: &mut [f32],
    ) {
        let ([depth, height, width], shape, len) = (self.geometry.axes, self.shape, run.len);
        let (step, row_len) = (self.step(), width.input * shape.channels);
        let first = run.shift as isize - (width.padding * shape.channels) as isize;
        let whole = inside(first, step, width.output, (row_len + 1).saturating_sub(len));
        let (mut w, row, mut left) =
            (pixels.start % width.output, pixels.start / width.output, pixels.len());
        let (mut h, mut d, mut image) = (
            row % height.output,
            row / height.output % depth.output,
            row / height.output / depth.output,
        );
        line.enter(
            #[inline(always)]
            move || {
                while left > 0 {
                    let columns = w..width.output.min(w + left);
                    let at = [(depth, d, run.taps[0]), (height, h, run.taps[1])].map(
                        |(axis, output, tap)| {
                            (output * axis.stride + tap * axis.dilation).wrapping_sub(axis.padding)
                        },
                    );
                    let (row, whole) = match at[0] < depth.input && at[1] < height.input {
                        true => (
                            &input[shape.pixel(image, [at[0], at[1], 0]) * shape.channels..]
                                [..row_len],
                            whole.clone(),
                        ),
                        false => (&input[..0], 0..0),
                    };
                    let [start, end] =
                        [whole.start, whole.end].map(|at| at.clamp(columns.start, columns.end));
                    for column in (columns.start..start).chain(end..columns.end) {
                        let to = &mut to[(column - w) * CHUNK..][..len];
                        for to in to.chunks_mut(LINE) {
                            line.write(to, line.zero());
                        }
                        let from = first + (column * step) as isize;
                        for index in inside(from, 1, len, row.len()) {
                            to[index] = row[index.wrapping_add_signed(from)].to_f32();
                        }
                    }
                    if start < end {
                        let from = row[(start * step).wrapping_add_signed(first)..]
                            [..reach(end - start, step, len)]
                            .as_ptr();
                        let to = to[(start - w) * CHUNK..][..reach(end - start, CHUNK, len)]
                            .as_mut_ptr();
                        for pixel in 0..end - start {
                            // SAFETY: both slices were cut to `len` values of each of these pixels.
                            unsafe {
                                let (from, to) = (from.add(pixel * step), to.add(pixel * CHUNK));
                                for at in [0, LINE, 2 * LINE] {
                                    if at + LINE <= len {
                                        prefetch(from.wrapping_add(at + CHUNK));
                                        line.store_f32(to.add(at), T::load(line, from.add(at)));
                                    } else if at < len {
                                        line.store_f32_partial(
                                            to.add(at),
                                            len - at,
                                            T::load_partial(line, from.add(at), len - at),
                                        );
                                    }
                                }
                            }
                        }
                    }
                    to = std::mem::take(&mut to)
                        .get_mut(columns.len() * CHUNK..)
                        .unwrap_or_default();
                    (left, w, h) = (left - columns.len(), 0, h + 1);
                    if h == height.output {
                        (h, d, image) = if d + 1 == depth.output {
                            (0, 0, image + 1)
                        } else {
                            (0, d + 1, image)
                        };
                    }
                }
            },
        );
    }
}
