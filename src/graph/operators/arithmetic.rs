//! Functions of several tensors that broadcast.

use super::setup::{Kernel, Setup, kernel};
use super::values::{cast, wide};
use crate::Tensor;
use crate::autograd::ops::integers::zip;
use crate::error::{Result, ensure, error};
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
            Arithmetic::Prelu => BinaryOp::Prelu,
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
            Arithmetic::Div => {
                ensure!(
                    !b.to_vec::<i64>()?.contains(&0),
                    InvalidArgument,
                    "divisor",
                    "integers but 0",
                    "0"
                );
                zip(a, b, i64::wrapping_div)
            }
            Arithmetic::Prelu if a.dtype().is_float() => a.prelu_of_slopes(b),
            Arithmetic::Prelu => a.gt(0)?.where_(a, a.mul(b)?),
        })
    }
}

/// `function` of the [`wide`] tensors, in the one type that they must have.
fn of_one_type(
    a: &Tensor,
    b: &Tensor,
    function: impl FnOnce(&Tensor, &Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let [left, right] = [a.desc(), b.desc()];
    ensure!(
        left.dtype() == right.dtype(),
        TypeMismatch,
        "operands",
        "one type",
        "{left} and {right}"
    );
    cast(&function(&wide(a)?, &wide(b)?)?, a.dtype())
}

pub(super) fn select(mask: &Tensor, then: &Tensor, otherwise: &Tensor) -> Result<Tensor> {
    of_one_type(then, otherwise, |then, otherwise| mask.where_(then, otherwise))
}

pub(super) fn add(_: &Setup<'_>) -> Result<Kernel> {
    kernel(|inputs| Arithmetic::Add.of(&inputs[0], &inputs[1]))
}

pub(super) fn sub(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn mul(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn div(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn pow(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn modulo(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn prelu(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn max(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn min(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn sum(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn mean(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn equal(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn less(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn less_or_equal(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn greater(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn greater_or_equal(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn and(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn or(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn xor(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn bit_shift(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn bitwise_and(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn bitwise_not(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn bitwise_or(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn bitwise_xor(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}

pub(super) fn where_(_: &Setup<'_>) -> Result<Kernel> {
    Err(error!(Unsupported, "operator", "one that is written", "a stub"))
}
