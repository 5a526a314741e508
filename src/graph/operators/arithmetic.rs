//! Functions of several tensors that broadcast.

use super::scalar;
use super::setup::{Kernel, Setup, kernel};
use super::values::{Inputs, broadcast_dims, cast, keeping_type, wide};
use crate::Tensor;
use crate::autograd::ops::integers::zip;
use crate::error::{Result, ensure};
use crate::memory::DType;
use crate::primitive::BinaryOp;

/// The functions that a layer can do as post-ops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arithmetic {
    Add,
    Sub,
    Mul,
    Div,
    Prelu,
}

impl From<Arithmetic> for BinaryOp {
    fn from(function: Arithmetic) -> BinaryOp {
        match function {
            Arithmetic::Add => BinaryOp::Add,
            Arithmetic::Sub => BinaryOp::Sub,
            Arithmetic::Mul => BinaryOp::Mul,
            Arithmetic::Div => BinaryOp::Div,
            Arithmetic::Prelu => BinaryOp::PRelu,
        }
    }
}

impl Arithmetic {
    pub fn name(self) -> &'static str {
        match self {
            Arithmetic::Add => "Add",
            Arithmetic::Sub => "Sub",
            Arithmetic::Mul => "Mul",
            Arithmetic::Div => "Div",
            Arithmetic::Prelu => "PRelu",
        }
    }

    pub fn of(self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        of_one_type(a, b, |a, b| match self {
            Arithmetic::Add => a.add(b),
            Arithmetic::Sub => a.sub(b),
            Arithmetic::Mul => a.mul(b),
            Arithmetic::Div if a.dtype().is_float() => a.div(b),
            Arithmetic::Div => divided(a, b, i64::wrapping_div),
            Arithmetic::Prelu if a.dtype().is_float() => a.prelu_of_slopes(b),
            Arithmetic::Prelu => a.gt(0)?.where_(a, a.mul(b)?),
        })
    }
}

pub(super) fn check_one_type(a: &Tensor, b: &Tensor) -> Result<()> {
    let [left, right] = [a.desc(), b.desc()];
    ensure!(
        left.dtype() == right.dtype(),
        TypeMismatch,
        "operands",
        "one type",
        "{left} and {right}"
    );
    Ok(())
}

/// `function` of the [`wide`] tensors, in the one type that they must have.
pub(super) fn of_one_type(
    a: &Tensor,
    b: &Tensor,
    function: impl FnOnce(&Tensor, &Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    check_one_type(a, b)?;
    cast(&function(&wide(a)?, &wide(b)?)?, a.dtype())
}

pub(super) fn select(mask: &Tensor, then: &Tensor, otherwise: &Tensor) -> Result<Tensor> {
    of_one_type(then, otherwise, |then, otherwise| mask.where_(then, otherwise))
}

/// A `division` of integers, none of which may be by zero.
fn divided(a: &Tensor, b: &Tensor, division: impl Fn(i64, i64) -> i64) -> Result<Tensor> {
    ensure!(!b.to_vec::<i64>()?.contains(&0), InvalidArgument, "divisor", "integers but 0", "0");
    zip(a, b, division)
}

pub(super) fn add(_: &Setup<'_>) -> Result<Kernel> {
    kernel(|inputs| Arithmetic::Add.of(&inputs[0], &inputs[1]))
}

pub(super) fn sub(_: &Setup<'_>) -> Result<Kernel> {
    kernel(|inputs| Arithmetic::Sub.of(&inputs[0], &inputs[1]))
}

pub(super) fn mul(_: &Setup<'_>) -> Result<Kernel> {
    kernel(|inputs| Arithmetic::Mul.of(&inputs[0], &inputs[1]))
}

pub(super) fn div(_: &Setup<'_>) -> Result<Kernel> {
    kernel(|inputs| Arithmetic::Div.of(&inputs[0], &inputs[1]))
}

pub(super) fn prelu(_: &Setup<'_>) -> Result<Kernel> {
    kernel(|inputs| Arithmetic::Prelu.of(&inputs[0], &inputs[1]))
}

pub(super) fn pow(_: &Setup<'_>) -> Result<Kernel> {
    kernel(|inputs| {
        let [base, exponent] = [&inputs[0], &inputs[1]];
        let is_number = exponent.desc().element_count() == 1 && !exponent.is_followed();
        match [base.dtype().is_float(), exponent.dtype().is_float()] {
            [true, _] if is_number => {
                base.powf(exponent.item()?)?.reshape(broadcast_dims(base.dims(), exponent.dims())?)
            }
            [false, false] => keeping_type(base, |base| zip(base, &wide(exponent)?, integer_power)),
            [false, true] if exponent.to_values()?.iter().all(|power| power.fract() == 0.0) => {
                keeping_type(base, |base| zip(base, &exponent.to_dtype(DType::I64)?, integer_power))
            }
            _ => cast(&scalar::pow(base, exponent)?, base.dtype()),
        }
    })
}

/// It wraps on overflow, and rounds a negative power towards zero.
fn integer_power(mut base: i64, exponent: i64) -> i64 {
    if exponent < 0 && base.unsigned_abs() != 1 {
        return 0;
    }
    let mut power: i64 = 1;
    let mut bits = exponent.unsigned_abs();
    while bits > 0 {
        if bits & 1 == 1 {
            power = power.wrapping_mul(base);
        }
        base = base.wrapping_mul(base);
        bits >>= 1;
    }
    power
}

/// With `fmod` the remainder has the sign of the dividend, and else that of the divisor.
pub(super) fn modulo(setup: &Setup<'_>) -> Result<Kernel> {
    let fmod = setup.or("fmod", false)?;
    kernel(move |inputs| {
        of_one_type(&inputs[0], &inputs[1], |a, b| match fmod {
            false => a.remainder(b),
            true if a.dtype().is_float() => {
                // Not `sign`, which would stop the gradient at zero.
                let signs = a.lt(0)?.to_dtype(a.dtype())?.affine(-2.0, 1.0)?;
                a.mul(&signs)?.remainder(b.abs()?)?.mul(&signs)
            }
            true => divided(a, b, i64::wrapping_rem),
        })
    })
}

/// Combines any number of inputs, from the left.
fn folded(inputs: &Inputs<'_>, function: fn(&Tensor, &Tensor) -> Result<Tensor>) -> Result<Tensor> {
    inputs.iter().skip(1).try_fold(inputs[0].clone(), |a, b| of_one_type(&a, b, function))
}

pub(super) fn max(_: &Setup<'_>) -> Result<Kernel> {
    kernel(|inputs| folded(inputs, Tensor::maximum))
}

pub(super) fn min(_: &Setup<'_>) -> Result<Kernel> {
    kernel(|inputs| folded(inputs, Tensor::minimum))
}

pub(super) fn sum(_: &Setup<'_>) -> Result<Kernel> {
    kernel(|inputs| folded(inputs, Tensor::add))
}

pub(super) fn mean(_: &Setup<'_>) -> Result<Kernel> {
    kernel(|inputs| keeping_type(&folded(inputs, Tensor::add)?, |sum| sum / inputs.0.len() as f32))
}

pub(super) fn where_(_: &Setup<'_>) -> Result<Kernel> {
    kernel(|inputs| select(&inputs[0], &inputs[1], &inputs[2]))
}
