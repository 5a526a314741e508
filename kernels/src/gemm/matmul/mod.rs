//! Whole matrix products. The main route is BLIS's loop nest, but that A is read in place:
//!
//! ```text
//! for each product of the batch, each NC columns, and some rows:      a task
//!     for each KC of the sum:
//!         pack the KC by NC block of B into panels                    it stays in the second-level cache
//!         for each strip of 12 rows of A:                             it stays in the first-level cache
//!             for each MR rows, for each NR columns:                  a tile of accumulators
//! ```
//!
//! Products with few rows read B in place, once. Those with few columns are dot products. A small
//! output with a long sum has the sum split between tasks. Batches of tiny products have a lane each.

mod plan;
mod run;
mod task;
mod tiny;

pub use plan::{BatchAxis, Matmul, MatmulShape};
