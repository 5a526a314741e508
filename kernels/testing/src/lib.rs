//! What anydnn's tests need `unsafe` for: guard pages, and an allocator that counts.

mod counting;
mod fenced;

pub use counting::Counting;
pub use fenced::{Fenced, Side};
