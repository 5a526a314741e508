//! Cuts a dense weight gradient into splits of the pixels, and blocks of each group's matrix.

use std::ops::Range;

use super::gradient::{Fraction, SplitShape, Splits};
use super::matrix::GroupMatrix;
use super::problem::Problem;
use crate::ScratchSize;
use crate::cpu::tuning::{self, WIDEST_NR};
use crate::ranges::{block, blocks, even_block, part};
use crate::runtime::{Side, balanced_block};

/// The shape of a gradient that is cut along `rows` and the columns of `matrix`.
pub(super) fn split_shape(
    problem: &Problem,
    matrix: &GroupMatrix,
    rows: usize,
    scratch: ScratchSize,
) -> SplitShape {
    let groups = problem.geometry.groups;
    let pixels = problem.shapes().dst.pixels();
    let blocks = groups
        * rows.div_ceil(tuning::GRADIENT_MIN_BLOCK_ROWS)
        * matrix.columns.div_ceil(WIDEST_NR);
    let long_splits =
        (pixels / tuning::GRADIENT_SPLIT_PIXELS).clamp(1, tuning::WANTED_TASKS.div_ceil(blocks));
    // With very few blocks, idle cores would cost more than shorter splits do.
    let short_splits =
        (3 * pixels / tuning::GRADIENT_SPLIT_PIXELS).min(tuning::GRADIENT_MIN_TASKS / blocks);
    // An even number lets two threads share the work without cutting the blocks.
    let splits = (long_splits.max(short_splits) / 2 * 2).max(1);
    SplitShape { layout: matrix.layout, len: matrix.start(groups, 0), splits, scratch }
}

/// Rows by columns.
#[derive(Clone, Copy, Debug)]
pub(super) struct MatrixSize {
    pub rows: usize,
    pub columns: usize,
}

/// Blocks that cover the matrix of each group.
#[derive(Clone, Copy, Debug)]
pub(super) struct GradientBlocks {
    groups: usize,
    whole: MatrixSize,
    block: MatrixSize,
}

/// One task's share of a gradient.
pub(super) struct GradientBlock {
    pub split: usize,
    pub group: usize,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    /// The channels of the bias gradient that it sums.
    bias_channels: Fraction,
}

impl GradientBlocks {
    /// Blocks of at most `max`, and enough for `workers` to share `splits`. Each is a whole number of
    /// `row_unit` rows and of panels. The cuts change no sum's order.
    pub fn new(
        groups: usize,
        whole: MatrixSize,
        max: MatrixSize,
        row_unit: usize,
        splits: usize,
        workers: usize,
    ) -> GradientBlocks {
        let overhead = tuning::GRADIENT_BLOCK_OVERHEAD;
        let sides = [
            Side { len: whole.rows, max: max.rows, unit: row_unit, overhead },
            Side { len: whole.columns, max: max.columns, unit: WIDEST_NR, overhead },
        ];
        let [rows, columns] = balanced_block(sides, splits * groups, workers);
        let mut blocks = GradientBlocks { groups, whole, block: MatrixSize { rows, columns } };
        if row_unit < whole.rows && columns == WIDEST_NR {
            // Narrow tiles are slower, but not as slow as idle cores.
            blocks.block.columns >>= (workers / (splits * blocks.len())).max(1).ilog2().min(2);
        }
        blocks
    }

    fn down(&self) -> usize {
        self.whole.rows.div_ceil(self.block.rows)
    }

    fn across(&self) -> usize {
        self.whole.columns.div_ceil(self.block.columns)
    }

    /// The blocks in a split.
    pub fn len(&self) -> usize {
        self.groups * self.down() * self.across()
    }

    /// No two tasks have the same split and overlapping blocks.
    pub fn get(&self, task: usize) -> GradientBlock {
        let index = task % self.len();
        GradientBlock {
            split: task / self.len(),
            group: index / self.across() / self.down(),
            rows: block(self.whole.rows, self.block.rows, index / self.across() % self.down()),
            columns: block(self.whole.columns, self.block.columns, index % self.across()),
            bias_channels: Fraction { part: index..index + 1, whole: self.len() },
        }
    }
}

impl GradientBlock {
    /// Cuts this split's part of a sum over `terms` (pixels or tiles) into runs of at most `kc`. Calls
    /// `add` with each and whether it is the first. An empty part has one empty run.
    pub fn for_each_run(
        &self,
        splits: &Splits<'_>,
        terms: usize,
        kc: usize,
        add: &mut dyn FnMut(Range<usize>, bool),
    ) {
        let own = part(terms, splits.count, self.split);
        let runs = blocks(own.clone(), even_block(own.len(), kc, 1));
        for run in runs.chain(own.is_empty().then(|| own.clone())) {
            add(run.clone(), run.start == own.start);
        }
    }

    /// Adds its share of the channels of a `run` of all `terms` to the bias gradient, while they are in cache.
    ///
    /// # Safety
    /// No other thread may have the same task.
    pub unsafe fn sum_bias(
        &self,
        splits: &Splits<'_>,
        run: Range<usize>,
        terms: usize,
        is_first: bool,
    ) {
        let pixels = Fraction { part: run, whole: terms };
        // SAFETY: each task of a split has channels of its own.
        unsafe { splits.sum_bias(self.split, pixels, self.bias_channels.clone(), is_first) };
    }
}
