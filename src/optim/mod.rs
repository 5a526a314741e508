//! Optimizers with PyTorch's rules, and checkpoints. [`nn`](crate::nn) has a training loop.
//!
//! A step is one pass over each parameter and its state, which share its layout.

mod adamw;
mod optimizer;
mod sgd;
mod slots;

#[cfg(feature = "safetensors")]
pub use crate::checkpoint::{Checkpoint, Loaded};
pub use adamw::{AdamW, AdamWBuilder};
pub use optimizer::{Optimizer, StateEntry};
pub use sgd::{Sgd, SgdBuilder};
