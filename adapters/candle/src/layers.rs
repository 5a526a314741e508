//! Layers that stand in for candle-nn's. Each holds the original, which names and initializes the
//! weights, and runs whatever anydnn does not take.

use candle_core::{Module, Result, Tensor};
use candle_nn::{
    BatchNorm, Conv1dConfig, Conv2dConfig, ConvTranspose1dConfig, ConvTranspose2dConfig, VarBuilder,
};

use crate::functional::{ConvOptions, conv, conv_transpose, matmul};
use crate::matmul::affine;
use crate::storage::is_supported;

macro_rules! layer {
    ($name:ident) => {
        #[doc = concat!("[`candle_nn::", stringify!($name), "`] on anydnn's kernels.")]
        #[derive(Clone, Debug)]
        pub struct $name(candle_nn::$name);

        impl From<candle_nn::$name> for $name {
            fn from(layer: candle_nn::$name) -> Self {
                $name(layer)
            }
        }

        impl $name {
            /// The weight.
            pub fn weight(&self) -> &Tensor {
                self.0.weight()
            }

            /// The bias, if there is one.
            pub fn bias(&self) -> Option<&Tensor> {
                self.0.bias()
            }
        }
    };
}

macro_rules! conv_layer {
    ($name:ident, $config:ident, $function:ident, [$($option:ident),*], [$($constructor:ident),*]) => {
        layer!($name);

        impl $name {
            /// The layer with these parameters.
            pub fn new(weight: Tensor, bias: Option<Tensor>, config: $config) -> Self {
                $name(candle_nn::$name::new(weight, bias, config))
            }

            /// The geometry.
            pub fn config(&self) -> &$config {
                self.0.config()
            }
        }

        impl Module for $name {
            fn forward(&self, input: &Tensor) -> Result<Tensor> {
                let options = ConvOptions::default()$(.$option(self.config().$option))*;
                match is_supported(input) {
                    true => $function(input, self.weight(), self.bias(), options),
                    false => self.0.forward(input),
                }
            }
        }

        $(
            #[doc = concat!("Like [`candle_nn::", stringify!($constructor), "`].")]
            pub fn $constructor(
                inputs: usize,
                outputs: usize,
                kernel: usize,
                config: $config,
                weights: VarBuilder<'_>,
            ) -> Result<$name> {
                candle_nn::$constructor(inputs, outputs, kernel, config, weights).map($name)
            }
        )*
    };
}

conv_layer!(
    Conv1d,
    Conv1dConfig,
    conv,
    [stride, padding, dilation, groups],
    [conv1d, conv1d_no_bias]
);
conv_layer!(
    Conv2d,
    Conv2dConfig,
    conv,
    [stride, padding, dilation, groups],
    [conv2d, conv2d_no_bias]
);
conv_layer!(
    ConvTranspose1d,
    ConvTranspose1dConfig,
    conv_transpose,
    [stride, padding, dilation, output_padding, groups],
    [conv_transpose1d, conv_transpose1d_no_bias]
);
conv_layer!(
    ConvTranspose2d,
    ConvTranspose2dConfig,
    conv_transpose,
    [stride, padding, dilation, output_padding],
    [conv_transpose2d, conv_transpose2d_no_bias]
);
layer!(Linear);

impl Conv2d {
    /// The layer that does what this one and then `norm` do in inference.
    pub fn absorb_bn(&self, norm: &BatchNorm) -> Result<Self> {
        self.0.absorb_bn(norm).map(Conv2d)
    }
}

impl Linear {
    /// The layer with these parameters.
    pub fn new(weight: Tensor, bias: Option<Tensor>) -> Self {
        Linear(candle_nn::Linear::new(weight, bias))
    }
}

impl Module for Linear {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let Some((&features, batch)) = input.dims().split_last().filter(|_| is_supported(input))
        else {
            return self.0.forward(input);
        };
        let (rows, weight) =
            (input.reshape((batch.iter().product::<usize>(), features))?, self.weight().t()?);
        let dims = [batch, &weight.dims()[1..]].concat();
        match self.bias() {
            None => matmul(&rows, &weight)?.reshape(dims),
            Some(bias) if bias.dims() == &dims[batch.len()..] => {
                affine(&rows, &weight, bias)?.reshape(dims)
            }
            Some(bias) => matmul(&rows, &weight)?.reshape(dims)?.broadcast_add(bias),
        }
    }
}

/// Like [`candle_nn::linear()`].
pub fn linear(inputs: usize, outputs: usize, weights: VarBuilder<'_>) -> Result<Linear> {
    linear_b(inputs, outputs, true, weights)
}

/// Like [`candle_nn::linear_no_bias`].
pub fn linear_no_bias(inputs: usize, outputs: usize, weights: VarBuilder<'_>) -> Result<Linear> {
    linear_b(inputs, outputs, false, weights)
}

/// Like [`candle_nn::linear_b`].
pub fn linear_b(
    inputs: usize,
    outputs: usize,
    bias: bool,
    weights: VarBuilder<'_>,
) -> Result<Linear> {
    candle_nn::linear_b(inputs, outputs, bias, weights).map(Linear)
}
