//! What the backward passes write.

use crate::SliceMut;

/// The gradients that a backward pass computes. Those that are not wanted are empty.
#[derive(Debug)]
pub struct Gradients<'a> {
    /// Of the source.
    pub src: SliceMut<'a>,
    /// Of the scale.
    pub scale: &'a mut [f32],
    /// Of the shift.
    pub shift: &'a mut [f32],
}
