//! Sequences of tensors.

use std::sync::Arc;

use super::arithmetic::check_one_type;
use super::setup::{Kernel, Setup, kernel_of_values};
use super::values::{Inputs, Value, axis_of, integer, integers, size, sizes};
use crate::Tensor;
use crate::error::{Result, ensure, error};

/// The kernel of an operator whose first input is a sequence. Its tensors keep their numbers, from 1.
fn kernel_of_sequence(
    run: impl Fn(&[Tensor], &Inputs<'_>) -> Result<Value> + Send + Sync + 'static,
) -> Result<Kernel> {
    kernel_of_values(move |values| {
        let [Some(Value::Sequence(tensors)), others @ ..] = values else {
            return Err(error!(TypeMismatch, "input", "a sequence", "a tensor"));
        };
        Ok(vec![run(tensors, &Inputs::of([None].iter().chain(others).copied())?)?])
    })
}

fn sequence(tensors: Vec<Tensor>) -> Value {
    Value::Sequence(Arc::new(tensors))
}

/// A position below `end` in a sequence of `len` tensors. A negative one counts back from `len`.
fn index_of(position: i64, len: usize, end: usize) -> Result<usize> {
    let index = if position < 0 { position + len as i64 } else { position };
    usize::try_from(index).ok().filter(|&index| index < end).ok_or_else(|| {
        error!(InvalidArgument, "position", "one in a sequence of {len}", "{position}")
    })
}

pub(super) fn sequence_construct(_: &Setup<'_>) -> Result<Kernel> {
    kernel_of_values(|values| {
        let inputs = Inputs::of(values.iter().copied())?;
        inputs.iter().try_for_each(|tensor| check_one_type(&inputs[0], tensor))?;
        Ok(vec![sequence(inputs.iter().cloned().collect())])
    })
}

pub(super) fn sequence_empty(setup: &Setup<'_>) -> Result<Kernel> {
    // A sequence has the type of its tensors.
    setup.dtype("dtype")?;
    kernel_of_values(|_| Ok(vec![sequence(Vec::new())]))
}

pub(super) fn sequence_at(_: &Setup<'_>) -> Result<Kernel> {
    kernel_of_sequence(|tensors, inputs| {
        let len = tensors.len();
        Ok(Value::Tensor(tensors[index_of(integer(&inputs[1])?, len, len)?].clone()))
    })
}

pub(super) fn sequence_insert(_: &Setup<'_>) -> Result<Kernel> {
    kernel_of_sequence(|tensors, inputs| {
        let len = tensors.len();
        let position = inputs.get(2).map_or(Ok(len as i64), integer)?;
        let (before, after) = tensors.split_at(index_of(position, len, len + 1)?);
        if let Some(first) = tensors.first() {
            check_one_type(first, &inputs[1])?;
        }
        Ok(sequence([before, std::slice::from_ref(&inputs[1]), after].concat()))
    })
}

pub(super) fn sequence_erase(_: &Setup<'_>) -> Result<Kernel> {
    kernel_of_sequence(|tensors, inputs| {
        let len = tensors.len();
        let index = index_of(inputs.get(1).map_or(Ok(-1), integer)?, len, len)?;
        Ok(sequence([&tensors[..index], &tensors[index + 1..]].concat()))
    })
}

pub(super) fn sequence_length(_: &Setup<'_>) -> Result<Kernel> {
    kernel_of_sequence(|tensors, _| Tensor::new(tensors.len() as i64).map(Value::Tensor))
}

pub(super) fn split_to_sequence(setup: &Setup<'_>) -> Result<Kernel> {
    let axis = setup.or("axis", 0)?;
    let keeps_dims = setup.or("keepdims", true)?;
    kernel_of_values(move |values| {
        let inputs = Inputs::of(values.iter().copied())?;
        let x = &inputs[0];
        let axis = axis_of(axis, x.rank())?;
        let pieces = match inputs.get(1) {
            Some(each) if each.rank() == 0 => x.split(size(each)?, axis)?,
            Some(list) => x.split_with_sizes(sizes(&integers(list)?)?, axis)?,
            None if keeps_dims && x.dims()[axis] > 0 => x.split(1, axis)?,
            None => x.unbind(axis)?,
        };
        Ok(vec![sequence(pieces)])
    })
}

pub(super) fn concat_from_sequence(setup: &Setup<'_>) -> Result<Kernel> {
    let axis = setup.required("axis")?;
    let stacks = setup.or("new_axis", false)?;
    kernel_of_sequence(move |tensors, _| {
        ensure!(!tensors.is_empty(), InvalidArgument, "sequence", "a tensor or more", "none");
        let axis = axis_of(axis, tensors[0].rank() + usize::from(stacks))?;
        if stacks { Tensor::stack(tensors, axis) } else { Tensor::concat(tensors, axis) }
            .map(Value::Tensor)
    })
}
