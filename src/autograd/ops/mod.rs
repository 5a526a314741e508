//! The built-in operations. Each is a value that implements [`Op`](super::op::Op), beside the method
//! of `Tensor` that applies it.

// What several operations share.
mod bilinear;
mod checks;
pub(super) mod factors;
mod scale_shift;

pub(super) mod arithmetic;
pub(crate) mod conv;
pub(super) mod conv_options;
mod copies;
mod dropout;
pub(super) mod elementwise;
mod layer_norm;
mod linear;
mod loss;
mod matmul;
pub(crate) mod norm;
mod operators;
pub(super) mod parts;
pub(crate) mod pool;
mod reduce;
mod slicing;
mod softmax;
mod views;
