//! Sums and extremes along one axis.
//!
//! A long sum is cut into *splits*, which tasks sum apart. The problem alone decides them, and they are
//! added in order, so the result does not depend on the threads.

use crate::copy::convert;
use crate::cpu::tuning::{self, REDUCE_TASK_COLUMNS};
use crate::micro::copy::{Loop, LoopNest};
pub use crate::micro::reduce::Fold;
use crate::ranges::{block, part, shifted};
use crate::runtime::SharedOutput;
use crate::{Cpu, DataType, LINE, Resources, ScratchSize, Slice, SliceMut};

/// Up to this many adjacent values are not worth a vector of their own.
const SHORT_ROWS: usize = 8;

impl Fold {
    /// Folds into `totals` the start of each of `rows` rows, which are `pitch` apart in `data`.
    fn rows(self, cpu: Cpu, data: Slice<'_>, rows: usize, pitch: usize, totals: &mut [f32]) {
        (cpu.typed_passes(data.dtype()).fold_rows)(self, data, rows, pitch, totals);
    }

    /// Turns totals into results.
    fn divide(self, totals: &mut [f32]) {
        if let Fold::Sum(divisor) = self
            && divisor != 1.0
        {
            totals.iter_mut().for_each(|total| *total /= divisor);
        }
    }
}

/// Adds to `sums` the start of each of `rows` rows, which are `pitch` apart in `data`.
pub(crate) fn add_rows(cpu: Cpu, data: Slice<'_>, rows: usize, pitch: usize, sums: &mut [f32]) {
    Fold::Sum(1.0).rows(cpu, data, rows, pitch, sums);
}

/// Stores in `total` the sum of the `splits` runs of its length in `partial_sums`, plus what it held
/// if `accumulate`.
pub(crate) fn add_splits(
    cpu: Cpu,
    partial_sums: &[f32],
    splits: usize,
    total: SliceMut<'_>,
    accumulate: bool,
    resources: &mut Resources<'_>,
) {
    const CHUNK: usize = tuning::ADD_SPLITS_TASK_ELEMENTS;
    let len = total.len();
    resources.for_each_chunk(total, CHUNK, splits * len / 4, 0, &|task, total, _| {
        let sums = &mut [0.0; CHUNK][..total.len()];
        if accumulate {
            add_rows(cpu, total.as_slice(), 1, 0, sums);
        }
        add_rows(cpu, Slice::F32(partial_sums).skip(task * CHUNK), splits, len, sums);
        convert(cpu, Slice::F32(sums), total);
    });
}

/// Folds the rows of each of `matrices`, which follow one another, and then all the `layers` of those.
#[derive(Clone, Copy, Debug)]
pub struct Reduction {
    /// How.
    pub fold: Fold,
    /// How often the matrices repeat. At least 1.
    pub layers: usize,
    /// The number of matrices.
    pub matrices: usize,
    /// The number of rows in each.
    pub rows: usize,
    /// The number of adjacent columns.
    pub columns: usize,
    /// The distance between rows.
    pub pitch: usize,
}

impl Reduction {
    /// The parts that the rows are cut into, so that few results still make many tasks.
    fn splits(&self) -> usize {
        let tasks = self.matrices.saturating_mul(self.columns.div_ceil(REDUCE_TASK_COLUMNS)).max(1);
        let by_size = self.rows.saturating_mul(self.columns) / tuning::REDUCE_SPLIT_ELEMENTS;
        let by_rows = self.rows / tuning::REDUCE_SPLIT_ROWS;
        by_size.min(by_rows).min(tuning::WANTED_TASKS / tasks).max(1)
    }

    /// What folds the parts of a sum, which only the last step divides.
    fn undivided(&self) -> Fold {
        if let Fold::Sum(_) = self.fold { Fold::Sum(1.0) } else { self.fold }
    }

    /// The reduction of the matrices of all layers, and that of its results.
    fn stages(&self) -> [Reduction; 2] {
        let Reduction { fold, layers, matrices, columns, .. } = *self;
        let len = matrices * columns;
        [
            Reduction { fold: self.undivided(), layers: 1, matrices: layers * matrices, ..*self },
            Reduction {
                fold: fold.of_results(),
                layers: 1,
                matrices: 1,
                rows: layers,
                columns: len,
                pitch: len,
            },
        ]
    }

    /// The scratch that `run` needs.
    pub fn scratch(&self) -> ScratchSize {
        if self.layers > 1 {
            let [first, second] = self.stages();
            return first
                .scratch()
                .or(second.scratch())
                .and_shared::<f32>(first.matrices * self.columns);
        }
        match self.splits() {
            1 => ScratchSize::default(),
            splits => {
                ScratchSize::default().and_shared::<f32>(splits * self.matrices * self.columns)
            }
        }
    }

    /// Stores a row of results for each matrix in `results`.
    pub fn run(
        &self,
        cpu: Cpu,
        data: Slice<'_>,
        results: SliceMut<'_>,
        resources: &mut Resources<'_>,
    ) {
        if self.layers > 1 {
            let [first, second] = self.stages();
            let resources = &mut resources.reborrow();
            let partials = resources.scratch.take::<f32>(first.matrices * self.columns);
            first.run(cpu, data, SliceMut::F32(partials), resources);
            return second.run(cpu, Slice::F32(partials), results, resources);
        }
        if self.has_small_matrices() {
            return self.run_small_matrices(cpu, data, results, resources);
        }
        let splits = self.splits();
        if splits == 1 {
            return self.run_splits(cpu, 1, data, results, resources);
        }
        let resources = &mut resources.reborrow();
        let partials = resources.scratch.take::<f32>(splits * self.matrices * self.columns);
        let first = Reduction { fold: self.undivided(), ..*self };
        first.run_splits(cpu, splits, data, SliceMut::F32(partials), resources);
        let second =
            Reduction { fold: self.fold.of_results(), rows: splits, pitch: self.columns, ..*self };
        second.run_splits(cpu, 1, Slice::F32(partials), results, resources);
    }

    fn has_small_matrices(&self) -> bool {
        let Reduction { matrices, rows, columns, pitch, .. } = *self;
        // A lone column has the vectors along it. Other narrow matrices are soon better folded abreast.
        let fills_vectors = columns >= LINE / 2 || columns == 1;
        let max_len = tuning::REDUCE_SMALL_MATRIX * if columns == 1 { 8 } else { 1 };
        matrices > 1
            && pitch == columns
            && (1..=REDUCE_TASK_COLUMNS).contains(&columns)
            && rows.saturating_mul(columns) <= max_len
            && (fills_vectors || rows <= 4 * LINE)
    }

    fn run_small_matrices(
        &self,
        cpu: Cpu,
        data: Slice<'_>,
        results: SliceMut<'_>,
        resources: &mut Resources<'_>,
    ) {
        let Reduction { fold, matrices, rows, columns, .. } = *self;
        let kernel = cpu.typed_passes(data.dtype()).fold_matrices;
        let task_matrices = (4 * tuning::REDUCE_TASK_ELEMENTS / (rows * columns).max(1))
            .min(REDUCE_TASK_COLUMNS / columns);
        let task_len = task_matrices.max(1) * columns;
        let results = results.head(matrices * columns);
        let cycles = results.len() * (rows + LINE) / 4;
        resources.for_each_chunk(results, task_len, cycles, 0, &|task, results, _| {
            let totals = &mut [0.0; REDUCE_TASK_COLUMNS][..results.len()];
            let data = data.skip(task * task_len * rows);
            if columns == 1 && rows <= SHORT_ROWS {
                // Each matrix gets a lane.
                let lanes = &mut [0.0; SHORT_ROWS * REDUCE_TASK_COLUMNS];
                let values = Loop { count: rows, from: 1, to: totals.len() };
                let matrices = Loop { count: totals.len(), from: rows, to: 1 };
                LoopNest::matrix(values, matrices).copy(cpu, data, SliceMut::F32(lanes));
                totals.fill(fold.identity());
                fold.rows(cpu, Slice::F32(lanes), rows, totals.len(), totals);
            } else {
                kernel(fold, data, rows, columns, totals);
            }
            fold.divide(totals);
            convert(cpu, Slice::F32(totals), results);
        });
    }

    /// Stores a row of results for each split of each matrix.
    fn run_splits(
        &self,
        cpu: Cpu,
        splits: usize,
        data: Slice<'_>,
        results: SliceMut<'_>,
        resources: &mut Resources<'_>,
    ) {
        let Reduction { fold, matrices, rows, columns, pitch, .. } = *self;
        let results = SharedOutput::new(results);
        let result_rows = matrices.saturating_mul(splits);
        assert!(result_rows.checked_mul(columns).is_some());
        let column_blocks = columns.div_ceil(REDUCE_TASK_COLUMNS);
        let split_len = (rows / splits).saturating_mul(columns).max(1);
        let task_rows = (tuning::REDUCE_TASK_ELEMENTS / split_len).max(1);
        let tasks = result_rows.div_ceil(task_rows) * column_blocks;
        let workers =
            resources.workers_for(matrices.saturating_mul(rows).saturating_mul(columns) / 4);
        resources.share(workers, tasks, 0, &|tasks, _| {
            let mut totals = [0.0; REDUCE_TASK_COLUMNS];
            for task in tasks {
                let own_columns = block(columns, REDUCE_TASK_COLUMNS, task % column_blocks);
                for result_row in block(result_rows, task_rows, task / column_blocks) {
                    let own_rows = part(rows, splits, result_row % splits);
                    let first_row = result_row / splits * rows + own_rows.start;
                    let data = data.skip(first_row * pitch + own_columns.start);
                    let totals =
                        self.fold_block(cpu, data, own_rows.len(), own_columns.len(), &mut totals);
                    fold.divide(totals);
                    // SAFETY: each task has rows and columns of the results to itself.
                    let to = unsafe { results.part(shifted(&own_columns, result_row * columns)) };
                    convert(cpu, Slice::F32(totals), to);
                }
            }
        });
    }

    /// The results of `rows` by `width` of `data`, at the start of `totals`.
    fn fold_block<'t>(
        &self,
        cpu: Cpu,
        data: Slice<'_>,
        rows: usize,
        width: usize,
        totals: &'t mut [f32; REDUCE_TASK_COLUMNS],
    ) -> &'t mut [f32] {
        if width == 1 && self.pitch == 1 {
            return self.fold_adjacent(cpu, data, rows, totals);
        }
        // Several narrow rows make one wide row, which is then folded in halves.
        let abreast = match width == self.pitch {
            true => {
                1 << (totals.len() / width)
                    .min(rows / (2 * tuning::REDUCE_BAND_ROWS))
                    .max(1)
                    .ilog2()
            }
            false => 1,
        };
        let wide_rows = rows / abreast;
        let mut len = abreast * width;
        totals[..len].fill(self.fold.identity());
        self.fold.rows(cpu, data, wide_rows, abreast * self.pitch, &mut totals[..len]);
        if !rows.is_multiple_of(abreast) {
            let rest = &mut totals[..rows % abreast * width];
            self.fold.rows(cpu, data.skip(wide_rows * len), 1, 0, rest);
        }
        while len > width {
            len /= 2;
            let (low, high) = totals.split_at_mut(len);
            for (low, high) in low.iter_mut().zip(high) {
                *low = self.fold.join_scalars(*low, *high);
            }
        }
        &mut totals[..width]
    }

    /// The result of `len` adjacent values, at the start of `totals`. Runs of them are folded first.
    fn fold_adjacent<'t>(
        &self,
        cpu: Cpu,
        data: Slice<'_>,
        len: usize,
        totals: &'t mut [f32; REDUCE_TASK_COLUMNS],
    ) -> &'t mut [f32] {
        let kernel = cpu.typed_passes(data.dtype()).fold_matrices;
        let (total, parts) = totals.split_at_mut(1);
        let run =
            len.div_ceil(parts.len() - 1).next_multiple_of(tuning::REDUCE_SMALL_MATRIX).max(1);
        let (whole, last) = parts.split_at_mut(len / run);
        kernel(self.fold, data, run, 1, whole);
        kernel(self.fold, data.skip(whole.len() * run), len % run, 1, &mut last[..1]);
        let of_parts = cpu.typed_passes(DataType::F32).fold_matrices;
        of_parts(self.fold.of_results(), Slice::F32(parts), len / run + 1, 1, total);
        total
    }
}
