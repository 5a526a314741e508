//! The weight gradient of small depthwise windows, read in place.

use std::ops::Range;

use super::{MOST_ROWS, channel_slab, line_start, sliding_phases};
use crate::conv::geometry::{Direction, Phase, Sides, inside};
use crate::conv::gradient::{Share, SplitKernel, SplitShape, Splits, WANTED_TASKS};
use crate::conv::grid::{Grid, rows};
use crate::conv::{GradientKernel, Offer, Problem, WeightsLayout};
use crate::parallel::part;
use crate::simd::{Backend, Element, Simd, Vector, dispatch, prefetch_far};
use crate::{LINE, Resources, ScratchSize, Slice, reach};

/// The most channels that a task takes: its sums stay in the first-level cache.
const SLAB: usize = 512;

/// The most pixels of a row that are summed in registers. Their lines stay in cache between the
/// window's rows, even when the channels' stride puts them in few sets.
const RUN: usize = 32;

/// A split has at least this many pixels, so that adding up the splits costs little.
const SPLIT_PIXELS: usize = 128;

#[derive(Debug)]
pub(in crate::conv) struct SlidingGradient {
    problem: Problem,
    depth: Phase,
    height: Phase,
    width: Vec<Phase>,
    slabs: usize,
}

impl SlidingGradient {
    pub fn offer(problem: &Problem) -> Offer<GradientKernel> {
        let width = sliding_phases(problem)?;
        let geometry = &problem.geometry;
        let [depth, height] = [0, 1].map(|axis| Direction::Forward.phases(geometry.axes[axis])[0]);
        let slabs = geometry.groups.div_ceil(SLAB);
        let kernel = SlidingGradient { problem: *problem, depth, height, width, slabs };
        let pixels = Direction::Forward.sides(geometry).written.pixels();
        let shape = SplitShape {
            layout: WeightsLayout::GroupLines,
            len: kernel.len(),
            splits: WANTED_TASKS.div_ceil(slabs).min(pixels / SPLIT_PIXELS).max(1),
            scratch: ScratchSize::default(),
        };
        Ok(GradientKernel::new(problem, shape, Box::new(kernel)))
    }

    fn len(&self) -> usize {
        self.problem.geometry.groups.next_multiple_of(LINE) * self.problem.geometry.taps()
    }

    /// Adds to `sums` the products of `columns` of the output row at `[image, d, h]`.
    fn add_row(&self, splits: &Splits<'_>, [image, d, h]: [usize; 3], columns: Range<usize>, channels: &Range<usize>, sums: &mut [f32]) {
        let Sides { read, written } = splits.sides;
        let [_, kernel_height, kernel_width] = self.problem.geometry.kernel();
        let (mut window, mut len) = ([(0, 0); MOST_ROWS], 0);
        for kd in self.depth.inside(d, self.depth.taps) {
            for kh in self.height.inside(h, self.height.taps) {
                let at = [self.depth.position(d, kd) as usize, self.height.position(h, kh) as usize, 0];
                let tap = (kd * kernel_height + kh) * kernel_width;
                window[len] = (read.pixel(image, at) * read.channels + channels.start, tap * LINE);
                len += 1;
            }
        }
        for phase in &self.width {
            let first = phase.written.first as isize - columns.start as isize;
            let outputs = inside(first, phase.written.step, phase.written.count, columns.len());
            if outputs.is_empty() {
                continue;
            }
            let pixel = written.pixel(image, [d, h, phase.written.at(outputs.start)]);
            let run = Run {
                window: &window[..len],
                phase,
                outputs,
                output_start: pixel * written.channels + channels.start,
                pixel_pitch: read.channels,
                channels: channels.len(),
                line_pitch: self.problem.geometry.taps() * LINE,
                output_width: written.size[2],
                new_pixels: read.pixels().div_ceil(written.pixels()).min(4),
            };
            dispatch!(splits.cpu, simd => match (splits.input, splits.output) {
                (Slice::F32(input), Slice::F32(output)) => run.choose(simd, input, output, sums),
                (Slice::Bf16(input), Slice::Bf16(output)) => run.choose(simd, input, output, sums),
                _ => unreachable!("the types were checked"),
            });
        }
    }
}

impl SplitKernel for SlidingGradient {
    fn run(&self, splits: &Splits<'_>, resources: &mut Resources<'_>) {
        let (written, taps) = (splits.sides.written, self.problem.geometry.taps());
        let [d, h, w] = written.size;
        let run = crate::parallel::even_block(w, RUN * self.width.len(), 1);
        let grid = Grid::new([written.batch, d, h, w], [1, 1, 1, run]);
        let workers = resources.workers_for(self.problem.with_batch(written.batch).cycles());
        resources.share(workers, splits.count * self.slabs, 0, &|tasks, _| {
            for task in tasks {
                let (split, slab) = (task / self.slabs, task % self.slabs);
                let channels = channel_slab(written.channels, self.slabs, slab);
                let lines = channels.start * taps..channels.end.next_multiple_of(LINE) * taps;
                // SAFETY: each task has a split and a slab of its own.
                let sums = unsafe { splits.copy(split, self.len(), lines) };
                sums.fill(0.0);
                let sum_bias = |cells: Range<usize>, first: bool| {
                    let columns = Share { part: channels.clone(), whole: written.channels };
                    let share = Share { part: cells, whole: grid.len() };
                    // SAFETY: as above.
                    unsafe { splits.sum_bias(split, share, columns, first) };
                };
                sum_bias(0..0, true);
                for index in part(grid.len(), splits.count, split) {
                    let cell = grid.get(index);
                    rows(&cell).for_each(|row| self.add_row(splits, row, cell[3].clone(), &channels, sums));
                    sum_bias(index..index + 1, false);
                }
                // Move the last line's own channels to the front, and zero the padding.
                let repeated = channels.end.next_multiple_of(LINE) - channels.end;
                for tap in sums.rchunks_exact_mut(LINE).take(if repeated > 0 { taps } else { 0 }) {
                    tap.copy_within(repeated.., 0);
                    tap[LINE - repeated..].fill(0.0);
                }
            }
        });
    }
}

/// Neighbouring outputs of one phase and row, with the input rows of their window.
struct Run<'a> {
    /// Where each input row starts, and where its taps are among a line's sums.
    window: &'a [(usize, usize)],
    phase: &'a Phase,
    outputs: Range<usize>,
    output_start: usize,
    pixel_pitch: usize,
    channels: usize,
    line_pitch: usize,
    output_width: usize,
    /// How many input pixels are new for each output.
    new_pixels: usize,
}

impl Run<'_> {
    fn choose<S: Backend, T: Element>(&self, simd: S, input: &[T], output: &[T], sums: &mut [f32]) {
        match (self.phase.taps, self.phase.stride()) {
            (1, 1) => self.add::<S, T, 1, 1>(simd, input, output, sums),
            (2, 1) => self.add::<S, T, 2, 1>(simd, input, output, sums),
            (2, 2) => self.add::<S, T, 2, 2>(simd, input, output, sums),
            (3, 1) => self.add::<S, T, 3, 1>(simd, input, output, sums),
            (3, 2) => self.add::<S, T, 3, 2>(simd, input, output, sums),
            _ => unreachable!("the kernel declines other windows"),
        }
    }

    /// For each line and window row, a window of inputs slides along in registers.
    #[allow(clippy::needless_range_loop)]
    fn add<S: Backend, T: Element, const TAPS: usize, const STRIDE: usize>(
        &self,
        simd: S,
        input: &[T],
        output: &[T],
        sums: &mut [f32],
    ) {
        let Run { window, phase, pixel_pitch, channels, line_pitch, new_pixels, .. } = *self;
        let (first, count) = (self.outputs.start, self.outputs.len());
        let (column_pitch, output_pitch) = (phase.per_tap * pixel_pitch, phase.written.step * pixel_pitch);
        let output = &output[self.output_start..][..reach(count, output_pitch, channels)];
        let row_reach = reach(phase.read_size, pixel_pitch, channels);
        assert!(channels >= LINE && window.iter().all(|row| row.0 + row_reach <= input.len()));
        let inside = phase.inside(first, (count - 1) * STRIDE + TAPS);
        let origin = phase.position(first, 0).wrapping_mul(pixel_pitch as isize);
        let input = input.as_ptr().wrapping_offset(origin);
        let next_row = window.last().map_or(0, |row| row.0) + phase.read_size * pixel_pitch;
        let ahead = (input.wrapping_add(next_row), output.as_ptr().wrapping_add(self.output_width * pixel_pitch));
        let line = simd.line();
        simd.enter(
            #[inline(always)]
            move || {
                for index in 0..channels.div_ceil(LINE) {
                    let channel = line_start(index, channels);
                    for pixel in 0..count * new_pixels {
                        prefetch_far(ahead.0.wrapping_add(pixel * pixel_pitch + channel));
                    }
                    for pixel in 0..count {
                        prefetch_far(ahead.1.wrapping_add(pixel * output_pitch + channel));
                    }
                    for &(row, tap) in window {
                        let from = input.wrapping_add(row + channel);
                        let (mut values, mut products) = ([line.zero(); TAPS], [line.zero(); TAPS]);
                        let mut column = 0usize;
                        macro_rules! slide {
                            ($columns:expr) => {
                                for _ in 0..$columns {
                                    for i in 1..TAPS {
                                        values[i - 1] = values[i];
                                    }
                                    values[TAPS - 1] = match column.wrapping_sub(inside.start) < inside.len() {
                                        // SAFETY: this column is inside a row that was checked.
                                        true => unsafe { T::load(line, from.wrapping_add(column * column_pitch)) },
                                        false => line.zero(),
                                    };
                                    column += 1;
                                }
                            };
                        }
                        slide!(TAPS - STRIDE);
                        for pixel in 0..count {
                            slide!(STRIDE);
                            // SAFETY: `output` was cut to `count` pixels of `channels`.
                            let factor = unsafe { T::load(line, output.as_ptr().add(pixel * output_pitch + channel)) };
                            for i in 0..TAPS {
                                products[i] = values[i].mul_add(factor, products[i]);
                            }
                        }
                        let sums = &mut sums[index * line_pitch + tap..][..TAPS * LINE];
                        for i in 0..TAPS {
                            let sums = &mut sums[i * LINE..][..LINE];
                            line.write(sums, line.read(sums) + products[i]);
                        }
                    }
                }
            },
        );
    }
}
