//! Convolutions whose vectors run across groups: depthwise, and groups of a few channels.
//!
//! The *sliding* kernels keep a row of a small window in registers, and read the input in place.
//! Everything else is bound by arithmetic, and the *packed* kernels first copy a line of
//! channels into a dense, zero-padded f32 patch that stays in the first-level cache. With less
//! than a line of channels, the vectors of the *flat* kernels run along a row of pixels instead. The *rolling*
//! kernels keep a whole 3x3 window in registers.

mod channels;
mod channels_first;
mod correlation;
mod few_channels;
mod flat;
mod flat_plan;
mod packed;
mod packed_gradient;
mod patch;
mod rolling;
mod sliding;
mod sliding_gradient;
mod sliding_plan;
mod walk;

pub(super) use few_channels::FewChannels;
pub(super) use flat::{Flat, FlatGradient};
pub(super) use packed::Packed;
pub(super) use packed_gradient::PackedGradient;
pub(super) use sliding::Sliding;
pub(super) use sliding_gradient::SlidingGradient;
