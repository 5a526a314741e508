//! The one way in which primitives are planned and executed.
//!
//! A primitive is a problem type that implements [`Primitive`]. Its `negotiate` checks the shapes,
//! chooses layouts, declares each argument to a [`Planner`], and ends with the kernel call. The rest
//! happens here:
//!
//! 1. [`plan`] finds the instruction set, and looks the problem and its [`Request`] up in the cache.
//!    Only on a miss does it call `negotiate`.
//! 2. [`Plan::execute`] checks a call's views against the declared arguments, gets threads and
//!    scratch, logs, and runs the [`Kernel`].
//! 3. An argument that is *given* in another layout than the kernel's *native* one is *staged*: it is
//!    reordered into scratch before the kernel, or out of it afterwards.

mod argument;
pub mod cache;
mod execute;
mod extras;
mod info;
mod pass;
mod planner;
mod problem;
mod request;
mod staging;

pub use argument::{Argument, Arguments};
pub use execute::{CheckedCall, ExtraOperands, Kernel, Plan, launch};
pub use extras::Extras;
pub use info::{Declined, InnerReorder, PlanInfo};
pub use pass::{Backward, BackwardData, BackwardWeights, Forward, Pass, PassKind, Statistics};
pub use planner::Planner;
pub use problem::{Primitive, plan};
pub use request::Request;
pub use staging::{Access, BatchStaging, BlockPadding, LayoutCopy, Staging};
