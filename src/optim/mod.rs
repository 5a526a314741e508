//! Optimizers with PyTorch's rules, and schedules. [`nn`](crate::nn) has a training loop.
//!
//! A step is one pass over each parameter and its state, which share its layout.

mod adam;
mod clip;
mod groups;
mod optimizer;
mod schedule;
mod sgd;
mod slots;

#[cfg(feature = "safetensors")]
pub use crate::checkpoint::{Checkpoint, Loaded};
pub use adam::{Adam, AdamBuilder, AdamW, AdamWBuilder};
pub use clip::clip_grad_norm;
pub use groups::ParameterGroup;
pub use optimizer::{Optimizer, StateEntry};
pub use schedule::Schedule;
pub use sgd::{Sgd, SgdBuilder};
