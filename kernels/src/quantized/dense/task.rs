//! One task of a dense layer. It lists the rows that the tiles, or the matrix unit, then compute.

use std::ops::Range;

use super::lookahead::Lookahead;
use super::matrix::MatrixBuffers;
use super::plan::{Block, Dense};
use super::source::Source;
use crate::conv::{OutputRun, Phase, PixelBox};
use crate::cpu::tuning::{self, BYTE_MAX_BLOCK_COLUMNS, BYTE_STAGED_SUMS};
use crate::format::OutputRow;
use crate::micro::gemm::{STRIP, Segment};
use crate::micro::integer::matrix::MATRIX_TILE;
use crate::quantized::output::{Columns, Output};
use crate::quantized::weights::PackedWeights;
use crate::ranges::reach;
use crate::{LINE, Scratch, ScratchSize};

/// The most rows that are finished together.
const MAX_ROWS: usize = BYTE_STAGED_SUMS / LINE;
const _: () = assert!(MAX_ROWS <= 256 && MAX_ROWS.is_multiple_of(MATRIX_TILE));

/// What the source's zero points add to the sums: `factor` times a value for each run of K and each column.
#[derive(Clone, Copy)]
pub(super) struct ZeroPoints<'a> {
    pub factor: i32,
    /// For the weights.
    pub sums: &'a [i32],
    /// For the panel of ones.
    pub counts: &'a [i32],
    /// The distance between the counts of two groups.
    pub group_stride: usize,
}

/// A box of pixels of one product.
pub(super) struct Task<'a> {
    pub plan: &'a Dense,
    pub source: Source<'a>,
    pub weights: &'a PackedWeights,
    pub matrix: usize,
    pub zero_points: ZeroPoints<'a>,
    pub output: &'a Output<'a>,
    /// The number of the product's first pixel in the destination.
    pub first_row: usize,
    pub pixels: PixelBox,
}

/// A worker's scratch.
pub(super) struct Buffers<'a> {
    pub columns: Columns<'a>,
    pub segments: &'a mut [Segment],
    /// What each column's sum starts from.
    pub start: &'a mut [i32],
    /// Where each pixel's window starts in the source. Tiles may go on to a whole strip.
    pub windows: &'a mut [usize],
    pub rows: &'a mut [OutputRow],
    /// For the matrix unit, the number of each row's window.
    pub slots: &'a mut [u8],
    pub sums: &'a mut [f32],
    pub row_sums: &'a mut [f32],
    pub widened: &'a mut [u8],
}

/// How much of the lists in [`Buffers`] is filled.
#[derive(Clone, Copy, Default)]
pub(super) struct Listed {
    pub rows: usize,
    /// The matrix unit may have some that belong to no row, to keep the others evenly spaced.
    pub windows: usize,
    /// None is further on.
    pub last_window: usize,
}

impl Listed {
    /// Adds `count` windows, which are `step` apart.
    #[inline]
    fn add_windows(&mut self, list: &mut [usize], mut window: usize, step: usize, count: usize) {
        self.last_window = self.last_window.max(reach(count, step, window));
        for to in &mut list[self.windows..][..count] {
            *to = window;
            window += step;
        }
        self.windows += count;
    }

    /// Adds up to `most` spare windows, if that carries a tile of the matrix unit evenly on to `next`, or to its end.
    #[inline]
    fn bridge(&mut self, list: &mut [usize], next: usize, step: usize, most: usize) {
        let room = self.windows.next_multiple_of(MATRIX_TILE) - self.windows;
        if room > 0 && most > 0 && step > 0 {
            let first = list[self.windows - 1] + step;
            let gap = next.saturating_sub(first);
            let count = room.min(gap / step);
            if (1..=most).contains(&count) && (count == room || count * step == gap) {
                self.add_windows(list, first, step, count);
            }
        }
    }
}

const SUMS_LEN: usize = BYTE_STAGED_SUMS + STRIP * BYTE_MAX_BLOCK_COLUMNS;

impl<'a> Buffers<'a> {
    pub fn scratch(plan: &Dense, size: ScratchSize) -> ScratchSize {
        Columns::scratch(size)
            .and_each::<Segment>(plan.panels.runs)
            .and_each::<i32>(BYTE_MAX_BLOCK_COLUMNS)
            .and_each::<usize>(MAX_ROWS + STRIP)
            .and_each::<OutputRow>(MAX_ROWS)
            .and_each::<u8>(MAX_ROWS)
            .and_each::<f32>(SUMS_LEN)
            .and_each::<f32>((MAX_ROWS + STRIP) * LINE)
            .and_each::<u8>(plan.widened_block_bytes())
    }

    pub fn new(plan: &Dense, scratch: &mut Scratch<'a>) -> Self {
        Buffers {
            columns: Columns::new(scratch),
            segments: scratch.take(plan.panels.runs),
            start: scratch.take(BYTE_MAX_BLOCK_COLUMNS),
            windows: scratch.take(MAX_ROWS + STRIP),
            rows: scratch.take(MAX_ROWS),
            slots: scratch.take(MAX_ROWS),
            sums: scratch.take(SUMS_LEN),
            row_sums: scratch.take((MAX_ROWS + STRIP) * LINE),
            widened: scratch.take(plan.widened_block_bytes()),
        }
    }
}

/// Along one axis: outputs of a phase, and their taps that are not padding.
struct ClassAxis<'a> {
    phase: &'a Phase,
    outputs: Range<usize>,
    taps: Range<usize>,
}

/// Along depth, height and width.
type Class<'a> = [&'a ClassAxis<'a>; 3];

/// A block while its classes go by.
pub(super) struct Pass<'a> {
    pub block: Block,
    /// Its weights as they are packed, and all that follow.
    pub packed: &'a [u8],
    /// Whether the tiles read them from [`Buffers::widened`] instead.
    pub is_widened: bool,
    /// Whether it is the task's first, and whether it is the last.
    is_first: bool,
    is_last: bool,
    /// The pixels of the box, and how many of them are done.
    pub pixels: usize,
    done: usize,
}

impl Task<'_> {
    /// # Safety
    /// As for each method below: nothing else may access the task's pixels of the destination at these blocks.
    pub unsafe fn run(
        &self,
        blocks: Range<usize>,
        buffers: &mut Buffers<'_>,
        mut matrix: Option<&mut MatrixBuffers<'_>>,
    ) {
        let plan = self.plan;
        let panels = plan.panels;
        let pixels =
            self.pixels.images.len() * self.pixels.axes.iter().map(Range::len).product::<usize>();
        let channels = panels.groups * panels.outputs;
        for index in blocks.clone() {
            let block = plan.block(index);
            let scales = &self.weights.scales[self.matrix * channels + block.channels.start..];
            self.output.select(&mut buffers.columns, block.channels.clone(), Some(scales));
            let packed = &self.weights.matrices.bytes()
                [(self.matrix * panels.all_columns() + block.columns.start) * panels.k()..];
            let is_widened =
                !buffers.widened.is_empty() && pixels >= tuning::BYTE_WIDENING_MIN_ROWS;
            if is_widened {
                (plan.problem.cpu.kernels().quantized.operand.widen)(
                    &packed[..block.columns.len() * panels.k()],
                    buffers.widened,
                );
            }
            let (is_first, is_last) = (index == blocks.start, index + 1 == blocks.end);
            let pass = &mut Pass { block, packed, is_widened, is_first, is_last, pixels, done: 0 };
            self.for_each_class_axis(0, &mut |d| {
                self.for_each_class_axis(1, &mut |h| {
                    // SAFETY: every class lies inside the box.
                    self.for_each_class_axis(2, &mut |w| unsafe {
                        self.run_class([d, h, w], pass, buffers, matrix.as_deref_mut())
                    })
                })
            });
        }
    }

    fn for_each_class_axis(&self, axis: usize, visit: &mut dyn FnMut(&ClassAxis<'_>)) {
        for phase in &self.plan.phases[axis] {
            let outputs = phase.outputs_in(&self.pixels.axes[axis]);
            for OutputRun { outputs, mut taps } in self.plan.runs(axis, phase, outputs) {
                if axis == 2 && self.plan.panels.taps_per_run > 1 {
                    // They are one run of K.
                    taps = 0..1;
                }
                visit(&ClassAxis { phase, outputs, taps });
            }
        }
    }

    /// Lists the runs of a class, joining adjacent ones, and returns their number.
    fn list_segments(&self, [d, h, w]: Class<'_>, list: &mut [Segment]) -> usize {
        let panels = self.plan.panels;
        let [_, height, width] = self.plan.problem.geometry.kernel();
        let distance = |index: usize, axis: &ClassAxis<'_>, tap: usize| {
            (tap - axis.taps.start) * axis.phase.per_tap * self.source.strides[index]
        };
        let runs_per_row = width / panels.taps_per_run;
        let mut count = 0;
        for kd in d.taps.clone() {
            for kh in h.taps.clone() {
                for kw in w.taps.clone() {
                    let run = (d.phase.weight(kd) * height + h.phase.weight(kh)) * runs_per_row
                        + w.phase.weight(kw);
                    let a = distance(1, d, kd) + distance(2, h, kh) + distance(3, w, kw);
                    count = Segment { a, b: run * panels.run_pitch, len: panels.run_len }
                        .join(list, count, 1, 1);
                }
            }
        }
        count
    }

    /// Sets `start` to what cancels the source's zero points in `segments`. `sums` has a row of `pitch` for each run.
    pub(super) fn compensate(
        &self,
        segments: &[Segment],
        sums: &[i32],
        pitch: usize,
        start: &mut [i32],
    ) {
        let add_multiple = self.plan.problem.cpu.kernels().quantized.operand.add_multiple;
        let run_pitch = self.plan.panels.run_pitch;
        start.fill(0);
        for segment in
            segments.iter().filter(|segment| self.zero_points.factor != 0 && segment.len > 0)
        {
            for run in segment.b / run_pitch..(segment.b + segment.len).div_ceil(run_pitch) {
                add_multiple(&sums[run * pitch..], -self.zero_points.factor, start);
            }
        }
    }

    unsafe fn run_class(
        &self,
        class: Class<'_>,
        pass: &mut Pass<'_>,
        buffers: &mut Buffers<'_>,
        mut matrix: Option<&mut MatrixBuffers<'_>>,
    ) {
        let [d, h, w] = class;
        let panels = self.plan.panels;
        let dst = self.plan.problem.shapes().dst;
        let segments = self.list_segments(class, buffers.segments);
        let columns = &pass.block.columns;
        let sums = &self.zero_points.sums
            [self.matrix * panels.runs * panels.all_columns() + columns.start..];
        self.compensate(
            &buffers.segments[..segments],
            sums,
            panels.all_columns(),
            &mut buffers.start[..columns.len()],
        );

        // A class with no taps reads nothing, wherever its windows are said to start.
        let Source { origin, strides, .. } = self.source;
        let strides = if segments > 0 { strides } else { [0; 4] };
        let offset = |index: usize, axis: &ClassAxis<'_>, output: usize| {
            ((axis.phase.position(output, axis.taps.start) - origin[index]) as usize)
                .wrapping_mul(strides[index])
        };
        let window_step = w.phase.per_output * strides[3];
        let mut max_rows =
            (BYTE_STAGED_SUMS / pass.block.channels.len().next_multiple_of(LINE) / STRIP).max(1)
                * STRIP;
        if self.finishes_in_tiles() {
            max_rows = MAX_ROWS;
        }
        let mut spare_rows = 0;
        let has_slots = matrix.is_some();
        if let Some(matrix) = &mut matrix {
            spare_rows = (tuning::MATRIX_SPARE_SUMS / columns.len().min(panels.columns))
                .min(w.outputs.len().min(MATRIX_TILE) / 2);
            matrix.list_steps(&buffers.segments[..segments]);
            max_rows = MAX_ROWS;
        }
        let mut run = |listed: Listed, buffers: &mut Buffers<'_>| {
            let ahead =
                self.lookahead(pass, listed, buffers.windows[0], &buffers.segments[..segments]);
            // SAFETY: the same contract.
            unsafe {
                match &mut matrix {
                    Some(matrix) => self.run_on_matrix_unit(listed, ahead, pass, buffers, matrix),
                    None => self.run_rows(listed, segments, ahead, pass, buffers),
                }
            }
            pass.done += listed.rows;
        };
        let mut listed = Listed::default();
        for image in self.pixels.images.clone() {
            for od in d.outputs.clone() {
                for oh in h.outputs.clone() {
                    let ow = w.outputs.start;
                    let mut window = (image - origin[0] as usize) * strides[0]
                        + offset(1, d, od)
                        + offset(2, h, oh)
                        + offset(3, w, ow);
                    let mut row = self.first_row
                        + dst.pixel(
                            image,
                            [d.phase.dst.at(od), h.phase.dst.at(oh), w.phase.dst.at(ow)],
                        );
                    let mut left = w.outputs.len();
                    listed.bridge(buffers.windows, window, window_step, spare_rows);
                    while left > 0 {
                        if listed.windows == max_rows {
                            run(std::mem::take(&mut listed), buffers);
                        }
                        let count = left.min(max_rows - listed.windows);
                        for to in &mut buffers.rows[listed.rows..][..count] {
                            *to = OutputRow::at(row, dst.channels);
                            row += w.phase.dst.step;
                        }
                        if has_slots {
                            let mut slot = listed.windows as u8;
                            for to in &mut buffers.slots[listed.rows..][..count] {
                                *to = slot;
                                slot = slot.wrapping_add(1);
                            }
                        }
                        listed.rows += count;
                        listed.add_windows(buffers.windows, window, window_step, count);
                        window += count * window_step;
                        left -= count;
                    }
                }
            }
        }
        if listed.rows > 0 {
            run(listed, buffers);
        }
    }

    /// The largest thing that will soon come from afar, after the `listed` windows, from `first` on.
    fn lookahead(
        &self,
        pass: &Pass<'_>,
        listed: Listed,
        first: usize,
        segments: &[Segment],
    ) -> Lookahead {
        let panels = self.plan.panels;
        let block_bytes = pass.block.columns.len() * panels.k();
        let pixel_bytes = self.source.strides[3];
        let own = pass.done..pass.done + listed.rows;
        let last = listed.last_window;
        let span = last - first + pixel_bytes;
        let reads_all = self.plan.has_large_source
            && pass.block.groups.len() == panels.groups
            && span <= 2 * listed.rows * pixel_bytes;
        let has_next_block = !pass.is_last
            || pass.packed.len() >= 2 * block_bytes && pass.pixels * pixel_bytes < block_bytes;
        match (self.source.following, segments.last()) {
            _ if pass.pixels <= STRIP / 2 => {
                Lookahead::after(pass.packed, tuning::BYTE_PREFETCH_DISTANCE, block_bytes)
            }
            (None, Some(end))
                if pass.is_first
                    && reads_all
                    && (!has_next_block || pass.pixels * pixel_bytes > block_bytes) =>
            {
                Lookahead::after(self.source.bytes, last + end.a + end.len, span)
            }
            _ if has_next_block => {
                Lookahead::after(pass.packed, block_bytes, block_bytes).share(own, pass.pixels)
            }
            (Some(following), _) if self.plan.has_large_source => following.share(own, pass.pixels),
            _ => Lookahead::after(pass.packed, 0, 0),
        }
    }

    /// The scales of adjacent `rows`, if they were rounded from floats.
    #[inline]
    pub(super) fn row_scales(&self, rows: &[OutputRow]) -> Option<&[f32]> {
        self.source
            .row_scales
            .map(|scales| &scales[rows[0].index - self.first_row - self.pixels.axes[2].start..])
    }
}
