//! Cuts products into tasks, and runs them.

use std::ops::Range;

use super::plan::{BatchAxis, Matmul, MatmulShape};
use super::task::Task;
use super::tiny::TinyBatch;
use crate::cpu::hints::Fence;
use crate::cpu::tuning;
use crate::epilogue::{Epilogue, Sink};
use crate::format::OutputRow;
use crate::gemm::{Output, StripRows};
use crate::micro::gemm::{RowTable, STRIP};
use crate::ranges::{blocks, part, reach};
use crate::reduce::add_rows;
use crate::{LINE, Resources, Scratch, Slice, SliceMut};

/// How many parts each product is cut into.
#[derive(Clone, Copy)]
struct Parts {
    rows: usize,
    columns: usize,
}

/// Part `index` of `0..len` cut into `parts` runs of whole `unit`s.
#[inline]
fn part_in_units(len: usize, unit: usize, parts: usize, index: usize) -> Range<usize> {
    if parts == 1 {
        return 0..len;
    }
    let units = part(len.div_ceil(unit), parts, index);
    units.start * unit..len.min(units.end * unit)
}

impl Matmul {
    /// Computes a product for each index of `batch`, whose first axis varies fastest. The
    /// epilogue's rows are numbered through all of them.
    #[inline]
    pub fn run(
        &self,
        batch: &[BatchAxis],
        a: Slice<'_>,
        b: Slice<'_>,
        c: SliceMut<'_>,
        epilogue: Epilogue<'_>,
        resources: &mut Resources<'_>,
    ) {
        let MatmulShape { size: [m, n, k], a_dtype, b_dtype, .. } = self.shape;
        if m == 0 || n == 0 || batch.iter().any(|axis| axis.count == 0) {
            return;
        }
        assert!(
            a.dtype() == a_dtype && b.dtype() == b_dtype && (self.splits == 1 || batch.is_empty())
        );
        let fits = self.output_reach(batch).is_some_and(|reach| reach <= c.len());
        assert!(fits, "the output overlaps or is too short");
        let resources = &mut resources.reborrow();
        if let Some(tiny) = TinyBatch::new(&self.shape, batch).filter(|_| epilogue.is_empty()) {
            // SAFETY: the outputs were just checked to be distinct.
            return unsafe { tiny.run(self.cpu, a, b, c, resources) };
        }
        if self.splits > 1 {
            return self.run_splits(a, b, Sink::new(self.cpu, c, epilogue), resources);
        }
        let output = &Output::new(self.cpu, c, epilogue, n, &mut resources.scratch);
        let is_one_task = batch.is_empty() && n <= self.nc && m <= tuning::TINY_GEMM_MAX_ROWS;
        if !is_one_task || self.cycles(1) >= tuning::CYCLES_PER_WORKER {
            return self.run_tasks(batch, a, b, output, resources);
        }
        // Even dealing out one task would slow a tiny product by a tenth.
        let first_row = OutputRow::default();
        let task =
            Task { matmul: self, a, b, output, first_row, rows: 0..m, columns: 0..n, k: 0..k };
        let _fence = Fence;
        // SAFETY: `c` is borrowed exclusively.
        unsafe { task.run(resources.scratch.reborrow()) };
    }

    /// Gives each split of the sum an output of its own, and adds those in order.
    fn run_splits(
        &self,
        a: Slice<'_>,
        b: Slice<'_>,
        sink: Sink<'_>,
        resources: &mut Resources<'_>,
    ) {
        let MatmulShape { size: [m, n, _], c_row, .. } = self.shape;
        let pitch = n.next_multiple_of(LINE);
        let sums = resources.scratch.take::<f32>(self.splits * m * pitch);
        let output =
            Output::new(self.cpu, SliceMut::F32(sums), Epilogue::NONE, n, &mut Scratch::default());
        let splits = BatchAxis { count: self.splits, c: m * pitch, ..BatchAxis::ONCE };
        let into_sums = Matmul { shape: MatmulShape { c_row: pitch, ..self.shape }, ..*self };
        into_sums.run_tasks(&[splits], a, b, &output, resources);

        let (total, others) = sums.split_at_mut(m * pitch);
        add_rows(self.cpu, Slice::F32(others), self.splits - 1, m * pitch, total);
        for rows in blocks(0..m, STRIP) {
            let first = OutputRow::at(rows.start, c_row);
            let strip = StripRows { first, table: RowTable::counting(rows.len()), pitch: c_row };
            // SAFETY: the sink has borrowed the output exclusively.
            unsafe { strip.finish(&sink, &mut total[rows.start * pitch..], 0..n) };
        }
    }

    /// How far the output reaches, or `None` if two of its elements might be one.
    #[inline]
    fn output_reach(&self, batch: &[BatchAxis]) -> Option<usize> {
        let MatmulShape { size: [m, n, _], c_row, .. } = self.shape;
        if batch.is_empty() {
            return (m == 1 || c_row >= n).then(|| reach(m, c_row, n));
        }
        let rows = BatchAxis { count: m, c: c_row, ..BatchAxis::ONCE };
        let axes = batch.iter().chain([&rows]).enumerate().filter(|(_, axis)| axis.count > 1);
        // Axes are ordered by their strides, and then by their places.
        let reach_of_those_before = |limit: (usize, usize)| {
            let before = axes.clone().filter(|&(place, axis)| (axis.c, place) < limit);
            before.fold(n, |inner, (_, axis)| reach(axis.count, axis.c, inner))
        };
        let mut all = axes.clone();
        let is_disjoint = all.all(|(place, axis)| axis.c >= reach_of_those_before((axis.c, place)));
        is_disjoint.then(|| reach_of_those_before((usize::MAX, usize::MAX)))
    }

    fn run_tasks(
        &self,
        batch: &[BatchAxis],
        a: Slice<'_>,
        b: Slice<'_>,
        output: &Output<'_>,
        resources: &mut Resources<'_>,
    ) {
        let [m, n, k] = self.shape.size;
        let products: usize = batch.iter().map(|axis| axis.count).product();
        let workers = resources.workers_for(self.cycles(products / self.splits));
        let parts = self.cut(products, workers, output.is_direct());
        let tasks_per_product = parts.rows * parts.columns;
        let bytes = self.worker_scratch().per_worker();
        resources.share(workers, products * tasks_per_product, bytes, &|tasks, mut scratch| {
            for task in tasks {
                let product = task / tasks_per_product;
                let part = task % tasks_per_product;
                let start = BatchAxis::offsets(batch, product);
                let task = Task {
                    matmul: self,
                    a: a.skip(start.a),
                    b: b.skip(start.b),
                    output,
                    first_row: OutputRow { index: product * m, offset: start.c },
                    rows: part_in_units(m, STRIP, parts.rows, part % parts.rows),
                    columns: part_in_units(n, LINE, parts.columns, part / parts.rows),
                    k: part_in_units(k, LINE, self.splits, product),
                };
                // SAFETY: tasks have different products, rows or columns, and `run` checked that
                // the output's elements are distinct.
                unsafe { task.run(scratch.reborrow()) };
            }
        });
    }

    /// Parts that fit the scratch and fill the workers. The cuts change no sum's order.
    #[inline]
    fn cut(&self, products: usize, workers: usize, is_direct: bool) -> Parts {
        let [m, n, _] = self.shape.size;
        let strips = m.div_ceil(STRIP);
        let panels = n.div_ceil(LINE);
        let max_rows = self.partial_sum_rows();
        let any_rows_fit = is_direct || max_rows == STRIP || max_rows >= m;
        let mut parts = Parts {
            rows: if any_rows_fit { 1 } else { strips.div_ceil(max_rows / STRIP) },
            columns: if n <= self.nc { 1 } else { panels.div_ceil(self.nc / LINE) },
        };
        if workers == 1 {
            return parts;
        }
        loop {
            // Spare tasks even out the threads, but each task packs its own block of B and reads its
            // own rows, so only large ones are cut for that.
            let tasks = products * parts.rows * parts.columns;
            let height = m / parts.rows;
            let width = n / parts.columns;
            let has_spares = tasks >= tuning::TASKS_PER_WORKER / 2 * workers;
            let is_even = tasks.is_multiple_of(workers);
            if tasks >= tuning::TASKS_PER_WORKER * workers
                || is_even && (has_spares || height < tuning::GEMM_SPARE_TASK_ROWS)
            {
                return parts;
            }
            if parts.rows < strips && (height > 2 * width || width < tuning::WIDEST_NR) {
                parts.rows += 1;
            } else if parts.columns < panels {
                parts.columns += 1;
            } else {
                return parts;
            }
        }
    }
}
