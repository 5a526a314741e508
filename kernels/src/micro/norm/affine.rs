//! The learned part of a normalization.

/// What a normalization has besides its activations. An empty scale is 1, and an empty shift 0.
#[derive(Clone, Copy, Debug)]
pub struct Affine<'a> {
    /// The factor of each channel.
    pub scale: &'a [f32],
    /// What is added to each channel.
    pub shift: &'a [f32],
}
