//! Picking whole slices by index, and adding them back. Each is the other's gradient.

use anydnn_kernels::ScratchSize;
use anydnn_kernels::index::one_hot;

use super::along::{along, check_indices, computed, dense_indices, ordered_like, resized};
use crate::autograd::apply::apply;
use crate::autograd::graph::{BackwardStep, Gradients, Tensor};
use crate::autograd::op::{Inputs, Op};
use crate::autograd::packing::KernelWeights;
use crate::error::{Result, ensure};
use crate::memory::{DType, MemoryDesc};

impl Tensor {
    /// The slices along `axis` that an i64 tensor names. Its dims take the place of that axis, so with
    /// axis 0 this is also PyTorch's `x[index]`. An index out of range is an error that gives it.
    ///
    /// ```
    /// use anydnn::Tensor;
    ///
    /// let x = Tensor::new([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]])?;
    /// assert_eq!(x.index_select(1, &Tensor::new([2, 0])?)?.to_values()?, [3.0, 1.0, 6.0, 4.0]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn index_select(&self, axis: usize, index: &Tensor) -> Result<Tensor> {
        self.select_slices(self.checked_axis(axis, "index_select")?, index, None)
    }

    /// For each of these i64 indices, that row of `weight`, which is `[rows, features]`. The row
    /// `padding_index` gets no gradient.
    ///
    /// ```
    /// use anydnn::Tensor;
    ///
    /// let vectors = Tensor::new([[1, 1, 0]])?.embedding(&Tensor::eye(4)?, None)?;
    /// assert_eq!(vectors.dims(), [1, 3, 4]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn embedding(&self, weight: &Tensor, padding_index: Option<usize>) -> Result<Tensor> {
        let checked = || {
            let dims = weight.dims();
            ensure!(dims.len() == 2, ShapeMismatch, "weight", "dims [rows, features]", "{dims:?}");
            if let Some(index) = padding_index {
                ensure!(
                    index < dims[0],
                    InvalidArgument,
                    "padding_index",
                    "a row of {dims:?}",
                    "{index}"
                );
            }
            weight.select_slices(0, self, padding_index)
        };
        checked().map_err(|error| error.during("embedding"))
    }

    /// For each of these i64 indices, a new last axis of `classes` integers, with 1 at the index.
    ///
    /// ```
    /// assert_eq!(anydnn::Tensor::new([2, 0])?.one_hot(3)?.to_vec::<i64>()?, [0, 0, 1, 1, 0, 0]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn one_hot(&self, classes: usize) -> Result<Tensor> {
        apply(OneHot { classes }, &[self])
    }

    /// The indices of the elements that are true or not zero, in row-major order: i64 `[count, rank]`.
    ///
    /// ```
    /// assert_eq!(anydnn::Tensor::eye(2)?.nonzero()?.to_vec::<i64>()?, [0, 0, 1, 1]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn nonzero(&self) -> Result<Tensor> {
        apply(Nonzero, &[self])
    }

    /// The elements where `mask` is true, as PyTorch's `x[mask]`. The mask has the first axes of this tensor,
    /// which become one.
    ///
    /// ```
    /// let x = anydnn::Tensor::new([1.0, -2.0, 3.0])?;
    /// assert_eq!(x.masked_select(&x.gt(0.0)?)?.to_values()?, [1.0, 3.0]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn masked_select(&self, mask: &Tensor) -> Result<Tensor> {
        let checked = || {
            let dims = self.dims();
            let given = mask.desc();
            ensure!(given.dtype() == DType::Bool, TypeMismatch, "mask", "booleans", "{given}");
            ensure!(
                dims.starts_with(given.dims()),
                ShapeMismatch,
                "mask",
                "the first of {dims:?}",
                "{given}"
            );
            let count = given.element_count();
            let rows = self.reshape([&[count], &dims[given.rank()..]].concat())?;
            rows.index_select(0, &mask.reshape([count])?.nonzero()?.squeeze(1)?)
        };
        checked().map_err(|error| error.during("masked_select"))
    }

    fn select_slices(&self, axis: usize, index: &Tensor, frozen: Option<usize>) -> Result<Tensor> {
        let flat = index.reshape([index.desc().element_count()])?;
        let picked = apply(IndexSelect { axis, frozen }, &[self, &flat])?;
        picked.reshape([&self.dims()[..axis], index.dims(), &self.dims()[axis + 1..]].concat())
    }
}

/// Its inputs are a tensor and a vector of indices.
#[derive(Clone, Copy, Debug)]
pub(crate) struct IndexSelect {
    pub axis: usize,
    /// The slice that gets no gradient.
    pub frozen: Option<usize>,
}

impl Op for IndexSelect {
    /// The indices, dense.
    type Saved = Tensor;

    fn name(&self) -> &'static str {
        "index_select"
    }

    fn takes_quantized(&self) -> bool {
        true
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Tensor)> {
        let input = inputs[0];
        let count = inputs[1].dims()[0];
        let indices = dense_indices(inputs[1], &MemoryDesc::row_major([count], DType::I64)?)?;
        check_indices(indices.integers()?, input.dims()[self.axis])?;
        // Weights in a kernel's blocks have their rows restored once.
        let dense = match input.desc().is_blocked() && input.rank() == 2 {
            true => MemoryDesc::row_major(input.dims(), input.dtype())?,
            false => input.desc().dense_unblocked()?,
        };
        let source = if input.desc().has_layout_of(&dense) {
            KernelWeights::AsGiven(input.detach())
        } else {
            input.packed(input, &dense)?
        };
        let from = source.view()?.elements();
        let values = indices.integers()?;
        let desc = ordered_like(&dense, &resized(input.dims(), self.axis, count), input.dtype())?;
        let result = computed(self.name(), &desc, ScratchSize::default(), |dst, resources| {
            along(&dense, self.axis).select(from, values, dst, resources)
        })?;
        Ok((vec![result], indices))
    }

    fn backward(&self, indices: &Tensor, step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|_| {
            apply(
                AddSelected { of: *self, len: step.input_dims(0)[self.axis] },
                &[step.gradient(), indices],
            )
        })
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }

    fn constant_inputs(&self) -> usize {
        1
    }
}

/// The backward pass of an [`IndexSelect`] from an axis of `len`.
#[derive(Debug)]
struct AddSelected {
    of: IndexSelect,
    len: usize,
}

impl Op for AddSelected {
    /// The indices.
    type Saved = Tensor;

    fn name(&self) -> &'static str {
        "index_select gradient"
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Tensor)> {
        let IndexSelect { axis, frozen } = self.of;
        let order = inputs[0].desc().dense_unblocked()?;
        let terms = inputs[0].in_layout(&order.with_dtype(DType::F32))?;
        let desc = ordered_like(&order, &resized(terms.dims(), axis, self.len), DType::F32)?;
        let from = terms.memory()?;
        let indices = inputs[1].integers()?;
        let sums = computed(self.name(), &desc, ScratchSize::default(), |dst, resources| {
            along(&desc, axis).add_selected(from, indices, frozen, dst.f32s(), resources)
        })?;
        Ok((vec![sums.to_dtype(inputs[0].dtype())?], inputs[1].clone()))
    }

    fn backward(&self, indices: &Tensor, step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|_| {
            let picked =
                apply(IndexSelect { frozen: None, ..self.of }, &[step.gradient(), indices])?;
            match self.of.frozen {
                Some(frozen) => picked.masked_fill(&indices.eq(frozen as i64)?.unsqueeze(1)?, 0.0),
                None => Ok(picked),
            }
        })
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }

    fn constant_inputs(&self) -> usize {
        1
    }
}

#[derive(Debug)]
pub(crate) struct OneHot {
    pub classes: usize,
}

impl Op for OneHot {
    type Saved = ();

    fn name(&self) -> &'static str {
        "one_hot"
    }

    fn takes_quantized(&self) -> bool {
        true
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, ())> {
        let input = inputs[0];
        let dense = dense_indices(input, &MemoryDesc::row_major(input.dims(), DType::I64)?)?;
        let indices = dense.integers()?;
        check_indices(indices, self.classes)?;
        let desc = MemoryDesc::row_major([input.dims(), &[self.classes]].concat(), DType::I64)?;
        let result = computed(self.name(), &desc, ScratchSize::default(), |dst, resources| {
            one_hot(indices, self.classes, dst, resources)
        })?;
        Ok((vec![result], ()))
    }

    fn backward(&self, _: &(), _: &BackwardStep<'_>) -> Result<Gradients> {
        unreachable!("integers have no gradient")
    }
}

/// The dims of its result depend on its input's values.
#[derive(Debug)]
pub(crate) struct Nonzero;

impl Op for Nonzero {
    type Saved = ();

    fn name(&self) -> &'static str {
        "nonzero"
    }

    fn takes_quantized(&self) -> bool {
        true
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, ())> {
        let input = inputs[0];
        let flags = input.to_vec::<bool>()?;
        let positions = (0..flags.len()).filter(|&position| flags[position]);
        let indices = Tensor::of_integers(&[positions.clone().count(), input.rank()], |values| {
            for (index, mut position) in values.chunks_mut(input.rank().max(1)).zip(positions) {
                for (digit, size) in index.iter_mut().zip(input.dims()).rev() {
                    *digit = (position % size) as i64;
                    position /= size;
                }
            }
        })?;
        Ok((vec![indices], ()))
    }

    fn backward(&self, _: &(), _: &BackwardStep<'_>) -> Result<Gradients> {
        unreachable!("indices have no gradient")
    }
}
