//! Pooling and unpooling.

use super::gather::flat;
use super::pool_windows::{PoolAttributes, PoolWindows};
use super::setup::{Kernel, Setup, kernel, kernel_of_several};
use super::values::{keeping_type, sizes, wide};
use super::windows::{AutoPad, Placed, Windows};
use crate::Tensor;
use crate::autograd::ops::pool::Pooling;
use crate::error::{Result, ensure};
use crate::memory::DType;

/// `pool` of `x`, unless that is empty, which the primitive refuses.
fn unless_empty(
    x: &Tensor,
    windows: &PoolWindows,
    pool: impl FnOnce() -> Result<Tensor>,
) -> Result<Tensor> {
    if x.dims().contains(&0) {
        return Tensor::repeated_zero(&[&x.dims()[..2], &windows.outputs].concat(), x.dtype());
    }
    pool()
}

pub(super) fn max_pool(setup: &Setup<'_>) -> Result<Kernel> {
    let attributes = PoolAttributes::read(setup)?;
    let is_column_major = setup.or("storage_order", false)?;
    let gives_indices = setup.has_output(1);
    kernel_of_several(move |inputs| {
        let x = &inputs[0];
        let windows = attributes.place(x.dims())?;
        let maxima = unless_empty(x, &windows, || maxima(x, &windows))?;
        if !gives_indices {
            return Ok(vec![maxima]);
        }
        let indices = windows.with_padding(Some(windows.placed.before.clone()), false).at_maxima(
            Some(&windows.placed.dilations),
            &wide(x)?.detach(),
            &element_numbers(x, is_column_major)?,
            maxima.dims(),
        )?;
        Ok(vec![maxima, indices])
    })
}

fn maxima(x: &Tensor, windows: &PoolWindows) -> Result<Tensor> {
    let dilation = Some(windows.placed.dilations.clone());
    if let Some(windows) = windows.native(false) {
        return x.pool(Pooling::Max { windows, dilation });
    }
    let padded = windows.padded(&x.floating()?, f32::NEG_INFINITY)?;
    padded
        .pool(Pooling::Max { windows: windows.with_padding(None, false), dilation })?
        .to_dtype(x.dtype())
}

/// The flat index of each element. Only the spatial axes can be column-major.
fn element_numbers(x: &Tensor, is_column_major: bool) -> Result<Tensor> {
    let mut order = Vec::from_iter(0..x.rank());
    if is_column_major {
        order[2..].reverse();
    }
    Tensor::arange_step(0, x.desc().element_count() as i64, 1)?
        .reshape(Vec::from_iter(order.iter().map(|&axis| x.dims()[axis])))?
        .permute(order)
}

/// The average of all the taps of each window, of which those outside the input are zeros.
fn averages_with_zeros(x: &Tensor, windows: &PoolWindows) -> Result<Tensor> {
    let padded = windows.padded(x, 0.0)?;
    if !windows.is_dilated() {
        return padded.pool(Pooling::Average {
            windows: windows.with_padding(None, false),
            counts_padding: true,
        });
    }
    (2..x.rank()).try_fold(padded, |x, axis| {
        x.index_select(axis, &windows.taps(axis - 2)?)?.mean_over([axis + 1], false)
    })
}

/// The function of a node that has AveragePool's attributes.
pub(super) fn average_pool_of(
    setup: &Setup<'_>,
) -> Result<impl Fn(&Tensor) -> Result<Tensor> + use<>> {
    let attributes = PoolAttributes::read(setup)?;
    let counts_padding = setup.or("count_include_pad", false)?;
    Ok(move |x: &Tensor| {
        let windows = attributes.place(x.dims())?;
        unless_empty(x, &windows, || match windows.native(counts_padding) {
            Some(native) if !windows.is_dilated() => {
                x.pool(Pooling::Average { windows: native, counts_padding })
            }
            _ => averages_with_zeros(&x.to_dtype(DType::F32)?, &windows)?
                .div(&windows.counted_shares(counts_padding)?)?
                .to_dtype(x.dtype()),
        })
    })
}

pub(super) fn average_pool(setup: &Setup<'_>) -> Result<Kernel> {
    let pool = average_pool_of(setup)?;
    kernel(move |inputs| pool(&inputs[0]))
}

/// The `p` of a norm.
fn norm_order(setup: &Setup<'_>) -> Result<f32> {
    let p: usize = setup.or("p", 2)?;
    ensure!(p > 0, InvalidFile, "p", "an integer from 1", "{p}");
    Ok(p as f32)
}

pub(super) fn lp_pool(setup: &Setup<'_>) -> Result<Kernel> {
    let attributes = PoolAttributes::read(setup)?;
    let p = norm_order(setup)?;
    kernel(move |inputs| {
        let x = &inputs[0];
        let windows = attributes.place(x.dims())?;
        let taps: f32 = windows.placed.kernel.iter().map(|&size| size as f32).product();
        unless_empty(x, &windows, || {
            let powers = x.to_dtype(DType::F32)?.abs()?.powf(p)?;
            (averages_with_zeros(&powers, &windows)? * taps)?.root(p)?.to_dtype(x.dtype())
        })
    })
}

fn spatial_axes(x: &Tensor) -> Vec<usize> {
    Vec::from_iter(2..x.rank())
}

pub(super) fn global_average_pool(_: &Setup<'_>) -> Result<Kernel> {
    kernel(|inputs| inputs[0].mean_over(spatial_axes(&inputs[0]), true))
}

pub(super) fn global_max_pool(_: &Setup<'_>) -> Result<Kernel> {
    kernel(|inputs| keeping_type(&inputs[0], |x| x.max_over(spatial_axes(x), true)))
}

pub(super) fn global_lp_pool(setup: &Setup<'_>) -> Result<Kernel> {
    let p = norm_order(setup)?;
    kernel(move |inputs| inputs[0].norm_over(spatial_axes(&inputs[0]), p, true))
}

/// The indices are into the whole result, flattened.
pub(super) fn max_unpool(setup: &Setup<'_>) -> Result<Kernel> {
    let windows = Windows::read(setup)?;
    let kernel_dims: Vec<usize> = setup.required("kernel_shape")?;
    ensure!(windows.auto_pad == AutoPad::Explicit, InvalidFile, "auto_pad", "none", "one");
    kernel(move |inputs| {
        let [x, indices] = [&inputs[0], &inputs[1]];
        let given = indices.dims();
        ensure!(given == x.dims(), ShapeMismatch, "indices", "the dims of {x:?}", "{given:?}");
        let dims = match inputs.integers(2)? {
            Some(dims) => sizes(&dims)?,
            None => unpooled_dims(x.dims(), &windows.place(x.dims(), &kernel_dims)?),
        };
        let zeros = flat(&Tensor::repeated_zero(&dims, x.dtype())?)?;
        zeros.scatter(0, &flat(indices)?, flat(x)?)?.reshape(dims)
    })
}

/// The least dims that pool to `pooled`.
fn unpooled_dims(pooled: &[usize], placed: &Placed) -> Vec<usize> {
    let mut dims = pooled.to_vec();
    for (axis, size) in dims[2..].iter_mut().enumerate() {
        let last_start = size.saturating_sub(1).saturating_mul(placed.strides[axis]);
        let padding = placed.before[axis] + placed.after[axis];
        *size = last_start.saturating_add(placed.extent(axis)).saturating_sub(padding);
    }
    dims
}
