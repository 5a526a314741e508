//! The batch-reduce microkernel.
//!
//! ```text
//! for each MR rows, for each NR columns:       NR = VECTORS * lanes
//!     accumulators[MR][NR] = 0
//!     for each segment, for each k in it:
//!         load NR values of B; broadcast MR values of A; MR * VECTORS multiply-adds
//!     finish the accumulators in their registers, and store them
//! ```

use super::rows::RowPointers;
use super::segment::Segment;
use super::target::{Target, TileTarget};
use crate::cpu::hints::{keep_order, opaque, opaque_offset, prefetch};
use crate::format::LINE;
use crate::micro::multiply::Multiply;
use crate::simd::{Simd, Vector, unrolled};

/// One or more rows of tiles, which is what one call computes. For each row `i` and each column `j`:
///
/// ```text
/// sum = Σ_segments Σ_k a[i][segment.a + k * a_step] * b[segment.b + k * b_step + place(j)]
/// place(j) = j / 16 * panel_stride + j % 16
/// ```
///
/// With a K group, `k` goes by whole groups, whose elements are adjacent in both operands, and
/// `j % 16` counts groups.
///
/// B is read in whole vectors, so it must be valid up to the end of the last tile's last vector. That
/// vector must have at least one column. The target is touched only at the given columns.
pub struct TileRow<'a> {
    /// The rows of A, with their pitch in bytes.
    pub a: RowPointers<'a, u8>,
    /// The elements from one step along K to the next, in A.
    pub a_step: usize,
    /// Column 0 of B.
    pub b: *const u8,
    /// The elements from one step along K to the next, in B.
    pub b_step: usize,
    /// The elements from one panel of B to the next.
    pub panel_stride: usize,
    /// The runs of K to sum over.
    pub segments: &'a [Segment],
    /// The first of the strip's rows that these tiles have.
    pub first_row: usize,
    /// How the row of tiles is repeated.
    pub repeats: Repeats,
    /// The first column. Each tile must start a panel.
    pub first_column: usize,
    /// The column after the last.
    pub end_column: usize,
    /// What to prefetch. Any addresses will do.
    pub prefetch: PrefetchPace,
    /// Where the sums go.
    pub target: &'a Target<'a>,
}

/// The same row of tiles at several places: further down a long strip, or in the next groups of a
/// convolution. Each operand moves on by a distance of its own.
#[derive(Clone, Copy, Default)]
pub struct Repeats {
    /// How often it is computed.
    pub count: usize,
    /// In bytes.
    pub a: usize,
    /// In elements, as are those below.
    pub b: usize,
    /// The distance in C.
    pub c: usize,
    /// The distance in the target's addend.
    pub addend: usize,
    /// The distance in its bias.
    pub bias: usize,
}

/// Memory to prefetch, a little with every step, so that no burst of misses stalls the arithmetic.
#[derive(Clone, Copy)]
pub struct PrefetchPace {
    /// Where the first tile's share starts.
    pub start: *const u8,
    /// The bytes from one tile's share to the next.
    pub per_tile: usize,
    /// The bytes from the shares of one row of tiles to those of the next.
    pub per_row: usize,
    /// The bytes that each step along K moves on.
    pub per_step: usize,
    /// The tiles of a row that have a share.
    pub tiles: usize,
    /// Whether each segment starts the share afresh, as far on as the segment is in A.
    pub follows_segments: bool,
    /// How many elements past its own outputs a tile prefetches, if it prefetches those.
    pub output_lead: usize,
}

/// What a tile assumes of a [`TileRow`]. With steps that are known, it unrolls its loop, and its
/// addresses are constant displacements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addressing {
    /// Nothing. Each step prefetches a line for every panel that it reads, and those lines are as far
    /// apart as the panels, so this tile can fetch the weights that it will need itself.
    Strided,
    /// `a_step` is 1, and `b_step` is 16. It does not prefetch.
    Unit,
    /// The same steps, with prefetching.
    UnitPrefetching,
    /// The rows of A are adjacent, so one pointer serves them all, and `b_step` is 16. It prefetches.
    AdjacentRows,
    /// `b_step` is 16. It does not prefetch.
    PackedB,
}

impl Addressing {
    /// Every mode, in the order of its number.
    pub const ALL: [Addressing; 5] = [
        Addressing::Strided,
        Addressing::Unit,
        Addressing::UnitPrefetching,
        Addressing::AdjacentRows,
        Addressing::PackedB,
    ];
}

/// The steps along K between two looks at the loop's counter, where the steps are known.
const UNROLL: usize = 4;

/// The bytes that an unrolled tile of `rows` can prefetch in a step. They cover what it reads of A, and are at least two
/// lines for [`UNROLL`] steps.
pub(crate) const fn max_prefetch_per_step(rows: usize) -> usize {
    let lines = (UNROLL * rows).div_ceil(LINE);
    (if lines > 2 { lines } else { 2 }) * 64 / UNROLL
}

/// See [`TileRow`]. `MODE` is the number of an [`Addressing`].
#[inline(always)]
pub(super) unsafe fn multiply<
    S: Simd,
    M: Multiply<S>,
    const MODE: usize,
    const MR: usize,
    const VECTORS: usize,
>(
    simd: S,
    row: &TileRow<'_>,
) {
    use Addressing::*;
    let a_step = M::K_GROUP
        * match const { Addressing::ALL[MODE] } {
            Unit | UnitPrefetching => 1,
            Strided | AdjacentRows | PackedB => row.a_step,
        };
    let is_strided = MODE == Strided as usize;
    let b_step = M::K_GROUP * if is_strided { row.b_step } else { LINE };
    let a_rows = row.a.get::<MR>(row.first_row);
    let mut a_start = 0usize;
    let mut target = TileTarget::<MR>::new(row.target, row.first_row);
    let mut prefetch_start = row.prefetch.start;
    let mut first_panel = row.b.cast::<M::B>();
    for _ in 0..row.repeats.count {
        let mut column = row.first_column;
        let mut tile = 0;
        while column < row.end_column {
            let panel = first_panel.wrapping_add(column / LINE * row.panel_stride);
            // A tile with no share prefetches what it is about to read anyway, which spares it a branch.
            let mut ahead = panel;
            let mut ahead_step = 0;
            if tile < row.prefetch.tiles {
                ahead = prefetch_start.wrapping_add(tile * row.prefetch.per_tile).cast();
                ahead_step = row.prefetch.per_step;
            }
            target.prefetch(row.prefetch.output_lead, column / LINE, VECTORS * S::LANES);
            let mut sums = [[simd.zero(); VECTORS]; MR];
            let share = ahead;
            for segment in row.segments {
                if MODE == UnitPrefetching as usize
                    && row.prefetch.follows_segments
                    && ahead_step > 0
                {
                    ahead = share.cast::<M::A>().wrapping_add(segment.a).cast();
                }
                let mut a_offset = opaque_offset(a_start.wrapping_add(segment.a));
                let mut b = panel.wrapping_add(segment.b);
                let mut steps = segment.len / M::K_GROUP;
                if const { MODE != Strided as usize } {
                    // B's pointer is the counter too, as twelve rows leave no register for another.
                    let end = b.wrapping_add(steps / UNROLL * UNROLL * b_step);
                    steps %= UNROLL;
                    while b != end {
                        if MODE == UnitPrefetching as usize || MODE == AdjacentRows as usize {
                            for line in 0..UNROLL * max_prefetch_per_step(MR) / 64 {
                                prefetch(ahead.wrapping_byte_add(64 * line));
                            }
                            ahead = ahead.wrapping_byte_add(UNROLL * ahead_step);
                        }
                        if const { by_lane::<S, M, MODE>() } {
                            // SAFETY: the caller grants both operands over every segment.
                            unsafe {
                                steps_by_lane::<S, M, MR, VECTORS>(
                                    simd,
                                    &mut sums,
                                    &a_rows,
                                    a_offset,
                                    b,
                                    row.panel_stride,
                                )
                            };
                            a_offset = a_offset.wrapping_add(UNROLL);
                            b = b.wrapping_add(UNROLL * LINE);
                        }
                        for _ in 0..const { if by_lane::<S, M, MODE>() { 0 } else { UNROLL } } {
                            // SAFETY: the caller grants both operands over every segment.
                            unsafe {
                                step::<S, M, MODE, MR, VECTORS>(
                                    simd,
                                    &mut sums,
                                    &a_rows,
                                    a_offset,
                                    b,
                                    row.panel_stride,
                                );
                            }
                            a_offset = a_offset.wrapping_add(a_step);
                            b = b.wrapping_add(b_step);
                        }
                        b = opaque(b);
                    }
                }
                while steps > 0 {
                    // SAFETY: as above.
                    unsafe {
                        step::<S, M, MODE, MR, VECTORS>(
                            simd,
                            &mut sums,
                            &a_rows,
                            a_offset,
                            b,
                            row.panel_stride,
                        );
                    }
                    if is_strided {
                        for line in 0..(VECTORS * S::LANES).div_ceil(LINE) {
                            prefetch(ahead.wrapping_add(line * row.panel_stride));
                        }
                        ahead = ahead.wrapping_byte_add(ahead_step);
                    }
                    a_offset = a_offset.wrapping_add(a_step);
                    b = b.wrapping_add(b_step);
                    steps -= 1;
                }
            }
            // Outputs that are large enough to stream come from the tall tiles with unit steps.
            let can_stream = MODE == Unit as usize || MODE == UnitPrefetching as usize;
            // SAFETY: the caller grants the target's rows at these columns.
            unsafe { target.store(simd, sums, column / LINE, row.end_column - column, can_stream) };
            column += VECTORS * S::LANES;
            tile += 1;
        }

        a_start = a_start.wrapping_add(row.repeats.a / size_of::<M::A>());
        first_panel = first_panel.wrapping_add(row.repeats.b);
        target.move_on(&row.repeats);
        prefetch_start = prefetch_start.wrapping_add(row.prefetch.per_row);
    }
}

/// Adds the outer product of one step along K to `sums`.
#[inline(always)]
unsafe fn step<
    S: Simd,
    M: Multiply<S>,
    const MODE: usize,
    const MR: usize,
    const VECTORS: usize,
>(
    simd: S,
    sums: &mut [[S::V; VECTORS]; MR],
    a_rows: &[*mut u8; MR],
    a_offset: usize,
    b: *const M::B,
    panel_stride: usize,
) {
    let mut b_values = [simd.zero(); VECTORS];
    // SAFETY: the caller grants this step of both operands.
    unsafe {
        for v in 0..VECTORS {
            let column = v * S::LANES;
            let offset = column / LINE * panel_stride + column % LINE * M::K_GROUP;
            b_values[v] = M::load(simd, b.add(offset));
        }
        for i in 0..MR {
            let a = if const { MODE == Addressing::AdjacentRows as usize } {
                a_rows[0].cast::<M::A>().add(a_offset + i * M::K_GROUP)
            } else {
                a_rows[i].cast::<M::A>().add(a_offset)
            };
            let a_value = M::broadcast(simd, a);
            for v in 0..VECTORS {
                sums[i][v] = M::multiply_add(simd, a_value, b_values[v], sums[i][v]);
                if const { fills_registers::<S, M>((MR + 1) * VECTORS + 1) } {
                    sums[i][v] = sums[i][v].settled();
                }
            }
            keep_order();
        }
    }
}

/// Whether a tile that holds this many vectors leaves the compiler no room to start the next step early.
const fn fills_registers<S: Simd, M: Multiply<S>>(vectors: usize) -> bool {
    let widens = size_of::<M::B>() < size_of::<M::A>();
    vectors == S::REGISTERS || widens && vectors + 1 == S::REGISTERS
}

const fn by_lane<S: Simd, M: Multiply<S>, const MODE: usize>() -> bool {
    M::BY_LANE && matches!(Addressing::ALL[MODE], Addressing::Unit | Addressing::UnitPrefetching)
}

/// Adds [`UNROLL`] unit steps to `sums`, with one load for each row of A.
#[inline(always)]
unsafe fn steps_by_lane<S: Simd, M: Multiply<S>, const MR: usize, const VECTORS: usize>(
    simd: S,
    sums: &mut [[S::V; VECTORS]; MR],
    a_rows: &[*mut u8; MR],
    a_offset: usize,
    b: *const M::B,
    panel_stride: usize,
) {
    let mut quads = [simd.zero(); MR];
    // SAFETY: the caller grants these steps of both operands.
    unsafe {
        for i in 0..MR {
            quads[i] = simd.load_quad(a_rows[i].cast::<f32>().add(a_offset));
        }
        unrolled!(lane < UNROLL => for v in 0..VECTORS {
            let column = v * S::LANES;
            let b_value = M::load(simd, b.add(lane * LINE + column / LINE * panel_stride + column % LINE));
            for i in 0..MR {
                sums[i][v] = M::multiply_add(simd, simd.splat_lane(quads[i], lane), b_value, sums[i][v]);
            }
            keep_order();
        });
    }
}
