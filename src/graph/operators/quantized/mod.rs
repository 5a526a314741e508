//! Operators on integers that stand for `scale * (integer - zero_point)`. They have no gradients.

mod conversions;
mod layer;
mod layers;
mod parameters;
mod through_floats;

pub(super) use conversions::*;
pub(crate) use layer::slot;
pub(super) use layers::*;
pub(crate) use parameters::is_single;
pub(super) use through_floats::*;
