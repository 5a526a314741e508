//! Dense convolutions, and groups that are large enough to be treated as such, on the batch-reduce
//! product.

mod data;
mod gradient;
mod task;
mod windows;

use super::{Problem, WeightsLayout};
use crate::LINE;
use crate::gemm::prefers_pairs;
pub(super) use data::Dense;
pub(super) use gradient::DenseGradient;

/// One group's weights as a matrix, whose rows are the taps of each read channel and whose columns
/// are the written channels.
#[derive(Clone, Copy, Debug)]
pub(super) struct Matrix {
    pub layout: WeightsLayout,
    pub reads: usize,
    pub rows: usize,
    pub columns: usize,
}

impl Matrix {
    /// The layout depends on no size of the activations, so weights are packed once for them all.
    pub fn of(problem: &Problem, may_pair: bool) -> Matrix {
        let (reads, columns) = problem.group_channels();
        let layout = match columns <= 4 && reads >= 8 {
            true => WeightsLayout::Rows,
            false => WeightsLayout::Panels {
                pairs: may_pair && prefers_pairs(problem.cpu, problem.kind, reads),
            },
        };
        Matrix { layout, reads, rows: reads * problem.geometry.taps(), columns }
    }

    pub fn is_narrow(&self) -> bool {
        self.layout == WeightsLayout::Rows
    }

    pub fn has_pairs(&self) -> bool {
        self.layout == WeightsLayout::Panels { pairs: true }
    }

    /// The distance from one row to the next.
    pub fn row_step(&self) -> usize {
        if self.is_narrow() { 1 } else { LINE }
    }

    /// Where a column starts, which must be the first of its panel.
    pub fn start(&self, group: usize, column: usize) -> usize {
        (group * self.columns.next_multiple_of(self.row_step()) + column) * self.rows
    }
}
