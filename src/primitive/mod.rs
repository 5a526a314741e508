//! The operations, on borrowed views.
//!
//! Each goes from a problem, through a builder that negotiates types and layouts, to a plan that
//! executes any number of times. Plans are immutable, `Send + Sync`, cheap to clone, and cached.

// What a primitive is written with. `plan` explains the scheme.
mod activation;
pub(crate) mod bits;
mod common;
#[cfg(feature = "autograd")]
pub(crate) mod direct;
pub(crate) mod plan;
mod post_ops;

// A module for each primitive.
mod attention;
mod binary;
mod concat;
mod conv;
mod eltwise;
mod layer_norm;
mod linear;
mod matmul;
mod norm;
mod pool;
mod quantized;
mod recurrent;
mod reduce;
pub(crate) mod remap;
mod reorder;
mod softmax;

pub use activation::Activation;
pub use attention::{Attention, Causal};
pub use binary::{Binary, BinaryOp};
pub(crate) use bits::ByBits;
pub use common::operation::{OpBuilder, OpPlan, Operation};
pub use concat::{Concat, ConcatPlan};
pub(crate) use conv::ConvShape;
pub use conv::{Algorithm, Conv, ConvBuilder, ConvPlan, PreparedConv, set_direct_only};
#[cfg(feature = "autograd")]
pub(crate) use direct::add_in_place;
pub use eltwise::{Eltwise, UnaryOp};
pub use layer_norm::LayerNorm;
pub use linear::{Linear, LinearBuilder, LinearPlan};
pub(crate) use matmul::ProductShape;
pub use matmul::{Matmul, MatmulPlan, blas};
pub use norm::Norm;
pub use plan::cache::set_plan_cache_capacity;
pub use plan::{
    Backward, BackwardData, BackwardWeights, Declined, Extras, Forward, InnerReorder, Pass,
    PlanInfo, Statistics,
};
pub use pool::Pool;
pub use post_ops::PostOps;
pub(crate) use post_ops::Step;
pub use quantized::{Accumulation, Quantization, QuantizedPlan, QuantizedWeights};
pub use recurrent::{Recurrent, RecurrentCell};
pub use reduce::{Reduce, ReduceOp};
pub use remap::{Interpolation, Pad, PadMode, Resample};
pub use reorder::{Reorder, reorder};
pub use softmax::Softmax;
