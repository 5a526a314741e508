//! Convolutions whose vectors run across groups: depthwise, and groups of a few channels.
//!
//! The *sliding* kernels keep a row of a small window in registers, and read the input in place.
//! Everything else is bound by arithmetic, and the *packed* kernels first copy a line of
//! channels into a dense, zero-padded f32 patch that stays in the first-level cache.

mod correlate;
mod packed;
mod packed_gradient;
mod patch;
mod sliding;
mod sliding_gradient;
mod sliding_tile;
mod sweep;

use super::{Offer, Problem};
pub(super) use packed::Packed;
pub(super) use packed_gradient::PackedGradient;
pub(super) use sliding::Sliding;
pub(super) use sliding_gradient::SlidingGradient;

/// Both families keep a table entry for each step of the stride times the dilation.
fn check_steps(problem: &Problem) -> Offer<()> {
    let fits = problem
        .geometry
        .axes
        .iter()
        .all(|axis| axis.stride.saturating_mul(axis.dilation) <= 1 << 14);
    if fits { Ok(()) } else { Err("the stride or the dilation is huge") }
}
