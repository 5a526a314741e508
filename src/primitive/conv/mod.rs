//! Convolution and deconvolution.

mod algorithm;
mod engine;
mod layouts;
mod negotiate;
mod plan;
mod prepared;
mod problem;
mod shape;

pub use algorithm::{Algorithm, set_direct_only};
pub use plan::{ConvBuilder, ConvPlan};
pub use prepared::PreparedConv;
pub use problem::Conv;
pub(crate) use shape::ConvShape;
