//! Matrix products. `engine` is the product itself, which [`Matmul`], the functions of [`blas`] and
//! the linear layer all use.

pub mod blas;
mod engine;
mod layouts;
mod plan;
mod product;
mod shape;
mod unplanned;

pub(super) use engine::{MatmulEngine, Matrices, ProductOptions};
pub(super) use layouts::{ProductDims, WeightsAxes};
pub use plan::{Matmul, MatmulPlan};
pub(super) use product::FusedProduct;
pub(crate) use shape::ProductShape;
