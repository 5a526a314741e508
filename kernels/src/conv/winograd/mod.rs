//! Winograd's F(4x4, 3x3): 36 products for each 4 by 4 tile of outputs, instead of 144.
//!
//! Tiles, and filters, are evaluated at 6 by 6 *points*. Each point is then a matrix product over
//! the channels. Filters are transformed a few at a time, just before they are used, so the weights
//! keep the layout of the direct kernel and their fourfold transform never leaves the cache.

mod choice;
mod data;
mod gradient;
mod tiles;

pub(super) use data::WinogradConv;
pub(super) use gradient::WinogradGradient;
