//! Linear maps that act on each axis by itself: resampling and padding. The gradient of one is another, so one
//! kernel does both passes, and never scatters.
//!
//! The inner axes make a *block* that stays in the cache, and the next axis is the *cut*.
//!
//! ```text
//! for each few blocks of the output along the cut:                       some in a task
//!     add up the input's blocks that the cut and the outer axes pick
//!     for each inner axis, from the outermost:
//!         map the blocks along it: by spans, or by permuting vectors if those are short
//! ```

mod axis;
mod blocks;

pub use crate::micro::remap::Tap;
pub use axis::AxisMap;
pub use blocks::Remap;
