//! To be written.

use super::setup::{Kernel, Setup};
use crate::error::{Result, error};

pub(super) fn quantize_linear(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn dequantize_linear(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn dynamic_quantize_linear(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn matmul_integer(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn conv_integer(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn qlinear_matmul(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn qlinear_conv(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn qgemm(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn qlinear_add(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn qlinear_mul(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn qlinear_sigmoid(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn qlinear_leaky_relu(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn qlinear_softmax(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn qlinear_concat(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn qlinear_average_pool(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn qlinear_global_average_pool(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}
