//! One group's weights as the B of a matrix product.

use super::problem::{Problem, WeightsLayout};
use crate::LINE;
use crate::cpu::tuning;
use crate::gemm::{k_group, max_dot_columns};
use crate::micro::gemm::STRIP;

/// Its rows are the source channels of each tap, and its columns are the destination channels.
#[derive(Clone, Copy, Debug)]
pub(super) struct GroupMatrix {
    pub layout: WeightsLayout,
    /// The rows of one tap.
    pub src_channels: usize,
    pub rows: usize,
    pub columns: usize,
}

impl GroupMatrix {
    /// The weights of a forward or backward-data pass. Their layout depends on no size of the
    /// activations, so they are packed once for them all.
    pub fn of_weights(problem: &Problem) -> GroupMatrix {
        let matrix = GroupMatrix::of_rows(problem);
        // Windows do better by Winograd.
        let max_columns = match problem.geometry.taps() {
            1 => max_dot_columns(problem.cpu, matrix.rows),
            _ => tuning::DOT_MAX_COLUMNS,
        };
        if matrix.suits_rows(max_columns) && matrix.rows >= tuning::NARROW_CONV_MIN_K {
            return matrix;
        }
        let k_group = k_group(problem.cpu, problem.dtype, matrix.src_channels);
        GroupMatrix { layout: WeightsLayout::Panels { k_group }, ..matrix }
    }

    /// A weight gradient, which is summed in f32.
    pub fn of_gradient(problem: &Problem) -> GroupMatrix {
        let matrix = GroupMatrix::of_rows(problem);
        // Its columns become the rows of the tiles, which waste nothing on a vector that is not full.
        // With several taps that does not make up for their shorter sums.
        let has_long_rows = matrix.src_channels >= tuning::NARROW_GRADIENT_MIN_CHANNELS
            && problem.geometry.taps() == 1;
        match matrix.suits_rows(if has_long_rows { STRIP } else { tuning::DOT_MAX_COLUMNS }) {
            true => matrix,
            false => GroupMatrix { layout: WeightsLayout::Panels { k_group: 1 }, ..matrix },
        }
    }

    fn of_rows(problem: &Problem) -> GroupMatrix {
        let src_channels = problem.group_src_channels();
        let columns = problem.group_dst_channels();
        let rows = src_channels * problem.geometry.taps();
        GroupMatrix { layout: WeightsLayout::Rows, src_channels, rows, columns }
    }

    fn suits_rows(&self, max_columns: usize) -> bool {
        self.columns <= max_columns && self.src_channels >= tuning::NARROW_CONV_MIN_CHANNELS
    }

    /// Whether it has so few columns that vectors run along its rows.
    pub fn is_narrow(&self) -> bool {
        self.layout == WeightsLayout::Rows
    }

    pub fn k_group(&self) -> usize {
        if let WeightsLayout::Panels { k_group } = self.layout { k_group } else { 1 }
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
