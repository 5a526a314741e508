//! Matrix products: the microkernels that dense convolution shares, and the routes of a matmul.
//!
//! The core is a *batch-reduce* product. A register tile is summed over a list of segments, each
//! a run of the inner dimension with its own offsets into both operands, and every row of the left
//! operand has an offset of its own. A matrix has one segment; a convolution has one for each tap.

mod dot;
mod matmul;
mod output;
mod pack;
mod product;
mod rows;
mod tile;

pub(crate) use dot::DotProduct;
pub use matmul::{BatchAxis, Matmul, MatmulShape, Strides, Weights};
pub(crate) use output::{Output, Stage, StripRows, Target};
pub(crate) use pack::{copy_rows, pair_rows};
pub(crate) use product::{Fetch, Lhs, Product, Rhs, Segment, Segments};
pub(crate) use rows::{RowTable, STRIP};

use crate::{Cpu, Kind};

/// Whether weights of `kind` whose inner dimension comes in runs of `depth` are best stored with
/// each two neighbours along it side by side, as `vdpbf16ps` takes them.
pub fn prefers_pairs(cpu: Cpu, kind: Kind, depth: usize) -> bool {
    kind == Kind::Bf16 && depth.is_multiple_of(2) && cpu.has_fast_pairs()
}
