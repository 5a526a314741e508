//! The operations, on borrowed views.
//!
//! Each goes from a problem, through a builder that negotiates types and layouts, to a plan that
//! executes any number of times. Plans are immutable, `Send + Sync`, cheap to clone, and cached.

mod cache;
mod conv;
mod info;
mod layer;
mod pass;
mod post_ops;
mod reorder;
mod runtime;
mod verbose;

pub use cache::set_plan_cache_capacity;
pub(crate) use conv::ConvShape;
pub use conv::{Conv, ConvBuilder, ConvPlan};
pub use info::{Declined, InnerReorder, PlanInfo};
pub use pass::{BackwardData, BackwardWeights, Forward, Pass};
pub(crate) use post_ops::Step;
pub use post_ops::{Activation, PostOps};
pub use reorder::{Reorder, reorder};
pub use runtime::Extras;
