//! The primitives that have no weights to negotiate. Each starts from its sources' descriptors.

mod binary;
mod concat;
mod eltwise;
mod norm;
mod plan;
mod pool;
mod reduce;
mod softmax;
mod steps;

#[cfg(feature = "autograd")]
pub(crate) use binary::add_in_place;
pub use binary::{Binary, BinaryOp};
pub use concat::{Concat, ConcatPlan};
pub use eltwise::{Eltwise, UnaryOp};
pub use norm::{LayerNorm, Norm};
pub use plan::{Backward, OpBuilder, OpPlan, Operation, Statistics};
pub use pool::Pool;
pub use reduce::{Reduce, ReduceOp};
pub use softmax::Softmax;
