//! Convolution and deconvolution.

mod engine;
mod negotiate;
mod plan;
mod prepared;
mod problem;
mod shape;

pub use plan::{ConvBuilder, ConvPlan};
pub use prepared::PreparedConv;
pub use problem::{Algorithm, Conv};
pub(crate) use shape::ConvShape;
