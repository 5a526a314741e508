//! To be written.

use super::setup::{Kernel, Setup, kernel};
use super::stage::apply_all;
use crate::error::{Result, error};

pub(super) fn abs(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn acos(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn acosh(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn asin(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn asinh(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn atan(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn atanh(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn ceil(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn celu(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn clip(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn cos(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn cosh(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn elu(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn erf(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn exp(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn floor(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn gelu(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn hard_sigmoid(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn hard_swish(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn is_inf(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn is_nan(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn leaky_relu(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn log(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn mish(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn neg(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn not(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn reciprocal(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn relu(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn round(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn selu(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn shrink(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn sigmoid(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn sign(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn sin(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn sinh(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn softplus(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn softsign(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn sqrt(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn swish(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn tan(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn tanh(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn thresholded_relu(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn cast_to(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn cast_like(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

/// A node that is only its stages.
pub(super) fn stages(setup: &Setup<'_>) -> Result<Kernel> {
    let stages = setup.stages();
    kernel(move |inputs| apply_all(&stages, inputs[0].clone(), inputs))
}
