//! Cuts a dense weight gradient into splits of the pixels, and blocks of each group's matrix.

use std::ops::Range;

use super::Problem;
use super::dense::Matrix;
use super::geometry::Direction;
use super::gradient::{Share, SplitShape, Splits, WANTED_TASKS};
use crate::parallel::{block, even_block};
use crate::{LINE, ScratchSize};

/// The smallest block that still multiplies at full speed.
const SMALLEST: [usize; 2] = [96, 4 * LINE];

/// A split has at least this many pixels, so that adding up the splits costs under 2%.
const SPLIT_PIXELS: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub(super) struct Blocks {
    groups: usize,
    /// The rows and columns of a group, and of a block.
    whole: [usize; 2],
    size: [usize; 2],
}

/// One task's share of a gradient.
pub(super) struct Block {
    pub split: usize,
    pub group: usize,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    /// Which of a split's tasks it is.
    share: Share,
}

/// The shape of a gradient that is cut along `rows` and the columns of `matrix`.
pub(super) fn split_shape(
    problem: &Problem,
    matrix: &Matrix,
    rows: usize,
    scratch: ScratchSize,
) -> SplitShape {
    let (groups, pixels) =
        (problem.geometry.groups, Direction::Forward.sides(&problem.geometry).written.pixels());
    let blocks = groups * rows.div_ceil(SMALLEST[0]) * matrix.columns.div_ceil(SMALLEST[1]);
    let splits = (pixels / SPLIT_PIXELS).clamp(1, WANTED_TASKS.div_ceil(blocks));
    // With very few blocks, idle cores would cost more than shorter splits do.
    let splits = splits.max((3 * pixels / SPLIT_PIXELS).min(12 / blocks));
    // An even number lets two threads share the work without cutting the blocks.
    let splits = if splits > 1 { splits / 2 * 2 } else { 1 };
    SplitShape { layout: matrix.layout, len: matrix.start(groups, 0), splits, scratch }
}

impl Blocks {
    /// Blocks of at most `largest` rows and columns, and enough for `workers`. Each is a whole
    /// number of `row_unit` rows and of panels. The cuts change no sum's order.
    pub fn new(
        groups: usize,
        whole: [usize; 2],
        largest: [usize; 2],
        row_unit: usize,
        [splits, workers]: [usize; 2],
    ) -> Blocks {
        let units = [row_unit, 4 * LINE];
        let mut blocks = Blocks {
            groups,
            whole,
            size: [0, 1].map(|axis| even_block(whole[axis], largest[axis], units[axis])),
        };
        loop {
            let tasks = splits * blocks.len();
            let axis = usize::from(
                blocks.size[1] >= blocks.size[0] && blocks.size[1] > units[1]
                    || blocks.size[0] == units[0],
            );
            if tasks.is_multiple_of(workers) || tasks >= 8 * workers {
                return blocks;
            } else if blocks.size[axis] == units[axis] {
                // Narrow tiles are slower, but not as slow as idle cores.
                let halvings = (workers / tasks).max(1).ilog2().min(2);
                blocks.size[1] >>= if row_unit < whole[0] { halvings } else { 0 };
                return blocks;
            }
            blocks.size[axis] =
                even_block(whole[axis], blocks.size[axis] - units[axis], units[axis]);
        }
    }

    fn counts(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.whole[axis].div_ceil(self.size[axis]))
    }

    /// The blocks in a split.
    pub fn len(&self) -> usize {
        self.groups * self.counts()[0] * self.counts()[1]
    }

    /// No two tasks have the same split and overlapping blocks.
    pub fn get(&self, task: usize) -> Block {
        let ([down, across], index) = (self.counts(), task % self.len());
        Block {
            split: task / self.len(),
            group: index / across / down,
            rows: block(self.whole[0], self.size[0], index / across % down),
            columns: block(self.whole[1], self.size[1], index % across),
            share: Share { part: index..index + 1, whole: self.len() },
        }
    }
}

impl Block {
    /// Sums this task's share of the channels over `pixels`.
    ///
    /// # Safety
    /// No other thread may have the same task.
    pub unsafe fn sum_bias(&self, splits: &Splits<'_>, pixels: Share, first: bool) {
        // SAFETY: each task of a split has a share of its own.
        unsafe { splits.sum_bias(self.split, pixels, self.share.clone(), first) }
    }
}
