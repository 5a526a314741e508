//! The layout of the weights of dense layers and products.

use std::ops::Range;

use super::problem::Problem;
use crate::conv::Direction;

use crate::micro::integer::matrix::STEP_BYTES;
use crate::micro::integer::widening::PANEL_VECTORS;
use crate::ranges::blocks;

/// Each group is a matrix in panels `[k / k_group][column][k_group]`, of which only the last can be narrower than `nr`.
///
/// Small groups are merged into block-diagonal ones that fill a vector. All counts here are of the merged ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Panels {
    pub groups: usize,
    /// The problem's groups in each.
    pub merged: usize,
    /// The channels that it reads.
    pub inputs: usize,
    pub outputs: usize,
    /// With the padding.
    pub columns: usize,
    /// The runs of K, of which each is a tap, or a whole row of taps.
    pub runs: usize,
    /// Few channels would leave much of a quad or a step empty, so then the taps of a row are one run.
    pub taps_per_run: usize,
    /// In whole steps of the tiles.
    pub run_len: usize,
    /// The distance between runs, which for a matrix unit is whole steps.
    pub run_pitch: usize,
    pub k_group: usize,
    /// The columns in a vector.
    pub lanes: usize,
    pub nr: usize,
}

impl Panels {
    /// For the integer tiles.
    pub fn for_integers(problem: &Problem) -> Panels {
        let kernel = problem.integer_kernel();
        let groups = problem.geometry.groups;
        let most = (kernel.lanes / problem.outputs().max(1)).max(1);
        let merged = (1..=most).rfind(|&count| groups.is_multiple_of(count)).unwrap_or(1);
        let inputs = merged * problem.inputs();
        let width = problem.geometry.axes[2];
        let step = if kernel.matrix.is_some() { STEP_BYTES } else { kernel.k_step() };
        let joins_taps = !inputs.is_multiple_of(step)
            && groups == merged
            && problem.direction == Direction::Forward
            && width.dilation == 1
            && width.stride <= width.kernel;
        let taps_per_run = if joins_taps { width.kernel } else { 1 };
        let run_len = (taps_per_run * inputs).next_multiple_of(kernel.k_step());
        Panels {
            groups: groups / merged,
            merged,
            inputs,
            outputs: merged * problem.outputs(),
            columns: (merged * problem.outputs()).next_multiple_of(kernel.lanes),
            runs: problem.geometry.taps() / taps_per_run,
            taps_per_run,
            run_len,
            // Steps that are mostly zeros would not pay.
            run_pitch: if 4 * run_len >= step { run_len.next_multiple_of(step) } else { run_len },
            k_group: kernel.k_group,
            lanes: kernel.lanes,
            nr: kernel.nr(),
        }
    }

    /// For the tiles that widen the weights of a product.
    pub fn for_floats(problem: &Problem) -> Panels {
        let (inputs, outputs) = (problem.inputs(), problem.outputs());
        let nr = PANEL_VECTORS * problem.cpu.lanes();
        let columns = outputs.next_multiple_of(nr);
        Panels {
            groups: 1,
            merged: 1,
            inputs,
            outputs,
            columns,
            runs: 1,
            taps_per_run: 1,
            run_len: inputs,
            run_pitch: inputs,
            k_group: 1,
            lanes: problem.cpu.lanes(),
            nr,
        }
    }

    /// The same rows, with a column for each of the groups that one has merged.
    pub fn for_row_sums(self) -> Panels {
        Panels { groups: 1, outputs: self.merged, columns: self.lanes, ..self }
    }

    /// The rows of a matrix.
    #[inline]
    pub fn k(&self) -> usize {
        self.runs * self.run_pitch
    }

    /// The columns of all groups.
    #[inline]
    pub fn all_columns(&self) -> usize {
        self.groups * self.columns
    }

    /// The panels among `columns`, which are counted through all groups and start a panel.
    #[inline]
    pub fn among(
        &self,
        mut columns: Range<usize>,
    ) -> impl Iterator<Item = Range<usize>> + Clone + use<> {
        let Panels { columns: per_group, nr, .. } = *self;
        let mut group_end = (columns.start / per_group.max(1) + 1) * per_group;
        std::iter::from_fn(move || {
            if columns.start == group_end {
                group_end += per_group;
            }
            let panel = blocks(columns.start..columns.end.min(group_end), nr).next()?;
            columns.start = panel.end;
            Some(panel)
        })
    }

    /// Where row `k` of a `column` of `panel` is.
    #[inline]
    pub fn place(&self, panel: &Range<usize>, column: usize, k: usize) -> usize {
        let in_group = k & (self.k_group - 1);
        panel.start * self.k()
            + (k - in_group) * panel.len()
            + (column - panel.start) * self.k_group
            + in_group
    }
}
