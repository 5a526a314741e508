//! The microkernel for operands that are both adjacent along K. Its vectors run along K, so it suits
//! outputs that are too narrow to fill one.
//!
//! ```text
//! accumulators[MR][NR] = 0                     each is a vector of partial sums
//! for each segment, for each vector of it:
//!     load NR vectors of B and MR of A; MR * NR multiply-adds
//! add up the lanes of each accumulator
//! ```

use super::rows::{RowPointers, STRIP};
use super::segment::Segment;
use crate::cpu::hints::{keep_order, prefetch};
use crate::format::LINE;
use crate::simd::{Access, Simd, Vector, entry};

/// The most columns that a tile can have.
const MAX_NR: usize = 4;

/// The sums of a strip, at the columns of one tile.
pub type DotTotals = [[f32; MAX_NR]; STRIP];

/// For each of MR rows `i` from `first_row` on, and each of NR columns `j`, a tile sets
/// `totals[i][j] = Σ_segments Σ_k a[i][segment.a + k] * b[j * b_pitch + segment.b + k]`.
///
/// The operands have the kernel's types. Nothing else is read.
pub struct DotOperands<'a> {
    /// The rows of A, with their pitch in bytes.
    pub a: RowPointers<'a, u8>,
    /// The first of the strip's rows that the tile has.
    pub first_row: usize,
    /// The tile's first column of B.
    pub b: *const u8,
    /// The elements from one column of B to the next.
    pub b_pitch: usize,
    /// The runs of K to sum over.
    pub segments: &'a [Segment],
    /// Whether to prefetch.
    pub prefetches: bool,
    /// What to prefetch: as many rows as the tile's longer side, at the segments' offsets in A. Any
    /// address will do.
    pub ahead: *const u8,
    /// The bytes between those rows.
    pub ahead_pitch: usize,
}

/// One instance of the microkernel.
#[derive(Clone, Copy)]
pub struct DotTile {
    /// Its rows.
    pub mr: usize,
    /// Its columns.
    pub nr: usize,
    /// Needs memory that is valid for all that the operands describe.
    pub run: unsafe fn(&DotOperands<'_>, &mut DotTotals),
}

impl DotTile {
    pub(crate) const fn new<
        S: Simd,
        A: Access<S>,
        T: Access<S>,
        const MR: usize,
        const NR: usize,
    >() -> DotTile {
        DotTile {
            mr: MR,
            nr: NR,
            run: entry!(unsafe S, multiply::<S, A, T, MR, NR>, operands, totals),
        }
    }
}

/// The dot-product tiles of one pair of types.
pub struct DotKernel {
    /// Every tile, by rising width and then height.
    pub tiles: &'static [DotTile],
    /// The columns of the widest tile.
    pub(crate) max_nr: usize,
    /// For each width and number of rows, the tallest tile that has no more.
    choices: [[u8; STRIP + 1]; MAX_NR + 1],
}

impl DotKernel {
    /// Compiling fails unless each width up to the widest has a tile of one row.
    pub(crate) const fn new(tiles: &'static [DotTile]) -> DotKernel {
        let mut kernel = DotKernel { tiles, max_nr: 0, choices: [[0; STRIP + 1]; MAX_NR + 1] };
        let mut index = 0;
        while index < tiles.len() {
            let DotTile { mr, nr, .. } = tiles[index];
            assert!(nr == kernel.max_nr || nr == kernel.max_nr + 1 && mr == 1);
            kernel.max_nr = nr;
            let mut rows = mr;
            while rows <= STRIP {
                kernel.choices[nr][rows] = index as u8;
                rows += 1;
            }
            index += 1;
        }
        kernel
    }

    /// The tallest tile of `columns` columns and at most `rows` rows. Neither may be 0.
    #[inline]
    pub(crate) fn tile(&self, rows: usize, columns: usize) -> &'static DotTile {
        &self.tiles[usize::from(self.choices[columns][rows])]
    }
}

/// A [`DotKernel`] for an instruction set and the types of A and B, with tiles listed as `[MR MR ...] x NR`.
macro_rules! dot_kernel {
    ($isa:ty, $a:ty, $b:ty; $([$($mr:literal)+] x $nr:literal),+) => {{
        use $crate::micro::gemm::{DotKernel, DotTile};
        DotKernel::new(const { &[$($(DotTile::new::<$isa, $a, $b, $mr, $nr>(),)+)+] })
    }};
}
pub(crate) use dot_kernel;

#[inline(always)]
unsafe fn multiply<S: Simd, A: Access<S>, T: Access<S>, const MR: usize, const NR: usize>(
    simd: S,
    operands: &DotOperands<'_>,
    totals: &mut DotTotals,
) {
    let a = operands.a.get::<MR>(operands.first_row);
    let mut b = [operands.b.cast::<T>(); NR];
    for j in 0..NR {
        b[j] = b[j].wrapping_add(j * operands.b_pitch);
    }
    let mut sums = [[simd.zero(); NR]; MR];
    let per_line = LINE / S::LANES;
    for &segment in operands.segments {
        let whole = segment.len / S::LANES;
        let rest = segment.len % S::LANES;
        // SAFETY: the whole vectors and the rest add up to the segment, which the caller grants.
        unsafe {
            for line in 0..whole / per_line {
                let k = line * per_line * S::LANES;
                if operands.prefetches {
                    let ahead = operands.ahead.cast::<T>().wrapping_add(segment.a + k);
                    for row in 0..MR.max(NR) {
                        prefetch(ahead.wrapping_byte_add(row.wrapping_mul(operands.ahead_pitch)));
                    }
                }
                for index in 0..per_line {
                    step::<S, A, T, MR, NR>(
                        simd,
                        &mut sums,
                        &a,
                        &b,
                        segment,
                        k + index * S::LANES,
                        S::LANES,
                    );
                }
            }
            for index in whole / per_line * per_line..whole {
                step::<S, A, T, MR, NR>(
                    simd,
                    &mut sums,
                    &a,
                    &b,
                    segment,
                    index * S::LANES,
                    S::LANES,
                );
            }
            if rest > 0 {
                step::<S, A, T, MR, NR>(simd, &mut sums, &a, &b, segment, whole * S::LANES, rest);
            }
        }
    }
    let totals = &mut totals[operands.first_row..][..MR];
    for i in 0..MR {
        for j in 0..NR {
            totals[i][j] = sums[i][j].sum();
        }
    }
}

/// Multiplies `lanes` elements of `segment`, from `k` on.
#[inline(always)]
unsafe fn step<S: Simd, A: Access<S>, T: Access<S>, const MR: usize, const NR: usize>(
    simd: S,
    sums: &mut [[S::V; NR]; MR],
    a: &[*mut u8; MR],
    b: &[*const T; NR],
    segment: Segment,
    k: usize,
    lanes: usize,
) {
    let mut b_values = [simd.zero(); NR];
    // SAFETY: the caller grants these elements of both operands.
    unsafe {
        for j in 0..NR {
            b_values[j] = T::load_up_to(simd, b[j].add(segment.b + k), lanes);
        }
        for i in 0..MR {
            let a_value = A::load_up_to(simd, a[i].cast::<A>().add(segment.a + k), lanes);
            for j in 0..NR {
                sums[i][j] = a_value.mul_add(b_values[j], sums[i][j]);
                if const { (MR + 1) * NR + 1 == S::REGISTERS } {
                    sums[i][j] = sums[i][j].settled();
                }
            }
            keep_order();
        }
    }
}
