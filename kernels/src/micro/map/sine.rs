//! Sines and cosines of any argument.

use crate::micro::math::{self, MAX_ANGLE};
use crate::ranges::blocks;
use crate::simd::{Simd, Vector};

/// The values that are searched together for a huge one.
const RUN: usize = 256;

/// The sine or the cosine of `x`. With a `factor`, it is multiplied by that and by `y`.
///
/// # Safety
/// As for [`MapFn`](super::MapFn).
#[inline(always)]
pub(super) unsafe fn apply<S: Simd, const IS_COSINE: bool>(
    simd: S,
    factor: Option<f32>,
    x: *const f32,
    y: *const f32,
    to: *mut f32,
    len: usize,
) {
    simd.enter(
        #[inline(always)]
        move || {
            let limit = simd.splat(MAX_ANGLE);
            for run in blocks(0..len, RUN) {
                // SAFETY: `len` is whole vectors, and the caller grants them.
                unsafe {
                    let mut largest = limit;
                    for vector in blocks(run.clone(), S::LANES) {
                        largest =
                            largest.at_least(math::abs(simd, simd.load_f32(x.add(vector.start))));
                    }
                    if (largest - limit).sum() > 0.0 {
                        // These need more digits of π than the vector code has.
                        for at in run {
                            let value =
                                if IS_COSINE { (*x.add(at)).cos() } else { (*x.add(at)).sin() };
                            *to.add(at) =
                                factor.map_or(value, |factor| value * factor * *y.add(at));
                        }
                        continue;
                    }
                    for vector in blocks(run, S::LANES) {
                        let at = vector.start;
                        let mut value = math::sine::<S, IS_COSINE>(simd, simd.load_f32(x.add(at)));
                        if let Some(factor) = factor {
                            value = value * simd.splat(factor) * simd.load_f32(y.add(at));
                        }
                        simd.store_f32(to.add(at), value);
                    }
                }
            }
        },
    )
}
