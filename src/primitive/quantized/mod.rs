//! Inference with weights of one byte: convolution, deconvolution, linear and matmul.

mod engine;
mod layer;
mod plan;
mod quantization;

pub(super) use engine::QuantizedOperands;
pub(super) use layer::QuantizedLayer;
pub use plan::{Accumulation, QuantizedPlan, QuantizedWeights};
pub(super) use quantization::Blocks;
pub use quantization::Quantization;
