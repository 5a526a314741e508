//! Plain f64 loops that define what each primitive computes. They are slow, share no index
//! arithmetic with the kernels, and run only when they are called here.
//!
//! Tensors are slices in row-major order of their logical dims. Inputs are f32, which holds every
//! bf16 value exactly.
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

pub use conv::{bias_gradient, conv_backward_data, conv_backward_weights, conv_forward};
pub use matmul::{linear_backward_data, linear_backward_weights, linear_forward, matmul};
pub use post_ops::{activation, post_ops};

use crate::error::{Error, Result, ensure};

fn check_len<T>(name: &'static str, values: &[T], dims: &[usize]) -> Result<()> {
    let (needed, len) =
        (dims.iter().try_fold(1usize, |count, &size| count.checked_mul(size)), values.len());
    ensure!(Some(len) == needed, ShapeMismatch, name, "the elements of {dims:?}", "{len}");
    Ok(())
}

fn zeros(dims: &[usize]) -> Result<Vec<f64>> {
    let (len, mut values) =
        (dims.iter().fold(1usize, |len, &size| len.saturating_mul(size)), Vec::new());
    values
        .try_reserve_exact(len)
        .map_err(|_| Error::out_of_memory("result", len.saturating_mul(8)))?;
    values.resize(len, 0.0);
    Ok(values)
}

/// The row-major position, in a tensor of dims `from`, of what is broadcast to position `at` of `to`.
fn broadcast_position(mut at: usize, to: &[usize], from: &[usize]) -> usize {
    let (mut position, mut scale) = (0, 1);
    for (&outer, &own) in to.iter().rev().zip(from.iter().rev()) {
        position += at % outer % own * scale;
        (at, scale) = (at / outer, scale * own);
    }
    position
}
