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
pub(crate) mod scale_shift;
mod slopes;

pub(crate) mod arithmetic;
pub(crate) mod attention;
pub(crate) mod compare;
pub(crate) mod conv;
pub(crate) mod conv_options;
pub(crate) mod copies;
pub(crate) mod cumsum;
pub(crate) mod dropout;
pub(crate) mod elementwise;
pub(crate) mod flip;
mod functions;
pub(crate) mod gates;
pub(crate) mod gather;
pub(crate) mod index_select;
pub(crate) mod layer_norm;
pub(crate) mod linear;
mod loss;
pub(crate) mod loss_terms;
pub(crate) mod masking;
pub(crate) mod matmul;
pub(crate) mod modulo;
pub(crate) mod norm;
mod operators;
pub(crate) mod parts;
pub(crate) mod pool;
pub(crate) mod quantized;
pub(crate) mod rank;
pub(crate) mod recurrent;
pub(crate) mod reduce;
pub(crate) mod remap;
pub(crate) mod rotary;
mod shapes;
pub(crate) mod slicing;
pub(crate) mod softmax;
mod statistics;
pub(crate) mod stepping;
pub(crate) mod views;
