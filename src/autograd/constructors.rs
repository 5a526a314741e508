//! Tensors that follow a pattern, or that are like another.

use super::graph::Tensor;
use super::ops::operand::Operand;
use crate::error::{Result, ensure};
use crate::memory::{DType, MemoryDesc};

impl Tensor {
    /// Every `step`th integer from `start` up to but not including `end`. For floats, convert them.
    ///
    /// ```
    /// use anydnn::Tensor;
    ///
    /// assert_eq!(Tensor::arange(3)?.to_vec::<i64>()?, [0, 1, 2]);
    /// assert_eq!(Tensor::arange_step(5, 0, -2)?.to_vec::<i64>()?, [5, 3, 1]);
    /// assert_eq!(Tensor::linspace(0.0, 1.0, 3)?.to_values()?, [0.0, 0.5, 1.0]);
    /// assert_eq!(Tensor::eye(2)?.to_values()?, [1.0, 0.0, 0.0, 1.0]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn arange_step(start: i64, end: i64, step: i64) -> Result<Tensor> {
        ensure!(step != 0, InvalidArgument, "step", "any but 0", "0");
        let distance = if (end > start) == (step > 0) { end.abs_diff(start) } else { 0 };
        let len = usize::try_from(distance.div_ceil(step.unsigned_abs())).unwrap_or(usize::MAX);
        Tensor::of_integers(&[len], |values| {
            for (index, value) in values.iter_mut().enumerate() {
                *value = start.wrapping_add(step.wrapping_mul(index as i64));
            }
        })
    }

    /// The first `len` integers from 0. [`arange_step`](Self::arange_step) has an example.
    pub fn arange(len: usize) -> Result<Tensor> {
        Tensor::arange_step(0, len.try_into().unwrap_or(i64::MAX), 1)
    }

    /// `len` evenly spaced f32 values from `start` to `end`, both included.
    pub fn linspace(start: f32, end: f32, len: usize) -> Result<Tensor> {
        Tensor::filled(&MemoryDesc::row_major([len], DType::F32)?, |values| {
            for (index, value) in values.iter_mut().enumerate() {
                let share = index as f64 / (len - 1).max(1) as f64;
                *value = (f64::from(start) * (1.0 - share) + f64::from(end) * share) as f32;
            }
        })
    }

    /// The f32 identity matrix.
    pub fn eye(size: usize) -> Result<Tensor> {
        Tensor::filled(&MemoryDesc::row_major([size, size], DType::F32)?, |values| {
            values.fill(0.0);
            values.iter_mut().step_by(size + 1).for_each(|value| *value = 1.0);
        })
    }

    /// A tensor with these dims, this type and this layout, and with `value` everywhere.
    ///
    /// ```
    /// let ids = anydnn::Tensor::new([4, 5])?;
    /// assert_eq!(ids.full_like(-100)?.to_vec::<i64>()?, [-100, -100]);
    /// assert_eq!(ids.zeros_like()?.dtype(), ids.ones_like()?.dtype());
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn full_like(&self, value: impl Operand) -> Result<Tensor> {
        let value = value.beside(self.dtype())?.detach().expand(self.dims());
        value
            .and_then(|value| value.copied(&self.desc().densified()?))
            .map_err(|error| error.during("full_like"))
    }

    /// The same with zeros.
    pub fn zeros_like(&self) -> Result<Tensor> {
        self.full_like(0.0)
    }

    /// The same with ones.
    pub fn ones_like(&self) -> Result<Tensor> {
        self.full_like(1.0)
    }

    /// Zeros that take no memory.
    pub(crate) fn repeated_zero(dims: &[usize], dtype: DType) -> Result<Tensor> {
        Tensor::zeros([])?.to_dtype(dtype)?.expand(dims)
    }
}
