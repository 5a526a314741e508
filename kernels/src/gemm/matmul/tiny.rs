//! Batches of products that are too small to fill a vector. The vectors run along the batch instead.
//!
//! ```text
//! for each run of the batch's first axis, at each index of the others:        a task
//!     for each few products: transpose A and B into lanes, multiply, and transpose C back
//! ```

use super::plan::{BatchAxis, MatmulShape};
use crate::cpu::tuning::{self, TINY_BATCH, TINY_MAX_ELEMENTS};
use crate::format::Strides;
use crate::gemm::pack::BLayout;
use crate::micro::copy::{Loop, LoopNest};
use crate::ranges::{block, blocks};
use crate::runtime::SharedOutput;
use crate::{Cpu, Resources, Slice, SliceMut};

pub(super) struct TinyBatch<'a> {
    shape: &'a MatmulShape,
    b: Strides,
    /// The batch's first axis, which the vectors run along.
    along: BatchAxis,
    others: &'a [BatchAxis],
}

/// The copy that gives each of `count` matrices, which are `step` apart, a lane.
fn into_lanes(
    rows: usize,
    columns: usize,
    strides: Strides,
    count: usize,
    step: usize,
) -> LoopNest {
    let rows = Loop { count: rows, from: strides.row, to: columns * TINY_BATCH };
    let columns = Loop { count: columns, from: strides.column, to: TINY_BATCH };
    // A transposition is fast if its rows are adjacent in the source, and faster the more there are.
    let (layers, rows) = if columns.count == 1 {
        (Loop::ONCE, rows)
    } else if rows.count == 1 || rows.from == columns.count * columns.from {
        (Loop::ONCE, Loop { count: rows.count * columns.count, ..columns })
    } else if rows.from == 1 {
        (columns, rows)
    } else {
        (rows, columns)
    };
    LoopNest { layers, ..LoopNest::matrix(rows, Loop { count, from: step, to: 1 }) }
}

impl<'a> TinyBatch<'a> {
    /// `None` unless this is the fastest way.
    #[inline]
    pub fn new(shape: &'a MatmulShape, batch: &'a [BatchAxis]) -> Option<Self> {
        let (&along, others) = batch.split_first()?;
        let BLayout::Strided(b) = shape.b else { return None };
        let [m, n, k] = shape.size;
        let is_tiny =
            m.max(n).max(k) <= TINY_MAX_ELEMENTS && m * k + k * n + m * n <= TINY_MAX_ELEMENTS;
        let suits =
            is_tiny && k > 0 && shape.summed.count == 1 && along.count >= tuning::TINY_MIN_PRODUCTS;
        suits.then_some(TinyBatch { shape, b, along, others })
    }

    /// # Safety
    /// No two elements of the batch's outputs may be one.
    pub unsafe fn run(
        &self,
        cpu: Cpu,
        a: Slice<'_>,
        b: Slice<'_>,
        c: SliceMut<'_>,
        resources: &mut Resources<'_>,
    ) {
        let TinyBatch { shape, along, others, .. } = *self;
        let [m, n, k] = shape.size;
        let c = SharedOutput::new(c);
        let c_strides = Strides { row: shape.c_row, column: 1 };
        let elements = m * k + k * n + m * n;
        let task_products = (tuning::COPY_TASK_ELEMENTS / elements).next_multiple_of(TINY_BATCH);
        let runs = along.count.div_ceil(task_products);
        let repeats: usize = others.iter().map(|axis| axis.count).product();
        let workers = resources.workers_for((repeats * along.count).saturating_mul(elements) / 2);
        resources.share(workers, repeats * runs, 0, &|tasks, _| {
            let mut lanes = [[0.0; TINY_BATCH]; TINY_MAX_ELEMENTS];
            let (a_lanes, rest) = lanes[..elements].split_at_mut(m * k);
            let (b_lanes, c_lanes) = rest.split_at_mut(k * n);
            for task in tasks {
                let start = BatchAxis::offsets(others, task / runs);
                for products in blocks(block(along.count, task_products, task % runs), TINY_BATCH) {
                    let a = a.skip(start.a + products.start * along.a);
                    let b = b.skip(start.b + products.start * along.b);
                    let count = products.len();
                    into_lanes(m, k, shape.a, count, along.a).copy(
                        cpu,
                        a,
                        SliceMut::F32(a_lanes.as_flattened_mut()),
                    );
                    into_lanes(k, n, self.b, count, along.b).copy(
                        cpu,
                        b,
                        SliceMut::F32(b_lanes.as_flattened_mut()),
                    );
                    (cpu.f32_passes().multiply_lanes)(a_lanes, b_lanes, c_lanes, n, k);
                    let from_lanes = into_lanes(m, n, c_strides, count, along.c).reversed();
                    let sums = Slice::F32(c_lanes.as_flattened());
                    // SAFETY: tasks have different products, whose outputs are distinct.
                    unsafe {
                        from_lanes.copy_to_shared(cpu, sums, &c, start.c + products.start * along.c)
                    };
                }
            }
        });
    }
}
