//! The operations, on borrowed views.
//!
//! Each goes from a problem, through a builder that negotiates types and layouts, to a plan that
//! executes any number of times. Plans are immutable, `Send + Sync`, cheap to clone, and cached.

pub(crate) mod cache;
mod conv;
mod extras;
mod info;
mod layer;
mod matmul;
mod ops;
mod pass;
mod post_ops;
mod reorder;
mod verbose;

pub use cache::set_plan_cache_capacity;
pub(crate) use conv::ConvShape;
pub use conv::{Algorithm, Conv, ConvBuilder, ConvPlan, PreparedConv, set_direct_only};
pub use extras::Extras;
pub use info::{Declined, InnerReorder, PlanInfo};
pub(crate) use matmul::ProductShape;
pub use matmul::{Linear, LinearBuilder, LinearPlan, Matmul, MatmulPlan, blas};
#[cfg(feature = "autograd")]
pub(crate) use ops::add_in_place;
pub use ops::{
    Backward, Binary, BinaryOp, Concat, ConcatPlan, Eltwise, LayerNorm, Norm, OpBuilder, OpPlan,
    Operation, Pool, Reduce, ReduceOp, Softmax, Statistics, UnaryOp,
};
pub use pass::{BackwardData, BackwardWeights, Forward, Pass};
pub(crate) use post_ops::Step;
pub use post_ops::{Activation, PostOps};
pub use reorder::{Reorder, reorder};
