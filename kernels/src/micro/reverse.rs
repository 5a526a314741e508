//! Reverses the order of short rows, by permuting vectors.

use crate::format::LINE;
use crate::simd::{Access, Backend, entry};

/// Fills `to` with adjacent matrices of these dims, each upside down. A row must fit in a vector.
pub(crate) type ReverseFn = fn(dims: [usize; 2], from: &[f32], to: &mut [f32]);

pub(super) const fn kernel<S: Backend>() -> ReverseFn {
    entry!(S, reverse::<S>, dims, from, to)
}

/// What a store spoils past the rows that it is for, later ones put right.
#[inline(always)]
fn reverse<S: Backend>(simd: S, [rows, columns]: [usize; 2], from: &[f32], to: &mut [f32]) {
    // For vectors that start with groups of `len` elements.
    let reversal = |len: usize| -> [u32; LINE] {
        std::array::from_fn(|lane| {
            let (group, at) = (lane / len * len, lane % len);
            ((group + len - columns - at / columns * columns + at % columns) % S::LANES) as u32
        })
    };
    let len = rows * columns;
    if len <= S::LANES {
        let lanes = reversal(len);
        for at in (0..to.len()).step_by(S::LANES / len * len) {
            f32::write(simd, &mut to[at..], simd.permute(f32::read(simd, &from[at..]), &lanes));
        }
        return;
    }
    let step = S::LANES / columns * columns;
    let lanes = reversal(step);
    for start in (0..to.len()).step_by(len) {
        let mut done = 0;
        if step == S::LANES {
            // Whole vectors need no checks of their bounds.
            let vectors = to[start..][..len].chunks_exact_mut(S::LANES);
            for (to, from) in vectors.zip(from[start..][..len].rchunks_exact(S::LANES)) {
                f32::write(simd, to, simd.permute(f32::read(simd, from), &lanes));
            }
            done = len / step * step;
        }
        while done < len {
            // The last step overlaps the one before.
            done = (done + step).min(len);
            let values = f32::read(simd, &from[start + len - done..]);
            f32::write(simd, &mut to[start + done - step..], simd.permute(values, &lanes));
        }
    }
}
