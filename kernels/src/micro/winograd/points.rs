//! The transforms along one axis, for the points 0, ±A, ±B and infinity.

use crate::simd::{Simd, Vector};

/// The side of a tile of outputs.
pub(crate) const OUTPUT_SIDE: usize = 4;
/// The side of the square of inputs that a tile reads, and of its square of points.
pub(crate) const INPUT_SIDE: usize = 6;
/// The points of a tile.
pub(crate) const POINTS: usize = INPUT_SIDE * INPUT_SIDE;
/// The taps of a filter.
pub(crate) const TAPS: usize = 9;

// These err several times less than the usual ±1 and ±2, and their powers are exact in f32.
const A: f32 = 0.625;
const B: f32 = 1.5;
const A2: f32 = A * A;
const B2: f32 = B * B;

/// What the products at 0, ±A and ±B must be multiplied by. Filters carry these factors.
const SCALES: [f32; 3] = [1.0 / (A2 * B2), 0.5 / (A2 * (A2 - B2)), 0.5 / (B2 * (B2 - A2))];

/// Row `i` holds the factor of each tap of a filter at point `i`.
pub(super) const FILTER: [[f32; 3]; 6] = {
    let [zero, a, b] = SCALES;
    [
        [zero, 0.0, 0.0],
        [a, a * A, a * A2],
        [a, -a * A, a * A2],
        [b, b * B, b * B2],
        [b, -b * B, b * B2],
        [0.0, 0.0, 1.0],
    ]
};

/// `x * factor + addend`.
#[inline(always)]
fn scaled<S: Simd>(simd: S, x: S::V, factor: f32, addend: S::V) -> S::V {
    x.mul_add(simd.splat(factor), addend)
}

/// Six inputs at the points.
#[inline(always)]
pub(super) fn inputs<S: Simd>(simd: S, d: [S::V; 6]) -> [S::V; 6] {
    let (even_a, odd_a) = (scaled(simd, d[2], -B2, d[4]), scaled(simd, d[1], -B2, d[3]));
    let (even_b, odd_b) = (scaled(simd, d[2], -A2, d[4]), scaled(simd, d[1], -A2, d[3]));
    [
        scaled(simd, d[0], A2 * B2, scaled(simd, d[2], -A2 - B2, d[4])),
        scaled(simd, odd_a, A, even_a),
        scaled(simd, odd_a, -A, even_a),
        scaled(simd, odd_b, B, even_b),
        scaled(simd, odd_b, -B, even_b),
        scaled(simd, d[1], A2 * B2, scaled(simd, d[3], -A2 - B2, d[5])),
    ]
}

/// Three taps at the points.
#[inline(always)]
pub(super) fn taps<S: Simd>(simd: S, g: [S::V; 3]) -> [S::V; 6] {
    let [[zero, ..], a, _, b, ..] = FILTER;
    let even_a = scaled(simd, g[2], a[2], g[0] * simd.splat(a[0]));
    let even_b = scaled(simd, g[2], b[2], g[0] * simd.splat(b[0]));
    [
        g[0] * simd.splat(zero),
        scaled(simd, g[1], a[1], even_a),
        scaled(simd, g[1], -a[1], even_a),
        scaled(simd, g[1], b[1], even_b),
        scaled(simd, g[1], -b[1], even_b),
        g[2],
    ]
}

/// Four outputs from the products at the points.
#[inline(always)]
pub(super) fn outputs<S: Simd>(simd: S, m: [S::V; 6]) -> [S::V; 4] {
    let (sum_a, gap_a, sum_b, gap_b) = (m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]);
    [
        m[0] + sum_a + sum_b,
        scaled(simd, gap_a, A, gap_b * simd.splat(B)),
        scaled(simd, sum_a, A2, sum_b * simd.splat(B2)),
        scaled(simd, gap_a, A2 * A, scaled(simd, gap_b, B2 * B, m[5])),
    ]
}

/// The transpose of [`outputs`]: the gradients of four outputs at the points.
#[inline(always)]
pub(super) fn output_gradients<S: Simd>(simd: S, y: [S::V; 4]) -> [S::V; 6] {
    let (even_a, odd_a) = (scaled(simd, y[2], A2, y[0]), scaled(simd, y[3], A2, y[1]));
    let (even_b, odd_b) = (scaled(simd, y[2], B2, y[0]), scaled(simd, y[3], B2, y[1]));
    [
        y[0],
        scaled(simd, odd_a, A, even_a),
        scaled(simd, odd_a, -A, even_a),
        scaled(simd, odd_b, B, even_b),
        scaled(simd, odd_b, -B, even_b),
        y[3],
    ]
}

/// The transpose of [`taps`]: the gradients of three taps from the products at the points.
#[inline(always)]
pub(super) fn tap_gradients<S: Simd>(simd: S, m: [S::V; 6]) -> [S::V; 3] {
    let [[zero, ..], a, _, b, ..] = FILTER;
    let (sum_a, gap_a, sum_b, gap_b) = (m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]);
    [
        scaled(simd, sum_a, a[0], scaled(simd, sum_b, b[0], m[0] * simd.splat(zero))),
        scaled(simd, gap_a, a[1], gap_b * simd.splat(b[1])),
        scaled(simd, sum_a, a[2], scaled(simd, sum_b, b[2], m[5])),
    ]
}

/// Applies `$transform`, from `$from` values to `$to`, along both axes of a square whose element
/// `($i, $j)` is `$load`, and runs `$store` with each `$value` of the result.
macro_rules! along_both_axes {
    ($simd:expr, $transform:path, $from:expr => $to:expr, |$i:ident, $j:ident| $load:expr, |$value:ident| $store:expr) => {{
        let mut rows = [[$simd.zero(); $to]; $from];
        for $i in 0..$from {
            let mut row = [$simd.zero(); $from];
            for $j in 0..$from {
                row[$j] = $load;
            }
            rows[$i] = $transform($simd, row);
        }
        for $j in 0..$to {
            let mut column = [$simd.zero(); $from];
            for index in 0..$from {
                column[index] = rows[index][$j];
            }
            let column = $transform($simd, column);
            for $i in 0..$to {
                let $value = column[$i];
                $store;
            }
        }
    }};
}
pub(super) use along_both_axes;
