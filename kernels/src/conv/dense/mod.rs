//! Dense convolutions, and groups that are large enough to be treated as such, as implicit GEMMs: no
//! im2col matrix is ever made.

mod data;
mod gradient;
mod plan;
mod task;
mod windows;

pub(super) use gradient::DenseGradient;
pub(super) use plan::Dense;
