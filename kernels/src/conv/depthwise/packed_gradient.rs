//! The weight gradient on packed patches.

use std::ops::Range;

use super::correlate::{Correlation, Strip, Target};
use super::patch::{Channels, Gather, Patch, Source, Span};
use crate::conv::geometry::{Direction, Phase, Sides, inside};
use crate::conv::gradient::{Share, SplitKernel, SplitShape, Splits, WANTED_TASKS};
use crate::conv::grid::{Cell, Grid};
use crate::conv::{GradientKernel, Offer, Problem};
use crate::epilogue::Clip;
use crate::parallel::part;
use crate::simd::{Backend, dispatch};
use crate::{LINE, Resources, Scratch, ScratchSize};

/// A task takes lines whose sums have at most this many elements, or else one line.
const SLAB_SUMS: usize = 16 * 1024;

#[derive(Debug)]
pub(in crate::conv) struct PackedGradient {
    problem: Problem,
    channels: Channels,
    /// Undilated. They differ only in where they start and how many outputs they have.
    phases: [Vec<Phase>; 3],
    cell: [usize; 3],
    patch: Patch,
    slabs: usize,
}

impl PackedGradient {
    pub fn offer(problem: &Problem) -> Offer<GradientKernel> {
        let (channels, geometry) = (Channels::of(problem)?, &problem.geometry);
        let phases: [Vec<Phase>; 3] =
            geometry.axes.map(|axis| Direction::Forward.phases(axis)[0].undilated().collect());
        let counts = phases.each_ref().map(|phases| phases[0].written.count);
        let strides = phases.each_ref().map(|phases| phases[0].stride());
        let cell = Patch::best_box(counts, geometry.kernel(), strides, channels.planes);
        let patch = Patch::new(cell, geometry.kernel(), strides, false, channels.planes);
        let mut kernel =
            PackedGradient { problem: *problem, channels, phases, cell, patch, slabs: 1 };

        // A split gets 256 pixels or more; the channels make up the rest of the tasks.
        let pixels = Direction::Forward.sides(geometry).written.pixels();
        let slabs = (channels.lines() * kernel.line_sums()).div_ceil(SLAB_SUMS);
        let splits =
            WANTED_TASKS.div_ceil(slabs).min(pixels / 256).min(kernel.units(geometry.batch)).max(1);
        kernel.slabs = slabs
            .max(
                WANTED_TASKS
                    .div_ceil(splits)
                    .min(channels.lines() / if splits < 16 { 2 } else { 4 }),
            )
            .min(channels.lines());
        let shape = SplitShape {
            layout: channels.layout(),
            len: channels.weights_len(),
            splits,
            scratch: kernel.scratch(),
        };
        Ok(GradientKernel::new(problem, shape, Box::new(kernel)))
    }

    fn line_sums(&self) -> usize {
        self.channels.planes * self.problem.geometry.taps() * LINE
    }

    /// The rows of taps in all planes.
    fn kernel_rows(&self) -> usize {
        let [depth, height, _] = self.problem.geometry.kernel();
        self.channels.planes * depth * height
    }

    fn slab_sums(&self) -> usize {
        self.channels.lines().div_ceil(self.slabs) * self.line_sums()
    }

    fn scratch(&self) -> ScratchSize {
        let pixels = self.cell.iter().product();
        ScratchSize::default()
            .and_each::<f32>(self.slab_sums())
            .and_each::<f32>(self.patch.len())
            .and_each::<f32>(pixels * LINE)
            .and_each::<usize>(pixels)
            .and_each::<Span>(self.patch.spans())
            .and_each::<Span>(self.cell[0] * self.cell[1])
            .and_each::<Strip>(self.kernel_rows())
    }

    fn grid(&self, batch: usize) -> Grid {
        let [d, h, w] = self.phases.each_ref().map(|phases| phases[0].written.count);
        Grid::new([batch, d, h, w], [1, self.cell[0], self.cell[1], self.cell[2]])
    }

    /// The number of pairs of a cell and a choice of phases.
    fn units(&self, batch: usize) -> usize {
        self.grid(batch).len() * self.phases.iter().map(Vec::len).product::<usize>()
    }

    /// Adds to `sums` the products of the outputs that `cell` has in `phases`.
    #[allow(clippy::too_many_arguments)]
    fn add_cell<S: Backend>(
        &self,
        simd: S,
        splits: &Splits<'_>,
        phases: [&Phase; 3],
        cell: &Cell,
        lines: Range<usize>,
        sums: &mut [f32],
        mut scratch: Scratch<'_>,
    ) {
        let outputs: [Range<usize>; 3] = std::array::from_fn(|axis| {
            cell[axis + 1].start..cell[axis + 1].end.min(phases[axis].written.count)
        });
        let ([depth, height, width], [depths, heights, columns]) =
            (phases, outputs.clone().map(|range| range.len()));
        let pixels = depths * heights * columns;
        if pixels == 0 {
            return;
        }
        let (patch, spans) =
            (scratch.take::<f32>(self.patch.len()), scratch.take::<Span>(self.patch.spans()));
        let (factors, offsets) =
            (scratch.take::<f32>(pixels * LINE), scratch.take::<usize>(pixels));
        let (factor_spans, strips) =
            (scratch.take::<Span>(depths * heights), scratch.take::<Strip>(self.kernel_rows()));

        // Height goes outermost, so that the pixels for which a tap is not padding are one run.
        let (image, Sides { read, written }) = (cell[0].start, splits.sides);
        let first = outputs.clone().map(|range| range.start);
        for (index, (d, h)) in
            (0..heights).flat_map(|h| (0..depths).map(move |d| (d, h))).enumerate()
        {
            let (row, step) = (
                self.patch.at(0, [d * depth.stride(), h * height.stride(), 0]),
                width.stride() * LINE,
            );
            (0..)
                .zip(&mut offsets[index * columns..][..columns])
                .for_each(|(w, offset)| *offset = row + w * step);
            let at = [
                depth.written.at(first[0] + d),
                height.written.at(first[1] + h),
                width.written.at(first[2]),
            ];
            factor_spans[index] = Span {
                from: written.pixel(image, at) * written.channels,
                to: index * columns * LINE,
                count: columns,
            };
        }
        for (row, strip) in strips.iter_mut().enumerate() {
            let (plane, kd, kh) =
                (row / height.taps / depth.taps, row / height.taps % depth.taps, row % height.taps);
            let Range { start, end } =
                inside(height.position(first[1], kh), height.per_output, heights, height.read_size);
            let terms = [start, end].map(|h| h * depths * columns);
            *strip = Strip {
                patch: self.patch.at(plane, [kd, kh, 0]),
                terms,
                output: row * width.taps * LINE,
            };
        }
        let correlation = Correlation::new(offsets, strips, width.taps);
        let gradients = Gather {
            spans: factor_spans,
            pitch: width.written.step * written.channels,
            plane_pitch: 0,
        };
        let source = Source { data: splits.input, shape: read, image, phases, outputs };
        let inputs = source.lay_out(&self.patch, patch, spans);
        for (line, sums) in lines.zip(sums.chunks_exact_mut(self.line_sums())) {
            inputs.planes(simd, splits.input, &self.channels, line, patch);
            gradients.adjacent(simd, splits.output, self.channels.line(line), factors);
            let target = Target {
                start: sums.as_mut_ptr(),
                pitch: LINE,
                bias: None,
                clip: Clip::default(),
                streams: false,
            };
            // SAFETY: `sums` has a line for each tap of each strip.
            unsafe {
                correlation.run(
                    simd,
                    patch,
                    factors,
                    target,
                    source.read_ahead(&self.channels, line + 1),
                )
            };
        }
    }
}

impl SplitKernel for PackedGradient {
    fn run(&self, splits: &Splits<'_>, resources: &mut Resources<'_>) {
        let (batch, taps) = (splits.sides.written.batch, self.problem.geometry.taps());
        let (grid, units) = (self.grid(batch), self.units(batch));
        let workers = resources.workers_for(self.problem.with_batch(batch).cycles());
        let bytes = self.scratch().per_worker();
        resources.share(workers, splits.count * self.slabs, bytes, &|tasks, mut scratch| {
            let sums = scratch.take::<f32>(self.slab_sums());
            for task in tasks {
                let (split, slab) = (task / self.slabs, task % self.slabs);
                let lines = part(self.channels.lines(), self.slabs, slab);
                let own_units = part(units, splits.count, split);
                sums.fill(0.0);
                for mut unit in own_units.clone() {
                    let phases = self.phases.each_ref().map(|phases| {
                        let phase = &phases[unit % phases.len()];
                        unit /= phases.len();
                        phase
                    });
                    dispatch!(splits.cpu, simd => {
                        self.add_cell(
                            simd,
                            splits,
                            phases,
                            &grid.get(unit),
                            lines.clone(),
                            sums,
                            scratch.reborrow(),
                        )
                    });
                }
                let columns = Share { part: lines.clone(), whole: self.channels.lines() };
                // SAFETY: each task has a split and a slab of its own.
                unsafe {
                    splits.sum_bias(split, Share { part: own_units, whole: units }, columns, true)
                };
                for (line, sums) in lines.zip(sums.chunks_exact(self.line_sums())) {
                    for (row, sums) in sums.chunks_exact(LINE).enumerate() {
                        let place = self.channels.weights(line, row / taps, row % taps);
                        // SAFETY: as above.
                        let to = unsafe { splits.copy(split, self.channels.weights_len(), place) };
                        to.copy_from_slice(&sums[..to.len()]);
                    }
                }
            }
        });
    }
}
