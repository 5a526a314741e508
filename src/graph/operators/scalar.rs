//! Functions that have no vector kernel, and are computed an element at a time.

use super::setup::{Kernel, Setup, kernel};
use super::values::{broadcast_dims, cast};
use crate::autograd::{Derivative, operation};
use crate::memory::DType;
use crate::{Result, Tensor};

/// An operator from its `function`, and the `slope` of that at the same point.
fn unary(setup: &Setup<'_>, function: fn(f32) -> f32, slope: fn(f32) -> f32) -> Result<Kernel> {
    let name = setup.node.op.name();
    kernel(move |inputs| {
        let x = inputs[0].to_dtype(DType::F32)?;
        let result = operation(name, &[&x], || {
            let saved = x.detach();
            let derivative = Derivative::new(move |gradient, _| gradient * map(&saved, slope)?);
            Ok((map(&x, function)?, derivative))
        })?;
        cast(&result, inputs[0].dtype())
    })
}

fn map(x: &Tensor, function: fn(f32) -> f32) -> Result<Tensor> {
    let mut values = x.to_values()?;
    values.iter_mut().for_each(|value| *value = function(*value));
    Tensor::from_vec(x.dims(), values)
}

pub(super) fn acos(setup: &Setup<'_>) -> Result<Kernel> {
    unary(setup, f32::acos, |x| -(1.0 - x * x).sqrt().recip())
}

pub(super) fn acosh(setup: &Setup<'_>) -> Result<Kernel> {
    unary(setup, f32::acosh, |x| (x * x - 1.0).sqrt().recip())
}

pub(super) fn asin(setup: &Setup<'_>) -> Result<Kernel> {
    unary(setup, f32::asin, |x| (1.0 - x * x).sqrt().recip())
}

pub(super) fn asinh(setup: &Setup<'_>) -> Result<Kernel> {
    unary(setup, f32::asinh, |x| x.hypot(1.0).recip())
}

pub(super) fn atan(setup: &Setup<'_>) -> Result<Kernel> {
    unary(setup, f32::atan, |x| (1.0 + x * x).recip())
}

pub(super) fn atanh(setup: &Setup<'_>) -> Result<Kernel> {
    unary(setup, f32::atanh, |x| (1.0 - x * x).recip())
}

pub(super) fn cosh(setup: &Setup<'_>) -> Result<Kernel> {
    unary(setup, f32::cosh, f32::sinh)
}

pub(super) fn sinh(setup: &Setup<'_>) -> Result<Kernel> {
    unary(setup, f32::sinh, f32::cosh)
}

pub(super) fn tan(setup: &Setup<'_>) -> Result<Kernel> {
    unary(setup, f32::tan, |x| x.cos().powi(-2))
}

/// Each base to the power of its own exponent, in f32. They broadcast.
pub(super) fn pow(base: &Tensor, exponent: &Tensor) -> Result<Tensor> {
    let dims = broadcast_dims(base.dims(), exponent.dims())?;
    let base = base.to_dtype(DType::F32)?.expand(&dims)?;
    let exponent = exponent.to_dtype(DType::F32)?.expand(&dims)?;
    operation("Pow", &[&base, &exponent], || {
        let result = map_pairs(&base, &exponent, f32::powf)?;
        let [base, exponent] = [base.detach(), exponent.detach()];
        // Where the power is constant its slope is zero, though the formula gives NaN.
        let derivative = Derivative::new(move |gradient, input| {
            let slope: fn(f32, f32) -> f32 = match input {
                0 => |x, y| if y == 0.0 { 0.0 } else { y * x.powf(y - 1.0) },
                _ => |x, y| if x == 0.0 && y >= 0.0 { 0.0 } else { x.powf(y) * x.ln() },
            };
            gradient * map_pairs(&base, &exponent, slope)?
        });
        Ok((result, derivative))
    })
}

/// The two have the same dims.
fn map_pairs(x: &Tensor, y: &Tensor, function: fn(f32, f32) -> f32) -> Result<Tensor> {
    let mut values = x.to_values()?;
    values.iter_mut().zip(y.to_values()?).for_each(|(x, y)| *x = function(*x, y));
    Tensor::from_vec(x.dims(), values)
}
