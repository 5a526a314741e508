//! One task of a forward or backward-data pass.
//!
//! Pixels whose windows meet the padding alike form a *class*. Each is a row of a product whose
//! segments are the taps that are not padding, so no zero is ever multiplied.

use std::ops::Range;

use super::Dense;
use crate::conv::Problem;
use crate::conv::geometry::{Phase, Sides};
use crate::conv::grid::Cell;
use crate::copy::{Loop, Plane};
use crate::epilogue::Row;
use crate::gemm::{
    DotProduct, Fetch, Lhs, Output, Product, Rhs, RowTable, STRIP, Segment, Segments, Stage,
    StripRows,
};
use crate::parallel::blocks;
use crate::{Kind, LINE, PREFETCH_BYTES, Slice, SliceMut};

/// A box of pixels, at some columns of one group.
pub(super) struct Task<'a> {
    pub kernel: &'a Dense,
    pub sides: Sides,
    /// From the group's first channel on.
    pub input: Slice<'a>,
    /// The pixel that `input` starts at.
    pub first_pixel: usize,
    /// From the first of the columns on.
    pub weights: Slice<'a>,
    pub output: &'a Output<'a>,
    /// Among those of all groups.
    pub channels: Range<usize>,
    pub cell: Cell,
}

/// Along one axis, outputs of a phase that share their taps.
#[derive(Clone)]
struct Span<'a> {
    phase: &'a Phase,
    outputs: Range<usize>,
    taps: Range<usize>,
}

pub(super) struct Buffers<'a> {
    pub segments: &'a mut [Segment],
    /// The same segments, for rows that have been gathered.
    pub gathered_segments: &'a mut [Segment],
    pub gathered: &'a mut [f32],
    pub waiting: &'a mut [f32],
}

impl<'a> Task<'a> {
    /// Copies the group's channels of the pixels that the box reads, if they fit in `to`.
    pub fn compact(&mut self, mut to: SliceMut<'a>) {
        let (read, reads) = (self.sides.read, self.kernel.matrix.reads);
        if to.as_slice().is_empty() {
            return;
        }
        let extents: [[usize; 2]; 3] = std::array::from_fn(|axis| {
            let spans = self.kernel.phases[axis].iter().flat_map(|phase| self.spans(axis, phase));
            spans.filter(|span| !span.taps.is_empty()).fold(
                [read.size[axis] - 1, 0],
                |[low, high], Span { phase, outputs, taps }| {
                    [
                        low.min(phase.position(outputs.start, taps.start) as usize),
                        high.max(phase.position(outputs.end - 1, taps.end - 1) as usize),
                    ]
                },
            )
        });
        let first = read.pixel(self.cell[0].start, extents.map(|extent| extent[0]));
        let pixels = first..read.pixel(self.cell[0].end - 1, extents.map(|extent| extent[1])) + 1;
        if pixels.len() * reads <= to.as_slice().len() {
            let (rows, columns) = (
                Loop { count: pixels.len(), from: read.channels, to: reads },
                Loop { count: reads, ..Loop::ONCE },
            );
            Plane { layers: Loop::ONCE, rows, columns }.copy(
                self.kernel.problem.cpu,
                self.input.skip(first * read.channels),
                to.reborrow(),
            );
            (self.input, self.first_pixel, self.sides.read.channels) =
                (to.into_slice(), first, reads);
        }
    }

    fn spans<'p>(&self, axis: usize, phase: &'p Phase) -> impl Iterator<Item = Span<'p>> {
        phase.spans(phase.outputs_in(&self.cell[axis + 1])).map(move |[outputs, taps]| Span {
            phase,
            outputs,
            taps,
        })
    }

    /// # Safety
    /// As for each method below: nothing else may access the task's part of the output.
    pub unsafe fn run(&self, buffers: &mut Buffers<'_>) {
        let Dense { phases: [depths, heights, widths], matrix, depth, .. } = self.kernel;
        for rows in blocks(0..matrix.rows, *depth) {
            let mut pixels_before = 0;
            for d in depths.iter().flat_map(|phase| self.spans(0, phase)) {
                for h in heights.iter().flat_map(|phase| self.spans(1, phase)) {
                    for w in widths.iter().flat_map(|phase| self.spans(2, phase)) {
                        // SAFETY: every span lies inside the box.
                        pixels_before +=
                            unsafe { self.class([&d, &h, &w], &rows, pixels_before, buffers) };
                    }
                }
            }
        }
    }

    /// Lists the taps of `class` that are among `rows` of the weights, joining adjacent ones.
    fn list_segments<'s>(
        &self,
        class: [&Span<'_>; 3],
        rows: &Range<usize>,
        list: &'s mut [Segment],
    ) -> &'s [Segment] {
        let ([d, h, w], read, mut len) = (class, self.sides.read, 0usize);
        let (matrix, [_, kernel_height, kernel_width]) =
            (self.kernel.matrix, self.kernel.problem.geometry.kernel());
        let distance = |span: &Span<'_>, tap: usize| (tap - span.taps.start) * span.phase.per_tap;
        // Looking at every tap in every stage would take time that is quadratic in the taps.
        let is_whole = rows.len() == matrix.rows;
        let among_rows = |span: &Span<'_>, first_row: usize, rows_per_tap: usize| {
            if is_whole {
                return span.taps.clone();
            }
            let [start, end] = [rows.start, rows.end].map(|row| row.saturating_sub(first_row));
            let taps = span.phase.taps_among(start / rows_per_tap..end.div_ceil(rows_per_tap));
            taps.start.max(span.taps.start)..taps.end.min(span.taps.end)
        };
        let per_line = kernel_width * matrix.reads;
        let lines = among_rows(d, 0, kernel_height * per_line).flat_map(|kd| {
            let plane = d.phase.weight(kd) * kernel_height;
            among_rows(h, plane * per_line, per_line)
                .map(move |kh| (kd, kh, plane + h.phase.weight(kh)))
        });
        for (kd, kh, line) in lines {
            for kw in among_rows(w, line * per_line, matrix.reads) {
                let tap = line * kernel_width + w.phase.weight(kw);
                let own =
                    rows.start.max(tap * matrix.reads)..rows.end.min((tap + 1) * matrix.reads);
                let pixel = read.pixel(0, [distance(d, kd), distance(h, kh), distance(w, kw)]);
                let (a, b) = (
                    pixel * read.channels + own.start - tap * matrix.reads,
                    own.start * matrix.row_step(),
                );
                len = Segment { a, b, len: own.len() }.join(list, len, [1, matrix.row_step()]);
            }
        }
        &list[..len]
    }

    /// Calls `visit` with each strip of `class`: the pixels where its windows start, and its own.
    #[inline]
    fn for_each_strip(&self, class: [&Span<'_>; 3], mut visit: impl FnMut(&RowTable, &RowTable)) {
        let ([d, h, w], Sides { read, written }) = (class, self.sides);
        let (mut windows, mut pixels) = (RowTable::default(), RowTable::default());
        // A class with no taps reads nothing, wherever its windows are said to start.
        let reads = class.iter().all(|span| !span.taps.is_empty());
        let start = |span: &Span<'_>, output: usize| {
            if reads { span.phase.position(output, span.taps.start) as usize } else { 0 }
        };
        let step = if reads { w.phase.per_output } else { 0 };
        for image in self.cell[0].clone() {
            for (od, oh) in
                d.outputs.clone().flat_map(|od| h.outputs.clone().map(move |oh| (od, oh)))
            {
                let window = read
                    .pixel(image, [start(d, od), start(h, oh), start(w, w.outputs.start)])
                    .saturating_sub(self.first_pixel);
                let pixel = written.pixel(
                    image,
                    [
                        d.phase.written.at(od),
                        h.phase.written.at(oh),
                        w.phase.written.at(w.outputs.start),
                    ],
                );
                let mut done = 0;
                while done < w.outputs.len() {
                    let count = (w.outputs.len() - done).min(STRIP - pixels.len());
                    windows.extend(window + done * step, step, count);
                    pixels.extend(pixel + done * w.phase.written.step, w.phase.written.step, count);
                    done += count;
                    if pixels.len() == STRIP {
                        visit(&windows, &pixels);
                        windows.clear();
                        pixels.clear();
                    }
                }
            }
        }
        if pixels.len() > 0 {
            visit(&windows, &pixels);
        }
    }

    /// Adds `rows` of the weights to the sums of `class`. Returns the number of its pixels.
    unsafe fn class(
        &self,
        class: [&Span<'_>; 3],
        rows: &Range<usize>,
        pixels_before: usize,
        buffers: &mut Buffers<'_>,
    ) -> usize {
        let (Problem { cpu, .. }, matrix, Sides { read, written }) =
            (self.kernel.problem, self.kernel.matrix, self.sides);
        let count = class.iter().fold(self.cell[0].len(), |count, span| count * span.outputs.len());
        let stage = Stage { first: rows.start == 0, last: rows.end == matrix.rows };
        let list = self.list_segments(class, rows, buffers.segments);
        if list.is_empty() && !stage.first && !stage.last {
            return count;
        }
        let (segments, columns) = (Segments::new(list, 1, matrix.row_step()), self.channels.len());
        let (waiting, padded) = (&mut *buffers.waiting, columns.next_multiple_of(LINE));
        let waits = !(stage.first && stage.last || self.output.is_direct());
        let mut waiting_at = if waits { pixels_before * padded } else { 0 };
        let mut add = |pixels: &RowTable, multiply: &dyn Fn(&crate::gemm::Target<'_>)| {
            let rows = StripRows { first: Row::default(), table: pixels, pitch: written.channels };
            // SAFETY: the pixels and the channels are the task's.
            unsafe {
                self.output.add_stage(
                    rows,
                    self.channels.clone(),
                    stage,
                    &mut waiting[waiting_at..],
                    multiply,
                )
            };
            waiting_at += if waits { pixels.len() * padded } else { 0 };
        };
        let (data, pitch) = (self.input, read.channels);
        if matrix.is_narrow() {
            let product = DotProduct::new(cpu, self.weights, matrix.rows, columns, list);
            self.for_each_strip(class, |table, pixels| {
                // SAFETY: `add_stage` gives a target for these rows and columns.
                add(pixels, &|target| unsafe {
                    product.multiply(Lhs { data, table, pitch }, target)
                })
            });
            return count;
        }

        let rhs =
            Rhs { data: self.weights, panel_stride: matrix.rows * LINE, pairs: matrix.has_pairs() };
        let (fetch, ahead) = self.ahead(class, list);
        if self.kernel.widens() && data.kind() == Kind::Bf16 {
            let mut depth = 0;
            for (to, &segment) in buffers.gathered_segments.iter_mut().zip(list) {
                (*to, depth) = (Segment { a: depth, ..segment }, depth + segment.len);
            }
            let product = Product::new(
                cpu,
                rhs,
                Segments::new(&buffers.gathered_segments[..list.len()], 1, LINE),
                columns,
                fetch,
            );
            self.for_each_strip(class, |table, pixels| {
                segments.gather(cpu, Lhs { data, table, pitch }, buffers.gathered);
                let lhs = Lhs::even(Slice::F32(buffers.gathered), table.len(), depth);
                // SAFETY: as above.
                add(pixels, &|target| unsafe { product.multiply(lhs, ahead(table), target) });
            });
            return count;
        }

        let product = Product::new(cpu, rhs, segments, columns, fetch);
        self.for_each_strip(class, |table, pixels| {
            // SAFETY: as above.
            add(pixels, &|target| unsafe {
                product.multiply(Lhs { data, table, pitch }, ahead(table), target)
            });
        });
        count
    }

    /// What a strip prefetches, and where that starts given its windows. Windows that overlap little
    /// are not brought into the cache by their neighbours.
    fn ahead(
        &self,
        [_, h, w]: [&Span<'_>; 3],
        list: &[Segment],
    ) -> (Fetch, impl Fn(&RowTable) -> *const u8) {
        let (input, read, size) = (self.input, self.sides.read, self.input.kind().bytes());
        let (step, row) = (w.phase.per_output * read.channels, read.size[2] * read.channels);
        let (down, is_ungrouped) = (h.phase.per_output, self.kernel.problem.geometry.groups == 1);
        let (fetch, distance, drift) = match *list {
            _ if read.len().min(input.len()) * size < PREFETCH_BYTES / 4 => (Fetch::Nothing, 0, 0),
            [only] if only.len == step => (Fetch::Run(STRIP * step * size), only.a + step, 0),
            [only] => (Fetch::Rows { pitch: step * size, len: only.len * size }, only.a + step, 0),
            // A row of windows fetches, front to back, the rows that the next one adds.
            [.., last] if is_ungrouped && (2..=h.taps.len()).contains(&down) => {
                (Fetch::Run(STRIP * step * down * size), (last.a / row + 1) * row, down - 1)
            }
            _ => (Fetch::Nothing, 0, 0),
        };
        (fetch, move |windows: &RowTable| {
            let pixel = match drift {
                0 => windows.last(),
                _ => windows.numbers()[0] + windows.numbers()[0] % read.size[2] * drift,
            };
            input.address(pixel * read.channels + distance)
        })
    }
}
