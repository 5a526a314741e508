//! Functions of each element of one tensor.

use super::OpType;
use super::setup::{Kernel, Setup, kernel};
use super::stage::apply_all;
use super::values::{cast, keeping_type, wide};
use crate::Tensor;
use crate::error::{Result, ensure, error};
use crate::primitive::Activation;

/// How far HardSigmoid's `alpha` may be from 1/6, which some exporters write with six digits.
const SIXTH_TOLERANCE: f32 = 1e-6;

/// The activation that a node equals, if there is one. Clip has its bounds as inputs, and so is none.
pub(crate) fn activation(setup: &Setup<'_>) -> Result<Option<Activation>> {
    Ok(match setup.node.op {
        OpType::Relu => Some(Activation::Relu),
        OpType::LeakyRelu => Some(Activation::LeakyRelu(setup.or("alpha", 0.01)?)),
        OpType::Sigmoid => Some(Activation::Sigmoid),
        OpType::Tanh => Some(Activation::Tanh),
        OpType::Gelu => {
            let forms = [("none", Activation::GeluErf), ("tanh", Activation::GeluTanh)];
            Some(setup.choice("approximate", &forms)?)
        }
        OpType::HardSwish => Some(Activation::HardSwish),
        OpType::Mish => Some(Activation::Mish),
        OpType::Softplus => Some(Activation::Softplus(1.0)),
        OpType::Elu => Some(Activation::Elu(setup.or("alpha", 1.0)?)),
        OpType::Swish => (setup.or("alpha", 1.0)? == 1.0f32).then_some(Activation::Silu),
        OpType::HardSigmoid => {
            let [alpha, beta] = hard_sigmoid_line(setup)?;
            let is_usual = (alpha - 1.0 / 6.0).abs() <= SIXTH_TOLERANCE && beta == 0.5;
            is_usual.then_some(Activation::HardSigmoid)
        }
        _ => None,
    })
}

/// An operator whose result has the type of its input.
fn unary(function: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static) -> Result<Kernel> {
    kernel(move |inputs| keeping_type(&inputs[0], |x| function(x)?.to_dtype(x.dtype())))
}

/// An operator that is an [`activation`].
pub(super) fn activate(setup: &Setup<'_>) -> Result<Kernel> {
    let function = activation(setup)?.expect("only activations come here");
    unary(move |x| match function {
        // Large integers would not survive f32.
        Activation::Relu if !x.dtype().is_float() => x.clamp_min(0),
        _ => x.activation(function),
    })
}

pub(super) fn swish(setup: &Setup<'_>) -> Result<Kernel> {
    if activation(setup)?.is_some() {
        return activate(setup);
    }
    let alpha = setup.or("alpha", 1.0)?;
    unary(move |x| x.affine(alpha, 0.0)?.sigmoid()?.mul(x))
}

/// Its `alpha` and `beta`.
fn hard_sigmoid_line(setup: &Setup<'_>) -> Result<[f32; 2]> {
    Ok([setup.or("alpha", 0.2)?, setup.or("beta", 0.5)?])
}

pub(super) fn hard_sigmoid(setup: &Setup<'_>) -> Result<Kernel> {
    if activation(setup)?.is_some() {
        return activate(setup);
    }
    let [alpha, beta] = hard_sigmoid_line(setup)?;
    unary(move |x| x.affine(alpha, beta)?.clamp(0.0, 1.0))
}

pub(super) fn celu(setup: &Setup<'_>) -> Result<Kernel> {
    let alpha: f32 = setup.or("alpha", 1.0)?;
    ensure!(alpha != 0.0, InvalidFile, "alpha", "a number but 0", "0");
    unary(move |x| x.relu()? + (x.clamp_max(0.0)? / alpha)?.expm1()?.affine(alpha, 0.0)?)
}

pub(super) fn selu(setup: &Setup<'_>) -> Result<Kernel> {
    let alpha = setup.or("alpha", 1.673_263_2)?;
    let gamma = setup.or("gamma", 1.050_701)?;
    unary(move |x| x.activation(Activation::Elu(alpha))?.affine(gamma, 0.0))
}

pub(super) fn shrink(setup: &Setup<'_>) -> Result<Kernel> {
    let bias: f32 = setup.or("bias", 0.0)?;
    let threshold: f32 = setup.or("lambd", 0.5)?;
    unary(move |x| {
        let upper = x.gt(threshold)?.where_(x.affine(1.0, -bias)?, 0.0)?;
        x.lt(-threshold)?.where_(x.affine(1.0, bias)?, upper)
    })
}

pub(super) fn thresholded_relu(setup: &Setup<'_>) -> Result<Kernel> {
    let alpha: f32 = setup.or("alpha", 1.0)?;
    unary(move |x| x.gt(alpha)?.where_(x, 0.0))
}

pub(super) fn softsign(_: &Setup<'_>) -> Result<Kernel> {
    unary(|x| x.div(&x.abs()?.affine(1.0, 1.0)?))
}

/// Where the bounds cross, the upper one wins.
pub(super) fn clip(_: &Setup<'_>) -> Result<Kernel> {
    kernel(|inputs| {
        let x = &inputs[0];
        let [min, max] = [inputs.get(1), inputs.get(2)];
        if x.dtype().is_float() && !inputs.iter().skip(1).any(Tensor::requires_grad) {
            let min = min.map_or(Ok(f32::NEG_INFINITY), Tensor::item)?;
            return x.clamp(min, max.map_or(Ok(f32::INFINITY), Tensor::item)?);
        }
        let scalar = |bound: &Tensor| wide(&bound.reshape([])?);
        keeping_type(x, |x| {
            let raised = min.map_or(Ok(x.clone()), |min| x.maximum(&scalar(min)?))?;
            max.map_or(Ok(raised.clone()), |max| raised.minimum(&scalar(max)?))
        })
    })
}

pub(super) fn abs(_: &Setup<'_>) -> Result<Kernel> {
    unary(Tensor::abs)
}

pub(super) fn ceil(_: &Setup<'_>) -> Result<Kernel> {
    unary(Tensor::ceil)
}

pub(super) fn cos(_: &Setup<'_>) -> Result<Kernel> {
    unary(Tensor::cos)
}

pub(super) fn erf(_: &Setup<'_>) -> Result<Kernel> {
    unary(Tensor::erf)
}

pub(super) fn exp(_: &Setup<'_>) -> Result<Kernel> {
    unary(Tensor::exp)
}

pub(super) fn floor(_: &Setup<'_>) -> Result<Kernel> {
    unary(Tensor::floor)
}

pub(super) fn log(_: &Setup<'_>) -> Result<Kernel> {
    unary(Tensor::log)
}

pub(super) fn neg(_: &Setup<'_>) -> Result<Kernel> {
    unary(Tensor::neg)
}

pub(super) fn reciprocal(_: &Setup<'_>) -> Result<Kernel> {
    unary(Tensor::reciprocal)
}

pub(super) fn round(_: &Setup<'_>) -> Result<Kernel> {
    unary(Tensor::round)
}

pub(super) fn sign(_: &Setup<'_>) -> Result<Kernel> {
    unary(Tensor::sign)
}

pub(super) fn sin(_: &Setup<'_>) -> Result<Kernel> {
    unary(Tensor::sin)
}

pub(super) fn sqrt(_: &Setup<'_>) -> Result<Kernel> {
    unary(Tensor::sqrt)
}

/// Reads the attributes that matter only to 8-bit floats, which we lack.
fn skip_float8_attributes(setup: &Setup<'_>) -> Result<()> {
    setup.optional::<bool>("saturate")?;
    setup.optional::<String>("round_mode")?;
    Ok(())
}

pub(super) fn cast_to(setup: &Setup<'_>) -> Result<Kernel> {
    skip_float8_attributes(setup)?;
    let dtype = setup.dtype("to")?.ok_or_else(|| error!(InvalidFile, "to", "a type", "none"))?;
    kernel(move |inputs| cast(&inputs[0], dtype))
}

pub(super) fn cast_like(setup: &Setup<'_>) -> Result<Kernel> {
    skip_float8_attributes(setup)?;
    kernel(|inputs| cast(&inputs[0], inputs[1].dtype()))
}

pub(super) fn stages(setup: &Setup<'_>) -> Result<Kernel> {
    let stages = setup.stages();
    kernel(move |inputs| apply_all(&stages, inputs[0].clone(), inputs))
}
