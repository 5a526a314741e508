//! Rows of sums over a patch: checks the extents, and picks the tiles.

use crate::micro::depthwise::{CorrelationRows, CorrelationTarget, PatchPrefetch, SumRow};
use crate::ranges::reach;
use crate::{Cpu, LINE};

/// What [`CorrelationRows`] describes, for any patch and factors.
pub(super) struct Correlation<'a> {
    offsets: &'a [usize],
    rows: &'a [SumRow],
    /// The sums in a row.
    width: usize,
    patch_len: usize,
}

impl<'a> Correlation<'a> {
    pub fn new(offsets: &'a [usize], rows: &'a [SumRow], width: usize) -> Self {
        let mut last_row = 0;
        for row in rows {
            assert!(row.first_term <= row.end_term && row.end_term <= offsets.len());
            last_row = last_row.max(row.patch);
        }
        let last_term = offsets.iter().copied().max().unwrap_or(0);
        let patch_len = reach(width + 1, LINE, last_row.saturating_add(last_term));
        Correlation { offsets, rows, width, patch_len }
    }

    /// `prefetch` counts all the lines that are to be fetched meanwhile.
    ///
    /// # Safety
    /// The caller must own a line at each row's outputs.
    pub unsafe fn run(
        &self,
        cpu: Cpu,
        patch: &[f32],
        factors: &[f32],
        target: CorrelationTarget<'_>,
        mut prefetch: PatchPrefetch,
    ) {
        assert!(self.offsets.len() * LINE <= factors.len() && self.patch_len <= patch.len());
        let kernels = cpu.kernels().correlation;
        let all_tiles = self.width.div_ceil(kernels.len());
        prefetch.count = prefetch.count.div_ceil((all_tiles * self.rows.len()).max(1));
        // The tiles' sizes differ by at most one.
        let size = self.width / all_tiles;
        let larger_tiles = self.width % all_tiles;
        let mut first = 0;
        for (sums, tiles) in [(size + 1, larger_tiles), (size, all_tiles - larger_tiles)] {
            if tiles == 0 {
                continue;
            }
            let kernel = &kernels[sums - 1];
            assert!(kernel.sums == sums);
            let rows = CorrelationRows {
                rows: self.rows,
                tiles,
                offsets: self.offsets,
                patch: patch.as_ptr().wrapping_add(first * LINE),
                factors: factors.as_ptr(),
                target: CorrelationTarget {
                    start: target.start.wrapping_add(first * target.pitch),
                    ..target
                },
            };
            // SAFETY: the assertions cover all that is read, and the caller the rest.
            unsafe { (kernel.run)(&rows, &mut prefetch) };
            first += sums * tiles;
        }
    }
}
