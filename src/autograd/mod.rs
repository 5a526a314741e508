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

// Each group imports only from itself and from the groups before it.

// The elements behind a tensor.
pub(crate) mod packed;
pub(crate) mod recycle;
mod storage;

// The tensor and its history.
mod axes;
mod constructors;
mod display;
mod graph;
mod mode;
mod names;
#[cfg(feature = "ndarray")]
mod ndarray;
mod packing;
mod parameter;
mod profile;
mod rng;
mod tensor;
mod values;

// What an operation is, and how one is applied.
mod apply;
mod op;
mod opaque;
#[cfg(feature = "onnx")]
pub(crate) mod tape;

// The built-in operations, and the rules that fuse them.
mod fusion;
pub(crate) mod ops;

// The backward pass.
mod backprop;
mod backward;
mod gradient_sum;

#[cfg(feature = "onnx")]
pub(crate) use axes::inferred;
pub use axes::{INFER, axis};
pub use backprop::{Backprop, grad};
pub use graph::Tensor;
pub(crate) use mode::untraced;
pub use mode::{enable_grad, is_recording, no_grad};
pub use opaque::{Derivative, operation};
pub use ops::attention::AttentionOptions;
pub use ops::conv_options::ConvOptions;
pub use ops::operand::Operand;
#[cfg(feature = "onnx")]
pub(crate) use packing::KernelWeights;
pub use parameter::Parameter;
pub(crate) use parameter::Role;
pub use profile::{Event, Profile, profile};
pub use recycle::set_buffer_pool_capacity;
pub use rng::Rng;
pub use values::{Nested, Scalar};
