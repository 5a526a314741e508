//! Running sums.

use anydnn_kernels::ScratchSize;

use super::along::{along, computed, numeric};
use crate::Result;
use crate::autograd::apply::apply;
use crate::autograd::graph::{BackwardStep, Gradients, Tensor};
use crate::autograd::names::NameRule;
use crate::autograd::op::{Inputs, Op};

impl Tensor {
    /// The sums along `axis` up to each element. Those of booleans are i64.
    ///
    /// ```
    /// assert_eq!(anydnn::Tensor::new([true, false, true])?.cumsum(0)?.to_vec::<i64>()?, [1, 1, 2]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn cumsum(&self, axis: usize) -> Result<Tensor> {
        apply(Cumsum { axis: self.checked_axis(axis, "cumsum")?, is_reversed: false }, &[self])
    }
}

#[derive(Debug)]
pub(crate) struct Cumsum {
    pub axis: usize,
    pub is_reversed: bool,
}

impl Op for Cumsum {
    type Saved = ();

    fn name(&self) -> &'static str {
        "cumsum"
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::LikeInput
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, ())> {
        let dtype = inputs[0].dtype();
        let desc = inputs[0].desc().dense_unblocked()?.with_dtype(numeric(dtype));
        let source = inputs[0].in_layout(&desc)?;
        let from = source.view()?.elements();
        let sums = computed(self.name(), &desc, ScratchSize::default(), |dst, resources| {
            along(&desc, self.axis).cumulative_sum(from, self.is_reversed, dst, resources)
        })?;
        Ok((vec![if dtype.is_float() { sums.to_dtype(dtype)? } else { sums }], ()))
    }

    fn backward(&self, _: &(), step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|_| {
            apply(Cumsum { is_reversed: !self.is_reversed, ..*self }, &[step.gradient()])
        })
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }
}
