//! The walk over a box of pixels that all three sliding passes share.

use std::ops::Range;

use super::sliding_tile::{Ahead, Pass, Places, Store, TILE_PIXELS, TileFn, Tiles, edge};
use crate::conv::geometry::{Image, Phase, Progression, Sides, inside};
use crate::conv::grid::{Cell, Grid};
use crate::conv::{Offer, Problem};
use crate::epilogue::Clip;
use crate::parallel::{even_block, part};
use crate::{Cpu, Isa, Kind, LINE, PREFETCH_BYTES};

/// The most rows that a window has.
const WINDOW_ROWS: usize = 9;

/// The most rows and columns that a cell has.
pub(super) const CELL_ROWS: usize = 16;
pub(super) const CELL_COLUMNS: usize = 64;

/// Part `index` of `channels` cut into `parts` runs of whole lines. The last takes the odd channels
/// too, so each has a line or more if `parts` does not exceed the whole lines.
pub(super) fn slab(channels: &Range<usize>, parts: usize, index: usize) -> Range<usize> {
    let lines = part(channels.len() / LINE, parts, index);
    channels.start + lines.start * LINE..if index + 1 == parts {
        channels.end
    } else {
        channels.start + lines.end * LINE
    }
}

/// Whether to take all of a pixel's channels before the next pixel's, and to prefetch both sides.
/// That gains up to 70% on Zen 3 and 130% on Zen 4; a few lines at a time, 50% on Zen 5.
fn takes_whole_pixels(cpu: Cpu) -> bool {
    match cpu.isa() {
        // It depends on prefetching, which only x86-64 has here.
        Isa::Portable => false,
        Isa::Avx2 => true,
        Isa::Avx512 | Isa::Avx512Bf16 => !cpu.is_zen5(),
    }
}

#[derive(Debug)]
pub(super) struct Sweep {
    pub problem: Problem,
    pass: Pass,
    prefetches: bool,
    whole_pixels: bool,
    depth: Vec<Phase>,
    height: Vec<Phase>,
    /// Undilated.
    width: Vec<Phase>,
    /// The place of each column of taps in a row of a line's weights, where those of a phase are
    /// adjacent and in the order of their inputs. Taps that no output uses have none.
    pub slots: Vec<Option<usize>>,
}

/// Tiles of one size, side by side in one phase of a row. Positions are in pixels.
#[derive(Clone, Copy)]
pub(super) struct Run {
    kernel: TileFn,
    phase: usize,
    pixels: usize,
    tiles: usize,
    columns: u32,
    first_tap: usize,
    input: isize,
    output: usize,
}

/// One row of a cell. Positions are in pixels.
#[derive(Clone, Copy, Default)]
pub(super) struct CellRow {
    /// The window's rows that are not padding.
    rows: usize,
    /// The rows from the first of those to the window's end, padding included.
    rows_to_end: usize,
    first_tap: usize,
    input: usize,
    output: usize,
}

/// The memory that some channels of a row use.
#[derive(Clone, Copy)]
pub(super) struct Operands {
    /// The first of the channels in the input's first pixel.
    pub input: *const u8,
    /// [`Sweep::line_pitch`] elements for each line of the channels.
    pub weights: *mut f32,
    /// The first of the channels in the run's first output, which a gradient only reads.
    pub output: *mut u8,
    /// The size of an output element, and the elements between the run's outputs.
    pub output_size: usize,
    pub output_pitch: usize,
    /// At least a line of them.
    pub channels: usize,
    pub store: Store,
    pub clip: Clip,
}

/// The rows and runs of a cell. A worker keeps one, as the runs rarely change between cells.
pub(super) struct Walk {
    rows: [CellRow; CELL_ROWS],
    row_count: usize,
    runs: [Option<Run>; CELL_COLUMNS],
    columns: Range<usize>,
}

impl Walk {
    pub fn new() -> Self {
        Walk { rows: Default::default(), row_count: 0, runs: [None; CELL_COLUMNS], columns: 0..0 }
    }

    pub fn rows(&self) -> &[CellRow] {
        &self.rows[..self.row_count]
    }

    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.runs.iter().map_while(Option::as_ref)
    }
}

impl Sweep {
    pub fn new(problem: &Problem, pass: Pass) -> Offer<Sweep> {
        let geometry = &problem.geometry;
        if (geometry.inputs, geometry.outputs) != (1, 1) {
            return Err("a group has more than one channel");
        }
        if geometry.groups < LINE {
            return Err("there are fewer than 16 channels");
        }
        super::check_steps(problem)?;
        let [depth, height, width] = geometry.axes.map(|axis| problem.direction.phases(axis));
        let taps = |phases: &[Phase]| phases.iter().map(|phase| phase.taps).max().unwrap_or(0);
        let tiles = crate::simd::Tiles::of(problem.cpu);
        // Taps that no output uses count too, as `slots` has an entry for each.
        let columns = taps(&width).max(geometry.axes[2].kernel.div_ceil(geometry.axes[2].stride));
        if columns > tiles.sliding_taps || taps(&height) > WINDOW_ROWS || taps(&depth) > 1 {
            return Err("the window is too large for the registers");
        }
        let mut slots = vec![None; geometry.axes[2].kernel];
        let in_order = width.iter().flat_map(|phase| (0..phase.taps).map(|tap| phase.weight(tap)));
        in_order.enumerate().for_each(|(slot, tap)| slots[tap] = Some(slot));
        let width: Vec<Phase> = width.into_iter().flat_map(Phase::undilated).collect();
        if width.iter().any(|phase| {
            phase.stride() > 2 || phase.taps == 6 || phase.taps > 5 && phase.stride() > 1
        }) {
            return Err("no tile has this width and stride");
        }
        let whole_pixels = takes_whole_pixels(problem.cpu);
        let fetched = if whole_pixels || pass == Pass::Gradient { 2 } else { 1 };
        let prefetches = problem.whole_lens()[..fetched]
            .iter()
            .any(|&len| len >= PREFETCH_BYTES / problem.kind.bytes());
        Ok(Sweep { problem: *problem, pass, prefetches, whole_pixels, depth, height, width, slots })
    }

    /// The elements of a line's weights: the bias, and then the taps.
    pub fn line_pitch(&self) -> usize {
        (self.problem.geometry.taps() + 1) * LINE
    }

    /// The most channels to sweep through a cell at a time. With few, a row of the input is still in
    /// the first-level cache for each window that needs it.
    pub fn swept_channels(&self) -> usize {
        let [_, height, width] = self.problem.geometry.axes;
        let is_far = self.problem.whole_lens()[0] >= PREFETCH_BYTES / 2;
        match height.kernel * width.input {
            _ if self.whole_pixels => usize::MAX,
            _ if height.dilation > 1 || height.input == 1 || height.stride > 1 && is_far => {
                usize::MAX
            }
            _ if self.problem.kind == Kind::Bf16 && height.kernel <= 3 => 32 * LINE,
            0..=48 => 8 * LINE,
            _ => 4 * LINE,
        }
    }

    /// Cells of at most `rows` rows.
    pub fn grid(&self, sides: &Sides, rows: usize) -> Grid {
        let [d, h, w] = sides.written.size;
        let cell = [1, 1, even_block(h, rows.min(CELL_ROWS), 1), even_block(w, CELL_COLUMNS, 1)];
        Grid::new([sides.written.batch, d, h, w], cell)
    }

    /// Makes `walk` that of `cell`.
    pub fn prepare(
        &self,
        sides: &Sides,
        [images, depths, heights, columns]: Cell,
        walk: &mut Walk,
    ) {
        let locate = |phases: &'_ [Phase], at: usize| match phases[0].written.step {
            1 => (phases[0], at),
            step => (phases[at % step], at / step),
        };
        let [_, kernel_height, kernel_width] = self.problem.geometry.kernel();
        let (depth, d) = locate(&self.depth, depths.start);
        walk.row_count = heights.len();
        for (row, at) in walk.rows.iter_mut().zip(heights) {
            let (height, h) = locate(&self.height, at);
            let taps = height.inside(h, height.taps * depth.inside(d, depth.taps).len());
            *row = CellRow {
                rows: taps.len(),
                output: sides.written.pixel(images.start, [depths.start, at, 0]),
                ..CellRow::default()
            };
            if row.rows > 0 {
                row.rows_to_end = height.taps - taps.start;
                row.input = sides.read.pixel(
                    images.start,
                    [depth.position(d, 0) as usize, height.position(h, taps.start) as usize, 0],
                );
                row.first_tap = 1
                    + (depth.first_tap * kernel_height + height.weight(taps.start)) * kernel_width;
            }
        }
        if walk.columns != columns {
            self.cut_into_runs(&columns, &mut walk.runs);
            walk.columns = columns;
        }
    }

    fn cut_into_runs(&self, columns: &Range<usize>, runs: &mut [Option<Run>; CELL_COLUMNS]) {
        let mut count = 0usize;
        runs.fill(None);
        for (index, phase) in self.width.iter().enumerate() {
            let Range { start: mut first, end } = inside(
                phase.written.first as isize - columns.start as isize,
                phase.written.step,
                phase.written.count,
                columns.len(),
            );
            while first < end {
                // A tile of several pixels may have padding only in the columns at its edges.
                let tile = |pixels: usize| {
                    let len = (pixels - 1) * phase.stride() + phase.taps.max(1);
                    let inside = phase.inside(first, len);
                    let fits = pixels == 1
                        || inside.start <= edge(phase.taps) && inside.end + edge(phase.taps) >= len;
                    fits.then_some((pixels, (1 << inside.end) - (1 << inside.start)))
                };
                let even = even_block(end - first, TILE_PIXELS[0], 1);
                let fitting =
                    TILE_PIXELS.iter().filter(|&&size| size <= even).find_map(|&size| tile(size));
                let (pixels, columns) = fitting.expect("one pixel always fits");
                match count.checked_sub(1).and_then(|last| runs[last].as_mut()) {
                    Some(run)
                        if (run.phase, run.pixels, run.columns) == (index, pixels, columns) =>
                    {
                        run.tiles += 1
                    }
                    _ => {
                        let kernel = self.pass.kernel(
                            &self.problem,
                            phase.taps.max(1),
                            phase.stride(),
                            pixels,
                        );
                        let first_tap = self.slots[phase.first_tap].unwrap_or(0);
                        let (input, output) = (phase.position(first, 0), phase.written.at(first));
                        runs[count] = Some(Run {
                            kernel,
                            phase: index,
                            pixels,
                            tiles: 1,
                            columns,
                            first_tap,
                            input,
                            output,
                        });
                        count += 1;
                    }
                }
                first += pixels;
            }
        }
    }

    /// The indices of the output pixels that `run` has in `row`.
    #[inline]
    pub fn outputs(&self, row: &CellRow, run: &Run) -> Progression {
        Progression {
            first: row.output + run.output,
            step: self.width[run.phase].written.step,
            count: run.tiles * run.pixels,
        }
    }

    /// Computes `run` in `row`.
    ///
    /// # Safety
    /// `row` and `run` must come from [`prepare`](Self::prepare) with these `sides`. The input must
    /// hold `sides.read` in the problem's type, and the caller must own the weights and the outputs
    /// that `operands` describes, and keep what its [`Store`] asks.
    #[inline]
    pub unsafe fn run(&self, sides: &Sides, row: &CellRow, run: &Run, operands: Operands) {
        let Operands { output_size, channels, store, clip, .. } = operands;
        assert!(channels >= LINE && (store != Store::Bf16 || self.problem.kind == Kind::Bf16));
        let (phase, height, size) =
            (&self.width[run.phase], &self.height[0], self.problem.kind.bytes());
        let pixel_pitch = sides.read.channels * size;
        // In one dimension the rows to prefetch are further along the only one.
        let row_pixels = |image: Image, rows: usize| {
            if image.size[1] == 1 { LINE } else { image.size[2].wrapping_mul(rows) }
        };
        let next_input = row_pixels(sides.read, height.per_tap * row.rows_to_end)
            .wrapping_add(phase.taps / 2 * phase.per_tap);
        // Channels are the inner loop, so that pixels are read front to back, unless they are few.
        let by_pixel = channels / LINE > if self.whole_pixels { 1 } else { 2 };
        let is_linear = self.whole_pixels && by_pixel && channels == sides.read.channels;
        // A call that takes whole, adjacent pixels fetches the later ones front to back, which the
        // processor's own prefetcher follows.
        let ahead = |distance: usize, step: usize, pixels: usize| {
            let (distance, line) = (distance.wrapping_mul(pixel_pitch), LINE * size);
            match is_linear && step == 1 {
                true => Ahead { distance, drift: (pixels - 1) * line, pitch: line },
                false => Ahead { distance, drift: 0, pitch: step.wrapping_mul(pixel_pitch) },
            }
        };
        let start = Places {
            input: operands
                .input
                .cast_mut()
                .wrapping_add(row.input.wrapping_add_signed(run.input).wrapping_mul(pixel_pitch)),
            weights: operands.weights.cast::<u8>(),
            output: operands.output,
        };
        let mut tiles = Tiles {
            start,
            step: Places {
                input: LINE * size,
                weights: self.line_pitch() * 4,
                output: LINE * output_size,
            },
            count: channels / LINE,
            rows: if phase.taps == 0 { 0 } else { row.rows },
            row_pitch: row_pixels(sides.read, height.per_tap).wrapping_mul(pixel_pitch),
            first_tap: (row.first_tap + run.first_tap) * LINE * 4,
            tap_row_pitch: height.tap_step * (self.slots.len() * LINE * 4) as isize,
            columns: run.columns,
            column_pitch: phase.per_tap.wrapping_mul(pixel_pitch),
            output_pitch: operands.output_pitch * output_size,
            ahead: self.prefetches.then(|| {
                [
                    ahead(next_input, phase.per_tap, run.pixels * phase.stride()),
                    ahead(row_pixels(sides.written, 1), phase.written.step, run.pixels),
                ]
            }),
            fetches_output: self.whole_pixels && store != Store::Streaming,
            store,
            clip,
        };
        let (line_step, lines) = (tiles.step, tiles.count);
        let tile_step = Places {
            input: (run.pixels * phase.per_output).wrapping_mul(pixel_pitch),
            weights: 0,
            output: run.pixels * tiles.output_pitch,
        };
        let mut call = |start: Places<*mut u8>, step: Places<usize>, count: usize| {
            (tiles.start, tiles.step, tiles.count) = (start, step, count);
            // SAFETY: `prepare` chose rows and columns inside the input, and each call below stays
            // within the run's tiles and the channels.
            unsafe { (run.kernel)(self.problem.cpu, &tiles) };
        };
        if by_pixel {
            (0..run.tiles).for_each(|tile| call(start.advanced(tile_step, tile), line_step, lines));
        } else {
            (0..lines).for_each(|line| call(start.advanced(line_step, line), tile_step, run.tiles));
        }
        // The odd channels' line moves back to end with them, which repeats some work and spares
        // every kernel a masked variant.
        if channels % LINE > 0 {
            let last = channels - LINE;
            let step = Places {
                input: last * size,
                weights: lines * line_step.weights,
                output: last * output_size,
            };
            call(start.advanced(step, 1), tile_step, run.tiles);
        }
    }
}
