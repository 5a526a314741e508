//! The weight gradient of small depthwise windows, read in place.

use std::ops::Range;

use super::sliding_tile::{Pass, Store};
use super::sweep::{Operands, Sweep, Walk, slab};
use crate::conv::geometry::{Direction, Sides};
use crate::conv::gradient::{Share, SplitKernel, SplitShape, Splits, WANTED_TASKS};
use crate::conv::{GradientKernel, Offer, Problem, WeightsLayout};
use crate::epilogue::Clip;
use crate::parallel::part;
use crate::{LINE, Resources, ScratchSize};

/// The most channels that a task takes. Whole pixels stream from memory best.
const SLAB: usize = 1024;

/// A split has at least this many pixels, so that adding up the splits costs little.
const SPLIT_PIXELS: usize = 192;

/// The most splits. Each has a copy of the gradient, so more would take much scratch.
const MOST_SPLITS: usize = 32;

/// Elements in a cell. The bias is summed after each, while they are still in cache.
const CELL_ELEMENTS: usize = 96 * 1024;

#[derive(Debug)]
pub(in crate::conv) struct SlidingGradient(Sweep);

impl SlidingGradient {
    pub fn offer(problem: &Problem) -> Offer<GradientKernel> {
        let kernel = SlidingGradient(Sweep::new(problem, Pass::Gradient)?);
        let pixels = Direction::Forward.sides(&problem.geometry).written.pixels();
        let most = if kernel.len() <= 4096 { WANTED_TASKS } else { MOST_SPLITS };
        let splits = (pixels / SPLIT_PIXELS).clamp(1, most);
        let shape = SplitShape {
            layout: WeightsLayout::GroupLines,
            len: kernel.len(),
            splits,
            scratch: ScratchSize::default(),
        };
        Ok(GradientKernel::new(problem, shape, Box::new(kernel)))
    }

    fn len(&self) -> usize {
        self.0.problem.geometry.groups.div_ceil(LINE) * self.0.line_pitch()
    }

    /// Adds the walk's products to `sums`, which has a line's taps for each line of `channels`.
    fn sweep(&self, splits: &Splits<'_>, walk: &Walk, channels: &Range<usize>, sums: &mut [f32]) {
        let (sides, pitch) = (&splits.sides, splits.sides.written.channels);
        let weights = sums[..channels.len().div_ceil(LINE) * self.0.line_pitch()].as_mut_ptr();
        for row in walk.rows() {
            for run in walk.runs() {
                let pixels = self.0.outputs(row, run);
                let operands = Operands {
                    input: splits.input.address(channels.start),
                    weights,
                    output: splits.output.address(pixels.first * pitch + channels.start).cast_mut(),
                    output_size: splits.output.kind().bytes(),
                    output_pitch: pixels.step * pitch,
                    channels: channels.len(),
                    store: Store::F32,
                    clip: Clip::default(),
                };
                // SAFETY: both tensors hold `sides`, and are only read.
                unsafe { self.0.run(sides, row, run, operands) };
            }
        }
    }
}

impl SplitKernel for SlidingGradient {
    fn run(&self, splits: &Splits<'_>, resources: &mut Resources<'_>) {
        let (sides @ Sides { written, .. }, problem) = (splits.sides, &self.0.problem);
        let grid = self.0.grid(&sides, CELL_ELEMENTS / (written.size[2] * written.channels));
        let workers = resources.workers_for(problem.with_batch(written.batch).cycles());
        // Channels are summed apart anyway, so cutting them finer for more threads changes no bit.
        let wanted = if workers > 1 { (2 * workers).div_ceil(splits.count) } else { 1 };
        let slabs = wanted.min(written.channels / LINE).max(written.channels.div_ceil(SLAB));
        resources.share(workers, splits.count * slabs, 0, &|tasks, _| {
            let (mut walk, taps) = (Walk::new(), problem.geometry.taps());
            for task in tasks {
                let (split, channels) =
                    (task / slabs, slab(&(0..written.channels), slabs, task % slabs));
                let padded_end = channels.end.next_multiple_of(LINE);
                // SAFETY: each task has a split and a slab of its own.
                let sums = unsafe {
                    splits.copy(split, self.len(), channels.start * taps..padded_end * taps)
                };
                let sum_bias = |cells: Range<usize>, first: bool| {
                    let columns = Share { part: channels.clone(), whole: written.channels };
                    // SAFETY: as above.
                    unsafe {
                        splits.sum_bias(
                            split,
                            Share { part: cells, whole: grid.len() },
                            columns,
                            first,
                        )
                    };
                };
                sums.fill(0.0);
                sum_bias(0..0, true);
                for cell in part(grid.len(), splits.count, split) {
                    self.0.prepare(&sides, grid.get(cell), &mut walk);
                    let parts = channels.len().div_ceil(self.0.swept_channels());
                    for swept in (0..parts).map(|part| slab(&channels, parts, part)) {
                        self.sweep(
                            splits,
                            &walk,
                            &swept,
                            &mut sums[(swept.start - channels.start) * taps..],
                        );
                    }
                    sum_bias(cell..cell + 1, false);
                }
                // Move the last line's own channels to its front, and zero the padding.
                let repeated = padded_end - channels.end;
                for tap in sums.rchunks_exact_mut(LINE).take(if repeated > 0 { taps } else { 0 }) {
                    tap.copy_within(repeated.., 0);
                    tap[LINE - repeated..].fill(0.0);
                }
            }
        });
    }
}
