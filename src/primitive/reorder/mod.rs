//! Copying between layouts and types.

#[cfg(feature = "buffer")]
mod allocating;
mod plan;
mod quantizing;

pub use plan::{Reorder, reorder};
