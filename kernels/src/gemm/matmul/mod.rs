//! Whole matrix products: picks a route, and cuts the work into tasks.

mod routes;

use std::ops::Range;

use super::{Output, STRIP, prefers_pairs};
use crate::epilogue::{Epilogue, Row, Sink};
use crate::parallel::{CYCLES_PER_WORKER, blocks, even_block, part};
use crate::partials::add_rows;
use crate::simd::{Fence, Tiles};
use crate::{Cpu, Kind, LINE, Resources, ScratchSize, Slice, SliceMut, reach};
use routes::Task;

/// The strides of a matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strides {
    /// From one row to the next.
    pub row: usize,
    /// From one column to the next.
    pub column: usize,
}

impl Strides {
    #[inline]
    pub(super) fn at(self, row: usize, column: usize) -> usize {
        row * self.row + column * self.column
    }

    /// The strides of the transpose.
    #[inline]
    pub fn transposed(self) -> Strides {
        Strides { row: self.column, column: self.row }
    }
}

/// The layout of the right operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weights {
    /// Any strides.
    Strided(Strides),
    /// `[n / 16][k][16]`, zero-padded, or `[n / 16][k / 2][16][2]` with `pairs`.
    Panels {
        /// See [`prefers_pairs`].
        pairs: bool,
    },
    /// `[k / 16][n][16]`: the transpose of [`Weights::Panels`].
    TransposedPanels {
        /// The distance from 16 rows to the next 16.
        panel_stride: usize,
    },
}

/// An axis along which there are several products, with its stride in each operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchAxis {
    /// The number of products.
    pub count: usize,
    /// The stride in the left operand.
    pub a: usize,
    /// The stride in the right operand.
    pub b: usize,
    /// The stride in the output.
    pub c: usize,
}

impl BatchAxis {
    /// An axis that changes nothing.
    pub const ONCE: BatchAxis = BatchAxis { count: 1, a: 0, b: 0, c: 0 };
}

/// `C = A B`, where `A` is `m` by `k` and `B` is `k` by `n`. The columns of `C` are adjacent.
#[derive(Clone, Copy, Debug)]
pub struct MatmulShape {
    /// `[m, n, k]`.
    pub size: [usize; 3],
    /// The type of `A` and `B`.
    pub kind: Kind,
    /// The layout of `A`.
    pub a: Strides,
    /// The layout of `B`.
    pub b: Weights,
    /// The distance between the rows of `C`.
    pub c_row: usize,
    /// An axis of products that are added up into one `C`.
    pub summed: BatchAxis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Route {
    /// Blocks of `B` are packed, unless they already are, and stay in the second-level cache.
    Blocked,
    /// `B` is read once, in place and in the order of its memory.
    FewRows,
    /// Both operands are read in place along the sum.
    Dot,
}

/// The length of the sum that a tile runs before it stores.
const DEPTH: usize = 512;

/// The most sums that wait in scratch for their epilogue.
const WAITING: usize = 96 * 1024;

/// A product with its route chosen. It is cheap to make, and allocates nothing.
#[derive(Clone, Copy, Debug)]
pub struct Matmul {
    cpu: Cpu,
    shape: MatmulShape,
    route: Route,
    pairs: bool,
    /// The length of a block of the sum.
    depth: usize,
    /// The most columns in a task.
    width: usize,
    /// A small output with a long sum has the sum cut into this many parts, for the threads.
    splits: usize,
}

impl Matmul {
    /// Chooses the route. `alone` says that there are no batch axes.
    #[inline]
    pub fn new(cpu: Cpu, shape: MatmulShape, alone: bool) -> Matmul {
        let MatmulShape { size: [m, n, k], kind, a, b, summed, .. } = shape;
        let route = match b {
            Weights::Strided(b) if a.column == 1 && b.row == 1 && k >= 32 && (n <= 4 || m <= 8) => {
                Route::Dot
            }
            Weights::Strided(Strides { column: 1, .. }) if m <= STRIP && n >= 4 * LINE => {
                Route::FewRows
            }
            Weights::Panels { .. } if m <= STRIP => Route::FewRows,
            _ => Route::Blocked,
        };
        let pairs = match b {
            Weights::Panels { pairs } => pairs,
            Weights::Strided(_) => route == Route::Blocked && prefers_pairs(cpu, kind, k),
            Weights::TransposedPanels { .. } => false,
        };
        let deep = alone
            && summed.count == 1
            && k >= 4 * DEPTH
            && m.saturating_mul(n) <= 128 * 128
            && n <= 256;
        let splits = if deep { (k / DEPTH).min(32) } else { 1 };
        let depth = if k <= DEPTH { k.max(1) } else { even_block(k.div_ceil(splits), DEPTH, LINE) };
        let width = match route {
            Route::Blocked if n <= 4 * LINE => n.next_multiple_of(LINE),
            Route::Blocked => {
                (cpu.l2_bytes() * 4 / 8 / (4 * depth)).clamp(4 * LINE, 1024) / (4 * LINE)
                    * (4 * LINE)
            }
            Route::FewRows => 256 * Tiles::of(cpu).lanes,
            Route::Dot => 3 * LINE,
        };
        Matmul {
            cpu,
            shape,
            route,
            pairs,
            depth,
            width: width.min(n.next_multiple_of(LINE)),
            splits,
        }
    }

    /// The route's name in logs.
    pub fn name(&self) -> &'static str {
        match self.route {
            Route::Blocked if self.splits > 1 => "gemm_deep",
            Route::Blocked => "gemm",
            Route::FewRows => "gemm_few_rows",
            Route::Dot => "gemm_dot",
        }
    }

    /// About how many cycles `products` of this shape take.
    #[inline]
    fn cycles(&self, products: usize) -> usize {
        let [m, n, k] = self.shape.size;
        let each = (m.max(4).saturating_mul(n.max(8)).saturating_mul(k.max(8))) / 16;
        each.saturating_mul(self.shape.summed.count.max(1)).saturating_mul(products)
    }

    /// The most rows that a task takes if its sums must wait in scratch.
    #[inline]
    fn waiting_rows(&self) -> usize {
        let one_stage = self.shape.size[2] <= self.depth && self.shape.summed.count <= 1;
        if one_stage || self.route == Route::Dot {
            STRIP
        } else {
            (WAITING / self.width.max(1)).max(STRIP).min(self.shape.size[0])
        }
    }

    #[inline]
    fn worker_scratch(&self) -> ScratchSize {
        let packed_columns = if self.route == Route::Blocked { self.width } else { LINE };
        ScratchSize::default()
            .and_each::<f32>(self.waiting_rows() * self.width)
            .and_each::<f32>(STRIP * self.depth)
            .and_each::<f32>(packed_columns * self.depth)
    }

    /// The scratch that `products` of this shape need.
    #[inline]
    pub fn scratch(&self, products: usize) -> ScratchSize {
        let [m, n, _] = self.shape.size;
        if m == 0 || n == 0 || products == 0 {
            return ScratchSize::default();
        }
        let split_sums =
            if self.splits > 1 { self.splits * m * n.next_multiple_of(LINE) } else { 0 };
        self.worker_scratch()
            .for_cycles(self.cycles(products))
            .and_shared::<f32>(n)
            .and_shared::<f32>(split_sums)
    }

    /// Computes a product for each index of `batch`, whose first axis varies fastest. The
    /// epilogue's rows are numbered through all of them.
    #[inline]
    pub fn run(
        &self,
        batch: &[BatchAxis],
        [a, b]: [Slice<'_>; 2],
        c: SliceMut<'_>,
        epilogue: Epilogue<'_>,
        resources: &mut Resources<'_>,
    ) {
        let MatmulShape { size: [m, n, k], c_row, kind, .. } = self.shape;
        if m == 0 || n == 0 || batch.iter().any(|axis| axis.count == 0) {
            return;
        }
        assert!(a.kind() == kind && b.kind() == kind && (self.splits == 1 || batch.is_empty()));
        assert!(
            self.output_reach(batch).is_some_and(|reach| reach <= c.as_slice().len()),
            "the output overlaps or is too short"
        );
        let resources = &mut resources.reborrow();
        if self.splits == 1 {
            let output = Output::new(self.cpu, c, epilogue, n, &mut resources.scratch);
            if batch.is_empty()
                && n <= self.width
                && m <= 8 * STRIP
                && self.cycles(1) < CYCLES_PER_WORKER
            {
                // Even dealing out one task would slow a tiny product by a tenth.
                let task = Task {
                    matmul: self,
                    a,
                    b,
                    output: &output,
                    first: Row::default(),
                    rows: 0..m,
                    columns: 0..n,
                    depth: 0..k,
                };
                let _fence = Fence;
                // SAFETY: `c` is borrowed exclusively.
                return unsafe { task.run(resources.scratch.reborrow()) };
            }
            return self.run_tasks(batch, [a, b], &output, resources);
        }

        let pitch = n.next_multiple_of(LINE);
        let sums = resources.scratch.take::<f32>(self.splits * m * pitch);
        let output =
            Output::new(self.cpu, SliceMut::F32(sums), Epilogue::NONE, n, &mut Default::default());
        let parts = [BatchAxis { count: self.splits, c: m * pitch, ..BatchAxis::ONCE }];
        Matmul { shape: MatmulShape { c_row: pitch, ..self.shape }, ..*self }.run_tasks(
            &parts,
            [a, b],
            &output,
            resources,
        );
        let (total, others) = sums.split_at_mut(m * pitch);
        add_rows(self.cpu, Slice::F32(others), self.splits - 1, m * pitch, total);
        let sink = Sink::new(self.cpu, c, epilogue);
        for strip in blocks(0..m, STRIP) {
            let rows: [Row; STRIP] = std::array::from_fn(|i| Row {
                index: strip.start + i,
                offset: (strip.start + i) * c_row,
            });
            // SAFETY: `c` is borrowed exclusively.
            unsafe { sink.finish(&mut total[strip.start * pitch..], &rows[..strip.len()], 0..n) };
        }
    }

    /// How far the output reaches, or `None` if two of its elements might be one.
    #[inline]
    fn output_reach(&self, batch: &[BatchAxis]) -> Option<usize> {
        let [m, n, _] = self.shape.size;
        if batch.is_empty() {
            return (m == 1 || self.shape.c_row >= n).then(|| reach(m, self.shape.c_row, n));
        }
        let axes = || {
            batch
                .iter()
                .map(|axis| (axis.count, axis.c))
                .chain([(m, self.shape.c_row)])
                .enumerate()
                .filter(|axis| axis.1.0 > 1)
        };
        // Each axis must step over all the axes with smaller strides.
        let reach_below = |limit: (usize, usize)| {
            axes()
                .filter(|&(index, (_, stride))| (stride, index) < limit)
                .fold(n, |inner, (_, (count, stride))| reach(count, stride, inner))
        };
        axes()
            .all(|(index, (_, stride))| stride >= reach_below((stride, index)))
            .then(|| reach_below((usize::MAX, usize::MAX)))
    }

    fn run_tasks(
        &self,
        batch: &[BatchAxis],
        [a, b]: [Slice<'_>; 2],
        output: &Output<'_>,
        resources: &mut Resources<'_>,
    ) {
        let [m, n, k] = self.shape.size;
        let products: usize = batch.iter().map(|axis| axis.count).product();
        let workers =
            resources.workers_for(self.cycles(if self.splits > 1 { 1 } else { products }));
        let [row_parts, column_parts] = self.cut(products, workers, output.is_direct());
        // Parts are whole strips, and whole panels or tiles.
        let share = |len: usize, unit: usize, parts: usize, index: usize| match parts {
            1 => 0..len,
            _ => {
                let Range { start, end } = part(len.div_ceil(unit), parts, index);
                start * unit..len.min(end * unit)
            }
        };
        let bytes = self.worker_scratch().per_worker();
        resources.share(
            workers,
            products * column_parts * row_parts,
            bytes,
            &|tasks, mut scratch| {
                for task in tasks {
                    let (product, block) =
                        (task / (row_parts * column_parts), task % (row_parts * column_parts));
                    let (mut rest, mut starts) = (product, [0; 3]);
                    for axis in batch {
                        let index = rest % axis.count;
                        rest /= axis.count;
                        starts = [
                            starts[0] + index * axis.a,
                            starts[1] + index * axis.b,
                            starts[2] + index * axis.c,
                        ];
                    }
                    let task = Task {
                        matmul: self,
                        a: a.skip(starts[0]),
                        b: b.skip(starts[1]),
                        output,
                        first: Row { index: product * m, offset: starts[2] },
                        rows: share(m, STRIP, row_parts, block % row_parts),
                        columns: share(n, LINE, column_parts, block / row_parts),
                        depth: share(k, LINE, self.splits, product),
                    };
                    // SAFETY: tasks have different products, rows or columns, and `run` checked that
                    // the output's elements are distinct.
                    unsafe { task.run(scratch.reborrow()) };
                }
            },
        );
    }

    /// How many parts the rows and the columns are cut into. The cuts change no sum's order.
    #[inline]
    fn cut(&self, products: usize, workers: usize, direct: bool) -> [usize; 2] {
        let [m, n, _] = self.shape.size;
        let (strips, panels) = (m.div_ceil(STRIP), n.div_ceil(LINE));
        let row_limit = self.waiting_rows();
        let mut rows = if direct || row_limit == STRIP || row_limit >= m {
            1
        } else {
            strips.div_ceil(row_limit / STRIP)
        };
        let mut columns = if n <= self.width { 1 } else { panels.div_ceil(self.width / LINE) };
        loop {
            // Spare tasks even out the threads, but each task packs its own weights and reads its
            // own rows, so only large ones are cut for that.
            let (tasks, height, width) = (products * rows * columns, m / rows, n / columns);
            let even = tasks % workers == 0;
            if workers == 1
                || tasks >= 8 * workers
                || even && (tasks >= 4 * workers || height < 512)
            {
                break;
            }
            if rows < strips && (height > 2 * width || width < 4 * LINE) {
                rows += 1;
            } else if columns < panels {
                columns += 1;
            } else {
                break;
            }
        }
        [rows, columns]
    }
}
