//! Depthwise passes with too few channels to fill a line, down to the filtering of one.
//!
//! ```text
//! for each box of outputs:                                    a task
//!     copy its inputs into a zero-padded patch
//!     correlate the patch as one long row, whose vectors cross pixels
//! ```
//!
//! The sums between the box's rows are computed too, and dropped.

use super::flat_plan::FlatPlan;
use crate::conv::gradient::{Fraction, GradientKernel, SplitKernel, SplitShape, Splits};
use crate::conv::problem::{DataCall, DataKernel, Offer, Problem, WeightsLayout};
use crate::cpu::tuning;
use crate::epilogue::Sink;
use crate::format::OutputRow;
use crate::micro::copy::{Loop, LoopNest};
use crate::micro::depthwise::flat::FlatGradients;
use crate::micro::gemm::STRIP;
use crate::ranges::{part, reach};
use crate::reduce::add_rows;
use crate::{LINE, Resources, ScratchSize, Slice, SliceMut};

#[derive(Debug)]
pub(in crate::conv) struct Flat(FlatPlan);

impl Flat {
    pub fn offer(problem: &Problem) -> Offer<Box<dyn DataKernel>> {
        Ok(Box::new(Flat(FlatPlan::new(problem)?)))
    }

    fn factors_len(&self) -> usize {
        (self.0.problem.geometry.taps() + 1) * self.0.period
    }

    /// With room to round the last row up to whole periods, and to whole lines.
    fn sums_len(&self) -> usize {
        self.0.rows * self.0.row_pitch() + self.0.period + LINE
    }

    /// Repeats each tap's weights over a period, and then the bias.
    fn spread(&self, weights: Slice<'_>, bias: Option<Slice<'_>>, factors: &mut [f32]) {
        let FlatPlan { ref problem, channels, period, .. } = self.0;
        let taps = problem.geometry.taps();
        let (weight_periods, bias_period) = factors.split_at_mut(taps * period);
        let pixels = Loop { count: period / channels, from: 0, to: channels };
        let one_period = LoopNest::matrix(pixels, Loop::adjacent(channels));
        let all_taps =
            LoopNest { layers: Loop { count: taps, from: LINE, to: period }, ..one_period };
        all_taps.copy(problem.cpu, weights, SliceMut::F32(weight_periods));
        match bias {
            Some(bias) => one_period.copy(problem.cpu, bias, SliceMut::F32(bias_period)),
            None => bias_period.fill(0.0),
        }
    }

    /// Finishes `count` pixels from `first` on. `sums` has a spare line, which it leaves alone.
    ///
    /// # Safety
    /// Nothing else may access those pixels of the output.
    unsafe fn finish(&self, sink: &Sink<'_>, sums: &mut [f32], first: usize, count: usize) {
        let channels = self.0.channels;
        let len = count * channels;
        if sink.epilogue.ignores_places() {
            let next_row: [f32; LINE] = *sums[len..].first_chunk().expect("a spare line");
            // SAFETY: the caller's promise.
            unsafe { sink.finish(sums, &[OutputRow::at(first, channels)], 0..len) };
            return sums[len..][..LINE].copy_from_slice(&next_row);
        }
        for (index, sums) in sums[..len].chunks(STRIP * channels).enumerate() {
            let mut padded = [[0.0; LINE]; STRIP];
            for (padded, sums) in padded.iter_mut().zip(sums.chunks(channels)) {
                padded[..channels].copy_from_slice(sums);
            }
            let rows: [_; STRIP] =
                std::array::from_fn(|i| OutputRow::at(first + index * STRIP + i, channels));
            // SAFETY: the caller's promise.
            unsafe {
                sink.finish(padded.as_flattened_mut(), &rows[..sums.len() / channels], 0..channels)
            };
        }
    }
}

impl DataKernel for Flat {
    fn weights_layout(&self) -> WeightsLayout {
        WeightsLayout::GroupLines
    }

    fn scratch(&self) -> ScratchSize {
        ScratchSize::default()
            .and_shared::<f32>(self.factors_len())
            .and_each::<f32>(self.0.patch_len())
            .and_each::<f32>(self.sums_len())
    }

    fn run(&self, call: DataCall<'_>, resources: &mut Resources<'_>) {
        let plan = &self.0;
        let cpu = plan.problem.cpu;
        let shapes = plan.problem.check(&call);
        let DataCall { batch, input, weights, output, epilogue, .. } = call;
        let (bias, epilogue) = epilogue.split_bias();
        let sink = Sink::new(cpu, output, epilogue);
        let resources = &mut resources.reborrow();
        let factors = resources.scratch.take::<f32>(self.factors_len());
        self.spread(weights, bias, factors);

        let grid = plan.grid(shapes.dst);
        let workers = resources.workers_for(plan.problem.with_batch(batch).cycles());
        resources.share(workers, grid.len(), self.scratch().per_worker(), &|tasks, mut scratch| {
            let patch = scratch.take::<f32>(plan.patch_len());
            let sums = scratch.take::<f32>(self.sums_len());
            for task in tasks {
                let outputs = grid.get(task);
                let [depths, rows, columns] = &outputs.axes;
                let first = shapes
                    .dst
                    .pixel(outputs.images.start, [depths.start, rows.start, columns.start]);
                let terms = plan.fill_patch(input, shapes.src, &outputs, patch);
                let len = reach(rows.len(), plan.row_pitch(), columns.len() * plan.channels);
                let periods = &mut sums[..len.next_multiple_of(plan.period)];
                (cpu.f32_passes().flat_depthwise.correlate)(terms, factors, periods);
                for index in 0..rows.len() {
                    let first = first + index * shapes.dst.width();
                    // SAFETY: each task has a box of its own.
                    unsafe {
                        self.finish(
                            &sink,
                            &mut sums[index * plan.row_pitch()..],
                            first,
                            columns.len(),
                        )
                    };
                }
            }
        });
    }
}

#[derive(Debug)]
pub(in crate::conv) struct FlatGradient(FlatPlan);

impl FlatGradient {
    pub fn offer(problem: &Problem) -> Offer<GradientKernel> {
        let kernel = FlatGradient(FlatPlan::new(problem)?);
        let dst = problem.shapes().dst;
        let shape = SplitShape {
            layout: WeightsLayout::GroupLines,
            len: problem.geometry.taps() * LINE,
            splits: kernel
                .0
                .grid(dst)
                .len()
                .min(dst.len() / tuning::FLAT_BOX_ELEMENTS)
                .clamp(1, tuning::WANTED_TASKS),
            scratch: kernel
                .buffer_lens()
                .into_iter()
                .fold(ScratchSize::default(), ScratchSize::and_each::<f32>),
        };
        Ok(GradientKernel::new(problem, shape, Box::new(kernel)))
    }

    /// Those of the patch, a box's gradients, and a period of sums for each tap.
    fn buffer_lens(&self) -> [usize; 3] {
        let FlatPlan { ref problem, channels, period, rows, columns, .. } = self.0;
        [self.0.patch_len(), rows * columns * channels, problem.geometry.taps() * period]
    }
}

impl SplitKernel for FlatGradient {
    fn run(&self, splits: &Splits<'_>, resources: &mut Resources<'_>) {
        let plan = &self.0;
        let Splits { cpu, shapes, input, output, .. } = *splits;
        let grid = plan.grid(shapes.dst);
        let workers = resources.workers_for(plan.problem.with_batch(shapes.dst.batch).cycles());
        let lens = self.buffer_lens();
        let bytes = lens
            .into_iter()
            .fold(ScratchSize::default(), ScratchSize::and_each::<f32>)
            .per_worker();
        resources.share(workers, splits.count, bytes, &|tasks, mut scratch| {
            let [patch, gradients, sums] = lens.map(|len| scratch.take::<f32>(len));
            for split in tasks {
                sums.fill(0.0);
                let boxes = part(grid.len(), splits.count, split);
                for outputs in boxes.clone().map(|index| grid.get(index)) {
                    let [depths, rows, columns] = &outputs.axes;
                    let row_len = columns.len() * plan.channels;
                    let first = shapes
                        .dst
                        .pixel(outputs.images.start, [depths.start, rows.start, columns.start]);
                    let data = &mut gradients[..rows.len() * row_len];
                    let rows = Loop { count: rows.len(), from: shapes.dst.row_len(), to: row_len };
                    let from = output.skip(first * plan.channels);
                    LoopNest::matrix(rows, Loop::adjacent(row_len)).copy(
                        cpu,
                        from,
                        SliceMut::F32(data),
                    );

                    let terms = plan.fill_patch(input, shapes.src, &outputs, patch);
                    let gradients = FlatGradients { data, row_len, patch_pitch: plan.row_pitch() };
                    (cpu.f32_passes().flat_depthwise.add_gradients)(terms, gradients, sums);
                }
                // SAFETY: each split is one task.
                let weights = unsafe {
                    let pixels = Fraction { part: boxes, whole: grid.len() };
                    splits.sum_bias(split, pixels, Fraction { part: 0..1, whole: 1 }, true);
                    splits.weights_of(split, 0..splits.weights_len)
                };
                weights.fill(0.0);
                for (weights, sums) in weights.chunks_mut(LINE).zip(sums.chunks(plan.period)) {
                    add_rows(
                        cpu,
                        Slice::F32(sums),
                        plan.period / plan.channels,
                        plan.channels,
                        &mut weights[..plan.channels],
                    );
                }
            }
        });
    }
}
