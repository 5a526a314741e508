//! Dropout.

use super::arithmetic::combine;
use crate::autograd::apply::apply;
use crate::autograd::graph::{BackwardStep, Gradients, Tensor};
use crate::autograd::names::NameRule;
use crate::autograd::op::{Inputs, Op};
use crate::autograd::rng::Rng;
use crate::error::{Result, ensure};
use crate::memory::{DType, MemoryDesc};
use crate::primitive::BinaryOp;

impl Tensor {
    /// Zeroes each element with `probability`, and scales the others to keep the mean. Which are zeroed
    /// depends on the dims and on `rng`, and not on the layout or the type.
    pub fn dropout(&self, probability: f32, rng: &Rng) -> Result<Tensor> {
        apply(Dropout { probability, rng: rng.clone() }, &[self])
    }
}

#[derive(Debug)]
pub(crate) struct Dropout {
    pub probability: f32,
    pub rng: Rng,
}

impl Op for Dropout {
    /// The mask.
    type Saved = Tensor;

    fn name(&self) -> &'static str {
        "dropout"
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::LikeInput
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Tensor)> {
        let probability = self.probability;
        let is_valid = (0.0..=1.0).contains(&probability);
        ensure!(is_valid, InvalidArgument, "probability", "0 to 1", "{probability}");
        let input = inputs[0];
        let dense = input.desc().densified()?;
        let desc = MemoryDesc::ordered(input.dims(), DType::F32, dense.order(), &[])?;
        let mask = self.rng.mask(&desc, probability)?;
        Ok((vec![combine(BinaryOp::Mul, input, &mask)?], mask))
    }

    fn backward(&self, mask: &Tensor, step: &BackwardStep<'_>) -> Result<Gradients> {
        Masked.backward(mask, step)
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }
}

/// Dropout with a mask that has been drawn already, which is its second input.
#[derive(Debug)]
struct Masked;

impl Op for Masked {
    /// The mask.
    type Saved = Tensor;

    fn name(&self) -> &'static str {
        "dropout"
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Tensor)> {
        Ok((vec![combine(BinaryOp::Mul, inputs[0], inputs[1])?], inputs[1].clone()))
    }

    fn backward(&self, mask: &Tensor, step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|_| apply(Masked, &[step.gradient(), mask]))
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }

    fn constant_inputs(&self) -> usize {
        1
    }
}
