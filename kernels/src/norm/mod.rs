//! Normalization. Activations have one type, and scales, shifts and statistics are f32.

mod channels;
mod layer;

pub use crate::micro::norm::Affine;
pub use crate::micro::norm::layer::LayerNorm;
pub use channels::{BackwardInputs, ChannelNorm, Statistics};

/// The gradients that a backward pass computes. Those that are not wanted are empty.
#[derive(Debug)]
pub struct Gradients<'a> {
    /// Of the source.
    pub src: crate::SliceMut<'a>,
    /// Of the scale.
    pub scale: &'a mut [f32],
    /// Of the shift.
    pub shift: &'a mut [f32],
}
