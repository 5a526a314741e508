//! Winograd's transforms, each along one axis. Their vectors run across the channels.

mod filters;
mod points;
mod scheme;
mod sweep;

pub(super) use filters::filters_kernels;
pub(crate) use filters::{FilterRow, FiltersFn};
pub(crate) use scheme::{MAX_POINTS, PerScheme, Scheme};
pub(crate) use sweep::{Finish, FromPoints, Pitches, Sweep, SweepKernel, ToPoints};
