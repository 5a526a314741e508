//! The microkernel for batches of tiny products: each product has a lane.

use crate::cpu::tuning::TINY_BATCH;
use crate::simd::{Access, Simd, Vector, entry};

/// One element of each of [`TINY_BATCH`] matrices.
pub(crate) type BatchLanes = [f32; TINY_BATCH];

/// Sets `c = a b`. All three are row-major, A has `k` columns, and B has `n`. Neither may be 0.
pub(crate) type MultiplyLanesFn =
    fn(a: &[BatchLanes], b: &[BatchLanes], c: &mut [BatchLanes], n: usize, k: usize);

pub(crate) const fn kernel<S: Simd>() -> MultiplyLanesFn {
    entry!(S, multiply::<S>, a, b, c, n, k)
}

#[inline(always)]
fn multiply<S: Simd>(
    simd: S,
    a: &[BatchLanes],
    b: &[BatchLanes],
    c: &mut [BatchLanes],
    n: usize,
    k: usize,
) {
    /// Enough accumulators for vectors of 8 lanes.
    const VECTORS: usize = TINY_BATCH / 8;
    const { assert!(VECTORS * S::LANES >= TINY_BATCH) };
    for (a, c) in a.chunks_exact(k).zip(c.chunks_exact_mut(n)) {
        for (j, c) in c.iter_mut().enumerate() {
            let mut sums = [simd.zero(); VECTORS];
            for (p, a) in a.iter().enumerate() {
                let b = &b[p * n + j];
                for v in 0..TINY_BATCH / S::LANES {
                    let at = v * S::LANES;
                    sums[v] = f32::read(simd, &a[at..]).mul_add(f32::read(simd, &b[at..]), sums[v]);
                }
            }
            for v in 0..TINY_BATCH / S::LANES {
                f32::write(simd, &mut c[v * S::LANES..], sums[v]);
            }
        }
    }
}
