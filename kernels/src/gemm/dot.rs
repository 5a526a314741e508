//! A strip of A times a few columns of B, where both are adjacent along K.

use std::ops::Range;

use super::operands::{AStrip, Segments};
use crate::micro::gemm::{DotKernel, DotOperands, DotTotals, Segment, Target};
use crate::ranges::{blocks, reach};
use crate::{Cpu, LINE, Slice};

/// Columns of B that are ready to multiply strips. Both operands have one type.
pub(crate) struct DotProduct<'a> {
    kernel: &'static DotKernel,
    b: Slice<'a>,
    /// The distance between the columns.
    b_pitch: usize,
    columns: usize,
    segments: Segments<'a>,
}

impl<'a> DotProduct<'a> {
    pub fn new(
        cpu: Cpu,
        b: Slice<'a>,
        b_pitch: usize,
        columns: usize,
        list: &'a [Segment],
    ) -> Self {
        let segments = Segments::new(list, 1, 1);
        assert!(list.is_empty() || reach(columns, b_pitch, segments.b_last) < b.len());
        DotProduct { kernel: &cpu.typed(b.dtype()).dot, b, b_pitch, columns, segments }
    }

    /// # Safety
    /// `target` must be valid, and the caller's, for the strip's rows and the columns.
    pub unsafe fn multiply(&self, a: AStrip<'_>, target: &Target<'_>) {
        assert!(a.data.dtype() == self.b.dtype());
        let rows = a.table.len();
        let mut totals = DotTotals::default();
        for columns in blocks(0..self.columns, self.kernel.max_nr) {
            let mut operands = DotOperands {
                a: a.checked(&self.segments),
                first_row: 0,
                b: self.b.address(columns.start * self.b_pitch),
                b_pitch: self.b_pitch,
                segments: self.segments.list,
            };
            while operands.first_row < rows {
                let tile = self.kernel.tile(rows - operands.first_row, columns.len());
                // SAFETY: both operands have been checked.
                unsafe { (tile.run)(&operands, &mut totals) };
                operands.first_row += tile.mr;
            }
            // SAFETY: the caller's promise.
            unsafe { store(target, &totals, rows, columns) };
        }
    }
}

/// Finishes some `columns` of a strip, as a tile would.
///
/// # Safety
/// Those columns of the target's `rows`, and of their addends, must be valid and the caller's.
#[inline]
unsafe fn store(target: &Target<'_>, totals: &DotTotals, rows: usize, columns: Range<usize>) {
    assert!(target.panel_stride == LINE);
    for (i, totals) in totals[..rows].iter().enumerate() {
        // Computing all of a row, whatever the columns, lets the compiler make it one vector.
        let mut values = totals.map(|total| total * target.scale);
        if let Some(addend) = &target.addend {
            let [row] = addend.rows.get(i);
            let last = columns.len() - 1;
            for (j, value) in values.iter_mut().enumerate() {
                // SAFETY: the caller's promise.
                *value += addend.scale * unsafe { *row.add(columns.start + j.min(last)) };
            }
        }
        if let Some(clip) = target.clip {
            values = values.map(|value| clip.apply_to_scalar(value));
        }
        let [row] = target.rows.get(i);
        for (j, value) in values.into_iter().enumerate() {
            if j < columns.len() {
                // SAFETY: the caller's promise.
                unsafe { *row.add(columns.start + j) = value };
            }
        }
    }
}
