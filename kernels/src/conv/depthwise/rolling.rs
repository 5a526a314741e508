//! The commonest depthwise layers on blocks of channels, where each block is a plane to walk from end to end.
//! Channels-last ones that are in cache gain too.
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
use crate::conv::phase::Progression;
use crate::conv::problem::{DataKernel, Problem};
use crate::cpu::tuning;
use crate::format::{Axis, Image};
use crate::micro::Clip;
use crate::micro::depthwise::rolling::{Plane, RollingFn, RollingKernels, RollingRows};
use crate::ranges::{block, even_block};
use crate::{DataType, LINE, Resources};

/// The rolling kernel for one pass of a problem.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rolling {
    /// For a whole vector of channels, and for less.
    kernel: RollingFn,
    partial_kernel: RollingFn,
    pub lanes: usize,
    dilation: usize,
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

/// The vector of channels from `channel` on, in one image of an f32 tensor.
pub(super) fn plane(data: *const u8, shape: Image, image: usize, channel: usize) -> Plane {
    let first = shape.pixel(image, [0; 3]) * shape.pitch + shape.blocks.offset(channel);
    Plane {
        start: data.cast::<f32>().cast_mut().wrapping_add(first),
        pitch: shape.pitch,
        row_pitch: shape.row_len(),
        height: shape.height(),
        width: shape.width(),
    }
}

/// Cuts `rows`, which are counted through a batch, into bands. Each has its image, and its rows in that.
pub(super) fn bands(
    shape: Image,
    mut rows: Range<usize>,
) -> impl Iterator<Item = (usize, Range<usize>)> {
    let band_rows = tuning::ROLLING_TASK_LINES.div_ceil(shape.width());
    std::iter::from_fn(move || {
        let (image, first) = (rows.start / shape.height(), rows.start % shape.height());
        let count = rows.len().min(shape.height() - first).min(band_rows);
        rows.start += count;
        (count > 0).then_some((image, first..first + count))
    })
}

impl Rolling {
    /// If the window and the layout suit it better than they do the sliding tiles.
    pub fn instead_of(plan: &SlidingPlan) -> Option<Rolling> {
        let problem = &plan.problem;
        let slot = |tap: usize| *plan.tap_slots.get(tap)?;
        let rolling = Rolling::new(problem, plan.pass, [slot(0)?, slot(1)?, slot(2)?])?;
        let src = problem.shapes().src;
        let step = src.pitch.saturating_mul(problem.geometry.axes[2].stride);
        let is_crowded = step.is_multiple_of(tuning::ROLLING_CROWDING_STEP);
        // From memory, a line of each pixel at a time is half as fast as whole pixels.
        if src.is_channels_last() && (!plan.is_near || is_crowded) {
            return None;
        }
        let prefetches = plan.prefetches && !src.is_channels_last();
        let prefetch_distance = if prefetches { tuning::ROLLING_PREFETCH_ELEMENTS } else { 0 };
        Some(Rolling { prefetch_distance, ..rolling })
    }

    /// If a depthwise `problem` has its window. `slots` has the place of each column of taps in a row of
    /// the weights.
    pub fn new(problem: &Problem, pass: Pass, slots: [usize; 3]) -> Option<Rolling> {
        let [depth, height, width] = problem.geometry.axes;
        let Axis { stride, dilation, .. } = width;
        let suits = |axis: Axis| {
            let output = axis.input.div_ceil(stride);
            output > 0
                && axis == Axis { output, kernel: 3, stride, dilation, padding: dilation, ..axis }
        };
        if problem.dtype != DataType::F32
            || depth != Axis::ABSENT
            || !suits(height)
            || !suits(width)
        {
            return None;
        }
        let choose = |kernels: &RollingKernels| match (pass, problem.direction, stride, dilation) {
            (Pass::Data, _, 1, _) => Some(kernels.same),
            (Pass::Data, Direction::Forward, 2, 1) => Some(kernels.halve),
            (Pass::Data, Direction::Backward, 2, 1) => Some(kernels.double),
            (Pass::Gradient, _, 1, _) => Some(kernels.same_gradient),
            (Pass::Gradient, _, 2, 1) => Some(kernels.halve_gradient),
            _ => None,
        };
        let mut taps = [0, 1, 2].map(|row| slots.map(|slot| 3 * row + slot));
        if problem.direction == Direction::Backward && stride == 1 {
            taps.as_flattened_mut().reverse();
        }
        let passes = problem.cpu.f32_passes();
        Some(Rolling {
            kernel: choose(&passes.rolling_depthwise)?,
            partial_kernel: choose(&passes.partial_rolling_depthwise)?,
            lanes: problem.cpu.lanes(),
            dilation,
            taps,
            prefetch_distance: 0,
        })
    }

    /// Rolls over up to a vector of `lanes` channels, in some `rows` of the output. With a dilation, each phase of
    /// the pixels is an image of its own.
    ///
    /// # Safety
    /// The planes must have the problem's sizes, and those lanes. In a data pass the rows must start at an
    /// even one, and be the caller's.
    pub unsafe fn roll_vector(
        &self,
        [input, output]: [Plane; 2],
        rows: &Range<usize>,
        lanes: usize,
        weights: &mut [f32],
        clip: Option<Clip>,
    ) {
        let Rolling { dilation, taps, prefetch_distance, .. } = *self;
        let kernel = if lanes < self.lanes { self.partial_kernel } else { self.kernel };
        let mut job = RollingRows {
            input,
            output,
            rows: rows.clone(),
            lanes,
            weights,
            taps,
            clip,
            prefetch_distance,
        };
        if dilation == 1 {
            // SAFETY: the caller's promise, and `new` chose the kernel for these sizes.
            return unsafe { kernel(&mut job) };
        }
        for top in 0..dilation.min(output.height) {
            let rows_before = |row: usize| row.saturating_sub(top).div_ceil(dilation);
            job.rows = rows_before(rows.start)..rows_before(rows.end);
            let height = rows_before(output.height);
            for left in 0..dilation.min(output.width) {
                let width = (output.width - left).div_ceil(dilation);
                let phase = |whole: Plane| Plane {
                    start: whole.start.wrapping_add(top * whole.row_pitch + left * whole.pitch),
                    pitch: whole.pitch.wrapping_mul(dilation),
                    row_pitch: whole.row_pitch.wrapping_mul(dilation),
                    height,
                    width,
                };
                job.input = phase(input);
                job.output = phase(output);
                // SAFETY: as above. Both planes have one size, and these are some of their pixels.
                unsafe { kernel(&mut job) };
            }
        }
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
        for (line, weights) in channels.clone().step_by(LINE).zip(weights.chunks_mut(10 * LINE)) {
            // A last line that is not whole has moved back to end with the channels.
            let first = line.min(channels.end - LINE);
            for lane in ((line - first) / self.lanes * self.lanes..LINE).step_by(self.lanes) {
                let input = plane(band.input, band.shapes.src, band.image, first + lane);
                let output = plane(band.output, band.shapes.dst, band.image, first + lane);
                let weights = &mut weights[lane..];
                // SAFETY: the caller's promise. A vector lies in one block.
                unsafe { self.roll_vector([input, output], &band.rows, self.lanes, weights, clip) };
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
        rows: Range<usize>,
        channels: &Range<usize>,
        sums: &mut [f32],
    ) {
        let dst = splits.shapes.dst;
        assert!(rows.end <= dst.batch * dst.height() && channels.end <= dst.padded_channels());
        for (image, rows) in bands(dst, rows) {
            let band = Band {
                shapes: splits.shapes,
                input: splits.input.address(0),
                output: splits.output.address(0),
                image,
                rows,
            };
            // SAFETY: both tensors hold their shapes, and are only read.
            unsafe { self.run(&band, channels, sums, None) };
        }
    }
}

impl Sliding {
    /// Computes a call whose output is f32, and whose whole epilogue is the `clip` or its activation.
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
        let all_lines = all_channels.end / LINE;
        let task_size = tuning::ROLLING_TASK_LINES.min(dst.len() / LINE / wanted_tasks);
        let has_enough_bands = dst.batch * dst.height() / 2 >= workers;
        let min_lines = match dst.is_channels_last() {
            true if dst.channels <= tuning::ROLLING_WHOLE_PIXEL_CHANNELS && has_enough_bands => {
                all_lines
            }
            true => tuning::SLIDING_MIN_TASK_CHANNELS / LINE,
            false => 1,
        };
        let task_lines = (task_size / dst.pixels_per_image())
            .clamp(min_lines, tuning::SLIDING_TASK_CHANNELS / LINE)
            .min(all_lines);
        let channel_blocks = all_lines.div_ceil(task_lines);
        let band_rows = even_block(dst.height(), task_size / task_lines / dst.width(), 2);
        let bands = dst.height().div_ceil(band_rows);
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
                let pixels = Progression {
                    first: dst.pixel(band.image, [0, band.rows.start, 0]),
                    step: 1,
                    count: band.rows.len() * dst.width(),
                };
                // SAFETY: both tensors hold their shapes, and tasks differ in their channels, their image or
                // their rows.
                unsafe {
                    rolling.run(&band, &channels, packed, clip);
                    call.activate(pixels, &channels);
                }
            }
        });
    }
}
