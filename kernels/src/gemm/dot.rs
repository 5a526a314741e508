//! A strip of A times a few columns of B, where both are adjacent along K.

use super::operands::{AStrip, Segments};
use crate::micro::gemm::{DotKernel, DotOperands, DotTotals, Segment, Target};
use crate::ranges::{blocks, reach};
use crate::{Cpu, Slice};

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
            for (j, column) in columns.enumerate() {
                // SAFETY: the caller's promise.
                unsafe { store_column(target, column, totals[..rows].iter().map(|row| row[j])) };
            }
        }
    }
}

/// Finishes one column of a strip, as a tile would.
///
/// # Safety
/// That column of the target's rows, and of their addends, must be valid and the caller's.
#[inline]
unsafe fn store_column(target: &Target<'_>, column: usize, sums: impl Iterator<Item = f32>) {
    let Target { rows, scale, addend, clip, .. } = *target;
    let offset = target.offset(column);
    for (i, sum) in sums.enumerate() {
        let mut value = sum * scale;
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(addend) = addend {
                let [row] = addend.rows.get(i);
                value += addend.scale * *row.wrapping_add(offset);
            }
            let [row] = rows.get(i);
            *row.wrapping_add(offset) = clip.map_or(value, |clip| clip.apply_to_scalar(value));
        }
    }
}
