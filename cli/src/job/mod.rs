//! A planned case behind one interface, whatever its primitive.

mod data;
mod depthwise;
mod forward;
mod inner_product;
mod layer;
mod matmul;
mod planned;
mod quantized;
mod reorder;
mod slot;

use anyhow::Result;
pub use data::Data;
pub use planned::Job;
pub use slot::{Input, Slot};

use crate::case::{Case, Driver};
use crate::lacking::Lacking;
use crate::problem::{self, ConvProblem};

impl Job {
    /// Parses the case's problem and plans it.
    pub fn plan(case: &Case) -> Result<Job> {
        if let Some((_, reason)) = case.lacking.first() {
            check_descriptor(case)?;
            return Err(Lacking(reason.clone()).into());
        }
        match case.driver {
            Driver::Conv | Driver::Deconv => {
                depthwise::fused(case).unwrap_or_else(|| layer::conv(case))
            }
            Driver::Matmul => matmul::matmul(case),
            Driver::InnerProduct => inner_product::inner_product(case),
            Driver::Reorder => reorder::reorder(case),
        }
    }
}

/// A malformed problem is an error even if it would have been skipped.
fn check_descriptor(Case { driver, descriptor, batch, .. }: &Case) -> Result<()> {
    match driver {
        Driver::Conv | Driver::Deconv => {
            ConvProblem::parse(descriptor, *driver == Driver::Deconv, *batch).map(drop)
        }
        Driver::Matmul => problem::matmul_dims(descriptor).map(drop),
        Driver::InnerProduct => problem::inner_product_dims(descriptor, *batch).map(drop),
        Driver::Reorder => problem::dims(descriptor).map(drop),
    }
}
