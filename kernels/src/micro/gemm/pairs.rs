//! Multiplying bf16 by pairs, and packing operands for that.

use crate::format::bf16::Bf16;
use crate::format::{Element, LINE, Slice, SliceMut, Strides};
use crate::micro::multiply::{Interleave, Multiply};
use crate::ranges::blocks;
use crate::simd::{DotPairs, entry};

/// bf16 on both sides, two to a lane.
pub(crate) struct Bf16Pairs;

impl<S: DotPairs> Multiply<S> for Bf16Pairs {
    type A = Bf16;
    type B = Bf16;
    const K_GROUP: usize = 2;
    const INTERLEAVE: Option<Interleave> =
        Some(Interleave { pack, regroup: entry!(S, regroup::<S>, rows, width) });

    #[inline(always)]
    unsafe fn broadcast(simd: S, a: *const Bf16) -> S::V {
        // SAFETY: the caller grants a pair.
        simd.splat(unsafe { a.cast::<f32>().read_unaligned() })
    }

    #[inline(always)]
    unsafe fn load(simd: S, b: *const Bf16) -> S::V {
        // SAFETY: the caller grants a pair for each lane.
        unsafe { simd.load_f32(b.cast()) }
    }

    #[inline(always)]
    fn multiply_add(simd: S, a: S::V, b: S::V, sum: S::V) -> S::V {
        simd.dot_pairs(a, b, sum)
    }

    #[inline(always)]
    unsafe fn load_ungrouped(simd: S, panel: *const Bf16, at: usize) -> S::V {
        let row = at / LINE;
        // SAFETY: the caller grants the panel, which has both rows of each pair.
        let pairs = unsafe { simd.load_f32(panel.add((row / 2 * LINE + at % LINE) * 2).cast()) };
        simd.half_of_pairs(pairs, row % 2 == 1)
    }
}

/// See [`Interleave::pack`].
fn pack(from: Slice<'_>, strides: Strides, rows: usize, columns: usize, to: SliceMut<'_>) {
    let from = Bf16::of(from);
    let panels = Bf16::of_mut(to).chunks_exact_mut((rows * LINE).max(1));
    for (columns, panel) in blocks(0..columns, LINE).zip(panels) {
        for (pair, to) in panel.chunks_exact_mut(2 * LINE).enumerate() {
            let even = &from[strides.at(2 * pair, columns.start)..];
            let odd = &from[strides.at(2 * pair + 1, columns.start)..];
            let (to, _) = to.as_chunks_mut::<2>();
            if strides.column == 1 && columns.len() == LINE {
                for ((to, &even), &odd) in to.iter_mut().zip(&even[..LINE]).zip(&odd[..LINE]) {
                    *to = [even, odd];
                }
                continue;
            }
            to[columns.len()..].fill([Bf16(0); 2]);
            for j in 0..columns.len() {
                to[j] = [even[j * strides.column], odd[j * strides.column]];
            }
        }
    }
}

/// See [`Interleave::regroup`]. The compiler vectorizes it.
#[inline(always)]
fn regroup<S: DotPairs>(_: S, rows: &mut [f32], width: usize) {
    let (lines, _) = rows.as_chunks_mut::<LINE>();
    let width = width / LINE;
    for pair in 0..(lines.len() / width).div_ceil(2) {
        for column in 0..width {
            let mut both = lines[2 * pair * width + column];
            let odd = lines.get((2 * pair + 1) * width + column).unwrap_or(&[0.0; LINE]);
            for lane in 0..LINE {
                both[lane] = f32::from_bits(both[lane].to_bits() >> 16 | odd[lane].to_bits());
            }
            lines[pair * width + column] = both;
        }
    }
}
