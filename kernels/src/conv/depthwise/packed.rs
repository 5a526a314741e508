//! Forward and backward-data passes on packed patches.

use std::ops::Range;

use super::correlate::{Correlation, Offsets};
use super::patch::{Channels, Patch, Source};
use crate::conv::geometry::{Phase, Sides};
use crate::conv::grid::{Cell, Grid};
use crate::conv::{DataCall, DataKernel, Offer, Problem, WeightsLayout};
use crate::data::typed;
use crate::epilogue::{Row, Sink};
use crate::parallel::part;
use crate::simd::{Backend, Simd, dispatch};
use crate::{LINE, Resources, Scratch, ScratchSize, Slice};

#[derive(Debug)]
pub(in crate::conv) struct Packed {
    problem: Problem,
    channels: Channels,
    /// Undilated. Each choice of one for each axis is a dense convolution of its own.
    phases: [Vec<Phase>; 3],
    /// The most outputs that a phase has, and that a task takes.
    counts: [usize; 3],
    cell: [usize; 3],
    patch: Patch,
    /// The most taps that a window has, over all planes.
    terms: usize,
}

struct Call<'a> {
    sides: Sides,
    input: Slice<'a>,
    weights: Slice<'a>,
    bias: Option<Slice<'a>>,
    sink: Sink<'a>,
}

impl Packed {
    pub fn offer(problem: &Problem) -> Offer<Box<dyn DataKernel>> {
        let channels = Channels::of(problem)?;
        let phases: [Vec<Phase>; 3] = problem.geometry.axes.map(|axis| {
            problem.direction.phases(axis).into_iter().flat_map(Phase::undilated).collect()
        });
        let most = |measure: fn(&Phase) -> usize| {
            phases.each_ref().map(|phases| phases.iter().map(measure).max().unwrap_or(1))
        };
        let (counts, taps, strides) = (most(|p| p.written.count), most(|p| p.taps), most(Phase::stride));
        let cell = Patch::best_box(counts, taps, strides, channels.planes);
        let patch = Patch::new(cell, taps, strides, true, channels.planes);
        let terms = channels.planes * taps.iter().product::<usize>();
        Ok(Box::new(Packed { problem: *problem, channels, phases, counts, cell, patch, terms }))
    }

    /// # Safety
    /// Nothing else may access `lines` of the outputs that `cell` has in `phases`.
    unsafe fn run_cell<S: Backend>(
        &self,
        simd: S,
        call: &Call<'_>,
        phases: [&Phase; 3],
        cell: &Cell,
        lines: Range<usize>,
        mut scratch: Scratch<'_>,
    ) {
        let outputs: [Range<usize>; 3] =
            std::array::from_fn(|axis| cell[axis + 1].start..cell[axis + 1].end.min(phases[axis].written.count));
        if outputs.iter().any(Range::is_empty) {
            return;
        }
        let patch = scratch.take::<f32>(self.patch.len());
        let factors = scratch.take::<f32>(self.terms * LINE);
        let (offsets, weights) = (scratch.take::<usize>(self.terms), scratch.take::<usize>(self.terms));
        let sums = &mut scratch.take::<f32>(self.cell[2] * LINE)[..outputs[2].len() * LINE];
        let rows = &mut scratch.take::<Row>(self.cell[2])[..outputs[2].len()];

        // Height goes outermost, so that the taps which are not padding there are one run.
        let [depth, height, width] = phases;
        let [_, kernel_height, kernel_width] = self.problem.geometry.kernel();
        let mut terms = 0;
        for (kh, plane, kd) in (0..height.taps).flat_map(|kh| {
            (0..self.channels.planes).flat_map(move |plane| (0..depth.taps).map(move |kd| (kh, plane, kd)))
        }) {
            for kw in 0..width.taps {
                let tap = (depth.weight(kd) * kernel_height + height.weight(kh)) * kernel_width + width.weight(kw);
                offsets[terms] = self.patch.at(plane, [kd, kh, kw]);
                weights[terms] = self.channels.weights(0, plane, tap).start;
                terms += 1;
            }
        }
        let (offsets, per_height) = (Offsets::new(&offsets[..terms]), terms / height.taps.max(1));

        let (image, written) = (cell[0].start, call.sides.written);
        let source = Source { data: call.input, shape: call.sides.read, image, phases, outputs };
        let outputs = &source.outputs;
        for line in lines {
            let channels = self.channels.line(line);
            let mut bias = [0.0; LINE];
            if let Some(all) = call.bias {
                gather_lines(simd, all, &[0], channels.clone(), &mut bias);
            }
            gather_lines(simd, call.weights, &weights[..terms], self.channels.weights(line, 0, 0), factors);
            if terms > 0 {
                source.pack(simd, &self.patch, &self.channels, line, false, patch);
            }
            let mut ahead = source.read_ahead(&self.channels, line + 1);
            for (d, h) in outputs[0].clone().flat_map(|d| outputs[1].clone().map(move |h| (d, h))) {
                let taps = height.inside(h, height.taps);
                let at = [(d - outputs[0].start) * depth.stride(), (h - outputs[1].start) * height.stride(), 0];
                let correlation = Correlation {
                    patch: &patch[self.patch.at(0, at)..],
                    offsets: offsets.part(taps.start * per_height..taps.end * per_height),
                    factors: &factors[taps.start * per_height * LINE..],
                    start: Some(&bias),
                };
                correlation.run(simd, sums, &mut ahead);
                let row = written.pixel(image, [depth.written.at(d), height.written.at(h), 0]);
                for (to, w) in rows.iter_mut().zip(outputs[2].clone()) {
                    let index = row + width.written.at(w);
                    *to = Row { index, offset: index * written.channels };
                }
                // SAFETY: these outputs are in the caller's cell, phases and lines.
                unsafe { call.sink.finish(sums, rows, channels.clone()) };
            }
        }
    }
}

/// Fills a line of `to` with `lanes` of `from` after each of `starts`.
fn gather_lines<S: Backend>(simd: S, from: Slice<'_>, starts: &[usize], lanes: Range<usize>, to: &mut [f32]) {
    let line = simd.line();
    typed!(from, from => simd.enter(#[inline(always)] move || {
        for (start, to) in starts.iter().zip(to.chunks_exact_mut(LINE)) {
            line.write(to, line.read(&from[start + lanes.start..start + lanes.end]));
        }
    }));
}

impl DataKernel for Packed {
    fn weights_layout(&self) -> WeightsLayout {
        self.channels.layout()
    }

    fn scratch(&self) -> ScratchSize {
        ScratchSize::default()
            .and_each::<f32>(self.patch.len())
            .and_each::<f32>(self.terms * LINE)
            .and_each::<usize>(self.terms)
            .and_each::<usize>(self.terms)
            .and_each::<f32>(self.cell[2] * LINE)
            .and_each::<Row>(self.cell[2])
    }

    fn run(&self, call: DataCall<'_>, resources: &mut Resources<'_>) {
        let geometry = self.problem.with_batch(call.batch);
        let (bias, epilogue) = call.epilogue.split_bias();
        let sink = Sink::new(self.problem.cpu, call.output, epilogue);
        let sides = self.problem.direction.sides(&geometry);
        let call = Call { sides, input: call.input, weights: call.weights, bias, sink };

        let ([d, h, w], [cell_d, cell_h, cell_w]) = (self.counts, self.cell);
        let grid = Grid::new([geometry.batch, d, h, w], [1, cell_d, cell_h, cell_w]);
        let combinations: usize = self.phases.iter().map(Vec::len).product();
        let workers = resources.workers_for(geometry.cycles());
        let slabs = (8 * workers).div_ceil((grid.len() * combinations).max(1)).min(self.channels.lines());
        let tasks = grid.len() * combinations * slabs;
        resources.share(workers, tasks, self.scratch().per_worker(), &|tasks, mut scratch| {
            for task in tasks {
                let lines = part(self.channels.lines(), slabs, task % slabs);
                let mut rest = task / slabs;
                let phases = self.phases.each_ref().map(|phases| {
                    let phase = &phases[rest % phases.len()];
                    rest /= phases.len();
                    phase
                });
                // SAFETY: tasks differ in their cell, their phases or their lines.
                dispatch!(self.problem.cpu, simd => unsafe {
                    self.run_cell(simd, &call, phases, &grid.get(rest), lines, scratch.reborrow())
                });
            }
        });
    }
}
