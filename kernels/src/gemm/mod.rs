//! Matrix products, and the pieces of them that dense convolution shares.
//!
//! A driver packs or finds a block of B, and makes a `Product` of it. It then feeds that strips of up
//! to 12 rows of A, each with a target from the `Output`. The product picks the tiles.

mod dot;
mod matmul;
mod operands;
mod output;
mod pack;
mod product;

pub use crate::format::Strides;
pub(crate) use dot::DotProduct;
pub use matmul::{BatchAxis, Matmul, MatmulShape};
pub(crate) use operands::{AStrip, BPanels, Segments};
pub(crate) use output::{KBlock, Output, StripRows};
pub use pack::BLayout;
pub(crate) use product::{Prefetch, Product};

use crate::{Cpu, DataType};

/// The K group (see [`WeightFormat`](crate::format::WeightFormat)) in which weights of `dtype` are best
/// stored, if their inner dimension comes in runs of `k`.
#[inline]
pub fn k_group(cpu: Cpu, dtype: DataType, k: usize) -> usize {
    let mut groups = cpu.typed(dtype).gemm.iter().map(|kernel| kernel.b.k_group);
    let best = groups.rfind(|&group| k.is_multiple_of(group));
    best.filter(|_| cpu.tuning().groups_k).unwrap_or(1)
}
