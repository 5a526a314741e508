//! What this processor can do, and the block sizes and thresholds that suit it.

mod features;
pub(crate) mod hints;
mod processor;
pub(crate) mod tuning;

pub use features::Features;
pub use processor::{Microarchitecture, Processor};
