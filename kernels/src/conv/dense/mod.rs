//! Dense convolutions, and groups that are large enough to be treated as such, as implicit GEMMs: no
//! im2col matrix is ever made.

mod channels_first;
mod data;
mod few_pixels;
mod gradient;
mod pixels;
mod plan;
mod strips;
mod task;
mod windows;

pub(super) use channels_first::ChannelsFirst;
pub(super) use few_pixels::FewPixels;
pub(super) use gradient::DenseGradient;
pub(super) use plan::Dense;
