//! Reorders inside a plan, between a layout that the caller fixed and the one that a kernel needs.

mod batch;
mod copy;
mod loops;
mod whole;

pub use batch::BatchStaging;
pub use copy::{BlockPadding, LayoutCopy};
pub use whole::{Access, StagedOutput, Staging};
