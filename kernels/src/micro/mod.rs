//! Microkernels: the innermost loops, written once over the vector traits.
//!
//! Each family has a type for its function pointers, whose comment is its contract, and a
//! constructor that makes them for an instruction set. [`Microkernels`] is the table of them all.

// Indices into arrays of accumulators read best as indices, and iterators are not always inlined.
#![allow(clippy::needless_range_loop)]

pub(crate) mod activation;
pub(crate) mod attention;
mod cast;
pub(crate) mod copy;
pub mod depthwise;
pub(crate) mod epilogue;
pub(crate) mod extreme;
pub mod gemm;
pub mod integer;
mod interleave;
pub(crate) mod map;
mod math;
pub(crate) mod multiply;
pub(crate) mod norm;
pub(crate) mod optimizer;
pub(crate) mod pool;
pub(crate) mod recurrent;
pub(crate) mod reduce;
pub(crate) mod remap;
pub(crate) mod reverse;
pub(crate) mod rotary;
pub(crate) mod softmax;
mod table;
pub(crate) mod windows;
pub(crate) mod winograd;

pub use activation::Clip;
pub(crate) use table::{F32Passes, TypedPasses};
pub use table::{Microkernels, TypedKernels};
