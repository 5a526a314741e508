//! The batch-reduce microkernel for bytes.
//!
//! ```text
//! for each MR rows:
//!     accumulators[MR][NR] = start[NR]
//!     for each segment, for each quad of k in it:
//!         load NR quads of B; broadcast MR quads of A; multiply and add
//!     store the accumulators, or scale them and store the results
//! ```

use super::finish::TileFinish;
use crate::cpu::hints::{keep_order, prefetch, prefetch_far, prefetch_stream};
use crate::format::LINE;
use crate::micro::gemm::Segment;
use crate::simd::{Access, DotIntegers, Simd};

/// The steps along K that a tile takes at once. Every run of K is padded to a multiple, with zero weights.
pub const QUAD: usize = 4;

/// Taller tiles take longer than memory does.
pub const STREAMING_ROWS: usize = 4;

/// Whether tiles with vectors of this many `lanes` take a [`TileFinish`]. With 16 that gains up to 80% on short sums. Narrower
/// tiles have too few bytes of a row to store them together, and would lose 10%.
pub(crate) const fn finishes_in_tiles(lanes: usize) -> bool {
    lanes == LINE
}

/// A column of tiles, which is what one call computes. For each row `i`, and each of the tile's NR columns `j`:
///
/// ```text
/// sums[i][j] = start[j] + Σ_segments Σ_k a[windows[i] + segment.a + k] * b[place(segment.b + k, j)]
/// place(k, j) = (k / K_GROUP * NR + j) * K_GROUP + k % K_GROUP
/// ```
pub struct IntegerTiles<'a> {
    /// The activations, in the kernel's type.
    pub a: *const u8,
    /// Where each row starts in them. Rows past the last whole tile are ignored.
    pub windows: &'a [usize],
    /// Whole steps of the kernel, on both sides.
    pub segments: &'a [Segment],
    /// A panel that is as wide as the tile.
    pub b: *const u8,
    /// What the sums start from.
    pub start: *const i32,
    /// Where they go.
    pub sums: *mut i32,
    /// The distance between their rows.
    pub pitch: usize,
    /// What stores the results instead, if anything does. It has a row for each tile at least.
    /// Only kernels for which `finishes_in_tiles` holds may get one: the others ignore it.
    pub finish: Option<TileFinish<'a>>,
    /// What to prefetch. Any address will do.
    pub ahead: *const u8,
    /// The bytes that each quad moves that on. A tall tile fetches only every other line of a whole panel.
    pub ahead_step: usize,
    /// Whether a tile of up to [`STREAMING_ROWS`] prefetches what follows in B instead.
    pub streams_b: bool,
    /// Where the results will go, to be prefetched too.
    pub results: ResultRows,
}

/// Evenly spaced rows. Any addresses will do.
#[derive(Clone, Copy)]
pub struct ResultRows {
    /// The start of the first.
    pub first: *const u8,
    /// The bytes from one to the next.
    pub pitch: usize,
    /// The bytes of each.
    pub bytes: usize,
}

/// See [`IntegerTiles`].
#[inline(always)]
pub(super) unsafe fn multiply<S: Simd, D: DotIntegers<S>, const MR: usize, const VECTORS: usize>(
    simd: S,
    tiles: &IntegerTiles<'_>,
) where
    u8: Access<S>,
    i8: Access<S>,
{
    let columns = VECTORS * S::LANES;
    let prefetches = const { (VECTORS * S::LANES * QUAD).div_ceil(if MR < 4 { 64 } else { 128 }) };
    let ahead_step = tiles.ahead_step / prefetches;
    let IntegerTiles { mut ahead, streams_b, mut finish, .. } = *tiles;
    let mut to = tiles.sums.cast::<f32>();
    let mut results = tiles.results;
    for windows in tiles.windows.as_chunks::<MR>().0 {
        let mut line = 0;
        while line < results.bytes {
            for i in 0..MR {
                prefetch(results.first.wrapping_add(i * results.pitch + line));
            }
            line += 64;
        }
        results.first = results.first.wrapping_add(MR * results.pitch);
        let mut sums = [[simd.zero(); VECTORS]; MR];
        // SAFETY: the caller grants all that the tiles describe.
        unsafe {
            for v in 0..VECTORS {
                let start = simd.load_f32(tiles.start.add(v * S::LANES).cast());
                for i in 0..MR {
                    sums[i][v] = start;
                }
            }
            let mut rows = [tiles.a.cast::<D::A>(); MR];
            for i in 0..MR {
                rows[i] = rows[i].wrapping_add(windows[i]);
            }
            for segment in tiles.segments {
                let mut b = tiles.b.cast::<D::B>().add(segment.b * columns);
                let mut k = segment.a;
                let end = segment.a + segment.len;
                while k != end {
                    if MR <= STREAMING_ROWS && streams_b {
                        prefetch_stream(b, columns * QUAD);
                    } else {
                        for _ in 0..prefetches {
                            prefetch_far(ahead);
                            ahead = ahead.wrapping_add(ahead_step);
                        }
                    }
                    for _ in 0..QUAD / D::K_GROUP {
                        let mut b_values = [simd.zero(); VECTORS];
                        for v in 0..VECTORS {
                            b_values[v] = D::load(simd, b.add(v * S::LANES * D::K_GROUP));
                        }
                        for i in 0..MR {
                            let a = D::broadcast(simd, rows[i].add(k));
                            D::multiply_add_row(simd, a, b_values, &mut sums[i]);
                            keep_order();
                        }
                        b = b.add(columns * D::K_GROUP);
                        k += D::K_GROUP;
                    }
                }
            }
            if const { finishes_in_tiles(S::LANES) }
                && let Some(finish) = &mut finish
            {
                finish.store(simd, sums);
                finish.skip(MR);
                continue;
            }
            for i in 0..MR {
                for v in 0..VECTORS {
                    simd.store_f32(to.add(v * S::LANES), sums[i][v]);
                }
                to = to.wrapping_add(tiles.pitch);
            }
        }
    }
}
