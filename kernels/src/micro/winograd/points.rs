//! The arithmetic of the transforms. The points are 0, some pairs ±p, and infinity, in that order.
//!
//! A pair shares the even and the odd part of a polynomial, which halves the work.

use super::scheme::{MAX_POINTS, Scheme, per_scheme};
use crate::simd::{Simd, Vector};

const MAX_PAIRS: usize = MAX_POINTS / 2 - 1;

/// The coefficients of a polynomial in x², from the constant one on.
type EvenPolynomial = [f32; MAX_PAIRS + 1];

struct Points {
    pairs: usize,
    /// For each pair, the powers of p.
    powers: [[f32; MAX_POINTS]; MAX_PAIRS],
    /// The product of x² - p² over all pairs.
    of_all: EvenPolynomial,
    /// For each pair, that over the others.
    of_others: [EvenPolynomial; MAX_PAIRS],
    /// What the product at 0 must be multiplied by, and those at each pair. Filters carry these factors.
    zero_scale: f32,
    scales: [f32; MAX_PAIRS],
}

/// The product of x² - p² over all `magnitudes` but the one at `skipped`.
const fn product(magnitudes: &[f32], skipped: usize) -> EvenPolynomial {
    let mut coefficients = [0.0; MAX_PAIRS + 1];
    coefficients[0] = 1.0;
    let mut pair = 0;
    while pair < magnitudes.len() {
        let mut degree = coefficients.len();
        while pair != skipped && degree > 0 {
            degree -= 1;
            let lower = if degree > 0 { coefficients[degree - 1] } else { 0.0 };
            coefficients[degree] =
                lower - coefficients[degree] * magnitudes[pair] * magnitudes[pair];
        }
        pair += 1;
    }
    coefficients
}

impl Points {
    const fn new(count: usize) -> Points {
        // Their powers are exact in f32. For six points, these err several times less than the usual ±1
        // and ±2.
        let magnitudes: &[f32] = match count {
            1 => &[],
            6 => &[0.625, 1.5],
            8 => &[0.5, 1.0, 2.0],
            _ => panic!("there are no points for this scheme"),
        };
        let of_all = product(magnitudes, usize::MAX);
        let mut points = Points {
            pairs: magnitudes.len(),
            powers: [[1.0; MAX_POINTS]; MAX_PAIRS],
            of_all,
            of_others: [of_all; MAX_PAIRS],
            zero_scale: 1.0 / of_all[0],
            scales: [0.0; MAX_PAIRS],
        };
        let mut pair = 0;
        while pair < magnitudes.len() {
            let mut power = 1;
            while power < MAX_POINTS {
                points.powers[pair][power] = points.powers[pair][power - 1] * magnitudes[pair];
                power += 1;
            }
            points.of_others[pair] = product(magnitudes, pair);
            let [constant, linear, quadratic, _] = points.of_others[pair];
            let square = points.powers[pair][2];
            points.scales[pair] =
                0.5 / (square * (constant + square * (linear + square * quadratic)));
            pair += 1;
        }
        points
    }
}

impl Scheme {
    /// What a filter's `tap` is multiplied by at `point`.
    pub(crate) fn tap_factor(self, point: usize, tap: usize) -> f32 {
        let points = &per_scheme!(|_M, _R, N| const { &Points::new(N) })[self];
        match point {
            0 => points.zero_scale * f32::from(tap == 0),
            _ if point == self.points() - 1 => f32::from(tap == self.taps - 1),
            _ => {
                let pair = (point - 1) / 2;
                let sign = if point.is_multiple_of(2) && tap % 2 == 1 { -1.0 } else { 1.0 };
                sign * points.scales[pair] * points.powers[pair][tap]
            }
        }
    }
}

/// `x * factor + addend`.
#[inline(always)]
fn scaled<S: Simd>(simd: S, x: S::V, factor: f32, addend: S::V) -> S::V {
    x.mul_add(simd.splat(factor), addend)
}

/// A linear map of `FROM` values to `TO`.
pub(super) trait Transform {
    /// Whether its results leave the points.
    const IS_LAST: bool;

    fn apply<S: Simd, const FROM: usize, const TO: usize>(
        simd: S,
        values: [S::V; FROM],
    ) -> [S::V; TO];
}

/// Takes the inputs of a tile to the points.
pub(super) struct Inputs;

/// Takes the values of a polynomial at the points: a filter if `SCALED`, or else the outputs' gradients.
pub(super) struct Evaluate<const SCALED: bool>;

/// The transpose of [`Evaluate`]: makes a filter's gradients if `SCALED`, or else a tile's outputs.
pub(super) struct Combine<const SCALED: bool>;

/// Every other one of `values` from `first` on, times the coefficients of a monic polynomial of `degree`.
#[inline(always)]
fn monic<S: Simd, const N: usize>(
    simd: S,
    values: &[S::V; N],
    first: usize,
    coefficients: &EvenPolynomial,
    degree: usize,
) -> S::V {
    let mut sum = values[first + 2 * degree];
    for power in 0..degree {
        sum = scaled(simd, values[first + 2 * power], coefficients[power], sum);
    }
    sum
}

impl Transform for Inputs {
    const IS_LAST: bool = false;

    #[inline(always)]
    fn apply<S: Simd, const FROM: usize, const TO: usize>(
        simd: S,
        inputs: [S::V; FROM],
    ) -> [S::V; TO] {
        let points = const { &Points::new(TO) };
        let mut result = [monic(simd, &inputs, 0, &points.of_all, points.pairs); TO];
        for pair in 0..points.pairs {
            let even = monic(simd, &inputs, 2, &points.of_others[pair], points.pairs - 1);
            let odd = monic(simd, &inputs, 1, &points.of_others[pair], points.pairs - 1);
            result[2 * pair + 1] = scaled(simd, odd, points.powers[pair][1], even);
            result[2 * pair + 2] = scaled(simd, odd, -points.powers[pair][1], even);
        }
        if TO > 1 {
            result[TO - 1] = monic(simd, &inputs, 1, &points.of_all, points.pairs);
        }
        result
    }
}

impl<const SCALED: bool> Transform for Evaluate<SCALED> {
    const IS_LAST: bool = false;

    #[inline(always)]
    fn apply<S: Simd, const FROM: usize, const TO: usize>(
        simd: S,
        values: [S::V; FROM],
    ) -> [S::V; TO] {
        let points = const { &Points::new(TO) };
        let mut result = [values[FROM - 1]; TO];
        result[0] = values[0] * simd.splat(if SCALED { points.zero_scale } else { 1.0 });
        for pair in 0..points.pairs {
            let powers = &points.powers[pair];
            let scale = if SCALED { points.scales[pair] } else { 1.0 };
            let mut even = values[0] * simd.splat(scale);
            let mut odd = values[1 % FROM];
            for power in 2..FROM {
                match power % 2 {
                    0 => even = scaled(simd, values[power], scale * powers[power], even),
                    _ => odd = scaled(simd, values[power], powers[power - 1], odd),
                }
            }
            result[2 * pair + 1] = scaled(simd, odd, scale * powers[1], even);
            result[2 * pair + 2] = scaled(simd, odd, -scale * powers[1], even);
        }
        result
    }
}

impl<const SCALED: bool> Transform for Combine<SCALED> {
    const IS_LAST: bool = true;

    #[inline(always)]
    fn apply<S: Simd, const FROM: usize, const TO: usize>(
        simd: S,
        products: [S::V; FROM],
    ) -> [S::V; TO] {
        let points = const { &Points::new(FROM) };
        let mut result = [products[FROM - 1]; TO];
        result[0] = products[0] * simd.splat(if SCALED { points.zero_scale } else { 1.0 });
        for pair in 0..points.pairs {
            let sum = products[2 * pair + 1] + products[2 * pair + 2];
            let gap = products[2 * pair + 1] - products[2 * pair + 2];
            let scale = if SCALED { points.scales[pair] } else { 1.0 };
            for power in 0..TO {
                let part = if power % 2 == 0 { sum } else { gap };
                let factor = scale * points.powers[pair][power];
                // Only the first and the last result have a term from outside the pairs.
                result[power] = match pair == 0 && power > 0 && power < TO - 1 {
                    true => part * simd.splat(factor),
                    false => scaled(simd, part, factor, result[power]),
                };
            }
        }
        result
    }
}
