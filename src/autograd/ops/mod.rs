//! The built-in operations. Each is a value that implements [`Op`](super::op::Op), beside the method
//! of `Tensor` that applies it.

// What several operations share.
mod along;
mod bilinear;
mod checks;
pub(super) mod factors;
pub(crate) mod integers;
mod norm_gradient;
pub(super) mod operand;
pub(crate) mod pointwise;
mod scale_shift;
mod slopes;

pub(super) mod arithmetic;
pub(super) mod attention;
mod compare;
pub(crate) mod conv;
pub(super) mod conv_options;
mod copies;
mod cumsum;
mod dropout;
pub(super) mod elementwise;
mod flip;
mod functions;
mod gates;
mod gather;
mod index_select;
mod layer_norm;
mod linear;
mod loss;
pub(crate) mod loss_terms;
mod masking;
mod matmul;
mod modulo;
pub(crate) mod norm;
mod operators;
pub(crate) mod parts;
pub(crate) mod pool;
pub(crate) mod quantized;
mod rank;
pub(crate) mod recurrent;
mod reduce;
mod remap;
mod rotary;
mod shapes;
mod slicing;
mod softmax;
mod statistics;
mod stepping;
mod views;
