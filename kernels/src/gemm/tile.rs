//! The batch-reduce microkernel.
//!
//! For each row `i` and column `j` it computes
//! `Σ_segments Σ_k a[i][segment.a + k * a_step] * b[segment.b + k * b_step + place(j)]`, where
//! `place(j) = j / 16 * panel_stride + j % 16`. It reads `b` in whole vectors, and touches the
//! target only at the columns that it is given.

use super::output::Target;
use super::product::Segment;
use super::rows::RowPointers;
use crate::simd::{Backend, Element, Vector, keep_order, prefetch};
use crate::{Cpu, LINE};

/// A row of tiles. Steps and offsets count elements, of which a bf16 pair has two.
pub(super) struct TileRow<'a> {
    pub a: RowPointers<'a, u8>,
    pub a_step: usize,
    pub b: *const u8,
    pub b_step: usize,
    pub panel_stride: usize,
    pub segments: &'a [Segment],
    /// The first column, which starts a panel, and the one after the last.
    pub columns: [usize; 2],
    pub ahead: Ahead,
    pub target: &'a Target<'a>,
    /// The first of the strip's rows that these tiles have.
    pub first_row: usize,
}

/// Memory to prefetch, a little with every step, so that no burst of misses stalls the arithmetic.
#[derive(Clone, Copy)]
pub(super) struct Ahead {
    pub start: *const u8,
    /// The bytes from one tile's share to the next.
    pub per_tile: usize,
    pub per_step: usize,
    /// The tiles that have a share.
    pub tiles: usize,
}

/// Needs memory that is valid for all that the row describes.
pub(super) type TileFn = unsafe fn(Cpu, &TileRow<'_>);

/// `a` is adjacent along the sum and `b` is packed, so every address is a constant displacement.
pub(super) const UNIT_STEPS: u8 = 0;
/// The same, with prefetching.
pub(super) const UNIT_STEPS_FETCHING: u8 = 1;
/// The rows of `a` are adjacent, so one pointer serves them all. `b` is packed, with prefetching.
pub(super) const ADJACENT_ROWS: u8 = 2;
/// Both operands are packed.
pub(super) const LINE_STEPS: u8 = 3;
/// Anything goes, and what is prefetched has the shape of `b`.
pub(super) const ANY_STEPS: u8 = 4;

/// The width of the tile for a lone row. It keeps enough sums in flight, and reads enough panels
/// side by side to fill the memory bus.
pub(super) const LONE_ROW_VECTORS: usize = 8;

/// How a tile multiplies.
pub(super) trait Operands {
    type A;
    type B;
    /// The elements of the sum that one step takes.
    const DEPTH: usize;
    /// Whether `b` is bf16 that becomes f32 in registers.
    const WIDENS: bool = size_of::<Self::B>() * Self::DEPTH < 4;

    unsafe fn broadcast<S: Backend>(simd: S, a: *const Self::A) -> S::V;
    unsafe fn load<S: Backend>(simd: S, b: *const Self::B) -> S::V;
    fn multiply_add<S: Backend>(simd: S, a: S::V, b: S::V, sum: S::V) -> S::V;
}

/// f32 on the left, and f32 or bf16 on the right.
impl<T: Element> Operands for T {
    type A = f32;
    type B = T;
    const DEPTH: usize = 1;

    #[inline(always)]
    unsafe fn broadcast<S: Backend>(simd: S, a: *const f32) -> S::V {
        // SAFETY: the caller grants one element.
        simd.splat(unsafe { *a })
    }

    #[inline(always)]
    unsafe fn load<S: Backend>(simd: S, b: *const T) -> S::V {
        // SAFETY: the caller grants a vector.
        unsafe { <T as Element>::load(simd, b) }
    }

    #[inline(always)]
    fn multiply_add<S: Backend>(_: S, a: S::V, b: S::V, sum: S::V) -> S::V {
        a.mul_add(b, sum)
    }
}

/// bf16 on both sides, two to a lane.
pub(super) struct Pairs;

impl Operands for Pairs {
    type A = u16;
    type B = u16;
    const DEPTH: usize = 2;

    #[inline(always)]
    unsafe fn broadcast<S: Backend>(simd: S, a: *const u16) -> S::V {
        // SAFETY: the caller grants a pair.
        simd.splat(unsafe { a.cast::<f32>().read_unaligned() })
    }

    #[inline(always)]
    unsafe fn load<S: Backend>(simd: S, b: *const u16) -> S::V {
        // SAFETY: the caller grants a pair for each lane.
        unsafe { simd.load_f32(b.cast()) }
    }

    #[inline(always)]
    fn multiply_add<S: Backend>(simd: S, a: S::V, b: S::V, sum: S::V) -> S::V {
        simd.dot_pairs(a, b, sum)
    }
}

/// The kernel for tiles of `rows` by `vectors`. Only tall tiles are compiled for special steps.
pub(super) fn select<S: Backend, O: Operands>(
    _: S,
    steps: u8,
    rows: usize,
    vectors: usize,
) -> TileFn {
    macro_rules! tiles {
        ($($vectors:literal: $($rows:literal)*;)*) => {
            match (vectors, rows) {
                $($(($vectors, $rows) if const { $rows <= S::TILES.gemm_rows[$vectors - 1] } => {
                    tiles!(@ $rows, $vectors)
                })*)*
                (LONE_ROW_VECTORS, 1) => run::<S, O, ANY_STEPS, 1, LONE_ROW_VECTORS>,
                _ => unreachable!("no tile has this size"),
            }
        };
        (@ $rows:literal, $vectors:literal) => {
            match steps {
                // Widening takes the last of 16 registers, and then this variant spills a sum.
                UNIT_STEPS_FETCHING if const {
                    $rows == S::TILES.gemm_rows[$vectors - 1] && (!O::WIDENS || S::LANES == LINE)
                } => {
                    run::<S, O, UNIT_STEPS_FETCHING, $rows, $vectors>
                }
                UNIT_STEPS | UNIT_STEPS_FETCHING if const { $rows >= 4 } => {
                    run::<S, O, UNIT_STEPS, $rows, $vectors>
                }
                ADJACENT_ROWS if const { $rows >= 4 && !O::WIDENS } => {
                    run::<S, O, ADJACENT_ROWS, $rows, $vectors>
                }
                LINE_STEPS if const { $rows >= 4 && size_of::<O::B>() == 4 } => {
                    run::<S, O, LINE_STEPS, $rows, $vectors>
                }
                _ => run::<S, O, ANY_STEPS, $rows, $vectors>,
            }
        };
    }
    tiles! { 1: 1 2 3 4 5 6 8 12; 2: 1 2 3 4 5 6; 3: 1 2 3 4 5 6; 4: 1 2 3 4 5 6; }
}

#[allow(clippy::needless_range_loop)]
unsafe fn run<S: Backend, O: Operands, const STEPS: u8, const ROWS: usize, const VECTORS: usize>(
    cpu: Cpu,
    row: &TileRow<'_>,
) {
    let simd = S::new(cpu);
    simd.enter(
        #[inline(always)]
        move || {
            let a_step = match STEPS {
                UNIT_STEPS | UNIT_STEPS_FETCHING => 1,
                LINE_STEPS => LINE,
                _ => row.a_step,
            } * O::DEPTH;
            let b_step = if STEPS == ANY_STEPS { row.b_step } else { LINE } * O::DEPTH;
            let place = |column: usize| column / LINE * row.panel_stride + column % LINE * O::DEPTH;
            let ([mut column, end], mut tile) = (row.columns, 0);
            let (starts, target) =
                (row.a.get::<ROWS>(row.first_row), row.target.tile::<ROWS>(row.first_row));
            while column < end {
                let panel = row.b.cast::<O::B>().wrapping_add(column / LINE * row.panel_stride);
                let (mut ahead, ahead_step) = match tile < row.ahead.tiles {
                    true => (
                        row.ahead.start.wrapping_add(tile * row.ahead.per_tile).cast::<O::B>(),
                        row.ahead.per_step,
                    ),
                    false => (panel, 0),
                };
                target.prefetch::<S, VECTORS>(column);
                let mut sums = [[simd.zero(); VECTORS]; ROWS];
                for segment in row.segments {
                    let (mut at, mut b, mut left) =
                        (segment.a, panel.wrapping_add(segment.b), segment.len / O::DEPTH);
                    macro_rules! step {
                        () => {{
                            let mut factors = [simd.zero(); VECTORS];
                            // SAFETY: the caller grants both operands over every segment.
                            unsafe {
                                for v in 0..VECTORS {
                                    factors[v] = O::load(simd, b.add(place(v * S::LANES)));
                                }
                                for i in 0..ROWS {
                                    let a = match const { STEPS == ADJACENT_ROWS } {
                                        true => starts[0].cast::<O::A>().add(at + i * O::DEPTH),
                                        false => starts[i].cast::<O::A>().add(at),
                                    };
                                    let a = O::broadcast(simd, a);
                                    for v in 0..VECTORS {
                                        sums[i][v] =
                                            O::multiply_add(simd, a, factors[v], sums[i][v]);
                                    }
                                    keep_order();
                                }
                            }
                            if const { STEPS == ANY_STEPS } {
                                (0..VECTORS * S::LANES)
                                    .step_by(LINE)
                                    .for_each(|j| prefetch(ahead.wrapping_add(place(j))));
                                ahead = ahead.wrapping_byte_add(ahead_step);
                            }
                            (at, b) = (at.wrapping_add(a_step), b.wrapping_add(b_step));
                        }};
                    }
                    while const { STEPS != ANY_STEPS } && left >= 4 {
                        if STEPS == UNIT_STEPS_FETCHING || STEPS == ADJACENT_ROWS {
                            prefetch(ahead);
                            prefetch(ahead.wrapping_byte_add(64));
                            ahead = ahead.wrapping_byte_add(4 * ahead_step);
                        }
                        step!();
                        step!();
                        step!();
                        step!();
                        left -= 4;
                    }
                    for _ in 0..left {
                        step!();
                    }
                }
                // SAFETY: the caller grants the target's rows at these columns.
                unsafe { target.store(simd, sums, column, end - column) };
                (column, tile) = (column + VECTORS * S::LANES, tile + 1);
            }
        },
    );
}
