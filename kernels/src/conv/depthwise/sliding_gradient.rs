//! The weight gradient of small depthwise windows, read in place.
//!
//! ```text
//! for each split of the boxes, and each block of channels:        a task
//!     for each box, for each few of the channels: walk the box, adding to the task's sums
//! ```

use std::ops::Range;

use super::channels_first::ChannelsFirstGradient;
use super::rolling::Rolling;
use super::sliding_plan::{Pass, SlidingPlan, channel_block};
use super::walk::{RunOperands, Walk};
use crate::conv::geometry::Shapes;
use crate::conv::gradient::{
    BiasSource, Fraction, GradientKernel, SplitKernel, SplitShape, Splits,
};
use crate::conv::grid::Grid;
use crate::conv::problem::{Offer, Problem, WeightsLayout};
use crate::cpu::tuning;
use crate::format::Image;
use crate::micro::depthwise::Store;
use crate::ranges::{blocks, overlap, part};
use crate::{LINE, Resources, ScratchSize};

#[derive(Debug)]
pub(in crate::conv) struct SlidingGradient {
    plan: SlidingPlan,
    rolling: Option<Rolling>,
}

impl SlidingGradient {
    pub fn offer(problem: &Problem) -> Offer<GradientKernel> {
        if problem.is_channels_first() {
            return ChannelsFirstGradient::offer(problem);
        }
        let plan = SlidingPlan::new(problem, Pass::Gradient)?;
        let kernel = SlidingGradient { rolling: Rolling::instead_of(&plan), plan };
        let len = problem.geometry.groups.next_multiple_of(LINE) * problem.geometry.taps();
        // Each split has a copy of the gradient, so large ones get fewer.
        let max_splits =
            tuning::WANTED_TASKS / if len <= tuning::SMALL_DEPTHWISE_GRADIENT { 1 } else { 2 };
        let dst = problem.shapes().dst;
        let splits = (dst.pixels() / tuning::SLIDING_SPLIT_PIXELS)
            .min(kernel.grid(dst).len())
            .clamp(1, max_splits);
        let shape = SplitShape {
            layout: WeightsLayout::GroupLines,
            len,
            splits,
            scratch: kernel.scratch(),
        };
        Ok(GradientKernel::new(problem, shape, Box::new(kernel)))
    }

    /// Splits are made of whole boxes, so a small batch has low ones.
    fn grid(&self, dst: Image) -> Grid {
        let all_rows = self.plan.grid(dst, 1).len();
        self.plan.grid(dst, (all_rows / tuning::SLIDING_GRADIENT_MIN_BOXES).max(1))
    }

    fn scratch(&self) -> ScratchSize {
        ScratchSize::default().and_each::<f32>(self.plan.weights_per_task())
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
        let taps = self.plan.problem.geometry.taps();
        let groups = self.plan.problem.geometry.groups;
        for (own, sums) in
            blocks(channels, LINE).zip(sums.chunks_exact(self.plan.weights_per_line()))
        {
            let (bias_sums, tap_sums) = sums.split_at(LINE);
            // The last line was moved back to end with the channels, so its own are its last lanes.
            let first_lane = LINE - own.len();
            // SAFETY: the caller's promise.
            if let Some(bias) = unsafe { splits.output_bias(split, overlap(&own, 0..groups)) } {
                bias.copy_from_slice(&bias_sums[first_lane..][..bias.len()]);
            }
            // SAFETY: the caller's promise.
            let weights =
                unsafe { splits.weights_of(split, own.start * taps..(own.start + LINE) * taps) };
            if first_lane == 0 {
                weights.copy_from_slice(tap_sums);
                continue;
            }
            weights.fill(0.0);
            for (to, from) in weights.chunks_exact_mut(LINE).zip(tap_sums.chunks_exact(LINE)) {
                to[..own.len()].copy_from_slice(&from[first_lane..]);
            }
        }
    }

    /// As [`Self::add`], a few of the channels at a time.
    unsafe fn add_in_walks(
        &self,
        splits: &Splits<'_>,
        walk: &Walk<'_>,
        channels: &Range<usize>,
        sums: &mut [f32],
    ) {
        let plan = &self.plan;
        let walks = channels.len().div_ceil(plan.channels_per_walk()).min(channels.len() / LINE);
        for own in (0..walks).map(|index| channel_block(channels, walks, index)) {
            let sums = &mut sums[(own.start - channels.start) / LINE * plan.weights_per_line()..];
            // SAFETY: the caller's promise.
            unsafe { self.add(splits, walk, &own, sums) };
        }
    }

    /// Adds the walk's products to `sums`, which has a bias and taps for each line of `channels`.
    ///
    /// # Safety
    /// The walk must be for the shapes of `splits`.
    unsafe fn add(
        &self,
        splits: &Splits<'_>,
        walk: &Walk<'_>,
        channels: &Range<usize>,
        sums: &mut [f32],
    ) {
        let Shapes { src, dst } = splits.shapes;
        let pitch = dst.pitch;
        assert!(channels.end <= dst.padded_channels());
        let weights =
            sums[..channels.len().div_ceil(LINE) * self.plan.weights_per_line()].as_mut_ptr();
        for row in walk.rows() {
            for run in walk.runs() {
                let pixels = run.outputs(row);
                let operands = RunOperands {
                    input: splits.input.address(src.blocks.offset(channels.start)),
                    weights,
                    output: splits
                        .output
                        .address(pixels.first * pitch + dst.blocks.offset(channels.start))
                        .cast_mut(),
                    output_size: splits.output.dtype().bytes(),
                    output_pitch: pixels.step * pitch,
                    output_blocks: dst.blocks,
                    channels: channels.len(),
                    store: Store::F32,
                    clip: None,
                };
                // SAFETY: both tensors hold the walk's shapes and are only read, and `sums` has each line.
                unsafe { walk.compute(row, run, operands) };
            }
        }
    }
}

impl SplitKernel for SlidingGradient {
    fn run(&self, splits: &Splits<'_>, resources: &mut Resources<'_>) {
        let plan = &self.plan;
        let dst = splits.shapes.dst;
        let grid = self.grid(dst);
        let workers = resources.workers_for(plan.problem.with_batch(dst.batch).cycles());
        // Channels are summed apart anyway, so cutting them finer for more threads changes no bit.
        let wanted_blocks = if workers > 1 { (2 * workers).div_ceil(splits.count) } else { 1 };
        let all_channels = dst.padded_channels();
        let min_blocks = all_channels.div_ceil(tuning::SLIDING_TASK_CHANNELS);
        let channel_blocks = wanted_blocks.min(all_channels / LINE).max(min_blocks);
        let bytes = self.scratch().per_worker();
        resources.share(workers, splits.count * channel_blocks, bytes, &|tasks, mut scratch| {
            let mut walk = Walk::new(plan, splits.shapes, true);
            let sums = scratch.take::<f32>(plan.weights_per_task());
            for task in tasks {
                let split = task / channel_blocks;
                let channels =
                    channel_block(&(0..all_channels), channel_blocks, task % channel_blocks);
                // The tiles sum the output's gradient themselves, but not the input.
                let sum_input_bias = |part: Range<usize>, whole: usize, is_first: bool| {
                    if splits.bias_source == Some(BiasSource::Input) {
                        let pixels = Fraction { part, whole };
                        let channels = Fraction { part: channels.clone(), whole: all_channels };
                        // SAFETY: each task has a split and a block of channels to itself.
                        unsafe { splits.sum_bias(split, pixels, channels, is_first) };
                    }
                };
                let sums = &mut sums[..channels.len().div_ceil(LINE) * plan.weights_per_line()];
                sums.fill(0.0);
                if let Some(rolling) = &self.rolling {
                    let all_rows = dst.batch * dst.height();
                    let rows = part(all_rows, splits.count, split);
                    // SAFETY: it was made from this kernel's plan.
                    unsafe { rolling.add_gradients(splits, rows.clone(), &channels, sums) };
                    sum_input_bias(rows, all_rows, true);
                } else {
                    sum_input_bias(0..0, 1, true);
                    for index in part(grid.len(), splits.count, split) {
                        walk.move_to(grid.get(index));
                        // SAFETY: the walk was made for these shapes.
                        unsafe { self.add_in_walks(splits, &walk, &channels, sums) };
                        sum_input_bias(index..index + 1, grid.len(), false);
                    }
                }
                // SAFETY: each task has a split and a block of channels to itself.
                unsafe { self.deliver(splits, split, channels, sums) };
            }
        });
    }
}
