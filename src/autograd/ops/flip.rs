//! Reversing axes.

use anydnn_kernels::ScratchSize;

use super::along::{along, computed};
use crate::Result;
use crate::autograd::apply::apply;
use crate::autograd::graph::{BackwardStep, Gradients, Tensor};
use crate::autograd::names::NameRule;
use crate::autograd::op::{Inputs, Op};

impl Tensor {
    /// Each of `axes` reversed.
    ///
    /// ```
    /// let x = anydnn::Tensor::new([[1, 2], [3, 4]])?;
    /// assert_eq!(x.flip([1])?.to_vec::<i64>()?, [2, 1, 4, 3]);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn flip(&self, axes: impl AsRef<[usize]>) -> Result<Tensor> {
        axes.as_ref().iter().try_fold(self.clone(), |flipped, &axis| {
            apply(Flip { axis: self.checked_axis(axis, "flip")? }, &[&flipped])
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Flip {
    pub axis: usize,
}

impl Op for Flip {
    type Saved = ();

    fn name(&self) -> &'static str {
        "flip"
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::LikeInput
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, ())> {
        let given = inputs[0].desc();
        if !given.is_blocked() && given.strides()[self.axis] == 0 {
            return Ok((vec![inputs[0].detach()], ()));
        }
        let desc = given.dense_unblocked()?;
        let source = inputs[0].in_layout(&desc)?;
        let cpu = crate::isa::cpu(None)?;
        let from = source.view()?.elements();
        let result = computed(self.name(), &desc, ScratchSize::default(), |dst, resources| {
            along(&desc, self.axis).reverse(cpu, from, dst, resources)
        })?;
        Ok((vec![result], ()))
    }

    fn backward(&self, _: &(), step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|_| apply(*self, &[step.gradient()]))
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }
}
