//! The activation functions.

use std::hash::Hash;
use std::mem;

use anydnn_kernels::epilogue as kernel;

use super::bits::Bits;
use crate::error::{Result, ensure};

/// A function of one element. NaN stays NaN in all of them.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// `max(x, 0)`.
    Relu,
    /// `x` above zero, else `x` times this slope.
    LeakyRelu(f32),
    /// `x` limited to the range from the first bound to the second. ReLU6 is `Clip(0.0, 6.0)`.
    Clip(f32, f32),
    /// `x Φ(x)`, where `Φ` is the standard normal distribution function.
    GeluErf,
    /// GELU by its tanh approximation.
    GeluTanh,
    /// `x sigmoid(x)`, also called swish.
    Silu,
    /// `x clip(x / 6 + 1/2, 0, 1)`.
    HardSwish,
    /// `1 / (1 + e^-x)`.
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// `x` above zero, else `e^x - 1` times this factor, which is usually 1.
    Elu(f32),
    /// `ln(1 + e^(βx)) / β`, for this positive β, which is usually 1.
    Softplus(f32),
    /// `x tanh(softplus(x))`.
    Mish,
    /// `clip(x / 6 + 1/2, 0, 1)`.
    HardSigmoid,
}

impl Activation {
    /// Checks the parameters, and gives the kernels' form of it.
    pub(crate) fn lower(self) -> Result<kernel::Activation> {
        Ok(match self {
            Activation::Relu => kernel::Activation::Clip(0.0, f32::INFINITY),
            Activation::LeakyRelu(slope) => kernel::Activation::LeakyRelu(slope),
            Activation::Clip(low, high) => {
                let ordered = low <= high;
                ensure!(
                    ordered,
                    InvalidArgument,
                    "clip",
                    "a lower bound and then an upper one",
                    "{low} and {high}"
                );
                kernel::Activation::Clip(low, high)
            }
            Activation::GeluErf => kernel::Activation::GeluErf,
            Activation::GeluTanh => kernel::Activation::GeluTanh,
            Activation::Silu => kernel::Activation::Silu,
            Activation::HardSwish => kernel::Activation::HardSwish,
            Activation::Sigmoid => kernel::Activation::Sigmoid,
            Activation::Tanh => kernel::Activation::Tanh,
            Activation::Elu(alpha) => kernel::Activation::Elu(alpha),
            Activation::Softplus(beta) => {
                let is_valid = beta > 0.0 && beta.is_normal();
                ensure!(is_valid, InvalidArgument, "softplus", "a finite β above 0", "{beta}");
                kernel::Activation::Softplus(beta)
            }
            Activation::Mish => kernel::Activation::Mish,
            Activation::HardSigmoid => kernel::Activation::HardSigmoid,
        })
    }

    /// oneDNN's name for it, followed by its parameters.
    pub(super) fn notation(self) -> String {
        match self {
            Activation::Relu => "eltwise_relu".into(),
            Activation::LeakyRelu(slope) => format!("eltwise_relu:{slope}"),
            Activation::Clip(low, high) => format!("eltwise_clip:{low}:{high}"),
            Activation::GeluErf => "eltwise_gelu_erf".into(),
            Activation::GeluTanh => "eltwise_gelu_tanh".into(),
            Activation::Silu => "eltwise_swish:1".into(),
            Activation::HardSwish => format!("eltwise_hardswish:{}:0.5", 1.0f32 / 6.0),
            Activation::Sigmoid => "eltwise_logistic".into(),
            Activation::Tanh => "eltwise_tanh".into(),
            Activation::Elu(alpha) => format!("eltwise_elu:{alpha}"),
            Activation::Softplus(beta) => format!("eltwise_soft_relu:{beta}"),
            Activation::Mish => "eltwise_mish".into(),
            Activation::HardSigmoid => format!("eltwise_hardsigmoid:{}:0.5", 1.0f32 / 6.0),
        }
    }
}

impl Bits for Activation {
    fn bits(self) -> impl Eq + Hash {
        use Activation::*;
        let parameters = match self {
            LeakyRelu(number) | Elu(number) | Softplus(number) => [number, 0.0],
            Clip(low, high) => [low, high],
            Relu | GeluErf | GeluTanh | Silu | HardSwish | Sigmoid | Tanh | Mish | HardSigmoid => {
                [0.0; 2]
            }
        };
        (mem::discriminant(&self), parameters.map(f32::to_bits))
    }
}
