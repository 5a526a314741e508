//! The microkernels of matrix products.
//!
//! The main one is a *batch-reduce* tile: MR by NR accumulators are summed over a list of
//! [`Segment`]s, each a run of K with its own offsets into both operands, and each row of A has an
//! offset of its own. A matrix has one segment; a convolution has one for each tap.

mod dot;
mod kernel;
pub(crate) mod lanes;
pub(crate) mod pack;
#[cfg(target_arch = "x86_64")]
mod pairs;
mod rows;
mod segment;
mod target;
mod tile;

pub(crate) use dot::dot_kernel;
pub use dot::{DotKernel, DotOperands, DotTile, DotTotals};
pub(crate) use kernel::gemm_kernel;
pub use kernel::{GemmKernel, GemmTile};
#[cfg(target_arch = "x86_64")]
pub(crate) use pairs::Bf16Pairs;
pub(crate) use rows::strips;
pub use rows::{RowPointers, RowTable, STRIP};
pub use segment::Segment;
pub use target::{Addend, Bias, Target, Traffic};
pub(crate) use tile::max_prefetch_per_step;
pub use tile::{Addressing, PrefetchPace, Repeats, TileRow};
