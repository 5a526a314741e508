//! The terms of the losses whose gradients are not those of their formulas' steps. Both inputs are f32, and
//! have equal dims.

use anydnn_kernels::map::Function;

use super::pointwise::pointwise;
use crate::Result;
use crate::autograd::apply::apply;
use crate::autograd::graph::{BackwardStep, Gradients, Tensor};
use crate::autograd::names::NameRule;
use crate::autograd::op::{Inputs, Op};
use crate::memory::DType;

/// Its inputs are the predictions and the targets.
#[derive(Clone, Copy, Debug)]
pub(crate) enum LossTerms {
    Huber {
        delta: f32,
    },
    /// Of probabilities.
    BinaryCrossEntropy,
}

impl LossTerms {
    pub fn of(self, input: &Tensor, target: &Tensor) -> Result<Tensor> {
        apply(self, &[input, target])
    }
}

/// `ln(x)` and `ln(1 - x)`, which PyTorch keeps above -100.
fn logs(x: &Tensor) -> Result<[Tensor; 2]> {
    Ok([x.log()?.clamp_min(-100.0)?, x.neg()?.log1p()?.clamp_min(-100.0)?])
}

impl Op for LossTerms {
    /// The inputs.
    type Saved = [Tensor; 2];

    fn name(&self) -> &'static str {
        match self {
            LossTerms::Huber { .. } => "huber_loss",
            LossTerms::BinaryCrossEntropy => "binary_cross_entropy",
        }
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::Unified
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Self::Saved)> {
        let [x, target] = [inputs[0], inputs[1]];
        let terms = match *self {
            LossTerms::Huber { delta } => pointwise(Function::Huber(delta), x, target, DType::F32)?,
            LossTerms::BinaryCrossEntropy => {
                let [of_true, of_false] = logs(x)?;
                (target * (&of_false - of_true) - of_false)?
            }
        };
        Ok((vec![terms], [x.clone(), target.clone()]))
    }

    fn backward(&self, [x, target]: &Self::Saved, step: &BackwardStep<'_>) -> Result<Gradients> {
        step.for_each_input(&|input| {
            let slope = match (*self, input) {
                (LossTerms::Huber { delta }, 0) => (x - target)?.clamp(-delta, delta),
                (LossTerms::Huber { delta }, _) => (target - x)?.clamp(-delta, delta),
                // PyTorch's floor keeps this finite at 0 and 1.
                (LossTerms::BinaryCrossEntropy, 0) => {
                    (x - target) / (x * (1.0 - x))?.clamp_min(1e-12)?
                }
                (LossTerms::BinaryCrossEntropy, _) => {
                    logs(x).and_then(|[of_true, of_false]| of_false - of_true)
                }
            };
            step.gradient() * slope
        })
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }
}
