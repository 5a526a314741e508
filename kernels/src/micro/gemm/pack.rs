//! Copies that bring operands into the shape that a tile reads.

use super::rows::RowTable;
use super::segment::Segment;
use crate::cpu::hints::prefetch;
use crate::cpu::tuning;
use crate::format::{LINE, Scalar, Slice};
use crate::ranges::{blocks, reach};
use crate::simd::{Backend, Simd, Stored, entry};

/// The copies that widen one type to f32.
pub(crate) struct Kernels {
    /// Packs `rows` by `columns` of `from`, whose rows are `pitch` apart, into zero-padded panels.
    pub panels: fn(from: Slice<'_>, pitch: usize, rows: usize, columns: usize, to: &mut [f32]),
    /// Copies the `segments` of each of the `rows`, which are `pitch` apart, end to end. `to` needs a
    /// spare line.
    pub segments: fn(from: Slice<'_>, rows: &RowTable, pitch: usize, &[Segment], to: &mut [f32]),
}

impl Kernels {
    pub const fn new<S: Backend, T: Stored<S>>() -> Kernels {
        Kernels {
            panels: entry!(S, pack_panels::<S, T>, from, pitch, rows, columns, to),
            segments: entry!(S, pack_segments::<S, T>, from, rows, pitch, segments, to),
        }
    }
}

#[inline(always)]
fn pack_panels<S: Backend, T: Stored<S>>(
    simd: S,
    from: Slice<'_>,
    pitch: usize,
    rows: usize,
    columns: usize,
    to: &mut [f32],
) {
    let line = simd.line();
    let whole = columns / LINE;
    let rest = columns % LINE;
    let from = T::of(from)[..reach(rows, pitch, columns)].as_ptr();
    let to = to[..columns.div_ceil(LINE).saturating_mul(LINE).saturating_mul(rows)].as_mut_ptr();
    let ahead = pitch
        .wrapping_mul(tuning::PACK_BAND_ROWS.max(tuning::PACK_PREFETCH_ELEMENTS / pitch.max(1)));
    for band in blocks(0..rows, tuning::PACK_BAND_ROWS) {
        // SAFETY: both slices were cut to the block.
        unsafe {
            for panel in 0..whole {
                for row in band.clone() {
                    let from = from.add(row * pitch + panel * LINE);
                    prefetch(from.wrapping_add(ahead));
                    line.store_f32(to.add((panel * rows + row) * LINE), T::load(line, from));
                }
            }
            if rest > 0 {
                for row in band {
                    let from = from.add(row * pitch + whole * LINE);
                    prefetch(from.wrapping_add(ahead));
                    let tail = T::load_partial(line, from, rest);
                    line.store_f32(to.add((whole * rows + row) * LINE), tail);
                }
            }
        }
    }
}

#[inline(always)]
fn pack_segments<S: Backend, T: Stored<S>>(
    simd: S,
    from: Slice<'_>,
    rows: &RowTable,
    pitch: usize,
    segments: &[Segment],
    to: &mut [f32],
) {
    let line = simd.line();
    let from = T::of(from);
    let mut k = 0usize;
    let mut row_reach = 0;
    for segment in segments {
        k = k.saturating_add(segment.len);
        row_reach = segment.a.saturating_add(segment.len).max(row_reach);
    }
    let mut to = to[..rows.len().saturating_mul(k).saturating_add(LINE)].as_mut_ptr();
    for &row in rows.numbers() {
        let row = &from[row * pitch..];
        assert!(row_reach <= row.len());
        for segment in segments {
            // Whole lines may run past the segment. The next one overwrites the excess.
            let from = row.as_ptr().wrapping_add(segment.a);
            let lines = segment.len.div_ceil(LINE);
            // SAFETY: reads stay in `row`, and `to` has a spare line at its end.
            unsafe {
                if segment.a + lines * LINE <= row.len() {
                    for index in 0..lines {
                        line.store_f32(to.add(index * LINE), T::load(line, from.add(index * LINE)));
                    }
                } else {
                    widen_singly(from, to, segment.len);
                }
                to = to.add(segment.len);
            }
        }
    }
}

/// For the last rows of a tensor, which have no room for whole lines.
#[cold]
#[inline(never)]
unsafe fn widen_singly<T: Scalar>(from: *const T, to: *mut f32, len: usize) {
    for at in 0..len {
        // SAFETY: the caller grants `len` elements on both sides.
        unsafe { *to.add(at) = (*from.add(at)).to_f32() };
    }
}
