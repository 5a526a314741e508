//! The operands of a product, with what is needed to check their extents.

use crate::format::{Slice, WeightFormat};
use crate::micro::gemm::{RowPointers, RowTable, Segment};
use crate::ranges::reach;

/// Segments with the steps along them, and how far they reach in either operand.
#[derive(Clone, Copy)]
pub(crate) struct Segments<'a> {
    pub(super) list: &'a [Segment],
    pub(super) a_step: usize,
    pub(super) b_step: usize,
    /// The elements of each row of A that are needed.
    a_reach: usize,
    /// The offset of the last step in B.
    pub(super) b_last: usize,
}

impl<'a> Segments<'a> {
    #[inline]
    pub fn new(list: &'a [Segment], a_step: usize, b_step: usize) -> Self {
        let mut segments = Segments { list, a_step, b_step, a_reach: 0, b_last: 0 };
        for &Segment { a, b, len } in list {
            segments.a_reach = segments.a_reach.max(reach(len, a_step, a.saturating_add(1)));
            segments.b_last = segments.b_last.max(reach(len, b_step, b));
        }
        segments
    }

    /// The same, for rows of A that must hold `extra` elements more.
    #[inline]
    pub(super) fn reaching_further(self, extra: usize) -> Self {
        Segments { a_reach: self.a_reach.saturating_add(extra), ..self }
    }

    /// The length of the whole sum.
    pub fn k(&self) -> usize {
        self.list.iter().fold(0, |k, segment| k.saturating_add(segment.len))
    }
}

/// Up to [`STRIP`](crate::micro::gemm::STRIP) rows of A. Row `i` starts at `table[i] * pitch`.
#[derive(Clone, Copy)]
pub(crate) struct AStrip<'a> {
    pub data: Slice<'a>,
    pub table: &'a RowTable,
    pub pitch: usize,
}

impl<'a> AStrip<'a> {
    /// `count` rows that are `pitch` apart.
    #[inline]
    pub fn even(data: Slice<'a>, count: usize, pitch: usize) -> Self {
        AStrip { data, table: RowTable::counting(count), pitch }
    }

    /// The rows' addresses, after checking that they hold `segments`.
    #[inline]
    pub(super) fn checked(&self, segments: &Segments<'_>) -> RowPointers<'a, u8> {
        let reach = self.table.reach(self.pitch, segments.a_reach);
        assert!(segments.list.is_empty() || reach <= self.data.len());
        RowPointers {
            start: self.data.address(0).cast_mut(),
            table: self.table,
            pitch: self.pitch.wrapping_mul(self.data.dtype().bytes()),
        }
    }
}

/// A block of B, in panels of 16 adjacent columns.
#[derive(Clone, Copy)]
pub(crate) struct BPanels<'a> {
    pub data: Slice<'a>,
    pub panel_stride: usize,
    /// See [`WeightFormat`].
    pub k_group: usize,
}

impl<'a> BPanels<'a> {
    #[inline]
    pub fn ungrouped(data: Slice<'a>, panel_stride: usize) -> Self {
        BPanels { data, panel_stride, k_group: 1 }
    }

    #[inline]
    pub fn format(&self) -> WeightFormat {
        WeightFormat { dtype: self.data.dtype(), k_group: self.k_group }
    }
}
