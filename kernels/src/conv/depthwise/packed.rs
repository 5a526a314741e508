//! Forward and backward-data passes on packed patches.
//!
//! ```text
//! for each box of outputs, each choice of undilated phases, and some lines of channels:      a task
//!     list the taps and the rows of outputs, which are the same for every line
//!     for each line: copy its weights and its patch, and correlate them
//! ```

use std::ops::Range;

use super::channels::{Channels, gather_line};
use super::correlation::Correlation;
use super::patch::{Patch, PatchSource, PatchWindow};
use crate::conv::geometry::Direction;
use crate::conv::grid::Grid;
use crate::conv::phase::{Phase, choose_phases, phase_choices};
use crate::conv::problem::{DataCall, DataKernel, Offer, Problem, WeightsLayout};
use crate::cpu::tuning;
use crate::epilogue::Sink;
use crate::format::{ColumnBlocks, Image, OutputRow};
use crate::micro::depthwise::gather::{Gather, PixelRun};
use crate::micro::depthwise::{CorrelationTarget, SumRow};
use crate::ranges::part;
use crate::{DataType, LINE, Resources, Scratch, ScratchSize, Slice};

#[derive(Debug)]
pub(in crate::conv) struct Packed {
    problem: Problem,
    channels: Channels,
    /// Undilated. Each choice of one for each axis is a dense convolution of its own.
    phases: [Vec<Phase>; 3],
    /// The most outputs that a phase has along each axis.
    max_outputs: [usize; 3],
    /// The most that a task takes.
    box_size: [usize; 3],
    patch: Patch,
    /// The most taps that a window has, over all planes.
    max_terms: usize,
}

/// One call's operands, whose lengths have been checked.
struct PackedCall<'a> {
    dst: Image,
    weights: Slice<'a>,
    bias: Option<Slice<'a>>,
    sink: Sink<'a>,
}

/// Compares the vectors that each pixel takes: a patch's are full but must be gathered, and a dense layer
/// has one for each group.
fn is_faster_as_dense(problem: &Problem, channels: &Channels) -> bool {
    use tuning::packed_costs::*;
    let lanes = problem.cpu.lanes();
    let per_group = problem.group_dst_channels();
    if channels.planes >= lanes && per_group >= lanes {
        return true;
    }
    let groups = problem.geometry.groups;
    if groups > 1 && channels.is_depthwise() || !problem.is_channels_last() {
        return false;
    }
    let mut cost = VECTOR * (channels.lines() * LINE / lanes) as f64;
    if channels.planes == 1 {
        cost *= ONE_SOURCE;
    } else if !channels.planes.is_power_of_two() {
        cost *= ODD_GROUPS;
    }
    if problem.direction == Direction::Forward && problem.geometry.has_stride() {
        cost *= STRIDE;
    }
    (groups * per_group.div_ceil(lanes)) as f64 <= cost
}

impl Packed {
    pub fn offer(problem: &Problem) -> Offer<Box<dyn DataKernel>> {
        let channels = Channels::of(problem)?;
        if problem.dtype == DataType::F32 && is_faster_as_dense(problem, &channels) {
            return Err("a group fills enough of the vectors of a dense layer");
        }
        let problem = &Problem { cpu: problem.cpu_for_blocks()?, ..*problem };
        let phases: [Vec<Phase>; 3] = problem.geometry.axes.map(|axis| {
            problem.direction.phases(axis).into_iter().flat_map(Phase::undilated).collect()
        });
        let max = |measure: fn(&Phase) -> usize| {
            phases.each_ref().map(|phases| phases.iter().map(measure).max().unwrap_or(1))
        };
        let max_outputs = max(|phase| phase.dst.count);
        let window = PatchWindow {
            taps: max(|phase| phase.taps),
            strides: max(Phase::stride),
            planes: channels.planes,
        };
        let box_size = window.best_box(max_outputs);
        Ok(Box::new(Packed {
            problem: *problem,
            channels,
            phases,
            max_outputs,
            box_size,
            patch: window.destrided_patch(box_size),
            max_terms: channels.planes * window.taps.iter().product::<usize>(),
        }))
    }

    /// Lists each tap's place in the patch, and the copy of its weights. Returns their number.
    ///
    /// Height goes outermost, so that the taps which are not padding there are one run.
    fn list_terms(
        &self,
        phases: [&Phase; 3],
        offsets: &mut [usize],
        weights: &mut [PixelRun],
    ) -> usize {
        let [depth, height, width] = phases;
        let [_, kernel_height, kernel_width] = self.problem.geometry.kernel();
        let mut term = 0;
        for kh in 0..height.taps {
            for plane in 0..self.channels.planes {
                for kd in 0..depth.taps {
                    let tap_row = depth.weight(kd) * kernel_height + height.weight(kh);
                    for kw in 0..width.taps {
                        let tap = tap_row * kernel_width + width.weight(kw);
                        let from = self.channels.weights(0, plane, tap).start;
                        offsets[term] = self.patch.at(plane, [kd, kh, kw]);
                        weights[term] = PixelRun { from, to: term * LINE, count: 1 };
                        term += 1;
                    }
                }
            }
        }
        term
    }

    /// Lists each row of the box, with the index of its first pixel for its output.
    fn list_rows(&self, source: &PatchSource<'_>, dst: Image, rows: &mut [SumRow]) {
        let [depth, height, width] = source.phases;
        let [depths, heights, columns] = &source.outputs;
        let terms_per_tap_row = self.channels.planes * depth.taps * width.taps;
        for (plane, d) in depths.clone().enumerate() {
            for (row, h) in heights.clone().enumerate() {
                let taps = height.inside(h, height.taps);
                let first_pixel = [depth.dst.at(d), height.dst.at(h), width.dst.at(columns.start)];
                rows[plane * heights.len() + row] = SumRow {
                    patch: self.patch.at(0, [plane * depth.stride(), row * height.stride(), 0]),
                    first_term: taps.start * terms_per_tap_row,
                    end_term: taps.end * terms_per_tap_row,
                    output: dst.pixel(source.image, first_pixel),
                };
            }
        }
    }

    /// # Safety
    /// Nothing else may access `lines` of the source's outputs.
    unsafe fn run_box(
        &self,
        call: &PackedCall<'_>,
        source: &PatchSource<'_>,
        lines: Range<usize>,
        mut scratch: Scratch<'_>,
    ) {
        let PackedCall { dst, ref sink, .. } = *call;
        let cpu = self.problem.cpu;
        let row_count = source.outputs[0].len() * source.outputs[1].len();
        let width = source.outputs[2].len();
        let patch = scratch.take::<f32>(self.patch.len());
        let input_runs = scratch.take::<PixelRun>(self.patch.max_runs());
        let factors = scratch.take::<f32>(self.max_terms * LINE);
        let offsets = scratch.take::<usize>(self.max_terms);
        let weight_runs = scratch.take::<PixelRun>(self.max_terms);
        let direct_rows = scratch.take::<SumRow>(row_count);
        // For sums that the tiles cannot finish, and for a last line that is not whole.
        let staged_rows = scratch.take::<SumRow>(row_count);
        let staged_sums = scratch.take::<f32>(row_count * width * LINE);
        let staged_pixels = scratch.take::<OutputRow>(row_count * width);

        let terms = self.list_terms(source.phases, offsets, weight_runs);
        let holds_lines = sink.output.dtype() == DataType::F32 && dst.blocks.size() >= LINE;
        let fused = sink.epilogue.in_registers().filter(|_| holds_lines);
        let stages_any = fused.is_none() || self.channels.of_line(lines.end - 1).len() < LINE;
        let pixel_step = source.phases[2].dst.step;
        self.list_rows(source, dst, direct_rows);
        for (index, row) in direct_rows.iter_mut().enumerate() {
            staged_rows[index] = SumRow { output: index * width * LINE, ..*row };
            if stages_any {
                for (w, pixel) in staged_pixels[index * width..][..width].iter_mut().enumerate() {
                    *pixel = OutputRow::at(row.output + w * pixel_step, dst.pitch);
                }
            }
            row.output *= dst.pitch;
        }
        let direct = Correlation::new(&offsets[..terms], direct_rows, width);
        let staged = Correlation::new(&offsets[..terms], staged_rows, width);

        let weights = Gather {
            runs: &weight_runs[..terms],
            pitch: 0,
            plane_pitch: 0,
            blocks: ColumnBlocks::ADJACENT,
        };
        let inputs = (terms > 0).then(|| source.lay_out(&self.patch, patch, input_runs));
        let streams = sink.can_stream(dst.pitch, self.problem.whole_dst_len());
        for line in lines {
            let channels = self.channels.of_line(line);
            let mut bias = [0.0; LINE];
            if let Some(all) = call.bias {
                let one_line = Gather { runs: &[PixelRun { from: 0, to: 0, count: 1 }], ..weights };
                gather_line(cpu, &one_line, all, channels.clone(), &mut bias);
            }
            gather_line(cpu, &weights, call.weights, self.channels.weights(line, 0, 0), factors);
            if let Some(inputs) = &inputs {
                self.channels.fill_patch(cpu, inputs, source.data, line, patch);
            }
            let prefetch = source.prefetch(&self.channels, line + 1);
            let bias = Some(&bias);
            if let Some(fused) = fused.filter(|_| channels.len() == LINE) {
                let start = sink.output.address(dst.blocks.offset(channels.start)).cast();
                let pitch = pixel_step * dst.pitch;
                let target = CorrelationTarget { start, pitch, bias, clip: fused.clip, streams };
                // SAFETY: these outputs are the caller's, and the output holds `dst`.
                unsafe { direct.run(cpu, patch, factors, target, prefetch) };
            } else {
                let start = staged_sums.as_mut_ptr();
                let target =
                    CorrelationTarget { start, pitch: LINE, bias, clip: None, streams: false };
                // SAFETY: `staged_sums` has a line for each output, and these outputs are the caller's.
                unsafe {
                    staged.run(cpu, patch, factors, target, prefetch);
                    sink.finish(staged_sums, staged_pixels, channels);
                }
            }
        }
    }
}

impl DataKernel for Packed {
    fn weights_layout(&self) -> WeightsLayout {
        self.channels.layout()
    }

    fn scratch(&self) -> ScratchSize {
        let [depth, height, width] = self.box_size;
        ScratchSize::default()
            .and_each::<f32>(self.patch.len())
            .and_each::<PixelRun>(self.patch.max_runs())
            .and_each::<f32>(self.max_terms * LINE)
            .and_each::<usize>(self.max_terms)
            .and_each::<PixelRun>(self.max_terms)
            .and_each::<SumRow>(depth * height)
            .and_each::<SumRow>(depth * height)
            .and_each::<f32>(depth * height * width * LINE)
            .and_each::<OutputRow>(depth * height * width)
    }

    fn run(&self, call: DataCall<'_>, resources: &mut Resources<'_>) {
        let shapes = self.problem.check(&call);
        let DataCall { batch, input, weights, output, epilogue, .. } = call;
        let (bias, epilogue) = epilogue.split_bias();
        let sink = Sink::new(self.problem.cpu, output, epilogue).in_blocks(shapes.dst.blocks);
        let call = PackedCall { dst: shapes.dst, weights, bias, sink };

        let grid = Grid::per_image(batch, self.max_outputs, self.box_size);
        let boxes = grid.len() * phase_choices(&self.phases);
        let workers = resources.workers_for(self.problem.with_batch(batch).cycles());
        let wanted_tasks = 1 + tuning::TASKS_PER_WORKER * (workers - 1);
        let channel_parts = wanted_tasks.div_ceil(boxes.max(1)).min(self.channels.lines());
        let bytes = self.scratch().per_worker();
        resources.share(workers, boxes * channel_parts, bytes, &|tasks, mut scratch| {
            for task in tasks {
                let lines = part(self.channels.lines(), channel_parts, task % channel_parts);
                let (phases, index) = choose_phases(&self.phases, task / channel_parts);
                if let Some(source) = PatchSource::new(input, shapes.src, phases, grid.get(index)) {
                    // SAFETY: tasks differ in their box, their phases or their lines.
                    unsafe { self.run_box(&call, &source, lines, scratch.reborrow()) };
                }
            }
        });
    }
}
