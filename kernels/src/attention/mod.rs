//! Scaled dot-product attention, which never stores the scores.
//!
//! Scores are computed transposed, as `K Qᵀ`, a block at a time. So each query has a lane, the softmax
//! is vertical, and its results are already the panels that the next product needs. Only the queries
//! are transposed. Keys and values are the A of each product, and are just copied densely as f32, which
//! takes care of any strides and type.

mod backward;
mod blocks;
mod few_queries;
mod forward;
mod lookahead;
mod problem;

pub use backward::{BackwardInputs, InputGradients};
pub use problem::{Attention, HeadOrder, HeadStrides, Inputs};
