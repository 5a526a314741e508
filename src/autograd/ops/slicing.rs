//! Views of a part of a tensor. The gradient of each is a [`Part`], which costs only its own size.

use std::ops::{Bound, Range, RangeBounds};

use crate::autograd::apply::{apply, apply_multiple};
use crate::autograd::graph::{BackwardStep, Gradient, Gradients, Part, Tensor, ViewShape};
use crate::autograd::names::NameRule;
use crate::autograd::op::{Inputs, Op};
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::memory::MemoryDesc;

impl Tensor {
    /// A view of `range` along `axis`.
    pub fn slice(&self, axis: usize, range: impl RangeBounds<usize>) -> Result<Tensor> {
        let start = match range.start_bound() {
            Bound::Included(&first) => first,
            Bound::Excluded(before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(last) => Some(last.saturating_add(1)),
            Bound::Excluded(&end) => Some(end),
            Bound::Unbounded => None,
        };
        apply(Slice { axis: self.checked_axis(axis, "slice")?, start, end }, &[self])
    }

    /// Views of `size` indices each along `axis`. The last is shorter if `size` does not divide the
    /// axis, and an empty axis gives one empty view.
    ///
    /// ```
    /// let pieces = anydnn::Tensor::from_values([5], &[1.0, 2.0, 3.0, 4.0, 5.0])?.split(2, 0)?;
    /// assert_eq!(pieces.len(), 3);
    /// assert_eq!(pieces[1].to_values()?, [3.0, 4.0]);
    /// assert_eq!(pieces[2].to_values()?, [5.0]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn split(&self, size: usize, axis: usize) -> Result<Vec<Tensor>> {
        apply_multiple(
            Split { axis: self.checked_axis(axis, "split")?, pieces: Pieces::OfSize(size) },
            &[self],
        )
    }

    /// A view for each of `sizes`, which add up to the size of `axis`. It is PyTorch's `split` with
    /// a list.
    ///
    /// ```
    /// let pieces = anydnn::Tensor::zeros([2, 12])?.split_with_sizes([8, 2, 2], 1)?;
    /// assert_eq!([pieces[0].dims(), pieces[2].dims()], [[2, 8], [2, 2]]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn split_with_sizes(&self, sizes: impl AsRef<[usize]>, axis: usize) -> Result<Vec<Tensor>> {
        let mut bounds = vec![0usize];
        for (index, &size) in sizes.as_ref().iter().enumerate() {
            bounds.push(bounds[index].saturating_add(size));
        }
        apply_multiple(
            Split { axis: self.checked_axis(axis, "split")?, pieces: Pieces::Between(bounds) },
            &[self],
        )
    }

    /// At most `chunks` views along `axis`: [`split`](Self::split), with the axis's size divided by
    /// `chunks` and rounded up. As in PyTorch, that may make fewer views than were asked for.
    ///
    /// ```
    /// let gates = anydnn::Tensor::zeros([2, 12])?.chunk(3, 1)?;
    /// assert!(gates.len() == 3 && gates[0].dims() == [2, 4]);
    /// assert_eq!(anydnn::Tensor::zeros([6])?.chunk(4, 0)?.len(), 3);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn chunk(&self, chunks: usize, axis: usize) -> Result<Vec<Tensor>> {
        apply_multiple(
            Split { axis: self.checked_axis(axis, "chunk")?, pieces: Pieces::AtMost(chunks) },
            &[self],
        )
    }

    /// A view for each index along `axis`, without that axis.
    ///
    /// ```
    /// use anydnn::Tensor;
    ///
    /// let sequence = Tensor::from_values([3, 2], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])?.with_grad();
    /// let steps = sequence.unbind(0)?;
    /// assert_eq!(steps[1].dims(), [2]);
    /// (&steps[0] * &steps[2])?.sum()?.backward()?;
    /// assert_eq!(sequence.grad().unwrap().to_values()?, [5.0, 6.0, 0.0, 0.0, 1.0, 2.0]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn unbind(&self, axis: usize) -> Result<Vec<Tensor>> {
        apply_multiple(Unbind { axis: self.checked_axis(axis, "unbind")? }, &[self])
    }
}

#[derive(Debug)]
pub(crate) struct Slice {
    pub axis: usize,
    pub start: usize,
    /// `None` is the end of the axis.
    pub end: Option<usize>,
}

impl Op for Slice {
    type Saved = ();

    fn name(&self) -> &'static str {
        "slice"
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::LikeInput
    }

    fn takes_quantized(&self) -> bool {
        true
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, ())> {
        let Slice { axis, start, end } = *self;
        let input = inputs[0];
        let dims = input.dims();
        let end = end.unwrap_or(dims[axis]);
        ensure!(
            start <= end && end <= dims[axis],
            InvalidArgument,
            "range",
            "one inside axis {axis} of {dims:?}",
            "{start}..{end}"
        );
        Ok((vec![input.redescribed(|desc| narrowed(desc, axis, start..end))?], ()))
    }

    fn backward(&self, _: &(), step: &BackwardStep<'_>) -> Result<Gradients> {
        gradients_as_parts(self, step)
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }

    fn part_in_input(&self, part: &Part, _: &ViewShape<'_>) -> Result<Option<Part>> {
        Ok(Some(shifted(part, self.axis, self.start)))
    }
}

#[derive(Debug)]
pub(crate) struct Split {
    pub axis: usize,
    pub pieces: Pieces,
}

/// Where a [`Split`] cuts its axis.
#[derive(Debug)]
pub(crate) enum Pieces {
    OfSize(usize),
    AtMost(usize),
    /// The start of each piece, and then the end of the last.
    Between(Vec<usize>),
}

impl Split {
    /// The number of pieces, after checking that they suit `dims`.
    fn checked_count(&self, dims: &[usize]) -> Result<usize> {
        let axis = self.axis;
        let len = dims[axis];
        match &self.pieces {
            Pieces::OfSize(_) if len == 0 => Ok(1),
            &Pieces::OfSize(size) => {
                ensure!(
                    size > 0,
                    InvalidArgument,
                    "size",
                    "1 or more for axis {axis} of {dims:?}",
                    "0"
                );
                Ok(len.div_ceil(size))
            }
            &Pieces::AtMost(chunks) => {
                ensure!(chunks > 0, InvalidArgument, "chunks", "1 or more", "0");
                Ok(if len == 0 { chunks } else { len.div_ceil(len.div_ceil(chunks)) })
            }
            Pieces::Between(bounds) => {
                let count = bounds.len() - 1;
                let total = bounds[count];
                ensure!(
                    total == len,
                    ShapeMismatch,
                    "sizes",
                    "ones that add up to axis {axis} of {dims:?}",
                    "ones that add up to {total}"
                );
                Ok(count)
            }
        }
    }

    /// The indices of one piece of a tensor of `dims`.
    fn range(&self, piece: usize, dims: &[usize]) -> Range<usize> {
        let len = dims[self.axis];
        let size = match &self.pieces {
            Pieces::OfSize(size) => len.min(*size),
            Pieces::AtMost(chunks) => len.div_ceil(*chunks),
            Pieces::Between(bounds) => return bounds[piece]..bounds[piece + 1],
        };
        piece * size..len.min((piece + 1) * size)
    }
}

impl Op for Split {
    type Saved = ();

    fn name(&self) -> &'static str {
        if matches!(self.pieces, Pieces::AtMost(_)) { "chunk" } else { "split" }
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::LikeInput
    }

    fn takes_quantized(&self) -> bool {
        true
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, ())> {
        let input = inputs[0];
        let count = self.checked_count(input.dims())?;
        let describe =
            |desc: &MemoryDesc, piece| narrowed(desc, self.axis, self.range(piece, desc.dims()));
        Ok((views(input, count, &describe)?, ()))
    }

    fn backward(&self, _: &(), step: &BackwardStep<'_>) -> Result<Gradients> {
        gradients_as_parts(self, step)
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }

    fn part_in_input(&self, part: &Part, view: &ViewShape<'_>) -> Result<Option<Part>> {
        Ok(Some(shifted(part, self.axis, self.range(view.result, view.input_dims).start)))
    }
}

#[derive(Debug)]
pub(crate) struct Unbind {
    pub axis: usize,
}

impl Op for Unbind {
    type Saved = ();

    fn name(&self) -> &'static str {
        "unbind"
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::Reduced(std::slice::from_ref(&self.axis))
    }

    fn takes_quantized(&self) -> bool {
        true
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, ())> {
        let input = inputs[0];
        let mut dims = input.dims().to_vec();
        let count = dims.remove(self.axis);
        let describe =
            |desc: &MemoryDesc, index| narrowed(desc, self.axis, index..index + 1)?.reshape(&dims);
        Ok((views(input, count, &describe)?, ()))
    }

    fn backward(&self, _: &(), step: &BackwardStep<'_>) -> Result<Gradients> {
        gradients_as_parts(self, step)
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }

    fn part_in_input(&self, part: &Part, view: &ViewShape<'_>) -> Result<Option<Part>> {
        let mut start = part.start.clone();
        start.insert(self.axis, view.result);
        Ok(Some(Part { start, values: part.values.unsqueeze(self.axis)? }))
    }
}

/// `desc` with only `range` of `axis`.
fn narrowed(desc: &MemoryDesc, axis: usize, range: Range<usize>) -> Result<MemoryDesc> {
    let mut start = vec![0; desc.rank()];
    let mut dims = desc.dims().to_vec();
    start[axis] = range.start;
    dims[axis] = range.len();
    desc.sub_view(start, dims)
}

/// `count` views of `input`. If its layout does not allow one of them, all share one row-major copy.
fn views(
    input: &Tensor,
    count: usize,
    describe: &dyn Fn(&MemoryDesc, usize) -> Result<MemoryDesc>,
) -> Result<Vec<Tensor>> {
    let views_of = |whole: &Tensor| {
        // An empty or repeated axis can ask for more views than memory holds.
        let mut views = Vec::new();
        views.try_reserve_exact(count).map_err(|_| {
            Error::out_of_memory("views", count.saturating_mul(size_of::<Tensor>()))
        })?;
        for index in 0..count {
            views.push(whole.described(describe(whole.desc(), index)?));
        }
        Ok::<_, Error>(views)
    };
    match views_of(input) {
        Err(error) if error.kind() == ErrorKind::LayoutMismatch => views_of(&input.row_major()?),
        views => views,
    }
}

fn shifted(part: &Part, axis: usize, by: usize) -> Part {
    let mut part = part.clone();
    part.start[axis] += by;
    part
}

/// The backward pass of a view that can pass on every part: each result's whole gradient is one.
fn gradients_as_parts(op: &impl Op, step: &BackwardStep<'_>) -> Result<Gradients> {
    let mut parts = Vec::with_capacity(step.gradients.len());
    for (result, gradient) in step.gradients.iter().enumerate() {
        if let Some(gradient) = gradient {
            let whole = Part { start: vec![0; gradient.rank()], values: gradient.clone() };
            let part = op.part_in_input(&whole, &step.node.view_shape(result))?;
            parts.push(part.expect("a box of a slice is a box of its input"));
        }
    }
    Ok(vec![Some(Gradient::Parts(parts))])
}
