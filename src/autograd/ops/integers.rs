//! Arithmetic on integers and booleans, which is exact, and wraps on overflow.

use super::pointwise::joint_desc;
use crate::autograd::graph::Tensor;
use crate::error::{Result, error};
use crate::memory::{DType, MemoryDesc};
use crate::primitive::{BinaryOp, ReduceOp};

/// `function` of each pair of elements of two tensors that broadcast, as i64.
pub(crate) fn zip(a: &Tensor, b: &Tensor, function: impl Fn(i64, i64) -> i64) -> Result<Tensor> {
    let desc = joint_desc(a.desc(), b.desc())?.with_dtype(DType::I64);
    let spread = |tensor: &Tensor| match tensor.desc().element_count() {
        1 => tensor.in_layout(&MemoryDesc::row_major(tensor.dims(), DType::I64)?),
        _ => tensor.redescribed(|own| own.broadcast(desc.dims()))?.in_layout(&desc),
    };
    let [a, b] = [spread(a)?, spread(b)?];
    Tensor::written(&desc, |dst| {
        let results = dst.data.i64s().iter_mut();
        match [a.integers()?, b.integers()?] {
            [a, &[b]] => results.zip(a).for_each(|(result, &a)| *result = function(a, b)),
            [&[a], b] => results.zip(b).for_each(|(result, &b)| *result = function(a, b)),
            [a, b] => {
                results.zip(a.iter().zip(b)).for_each(|(result, (&a, &b))| *result = function(a, b))
            }
        }
        Ok(())
    })
}

/// `function` of two tensors of one type, in that type.
pub(super) fn combine(function: BinaryOp, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let dtype = a.dtype();
    let result = match function {
        BinaryOp::Add => zip(a, b, i64::wrapping_add),
        BinaryOp::Sub if dtype != DType::Bool => zip(a, b, i64::wrapping_sub),
        BinaryOp::Mul => zip(a, b, i64::wrapping_mul),
        BinaryOp::Max => zip(a, b, i64::max),
        BinaryOp::Min => zip(a, b, i64::min),
        _ => Err(error!(TypeMismatch, "operands", "numbers", "{dtype}")),
    };
    result?.to_dtype(dtype)
}

/// Reduces `input` to `dims`, which have 1 in place of the sizes of `axes`. A sum is i64.
pub(super) fn reduce(
    function: ReduceOp,
    input: &Tensor,
    axes: &[usize],
    dims: &[usize],
) -> Result<Tensor> {
    let dtype = input.dtype();
    let mut order = Vec::from_iter(0..input.rank());
    order.sort_by_key(|axis| axes.contains(axis));
    let rows =
        input.in_layout(&MemoryDesc::ordered(input.dims(), DType::I64, order.into_iter(), &[])?)?;
    let values = rows.integers()?;
    let fold = |of_row: &dyn Fn(&[i64]) -> i64| {
        Tensor::of_integers(dims, |results| {
            let len = values.len() / results.len().max(1);
            results
                .iter_mut()
                .enumerate()
                .for_each(|(row, result)| *result = of_row(&values[row * len..][..len]));
        })
    };
    match function {
        ReduceOp::Sum => fold(&|row| row.iter().copied().fold(0, i64::wrapping_add)),
        ReduceOp::Max => fold(&|row| row.iter().copied().fold(i64::MIN, i64::max))?.to_dtype(dtype),
        ReduceOp::Min => fold(&|row| row.iter().copied().fold(i64::MAX, i64::min))?.to_dtype(dtype),
        ReduceOp::Mean | ReduceOp::SumOfSquares => {
            Err(error!(TypeMismatch, "input", "a floating-point type", "{dtype}"))
        }
    }
}
