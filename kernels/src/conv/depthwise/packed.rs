//! Forward and backward-data passes on packed patches.

use std::ops::Range;

use super::correlate::{Correlation, Strip, Target};
use super::patch::{Channels, Gather, Patch, Source, Span};
use crate::conv::geometry::{Phase, Sides};
use crate::conv::grid::{Cell, Grid};
use crate::conv::{DataCall, DataKernel, Offer, Problem, WeightsLayout};
use crate::epilogue::{Clip, Row, Sink};
use crate::parallel::part;
use crate::simd::{Backend, dispatch};
use crate::{Kind, LINE, Resources, Scratch, ScratchSize, Slice};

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
        let (counts, taps, strides) =
            (most(|p| p.written.count), most(|p| p.taps), most(Phase::stride));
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
        let outputs: [Range<usize>; 3] = std::array::from_fn(|axis| {
            cell[axis + 1].start..cell[axis + 1].end.min(phases[axis].written.count)
        });
        if outputs.iter().any(Range::is_empty) {
            return;
        }
        let (patch, spans) =
            (scratch.take::<f32>(self.patch.len()), scratch.take::<Span>(self.patch.spans()));
        let factors = scratch.take::<f32>(self.terms * LINE);
        let (offsets, weights) =
            (scratch.take::<usize>(self.terms), scratch.take::<Span>(self.terms));
        let [strip_count, columns] = [outputs[0].len() * outputs[1].len(), outputs[2].len()];
        let [strips, waiting_strips] = [(); 2].map(|()| scratch.take::<Strip>(strip_count));
        let (waiting, rows) = (
            scratch.take::<f32>(strip_count * columns * LINE),
            scratch.take::<Row>(strip_count * columns),
        );

        // Height goes outermost, so that the taps which are not padding there are one run.
        let [depth, height, width] = phases;
        let [_, kernel_height, kernel_width] = self.problem.geometry.kernel();
        let mut terms = 0;
        for (kh, plane, kd) in (0..height.taps).flat_map(|kh| {
            (0..self.channels.planes)
                .flat_map(move |plane| (0..depth.taps).map(move |kd| (kh, plane, kd)))
        }) {
            for kw in 0..width.taps {
                let tap = (depth.weight(kd) * kernel_height + height.weight(kh)) * kernel_width
                    + width.weight(kw);
                offsets[terms] = self.patch.at(plane, [kd, kh, kw]);
                weights[terms] = Span {
                    from: self.channels.weights(0, plane, tap).start,
                    to: terms * LINE,
                    count: 1,
                };
                terms += 1;
            }
        }
        let weights = Gather { spans: &weights[..terms], pitch: 0, plane_pitch: 0 };

        let (image, written, sink) = (cell[0].start, call.sides.written, &call.sink);
        let clip = sink.epilogue.as_clip().filter(|_| sink.output.kind() == Kind::F32);
        let some_wait = clip.is_none() || self.channels.line(lines.end - 1).len() < LINE;
        for (index, (d, h)) in
            outputs[0].clone().flat_map(|d| outputs[1].clone().map(move |h| (d, h))).enumerate()
        {
            let Range { start, end } = height.inside(h, height.taps);
            let at = [
                (d - outputs[0].start) * depth.stride(),
                (h - outputs[1].start) * height.stride(),
                0,
            ];
            let first = written.pixel(
                image,
                [depth.written.at(d), height.written.at(h), width.written.at(outputs[2].start)],
            );
            let terms =
                [start, end].map(|tap| tap * self.channels.planes * depth.taps * width.taps);
            strips[index] =
                Strip { patch: self.patch.at(0, at), terms, output: first * written.channels };
            waiting_strips[index] = Strip { output: index * columns * LINE, ..strips[index] };
            for (row, index) in rows[index * columns..][..columns]
                .iter_mut()
                .zip((first..).step_by(width.written.step))
                .filter(|_| some_wait)
            {
                *row = Row { index, offset: index * written.channels };
            }
        }
        let [direct, to_waiting] = [strips, waiting_strips]
            .map(|strips| Correlation::new(&offsets[..terms], strips, columns));

        let source = Source { data: call.input, shape: call.sides.read, image, phases, outputs };
        let inputs = (terms > 0).then(|| source.lay_out(&self.patch, patch, spans));
        for line in lines {
            let (channels, mut bias) = (self.channels.line(line), [0.0; LINE]);
            if let Some(all) = call.bias {
                Gather { spans: &[Span { from: 0, to: 0, count: 1 }], ..weights }.adjacent(
                    simd,
                    all,
                    channels.clone(),
                    &mut bias,
                );
            }
            weights.adjacent(simd, call.weights, self.channels.weights(line, 0, 0), factors);
            if let Some(inputs) = &inputs {
                inputs.planes(simd, call.input, &self.channels, line, patch);
            }
            let (ahead, bias) = (source.read_ahead(&self.channels, line + 1), Some(&bias));
            // SAFETY: these outputs are in the caller's cell, phases and lines, and the output holds
            // `written`. `waiting` has a line for each of them.
            unsafe {
                if let Some(clip) = clip.filter(|_| channels.len() == LINE) {
                    let (start, pitch) = (
                        sink.output.address(channels.start).cast(),
                        width.written.step * written.channels,
                    );
                    direct.run(
                        simd,
                        patch,
                        factors,
                        Target {
                            start,
                            pitch,
                            bias,
                            clip,
                            streams: sink
                                .can_stream(written.channels, self.problem.whole_lens()[1]),
                        },
                        ahead,
                    );
                } else {
                    let target = Target {
                        start: waiting.as_mut_ptr(),
                        pitch: LINE,
                        bias,
                        clip: Clip::default(),
                        streams: false,
                    };
                    to_waiting.run(simd, patch, factors, target, ahead);
                    sink.finish(waiting, rows, channels);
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
        ScratchSize::default()
            .and_each::<f32>(self.patch.len())
            .and_each::<Span>(self.patch.spans())
            .and_each::<f32>(self.terms * LINE)
            .and_each::<usize>(self.terms)
            .and_each::<Span>(self.terms)
            .and_each::<Strip>(self.cell[0] * self.cell[1])
            .and_each::<Strip>(self.cell[0] * self.cell[1])
            .and_each::<f32>(self.cell.iter().product::<usize>() * LINE)
            .and_each::<Row>(self.cell.iter().product())
    }

    fn run(&self, call: DataCall<'_>, resources: &mut Resources<'_>) {
        let (geometry, sides) = self.problem.check(&call);
        let (bias, epilogue) = call.epilogue.split_bias();
        let sink = Sink::new(self.problem.cpu, call.output, epilogue);
        let call = Call { sides, input: call.input, weights: call.weights, bias, sink };

        let ([d, h, w], [cell_d, cell_h, cell_w]) = (self.counts, self.cell);
        let grid = Grid::new([geometry.batch, d, h, w], [1, cell_d, cell_h, cell_w]);
        let combinations: usize = self.phases.iter().map(Vec::len).product();
        let workers = resources.workers_for(geometry.cycles());
        let slabs = (8 * workers - 7)
            .div_ceil((grid.len() * combinations).max(1))
            .min(self.channels.lines());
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
