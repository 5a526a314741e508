//! Plain f64 loops that define what each primitive computes. They are slow, share no index
//! arithmetic with the kernels, and run only when they are called here. Convolutions and products use all of the
//! caller's threads.
//!
//! Tensors are slices in row-major order of their logical dims. Inputs are f32, which holds every
//! bf16 and f16 value, and every byte, exactly.
//!
//! ```
//! use anydnn::{primitive::Conv, reference};
//!
//! let conv = Conv::new([1, 1, 4], [1, 1, 2]);
//! let dst = reference::conv_forward(&conv, &[1.0, 2.0, 3.0, 4.0], &[1.0, 1.0], None)?;
//! assert_eq!(dst, [3.0, 5.0, 7.0]);
//! # Ok::<(), anydnn::Error>(())
//! ```

mod conv;
mod matmul;
mod post_ops;
mod tensor;

// The primitives without weights. These serve the tests, and are no part of the API: they may change,
// and they panic on a problem that is not valid.
#[doc(hidden)]
pub mod elementwise;
#[doc(hidden)]
pub mod norm;
#[doc(hidden)]
pub mod pool;
#[doc(hidden)]
pub mod reduce;

pub use conv::{bias_gradient, conv_backward_data, conv_backward_weights, conv_forward};
pub use matmul::{linear_backward_data, linear_backward_weights, linear_forward, matmul};
pub use post_ops::{activation, post_ops};
