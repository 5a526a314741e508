//! Slices with a step. The gradient of one spreads its elements out among zeros.

use std::ops::RangeBounds;

use super::along::{ordered_like, resized};
use crate::autograd::apply::apply;
use crate::autograd::graph::{BackwardStep, Gradients, Tensor};
use crate::autograd::names::NameRule;
use crate::autograd::op::{Inputs, Op};
use crate::error::{Result, error};
use crate::memory::MemoryDesc;
use crate::primitive::reorder;

impl Tensor {
    /// A view of every `step`th index of `range` along `axis`.
    ///
    /// ```
    /// assert_eq!(anydnn::Tensor::arange(6)?.slice_step(0, 1.., 2)?.to_vec::<i64>()?, [1, 3, 5]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn slice_step(
        &self,
        axis: usize,
        range: impl RangeBounds<usize>,
        step: usize,
    ) -> Result<Tensor> {
        if step == 0 {
            return Err(error!(InvalidArgument, "step", "1 or more", "0").during("slice"));
        }
        apply(Every { axis: self.checked_axis(axis, "slice")?, step }, &[&self.slice(axis, range)?])
    }
}

/// Takes every `step`th index of an axis, from the first.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Every {
    pub axis: usize,
    pub step: usize,
}

impl Every {
    /// `desc` has no blocks.
    fn describe(self, desc: &MemoryDesc) -> Result<MemoryDesc> {
        let Every { axis, step } = self;
        let len = desc.dims()[axis];
        let strides = resized(desc.strides(), axis, desc.strides()[axis] * step.min(len).max(1));
        MemoryDesc::strided(
            resized(desc.dims(), axis, len.div_ceil(step)),
            desc.dtype(),
            strides,
            desc.offset(),
        )
    }
}

impl Op for Every {
    type Saved = ();

    fn name(&self) -> &'static str {
        "slice"
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::LikeInput
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, ())> {
        let input = inputs[0].without_blocks()?;
        Ok((vec![input.described(self.describe(input.desc())?)], ()))
    }

    fn backward(&self, _: &(), step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|_| {
            apply(Spread { of: *self, len: step.input_dims(0)[self.axis] }, &[step.gradient()])
        })
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }
}

/// The backward pass of an [`Every`] on an axis of `len`.
#[derive(Debug)]
struct Spread {
    of: Every,
    len: usize,
}

impl Op for Spread {
    type Saved = ();

    fn name(&self) -> &'static str {
        "slice gradient"
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, ())> {
        let input = inputs[0];
        let dims = resized(input.dims(), self.of.axis, self.len);
        let desc = ordered_like(&input.desc().dense_unblocked()?, &dims, input.dtype())?;
        let mut result = Tensor::repeated_zero(&dims, input.dtype())?.copied(&desc)?;
        let whole = result.exclusive().expect("it was just copied");
        reorder(input.view()?, whole.with_desc(&self.of.describe(&desc)?)?)?;
        Ok((vec![result], ()))
    }

    fn backward(&self, _: &(), step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|_| apply(self.of, &[step.gradient()]))
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }
}
