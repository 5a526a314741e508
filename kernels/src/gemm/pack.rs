//! Copies a block of the right operand into panels of 16 columns.

use std::ops::Range;

use super::{Rhs, Strides, Weights};
use crate::copy::{Loop, Plane};
use crate::data::typed;
use crate::parallel::blocks;
use crate::simd::{Backend, Element, Simd, dispatch, prefetch};
use crate::{Cpu, LINE, Scratch, Slice, SliceMut, reach};

/// The block of `data` at rows `depth` and `columns`, as f32 panels, or as bf16 pairs if `pairs`.
pub(super) fn pack<'a>(
    cpu: Cpu,
    (data, layout): (Slice<'_>, Weights),
    depth: Range<usize>,
    columns: Range<usize>,
    pairs: bool,
    mut scratch: Scratch<'a>,
) -> Rhs<'a> {
    let panel_stride = depth.len() * LINE;
    let len = columns.len().div_ceil(LINE) * panel_stride;
    let data = match (layout, data) {
        _ if len == 0 && pairs => Slice::Bf16(&[]),
        (Weights::Strided(strides), Slice::Bf16(data)) if pairs => {
            let to = scratch.take::<u16>(len);
            interleave(
                &data[strides.at(depth.start, columns.start)..],
                strides,
                [depth.len(), columns.len()],
                to,
            );
            Slice::Bf16(to)
        }
        _ => {
            let to = scratch.take::<f32>(len);
            if len > 0 {
                widen(cpu, data, layout, depth, columns, to);
            }
            Slice::F32(to)
        }
    };
    Rhs { data, panel_stride, pairs }
}

fn widen(
    cpu: Cpu,
    data: Slice<'_>,
    layout: Weights,
    depth: Range<usize>,
    columns: Range<usize>,
    to: &mut [f32],
) {
    let panel_len = depth.len() * LINE;
    match layout {
        Weights::Strided(strides @ Strides { column: 1, .. }) => {
            let from = data.skip(strides.at(depth.start, columns.start));
            dispatch!(cpu, simd => typed!(from, from => copy_rows(
                simd.line(),
                from,
                strides.row,
                [depth.len(), columns.len()],
                to
            )));
        }
        Weights::Panels { .. } => unreachable!("panels are used in place"),
        Weights::Strided(_) | Weights::TransposedPanels { .. } => {
            for (columns, to) in blocks(columns, LINE).zip(to.chunks_exact_mut(panel_len)) {
                if columns.len() < LINE {
                    to.fill(0.0);
                }
                let mut copy =
                    |from: usize, layers: Loop, rows: usize, strides: Strides, first_row: usize| {
                        let rows = Loop { count: rows, from: strides.row, to: LINE };
                        let columns = Loop { count: columns.len(), from: strides.column, to: 1 };
                        Plane { layers, rows, columns }.copy(
                            cpu,
                            data.skip(from),
                            SliceMut::F32(&mut to[first_row * LINE..]),
                        );
                    };
                if let Weights::TransposedPanels { panel_stride } = layout {
                    assert!(depth.start.is_multiple_of(LINE));
                    let (whole, strides) = (depth.len() / LINE, Strides { row: 1, column: LINE });
                    let start = depth.start / LINE * panel_stride + columns.start * LINE;
                    copy(
                        start,
                        Loop { count: whole, from: panel_stride, to: LINE * LINE },
                        LINE,
                        strides,
                        0,
                    );
                    copy(
                        start + whole * panel_stride,
                        Loop::ONCE,
                        depth.len() % LINE,
                        strides,
                        whole * LINE,
                    );
                } else if let Weights::Strided(strides) = layout {
                    copy(
                        strides.at(depth.start, columns.start),
                        Loop::ONCE,
                        depth.len(),
                        strides,
                        0,
                    );
                }
            }
        }
    }
}

/// Copies `[rows, columns]` of `from`, whose rows are `pitch` apart, into zero-padded panels.
pub(crate) fn copy_rows<S: Simd, T: Element>(
    line: S,
    from: &[T],
    pitch: usize,
    [rows, columns]: [usize; 2],
    to: &mut [f32],
) {
    /// Rows that are read side by side. Each panel then gets a run of lines, not a lone one.
    const BAND: usize = 8;
    let (whole, rest) = (columns / LINE, columns % LINE);
    let from = from[..reach(rows, pitch, columns)].as_ptr();
    let to = to[..columns.div_ceil(LINE).saturating_mul(LINE).saturating_mul(rows)].as_mut_ptr();
    line.enter(
        #[inline(always)]
        move || {
            for band in blocks(0..rows, BAND) {
                // SAFETY: both slices were cut to the block.
                unsafe {
                    for panel in 0..whole {
                        for row in band.clone() {
                            let from = from.add(row * pitch + panel * LINE);
                            prefetch(from.wrapping_add(pitch.wrapping_mul(BAND)));
                            line.store_f32(
                                to.add((panel * rows + row) * LINE),
                                T::load(line, from),
                            );
                        }
                    }
                    for row in band.filter(|_| rest > 0) {
                        let tail =
                            T::load_partial(line, from.add(row * pitch + whole * LINE), rest);
                        line.store_f32(to.add((whole * rows + row) * LINE), tail);
                    }
                }
            }
        },
    );
}

/// Puts each two rows of `from` side by side, in zero-padded panels.
fn interleave(from: &[u16], strides: Strides, [rows, columns]: [usize; 2], to: &mut [u16]) {
    for (columns, panel) in blocks(0..columns, LINE).zip(to.chunks_exact_mut((rows * LINE).max(1)))
    {
        for (pair, to) in panel.chunks_exact_mut(2 * LINE).enumerate() {
            let [even, odd] = [0, 1].map(|row| &from[strides.at(2 * pair + row, columns.start)..]);
            let to = to.as_chunks_mut::<2>().0;
            if strides.column == 1 && columns.len() == LINE {
                to.iter_mut()
                    .zip(even[..LINE].iter().zip(&odd[..LINE]))
                    .for_each(|(to, (&even, &odd))| *to = [even, odd]);
            } else {
                to[columns.len()..].fill([0; 2]);
                (0..columns.len())
                    .for_each(|j| to[j] = [even[j * strides.column], odd[j * strides.column]]);
            }
        }
    }
}

/// Turns `rows` of widened bf16, each `width` long, into half as many rows of pairs at the start.
/// An odd last row is paired with zeros.
pub(crate) fn pair_rows(cpu: Cpu, rows: &mut [f32], width: usize) {
    let (lines, width) = (rows.as_chunks_mut::<LINE>().0, width / LINE);
    dispatch!(cpu, simd => simd.enter(
        #[inline(always)]
        move || {
            for pair in 0..(lines.len() / width).div_ceil(2) {
                for at in pair * width..(pair + 1) * width {
                    let mut both = lines[at + pair * width];
                    let odd = lines.get(at + (pair + 1) * width).unwrap_or(&[0.0; LINE]);
                    for lane in 0..LINE {
                        let bits = both[lane].to_bits() >> 16 | odd[lane].to_bits();
                        both[lane] = f32::from_bits(bits);
                    }
                    lines[at] = both;
                }
            }
        }
    ));
}
