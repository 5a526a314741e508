//! Views of all of a tensor's elements.

use std::ops::Range;

use crate::Result;
use crate::autograd::apply::apply;
use crate::autograd::axes::{INFER, from_start, inferred};
use crate::autograd::graph::{BackwardStep, Gradients, Part, Tensor, ViewShape};
use crate::autograd::names::NameRule;
use crate::autograd::op::{Inputs, Op};
use crate::memory::MemoryDesc;

impl Tensor {
    /// The same elements, in row-major order, with other dims. One may be [`INFER`]. It is a view
    /// if the layout allows.
    pub fn reshape(&self, dims: impl AsRef<[usize]>) -> Result<Tensor> {
        let dims = inferred(dims.as_ref(), self.dims()).map_err(|error| error.during("reshape"))?;
        apply(Reshape { dims, replaced: None }, &[self])
    }

    /// A reshape that puts axes of `sizes` in place of `axes`, and leaves the others as they are.
    pub(super) fn replace_axes(&self, axes: Range<usize>, sizes: &[usize]) -> Result<Tensor> {
        let dims = [&self.dims()[..axes.start], sizes, &self.dims()[axes.end..]].concat();
        apply(Reshape { dims, replaced: Some(axes) }, &[self])
    }

    /// Joins the axes from `first` on into one.
    pub fn flatten(&self, first: usize) -> Result<Tensor> {
        let first = self.checked_axis(first, "flatten")?;
        self.replace_axes(first..self.rank(), &[self.dims()[first..].iter().product()])
    }

    /// A view with a new axis of size 1 before `axis`, or after the last.
    pub fn unsqueeze(&self, axis: usize) -> Result<Tensor> {
        let axis = from_start(axis, self.rank() + 1).map_err(|error| error.during("unsqueeze"))?;
        if axis != self.rank() {
            self.checked_axis(axis, "unsqueeze")?;
        }
        self.replace_axes(axis..axis, &[1])
    }

    /// A view whose axis `i` is axis `axes[i]` of this tensor.
    pub fn permute(&self, axes: impl AsRef<[usize]>) -> Result<Tensor> {
        apply(Permute { axes: self.axes_from_start(axes.as_ref(), "permute")? }, &[self])
    }

    /// A view with two axes swapped.
    pub fn transpose(&self, first: usize, second: usize) -> Result<Tensor> {
        let mut axes: Vec<usize> = (0..self.rank()).collect();
        axes.swap(self.checked_axis(first, "transpose")?, self.checked_axis(second, "transpose")?);
        apply(Permute { axes }, &[self])
    }

    /// A view that repeats axes of size 1, and has new leading ones. [`INFER`] keeps a size.
    pub fn expand(&self, dims: impl AsRef<[usize]>) -> Result<Tensor> {
        let mut dims = dims.as_ref().to_vec();
        for (size, &own) in dims.iter_mut().rev().zip(self.dims().iter().rev()) {
            *size = if *size == INFER { own } else { *size };
        }
        apply(Expand { dims }, &[self])
    }
}

#[derive(Debug)]
pub(crate) struct Reshape {
    pub dims: Vec<usize>,
    /// The input's axes that change, if the caller knows. Among axes of size 1, `dims` cannot tell.
    pub replaced: Option<Range<usize>>,
}

impl Op for Reshape {
    type Saved = ();

    fn name(&self) -> &'static str {
        "reshape"
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::Reshaped { dims: &self.dims, replaced: self.replaced.clone() }
    }

    fn takes_quantized(&self) -> bool {
        true
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, ())> {
        Ok((vec![inputs[0].redescribed(|desc| desc.reshape(&self.dims))?], ()))
    }

    fn backward(&self, _: &(), step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|_| step.gradient().reshape(step.input_dims(0)))
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }

    /// The only box of the input that can match is the one between the part's first and last
    /// elements. It does if, in row-major memory, both boxes have the same addresses.
    fn part_in_input(&self, part: &Part, view: &ViewShape<'_>) -> Result<Option<Part>> {
        if part.values.dims().contains(&0) {
            return Ok(None);
        }
        let row_major = |dims| MemoryDesc::row_major(dims, part.values.dtype());
        let in_result = row_major(view.result_dims)?.sub_view(&part.start, part.values.dims())?;
        let input = row_major(view.input_dims)?;
        let index_at = |address: usize| {
            let axes = input.strides().iter().zip(input.dims());
            axes.map(move |(stride, size)| address / stride % size)
        };
        let start: Vec<usize> = index_at(in_result.offset()).collect();
        let last = index_at(in_result.required_len() - 1);
        let dims: Vec<usize> =
            last.zip(&start).map(|(last, &first)| (last + 1).saturating_sub(first)).collect();
        let in_input = input.sub_view(&start, &dims)?;
        if !in_result.reshape(&dims).is_ok_and(|reshaped| reshaped == in_input) {
            return Ok(None);
        }
        Ok(Some(Part { start, values: part.values.reshape(dims)? }))
    }
}

#[derive(Debug)]
pub(crate) struct Permute {
    pub axes: Vec<usize>,
}

impl Permute {
    fn inverse(&self) -> Vec<usize> {
        let mut inverse: Vec<usize> = (0..self.axes.len()).collect();
        inverse.sort_by_key(|&axis| self.axes[axis]);
        inverse
    }
}

impl Op for Permute {
    type Saved = ();

    fn name(&self) -> &'static str {
        "permute"
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::Permuted(&self.axes)
    }

    fn takes_quantized(&self) -> bool {
        true
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, ())> {
        let input = inputs[0];
        Ok((vec![input.described(input.desc().permute(&self.axes)?)], ()))
    }

    fn backward(&self, _: &(), step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|_| apply(Permute { axes: self.inverse() }, &[step.gradient()]))
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }

    fn part_in_input(&self, part: &Part, _: &ViewShape<'_>) -> Result<Option<Part>> {
        let axes = self.inverse();
        let start = axes.iter().map(|&axis| part.start[axis]).collect();
        Ok(Some(Part { start, values: apply(Permute { axes }, &[&part.values])? }))
    }
}

#[derive(Debug)]
pub(crate) struct Expand {
    pub dims: Vec<usize>,
}

impl Op for Expand {
    type Saved = ();

    fn name(&self) -> &'static str {
        "expand"
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::LikeInput
    }

    fn takes_quantized(&self) -> bool {
        true
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, ())> {
        Ok((vec![inputs[0].redescribed(|desc| desc.broadcast(&self.dims))?], ()))
    }

    fn backward(&self, _: &(), step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|_| step.gradient().sum_to(step.input_dims(0)))
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }
}
