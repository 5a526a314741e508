//! The walk over a box of pixels that all three sliding passes share.
//!
//! ```text
//! for each row of the box, for each run of equal tiles in it:
//!     for each tile, for each line of channels                or the other way round, if lines are few
//! ```
//!
//! With blocks of channels each line is a plane of its own. Rows that meet the padding alike then go
//! together, innermost.

use std::ops::Range;

use super::sliding_plan::{Pass, SlidingPlan, WidthPhase};
use crate::conv::geometry::Shapes;
use crate::conv::grid::PixelBox;
use crate::conv::phase::{Phase, Progression};
use crate::cpu::tuning::{
    SLIDING_BOX_COLUMNS, SLIDING_BOX_ROWS, SLIDING_JOINED_ROW_PIXELS, SLIDING_NEXT_PLANES_BYTES,
    SLIDING_PLANE_PREFETCH_BYTES,
};
use crate::format::{ColumnBlocks, Image};
use crate::micro::Clip;
use crate::micro::depthwise::{
    LinePrefetch, Places, SlidingRun, SlidingTile, Store, padded_columns,
};
use crate::ranges::even_block;
use crate::{DataType, LINE};

/// Equal tiles, side by side in one phase of a row. Positions are in pixels.
#[derive(Clone, Copy)]
pub(super) struct TileRun<'a> {
    tile: &'a SlidingTile,
    phase: &'a Phase,
    count: usize,
    /// See [`SlidingRun::columns`].
    columns: u32,
    first_tap: usize,
    input: isize,
    output: usize,
}

/// Evenly spaced rows of a box. Positions are in pixels.
#[derive(Clone, Copy, Default)]
pub(super) struct BoxRow {
    /// The window's rows that are not padding.
    window_rows: usize,
    /// The rows from the first of those to the window's end, padding included.
    rows_to_end: usize,
    first_tap: usize,
    input: usize,
    output: usize,
    count: usize,
    /// From one of them to the next.
    input_step: usize,
    output_step: usize,
}

impl BoxRow {
    /// Takes in a later `row`, if it is like these and continues them.
    fn join(&mut self, row: &BoxRow) -> bool {
        let window = |row: &BoxRow| (row.window_rows, row.rows_to_end, row.first_tap);
        if window(self) != window(row) {
            return false;
        }
        if self.count == 1 {
            self.input_step = row.input.wrapping_sub(self.input);
            self.output_step = row.output - self.output;
        }
        let continues = row.input
            == self.input.wrapping_add(self.input_step.wrapping_mul(self.count))
            && row.output == self.output + self.output_step * self.count;
        self.count += usize::from(continues);
        continues
    }
}

impl TileRun<'_> {
    /// The numbers of the output pixels that it has in the first of `row`.
    #[inline]
    pub fn outputs(&self, row: &BoxRow) -> Progression {
        let count = self.count * self.tile.pixels;
        Progression { first: row.output + self.output, step: self.phase.dst.step, count }
    }
}

/// The memory that some channels of a run use.
#[derive(Clone, Copy)]
pub(super) struct RunOperands {
    /// The first of the channels in the input's first pixel.
    pub input: *const u8,
    /// [`SlidingPlan::weights_per_line`] elements for each line of the channels.
    pub weights: *mut f32,
    /// The first of the channels in the run's first output, which a gradient only reads.
    pub output: *mut u8,
    /// The size of an output element.
    pub output_size: usize,
    /// The elements between the run's outputs.
    pub output_pitch: usize,
    /// Those of the output's channels.
    pub output_blocks: ColumnBlocks,
    /// At least a line of them.
    pub channels: usize,
    pub store: Store,
    pub clip: Option<Clip>,
}

/// The rows and runs of a box. A worker keeps one, as the runs rarely change between boxes.
pub(super) struct Walk<'a> {
    plan: &'a SlidingPlan,
    shapes: Shapes,
    rows: [BoxRow; SLIDING_BOX_ROWS],
    row_count: usize,
    joins_rows: bool,
    /// The window's planes that are not padding, or 1 if all are.
    planes: usize,
    runs: [Option<TileRun<'a>>; SLIDING_BOX_COLUMNS],
    columns: Range<usize>,
}

/// The phase that has the output at `position`, and that output's number in it.
fn locate(phases: &[Phase], position: usize) -> (&Phase, usize) {
    match phases[0].dst.step {
        1 => (&phases[0], position),
        step => (&phases[position % step], position / step),
    }
}

/// The tile to start `outputs` with, and its [`SlidingRun::columns`].
fn first_tile(width: &WidthPhase, outputs: Range<usize>) -> (&SlidingTile, u32) {
    let WidthPhase { phase, tiles } = width;
    let max_pixels = even_block(outputs.len(), tiles[0].pixels, 1);
    let edge = padded_columns(phase.taps);
    let fitting = tiles.iter().filter(|tile| tile.pixels <= max_pixels).find_map(|tile| {
        let len = (tile.pixels - 1) * phase.stride() + phase.taps.max(1);
        let inside = phase.inside(outputs.start, len);
        let fits = tile.pixels == 1 || inside.start <= edge && inside.end + edge >= len;
        fits.then_some((tile, (1 << inside.end) - (1 << inside.start)))
    });
    fitting.expect("one pixel always fits")
}

impl<'a> Walk<'a> {
    /// An empty walk, for tensors of these `shapes`. Rows go one by one unless the destination is used
    /// `in_place`.
    pub fn new(plan: &'a SlidingPlan, shapes: Shapes, in_place: bool) -> Self {
        let joins_rows = in_place
            && !shapes.src.is_channels_last()
            && shapes.dst.width() <= SLIDING_JOINED_ROW_PIXELS;
        let runs = [None; SLIDING_BOX_COLUMNS];
        Walk {
            plan,
            shapes,
            rows: Default::default(),
            row_count: 0,
            joins_rows,
            planes: 1,
            runs,
            columns: 0..0,
        }
    }

    pub fn rows(&self) -> &[BoxRow] {
        &self.rows[..self.row_count]
    }

    pub fn runs(&self) -> impl Iterator<Item = &TileRun<'a>> {
        self.runs.iter().map_while(Option::as_ref)
    }

    /// Makes it the walk of a box from the plan's grid.
    pub fn move_to(&mut self, pixels: PixelBox) {
        let PixelBox { images, axes: [depths, heights, columns] } = pixels;
        let Shapes { src, dst } = self.shapes;
        let [_, kernel_height, kernel_width] = self.plan.problem.geometry.kernel();
        let (depth, d) = locate(&self.plan.depth, depths.start);
        let planes = depth.inside(d, depth.taps);
        self.planes = planes.len().max(1);
        self.row_count = 0;
        for position in heights {
            let (height, h) = locate(&self.plan.height, position);
            let taps = height.inside(h, if planes.is_empty() { 0 } else { height.taps });
            let output = dst.pixel(images.start, [depths.start, position, 0]);
            let mut row = BoxRow { window_rows: taps.len(), output, count: 1, ..BoxRow::default() };
            if !taps.is_empty() {
                let first_input = [
                    depth.position(d, planes.start) as usize,
                    height.position(h, taps.start) as usize,
                    0,
                ];
                let tap_row =
                    depth.weight(planes.start) * kernel_height + height.weight(taps.start);
                row.rows_to_end = height.taps - taps.start;
                row.input = src.pixel(images.start, first_input);
                // The bias comes first.
                row.first_tap = 1 + tap_row * kernel_width;
            }
            let mut earlier = self.rows[..self.row_count].iter_mut();
            if !(self.joins_rows && earlier.any(|earlier| earlier.join(&row))) {
                self.rows[self.row_count] = row;
                self.row_count += 1;
            }
        }
        if self.columns != columns {
            self.columns = columns;
            self.cut_into_runs();
        }
    }

    fn cut_into_runs(&mut self) {
        let mut count = 0;
        self.runs.fill(None);
        for width in &self.plan.width {
            let phase = &width.phase;
            let mut outputs = phase.outputs_in(&self.columns);
            while !outputs.is_empty() {
                let (tile, columns) = first_tile(width, outputs.clone());
                if let [.., Some(last)] = &mut self.runs[..count]
                    && std::ptr::eq(last.tile, tile)
                    && last.columns == columns
                {
                    // Each phase has its own copies of the tiles, so this one is in the same phase.
                    last.count += 1;
                } else {
                    self.runs[count] = Some(TileRun {
                        tile,
                        phase,
                        count: 1,
                        columns,
                        first_tap: self.plan.tap_slots[phase.first_tap].unwrap_or(0),
                        input: phase.position(outputs.start, 0),
                        output: phase.dst.at(outputs.start),
                    });
                    count += 1;
                }
                outputs.start += tile.pixels;
            }
        }
    }

    /// The distance to the line of the odd channels. It moves back to end with them, which repeats some
    /// work and spares every kernel a masked variant.
    #[inline]
    fn last_line(&self, operands: &RunOperands) -> Places<usize> {
        let first = operands.channels - LINE;
        Places {
            input: self.shapes.src.blocks.offset(first) * self.plan.problem.dtype.bytes(),
            weights: operands.channels / LINE * self.plan.weights_per_line() * size_of::<f32>(),
            output: operands.output_blocks.offset(first) * operands.output_size,
        }
    }

    /// Computes `run` in `row`.
    ///
    /// # Safety
    /// Both must be this walk's. The input must hold its source in the problem's type, and the caller
    /// must own the weights and the outputs that `operands` describes, and keep what its [`Store`] asks.
    #[inline]
    pub unsafe fn compute(&self, row: &BoxRow, run: &TileRun<'_>, operands: RunOperands) {
        let RunOperands { output_size, output_blocks, channels, store, clip, .. } = operands;
        let Walk { plan, shapes: Shapes { src, dst }, .. } = *self;
        let TileRun { tile, phase, .. } = *run;
        assert!(channels >= LINE);
        let depth = &plan.depth[0];
        let height = &plan.height[0];
        let size = plan.problem.dtype.bytes();
        let pixel_pitch = src.pitch * size;
        let whole_pixels = plan.takes_whole_pixels;
        let lines = channels / LINE;
        let lines_are_innermost = row.count == 1 && lines > if whole_pixels { 1 } else { 2 };

        // In one dimension the rows to prefetch are further along the only one.
        let pixels_in_rows = |image: Image, rows: usize| {
            if image.height() == 1 { LINE } else { image.width().wrapping_mul(rows) }
        };
        // A call that takes whole, adjacent pixels fetches the later ones front to back, which the
        // processor's own prefetcher follows.
        let is_linear = whole_pixels && lines_are_innermost;
        let prefetch = |image: Image, pixels_ahead: usize, step: usize, pixels: usize| {
            let pixel_pitch = image.pitch * size;
            let mut distance = pixels_ahead.wrapping_mul(pixel_pitch);
            if !image.is_channels_last() {
                // The same place in the planes that are walked next, if that will stay in cache.
                distance = image.blocks.offset(channels) * size;
                if distance > SLIDING_NEXT_PLANES_BYTES {
                    distance = SLIDING_PLANE_PREFETCH_BYTES;
                }
            }
            let pitch = step.wrapping_mul(pixel_pitch);
            let each_pixel = LinePrefetch { distance, drift: 0, pitch, half: 0 };
            if image.pitch < LINE {
                // Each half has a plane of its own, in which two pixels share a line. Where those are
                // in two phases, each fetches for half of its tile.
                let pitch = if step == 1 { 2 * pitch } else { pitch };
                let share = (pixels / 2).wrapping_mul(pitch);
                let distance =
                    distance.wrapping_add(if step > 1 { run.output % 2 * share } else { 0 });
                let half = (image.blocks.pitch * size).wrapping_sub(share);
                LinePrefetch { distance, drift: 0, pitch, half }
            } else if is_linear && channels == image.pitch && step == 1 {
                LinePrefetch { drift: (pixels - 1) * LINE * size, pitch: LINE * size, ..each_pixel }
            } else {
                each_pixel
            }
        };
        let plane_step = depth.per_tap.wrapping_mul(src.height() * src.width());
        let input_prefetch = plan.prefetches.then(|| {
            // Earlier boxes have read all the planes but the last.
            let last_plane = plane_step.wrapping_mul(self.planes - 1);
            let next_row = pixels_in_rows(src, height.per_tap * row.rows_to_end);
            let pixels_ahead =
                last_plane.wrapping_add(next_row).wrapping_add(phase.taps / 2 * phase.per_tap);
            prefetch(src, pixels_ahead, phase.per_tap, tile.pixels * phase.stride())
        });
        let streams = store == Store::Lines && plan.problem.dtype == DataType::F32;
        let fetches_output = plan.pass == Pass::Gradient || whole_pixels && !streams;
        let output_prefetch = (plan.prefetches && fetches_output)
            .then(|| prefetch(dst, pixels_in_rows(dst, 1), phase.dst.step, tile.pixels));

        let first_input = row.input.wrapping_add_signed(run.input).wrapping_mul(pixel_pitch);
        let start = Places {
            input: operands.input.cast_mut().wrapping_add(first_input),
            weights: operands.weights.cast::<u8>(),
            output: operands.output,
        };
        let weights_line = LINE * size_of::<f32>();
        let output_pitch = operands.output_pitch * output_size;
        let line_step = Places {
            input: src.blocks.offset(LINE) * size,
            weights: plan.weights_per_line() * size_of::<f32>(),
            output: output_blocks.offset(LINE) * output_size,
        };
        let tile_step = Places {
            input: (tile.pixels * phase.per_output).wrapping_mul(pixel_pitch),
            weights: 0,
            output: tile.pixels * output_pitch,
        };
        let rows = if phase.taps == 0 { 0 } else { row.window_rows };
        let row_pitch = pixels_in_rows(src, height.per_tap).wrapping_mul(pixel_pitch);
        let tap_row = (plan.tap_slots.len() * weights_line) as isize;
        let tap_rows_per_plane =
            depth.tap_step.wrapping_mul(plan.problem.geometry.kernel()[1] as isize);
        let mut tiles = SlidingRun {
            start,
            step: line_step,
            input_half: src.blocks.offset(LINE / 2) * size,
            output_half: output_blocks.offset(LINE / 2) * output_size,
            count: 0,
            rows,
            row_pitch,
            first_tap: row.first_tap.wrapping_add(run.first_tap).wrapping_mul(weights_line),
            tap_row_pitch: height.tap_step * tap_row,
            planes: self.planes,
            plane_gap: plane_step
                .wrapping_mul(pixel_pitch)
                .wrapping_sub(row_pitch.wrapping_mul(rows)),
            tap_plane_gap: tap_rows_per_plane
                .wrapping_sub(height.tap_step * rows as isize)
                .wrapping_mul(tap_row),
            columns: run.columns,
            column_pitch: phase.per_tap.wrapping_mul(pixel_pitch),
            output_pitch,
            input_prefetch,
            output_prefetch,
            store,
            clip,
        };
        let mut call = |start: Places<*mut u8>, step: Places<usize>, count: usize| {
            tiles.start = start;
            tiles.step = step;
            tiles.count = count;
            // SAFETY: `move_to` chose planes, rows and columns inside the input, and each call below stays
            // within the run's tiles and the channels.
            unsafe { (tile.run)(&tiles) };
        };
        let row_step = Places {
            input: row.input_step.wrapping_mul(pixel_pitch),
            weights: 0,
            output: row.output_step * dst.pitch * output_size,
        };
        if lines_are_innermost {
            (0..run.count).for_each(|tile| call(start.advanced(tile_step, tile), line_step, lines));
        }
        let mut call_for_line = |start: Places<*mut u8>| match row.count {
            1 => call(start, tile_step, run.count),
            rows => (0..run.count)
                .for_each(|tile| call(start.advanced(tile_step, tile), row_step, rows)),
        };
        if !lines_are_innermost {
            (0..lines).for_each(|line| call_for_line(start.advanced(line_step, line)));
        }
        if !channels.is_multiple_of(LINE) {
            call_for_line(start.advanced(self.last_line(&operands), 1));
        }
    }
}
