//! Softmax, and its logarithm.

use crate::Result;
use crate::autograd::apply::apply;
use crate::autograd::graph::{BackwardStep, Gradients, Tensor};
use crate::autograd::mode::is_recording;
use crate::autograd::names::NameRule;
use crate::autograd::op::{Inputs, Op};
use crate::memory::MemoryDesc;
use crate::primitive;

impl Tensor {
    /// Softmax along `axis`.
    pub fn softmax(&self, axis: usize) -> Result<Tensor> {
        apply(Softmax { axis: self.checked_axis(axis, "softmax")?, is_log: false }, &[self])
    }

    /// The logarithm of the softmax along `axis`.
    pub fn log_softmax(&self, axis: usize) -> Result<Tensor> {
        apply(Softmax { axis: self.checked_axis(axis, "log_softmax")?, is_log: true }, &[self])
    }
}

#[derive(Debug)]
pub(crate) struct Softmax {
    pub axis: usize,
    pub is_log: bool,
}

impl Softmax {
    fn recorded_gradient(&self, result: &Tensor, gradient: &Tensor) -> Result<Tensor> {
        if self.is_log {
            gradient - result.exp()? * gradient.sum_over([self.axis], true)
        } else {
            result * (gradient - (gradient * result)?.sum_over([self.axis], true))
        }
    }

    fn problem(&self, input: &MemoryDesc) -> primitive::Softmax {
        if self.is_log {
            primitive::Softmax::log(input, self.axis)
        } else {
            primitive::Softmax::new(input, self.axis)
        }
    }
}

impl Op for Softmax {
    /// The result.
    type Saved = Tensor;

    fn name(&self) -> &'static str {
        if self.is_log { "log_softmax" } else { "softmax" }
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::LikeInput
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Tensor)> {
        let input = inputs[0];
        let builder = self.problem(input.desc()).forward();
        let mut plan = builder.clone().plan()?;
        if !plan.info().reorders().is_empty() {
            plan = builder.plan_without_reorders(&input.desc().densified()?)?;
        }
        let result = Tensor::written(plan.dst_desc(), |dst| plan.execute(input.view()?, dst))?;
        Ok((vec![result.clone()], result))
    }

    fn backward(&self, result: &Tensor, step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|_| {
            if is_recording() {
                return self.recorded_gradient(&step.as_result(result), step.gradient());
            }
            let plan = self.problem(step.input_desc(0)).backward().dst(result.desc()).plan()?;
            let gradient = step.gradient().in_layout(result.desc())?;
            Tensor::written(plan.diff_src_desc(), |diff| {
                plan.execute(result.view()?, gradient.view()?, diff)
            })
        })
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }
}
