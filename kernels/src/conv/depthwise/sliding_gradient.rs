//! The weight gradient of small depthwise windows, read in place.

use std::ops::Range;

use super::sliding_tile::{Pass, Store};
use super::sweep::{CELL_ROWS, Operands, Sweep, Walk, slab};
use crate::conv::geometry::{Direction, Sides};
use crate::conv::gradient::{Share, SplitKernel, SplitShape, Splits, WANTED_TASKS};
use crate::conv::grid::Grid;
use crate::conv::{BiasSource, GradientKernel, Offer, Problem, WeightsLayout};
use crate::epilogue::Clip;
use crate::parallel::{blocks, part};
use crate::{LINE, Resources, ScratchSize};

/// The most channels that a task takes. Whole pixels stream from memory best.
const SLAB: usize = 1024;

/// A split has at least this many pixels, so that adding up the splits costs little.
const SPLIT_PIXELS: usize = 192;

/// The most splits. Each has a copy of the gradient, so more would take much scratch.
const MOST_SPLITS: usize = 32;

#[derive(Debug)]
pub(in crate::conv) struct SlidingGradient(Sweep);

impl SlidingGradient {
    pub fn offer(problem: &Problem) -> Offer<GradientKernel> {
        let kernel = SlidingGradient(Sweep::new(problem, Pass::Gradient)?);

        let most = if kernel.len() <= 4096 { WANTED_TASKS } else { MOST_SPLITS };
        let sides = Direction::Forward.sides(&problem.geometry);
        let splits =
            (sides.written.pixels() / SPLIT_PIXELS).min(kernel.grid(&sides).len()).clamp(1, most);
        let shape = SplitShape {
            layout: WeightsLayout::GroupLines,
            len: kernel.len(),
            splits,
            scratch: kernel.scratch(),
        };
        Ok(GradientKernel::new(problem, shape, Box::new(kernel)))
    }

    fn len(&self) -> usize {
        self.0.problem.geometry.groups.next_multiple_of(LINE) * self.0.problem.geometry.taps()
    }

    /// Splits are made of whole cells, so a small batch has low ones.
    fn grid(&self, sides: &Sides) -> Grid {
        self.0.grid(sides, (self.0.grid(sides, 1).len() / 8).clamp(1, CELL_ROWS))
    }

    fn sums_len(&self) -> usize {
        self.0.problem.geometry.groups.min(SLAB + LINE).div_ceil(LINE) * self.0.line_pitch()
    }

    fn scratch(&self) -> ScratchSize {
        ScratchSize::default().and_each::<f32>(self.sums_len())
    }

    /// Copies the `sums` of `channels` to a split's gradients.
    ///
    /// # Safety
    /// Nothing else may access those channels of the split.
    unsafe fn deliver(
        &self,
        splits: &Splits<'_>,
        split: usize,
        channels: Range<usize>,
        sums: &[f32],
    ) {
        let taps = self.0.problem.geometry.taps();
        for (own, sums) in blocks(channels, LINE).zip(sums.chunks_exact(self.0.line_pitch())) {
            // The last line was moved back to end with the channels, so its own are its last lanes.
            let mut lines = sums.chunks_exact(LINE).map(|line| &line[LINE - own.len()..]);
            // SAFETY: the caller's promise.
            let (bias, weights) = unsafe {
                (
                    splits.output_bias(split, own.clone()),
                    splits.copy(split, self.len(), own.start * taps..(own.start + LINE) * taps),
                )
            };
            bias.zip(lines.next()).into_iter().for_each(|(to, from)| to.copy_from_slice(from));
            if own.len() == LINE {
                weights.copy_from_slice(&sums[LINE..]);
                continue;
            }
            weights.fill(0.0);
            weights
                .chunks_exact_mut(LINE)
                .zip(lines)
                .for_each(|(to, from)| to[..from.len()].copy_from_slice(from));
        }
    }

    /// Adds the walk's products to `sums`, which has a bias and taps for each line of `channels`.
    ///
    /// # Safety
    /// The walk must have been prepared for the sides of `splits`.
    unsafe fn sweep(
        &self,
        splits: &Splits<'_>,
        walk: &Walk,
        channels: &Range<usize>,
        sums: &mut [f32],
    ) {
        let (sides, pitch) = (&splits.sides, splits.sides.written.channels);
        assert!(channels.end <= pitch);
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
                // SAFETY: both tensors hold `sides` and are only read, and `sums` has each line.
                unsafe { self.0.run(sides, row, run, operands) };
            }
        }
    }
}

impl SplitKernel for SlidingGradient {
    fn run(&self, splits: &Splits<'_>, resources: &mut Resources<'_>) {
        let (sides @ Sides { written, .. }, problem) = (splits.sides, &self.0.problem);
        let grid = self.grid(&sides);
        let workers = resources.workers_for(problem.with_batch(written.batch).cycles());
        // Channels are summed apart anyway, so cutting them finer for more threads changes no bit.
        let wanted = if workers > 1 { (2 * workers).div_ceil(splits.count) } else { 1 };
        let slabs = wanted.min(written.channels / LINE).max(written.channels.div_ceil(SLAB));
        resources.share(
            workers,
            splits.count * slabs,
            self.scratch().per_worker(),
            &|tasks, mut scratch| {
                let (mut walk, all_sums, pitch) =
                    (Walk::new(), scratch.take::<f32>(self.sums_len()), self.0.line_pitch());
                for task in tasks {
                    let (split, channels) =
                        (task / slabs, slab(&(0..written.channels), slabs, task % slabs));
                    let (sums, cells) = (
                        &mut all_sums[..channels.len().div_ceil(LINE) * pitch],
                        part(grid.len(), splits.count, split),
                    );
                    let parts = channels.len().div_ceil(self.0.swept_channels());
                    let sum_bias = |cells: Range<usize>, first: bool| {
                        let (pixels, columns) = (
                            Share { part: cells, whole: grid.len() },
                            Share { part: channels.clone(), whole: written.channels },
                        );
                        if splits.bias_source() == Some(BiasSource::Input) {
                            // SAFETY: each task has a split and a slab of its own.
                            unsafe { splits.sum_bias(split, pixels, columns, first) };
                        }
                    };
                    sums.fill(0.0);
                    sum_bias(0..0, true);
                    for cell in cells {
                        self.0.prepare(&sides, grid.get(cell), &mut walk);
                        for swept in (0..parts).map(|part| slab(&channels, parts, part)) {
                            let sums = &mut sums[(swept.start - channels.start) / LINE * pitch..];
                            // SAFETY: the walk was just prepared.
                            unsafe { self.sweep(splits, &walk, &swept, sums) };
                        }
                        sum_bias(cell..cell + 1, false);
                    }
                    // SAFETY: each task has a split and a slab of its own.
                    unsafe { self.deliver(splits, split, channels, sums) };
                }
            },
        );
    }
}
