//! The one shape check that every product goes through.

use crate::error::{Result, ensure};
use crate::memory::MAX_RANK;

/// The dims of a checked product.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ProductShape {
    dims: [usize; MAX_RANK],
    rank: usize,
}

impl ProductShape {
    /// The product of `[…, M, K]` and `[…, K, N]`, whose batch axes broadcast.
    #[inline]
    pub fn of(a: &[usize], b: &[usize]) -> Result<ProductShape> {
        let rank = a.len().max(b.len());
        ensure!(
            a.len() >= 2 && b.len() >= 2 && rank <= MAX_RANK,
            ShapeMismatch,
            "operands",
            "2 to {MAX_RANK} axes in each",
            "{a:?} and {b:?}"
        );
        let size = |dims: &[usize], from_end: usize| {
            dims.len().checked_sub(from_end).map_or(1, |axis| dims[axis])
        };
        ensure!(
            size(a, 1) == size(b, 2),
            ShapeMismatch,
            "operands",
            "as many columns on the left as rows on the right",
            "{a:?} and {b:?}"
        );
        let mut dims = [0; MAX_RANK];
        dims[rank - 2] = size(a, 2);
        dims[rank - 1] = size(b, 1);
        for from_end in 3..=rank {
            let left = size(a, from_end);
            let right = size(b, from_end);
            ensure!(
                left == right || left == 1 || right == 1,
                ShapeMismatch,
                "operands",
                "batch axes that broadcast",
                "{a:?} and {b:?}"
            );
            dims[rank - from_end] = if left == 1 { right } else { left };
        }
        Ok(ProductShape { dims, rank })
    }

    #[inline]
    pub fn dims(&self) -> &[usize] {
        &self.dims[..self.rank]
    }
}
