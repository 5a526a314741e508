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
pub(crate) use dot::{DotProduct, max_dot_columns};
pub use matmul::{BatchAxis, Matmul, MatmulShape};
pub(crate) use operands::{AStrip, BPanels, Segments};
pub(crate) use output::{KBlock, Output, StripRows};
pub(crate) use pack::pack_panels;
pub use pack::{BLayout, k_group};
pub(crate) use product::{CStrip, Groups, Prefetch, Product};
