//! Copies a block of B into panels of 16 columns.

use std::ops::Range;

use super::operands::BPanels;
use crate::format::{Strides, WeightFormat};
use crate::micro::copy::{Loop, LoopNest};
use crate::ranges::blocks;
use crate::{Cpu, DataType, LINE, Scratch, Slice, SliceMut};

/// The K group (see [`WeightFormat`]) in which weights of `dtype` are best
/// stored, if their inner dimension comes in runs of `k`.
#[inline]
pub fn k_group(cpu: Cpu, dtype: DataType, k: usize) -> usize {
    let mut groups = cpu.typed(dtype).gemm.iter().map(|kernel| kernel.b.k_group);
    let best = groups.rfind(|&group| k.is_multiple_of(group));
    best.filter(|_| cpu.tuning().groups_k).unwrap_or(1)
}

/// The layout of B.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BLayout {
    /// Any strides.
    Strided(Strides),
    /// Packed already: see [`WeightFormat`].
    Panels {
        /// What [`k_group`] chose.
        k_group: usize,
    },
    /// `[k / 16][n][16]`: the transpose of ungrouped panels.
    TransposedPanels {
        /// The distance from 16 rows to the next 16.
        panel_stride: usize,
    },
}

/// Packs a matrix of `rows` by `columns`, of which there is at least one, into zero-padded f32 panels.
pub(crate) fn pack_panels(
    cpu: Cpu,
    data: Slice<'_>,
    strides: Strides,
    [rows, columns]: [usize; 2],
    to: &mut [f32],
) {
    BBlock { data, layout: BLayout::Strided(strides), rows: 0..rows, columns: 0..columns }
        .widen(cpu, to);
}

/// Some rows and columns of B.
pub(super) struct BBlock<'a> {
    pub data: Slice<'a>,
    pub layout: BLayout,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

impl BBlock<'_> {
    /// Packs it in groups of `k_group`, which only a strided layout can have, or else as f32.
    pub fn pack<'a>(&self, cpu: Cpu, k_group: usize, mut scratch: Scratch<'a>) -> BPanels<'a> {
        let BBlock { data, layout, rows, columns } = self;
        let panel_stride = rows.len() * LINE;
        let len = columns.len().div_ceil(LINE) * panel_stride;
        if k_group > 1
            && let BLayout::Strided(strides) = *layout
            && let Some(interleave) =
                cpu.gemm(WeightFormat { dtype: data.dtype(), k_group }).interleave
        {
            let mut to = scratch.take_elements(data.dtype(), len);
            let from = data.skip(strides.at(rows.start, columns.start));
            (interleave.pack)(from, strides, rows.len(), columns.len(), to.reborrow());
            return BPanels { data: to.into_slice(), panel_stride, k_group };
        }
        let to = scratch.take::<f32>(len);
        if len > 0 {
            self.widen(cpu, to);
        }
        BPanels::ungrouped(Slice::F32(to), panel_stride)
    }

    fn widen(&self, cpu: Cpu, to: &mut [f32]) {
        let BBlock { data, layout, rows, columns } = self;
        if let BLayout::Strided(strides @ Strides { column: 1, .. }) = *layout {
            let pack = cpu.typed_passes(data.dtype()).pack.panels;
            let from = data.skip(strides.at(rows.start, columns.start));
            return pack(from, strides.row, rows.len(), columns.len(), to);
        }
        for (columns, panel) in
            blocks(columns.clone(), LINE).zip(to.chunks_exact_mut(rows.len() * LINE))
        {
            if columns.len() < LINE {
                panel.fill(0.0);
            }
            let nest = |rows: usize, strides: Strides| {
                LoopNest::matrix(
                    Loop { count: rows, from: strides.row, to: LINE },
                    Loop { count: columns.len(), from: strides.column, to: 1 },
                )
            };
            match *layout {
                BLayout::Strided(strides) => {
                    let from = data.skip(strides.at(rows.start, columns.start));
                    nest(rows.len(), strides).copy(cpu, from, SliceMut::F32(panel));
                }
                BLayout::TransposedPanels { panel_stride } => {
                    assert!(rows.start.is_multiple_of(LINE));
                    let strides = Strides { row: 1, column: LINE };
                    let from = data.skip(rows.start / LINE * panel_stride + columns.start * LINE);
                    let squares = rows.len() / LINE;
                    let layers = Loop { count: squares, from: panel_stride, to: LINE * LINE };
                    LoopNest { layers, ..nest(LINE, strides) }.copy(
                        cpu,
                        from,
                        SliceMut::F32(panel),
                    );
                    let rest = SliceMut::F32(&mut panel[squares * LINE * LINE..]);
                    nest(rows.len() % LINE, strides).copy(
                        cpu,
                        from.skip(squares * panel_stride),
                        rest,
                    );
                }
                BLayout::Panels { .. } => unreachable!("panels are used in place"),
            }
        }
    }
}
