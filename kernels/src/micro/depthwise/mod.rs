//! The microkernels of depthwise convolutions. But for the flat ones, their vectors run across a line of
//! channels.

mod correlate;
pub(crate) mod flat;
pub(crate) mod gather;
pub(crate) mod rolling;
mod sliding;

pub(crate) use correlate::correlation_tiles;
pub use correlate::{CorrelationRows, CorrelationTarget, CorrelationTile, PatchPrefetch, SumRow};
pub(crate) use sliding::sliding_tiles;
pub use sliding::{LinePrefetch, Places, SlidingRun, SlidingTile, Store, Window, padded_columns};
