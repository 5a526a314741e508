//! Transpositions of which one side is dense rows of two to four elements, such as the pixels of an
//! RGB image. A square would be mostly empty; here that many whole vectors are permuted into as many.

use super::copy::LoopNest;
use crate::format::LINE;
use crate::simd::{Access, Backend, Vector};

const MAX_SHORT_SIDE: usize = 4;

/// Whether a transposing `nest` has such a side, and a vector of the other.
#[inline(always)]
pub(super) fn suits(&LoopNest { rows, columns, .. }: &LoopNest, lanes: usize) -> bool {
    let is_short =
        |count: usize, pitch: usize| (2..=MAX_SHORT_SIDE).contains(&count) && pitch == count;
    is_short(rows.count, columns.from) && columns.count >= lanes
        || is_short(columns.count, rows.to) && rows.count >= lanes
}

/// # Safety
/// The nest must [suit](suits), and both pointers must be valid for one layer of it.
#[inline(always)]
pub(super) unsafe fn copy<S: Backend, F: Access<S>, T: Access<S>>(
    simd: S,
    nest: LoopNest,
    from: *const F,
    to: *mut T,
) {
    // SAFETY: the same contract.
    unsafe {
        match nest.rows.count.min(nest.columns.count) {
            2 => permute::<S, F, T, 2>(simd, nest, from, to),
            3 => permute::<S, F, T, 3>(simd, nest, from, to),
            _ => permute::<S, F, T, MAX_SHORT_SIDE>(simd, nest, from, to),
        }
    }
}

/// Where each lane of `N` results is among `N` vectors.
struct Sources<const N: usize> {
    vectors: [[f32; LINE]; N],
    lanes: [[u32; LINE]; N],
}

impl<const N: usize> Sources<N> {
    const fn new(lanes: usize, interleaves: bool) -> Self {
        let mut sources = Sources { vectors: [[0.0; LINE]; N], lanes: [[0; LINE]; N] };
        let mut at = 0;
        while at < N * lanes {
            let from =
                if interleaves { at % N * lanes + at / N } else { at % lanes * N + at / lanes };
            sources.vectors[at / lanes][at % lanes] = (from / lanes) as f32;
            sources.lanes[at / lanes][at % lanes] = (from % lanes) as u32;
            at += 1;
        }
        sources
    }
}

/// `N` is the short side.
#[inline(always)]
unsafe fn permute<S: Backend, F: Access<S>, T: Access<S>, const N: usize>(
    simd: S,
    LoopNest { rows, columns, .. }: LoopNest,
    from: *const F,
    to: *mut T,
) {
    /// The distances between the vectors of a step, and between the steps' first elements.
    struct Side {
        vector: usize,
        element: usize,
    }
    let dense = Side { vector: S::LANES, element: N };
    let (count, source, target, sources) = match columns.count == N {
        true => (
            rows.count,
            Side { vector: columns.from, element: 1 },
            dense,
            const { &Sources::<N>::new(S::LANES, true) },
        ),
        false => (
            columns.count,
            dense,
            Side { vector: rows.to, element: 1 },
            const { &Sources::<N>::new(S::LANES, false) },
        ),
    };
    for step in 0..count.div_ceil(S::LANES) {
        // The last step overlaps the one before instead of being partial.
        let first = (step * S::LANES).min(count - S::LANES);
        let mut values = [simd.zero(); N];
        // SAFETY: a vector along the long side, at each of the `N` places along the short one.
        unsafe {
            for i in 0..N {
                values[i] = F::load(simd, from.add(first * source.element + i * source.vector));
            }
            for i in 0..N {
                let owners = f32::read(simd, &sources.vectors[i]);
                let mut result = simd.permute(values[0], &sources.lanes[i]);
                for later in 1..N {
                    let permuted = simd.permute(values[later], &sources.lanes[i]);
                    result = owners.if_less(simd.splat(later as f32), result, permuted);
                }
                T::store(simd, to.add(first * target.element + i * target.vector), result);
            }
        }
    }
}
