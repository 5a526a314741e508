//! Deep learning on the CPU in pure Rust, with no C and no code generated at run time.
//!
//! There are three levels: whole ONNX models, PyTorch-style tensors and layers, and *primitives*, which are single
//! operations on your own slices, in the style of oneDNN. The repository's `docs/guides` folder has a guide for each job.
//!
//! | Module | For |
//! |---|---|
//! | [`memory`] | Describing how a tensor lies in memory, and viewing a slice as a tensor |
//! | [`primitive`] | Convolution, matrix products and the rest, planned once and executed on views |
//! | `autograd`, `nn`, `optim` | Tensors with gradients, layers, losses and optimizers |
//! | `checkpoint` | Saving and loading weights and training state as safetensors files |
//! | `onnx`, `graph` | Loading, running, fine-tuning and exporting whole models |
//! | [`mod@reference`] | Slow f64 definitions to check results against |
//!
//! This multiplies a 2x2 matrix by a vector. Each slice comes with its row and column strides.
//!
//! ```
//! use anydnn::primitive::blas::gemm;
//!
//! let (a, b, mut c) = ([1.0f32, 2.0, 3.0, 4.0], [1.0f32, 1.0], [0.0f32; 2]);
//! gemm([2, 1, 2], 1.0, (&a, [2, 1]), (&b, [1, 1]), 0.0, (&mut c, [1, 1]))?;
//! assert_eq!(c, [3.0, 7.0]);
//! # Ok::<(), anydnn::Error>(())
//! ```
//!
//! The features `rayon` (threads), `half` (slices of `half::bf16` and `half::f16`), `buffer` (owned buffers) and
//! `autograd` (tensors, layers and optimizers) are on by default. `safetensors` adds checkpoints, `onnx` adds ONNX
//! files and tracing, and `ndarray` adds conversions to and from that crate's arrays. With no features, the crate
//! depends only on its own kernels.
//!
//! Unoptimized kernels are a hundred times slower. To have fast ones in a debug build, put this in
//! your workspace's `Cargo.toml`:
//!
//! ```toml
//! [profile.dev.package.anydnn-kernels]
//! opt-level = 3
//! debug-assertions = false
//! ```
#![forbid(unsafe_code)]

#[cfg(feature = "autograd")]
pub mod autograd;
#[cfg(feature = "safetensors")]
pub mod checkpoint;
mod error;
#[cfg(any(feature = "safetensors", feature = "onnx"))]
mod file;
#[cfg(feature = "onnx")]
pub mod graph;
mod held;
mod isa;
pub mod memory;
#[cfg(feature = "autograd")]
pub mod nn;
#[cfg(feature = "onnx")]
pub mod onnx;
#[cfg(feature = "autograd")]
pub mod optim;
pub mod primitive;
pub mod reference;
mod runtime;

#[cfg(feature = "autograd")]
pub use autograd::{INFER, Tensor, axis};
pub use error::{Error, ErrorKind, Result};
pub use held::{HeldMemory, held_memory, release_memory};
pub use isa::{Isa, set_max_isa};

/// The examples of the README and the manual are tests. Each page runs when the features that it needs are on.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../docs/guides/call-a-primitive.md")]
    struct CallAPrimitive;

    #[cfg(feature = "safetensors")]
    #[doc = include_str!("../docs/guides/quantize.md")]
    struct Quantize;

    #[cfg(feature = "onnx")]
    #[doc = include_str!("../docs/guides/run-a-model.md")]
    struct RunAModel;

    #[cfg(all(feature = "onnx", feature = "rayon"))]
    #[doc = include_str!("../docs/guides/serve.md")]
    struct Serve;

    #[cfg(all(feature = "onnx", feature = "safetensors"))]
    #[doc = include_str!("../docs/guides/train.md")]
    struct Train;

    #[cfg(feature = "onnx")]
    #[doc = include_str!("../docs/onnx.md")]
    struct Onnx;

    #[cfg(feature = "safetensors")]
    #[doc = include_str!("../README.md")]
    #[doc = include_str!("../docs/checkpoints.md")]
    #[doc = include_str!("../docs/layouts.md")]
    #[doc = include_str!("../docs/primitives.md")]
    #[doc = include_str!("../docs/quantization.md")]
    #[doc = include_str!("../docs/runtime.md")]
    #[doc = include_str!("../docs/sequences.md")]
    #[doc = include_str!("../docs/tensors.md")]
    #[doc = include_str!("../docs/training.md")]
    struct Reference;
}
