//! What flows between nodes, and ONNX's conventions for reading it.

use std::ops::Index;
use std::sync::Arc;

use crate::Tensor;
use crate::error::{Result, ensure, error};
use crate::memory::{DType, MemoryDesc};

/// The most integers in an input that lists sizes, axes or the like.
const MAX_LISTED: usize = 1 << 20;

#[derive(Clone, Debug)]
pub(crate) enum Value {
    Tensor(Tensor),
    Sequence(Arc<Vec<Tensor>>),
}

impl Value {
    pub fn tensor(&self) -> Result<&Tensor> {
        match self {
            Value::Tensor(tensor) => Ok(tensor),
            Value::Sequence(_) => Err(error!(TypeMismatch, "value", "a tensor", "a sequence")),
        }
    }
}

/// The tensors of a node. Those that its operator requires are there, and can be indexed.
pub(crate) struct Inputs<'a>(pub Vec<Option<&'a Tensor>>);

impl<'a> Inputs<'a> {
    pub fn of(values: impl Iterator<Item = Option<&'a Value>>) -> Result<Inputs<'a>> {
        let mut tensors = Vec::with_capacity(values.size_hint().0);
        for value in values {
            tensors.push(value.map(Value::tensor).transpose()?);
        }
        Ok(Inputs(tensors))
    }

    pub fn get(&self, index: usize) -> Option<&'a Tensor> {
        self.0.get(index).copied().flatten()
    }

    /// Those that are there.
    pub fn iter(&self) -> impl Iterator<Item = &'a Tensor> {
        self.0.iter().flatten().copied()
    }

    /// An optional list of integers.
    pub fn integers(&self, index: usize) -> Result<Option<Vec<i64>>> {
        self.get(index).map(integers).transpose()
    }
}

impl Index<usize> for Inputs<'_> {
    type Output = Tensor;

    fn index(&self, index: usize) -> &Tensor {
        self.get(index).expect("a node's required inputs have been checked")
    }
}

/// The elements of a short list.
pub(crate) fn integers(list: &Tensor) -> Result<Vec<i64>> {
    let desc = list.desc();
    ensure!(!desc.dtype().is_float(), TypeMismatch, "list", "integers", "{desc}");
    ensure!(
        desc.element_count() <= MAX_LISTED,
        TooLarge,
        "list",
        "at most {MAX_LISTED} integers",
        "{desc}"
    );
    if desc.dtype() == DType::I64
        && desc.rank() <= 1
        && desc.is_dense()
        && !desc.is_blocked()
        && desc.element_count() > 0
    {
        return Ok(list.integers()?.to_vec());
    }
    list.to_vec()
}

/// The one element of a tensor of integers.
pub(crate) fn integer(tensor: &Tensor) -> Result<i64> {
    match integers(tensor)?[..] {
        [number] => Ok(number),
        _ => Err(error!(ShapeMismatch, "scalar", "one element", "{tensor:?}")),
    }
}

/// The axes that a list names, or all.
pub(crate) fn axes_or_all(numbers: Option<&[i64]>, rank: usize) -> Result<Vec<usize>> {
    numbers.map_or_else(|| Ok((0..rank).collect()), |numbers| axes_of(numbers, rank))
}

/// A scalar that counts something.
pub(crate) fn size(scalar: &Tensor) -> Result<usize> {
    Ok(sizes(&[integer(scalar)?])?[0])
}

/// Integers that must not be negative.
pub(crate) fn sizes(list: &[i64]) -> Result<Vec<usize>> {
    let size = |&number: &i64| usize::try_from(number).ok().filter(|&size| size < crate::INFER / 2);
    list.iter().map(size).collect::<Option<_>>().ok_or_else(|| {
        error!(InvalidArgument, "sizes", "ones from 0 that memory can have", "{list:?}")
    })
}

/// An axis among `rank`, which may count from the end.
pub(crate) fn axis_of(number: i64, rank: usize) -> Result<usize> {
    let count = rank as i64;
    ensure!(
        (-count..count).contains(&number),
        InvalidArgument,
        "axis",
        "one of {rank}",
        "{number}"
    );
    Ok(number.rem_euclid(count) as usize)
}

/// Several such, which must be distinct.
pub(crate) fn axes_of(numbers: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut axes = Vec::new();
    for &number in numbers {
        let axis = axis_of(number, rank)?;
        ensure!(!axes.contains(&axis), InvalidArgument, "axes", "distinct ones", "{number} twice");
        axes.push(axis);
    }
    Ok(axes)
}

/// The dims of a function of tensors that broadcast.
pub(crate) fn broadcast_dims(a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
    let (mut dims, other) = if a.len() < b.len() { (b.to_vec(), a) } else { (a.to_vec(), b) };
    for (size, &other) in dims.iter_mut().rev().zip(other.iter().rev()) {
        ensure!(
            *size == other || *size == 1 || other == 1,
            ShapeMismatch,
            "operands",
            "dims that broadcast",
            "{a:?} and {b:?}"
        );
        *size = if *size == 1 { other } else { *size };
    }
    Ok(dims)
}

/// ONNX's conversion. Unlike ours for the quantized types, it rounds towards zero and wraps.
pub(crate) fn cast(tensor: &Tensor, dtype: DType) -> Result<Tensor> {
    if !dtype.is_quantized() || tensor.dtype() == dtype {
        return tensor.to_dtype(dtype);
    }
    let wide = tensor.in_layout(&MemoryDesc::row_major(tensor.dims(), DType::I64)?)?;
    let values = wide.integers()?;
    let wrap = |value: i64| match dtype {
        DType::U8 => i64::from(value as u8),
        DType::I8 => i64::from(value as i8),
        _ => i64::from(value as i32),
    };
    Tensor::of_integers(tensor.dims(), |wrapped| {
        wrapped.iter_mut().zip(values).for_each(|(to, &from)| *to = wrap(from))
    })?
    .to_dtype(dtype)
}

/// The tensor in a type that tensor operations take: i64 for the narrower integers.
pub(crate) fn wide(tensor: &Tensor) -> Result<Tensor> {
    if tensor.dtype().is_quantized() { tensor.to_dtype(DType::I64) } else { Ok(tensor.clone()) }
}

/// `function` of the [`wide`] tensor, in the type that it had.
pub(crate) fn keeping_type(
    tensor: &Tensor,
    function: impl FnOnce(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    cast(&function(&wide(tensor)?)?, tensor.dtype())
}

/// The permutation that undoes `axes`.
pub(crate) fn inverse(axes: &[usize]) -> Vec<usize> {
    let mut inverse = Vec::from_iter(0..axes.len());
    inverse.sort_by_key(|&axis| axes[axis]);
    inverse
}
