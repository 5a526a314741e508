//! Operators on integers that stand for `scale * (integer - zero_point)`. They have no gradients.

mod conversions;
pub(crate) mod layer;
mod layers;
mod parameters;
mod through_floats;

pub(super) use conversions::*;
pub(super) use layers::*;
pub(super) use through_floats::*;
