#![doc = include_str!("../README.md")]

mod convolution;
mod fused_attention;
mod layers;
mod mask;
mod matmul;
mod storage;
mod sums;

pub use candle_nn::*;
pub use layers::{
    Conv1d, Conv2d, ConvTranspose1d, ConvTranspose2d, Linear, conv_transpose1d,
    conv_transpose1d_no_bias, conv_transpose2d, conv_transpose2d_no_bias, conv1d, conv1d_no_bias,
    conv2d, conv2d_no_bias, linear, linear_b, linear_no_bias,
};

/// The operations, on CPU tensors of f32, bf16 or f16 with any strides.
///
/// ```
/// use anydnn_candle::functional::{ConvOptions, conv, conv_transpose, matmul};
/// use candle_core::{DType, Device, Tensor};
///
/// let ones = |dims: &[usize]| Tensor::ones(dims, DType::BF16, &Device::Cpu);
/// let (weight, options) = (ones(&[4, 2, 3, 3])?, ConvOptions::default().stride(2));
/// let small = conv(&ones(&[1, 2, 7, 7])?, &weight, None, options)?;
/// assert_eq!(conv_transpose(&small, &weight, None, options)?.dims(), [1, 2, 7, 7]);
/// assert_eq!(matmul(&small, &ones(&[3, 5])?)?.dims(), [1, 4, 3, 5]);
/// # Ok::<(), candle_core::Error>(())
/// ```
pub mod functional {
    pub use anydnn::primitive::Causal;

    pub use crate::convolution::{ConvOptions, conv, conv_transpose};
    pub use crate::fused_attention::{AttentionOptions, scaled_dot_product_attention};
    pub use crate::matmul::matmul;
}
