//! The commonest depthwise layers on blocks of channels, where each block is a plane to walk from end to end.
//! Some channels-last ones that are in cache gain too.
//!
//! ```text
//! for each block of channels, each image, and each band of its rows:          a task of a data pass
//!     for each vector of the channels: roll the window over the band
//! ```

use std::ops::Range;

use super::sliding::{Sliding, SlidingCall};
use super::sliding_plan::{Pass, SlidingPlan, channel_block};
use crate::conv::geometry::{Direction, Shapes};
use crate::conv::gradient::Splits;
use crate::conv::problem::DataKernel;
use crate::cpu::tuning;
use crate::format::{Axis, Image};
use crate::micro::Clip;
use crate::micro::depthwise::rolling::{Plane, RollingFn, RollingRows};
use crate::ranges::{block, even_block};
use crate::{DataType, LINE, Resources};

/// The rolling kernel for one pass of a problem.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rolling {
    kernel: RollingFn,
    lanes: usize,
    /// See [`RollingRows`].
    taps: [[usize; 3]; 3],
    prefetch_distance: usize,
}

/// Some rows of one image of the destination.
struct Band {
    shapes: Shapes,
    /// The first elements of both f32 tensors.
    input: *const u8,
    output: *const u8,
    image: usize,
    rows: Range<usize>,
}

impl Rolling {
    /// If the window and the layout suit it.
    pub fn new(plan: &SlidingPlan) -> Option<Rolling> {
        let problem = &plan.problem;
        let [depth, height, width] = problem.geometry.axes;
        let stride = width.stride;
        let suits = |axis: Axis| {
            let output = axis.input.div_ceil(stride);
            output > 0
                && axis == Axis { output, kernel: 3, stride, dilation: 1, padding: 1, ..axis }
        };
        if problem.dtype != DataType::F32
            || depth != Axis::ABSENT
            || !suits(height)
            || !suits(width)
        {
            return None;
        }

        let src = problem.shapes().src;
        // Channels-last pixels that are an odd number of lines apart use every set of the caches.
        let spreads = src.pitch % (2 * LINE) == LINE;
        let is_close = spreads || src.pitch <= tuning::ROLLING_FEW_CHANNELS;
        let kernels = &problem.cpu.f32_passes().rolling_depthwise;
        let (kernel, suits_channels_last) = match (plan.pass, problem.direction, stride) {
            (Pass::Data, _, 1) => (kernels.same, spreads),
            (Pass::Data, Direction::Forward, 2) => (kernels.halve, false),
            (Pass::Data, Direction::Backward, 2) => (kernels.double, is_close),
            (Pass::Gradient, _, 1) => (kernels.same_gradient, is_close),
            (Pass::Gradient, _, 2) => (kernels.halve_gradient, is_close),
            _ => return None,
        };
        if src.is_channels_last() && (plan.prefetches || !suits_channels_last) {
            return None;
        }
        let slots = [plan.tap_slots[0]?, plan.tap_slots[1]?, plan.tap_slots[2]?];
        let mut taps = [0, 1, 2].map(|row| slots.map(|slot| 3 * row + slot));
        if problem.direction == Direction::Backward && stride == 1 {
            taps.as_flattened_mut().reverse();
        }
        let prefetch_distance = if plan.prefetches { tuning::ROLLING_PREFETCH_ELEMENTS } else { 0 };
        Some(Rolling { kernel, lanes: problem.cpu.lanes(), taps, prefetch_distance })
    }

    /// Rolls over `channels`, for each line of which `weights` has a bias and the taps.
    ///
    /// # Safety
    /// The tensors must hold their shapes, which must be the problem's but for the batch, and have the image,
    /// the rows and the channels. In a data pass nothing else may access those outputs.
    unsafe fn run(
        &self,
        band: &Band,
        channels: &Range<usize>,
        weights: &mut [f32],
        clip: Option<Clip>,
    ) {
        let plane = |data: *const u8, shape: Image, channel: usize| {
            let first =
                shape.pixel(band.image, [0; 3]) * shape.pitch + shape.blocks.offset(channel);
            Plane {
                start: data.cast::<f32>().cast_mut().wrapping_add(first),
                pitch: shape.pitch,
                height: shape.height(),
                width: shape.width(),
            }
        };
        for (line, weights) in channels.clone().step_by(LINE).zip(weights.chunks_mut(10 * LINE)) {
            // A last line that is not whole has moved back to end with the channels.
            let first = line.min(channels.end - LINE);
            for lane in ((line - first) / self.lanes * self.lanes..LINE).step_by(self.lanes) {
                let mut rows = RollingRows {
                    input: plane(band.input, band.shapes.src, first + lane),
                    output: plane(band.output, band.shapes.dst, first + lane),
                    rows: band.rows.clone(),
                    weights: &mut weights[lane..],
                    taps: self.taps,
                    clip,
                    prefetch_distance: self.prefetch_distance,
                };
                // SAFETY: the caller's promise. A vector lies in one block, and `new` chose the kernel
                // for these sizes.
                unsafe { (self.kernel)(&mut rows) };
            }
        }
    }

    /// Adds the products of `rows` of the output, which are counted through the batch, to the `sums` of
    /// `channels`.
    ///
    /// # Safety
    /// It must be for the gradient that `splits` has the operands of.
    pub unsafe fn add_gradients(
        &self,
        splits: &Splits<'_>,
        mut rows: Range<usize>,
        channels: &Range<usize>,
        sums: &mut [f32],
    ) {
        let dst = splits.shapes.dst;
        assert!(rows.end <= dst.batch * dst.height() && channels.end <= dst.padded_channels());
        let band_rows = tuning::ROLLING_TASK_LINES.div_ceil(dst.width());
        while !rows.is_empty() {
            let first = rows.start % dst.height();
            let count = rows.len().min(dst.height() - first).min(band_rows);
            let band = Band {
                shapes: splits.shapes,
                input: splits.input.address(0),
                output: splits.output.address(0),
                image: rows.start / dst.height(),
                rows: first..first + count,
            };
            // SAFETY: both tensors hold their shapes, and are only read.
            unsafe { self.run(&band, channels, sums, None) };
            rows.start += count;
        }
    }
}

impl Sliding {
    /// Computes a call whose output is f32, and whose whole epilogue is the `clip`.
    pub(super) fn roll(
        &self,
        rolling: &Rolling,
        call: &SlidingCall<'_>,
        clip: Option<Clip>,
        resources: &mut Resources<'_>,
    ) {
        let SlidingCall { src, dst, .. } = *call;
        assert!(call.sink.output.dtype() == DataType::F32);
        let all_channels = 0..dst.padded_channels();
        let workers = resources.workers_for(self.plan.problem.with_batch(dst.batch).cycles());
        let wanted_tasks = if workers > 1 { tuning::TASKS_PER_WORKER / 2 * workers } else { 1 };
        let band_lines = tuning::ROLLING_TASK_LINES.min(dst.len() / LINE / wanted_tasks);
        let band_rows = even_block(dst.height(), band_lines / dst.width(), 2);
        let bands = dst.height().div_ceil(band_rows);
        let task_lines =
            (band_lines / dst.pixels_per_image()).clamp(1, tuning::SLIDING_TASK_CHANNELS / LINE);
        let channel_blocks = (all_channels.end / LINE).div_ceil(task_lines);
        let tasks = channel_blocks * dst.batch * bands;
        resources.share(workers, tasks, self.scratch().per_worker(), &|tasks, mut scratch| {
            let packed = scratch.take::<f32>(self.plan.weights_per_task());
            let mut packed_block = None;
            for task in tasks {
                let number = task / bands / dst.batch;
                let channels = channel_block(&all_channels, channel_blocks, number);
                if packed_block.replace(number) != Some(number) {
                    self.pack_weights(call, channels.clone(), packed);
                }
                let band = Band {
                    shapes: Shapes { src, dst },
                    input: call.input.address(0),
                    output: call.sink.output.address(0),
                    image: task / bands % dst.batch,
                    rows: block(dst.height(), band_rows, task % bands),
                };
                // SAFETY: both tensors hold their shapes, and tasks differ in their channels, their image or
                // their rows.
                unsafe { rolling.run(&band, &channels, packed, clip) };
            }
        });
    }
}
