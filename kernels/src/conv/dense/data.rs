//! Forward and backward-data passes. Pixels are the rows of A, which is read in place, and each tap is
//! a segment of the sum.
//!
//! ```text
//! for each box of pixels, and each NC channels of a group or a few groups:    a task
//!     for each KC rows of the weights:                                        in the second-level cache
//!         for each class of pixels that meet the padding alike:               one list of segments
//!             for each strip of 12 pixels: tiles of MR pixels by NR channels
//! ```

use super::plan::{Cut, Dense};
use super::task::Task;
use crate::conv::problem::{DataCall, DataKernel, Offer, Problem, WeightsLayout};
use crate::copy::convert;
use crate::cpu::tuning;
use crate::gemm::Output;
use crate::ranges::block;
use crate::{DataType, LINE, Resources, ScratchSize, Slice, SliceMut};

impl Dense {
    pub fn offer(problem: &Problem) -> Offer<Box<dyn DataKernel>> {
        problem.check_not_channels_first()?;
        let src = problem.shapes().src;
        if !src.is_channels_last() && src.channels < LINE / 2 {
            return Err("a block has so few channels that each tap would be a short segment");
        }
        Ok(Box::new(Dense::new(problem)))
    }
}

impl DataKernel for Dense {
    fn weights_layout(&self) -> WeightsLayout {
        self.matrix.layout
    }

    fn scratch(&self) -> ScratchSize {
        self.scratch_size()
    }

    fn run(&self, call: DataCall<'_>, resources: &mut Resources<'_>) {
        let Dense { problem, matrix, .. } = self;
        let shapes = problem.check(&call);
        let DataCall { batch, input, weights, output, epilogue, .. } = call;
        let resources = &mut resources.reborrow();
        let dst = shapes.dst;
        let output =
            Output::new(problem.cpu, output, epilogue, dst.channels, &mut resources.scratch)
                .in_blocks(dst.blocks, dst.aligns(matrix.columns));
        let widened_weights = resources.scratch.take::<f32>(self.widened_weights_len());
        convert(problem.cpu, weights.head(widened_weights.len()), SliceMut::F32(widened_weights));
        let widened_weights = Slice::F32(widened_weights);

        let workers = resources.workers_for(problem.with_batch(batch).cycles());
        let Cut { grid, nc } =
            self.cut(&shapes, workers, self.kc < matrix.rows && !output.is_direct());
        let boxes = grid.len();
        let parts_per_group = matrix.columns.div_ceil(nc);
        let parts = self.group_parts() * parts_per_group;
        // Weights that are much larger than the input are walked only once.
        let boxes_are_innermost =
            matrix.rows * matrix.columns > tuning::CONV_COLUMNS_PER_PIXEL * shapes.src.len();
        let bytes = self.scratch_size().per_worker();
        resources.share(workers, boxes * parts, bytes, &|tasks, mut scratch| {
            let mut buffers = self.buffers(&mut scratch);
            let mut input_copy = scratch.take_elements(self.tile_dtype, self.input_copy_len());
            for task in tasks {
                let (pixel_box, part) = match boxes_are_innermost {
                    true => (task % boxes, task / boxes),
                    false => (task / parts, task % parts),
                };
                let groups =
                    block(problem.geometry.groups, self.groups_per_task, part / parts_per_group);
                let group = groups.start;
                let columns = block(matrix.columns, nc, part % parts_per_group);
                let first_weight = matrix.start(group, columns.start);
                let mut task = Task {
                    plan: self,
                    shapes,
                    input,
                    first_channel: group * matrix.src_channels,
                    first_pixel: 0,
                    weights: weights.skip(first_weight),
                    output: &output,
                    channels: group * matrix.columns + columns.start
                        ..(groups.end - 1) * matrix.columns + columns.end,
                    groups: groups.len(),
                    pixels: grid.get(pixel_box),
                };
                task.copy_input(input_copy.reborrow());
                // A dot product needs both its operands in one type.
                let can_widen = task.input.dtype() == DataType::F32 || !matrix.is_narrow();
                if can_widen && !widened_weights.is_empty() {
                    task.weights = widened_weights.skip(first_weight);
                }
                // SAFETY: tasks differ in their box or their channels.
                unsafe { task.run(&mut buffers) };
            }
        });
    }
}
