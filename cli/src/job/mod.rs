//! A planned case behind one interface, whatever its primitive.

mod data;
mod inner_product;
mod layer;
mod matmul;
mod planned;
mod reorder;
mod slot;

use anyhow::Result;
pub use data::Data;
pub use planned::Job;
pub use slot::{Input, Slot};

use crate::case::{Case, Driver};

impl Job {
    /// Parses the case's problem and plans it.
    pub fn plan(case: &Case) -> Result<Job> {
        match case.driver {
            Driver::Conv | Driver::Deconv => layer::conv(case),
            Driver::Matmul => matmul::matmul(case),
            Driver::InnerProduct => layer::inner_product(case),
            Driver::Reorder => reorder::reorder(case),
        }
    }
}
