//! Convolution and deconvolution.

mod engine;
mod negotiate;
mod plan;
mod problem;
mod shape;

pub use plan::{ConvBuilder, ConvPlan};
pub use problem::Conv;
pub(crate) use shape::ConvShape;
