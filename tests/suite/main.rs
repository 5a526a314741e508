//! The tests of the public API. They are one program, so that they link once, and boot the AVX-512
//! emulator once.

#[cfg(feature = "autograd")]
mod autograd;
mod common;
mod conv;
mod conv_cases;
mod conv_errors;
mod descriptors;
mod half_precision;
mod matmul;
mod matmul_cases;
#[cfg(all(feature = "onnx", feature = "safetensors"))]
mod onnx;
mod ops;
mod passes;
mod quantized;
mod reorder;
mod strategies;
mod threads;
