//! Winograd's algorithm: F(4x4, 3x3) takes 36 products for each 4 by 4 tile of outputs, instead of 144.
//!
//! Tiles, and filters, are evaluated at a grid of *points*. Each point is then a matrix product over
//! the channels. Filters are transformed a few at a time, just before they are used, so the weights
//! keep the layout of the direct kernel and their larger transform never leaves the cache.
//!
//! Height and width each have a *scheme* of their own. An axis that has none, such as the depth, stays
//! direct: each of its taps is a *plane*, which lengthens the sum as more channels would. With a
//! dilation, a tile takes every so-manyth pixel.

mod band;
mod choice;
mod data;
mod gradient;
mod tiles;

pub(super) use data::WinogradConv;
pub(super) use gradient::WinogradGradient;
