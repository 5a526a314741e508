//! A strip of A times a few columns of B, where both are adjacent along K.

use std::ops::Range;

use super::operands::{AStrip, Segments};
use crate::cpu::tuning::{DOT_HALF_VECTOR_MIN_K, DOT_MAX_COLUMNS, DOT_PREFETCH_ROWS};
use crate::micro::TypedKernels;
use crate::micro::gemm::{Addend, DotOperands, DotTotals, STRIP, Segment, Target};
use crate::ranges::{blocks, reach};
use crate::{Cpu, DataType, Slice};

/// The most columns for which dot products of length `k` beat tiles.
#[inline]
pub(crate) fn max_dot_columns(cpu: Cpu, k: usize) -> usize {
    if k >= DOT_HALF_VECTOR_MIN_K { DOT_MAX_COLUMNS.max(cpu.lanes() / 2) } else { DOT_MAX_COLUMNS }
}

/// Columns of B that are ready to multiply strips, which have the same type or f32.
pub(crate) struct DotProduct<'a> {
    kernels: &'static TypedKernels,
    b: Slice<'a>,
    /// The distance between the columns.
    b_pitch: usize,
    columns: usize,
    segments: Segments<'a>,
    prefetches: bool,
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
        DotProduct {
            kernels: cpu.typed(b.dtype()),
            b,
            b_pitch,
            columns,
            segments,
            prefetches: true,
        }
    }

    /// Says whether the larger operand is worth prefetching, as it is assumed to be.
    pub fn prefetching(self, prefetches: bool) -> Self {
        DotProduct { prefetches, ..self }
    }

    /// # Safety
    /// `target` must be valid, and the caller's, for the strip's rows and the columns.
    pub unsafe fn multiply(&self, a: AStrip<'_>, target: &Target<'_>) {
        let kernel = match &self.kernels.widening_dot {
            Some(kernel) if a.data.dtype() == DataType::F32 => kernel,
            _ => {
                assert!(a.data.dtype() == self.b.dtype());
                &self.kernels.dot
            }
        };
        let mut totals = DotTotals::default();
        let first_strip = a.checked(&self.segments);
        for strip in blocks(0..a.table.len(), STRIP) {
            for columns in blocks(0..self.columns, kernel.max_nr) {
                let mut operands = DotOperands {
                    a: first_strip.below(strip.start),
                    first_row: 0,
                    b: self.b.address(columns.start * self.b_pitch),
                    b_pitch: self.b_pitch,
                    segments: self.segments.list,
                    prefetches: self.prefetches,
                    ahead: self
                        .b
                        .address((columns.start + DOT_PREFETCH_ROWS).wrapping_mul(self.b_pitch)),
                    ahead_pitch: self.b_pitch.wrapping_mul(self.b.dtype().bytes()),
                };
                while operands.first_row < strip.len() {
                    let tile = kernel.tile(strip.len() - operands.first_row, columns.len());
                    if self.columns <= DOT_MAX_COLUMNS.max(a.table.len()) {
                        let [first] = operands.a.get(operands.first_row);
                        operands.ahead_pitch = operands.a.distance(1);
                        operands.ahead = first.wrapping_add(operands.a.distance(DOT_PREFETCH_ROWS));
                    }
                    // SAFETY: both operands have been checked.
                    unsafe { (tile.run)(&operands, &mut totals) };
                    operands.first_row += tile.mr;
                }
                // SAFETY: the caller's promise.
                unsafe { store(target, &totals, strip.clone(), columns) };
            }
        }
    }
}

/// Finishes some `columns` of the `rows` of one strip, as a tile would.
///
/// # Safety
/// Those elements of the target, and their addends, must be valid and the caller's.
#[inline]
unsafe fn store(
    target: &Target<'_>,
    totals: &DotTotals,
    rows: Range<usize>,
    columns: Range<usize>,
) {
    let outputs = target.rows.below(rows.start);
    let addend =
        target.addend.map(|addend| Addend { rows: addend.rows.below(rows.start), ..addend });
    for (j, column) in columns.enumerate() {
        let offset = target.columns.offset(column);
        for (i, totals) in totals[..rows.len()].iter().enumerate() {
            let mut value = totals[j] * target.scale;
            if let Some(bias) = target.bias {
                // SAFETY: the caller's promise.
                value += bias.scale * unsafe { *bias.start.add(column) };
            }
            if let Some(Addend { rows, columns, scale }) = addend {
                let [row] = rows.get(i);
                // SAFETY: the caller's promise.
                value += scale * unsafe { *row.add(columns.offset(column)) };
            }
            if let Some(clip) = target.clip {
                value = clip.apply_to_scalar(value);
            }
            let [row] = outputs.get(i);
            // SAFETY: the caller's promise.
            unsafe { *row.add(offset) = value };
        }
    }
}
