//! Comparisons, and functions of booleans and of bits.

use super::arithmetic::{check_one_type, of_one_type};
use super::setup::{Kernel, Setup, kernel};
use super::values::wide;
use crate::Tensor;
use crate::autograd::ops::integers::zip;
use crate::error::{Result, ensure};

/// An operator that gives a boolean for each pair of elements.
fn predicate(holds: fn(&Tensor, &Tensor) -> Result<Tensor>) -> Result<Kernel> {
    kernel(move |inputs| {
        check_one_type(&inputs[0], &inputs[1])?;
        holds(&wide(&inputs[0])?, &wide(&inputs[1])?)
    })
}

pub(super) fn equal(_: &Setup<'_>) -> Result<Kernel> {
    predicate(|a, b| a.eq(b))
}

pub(super) fn less(_: &Setup<'_>) -> Result<Kernel> {
    predicate(|a, b| a.lt(b))
}

pub(super) fn less_or_equal(_: &Setup<'_>) -> Result<Kernel> {
    predicate(|a, b| a.le(b))
}

pub(super) fn greater(_: &Setup<'_>) -> Result<Kernel> {
    predicate(|a, b| a.gt(b))
}

pub(super) fn greater_or_equal(_: &Setup<'_>) -> Result<Kernel> {
    predicate(|a, b| a.ge(b))
}

pub(super) fn xor(_: &Setup<'_>) -> Result<Kernel> {
    predicate(|a, b| a.ne(b))
}

pub(super) fn and(_: &Setup<'_>) -> Result<Kernel> {
    predicate(Tensor::logical_and)
}

pub(super) fn or(_: &Setup<'_>) -> Result<Kernel> {
    predicate(Tensor::logical_or)
}

pub(super) fn not(_: &Setup<'_>) -> Result<Kernel> {
    kernel(|inputs| inputs[0].logical_not())
}

pub(super) fn is_nan(_: &Setup<'_>) -> Result<Kernel> {
    kernel(|inputs| inputs[0].isnan())
}

pub(super) fn is_inf(setup: &Setup<'_>) -> Result<Kernel> {
    let positive = setup.or("detect_positive", true)?;
    let negative = setup.or("detect_negative", true)?;
    kernel(move |inputs| match (positive, negative) {
        (true, true) => inputs[0].abs()?.eq(f32::INFINITY),
        (true, false) => inputs[0].eq(f32::INFINITY),
        (false, true) => inputs[0].eq(f32::NEG_INFINITY),
        (false, false) => Tensor::new(false)?.expand(inputs[0].dims()),
    })
}

/// `function` of each pair of integers.
fn of_bits(a: &Tensor, b: &Tensor, function: impl Fn(i64, i64) -> i64) -> Result<Tensor> {
    let desc = a.desc();
    ensure!(!desc.dtype().is_float(), TypeMismatch, "operands", "integers", "{desc}");
    of_one_type(a, b, |a, b| zip(a, b, function))
}

pub(super) fn bitwise_and(_: &Setup<'_>) -> Result<Kernel> {
    kernel(|inputs| of_bits(&inputs[0], &inputs[1], |a, b| a & b))
}

pub(super) fn bitwise_or(_: &Setup<'_>) -> Result<Kernel> {
    kernel(|inputs| of_bits(&inputs[0], &inputs[1], |a, b| a | b))
}

pub(super) fn bitwise_xor(_: &Setup<'_>) -> Result<Kernel> {
    kernel(|inputs| of_bits(&inputs[0], &inputs[1], |a, b| a ^ b))
}

pub(super) fn bitwise_not(_: &Setup<'_>) -> Result<Kernel> {
    kernel(|inputs| of_bits(&inputs[0], &inputs[0], |a, _| !a))
}

/// A count that is negative or too large shifts every bit out.
pub(super) fn bit_shift(setup: &Setup<'_>) -> Result<Kernel> {
    setup.required::<String>("direction")?;
    let is_left = setup.choice("direction", &[("LEFT", true), ("RIGHT", false)])?;
    kernel(move |inputs| {
        of_bits(&inputs[0], &inputs[1], |bits, count| {
            let count = u32::try_from(count).unwrap_or(u32::MAX);
            if is_left { bits.unbounded_shl(count) } else { bits.unbounded_shr(count) }
        })
    })
}
