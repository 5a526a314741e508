//! The weight gradient. At each point it is a product whose sum runs over the tiles.

use std::ops::Range;

use super::filters::add_gradients;
use super::tiles::{Source, Spacing, Tiling};
use super::{BLOCK_COLUMNS, suits};
use crate::conv::blocks::{Block, Blocks, split_shape};
use crate::conv::dense::Matrix;
use crate::conv::gradient::{Share, SplitKernel, Splits};
use crate::conv::{GradientKernel, Offer, Problem};
use crate::gemm::{Fetch, Lhs, Product, Rhs, RowTable, STRIP, Segment, Segments};
use crate::parallel::{blocks, even_block, part};
use crate::{LINE, Resources, ScratchSize, Slice};

/// The most tiles that are summed before the products go back from the points.
const TILES: usize = 96;

/// The most read and written channels in a task.
const LARGEST: [usize; 2] = [512, 1024];

/// The read channels whose products are held at all the points.
const ROWS: usize = 24;

#[derive(Debug)]
pub(in crate::conv) struct WinogradGradient {
    problem: Problem,
    matrix: Matrix,
}

impl WinogradGradient {
    pub fn offer(problem: &Problem) -> Offer<GradientKernel> {
        let kernel = WinogradGradient { problem: *problem, matrix: suits(problem, true)? };
        let shape = split_shape(problem, &kernel.matrix, 4 * kernel.matrix.reads, kernel.scratch());
        Ok(GradientKernel::new(problem, shape, Box::new(kernel)))
    }

    /// Of the inputs, the output's gradients, and their products.
    fn spacings(&self, tiles: usize) -> [Spacing; 3] {
        let columns = self.matrix.columns.min(BLOCK_COLUMNS);
        [
            Spacing::panels(tiles, self.matrix.reads.min(LARGEST[0])),
            Spacing::panels(tiles, columns),
            Spacing::panels(ROWS, columns),
        ]
    }

    fn scratch(&self) -> ScratchSize {
        self.spacings(TILES)
            .map(Spacing::len)
            .into_iter()
            .fold(ScratchSize::default(), ScratchSize::and_each::<f32>)
    }

    /// Adds the products of `tiles` to `block`, or starts it with them if `first`.
    ///
    /// # Safety
    /// Nothing else may access the block.
    unsafe fn add(
        &self,
        splits: &Splits<'_>,
        block: &Block,
        tiles: Range<usize>,
        first: bool,
        buffers: &mut [&mut [f32]; 3],
    ) {
        let (WinogradGradient { problem: Problem { cpu, geometry, .. }, matrix }, sides) =
            (self, splits.sides);
        let (cpu, tiling, [inputs, gradients, products]) =
            (*cpu, Tiling { covered: sides.written }, buffers);
        let [left, right, to] = self.spacings(tiles.len());
        let in_group = |range: &Range<usize>, size: usize| {
            block.group * size + range.start..block.group * size + range.end
        };
        let origin = [1, 2].map(|axis| -(geometry.axes[axis].padding as isize));
        let source = Source {
            data: splits.input,
            shape: sides.read,
            channels: in_group(&block.rows, matrix.reads),
            origin,
        };
        tiling.inputs(cpu, &source, tiles.clone(), left, inputs);
        let segment = &[Segment { a: 0, b: 0, len: tiles.len() }][..tiles.len().min(1)];
        for columns in blocks(block.columns.clone(), BLOCK_COLUMNS) {
            let source = Source {
                data: splits.output,
                shape: sides.written,
                channels: in_group(&columns, matrix.columns),
                origin: [0, 0],
            };
            tiling.output_gradients(cpu, &source, tiles.clone(), right, gradients);
            for rows in blocks(0..block.rows.len(), ROWS) {
                let mut tables = [RowTable::default(); ROWS / STRIP];
                for (index, row) in rows.clone().enumerate() {
                    tables[index / STRIP].extend(
                        row / LINE * left.line.max(LINE) + row % LINE,
                        0,
                        1,
                    );
                }
                for point in 0..36 {
                    let rhs = Rhs {
                        data: Slice::F32(&gradients[point * right.point..]),
                        panel_stride: right.line,
                        pairs: false,
                    };
                    let product = Product::new(
                        cpu,
                        rhs,
                        Segments::new(segment, LINE, LINE),
                        columns.len().next_multiple_of(LINE),
                        Fetch::Nothing,
                    );
                    for (index, table) in tables.iter().enumerate().take(rows.len().div_ceil(STRIP))
                    {
                        let lhs = Lhs {
                            data: Slice::F32(&inputs[point * left.point..]),
                            table,
                            pitch: 1,
                        };
                        product.multiply_into(
                            lhs,
                            &mut products[point * to.point + index * STRIP * LINE..],
                            [LINE, to.line],
                            false,
                        );
                    }
                }
                for (index, panel) in blocks(columns.clone(), LINE).enumerate() {
                    let start = matrix.start(block.group, panel.start)
                        + (block.rows.start + rows.start) * LINE;
                    let taps = || {
                        std::array::from_fn(|tap| {
                            let start = start + tap * matrix.reads * LINE;
                            // SAFETY: these are the block's, and each tap has a range of its own.
                            unsafe {
                                splits.copy(
                                    block.split,
                                    matrix.start(geometry.groups, 0),
                                    start..start + rows.len() * LINE,
                                )
                            }
                        })
                    };
                    add_gradients(
                        cpu,
                        (&products[index * to.line..], to),
                        rows.len(),
                        taps(),
                        !first,
                    );
                    // NaN in the input would otherwise reach the padding.
                    for tap in taps().into_iter().filter(|_| panel.len() < LINE) {
                        tap.chunks_exact_mut(LINE).for_each(|line| line[panel.len()..].fill(0.0));
                    }
                }
            }
        }
    }
}

impl SplitKernel for WinogradGradient {
    fn run(&self, splits: &Splits<'_>, resources: &mut Resources<'_>) {
        let (Matrix { reads, columns, .. }, written) = (self.matrix, splits.sides.written);
        let (count, workers) = (
            Tiling { covered: written }.len(),
            resources.workers_for(self.problem.with_batch(written.batch).cycles() / 4),
        );
        let cut = Blocks::new(
            self.problem.geometry.groups,
            [reads, columns],
            LARGEST,
            2 * LINE,
            [splits.count, workers],
        );
        resources.share(
            workers,
            splits.count * cut.len(),
            self.scratch().per_worker(),
            &|tasks, mut scratch| {
                let mut buffers =
                    self.spacings(TILES).map(|spacing| scratch.take::<f32>(spacing.len()));
                for block in tasks.map(|task| cut.get(task)) {
                    let own = part(count, splits.count, block.split);
                    let runs = blocks(own.clone(), even_block(own.len(), TILES, 1));
                    for tiles in runs.chain(own.is_empty().then(|| own.clone())) {
                        let first = tiles.start == own.start;
                        // SAFETY: each task has a block of its own.
                        unsafe {
                            self.add(splits, &block, tiles.clone(), first, &mut buffers);
                            block.sum_bias(splits, Share { part: tiles, whole: count }, first);
                        }
                    }
                }
            },
        );
    }
}
