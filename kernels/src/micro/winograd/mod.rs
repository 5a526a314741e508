//! The transforms of Winograd's F(4x4, 3x3). Their vectors run across the channels.

mod filters;
mod points;
mod tiles;

pub(crate) use filters::{FilterPanel, FiltersFn, TapGradientsFn};
pub(super) use filters::{filters_kernel, tap_gradients_kernel};
pub(crate) use points::{INPUT_SIDE, OUTPUT_SIDE, POINTS};
pub(super) use tiles::outputs_kernel;
pub(crate) use tiles::{OutputsFn, Spacing, Square, TileKernels, ToPointsFn};
