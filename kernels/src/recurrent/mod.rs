//! The steps of one direction of a recurrent layer, in f32. The input's part of the gates is the caller's:
//! one matrix product serves all steps.
//!
//! ```text
//! for each step:
//!     for each block of units, for each few sequences:
//!         multiply the previous state by the block's packed weights
//!         finish the gates, while the sums are in the first-level cache
//! ```
//!
//! Threads share out the sequences if there are enough and the weights are small, and else the blocks of each step.

mod backward;
mod forward;
mod steps;

pub use crate::micro::recurrent::Cell;
pub use backward::{BackwardInputs, RecurrentGradients};
pub use forward::{ForwardInputs, ForwardOutputs};
pub use steps::Recurrence;
