//! Sorting, and the largest or smallest along an axis with their indices.

use anydnn_kernels::ScratchSize;
use anydnn_kernels::index::Ranking;

use super::along::{along, computed, numeric, ordered_like, resized};
use crate::autograd::apply::apply;
use crate::autograd::graph::{BackwardStep, Gradients, Tensor};
use crate::autograd::names::NameRule;
use crate::autograd::op::{Inputs, Op};
use crate::error::{Result, ensure, try_collect};
use crate::memory::{DType, MemoryDesc};

impl Tensor {
    /// The `k` largest or smallest along `axis`, in order, and their i64 indices. NaN counts as the largest,
    /// and equal values keep their order.
    ///
    /// ```
    /// let x = anydnn::Tensor::new([3.0, 9.0, 1.0, 9.0])?;
    /// let (values, indices) = x.topk(3, 0, true)?;
    /// assert_eq!((values.to_values()?, indices.to_vec::<i64>()?), (vec![9.0, 9.0, 3.0], vec![1, 3, 0]));
    /// assert_eq!(x.sort(0, false)?.0.to_values()?, [1.0, 3.0, 9.0, 9.0]);
    /// assert_eq!(x.max_along(0, false)?.1.to_vec::<i64>()?, [1]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn topk(&self, k: usize, axis: usize, largest: bool) -> Result<(Tensor, Tensor)> {
        let indices = self.ranked("topk", Some(k), axis, largest)?;
        Ok((self.gather(axis, &indices)?, indices))
    }

    /// All the elements along `axis` in order, and their indices, as by [`topk`](Self::topk).
    pub fn sort(&self, axis: usize, descending: bool) -> Result<(Tensor, Tensor)> {
        let indices = self.ranked("sort", None, axis, descending)?;
        Ok((self.gather(axis, &indices)?, indices))
    }

    /// Only the indices.
    pub fn argsort(&self, axis: usize, descending: bool) -> Result<Tensor> {
        self.ranked("argsort", None, axis, descending)
    }

    /// The first largest along `axis`, and its index: PyTorch's `max(dim)`. The axis stays with size 1 if
    /// `keep_dim`.
    pub fn max_along(&self, axis: usize, keep_dim: bool) -> Result<(Tensor, Tensor)> {
        self.at_indices(self.ranked("max", Some(1), axis, true)?, axis, keep_dim)
    }

    /// The first smallest, likewise. NaN counts as the smallest here.
    pub fn min_along(&self, axis: usize, keep_dim: bool) -> Result<(Tensor, Tensor)> {
        let indices = match self.dtype().is_float() {
            true => self.detach().neg()?.ranked("min", Some(1), axis, true)?,
            false => self.ranked("min", Some(1), axis, false)?,
        };
        self.at_indices(indices, axis, keep_dim)
    }

    /// The indices of [`max_along`](Self::max_along): PyTorch's `argmax`.
    pub fn argmax_along(&self, axis: usize, keep_dim: bool) -> Result<Tensor> {
        let indices = self.ranked("argmax", Some(1), axis, true)?;
        if keep_dim { Ok(indices) } else { indices.squeeze(axis) }
    }

    /// The indices of [`min_along`](Self::min_along): PyTorch's `argmin`.
    pub fn argmin_along(&self, axis: usize, keep_dim: bool) -> Result<Tensor> {
        Ok(self.detach().min_along(axis, keep_dim)?.1)
    }

    /// The index of the first largest element along `axis`, for each index of the other axes in
    /// row-major order. NaN counts as the largest. [`argmax_along`](Self::argmax_along) gives a tensor.
    #[track_caller]
    pub fn argmax(&self, axis: usize) -> Result<Vec<usize>> {
        let indices = self.ranked("argmax", Some(1), axis, true)?.to_vec::<i64>()?;
        try_collect("indices", indices.into_iter().map(|index| index as usize))
    }

    fn at_indices(&self, indices: Tensor, axis: usize, keep_dim: bool) -> Result<(Tensor, Tensor)> {
        let values = self.gather(axis, &indices)?;
        if keep_dim {
            Ok((values, indices))
        } else {
            Ok((values.squeeze(axis)?, indices.squeeze(axis)?))
        }
    }

    fn ranked(
        &self,
        name: &'static str,
        count: Option<usize>,
        axis: usize,
        is_descending: bool,
    ) -> Result<Tensor> {
        let axis = self.checked_axis(axis, name)?;
        apply(Rank { axis, count, is_descending }, &[&self.detach()])
            .map_err(|error| error.during(name))
    }
}

/// Gives the indices of the first `count` along an axis, or of all.
#[derive(Debug)]
pub(crate) struct Rank {
    pub axis: usize,
    pub count: Option<usize>,
    pub is_descending: bool,
}

impl Rank {
    /// One for each row needs no transposition.
    fn find_largest(&self, input: &Tensor) -> Result<Tensor> {
        let dense = input.desc().dense_unblocked()?.with_dtype(DType::F32);
        let (source, cpu) = (input.in_layout(&dense)?, crate::isa::cpu(None)?);
        let from = source.memory()?;
        let desc = ordered_like(&dense, &resized(input.dims(), self.axis, 1), DType::I64)?;
        computed(self.name(), &desc, ScratchSize::default(), |dst, resources| {
            along(&dense, self.axis).find_largest(cpu, from, dst.i64s(), resources)
        })
    }
}

impl Op for Rank {
    type Saved = ();

    fn name(&self) -> &'static str {
        "rank"
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::LikeInput
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, ())> {
        let Rank { axis, is_descending, .. } = *self;
        let input = inputs[0];
        let dims = input.dims();
        let count = self.count.unwrap_or(dims[axis]);
        ensure!(
            count <= dims[axis],
            ShapeMismatch,
            "axis",
            "one with {count} element(s) or more",
            "{axis} of {dims:?}"
        );
        if count == 1
            && is_descending
            && input.dtype().is_float()
            && u32::try_from(dims[axis]).is_ok()
        {
            return Ok((vec![self.find_largest(input)?], ()));
        }
        let axis_last = input.desc().order().filter(|&other| other != axis).chain([axis]);
        let rows = MemoryDesc::ordered(dims, numeric(input.dtype()), axis_last, &[])?;
        let source = input.in_layout(&rows)?;
        let from = source.view()?.elements();
        let kernel = Ranking { len: dims[axis], count, is_descending };
        let desc = ordered_like(&rows, &resized(dims, axis, count), DType::I64)?;
        let indices = computed(self.name(), &desc, kernel.scratch(), |dst, resources| {
            kernel.run(from, dst.i64s(), resources)
        })?;
        Ok((vec![indices], ()))
    }

    fn backward(&self, _: &(), _: &BackwardStep<'_>) -> Result<Gradients> {
        unreachable!("indices have no gradient")
    }
}
