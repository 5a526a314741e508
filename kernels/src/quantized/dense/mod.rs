//! Dense and grouped layers and products, as implicit GEMMs on the integer tiles.
//!
//! ```text
//! for each box of pixels, and some blocks of columns:                 a task
//!     copy the box's input, unless the tiles can read it as it is
//!     for each block:                                                 it prefetches the next one's weights
//!         for each class of pixels that meet the padding alike:       one list of segments, one sum of zero points
//!             for each strip of pixels: tiles or the matrix unit, and then the finish
//! ```

mod choice;
mod lookahead;
mod matrix;
mod plan;
mod source;
mod task;
mod tiles;

pub(super) use plan::Dense;
