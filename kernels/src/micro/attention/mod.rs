//! The parts of attention that are not matrix products.

pub(crate) mod panel;
pub(crate) mod row;

use crate::simd::{Access, Simd, Vector};

/// A mask's values as f32, laid out like the scores.
#[derive(Clone, Copy)]
pub(crate) enum Mask<'a> {
    None,
    Added(&'a [f32]),
    /// Zero hides a key.
    Keeps(&'a [f32]),
}

impl Mask<'_> {
    /// Scales and masks the vector of `scores` that is `at` this place.
    #[inline(always)]
    fn apply<S: Simd>(self, simd: S, scores: S::V, scale: S::V, at: usize) -> S::V {
        match self {
            Mask::None => scores * scale,
            Mask::Added(terms) => scores.mul_add(scale, f32::read(simd, &terms[at..])),
            Mask::Keeps(flags) => {
                let hidden = simd.splat(f32::NEG_INFINITY);
                f32::read(simd, &flags[at..]).if_equal(simd.zero(), hidden, scores * scale)
            }
        }
    }
}
