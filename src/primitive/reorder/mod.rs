//! Copying between layouts and types.

#[cfg(feature = "buffer")]
mod allocating;
mod plan;

pub use plan::{Reorder, reorder};
