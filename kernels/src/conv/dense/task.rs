//! One task of a forward or backward-data pass.
//!
//! Pixels whose windows meet the padding alike form a *class*. Each is a row of a product whose
//! segments are the taps that are not padding, so no zero is ever multiplied.

use std::ops::Range;

use super::plan::{Buffers, Dense};
use super::strips::{PixelPair, Strips};
use crate::conv::geometry::Shapes;
use crate::conv::grid::PixelBox;
use crate::conv::phase::{OutputRun, Phase, phase_choices};
use crate::cpu::tuning;
use crate::format::OutputRow;
use crate::gemm::{
    AStrip, BPanels, DotProduct, Groups, KBlock, Output, Prefetch, Product, Segments, StripRows,
};
use crate::micro::copy::{Loop, LoopNest};
use crate::micro::gemm::{RowTable, STRIP, Segment, Target};
use crate::ranges::{blocks, overlap};
use crate::{LINE, Slice, SliceMut};

/// A box of pixels, at some columns of one group, or at all those of a few.
pub(super) struct Task<'a> {
    pub plan: &'a Dense,
    pub shapes: Shapes,
    pub input: Slice<'a>,
    /// The group's first channel in it.
    pub first_channel: usize,
    /// The pixel that `input` starts at.
    pub first_pixel: usize,
    /// From the first of the columns on.
    pub weights: Slice<'a>,
    pub output: &'a Output<'a>,
    /// Among those of all groups.
    pub channels: Range<usize>,
    pub groups: usize,
    pub pixels: PixelBox,
}

/// A class along one axis: outputs of a phase, and their taps that are not padding.
struct ClassAxis<'a> {
    phase: &'a Phase,
    outputs: Range<usize>,
    taps: Range<usize>,
}

/// Along depth, height and width.
type Class<'a> = [&'a ClassAxis<'a>; 3];

/// What the strips of a class prefetch.
struct InputPrefetch {
    what: Prefetch,
    /// The elements from the window that it is counted from.
    distance: usize,
    /// If 0, that window is a strip's last. Otherwise it is `first + first % width * drift`, which
    /// moves through `drift + 1` rows of the input while the strips move through one.
    drift: usize,
}

impl<'a> Task<'a> {
    /// Copies the groups' channels of the pixels that the box reads, if they fit in `to`.
    pub fn copy_input(&mut self, mut to: SliceMut<'a>) {
        if to.is_empty() {
            return;
        }
        let src = self.shapes.src;
        let channels = self.groups * self.plan.matrix.src_channels;
        let mut low = src.size.map(|size| size - 1);
        let mut high = [0; 3];
        for axis in 0..3 {
            self.for_each_class_axis(axis, &mut |ClassAxis { phase, outputs, taps }| {
                if !taps.is_empty() {
                    low[axis] = low[axis].min(phase.position(outputs.start, taps.start) as usize);
                    high[axis] =
                        high[axis].max(phase.position(outputs.end - 1, taps.end - 1) as usize);
                }
            });
        }
        let images = &self.pixels.images;
        let pixels = src.pixel(images.start, low)..src.pixel(images.end - 1, high) + 1;
        if pixels.len() * channels <= to.len() {
            let rows = Loop { count: pixels.len(), from: src.channels, to: channels };
            let from = self.input.skip(pixels.start * src.channels + self.first_channel);
            LoopNest::matrix(rows, Loop::adjacent(channels)).copy(
                self.plan.problem.cpu,
                from,
                to.reborrow(),
            );
            self.input = to.into_slice();
            self.first_pixel = pixels.start;
            self.first_channel = 0;
            self.shapes.src = src.with_channels(channels);
        }
    }

    fn for_each_class_axis(&self, axis: usize, visit: &mut dyn FnMut(&ClassAxis<'_>)) {
        for phase in &self.plan.phases[axis] {
            for OutputRun { outputs, taps } in phase.runs(phase.outputs_in(&self.pixels.axes[axis]))
            {
                visit(&ClassAxis { phase, outputs, taps });
            }
        }
    }

    /// # Safety
    /// As for each method below: nothing else may access the task's part of the output.
    pub unsafe fn run(&self, buffers: &mut Buffers<'_>) {
        for k in blocks(0..self.plan.matrix.rows, self.plan.kc) {
            let mut pixels_before = 0;
            self.for_each_class_axis(0, &mut |d| {
                self.for_each_class_axis(1, &mut |h| {
                    self.for_each_class_axis(2, &mut |w| {
                        // SAFETY: every class lies inside the box.
                        unsafe { self.multiply([d, h, w], &k, pixels_before, buffers) };
                        let per_image = d.outputs.len() * h.outputs.len() * w.outputs.len();
                        pixels_before += self.pixels.images.len() * per_image;
                    })
                })
            });
        }
    }

    /// Lists the taps of a class that are among the rows `k` of the weights, joining adjacent ones.
    fn list_segments<'s>(
        &self,
        [d, h, w]: Class<'_>,
        k: &Range<usize>,
        list: &'s mut [Segment],
    ) -> &'s [Segment] {
        let src = self.shapes.src;
        let matrix = self.plan.matrix;
        let [_, kernel_height, kernel_width] = self.plan.problem.geometry.kernel();
        // Looking at every tap for every block of K would take time that is quadratic in the taps.
        let taps_in_block = |axis: &ClassAxis<'_>, first_row: usize, rows_per_tap: usize| {
            if k.len() == matrix.rows {
                return axis.taps.clone();
            }
            let first = k.start.saturating_sub(first_row) / rows_per_tap;
            let end = k.end.saturating_sub(first_row).div_ceil(rows_per_tap);
            overlap(&axis.taps, axis.phase.taps_among(first..end))
        };
        let distance =
            |axis: &ClassAxis<'_>, tap: usize| (tap - axis.taps.start) * axis.phase.per_tap;
        let per_tap = matrix.src_channels;
        let per_tap_row = kernel_width * per_tap;
        let mut count = 0;
        for kd in taps_in_block(d, 0, kernel_height * per_tap_row) {
            let first_tap_row = d.phase.weight(kd) * kernel_height;
            for kh in taps_in_block(h, first_tap_row * per_tap_row, per_tap_row) {
                let tap_row = first_tap_row + h.phase.weight(kh);
                for kw in taps_in_block(w, tap_row * per_tap_row, per_tap) {
                    let first_row = (tap_row * kernel_width + w.phase.weight(kw)) * per_tap;
                    let rows = overlap(k, first_row..first_row + per_tap);
                    let pixel = src.pixel(0, [distance(d, kd), distance(h, kh), distance(w, kw)]);
                    let first_channel = self.first_channel + rows.start - first_row;
                    for run in src.blocks.runs(first_channel..first_channel + rows.len()) {
                        let segment = Segment {
                            a: pixel * src.pitch + src.blocks.offset(run.start),
                            b: (rows.start + run.start - first_channel) * matrix.row_step(),
                            len: run.len(),
                        };
                        count = segment.join(list, count, 1, matrix.row_step());
                    }
                }
            }
        }
        &list[..count]
    }

    /// Calls `visit` with each strip of `class`: the pixels where its windows start, and its own.
    #[inline]
    fn for_each_strip(
        &self,
        class: Class<'_>,
        max_rows: usize,
        visit: &mut dyn FnMut(&RowTable, &RowTable),
    ) {
        let [d, h, w] = class;
        let Shapes { src, dst } = self.shapes;
        // A class with no taps reads nothing, wherever its windows are said to start.
        let has_taps = class.iter().all(|axis| !axis.taps.is_empty());
        let start = |axis: &ClassAxis<'_>, output: usize| {
            if has_taps { axis.phase.position(output, axis.taps.start) as usize } else { 0 }
        };
        let steps = PixelPair {
            window: if has_taps { w.phase.per_output } else { 0 },
            own: w.phase.dst.step,
        };
        let mut strips = Strips::new(steps, max_rows, visit);
        for image in self.pixels.images.clone() {
            for od in d.outputs.clone() {
                for oh in h.outputs.clone() {
                    let ow = w.outputs.start;
                    let window = src.pixel(image, [start(d, od), start(h, oh), start(w, ow)]);
                    let window = window.saturating_sub(self.first_pixel);
                    let own = dst
                        .pixel(image, [d.phase.dst.at(od), h.phase.dst.at(oh), w.phase.dst.at(ow)]);
                    strips.add(PixelPair { window, own }, w.outputs.len());
                }
            }
        }
        strips.finish();
    }

    /// Adds the rows `k` of the weights to the sums of `class`. The box has `pixels_before` in its
    /// earlier classes.
    unsafe fn multiply(
        &self,
        class: Class<'_>,
        k: &Range<usize>,
        pixels_before: usize,
        buffers: &mut Buffers<'_>,
    ) {
        let cpu = self.plan.problem.cpu;
        let matrix = self.plan.matrix;
        let k_block = KBlock { is_first: k.start == 0, is_last: k.end == matrix.rows };
        let list = self.list_segments(class, k, buffers.segments);
        if list.is_empty() && !k_block.is_first && !k_block.is_last {
            return;
        }
        let columns = self.channels.len();
        let sums_pitch = match self.output.keeps_partial_sums(k_block) {
            true => columns.next_multiple_of(LINE),
            false => 0,
        };
        let partial_sums = &mut *buffers.partial_sums;
        let mut sums_row = pixels_before;
        let mut add = |pixels: &RowTable, multiply: &dyn Fn(&Target<'_>)| {
            let pitch = self.shapes.dst.pitch;
            let strip = StripRows { first: OutputRow::default(), table: pixels, pitch };
            let sums = &mut partial_sums[sums_row * sums_pitch..];
            // SAFETY: the pixels and the channels are the task's.
            unsafe {
                self.output.add_k_block(strip, self.channels.clone(), k_block, sums, multiply)
            };
            sums_row += pixels.len();
        };
        let data = self.input;
        let pitch = self.shapes.src.pitch;
        if matrix.is_narrow() {
            // Other rows of a window, and other phases, bring most of the input into the cache.
            let is_input_new = list.len() == 1 && phase_choices(&self.plan.phases) == 1;
            let product = DotProduct::new(cpu, self.weights, matrix.rows, columns, list)
                .prefetching(is_input_new);
            let max_rows = self.output.long_strip_rows(columns);
            return self.for_each_strip(class, max_rows, &mut |table, pixels| {
                // SAFETY: `add` gives a target for these rows and columns.
                add(pixels, &|target| unsafe {
                    product.multiply(AStrip { data, table, pitch }, target)
                })
            });
        }

        let b = BPanels {
            data: self.weights,
            panel_stride: matrix.rows * LINE,
            k_group: matrix.k_group(),
        };
        let prefetch = self.input_prefetch(class, list);
        if data.dtype() == self.plan.tile_dtype {
            let product = Product::new(
                cpu,
                b,
                Segments::new(list, 1, LINE),
                columns / self.groups,
                prefetch.what,
            )
            .for_groups(Groups {
                count: self.groups,
                a: self.shapes.src.blocks.offset(matrix.src_channels),
                b: matrix.start(1, 0),
            });
            let max_rows = product.long_strip_rows().min(self.output.long_strip_rows(columns));
            return self.for_each_strip(class, max_rows, &mut |table, pixels| {
                let ahead = self.prefetch_start(&prefetch, table);
                // SAFETY: as above.
                add(pixels, &|target| unsafe {
                    product.multiply(AStrip { data, table, pitch }, ahead, target)
                });
            });
        }

        // Each strip's windows are widened, with their segments end to end.
        let strip_segments = &mut buffers.strip_segments[..list.len()];
        let mut window_len = 0;
        for (to, &segment) in strip_segments.iter_mut().zip(list) {
            *to = Segment { a: window_len, ..segment };
            window_len += segment.len;
        }
        let widen = cpu.typed_passes(data.dtype()).pack.segments;
        let product =
            Product::new(cpu, b, Segments::new(strip_segments, 1, LINE), columns, prefetch.what);
        self.for_each_strip(class, STRIP, &mut |windows, pixels| {
            widen(data, windows, pitch, list, buffers.widened_strip);
            let a = AStrip::even(Slice::F32(buffers.widened_strip), windows.len(), window_len);
            let ahead = self.prefetch_start(&prefetch, windows);
            // SAFETY: as above.
            add(pixels, &|target| unsafe { product.multiply(a, ahead, target) });
        });
    }

    /// Windows that overlap little are not brought into the cache by their neighbours.
    fn input_prefetch(&self, [_, h, w]: Class<'_>, list: &[Segment]) -> InputPrefetch {
        let src = self.shapes.src;
        let size = self.input.dtype().bytes();
        let step = w.phase.per_output * src.pitch;
        let new_rows = h.phase.per_output;
        let is_ungrouped = self.plan.problem.geometry.groups == 1 && src.is_channels_last();
        let nothing = InputPrefetch { what: Prefetch::Nothing, distance: 0, drift: 0 };
        match *list {
            _ if src.len().min(self.input.len()) * size < tuning::CONV_PREFETCH_BYTES => nothing,
            // Each block of channels is a stream of its own, and they are too many for the processor.
            [_, _, ..] if !src.is_channels_last() => {
                let what = Prefetch::BytesPerSegment(STRIP * step * size);
                InputPrefetch { what, distance: step, drift: 0 }
            }
            [only] => {
                let what = match only.len == step {
                    true => Prefetch::Bytes(STRIP * step * size),
                    false => Prefetch::Rows { pitch: step * size, len: only.len * size },
                };
                let pixels_ahead = tuning::MIN_PREFETCH_DISTANCE / size / step.max(1);
                InputPrefetch {
                    what,
                    distance: only.a + pixels_ahead.saturating_sub(STRIP).max(1) * step,
                    drift: 0,
                }
            }
            // A row of windows fetches, front to back, the rows that the next one adds.
            [.., last] if is_ungrouped && (2..=h.taps.len()).contains(&new_rows) => InputPrefetch {
                what: Prefetch::Bytes(STRIP * step * new_rows * size),
                distance: (last.a / src.row_len() + 1) * src.row_len(),
                drift: new_rows - 1,
            },
            _ => nothing,
        }
    }

    /// Where the strip with these `windows` starts to prefetch.
    #[inline]
    fn prefetch_start(&self, prefetch: &InputPrefetch, windows: &RowTable) -> *const u8 {
        let src = &self.shapes.src;
        let (first, last) = windows.first_strip();
        let pixel = match prefetch.drift {
            0 => last,
            drift => first + first % src.width() * drift,
        };
        self.input.address(pixel * src.pitch + prefetch.distance)
    }
}
