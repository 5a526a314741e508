//! Convolutions and matrix products with weights of one byte. A product is a convolution with one tap, whose pixels
//! are its rows.
//!
//! Sums of integers are exact. Zero points are not subtracted from the operands, but from the sums:
//! `Σ (a - za)(w - zw) = Σ a w - za Σ w - zw Σ (a - za)`. The sums of the weights are made while packing, one for each
//! tap, so that taps in the padding can be left out of both terms. That is how padding stands for the zero point.

mod dense;
mod depthwise;
mod output;
mod panels;
mod problem;
mod weights;
mod widening;

pub use problem::{Arithmetic, Call, Layer, Problem};
pub use weights::{PackedWeights, PlainWeights};
