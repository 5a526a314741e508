//! Matrix products.

pub mod blas;
mod engine;
mod linear;
mod plan;
mod shape;

pub use linear::{Linear, LinearBuilder, LinearPlan};
pub use plan::{Matmul, MatmulPlan};
pub(crate) use shape::ProductShape;
