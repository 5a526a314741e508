//! One group's weights as the B of a matrix product.

use super::problem::{Problem, WeightsLayout};
use crate::LINE;
use crate::cpu::tuning;
use crate::gemm::k_group;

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
        GroupMatrix::new(problem, k_group(problem.cpu, problem.dtype, problem.group_src_channels()))
    }

    /// A weight gradient, which is summed in f32.
    pub fn of_gradient(problem: &Problem) -> GroupMatrix {
        GroupMatrix::new(problem, 1)
    }

    fn new(problem: &Problem, k_group: usize) -> GroupMatrix {
        let src_channels = problem.group_src_channels();
        let columns = problem.group_dst_channels();
        let is_narrow =
            columns <= tuning::DOT_MAX_COLUMNS && src_channels >= tuning::NARROW_CONV_MIN_CHANNELS;
        let layout =
            if is_narrow { WeightsLayout::Rows } else { WeightsLayout::Panels { k_group } };
        GroupMatrix { layout, src_channels, rows: src_channels * problem.geometry.taps(), columns }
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
