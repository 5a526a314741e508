//! Sums and extremes along one axis, in an order that does not depend on the threads.

use crate::copy::convert;
use crate::data::{Shared, typed};
use crate::parallel::{block, blocks, part};
use crate::simd::{Backend, Element, Simd, dispatch, math};
use crate::{Cpu, LINE, Resources, ScratchSize, Slice, SliceMut};

/// Columns in a task.
const WIDTH: usize = 512;

/// How values are combined.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fold {
    /// Their sum, divided by this.
    Sum(f32),
    /// The largest, or NaN if any is.
    Max,
    /// The smallest, or NaN if any is.
    Min,
}

impl Fold {
    fn start(self) -> f32 {
        match self {
            Fold::Sum(_) => 0.0,
            Fold::Max => f32::NEG_INFINITY,
            Fold::Min => f32::INFINITY,
        }
    }

    fn join(self, a: f32, b: f32) -> f32 {
        match self {
            Fold::Sum(_) => a + b,
            Fold::Max if b > a || b.is_nan() => b,
            Fold::Min if b < a || b.is_nan() => b,
            _ => a,
        }
    }

    /// Folds into `totals` the start of each of `rows` rows, which are `pitch` apart in `data`.
    pub(crate) fn rows(
        self,
        cpu: Cpu,
        data: Slice<'_>,
        rows: usize,
        pitch: usize,
        totals: &mut [f32],
    ) {
        dispatch!(cpu, simd => typed!(data, data => self
            .typed_rows(simd, data, rows, pitch, totals)));
    }

    fn typed_rows<S: Backend, T: Element>(
        self,
        simd: S,
        data: &[T],
        rows: usize,
        pitch: usize,
        totals: &mut [f32],
    ) {
        /// Rows that are read side by side: few enough streams for the hardware prefetcher.
        const BAND: usize = 16;
        assert!(rows == 0 || crate::reach(rows, pitch, totals.len()) <= data.len());
        let line = simd.line();
        simd.enter(
            #[inline(always)]
            move || {
                macro_rules! fold {
                    ($join:expr) => {
                        for band in blocks(0..rows, BAND) {
                            for (index, totals) in totals.chunks_mut(LINE).enumerate() {
                                let (from, mut value) = (
                                    data.as_ptr().wrapping_add(index * LINE),
                                    line.splat(self.start()),
                                );
                                // SAFETY: the assertion above covers these columns of every row.
                                unsafe {
                                    if totals.len() == LINE {
                                        for row in band.clone() {
                                            value =
                                                $join(value, T::load(line, from.add(row * pitch)));
                                        }
                                    } else {
                                        for row in band.clone() {
                                            value = $join(
                                                value,
                                                T::load_partial(
                                                    line,
                                                    from.add(row * pitch),
                                                    totals.len(),
                                                ),
                                            );
                                        }
                                    }
                                }
                                line.write(totals, $join(line.read(totals), value));
                            }
                        }
                    };
                }
                match self {
                    Fold::Sum(_) => fold!(std::ops::Add::add),
                    Fold::Max => fold!(math::max),
                    Fold::Min => fold!(math::min),
                }
            },
        );
    }
}

/// Folds the rows of each of `matrices`, which follow one another.
#[derive(Clone, Copy, Debug)]
pub struct Reduction {
    /// How.
    pub fold: Fold,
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
        let tasks = self.matrices.saturating_mul(self.columns.div_ceil(WIDTH)).max(1);
        (self.rows.saturating_mul(self.columns.min(64)) / (16 * 1024)).min(64 / tasks).max(1)
    }

    /// The scratch that `run` needs.
    pub fn scratch(&self) -> ScratchSize {
        let splits = self.splits();
        ScratchSize::default().and_shared::<f32>(if splits > 1 {
            splits * self.matrices * self.columns
        } else {
            0
        })
    }

    /// Stores a row of results for each matrix in `results`.
    pub fn run(
        &self,
        cpu: Cpu,
        data: Slice<'_>,
        results: SliceMut<'_>,
        resources: &mut Resources<'_>,
    ) {
        let splits = self.splits();
        if splits == 1 {
            return self.run_splits(cpu, 1, data, results, resources);
        }
        let resources = &mut resources.reborrow();
        let partials = resources.scratch.take::<f32>(splits * self.matrices * self.columns);
        let fold = if let Fold::Sum(_) = self.fold { Fold::Sum(1.0) } else { self.fold };
        Reduction { fold, ..*self }.run_splits(
            cpu,
            splits,
            data,
            SliceMut::F32(partials),
            resources,
        );
        Reduction { rows: splits, pitch: self.columns, ..*self }.run_splits(
            cpu,
            1,
            Slice::F32(partials),
            results,
            resources,
        );
    }

    fn run_splits(
        &self,
        cpu: Cpu,
        splits: usize,
        data: Slice<'_>,
        results: SliceMut<'_>,
        resources: &mut Resources<'_>,
    ) {
        let Reduction { fold, matrices, rows, columns, pitch } = *self;
        let (results, across, parts) =
            (Shared::new(results), columns.div_ceil(WIDTH), matrices.saturating_mul(splits));
        assert!(parts.checked_mul(columns).is_some());
        let together = (8 * WIDTH / (rows / splits).saturating_mul(columns).max(1)).max(1);
        let workers =
            resources.workers_for(matrices.saturating_mul(rows).saturating_mul(columns) / 4);
        resources.share(workers, parts.div_ceil(together) * across, 0, &|tasks, _| {
            let mut totals = [0.0; WIDTH];
            for task in tasks {
                let own = block(columns, WIDTH, task % across);
                for index in block(parts, together, task / across) {
                    let own_rows = part(rows, splits, index % splits);
                    let data =
                        data.skip((index / splits * rows + own_rows.start) * pitch + own.start);
                    self.fold_part(cpu, data, own_rows.len(), own.len(), &mut totals);
                    if let Fold::Sum(divisor) = fold {
                        totals[..own.len()].iter_mut().for_each(|total| *total /= divisor);
                    }
                    // SAFETY: each task has parts and columns of its own.
                    let to = unsafe {
                        results.part(index * columns + own.start..index * columns + own.end)
                    };
                    convert(cpu, Slice::F32(&totals[..own.len()]), to);
                }
            }
        });
    }

    /// Leaves the results of `width` columns at the start of `totals`.
    fn fold_part(
        &self,
        cpu: Cpu,
        data: Slice<'_>,
        rows: usize,
        width: usize,
        totals: &mut [f32; WIDTH],
    ) {
        // Several narrow rows make one wide row, which is then folded in halves.
        let abreast =
            if width == self.pitch { 1 << (WIDTH / width).min(rows / 8).max(1).ilog2() } else { 1 };
        let (mut len, whole) = (abreast * width, rows / abreast);
        totals[..len].fill(self.fold.start());
        self.fold.rows(cpu, data, whole, abreast * self.pitch, &mut totals[..len]);
        if !rows.is_multiple_of(abreast) {
            self.fold.rows(
                cpu,
                data.skip(whole * len),
                1,
                0,
                &mut totals[..rows % abreast * width],
            );
        }
        while len > width {
            len /= 2;
            let (low, high) = totals.split_at_mut(len);
            low.iter_mut().zip(high).for_each(|(low, high)| *low = self.fold.join(*low, *high));
        }
    }
}
