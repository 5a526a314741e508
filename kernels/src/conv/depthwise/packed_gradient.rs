//! The weight gradient on packed patches.
//!
//! ```text
//! for each split of the boxes, and each block of lines of channels:       a task
//!     for each box and choice of undilated phases:
//!         list the pixels and the rows of taps, which are the same for every line
//!         for each line: copy its patch and its pixels' gradients, and correlate them
//! ```

use std::ops::Range;

use super::channels::{Channels, gather_line};
use super::correlation::Correlation;
use super::patch::{Patch, PatchSource, PatchWindow};
use crate::conv::geometry::Direction;
use crate::conv::gradient::{Fraction, GradientKernel, SplitKernel, SplitShape, Splits};
use crate::conv::grid::Grid;
use crate::conv::phase::{Phase, choose_phases, phase_choices};
use crate::conv::problem::{Offer, Problem};
use crate::cpu::tuning::{self, WANTED_TASKS};
use crate::micro::depthwise::gather::{Gather, PixelRun};
use crate::micro::depthwise::{CorrelationTarget, SumRow};
use crate::ranges::{inside, part};
use crate::{DataType, LINE, Resources, Scratch, ScratchSize};

#[derive(Debug)]
pub(in crate::conv) struct PackedGradient {
    problem: Problem,
    channels: Channels,
    /// Undilated. They differ only in where they start and how many outputs they have.
    phases: [Vec<Phase>; 3],
    /// The most outputs that a phase has along each axis.
    max_outputs: [usize; 3],
    /// The most that a patch serves.
    box_size: [usize; 3],
    patch: Patch,
    /// The parts that the lines of channels are cut into.
    channel_blocks: usize,
}

impl PackedGradient {
    pub fn offer(problem: &Problem) -> Offer<GradientKernel> {
        let channels = Channels::of(problem)?;
        let width = channels.planes.min(problem.group_dst_channels());
        if problem.dtype == DataType::F32 && problem.is_channels_last() {
            let geometry = &problem.geometry;
            if geometry.has_stride() && (geometry.groups == 1 || 2 * width > problem.cpu.lanes()) {
                return Err(
                    "with a stride, gathering the inputs costs more than a dense layer wastes",
                );
            }
            if geometry.taps() == 1 && width > LINE / 4 {
                return Err("one tap does not pay for gathering the inputs");
            }
        }
        let problem = &Problem { cpu: problem.cpu_for_blocks()?, ..*problem };
        let geometry = &problem.geometry;
        let phases: [Vec<Phase>; 3] =
            geometry.axes.map(|axis| Direction::Forward.phases(axis)[0].undilated().collect());
        let max_outputs = phases.each_ref().map(|phases| phases[0].dst.count);
        let strides = phases.each_ref().map(|phases| phases[0].stride());
        let window = PatchWindow { taps: geometry.kernel(), strides, planes: channels.planes };
        let box_size = window.best_box(max_outputs);
        let patch = window.patch(box_size);
        let mut kernel = PackedGradient {
            problem: *problem,
            channels,
            phases,
            max_outputs,
            box_size,
            patch,
            channel_blocks: 1,
        };

        // Splits come first, and blocks of the channels make up the rest of the tasks.
        let lines = channels.lines();
        let min_blocks =
            (lines * kernel.sums_per_line()).div_ceil(tuning::PACKED_GRADIENT_TASK_SUMS);
        let splits = WANTED_TASKS
            .div_ceil(min_blocks)
            .min(problem.shapes().dst.pixels() / tuning::PACKED_GRADIENT_SPLIT_PIXELS)
            .min(kernel.boxes(geometry.batch))
            .max(1);
        // Each task lists a box's pixels again, so it should have a few lines.
        let min_lines = if splits < WANTED_TASKS / 4 { 2 } else { 4 };
        let wanted_blocks = WANTED_TASKS.div_ceil(splits).min(lines / min_lines);
        kernel.channel_blocks = min_blocks.max(wanted_blocks).min(lines);
        let len = channels.weights_len();
        let shape =
            SplitShape { layout: channels.layout(), len, splits, scratch: kernel.scratch() };
        Ok(GradientKernel::new(problem, shape, Box::new(kernel)))
    }

    fn sums_per_line(&self) -> usize {
        self.channels.planes * self.problem.geometry.taps() * LINE
    }

    fn sums_per_task(&self) -> usize {
        self.channels.lines().div_ceil(self.channel_blocks) * self.sums_per_line()
    }

    /// The rows of taps in all planes.
    fn tap_rows(&self) -> usize {
        let [depth, height, _] = self.problem.geometry.kernel();
        self.channels.planes * depth * height
    }

    fn scratch(&self) -> ScratchSize {
        let [depth, height, width] = self.box_size;
        ScratchSize::default()
            .and_each::<f32>(self.sums_per_task())
            .and_each::<f32>(self.patch.len())
            .and_each::<PixelRun>(self.patch.max_runs())
            .and_each::<f32>(depth * height * width * LINE)
            .and_each::<usize>(depth * height * width)
            .and_each::<PixelRun>(depth * height)
            .and_each::<SumRow>(self.tap_rows())
    }

    fn grid(&self, batch: usize) -> Grid {
        Grid::per_image(batch, self.max_outputs, self.box_size)
    }

    /// The number of boxes, over all choices of phases.
    fn boxes(&self, batch: usize) -> usize {
        self.grid(batch).len() * phase_choices(&self.phases)
    }

    /// Adds to `sums` the products of the source's outputs, at `lines`.
    fn add_box(
        &self,
        splits: &Splits<'_>,
        source: &PatchSource<'_>,
        lines: Range<usize>,
        sums: &mut [f32],
        mut scratch: Scratch<'_>,
    ) {
        let [depth, height, width] = source.phases;
        let [depths, heights, columns] = &source.outputs;
        let dst = splits.shapes.dst;
        let pixels = depths.len() * heights.len() * columns.len();
        let patch = scratch.take::<f32>(self.patch.len());
        let input_runs = scratch.take::<PixelRun>(self.patch.max_runs());
        let factors = scratch.take::<f32>(pixels * LINE);
        let offsets = scratch.take::<usize>(pixels);
        let gradient_runs = scratch.take::<PixelRun>(depths.len() * heights.len());
        let tap_rows = scratch.take::<SumRow>(self.tap_rows());

        // Height goes outermost, so that the pixels for which a tap is not padding are one run.
        for (row, h) in heights.clone().enumerate() {
            for (plane, d) in depths.clone().enumerate() {
                let index = row * depths.len() + plane;
                let first = self.patch.at(0, [plane * depth.stride(), row * height.stride(), 0]);
                let step = width.stride() * LINE;
                for (w, offset) in
                    offsets[index * columns.len()..][..columns.len()].iter_mut().enumerate()
                {
                    *offset = first + w * step;
                }
                let first_pixel = [depth.dst.at(d), height.dst.at(h), width.dst.at(columns.start)];
                gradient_runs[index] = PixelRun {
                    from: dst.pixel(source.image, first_pixel) * dst.pitch,
                    to: index * columns.len() * LINE,
                    count: columns.len(),
                };
            }
        }
        for (index, row) in tap_rows.iter_mut().enumerate() {
            let plane = index / height.taps / depth.taps;
            let kd = index / height.taps % depth.taps;
            let kh = index % height.taps;
            let first = height.position(heights.start, kh);
            let unpadded = inside(first, height.per_output, heights.len(), height.src_size);
            *row = SumRow {
                patch: self.patch.at(plane, [kd, kh, 0]),
                first_term: unpadded.start * depths.len() * columns.len(),
                end_term: unpadded.end * depths.len() * columns.len(),
                output: index * width.taps * LINE,
            };
        }
        let correlation = Correlation::new(offsets, tap_rows, width.taps);
        let gradients = Gather {
            runs: gradient_runs,
            pitch: width.dst.step * dst.pitch,
            plane_pitch: 0,
            blocks: dst.blocks,
        };
        let inputs = source.lay_out(&self.patch, patch, input_runs);
        for (line, sums) in lines.zip(sums.chunks_exact_mut(self.sums_per_line())) {
            self.channels.fill_patch(splits.cpu, &inputs, splits.input, line, patch);
            gather_line(
                splits.cpu,
                &gradients,
                splits.output,
                self.channels.of_line(line),
                factors,
            );
            let start = sums.as_mut_ptr();
            let target =
                CorrelationTarget { start, pitch: LINE, bias: None, clip: None, streams: false };
            let prefetch = source.prefetch(&self.channels, line + 1);
            // SAFETY: `sums` has a line for each tap of each row.
            unsafe { correlation.run(splits.cpu, patch, factors, target, prefetch) };
        }
    }

    /// Copies the `sums` of `lines` to a split's gradient.
    ///
    /// # Safety
    /// Nothing else may access those lines of the split.
    unsafe fn deliver(&self, splits: &Splits<'_>, split: usize, lines: Range<usize>, sums: &[f32]) {
        let taps = self.problem.geometry.taps();
        for (line, sums) in lines.zip(sums.chunks_exact(self.sums_per_line())) {
            for (index, sums) in sums.chunks_exact(LINE).enumerate() {
                let place = self.channels.weights(line, index / taps, index % taps);
                // SAFETY: the caller's promise.
                let to = unsafe { splits.weights_of(split, place) };
                to.copy_from_slice(&sums[..to.len()]);
            }
        }
    }
}

impl SplitKernel for PackedGradient {
    fn run(&self, splits: &Splits<'_>, resources: &mut Resources<'_>) {
        let src = splits.shapes.src;
        let grid = self.grid(src.batch);
        let boxes = self.boxes(src.batch);
        let workers = resources.workers_for(self.problem.with_batch(src.batch).cycles());
        let bytes = self.scratch().per_worker();
        resources.share(
            workers,
            splits.count * self.channel_blocks,
            bytes,
            &|tasks, mut scratch| {
                let sums = scratch.take::<f32>(self.sums_per_task());
                for task in tasks {
                    let split = task / self.channel_blocks;
                    let lines = part(
                        self.channels.lines(),
                        self.channel_blocks,
                        task % self.channel_blocks,
                    );
                    let own_boxes = part(boxes, splits.count, split);
                    sums.fill(0.0);
                    for index in own_boxes.clone() {
                        let (phases, index) = choose_phases(&self.phases, index);
                        if let Some(source) =
                            PatchSource::new(splits.input, src, phases, grid.get(index))
                        {
                            self.add_box(splits, &source, lines.clone(), sums, scratch.reborrow());
                        }
                    }
                    let pixels = Fraction { part: own_boxes, whole: boxes };
                    let channels = Fraction { part: lines.clone(), whole: self.channels.lines() };
                    // SAFETY: each task has a split and a block of lines to itself.
                    unsafe {
                        splits.sum_bias(split, pixels, channels, true);
                        self.deliver(splits, split, lines, sums);
                    }
                }
            },
        );
    }
}
