//! Normalization. Activations have one type, and scales, shifts and statistics are f32.

mod channels;
mod layer;
mod passes;

pub use channels::ChannelNorm;
pub use layer::LayerNorm;

/// What a normalization has besides its activations. An empty scale is 1, and an empty shift 0.
#[derive(Clone, Copy, Debug)]
pub struct Affine<'a> {
    /// The factor of each channel.
    pub scale: &'a [f32],
    /// What is added to each channel.
    pub shift: &'a [f32],
}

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
