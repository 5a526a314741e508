//! The passes of the normalizations.

mod affine;
pub(crate) mod channels;
pub(crate) mod layer;

pub use affine::Affine;
