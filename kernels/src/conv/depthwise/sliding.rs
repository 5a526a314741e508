//! Forward and backward-data passes over small depthwise windows, read in place.

use std::ops::Range;

use super::sliding_tile::{Output, RowPass, WindowRow};
use super::{MOST_ROWS, channel_slab, line_start, sliding_phases};
use crate::conv::geometry::{Phase, Sides, inside};
use crate::conv::grid::{Cell, Grid, rows};
use crate::conv::{DataCall, DataKernel, Offer, Problem, WeightsLayout};
use crate::copy::{Loop, Plane, convert};
use crate::epilogue::{Clip, Row, Sink};
use crate::parallel::blocks;
use crate::simd::fence;
use crate::{Kind, LINE, Resources, STREAMING_BYTES, ScratchSize, Slice, SliceMut};

/// The most channels that a task takes, which bounds its copy of the weights.
const SLAB: usize = 1024;

/// Output elements in a task.
const TASK_ELEMENTS: usize = 16 * 1024;

/// Pixels that wait in scratch for an epilogue that registers cannot do.
const WAITING_PIXELS: usize = 8;

#[derive(Debug)]
pub(in crate::conv) struct Sliding {
    problem: Problem,
    depth: Vec<Phase>,
    height: Vec<Phase>,
    width: Vec<Phase>,
}

/// One call's operands.
struct Call<'a> {
    sides: Sides,
    input: Slice<'a>,
    sink: Sink<'a>,
    /// Set if tiles go straight to the output.
    clip: Option<Clip>,
    stream: bool,
}

impl Sliding {
    pub fn offer(problem: &Problem) -> Offer<Box<dyn DataKernel>> {
        let width = sliding_phases(problem)?;
        let [depth, height] = [0, 1].map(|axis| problem.direction.phases(problem.geometry.axes[axis]));
        Ok(Box::new(Sliding { problem: *problem, depth, height, width }))
    }

    /// The elements that a line of channels has in [`pack_weights`](Self::pack_weights)' result.
    fn line_pitch(&self) -> usize {
        (1 + self.problem.geometry.taps()) * LINE
    }

    fn slab_lines(&self) -> usize {
        self.problem.geometry.groups.min(SLAB + LINE).div_ceil(LINE)
    }

    /// Gives each line of `channels` its bias and then its taps, in f32.
    fn pack_weights(&self, weights: Slice<'_>, bias: Option<Slice<'_>>, channels: Range<usize>, to: &mut [f32]) {
        let (cpu, taps, pitch) = (self.problem.cpu, self.problem.geometry.taps(), self.line_pitch());
        let copy_lanes = |channel: usize, lines: usize, lanes: usize, to: &mut [f32]| {
            let layers = Loop { count: lines, from: taps * LINE, to: pitch };
            let rows = Loop { count: taps, from: LINE, to: LINE };
            let from = weights.skip(channel / LINE * taps * LINE + channel % LINE);
            let columns = Loop { count: lanes, ..Loop::ONCE };
            Plane { layers, rows, columns }.copy(cpu, from, SliceMut::F32(&mut to[LINE..]));
        };
        let (whole, odd) = (channels.len() / LINE, channels.len() % LINE);
        copy_lanes(channels.start, whole, LINE, to);
        if odd > 0 {
            let last = &mut to[whole * pitch..];
            copy_lanes(channels.end - LINE, 1, LINE - odd, last);
            copy_lanes(channels.end - odd, 1, odd, &mut last[LINE - odd..]);
        }
        for line in 0..channels.len().div_ceil(LINE) {
            let to = &mut to[line * pitch..][..LINE];
            let first = channels.start + line_start(line, channels.len());
            match bias {
                Some(Slice::F32(bias)) => to.copy_from_slice(&bias[first..][..LINE]),
                Some(Slice::Bf16(bias)) => convert(cpu, Slice::Bf16(&bias[first..][..LINE]), SliceMut::F32(to)),
                None => to.fill(0.0),
            }
        }
    }

    /// The rows of the input, and of the weights, that the output row at `[image, d, h]` needs.
    fn window<'a>(
        &self,
        sides: &Sides,
        [image, d, h]: [usize; 3],
        window: &'a mut [WindowRow; MOST_ROWS],
    ) -> &'a [WindowRow] {
        let locate = |phases: &[Phase], at: usize| match phases[0].written.step {
            1 => (phases[0], at),
            step => (phases[at % step], at / step),
        };
        let ((depth, d), (height, h)) = (locate(&self.depth, d), locate(&self.height, h));
        let [_, kernel_height, kernel_width] = self.problem.geometry.kernel();
        let mut len = 0;
        for kd in depth.inside(d, depth.taps) {
            for kh in height.inside(h, height.taps) {
                let at = [depth.position(d, kd) as usize, height.position(h, kh) as usize, 0];
                let tap = (depth.weight(kd) * kernel_height + height.weight(kh)) * kernel_width;
                let input = sides.read.pixel(image, at) * sides.read.channels;
                window[len] = WindowRow { input, weights: (1 + tap) * LINE };
                len += 1;
            }
        }
        &window[..len]
    }

    /// # Safety
    /// Nothing else may access `channels` of the output pixels in `cell`.
    unsafe fn run_cell(&self, call: &Call<'_>, cell: &Cell, channels: Range<usize>, weights: &[f32], waiting: &mut [f32]) {
        let Call { sides: Sides { read, written }, sink, .. } = call;
        let mut window = [WindowRow::default(); MOST_ROWS];
        for [image, d, h] in rows(cell) {
            let window = self.window(&call.sides, [image, d, h], &mut window);
            for phase in &self.width {
                let pass = RowPass {
                    input: call.input.skip(channels.start),
                    pixel_pitch: read.channels,
                    channels: channels.len(),
                    weights,
                    line_pitch: self.line_pitch(),
                    window,
                    phase,
                    read_ahead: [read.size[2], read.pixels().div_ceil(written.pixels())],
                };
                let first = phase.written.first as isize - cell[3].start as isize;
                let outputs = inside(first, phase.written.step, phase.written.count, cell[3].len());
                let pixel = |output| written.pixel(image, [d, h, phase.written.at(output)]);
                if let Some(clip) = call.clip {
                    let start = pixel(outputs.start) * written.channels + channels.start;
                    let pitch = phase.written.step * written.channels;
                    let output = Output { to: &sink.output, start, pitch, clip, stream: call.stream };
                    // SAFETY: these outputs are in the caller's cell and channels.
                    unsafe { pass.run(sink.cpu, outputs, output) };
                    continue;
                }
                for outputs in blocks(outputs, WAITING_PIXELS) {
                    let rows: [Row; WAITING_PIXELS] = std::array::from_fn(|i| {
                        let index = pixel(outputs.start + i);
                        Row { index, offset: index * written.channels }
                    });
                    pass.run_into(sink.cpu, outputs.clone(), waiting);
                    // SAFETY: as above.
                    unsafe { sink.finish(waiting, &rows[..outputs.len()], channels.clone()) };
                }
            }
        }
    }
}

impl DataKernel for Sliding {
    fn weights_layout(&self) -> WeightsLayout {
        WeightsLayout::GroupLines
    }

    fn scratch(&self) -> ScratchSize {
        ScratchSize::default()
            .and_each::<f32>(self.slab_lines() * self.line_pitch())
            .and_each::<f32>(self.slab_lines() * LINE * WAITING_PIXELS)
    }

    fn run(&self, call: DataCall<'_>, resources: &mut Resources<'_>) {
        let geometry = self.problem.with_batch(call.batch);
        let sides @ Sides { written, .. } = self.problem.direction.sides(&geometry);
        let (bias, epilogue) = call.epilogue.split_bias();
        let sink = Sink::new(self.problem.cpu, call.output, epilogue);
        let narrows = (call.input.kind(), sink.output.kind()) == (Kind::F32, Kind::Bf16);
        let clip = epilogue.as_clip().filter(|_| !narrows);
        let stream = sink.output.kind() == Kind::F32 && written.len() * 4 >= STREAMING_BYTES;
        let (weights, call) = (call.weights, Call { sides, input: call.input, sink, clip, stream });

        let slabs = written.channels.div_ceil(SLAB);
        let [d, h, w] = written.size;
        let pixels = (TASK_ELEMENTS * slabs / written.channels).max(2 * w.min(32));
        let grid = Grid::contiguous([written.batch, d, h, w], pixels, [1, 1, 1, w.min(32)]);
        let workers = resources.workers_for(geometry.cycles());
        let bytes = self.scratch().per_worker();
        resources.share(workers, slabs * grid.len(), bytes, &|tasks, mut scratch| {
            let packed = scratch.take::<f32>(self.slab_lines() * self.line_pitch());
            let waiting = scratch.take::<f32>(self.slab_lines() * LINE * WAITING_PIXELS);
            let mut packed_slab = None;
            for task in tasks {
                let slab = task / grid.len();
                let channels = channel_slab(written.channels, slabs, slab);
                if packed_slab.replace(slab) != Some(slab) {
                    self.pack_weights(weights, bias, channels.clone(), packed);
                }
                // SAFETY: each task has a slab and a cell of its own.
                unsafe { self.run_cell(&call, &grid.get(task % grid.len()), channels, packed, waiting) };
            }
            fence();
        });
    }
}
