//! Operations that only move elements: to another type, to another layout, or side by side.

use std::ops::Range;

use super::checks::check_same_type;
use crate::Result;
use crate::autograd::apply::apply;
use crate::autograd::graph::{BackwardStep, Gradients, Tensor};
use crate::autograd::names::NameRule;
use crate::autograd::op::{Inputs, Op};
use crate::memory::{DType, Layout};
use crate::primitive;

impl Tensor {
    /// The elements in another type. Rounding to a narrower float is to nearest even, and to integers towards zero.
    pub fn to_dtype(&self, dtype: DType) -> Result<Tensor> {
        if self.dtype() == dtype { Ok(self.clone()) } else { apply(ToDType { dtype }, &[self]) }
    }

    /// The elements in a layout, such as `"nhwc"`, or `"abx"` for row-major. No operation needs this.
    pub fn to_layout(&self, layout: impl Into<Layout>) -> Result<Tensor> {
        apply(ToLayout { layout: layout.into() }, &[self])
    }

    /// Joins tensors of one type along `axis`.
    pub fn concat<'a>(
        tensors: impl IntoIterator<Item = &'a Tensor>,
        axis: usize,
    ) -> Result<Tensor> {
        let tensors = Vec::from_iter(tensors);
        let axis = tensors.first().map_or(Ok(axis), |first| first.checked_axis(axis, "concat"))?;
        apply(Concat { axis }, &tensors)
    }
}

#[derive(Debug)]
pub(crate) struct ToDType {
    pub dtype: DType,
}

impl Op for ToDType {
    type Saved = ();

    fn name(&self) -> &'static str {
        "to_dtype"
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::LikeInput
    }

    fn takes_quantized(&self) -> bool {
        true
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, ())> {
        let input = inputs[0];
        Ok((vec![input.in_layout(&input.desc().densified()?.with_dtype(self.dtype))?], ()))
    }

    fn backward(&self, _: &(), step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|_| step.gradient().to_dtype(step.input_desc(0).dtype()))
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }
}

#[derive(Debug)]
pub(crate) struct ToLayout {
    pub layout: Layout,
}

impl Op for ToLayout {
    type Saved = ();

    fn name(&self) -> &'static str {
        "to_layout"
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::LikeInput
    }

    fn takes_quantized(&self) -> bool {
        true
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, ())> {
        let input = inputs[0];
        let desc = self.layout.fixed("layout", input.dims(), input.dtype())?;
        Ok((vec![input.in_layout(desc.as_ref().unwrap_or(input.desc()))?], ()))
    }

    fn backward(&self, _: &(), step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|_| Ok(step.gradient().clone()))
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }
}

#[derive(Debug)]
pub(crate) struct Concat {
    pub axis: usize,
}

impl Op for Concat {
    /// Where each input is along the axis.
    type Saved = Vec<Range<usize>>;

    fn name(&self) -> &'static str {
        "concat"
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::Unified
    }

    fn takes_quantized(&self) -> bool {
        true
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Self::Saved)> {
        let descs = inputs.iter().map(|input| input.desc());
        let plan = primitive::Concat::new(descs, self.axis).plan()?;
        let mut views = Vec::with_capacity(inputs.len());
        let mut ranges = Vec::with_capacity(inputs.len());
        let mut start = 0;
        for input in inputs.iter() {
            check_same_type(inputs[0], input)?;
            views.push(input.view()?);
            let end = start + input.dims()[self.axis];
            ranges.push(start..end);
            start = end;
        }
        Ok((vec![Tensor::written(plan.dst_desc(), |dst| plan.execute(&views, dst))?], ranges))
    }

    fn backward(&self, ranges: &Self::Saved, step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|input| step.gradient().slice(self.axis, ranges[input].clone()))
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }

    fn saves_tensors(&self) -> bool {
        false
    }
}
