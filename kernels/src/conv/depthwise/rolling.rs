//! The commonest depthwise layer on blocks of channels, where each block is a plane to walk from end to end.
//!
//! ```text
//! for each block of channels, each image, and each band of its rows:          a task
//!     for each vector of the channels: roll the window over the band
//! ```

use super::sliding::{Sliding, SlidingCall};
use super::sliding_plan::channel_block;
use crate::conv::geometry::Direction;
use crate::conv::problem::DataKernel;
use crate::cpu::tuning;
use crate::format::Axis;
use crate::micro::Clip;
use crate::micro::depthwise::rolling::RollingRows;
use crate::ranges::{block, even_block};
use crate::{DataType, LINE, Resources};

impl Sliding {
    pub(super) fn can_roll(&self, call: &SlidingCall<'_>) -> bool {
        let [depth, height, width] = self.plan.problem.geometry.axes;
        let keeps_size = |axis: Axis| {
            axis == Axis {
                output: axis.input,
                kernel: 3,
                stride: 1,
                dilation: 1,
                padding: 1,
                ..axis
            }
        };
        // Channels-last pixels that are an odd number of lines apart use every set of the caches.
        let spreads = call.src.pitch % (2 * LINE) == LINE && !self.plan.prefetches;
        (!call.src.is_channels_last() || spreads)
            && [call.input.dtype(), call.sink.output.dtype()] == [DataType::F32; 2]
            && depth == Axis::ABSENT
            && keeps_size(height)
            && keeps_size(width)
    }

    /// The call must be one that it [can roll](Self::can_roll).
    pub(super) fn roll(
        &self,
        call: &SlidingCall<'_>,
        clip: Option<Clip>,
        resources: &mut Resources<'_>,
    ) {
        let SlidingCall { src, dst, .. } = *call;
        let problem = &self.plan.problem;
        let kernel = problem.cpu.f32_passes().rolling_depthwise;
        let lanes = problem.cpu.lanes();
        let input = &call.input.f32s()[..src.len()];
        let all_channels = 0..dst.padded_channels();
        let workers = resources.workers_for(problem.with_batch(dst.batch).cycles());
        let wanted_tasks = if workers > 1 { tuning::TASKS_PER_WORKER / 2 * workers } else { 1 };
        let band_lines = tuning::ROLLING_TASK_LINES.min(dst.len() / LINE / wanted_tasks);
        let band_rows = even_block(dst.height(), band_lines / dst.width(), 2);
        let bands = dst.height().div_ceil(band_rows);
        let task_lines =
            (band_lines / dst.pixels_per_image()).clamp(1, tuning::SLIDING_TASK_CHANNELS / LINE);
        let channel_blocks = (all_channels.end / LINE).div_ceil(task_lines);
        let prefetch_distance =
            if self.plan.prefetches { tuning::ROLLING_PREFETCH_ELEMENTS } else { 0 };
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
                let [from, to] = [src, dst]
                    .map(|shape| shape.pixel(task / bands % dst.batch, [0; 3]) * shape.pitch);
                for (line, weights) in
                    channels.clone().step_by(LINE).zip(packed.chunks(self.plan.weights_per_line()))
                {
                    // A last line that is not whole has moved back to end with the channels.
                    let first = line.min(channels.end - LINE);
                    for lane in ((line - first) / lanes * lanes..LINE).step_by(lanes) {
                        let rows = RollingRows {
                            input: input[from + src.blocks.offset(first + lane)..].as_ptr(),
                            output: call
                                .sink
                                .output
                                .address(to + dst.blocks.offset(first + lane))
                                .cast(),
                            input_pitch: src.pitch,
                            output_pitch: dst.pitch,
                            height: dst.height(),
                            width: dst.width(),
                            rows: block(dst.height(), band_rows, task % bands),
                            weights: &weights[lane..],
                            is_flipped: problem.direction == Direction::Backward,
                            clip,
                            prefetch_distance,
                        };
                        // SAFETY: both tensors hold their shapes, a vector lies in one block, and tasks
                        // differ in their channels, their image or their rows.
                        unsafe { kernel(&rows) };
                    }
                }
            }
        });
    }
}
