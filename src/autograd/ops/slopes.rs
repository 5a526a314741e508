//! The slopes of element-wise functions, made of operations, so that they have slopes in turn.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use crate::Result;
use crate::autograd::graph::Tensor;
use crate::primitive::{Activation, UnaryOp};

/// `gradient` times the slope of `function` at `x`, or `None` if the function is made of straight pieces.
pub(super) fn curved_gradient(
    function: UnaryOp,
    x: &Tensor,
    gradient: &Tensor,
) -> Result<Option<Tensor>> {
    let slope = match function {
        UnaryOp::Activation(function) => {
            return of_activation(function, x)?.map(|slope| gradient * slope).transpose();
        }
        // The reciprocal of a tiny number would overflow.
        UnaryOp::Log => return (gradient / x).map(Some),
        UnaryOp::Affine(..) | UnaryOp::Abs | UnaryOp::Pow(0.0) => return Ok(None),
        UnaryOp::Round | UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Trunc => return Ok(None),
        UnaryOp::Exp | UnaryOp::Expm1 => x.exp(),
        UnaryOp::Log1p => (x + 1.0)?.reciprocal(),
        UnaryOp::Sqrt => x.rsqrt()? * 0.5,
        UnaryOp::Rsqrt => x.powf(-1.5)? * -0.5,
        UnaryOp::Pow(exponent) => x.powf(exponent - 1.0)? * exponent,
        UnaryOp::Erf => erf_slope(x),
        UnaryOp::Sin => x.cos(),
        UnaryOp::Cos => x.sin()?.neg(),
    };
    (gradient * slope).map(Some)
}

fn erf_slope(x: &Tensor) -> Result<Tensor> {
    x.square()?.neg()?.exp()? * FRAC_2_SQRT_PI
}

/// That of a sigmoid whose result is `y`.
pub(super) fn sigmoid_slope(y: &Tensor) -> Result<Tensor> {
    y * (1.0 - y)
}

/// That of a hyperbolic tangent whose result is `y`.
fn tanh_slope(y: &Tensor) -> Result<Tensor> {
    1.0 - y.square()?
}

fn of_activation(function: Activation, x: &Tensor) -> Result<Option<Tensor>> {
    // Most are `x` times a gate.
    let gated = |gate: &Tensor, gate_slope: Result<Tensor>| gate + x * gate_slope;
    let slope = match function {
        Activation::Relu
        | Activation::LeakyRelu(_)
        | Activation::Clip(..)
        | Activation::HardSigmoid => return Ok(None),
        Activation::Sigmoid => sigmoid_slope(&x.sigmoid()?),
        Activation::Tanh => tanh_slope(&x.tanh()?),
        Activation::Softplus(beta) => (x * beta)?.sigmoid(),
        Activation::Elu(alpha) => x.gt(0.0)?.where_(1.0, (x.clamp_max(0.0)?.exp()? * alpha)?),
        Activation::Silu => {
            let gate = x.sigmoid()?;
            gated(&gate, sigmoid_slope(&gate))
        }
        Activation::GeluErf => {
            let scaled = (x * FRAC_1_SQRT_2)?;
            gated(&scaled.erf()?.affine(0.5, 0.5)?, erf_slope(&scaled)? * (0.5 * FRAC_1_SQRT_2))
        }
        Activation::GeluTanh => {
            const LINEAR: f32 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
            const CUBIC: f32 = 0.044_715 * LINEAR;
            let square = x.square()?;
            let gate = (x * square.affine(CUBIC, LINEAR))?.sigmoid()?;
            gated(&gate, sigmoid_slope(&gate) * square.affine(3.0 * CUBIC, LINEAR)?)
        }
        Activation::Mish => {
            let gate = x.softplus()?.tanh()?;
            gated(&gate, tanh_slope(&gate) * x.sigmoid()?)
        }
        Activation::HardSwish => {
            let is_on_ramp = x.detach().abs()?.lt(3.0)?;
            gated(&x.activation(Activation::HardSigmoid)?, is_on_ramp / 6.0)
        }
    };
    slope.map(Some)
}
