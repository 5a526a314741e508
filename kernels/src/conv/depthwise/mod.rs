//! Convolutions whose vectors run across groups: depthwise, and groups of a few channels.
//!
//! Windows of up to three columns are bound by memory, and the *sliding* kernels read them in
//! place. Everything else is bound by arithmetic, and the *packed* kernels first copy a line of
//! channels into a dense, zero-padded f32 patch that stays in the first-level cache.

mod correlate;
mod packed;
mod packed_gradient;
mod patch;
mod sliding;
mod sliding_gradient;
mod sliding_tile;

pub(super) use packed::Packed;
pub(super) use packed_gradient::PackedGradient;
pub(super) use sliding::Sliding;
pub(super) use sliding_gradient::SlidingGradient;

use super::geometry::Phase;
use super::{Offer, Problem};
use crate::LINE;

/// The most rows, over depth and height, that a sliding kernel's window has.
const MOST_ROWS: usize = 9;

/// The undilated phases of the width, if a sliding kernel can run them.
fn sliding_phases(problem: &Problem) -> Offer<Vec<Phase>> {
    let geometry = &problem.geometry;
    if (geometry.inputs, geometry.outputs) != (1, 1) {
        return Err("a group has more than one channel");
    }
    if geometry.groups < LINE {
        return Err("there are fewer than 16 channels");
    }
    let [d, h, w] = geometry.axes.map(|axis| problem.direction.phases(axis));
    let taps = |phases: &[Phase]| phases.iter().map(|phase| phase.taps).max().unwrap_or(0);
    if taps(&w) > 3 || taps(&d) * taps(&h) > MOST_ROWS {
        return Err("the window is over 3 columns wide or has over 9 rows");
    }
    let phases: Vec<Phase> = w.into_iter().flat_map(Phase::undilated).collect();
    if phases.iter().any(|phase| phase.stride() > 2) {
        return Err("the stride is over 2");
    }
    Ok(phases)
}

/// Where line `line` of `channels` starts in a sliding kernel. The last line moves back to end
/// with the channels, which costs some repeated work and spares every kernel a masked variant.
#[inline(always)]
fn line_start(line: usize, channels: usize) -> usize {
    (line * LINE).min(channels - LINE)
}

/// Part `index` of `0..channels` cut into `parts` runs of whole lines. The last takes the odd
/// channels too, so each has a line or more if `parts` does not exceed the whole lines.
fn channel_slab(channels: usize, parts: usize, index: usize) -> std::ops::Range<usize> {
    let lines = crate::parallel::part(channels / LINE, parts, index);
    lines.start * LINE..if index + 1 == parts { channels } else { lines.end * LINE }
}
