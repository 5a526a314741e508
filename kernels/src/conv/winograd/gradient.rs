//! The weight gradient. At each point it is a product whose sum runs over the tiles.

use std::ops::Range;

use super::filters::add_gradients;
use super::tiles::{Source, Spacing, Tiling};
use super::{BLOCK_COLUMNS, bundle, suits};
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
    /// The groups in a bundle. With more than one, a block is a whole bundle.
    bundle: usize,
}

impl WinogradGradient {
    pub fn offer(problem: &Problem) -> Offer<GradientKernel> {
        let matrix = suits(problem, true)?;
        let kernel = WinogradGradient {
            problem: *problem,
            matrix,
            bundle: if matrix.reads <= BLOCK_COLUMNS { bundle(problem) } else { 1 },
        };
        let shape = split_shape(problem, &kernel.matrix, 4 * kernel.matrix.reads, kernel.scratch());
        Ok(GradientKernel::new(problem, shape, Box::new(kernel)))
    }

    /// Of the inputs, the output's gradients, and their products.
    fn spacings(&self, tiles: usize) -> [Spacing; 3] {
        let columns = (self.bundle * self.matrix.columns).min(BLOCK_COLUMNS);
        [
            Spacing::panels(tiles, (self.bundle * self.matrix.reads).min(LARGEST[0])),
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
        let (Problem { cpu, geometry, .. }, Matrix { reads, columns: writes, .. }, sides) =
            (self.problem, self.matrix, splits.sides);
        let (tiling, [inputs, gradients, products]) = (Tiling { covered: sides.written }, buffers);
        let ([left, right, to], first_group) =
            (self.spacings(tiles.len()), block.group * self.bundle);
        let in_bundle = |range: &Range<usize>, size: usize| {
            first_group * size + range.start..(first_group + self.bundle - 1) * size + range.end
        };
        let origin = [1, 2].map(|axis| -(geometry.axes[axis].padding as isize));
        let source = Source {
            data: splits.input,
            shape: sides.read,
            channels: in_bundle(&block.rows, reads),
            origin,
        };
        tiling.inputs(cpu, &source, tiles.clone(), left, inputs);
        let segment = [Segment { a: 0, b: 0, len: tiles.len() }];
        let segments = Segments::new(&segment[..tiles.len().min(1)], LINE, LINE);
        for columns in blocks(block.columns.clone(), BLOCK_COLUMNS) {
            let source = Source {
                data: splits.output,
                shape: sides.written,
                channels: in_bundle(&columns, writes),
                origin: [0, 0],
            };
            tiling.output_gradients(cpu, &source, tiles.clone(), right, gradients);
            for (group, rows) in (0..self.bundle)
                .flat_map(|group| blocks(block.rows.clone(), ROWS).map(move |rows| (group, rows)))
            {
                let mut tables = [RowTable::default(); ROWS / STRIP];
                for (index, row) in
                    rows.clone().map(|row| group * reads + row - block.rows.start).enumerate()
                {
                    tables[index / STRIP].extend(
                        row / LINE * left.line.max(LINE) + row % LINE,
                        0,
                        1,
                    );
                }
                for point in 0..36 {
                    let data = Slice::F32(
                        &gradients[point * right.point + group * writes / LINE * right.line..],
                    );
                    let rhs = Rhs { data, panel_stride: right.line, pairs: false };
                    let product = Product::new(
                        cpu,
                        rhs,
                        segments,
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
                    let start =
                        self.matrix.start(first_group + group, panel.start) + rows.start * LINE;
                    let taps = || {
                        std::array::from_fn(|tap| {
                            let start = start + tap * reads * LINE;
                            // SAFETY: these are the block's, and each tap has a range of its own.
                            unsafe {
                                splits.copy(
                                    block.split,
                                    self.matrix.start(geometry.groups, 0),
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
        let (bundles, row_unit) = (
            self.problem.geometry.groups / self.bundle,
            if self.bundle > 1 { reads } else { 2 * LINE },
        );
        let cut =
            Blocks::new(bundles, [reads, columns], LARGEST, row_unit, [splits.count, workers]);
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
