//! Picking elements by index or by mask.

use super::arithmetic::select;
use super::setup::{Kernel, Setup, kernel};
use super::values::{axis_of, integer, integers, keeping_type, size};
use crate::Tensor;
use crate::error::{Result, ensure};
use crate::memory::{DType, MAX_RANK, MemoryDesc};

/// An index into an axis of `len`, which may count from the end.
fn position(index: i64, len: usize) -> Result<usize> {
    let count = len as i64;
    ensure!(
        (-count..count).contains(&index),
        InvalidArgument,
        "index",
        "one inside an axis of {len}",
        "{index}"
    );
    Ok(if index < 0 { index + count } else { index } as usize)
}

/// Indices as row-major i64.
fn dense(indices: &Tensor) -> Result<Tensor> {
    let desc = indices.desc();
    ensure!(
        matches!(desc.dtype(), DType::I64 | DType::I32),
        TypeMismatch,
        "indices",
        "i64 or i32",
        "{desc}"
    );
    indices.in_layout(&MemoryDesc::row_major(desc.dims(), DType::I64)?)
}

/// Indices into an axis of `len` as i64, with those that count from the end counted from the start.
pub(super) fn from_start(indices: &Tensor, len: usize) -> Result<Tensor> {
    let indices = dense(indices)?;
    if indices.is_traced() {
        let from_end = indices.lt(0)?;
        return from_end.where_((&indices + len as i64)?, &indices);
    }
    let given = indices.integers()?;
    if given.iter().all(|&index| index >= 0) {
        return Ok(indices);
    }
    let len = len as i64;
    Tensor::of_integers(indices.dims(), |moved| {
        for (moved, &index) in moved.iter_mut().zip(given) {
            *moved = if (-len..0).contains(&index) { index + len } else { index };
        }
    })
}

pub(super) fn gather(setup: &Setup<'_>) -> Result<Kernel> {
    let axis = setup.or("axis", 0)?;
    kernel(move |inputs| {
        let [data, indices] = [&inputs[0], &inputs[1]];
        let axis = axis_of(axis, data.rank())?;
        let len = data.dims()[axis];
        let is_shape = data.dtype() == DType::I64 && data.rank() == 1 && len <= MAX_RANK;
        if is_shape && indices.desc().element_count() <= MAX_RANK {
            let shape = integers(data)?;
            let picked =
                integers(indices)?.into_iter().map(|index| Ok(shape[position(index, len)?]));
            Tensor::from_vec(indices.dims(), picked.collect::<Result<_>>()?)
        } else if indices.rank() == 0 {
            data.select(axis, position(integer(indices)?, len)? as isize)
        } else {
            data.index_select(axis, &from_start(indices, len)?)
        }
    })
}

pub(super) fn gather_elements(setup: &Setup<'_>) -> Result<Kernel> {
    let axis = setup.or("axis", 0)?;
    kernel(move |inputs| {
        let axis = axis_of(axis, inputs[0].rank())?;
        let indices = from_start(&inputs[1], inputs[0].dims()[axis])?;
        keeping_type(&inputs[0], |data| data.gather(axis, &indices))
    })
}

/// The operands of GatherND or ScatterND, with the axes that are indexed made one.
pub(super) struct Slices {
    /// The data, with a slice at each index of the first axis.
    pub data: Tensor,
    /// The number of the slice that each tuple of indices names.
    pub numbers: Tensor,
}

impl Slices {
    /// The last axis of `indices` holds the tuples. They leave out the first `batch_rank` axes, which the two share.
    pub fn new(data: &Tensor, indices: &Tensor, batch_rank: usize) -> Result<Slices> {
        let [dims, given] = [data.dims(), indices.dims()];
        let fits = given.split_last().is_some_and(|(&tuple_len, tuples)| {
            batch_rank + tuple_len <= dims.len() && tuples.starts_with(&dims[..batch_rank])
        });
        ensure!(
            fits,
            ShapeMismatch,
            "indices",
            "tuples into {dims:?} after {batch_rank} shared axes",
            "{given:?}"
        );
        let tuples = &given[..given.len() - 1];
        let tuple_len = given[tuples.len()];
        let (outer, inner) = dims.split_at(batch_rank + tuple_len);
        let per_batch: usize = tuples[batch_rank..].iter().product();
        let indices = dense(indices)?;
        let indices = indices.integers()?;
        let mut outcome = Ok(());
        let numbers = Tensor::of_integers(tuples, |numbers| {
            outcome = numbers.iter_mut().enumerate().try_for_each(|(tuple, number)| {
                let mut slice = tuple / per_batch;
                for (&index, &len) in indices[tuple * tuple_len..].iter().zip(&outer[batch_rank..])
                {
                    slice = slice * len + position(index, len)?;
                }
                *number = slice as i64;
                Ok(())
            });
        })?;
        outcome?;
        Ok(Slices { data: data.reshape([&[outer.iter().product()], inner].concat())?, numbers })
    }
}

pub(super) fn gather_nd(setup: &Setup<'_>) -> Result<Kernel> {
    let batch_rank = setup.or("batch_dims", 0)?;
    kernel(move |inputs| {
        let slices = Slices::new(&inputs[0], &inputs[1], batch_rank)?;
        slices.data.index_select(0, &slices.numbers)
    })
}

/// The elements along one axis.
pub(super) fn flat(x: &Tensor) -> Result<Tensor> {
    x.reshape([x.desc().element_count()])
}

pub(super) fn compress(setup: &Setup<'_>) -> Result<Kernel> {
    let axis = setup.optional("axis")?;
    kernel(move |inputs| {
        let condition = inputs[1].desc();
        ensure!(condition.rank() == 1, ShapeMismatch, "condition", "one axis", "{condition}");
        let kept = inputs[1].nonzero()?.squeeze(1)?;
        match axis {
            Some(axis) => inputs[0].index_select(axis_of(axis, inputs[0].rank())?, &kept),
            None => flat(&inputs[0])?.index_select(0, &kept),
        }
    })
}

pub(super) fn non_zero(_: &Setup<'_>) -> Result<Kernel> {
    kernel(|inputs| inputs[0].nonzero()?.transpose(0, 1))
}

/// A mask with `len` along `axis`, where `indices` has size 1. It is true at each index that is in range.
pub(super) fn one_hot_mask(indices: &Tensor, axis: usize, len: usize) -> Result<Tensor> {
    let mut dims = vec![1; indices.rank()];
    dims[axis] = len;
    indices.eq(Tensor::arange_step(0, len as i64, 1)?.reshape(dims)?)
}

pub(super) fn one_hot(setup: &Setup<'_>) -> Result<Kernel> {
    let axis = setup.or("axis", -1)?;
    let counts_from_end = setup.opset >= 11;
    kernel(move |inputs| {
        let axis = axis_of(axis, inputs[0].rank() + 1)?;
        let depth = size(&inputs[1].to_dtype(DType::I64)?)?;
        let values = inputs[2].reshape([2])?;
        let mut indices = inputs[0].to_dtype(DType::I64)?.unsqueeze(axis)?;
        if counts_from_end {
            indices = from_start(&indices, depth)?;
        }
        select(&one_hot_mask(&indices, axis, depth)?, &values.select(0, 1)?, &values.select(0, 0)?)
    })
}
