//! Numbers in place of tensors, and tensors of different kinds of type.

use crate::Result;
use crate::autograd::graph::Tensor;
use crate::memory::DType;

/// A tensor, an `f32` or an `i64`. A number takes the type of the tensor beside it, unless that would lose
/// its kind. It cannot be implemented outside this crate.
pub trait Operand: sealed::Operand {}

pub(crate) mod sealed {
    use super::{DType, Result, Tensor};

    #[doc(hidden)]
    pub trait Operand {
        /// As a tensor to combine with one of this type.
        fn beside(self, dtype: DType) -> Result<Tensor>;

        fn as_tensor(&self) -> Option<&Tensor> {
            None
        }
    }
}

impl Operand for &Tensor {}
impl Operand for Tensor {}
impl Operand for f32 {}
impl Operand for i64 {}

impl sealed::Operand for &Tensor {
    fn beside(self, _: DType) -> Result<Tensor> {
        Ok(self.clone())
    }

    fn as_tensor(&self) -> Option<&Tensor> {
        Some(self)
    }
}

impl sealed::Operand for Tensor {
    fn beside(self, _: DType) -> Result<Tensor> {
        Ok(self)
    }

    fn as_tensor(&self) -> Option<&Tensor> {
        Some(self)
    }
}

impl sealed::Operand for f32 {
    fn beside(self, dtype: DType) -> Result<Tensor> {
        Tensor::full([], self)?.to_dtype(if dtype.is_float() { dtype } else { DType::F32 })
    }
}

impl sealed::Operand for i64 {
    fn beside(self, dtype: DType) -> Result<Tensor> {
        Tensor::new(self)?.to_dtype(if dtype.is_float() { dtype } else { DType::I64 })
    }
}

/// Both in the wider kind of their types: floats before integers, and those before booleans. Two kinds of
/// float stay as they are, for the operation to refuse.
pub(super) fn promoted(a: &Tensor, b: &Tensor) -> Result<[Tensor; 2]> {
    let dtype = match [a.dtype(), b.dtype()] {
        [left, right] if left.is_float() && right.is_float() => return Ok([a.clone(), b.clone()]),
        [left, right] if right.is_float() || left == DType::Bool => right,
        [left, _] => left,
    };
    Ok([a.to_dtype(dtype)?, b.to_dtype(dtype)?])
}

impl Tensor {
    /// Itself if it is floating-point, and else in f32.
    pub(crate) fn floating(&self) -> Result<Tensor> {
        if self.dtype().is_float() { Ok(self.clone()) } else { self.to_dtype(DType::F32) }
    }
}
