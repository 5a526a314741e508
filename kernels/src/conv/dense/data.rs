//! Forward and backward-data passes. The input is read in place.
//!
//! Pixels whose windows meet the padding alike form a *class*. Each is a row of a product whose
//! segments are the taps that are not padding, so no zero is ever multiplied.

use std::ops::Range;

use super::Matrix;
use crate::conv::geometry::{Phase, Sides};
use crate::conv::grid::{Cell, Grid};
use crate::conv::{DataCall, DataKernel, Offer, Problem, WeightsLayout};
use crate::copy::{Loop, Plane};
use crate::epilogue::Row;
use crate::gemm::{
    DotProduct, Fetch, Lhs, Output, Product, Rhs, RowTable, STRIP, Segment, Segments, Stage,
    StripRows,
};
use crate::parallel::{block, blocks, even_block};
use crate::simd::fence;
use crate::{Kind, LINE, PREFETCH_BYTES, Resources, Scratch, ScratchSize, Slice, SliceMut};

/// The most rows of the weights that a tile runs through before it stores.
const DEPTH: usize = 1152;

/// The most sums that wait in scratch for their epilogue.
const WAITING: usize = 128 * 1024;

#[derive(Debug)]
pub(in crate::conv) struct Dense {
    problem: Problem,
    matrix: Matrix,
    phases: [Vec<Phase>; 3],
    /// The rows of the weights in a stage of the sum.
    depth: usize,
    /// The most columns in a task: their weights for one stage stay in the second-level cache.
    width: usize,
}

/// A box of pixels, at some columns of one group.
struct Task<'a> {
    kernel: &'a Dense,
    sides: Sides,
    /// From the group's first channel on.
    input: Slice<'a>,
    /// The pixel that `input` starts at.
    first_pixel: usize,
    /// From the first of the columns on.
    weights: Slice<'a>,
    output: &'a Output<'a>,
    /// Among those of all groups.
    channels: Range<usize>,
    cell: Cell,
}

/// Along one axis, outputs of a phase that share their taps.
#[derive(Clone)]
struct Span<'a> {
    phase: &'a Phase,
    outputs: Range<usize>,
    taps: Range<usize>,
}

struct Buffers<'a> {
    segments: &'a mut [Segment],
    /// The same segments, for rows that have been gathered.
    gathered_segments: &'a mut [Segment],
    gathered: &'a mut [f32],
    waiting: &'a mut [f32],
}

impl Dense {
    pub fn offer(problem: &Problem) -> Offer<Box<dyn DataKernel>> {
        let matrix = Matrix::of(problem, true);
        let phases = problem.geometry.axes.map(|axis| problem.direction.phases(axis));
        // A pixel uses only the taps of its phase, so a stage may span those of the others too.
        let used: usize = phases
            .iter()
            .map(|phases| phases.iter().map(|phase| phase.taps).max().unwrap_or(1).max(1))
            .product();
        let limit = if matrix.is_narrow() { 16 * DEPTH } else { DEPTH };
        let depth = match used * matrix.reads <= limit {
            true => matrix.rows,
            false => even_block(
                matrix.rows,
                limit,
                if matrix.reads <= limit { matrix.reads } else { LINE },
            ),
        };
        let bytes = depth.min(used * matrix.reads) * problem.kind.bytes();
        let widest = (problem.cpu.l2_bytes() / 2 / bytes).clamp(4 * LINE, 1024);
        let width =
            even_block(matrix.columns, widest, 4 * LINE).min(matrix.columns.next_multiple_of(LINE));
        Ok(Box::new(Dense { problem: *problem, matrix, phases, depth, width }))
    }

    /// Whether bf16 rows must be widened before a product can take them.
    fn gathers(&self) -> bool {
        self.problem.kind == Kind::Bf16
            && self.matrix.layout == WeightsLayout::Panels { pairs: false }
    }

    /// The room for one group's input. In place, its few lines of each pixel would crowd a few sets of
    /// the cache, and each tap would be a short segment of its own.
    fn compacted_len(&self) -> usize {
        let geometry = &self.problem.geometry;
        if geometry.groups > 1 && geometry.taps() > 1 && self.matrix.reads <= 4 * LINE {
            64 * 1024
        } else {
            0
        }
    }

    /// The lengths of the [`Buffers`].
    fn buffer_lens(&self) -> [usize; 3] {
        let gathered = if self.gathers() { STRIP * self.depth.min(DEPTH) + LINE } else { 0 };
        let waiting = if self.depth < self.matrix.rows { WAITING } else { STRIP * self.width };
        [self.depth / self.matrix.reads + 2, gathered, waiting]
    }

    fn buffers<'a>(&self, scratch: &mut Scratch<'a>) -> Buffers<'a> {
        let [segments, gathered, waiting] = self.buffer_lens();
        Buffers {
            segments: scratch.take(segments),
            gathered_segments: scratch.take(segments),
            gathered: scratch.take(gathered),
            waiting: scratch.take(waiting),
        }
    }

    /// The boxes, and the columns in a task. The cuts change no sum's order.
    fn cut(&self, sides: &Sides, workers: usize, waits: bool) -> (Grid, usize) {
        let (Sides { read, written }, groups) = (sides, self.problem.geometry.groups);
        let ([d, h, w], [step_d, step_h, step_w]) =
            (written.size, self.phases.each_ref().map(|phases| phases[0].written.step));
        let phases = self.phases.iter().map(Vec::len).product::<usize>();
        // Groups and phases pass over a box one after another, so its data must stay in cache.
        let bytes = 4 * (read.len() + written.len()) / written.pixels().max(1);
        let mut pixels = match groups * phases {
            1 => 1024,
            _ => (self.problem.cpu.l2_bytes() / 2 / bytes.max(1))
                .max(phases * if groups > 1 { 96 } else { 192 }),
        };
        let mut width = self.width;
        loop {
            let unit = if waits { [1; 4] } else { [1, step_d, step_h, step_w] };
            let most = if waits { pixels.min(WAITING / self.width) } else { pixels };
            let grid = Grid::contiguous([written.batch, d, h, w], most, unit);
            let tasks = grid.len() * groups * self.matrix.columns.div_ceil(width);
            if workers == 1 || tasks >= 8 * workers || tasks >= 2 * workers && tasks % workers == 0
            {
                return (grid, width);
            }
            pixels = pixels.min(written.pixels());
            if width > 4 * LINE && pixels < 4 * width * phases {
                width = (width / 2).next_multiple_of(4 * LINE);
            } else if pixels >= 4 * STRIP * phases {
                pixels = pixels.div_ceil(2);
            } else if width > LINE && tasks < workers {
                width = (width / 2).next_multiple_of(LINE);
            } else {
                return (grid, width);
            }
        }
    }
}

impl DataKernel for Dense {
    fn weights_layout(&self) -> WeightsLayout {
        self.matrix.layout
    }

    fn scratch(&self) -> ScratchSize {
        let [segments, gathered, waiting] = self.buffer_lens();
        ScratchSize::default()
            .and_shared::<f32>(self.problem.geometry.groups * self.matrix.columns)
            .and_each::<Segment>(segments)
            .and_each::<Segment>(segments)
            .and_each::<f32>(gathered)
            .and_each::<f32>(waiting)
            .and_each::<f32>(self.compacted_len())
    }

    fn run(&self, call: DataCall<'_>, resources: &mut Resources<'_>) {
        let (geometry, sides) = self.problem.check(&call);
        let (resources, Matrix { reads, rows, columns, .. }) =
            (&mut resources.reborrow(), self.matrix);
        let DataCall { input, weights, output, epilogue, .. } = call;
        let output = Output::new(
            self.problem.cpu,
            output,
            epilogue,
            sides.written.channels,
            &mut resources.scratch,
        );
        let workers = resources.workers_for(geometry.cycles());
        let (grid, width) = self.cut(&sides, workers, self.depth < rows && !output.is_direct());
        let parts = columns.div_ceil(width);
        // Whichever of the weights and the input is larger is walked only once.
        let columns_outermost = rows * columns > sides.read.len();
        let inner = if columns_outermost { grid.len() } else { geometry.groups * parts };
        let (count, bytes) = (grid.len() * geometry.groups * parts, self.scratch().per_worker());
        resources.share(workers, count, bytes, &|tasks, mut scratch| {
            let mut buffers = self.buffers(&mut scratch);
            let mut compacted = scratch.take_elements(self.problem.kind, self.compacted_len());
            for task in tasks {
                let (cell, part) = if columns_outermost {
                    (task % inner, task / inner)
                } else {
                    (task / inner, task % inner)
                };
                let (group, own) = (part / parts, block(columns, width, part % parts));
                let mut task = Task {
                    kernel: self,
                    sides,
                    input: input.skip(group * reads),
                    first_pixel: 0,
                    weights: weights.skip(self.matrix.start(group, own.start)),
                    output: &output,
                    channels: group * columns + own.start..group * columns + own.end,
                    cell: grid.get(cell),
                };
                task.compact(compacted.reborrow());
                // SAFETY: tasks differ in their box or their channels.
                unsafe { task.run(&mut buffers) };
            }
            fence();
        });
    }
}

impl<'a> Task<'a> {
    /// Copies the group's channels of the pixels that the box reads, if they fit in `to`.
    fn compact(&mut self, mut to: SliceMut<'a>) {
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
    unsafe fn run(&self, buffers: &mut Buffers<'_>) {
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
        for (kd, kh) in d.taps.clone().flat_map(|kd| h.taps.clone().map(move |kh| (kd, kh))) {
            for kw in w.taps.clone() {
                let tap = (d.phase.weight(kd) * kernel_height + h.phase.weight(kh)) * kernel_width
                    + w.phase.weight(kw);
                let own =
                    rows.start.max(tap * matrix.reads)..rows.end.min((tap + 1) * matrix.reads);
                if own.is_empty() {
                    continue;
                }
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
        let (Problem { cpu, kind, .. }, matrix, Sides { read, written }) =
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
            // SAFETY: `add_stage` gives a target for these rows and columns.
            self.for_each_strip(class, |table, pixels| {
                add(pixels, &|target| unsafe {
                    product.multiply(Lhs { data, table, pitch }, target)
                })
            });
            return count;
        }

        let rhs =
            Rhs { data: self.weights, panel_stride: matrix.rows * LINE, pairs: matrix.has_pairs() };
        if self.kernel.gathers() {
            let mut depth = 0;
            for (to, &segment) in buffers.gathered_segments.iter_mut().zip(list) {
                (*to, depth) = (Segment { a: depth, ..segment }, depth + segment.len);
            }
            let product = Product::new(
                cpu,
                rhs,
                Segments::new(&buffers.gathered_segments[..list.len()], 1, LINE),
                columns,
                Fetch::Nothing,
            );
            self.for_each_strip(class, |table, pixels| {
                segments.gather(cpu, Lhs { data, table, pitch }, buffers.gathered);
                let lhs = Lhs::even(Slice::F32(buffers.gathered), table.len(), depth);
                // SAFETY: as above.
                add(pixels, &|target| unsafe { product.multiply(lhs, std::ptr::null(), target) });
            });
            return count;
        }

        // With one tap no other strip brings a strip's input into the cache.
        let (step, bytes) =
            (class[2].phase.per_output * pitch * kind.bytes(), segments.depth() * kind.bytes());
        let fetch = match list.len() == 1 && read.len() * kind.bytes() >= PREFETCH_BYTES / 4 {
            true if step == bytes => Fetch::Run(STRIP * step),
            true => Fetch::Rows { pitch: step, len: bytes },
            false => Fetch::Nothing,
        };
        let product = Product::new(cpu, rhs, segments, columns, fetch);
        self.for_each_strip(class, |table, pixels| {
            let ahead = data
                .address(table.last() * pitch + list.first().map_or(0, |first| first.a))
                .wrapping_add(step);
            // SAFETY: as above.
            add(pixels, &|target| unsafe {
                product.multiply(Lhs { data, table, pitch }, ahead, target)
            });
        });
        count
    }
}
