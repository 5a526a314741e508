//! The microkernel for operands that are both adjacent along the sum. Its vectors run along the
//! sum, so it suits outputs that are too narrow to fill one.

use super::output::Target;
use super::product::{Lhs, Segments};
use super::rows::RowPointers;
use crate::data::typed;
use crate::parallel::blocks;
use crate::simd::{Backend, Element, Vector, dispatch, keep_order, tabulate};
use crate::{Cpu, Slice, reach};

/// Columns of weights that are ready to multiply strips. Both operands have one type.
pub(crate) struct DotProduct<'a> {
    cpu: Cpu,
    weights: Slice<'a>,
    /// The distance between the columns' weights.
    pitch: usize,
    columns: usize,
    segments: Segments<'a>,
}

impl<'a> DotProduct<'a> {
    pub fn new(
        cpu: Cpu,
        weights: Slice<'a>,
        pitch: usize,
        columns: usize,
        segments: &'a [super::Segment],
    ) -> Self {
        let segments = Segments::new(segments, 1, 1);
        assert!(segments.list.is_empty() || reach(columns, pitch, segments.b_last) < weights.len());
        DotProduct { cpu, weights, pitch, columns, segments }
    }

    /// # Safety
    /// `target` must be valid, and the caller's, for `lhs`'s rows and the columns.
    pub unsafe fn multiply(&self, lhs: Lhs<'_>, target: &Target<'_>) {
        assert!(lhs.data.kind() == self.weights.kind());
        let a = lhs.checked(&self.segments);
        // SAFETY: both operands have been checked, and the caller grants the target.
        dispatch!(self.cpu, simd => typed!(self.weights, b => unsafe {
            self.tiles(simd, a, b, target)
        }))
    }

    unsafe fn tiles<S: Backend, T: Element>(
        &self,
        simd: S,
        a: RowPointers<'_, u8>,
        b: &[T],
        target: &Target<'_>,
    ) {
        let (tallest, widest) = S::TILES.dot_tile;
        for columns in blocks(0..self.columns, widest) {
            let mut first_row = 0;
            while first_row < a.table.len() {
                let height = [tallest, 2, 1]
                    .into_iter()
                    .find(|height| first_row + height <= a.table.len())
                    .unwrap_or(1);
                macro_rules! tiles {
                    ($($rows:literal: $($columns:literal)*;)*) => {
                        match (height, columns.len()) {
                            $($(($rows, $columns) if const { has_tile::<S>($rows, $columns) } => {
                                Self::tile::<S, T, $rows, $columns>
                            })*)*
                            _ => unreachable!("no tile has this size"),
                        }
                    };
                }
                let tile = tiles! { 1: 1 2 3 4; 2: 1 2 3 4; 4: 1 2 3 4; 6: 1 2 3 4; };
                // SAFETY: the caller's promise.
                unsafe { tile(self, simd, a, b.as_ptr(), [first_row, columns.start], target) };
                first_row += height;
            }
        }
    }

    #[allow(clippy::needless_range_loop)]
    unsafe fn tile<S: Backend, T: Element, const ROWS: usize, const COLUMNS: usize>(
        &self,
        simd: S,
        a: RowPointers<'_, u8>,
        b: *const T,
        [first_row, first_column]: [usize; 2],
        target: &Target<'_>,
    ) {
        let a = a.get::<ROWS>(first_row).map(<*mut u8>::cast::<T>);
        let b: [*const T; COLUMNS] = tabulate(|j| b.wrapping_add((first_column + j) * self.pitch));
        simd.enter(
            #[inline(always)]
            move || {
                let mut sums = [[simd.zero(); COLUMNS]; ROWS];
                // SAFETY: the caller grants both operands over every segment, and the target.
                unsafe {
                    for &segment in self.segments.list {
                        macro_rules! step {
                            ($at:expr, $load:ident $(, $lanes:expr)?) => {{
                                let mut factors = [simd.zero(); COLUMNS];
                                for j in 0..COLUMNS {
                                    factors[j] = T::$load(simd, b[j].add(segment.b + $at) $(, $lanes)?);
                                }
                                for i in 0..ROWS {
                                    let value = T::$load(simd, a[i].add(segment.a + $at) $(, $lanes)?);
                                    for j in 0..COLUMNS {
                                        sums[i][j] = value.mul_add(factors[j], sums[i][j]);
                                    }
                                    keep_order();
                                }
                            }};
                        }
                        let (whole, rest) = (segment.len / S::LANES, segment.len % S::LANES);
                        for index in 0..whole {
                            step!(index * S::LANES, load);
                        }
                        if rest > 0 {
                            step!(whole * S::LANES, load_partial, rest);
                        }
                    }
                    let mut totals = [[0.0; COLUMNS]; ROWS];
                    for i in 0..ROWS {
                        for j in 0..COLUMNS {
                            totals[i][j] = sums[i][j].sum();
                        }
                    }
                    target.tile(first_row).store_singly(totals, first_column);
                }
            },
        );
    }
}

const fn has_tile<S: Backend>(rows: usize, columns: usize) -> bool {
    let (tallest, widest) = S::TILES.dot_tile;
    (rows <= 2 || rows == tallest) && columns <= widest
}
