//! Normalization. Activations have one type, and scales, shifts and statistics are f32.

mod channels;
mod gradients;
mod layer;
mod short_rows;

pub use crate::micro::norm::Affine;
pub use crate::micro::norm::layer::LayerNorm;
pub use channels::{BackwardInputs, ChannelNorm, Statistics};
pub use gradients::Gradients;
