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
    /// The sum of their squares.
    Squares,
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
            Fold::Sum(_) | Fold::Squares => 0.0,
            Fold::Max => f32::NEG_INFINITY,
            Fold::Min => f32::INFINITY,
        }
    }

    #[inline(always)]
    pub(crate) fn join_scalars(self, a: f32, b: f32) -> f32 {
        match self {
            Fold::Sum(_) | Fold::Squares => a + b,
            Fold::Max if b > a || b.is_nan() => b,
            Fold::Min if b < a || b.is_nan() => b,
            _ => a,
        }
    }

    /// What folds its own results.
    #[inline(always)]
    pub(crate) fn of_results(self) -> Fold {
        if self == Fold::Squares { Fold::Sum(1.0) } else { self }
    }

    /// The result for one value.
    #[inline(always)]
    fn term<V: Vector>(self, value: V) -> V {
        if self == Fold::Squares { value * value } else { value }
    }

    #[inline(always)]
    fn join<V: Vector>(self, a: V, b: V) -> V {
        match self {
            Fold::Sum(_) | Fold::Squares => a + b,
            Fold::Max => math::max(a, b),
            Fold::Min => math::min(a, b),
        }
    }
}

/// Folds into `totals` the start of each of `rows` rows, which are `pitch` apart in `data`. A sum is
/// not divided.
pub(crate) type FoldRowsFn =
    fn(Fold, data: Slice<'_>, rows: usize, pitch: usize, totals: &mut [f32]);

/// Folds each of the dense matrices of `rows` by `columns` in `data` into a row of `totals`, for as many
/// rows as that has. A sum is not divided.
pub(crate) type FoldMatricesFn =
    fn(Fold, data: Slice<'_>, rows: usize, columns: usize, totals: &mut [f32]);

pub(super) const fn matrices_kernel<S: Backend, T: Stored<S>>() -> FoldMatricesFn {
    entry!(S, fold_matrices::<S, T>, fold, data, rows, columns, totals)
}

pub(super) const fn kernel<S: Backend, T: Stored<S>>() -> FoldRowsFn {
    entry!(S, fold_rows::<S, T>, fold, data, rows, pitch, totals)
}

/// Runs `$body` with `$fold` as a constant. The compiler would leave the choice inside the loops, where
/// it halves the speed of a maximum.
macro_rules! with_constant {
    ($fold:ident => $body:expr) => {
        match $fold {
            Fold::Sum(_) => with_constant!($fold = Fold::Sum(1.0) => $body),
            Fold::Squares => with_constant!($fold = Fold::Squares => $body),
            Fold::Max => with_constant!($fold = Fold::Max => $body),
            Fold::Min => with_constant!($fold = Fold::Min => $body),
        }
    };
    ($fold:ident = $value:expr => $body:expr) => {{
        let $fold = $value;
        $body
    }};
}

/// Folds `rows` vectors of up to `lanes` values, which are `pitch` apart. They must be readable.
#[inline(always)]
unsafe fn fold_vectors<S: Simd, T: Access<S>>(
    simd: S,
    fold: Fold,
    from: *const T,
    rows: usize,
    pitch: usize,
    lanes: usize,
) -> S::V {
    let mut value = simd.splat(fold.identity());
    // SAFETY: the caller's promise.
    unsafe {
        if lanes >= S::LANES {
            for row in 0..rows {
                value = fold.join(value, fold.term(T::load(simd, from.add(row * pitch))));
            }
        } else {
            for row in 0..rows {
                value = fold
                    .join(value, fold.term(T::load_partial(simd, from.add(row * pitch), lanes)));
            }
        }
    }
    value
}

/// The vectors that are folded side by side, so that no result is waited for.
const ABREAST: usize = 4;

/// The same for [`ABREAST`] whole vectors in each row, of which there is at least one.
#[inline(always)]
unsafe fn fold_abreast<S: Simd, T: Access<S>>(
    simd: S,
    fold: Fold,
    from: *const T,
    rows: usize,
    pitch: usize,
) -> [S::V; ABREAST] {
    let mut values = [simd.zero(); ABREAST];
    for i in 0..ABREAST {
        // SAFETY: the caller's promise.
        values[i] = fold.term(unsafe { T::load(simd, from.add(i * S::LANES)) });
    }
    for row in 1..rows {
        for i in 0..ABREAST {
            // SAFETY: the caller's promise.
            let next = unsafe { T::load(simd, from.add(row * pitch + i * S::LANES)) };
            values[i] = fold.join(values[i], fold.term(next));
        }
    }
    values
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
    with_constant!(fold => for band in blocks(0..rows, tuning::REDUCE_BAND_ROWS) {
        let mut from = data.as_ptr().wrapping_add(band.start * pitch);
        let mut groups = totals.chunks_exact_mut(ABREAST * S::LANES);
        for totals in &mut groups {
            // SAFETY: the assertion above covers these columns of every row.
            let values = unsafe { fold_abreast(simd, fold, from, band.len(), pitch) };
            for (totals, value) in totals.chunks_exact_mut(S::LANES).zip(values) {
                f32::write(simd, totals, fold.join(f32::read(simd, totals), value));
            }
            from = from.wrapping_add(totals.len());
        }
        for totals in groups.into_remainder().chunks_mut(S::LANES) {
            // SAFETY: as above.
            let value = unsafe { fold_vectors(simd, fold, from, band.len(), pitch, totals.len()) };
            f32::write(simd, totals, fold.join(f32::read(simd, totals), value));
            from = from.wrapping_add(S::LANES);
        }
    })
}

#[inline(always)]
fn fold_matrices<S: Backend, T: Stored<S>>(
    simd: S,
    fold: Fold,
    data: Slice<'_>,
    rows: usize,
    columns: usize,
    totals: &mut [f32],
) {
    let data = &T::of(data)[..totals.len().saturating_mul(rows)];
    with_constant!(fold => for (matrix, totals) in totals.chunks_exact_mut(columns).enumerate() {
        let start = matrix * rows * columns;
        let (matrix, later) = data[start..].split_at(rows * columns);
        if columns == 1 {
            totals[0] = fold_slice(simd, fold, matrix);
            continue;
        }
        for (vector, totals) in totals.chunks_mut(S::LANES).enumerate() {
            let from = data.as_ptr().wrapping_add(start + vector * S::LANES);
            // Whole loads are faster than masked ones, and their other lanes are not stored.
            let lanes = if later.len() >= S::LANES { S::LANES } else { totals.len() };
            // SAFETY: the matrix has these columns in every row, and `data` any lanes beyond them.
            let value = unsafe { fold_vectors(simd, fold, from, rows, columns, lanes) };
            f32::write(simd, totals, value);
        }
    })
}

/// Folds adjacent values, with the vectors along them.
#[inline(always)]
fn fold_slice<S: Backend, T: Stored<S>>(simd: S, fold: Fold, values: &[T]) -> f32 {
    let identity = simd.splat(fold.identity());
    let group_len = ABREAST * S::LANES;
    let (grouped, rest) = values.split_at(values.len() / group_len * group_len);
    let mut value = identity;
    if !grouped.is_empty() {
        // SAFETY: the slice has that many whole groups.
        let [a, b, c, d] = unsafe {
            fold_abreast(simd, fold, grouped.as_ptr(), grouped.len() / group_len, group_len)
        };
        value = fold.join(value, fold.join(fold.join(a, b), fold.join(c, d)));
    }
    for rest in rest.chunks(S::LANES) {
        value = fold.join(value, fold.term(T::read_or(simd, rest, identity)));
    }
    if let Fold::Sum(_) | Fold::Squares = fold {
        return value.sum();
    }
    // Each step joins the lanes that differ in one bit.
    for bit in 0..S::LANES.ilog2() {
        let partners: [u32; LINE] = std::array::from_fn(|lane| lane as u32 ^ 1 << bit);
        value = fold.join(value, simd.permute(value, &partners));
    }
    let mut lanes = [0.0; LINE];
    f32::write(simd, &mut lanes, value);
    lanes[0]
}
