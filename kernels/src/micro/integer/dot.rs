//! The tile for few columns, whose vectors lie along K. To its callers it has one lane, and a group of K that fills a vector.

use super::tile::{IntegerTiles, QUAD};
use crate::cpu::hints::prefetch_far;
use crate::format::LINE;
use crate::simd::{DotIntegers, Simd};

/// See [`IntegerTiles`]. The activations are bytes, and the segments whole groups.
#[inline(always)]
pub(super) unsafe fn multiply<S: Simd, D: DotIntegers<S>, const MR: usize, const NR: usize>(
    simd: S,
    tiles: &IntegerTiles<'_>,
) {
    let group = S::LANES * D::K_GROUP;
    let IntegerTiles { sums: mut to, mut ahead, ahead_step, pitch, .. } = *tiles;
    for windows in tiles.windows.as_chunks::<MR>().0 {
        let mut sums = [[simd.zero(); NR]; MR];
        // SAFETY: the caller grants all that the tiles describe, and no vector is longer than a line.
        unsafe {
            for segment in tiles.segments {
                let mut b = tiles.b.cast::<D::B>().add(segment.b * NR);
                let mut k = segment.a;
                let end = segment.a + segment.len;
                while k != end {
                    prefetch_far(ahead);
                    ahead = ahead.wrapping_add(ahead_step * (group / QUAD));
                    let mut b_values = [simd.zero(); NR];
                    for j in 0..NR {
                        b_values[j] = D::load(simd, b.add(j * group));
                    }
                    for i in 0..MR {
                        let a = D::load_bytes(simd, tiles.a.add(windows[i] + k));
                        for j in 0..NR {
                            sums[i][j] = D::multiply_add_lanes(simd, a, b_values[j], sums[i][j]);
                        }
                    }
                    b = b.add(NR * group);
                    k += group;
                }
            }
            for i in 0..MR {
                for j in 0..NR {
                    let mut lanes = [0i32; LINE];
                    simd.store_f32(lanes.as_mut_ptr().cast(), sums[i][j]);
                    let mut sum = *tiles.start.add(j);
                    for lane in 0..S::LANES {
                        sum = sum.wrapping_add(lanes[lane]);
                    }
                    to.add(j).write(sum);
                }
                to = to.wrapping_add(pitch);
            }
        }
    }
}
