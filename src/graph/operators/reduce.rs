//! Reductions, running sums and rankings.

use super::arithmetic::Arithmetic;
use super::setup::{Kernel, Setup, kernel, kernel_of_several};
use super::shapes::attribute_or_input;
use super::values::{axes_of, axis_of, cast, integer, keeping_type, size, wide};
use crate::memory::DType;
use crate::{Result, Tensor};

/// An operator from a `function` that reduces some axes to size 1. It may give any type.
fn reduction(
    setup: &Setup<'_>,
    function: fn(&Tensor, &[usize]) -> Result<Tensor>,
) -> Result<Kernel> {
    let axes = attribute_or_input(setup, "axes")?;
    let keeps_dims = setup.or("keepdims", true)?;
    let empty_is_none = setup.or("noop_with_empty_axes", false)?;
    kernel(move |inputs| {
        let x = &inputs[0];
        let mut axes = axes_of(&axes(inputs)?.unwrap_or_default(), x.rank())?;
        if axes.is_empty() && !empty_is_none {
            axes.extend(0..x.rank());
        }
        let result = cast(&function(x, &axes)?, x.dtype())?;
        if keeps_dims {
            return Ok(result);
        }
        let others = (0..x.rank()).filter(|axis| !axes.contains(axis));
        result.reshape(Vec::from_iter(others.map(|axis| x.dims()[axis])))
    })
}

/// The number of elements that go into each result.
fn reduced_count(x: &Tensor, axes: &[usize]) -> usize {
    axes.iter().map(|&axis| x.dims()[axis]).product()
}

/// The result of a reduction over no elements, which is its `identity`.
fn of_nothing(x: &Tensor, axes: &[usize], identity: f32) -> Result<Tensor> {
    let mut dims = x.dims().to_vec();
    axes.iter().for_each(|&axis| dims[axis] = 1);
    // An infinity saturates at the limit of an integer type. The least boolean is false.
    let identity = if x.dtype() == DType::Bool { identity.max(0.0) } else { identity };
    Tensor::new(identity)?.to_dtype(x.dtype())?.expand(dims)
}

/// The tensor in a type whose partial results are not rounded to 16 bits.
fn widest(x: &Tensor) -> Result<Tensor> {
    x.to_dtype(if x.dtype().is_float() { DType::F32 } else { DType::I64 })
}

pub(super) fn reduce_sum(setup: &Setup<'_>) -> Result<Kernel> {
    reduction(setup, |x, axes| wide(x)?.sum_over(axes, true))
}

pub(super) fn reduce_mean(setup: &Setup<'_>) -> Result<Kernel> {
    reduction(setup, |x, axes| {
        if x.dtype().is_float() {
            return x.mean_over(axes, true);
        }
        let count = Tensor::new(reduced_count(x, axes).max(1) as i64)?;
        Arithmetic::Div.of(&wide(x)?.sum_over(axes, true)?, &count)
    })
}

pub(super) fn reduce_max(setup: &Setup<'_>) -> Result<Kernel> {
    reduction(setup, |x, axes| match reduced_count(x, axes) {
        0 => of_nothing(x, axes, f32::NEG_INFINITY),
        _ => wide(x)?.max_over(axes, true),
    })
}

pub(super) fn reduce_min(setup: &Setup<'_>) -> Result<Kernel> {
    reduction(setup, |x, axes| match reduced_count(x, axes) {
        0 => of_nothing(x, axes, f32::INFINITY),
        _ => wide(x)?.min_over(axes, true),
    })
}

pub(super) fn reduce_prod(setup: &Setup<'_>) -> Result<Kernel> {
    reduction(setup, |x, axes| match reduced_count(x, axes) {
        0 => of_nothing(x, axes, 1.0),
        _ => axes.iter().try_fold(widest(x)?, |x, &axis| product_along(x, axis)),
    })
}

/// Multiplies one half of an axis by the other, until one element is left.
fn product_along(mut x: Tensor, axis: usize) -> Result<Tensor> {
    while x.dims()[axis] > 1 {
        let half = x.dims()[axis] / 2;
        let products = x.slice(axis, ..half)?.mul(&x.slice(axis, half..2 * half)?)?;
        x = Tensor::concat([&products, &x.slice(axis, 2 * half..)?], axis)?;
    }
    Ok(x)
}

pub(super) fn reduce_l1(setup: &Setup<'_>) -> Result<Kernel> {
    reduction(setup, |x, axes| wide(x)?.abs()?.sum_over(axes, true))
}

pub(super) fn reduce_l2(setup: &Setup<'_>) -> Result<Kernel> {
    reduction(setup, |x, axes| x.floating()?.norm_over(axes, 2.0, true))
}

pub(super) fn reduce_log_sum(setup: &Setup<'_>) -> Result<Kernel> {
    reduction(setup, |x, axes| widest(x)?.sum_over(axes, true)?.log())
}

pub(super) fn reduce_log_sum_exp(setup: &Setup<'_>) -> Result<Kernel> {
    reduction(setup, |x, axes| x.floating()?.logsumexp_over(axes, true))
}

pub(super) fn reduce_sum_square(setup: &Setup<'_>) -> Result<Kernel> {
    reduction(setup, |x, axes| {
        let x = widest(x)?;
        x.mul(&x)?.sum_over(axes, true)
    })
}

/// An operator from a function that finds the index of the `first` extreme along an axis, and may keep that axis.
fn arg_extreme(
    setup: &Setup<'_>,
    first: fn(&Tensor, usize, bool) -> Result<Tensor>,
) -> Result<Kernel> {
    let axis = setup.or("axis", 0)?;
    let keeps_dim = setup.or("keepdims", true)?;
    let selects_last = setup.or("select_last_index", false)?;
    kernel(move |inputs| {
        let x = wide(&inputs[0])?;
        let axis = axis_of(axis, x.rank())?;
        if selects_last {
            (x.dims()[axis] as i64 - 1) - first(&x.flip([axis])?, axis, keeps_dim)?
        } else {
            first(&x, axis, keeps_dim)
        }
    })
}

pub(super) fn arg_max(setup: &Setup<'_>) -> Result<Kernel> {
    arg_extreme(setup, Tensor::argmax_along)
}

pub(super) fn arg_min(setup: &Setup<'_>) -> Result<Kernel> {
    arg_extreme(setup, |x, axis, keeps_dim| Ok(x.min_along(axis, keeps_dim)?.1))
}

pub(super) fn top_k(setup: &Setup<'_>) -> Result<Kernel> {
    let axis = setup.or("axis", -1)?;
    let largest = setup.or("largest", true)?;
    // Where any order will do, so does the sorted one.
    setup.optional::<bool>("sorted")?;
    kernel_of_several(move |inputs| {
        let x = &inputs[0];
        let k = size(&inputs[1])?;
        let (values, indices) = wide(x)?.topk(k, axis_of(axis, x.rank())?, largest)?;
        Ok(vec![cast(&values, x.dtype())?, indices])
    })
}

pub(super) fn cum_sum(setup: &Setup<'_>) -> Result<Kernel> {
    let is_exclusive = setup.or("exclusive", false)?;
    let is_reversed = setup.or("reverse", false)?;
    kernel(move |inputs| {
        let axis = axis_of(integer(&inputs[1])?, inputs[0].rank())?;
        let len = inputs[0].dims()[axis];
        let oriented = |x: &Tensor| if is_reversed { x.flip([axis]) } else { Ok(x.clone()) };
        keeping_type(&inputs[0], |x| {
            let mut terms = oriented(x)?;
            if is_exclusive && len > 0 {
                let zeros = terms.slice(axis, ..1)?.zeros_like()?;
                terms = Tensor::concat([&zeros, &terms.slice(axis, ..len - 1)?], axis)?;
            }
            oriented(&terms.cumsum(axis)?)
        })
    })
}
