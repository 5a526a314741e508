//! Sums and extremes of the rows of a matrix.

use super::math;
use crate::cpu::tuning;
use crate::format::{LINE, Slice};
use crate::ranges::{blocks, reach};
use crate::simd::{Access, Backend, Simd, Stored, Vector, entry};

/// How values are combined.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fold {
    /// Their sum, divided by this.
    Sum(f32),
    /// The largest, or NaN if any is.
    Max,
    /// The smallest, or NaN if any is.
    Min,
}

impl Fold {
    /// The result for no values.
    #[inline(always)]
    pub(crate) fn identity(self) -> f32 {
        match self {
            Fold::Sum(_) => 0.0,
            Fold::Max => f32::NEG_INFINITY,
            Fold::Min => f32::INFINITY,
        }
    }

    #[inline(always)]
    pub(crate) fn join_scalars(self, a: f32, b: f32) -> f32 {
        match self {
            Fold::Sum(_) => a + b,
            Fold::Max if b > a || b.is_nan() => b,
            Fold::Min if b < a || b.is_nan() => b,
            _ => a,
        }
    }

    #[inline(always)]
    fn join<V: Vector>(self, a: V, b: V) -> V {
        match self {
            Fold::Sum(_) => a + b,
            Fold::Max => math::max(a, b),
            Fold::Min => math::min(a, b),
        }
    }
}

/// Folds into `totals` the start of each of `rows` rows, which are `pitch` apart in `data`. A sum is
/// not divided.
pub(crate) type FoldRowsFn =
    fn(Fold, data: Slice<'_>, rows: usize, pitch: usize, totals: &mut [f32]);

pub(super) const fn kernel<S: Backend, T: Stored<S>>() -> FoldRowsFn {
    entry!(S, fold_rows::<S, T>, fold, data, rows, pitch, totals)
}

#[inline(always)]
fn fold_rows<S: Backend, T: Stored<S>>(
    simd: S,
    fold: Fold,
    data: Slice<'_>,
    rows: usize,
    pitch: usize,
    totals: &mut [f32],
) {
    let data = T::of(data);
    assert!(rows == 0 || reach(rows, pitch, totals.len()) <= data.len());
    let line = simd.line();
    for band in blocks(0..rows, tuning::REDUCE_BAND_ROWS) {
        for (index, totals) in totals.chunks_mut(LINE).enumerate() {
            let from = data.as_ptr().wrapping_add(index * LINE);
            let mut value = line.splat(fold.identity());
            // SAFETY: the assertion above covers these columns of every row.
            unsafe {
                match fold {
                    Fold::Sum(_) if totals.len() == LINE => {
                        for row in band.clone() {
                            value = value + T::load(line, from.add(row * pitch));
                        }
                    }
                    Fold::Sum(_) => {
                        for row in band.clone() {
                            value =
                                value + T::load_partial(line, from.add(row * pitch), totals.len());
                        }
                    }
                    Fold::Max | Fold::Min => {
                        for row in band.clone() {
                            let next = T::load_up_to(line, from.add(row * pitch), totals.len());
                            value = fold.join(value, next);
                        }
                    }
                }
            }
            f32::write(line, totals, fold.join(f32::read(line, totals), value));
        }
    }
}
