//! Tensors, and reverse-mode differentiation.
//!
//! ```
//! use anydnn::Tensor;
//!
//! let x = Tensor::from_values([2], &[1.0, 3.0])?.with_grad();
//! x.mul(&x)?.sum()?.backward()?;
//! assert_eq!(x.grad().unwrap().to_values()?, [2.0, 6.0]);
//! # Ok::<(), anydnn::Error>(())
//! ```
//!
//! A [`Tensor`] never changes, so nothing that a backward pass needs can be overwritten. What does
//! change is a [`Parameter`], which holds its current tensor.

mod backprop;
mod graph;
mod ops;
pub(crate) mod packed;
mod parameter;
mod profile;
pub(crate) mod recycle;
mod rng;
mod tensor;
mod value;

pub use backprop::{Backprop, grad};
pub use graph::{Derivative, enable_grad, is_recording, no_grad, operation};
pub use ops::ConvOptions;
pub(crate) use ops::{BatchStatistics, packed_layout};
pub use parameter::Parameter;
pub(crate) use parameter::Role;
pub use profile::{Event, Profile, profile};
pub use recycle::set_buffer_pool_capacity;
pub use rng::Rng;
pub use tensor::Tensor;
