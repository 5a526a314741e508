//! Every rule of fusion: which operation defers its result, and which takes in what was deferred.
//!
//! | Operation | When | What it does |
//! |---|---|---|
//! | `Convolution` | A norm is expected, with no bias and no gradients | Defers |
//! | `Norm` | Always | Defers. With running statistics and no gradients, it leaves a convolution deferred too |
//! | `Add` | One side is a deferred norm | Defers |
//! | `Activate` | Its input is a deferred norm or sum | Runs the whole chain in one pass |
//! | `Activate`, backward | Its input was a deferred norm | Defers |
//! | `Norm`, backward | Its gradient was deferred by the activation after it | Runs both in one pass |

use std::sync::Arc;

use super::recipes::{DeferredConv, DeferredGradient, DeferredNorm, DeferredSum};
use crate::Result;
use crate::autograd::graph::{BackwardStep, Gradients, Tensor};
use crate::autograd::mode::is_recording;
use crate::autograd::op::{FusionRule, Inputs};
use crate::autograd::ops::arithmetic::Add;
use crate::autograd::ops::conv::Convolution;
use crate::autograd::ops::elementwise::{Activate, Activated, map};
use crate::autograd::ops::factors::Factors;
use crate::autograd::ops::norm::{Epilogue, Norm, Normalized, StatisticsSource};

impl FusionRule<Factors> for Convolution {
    fn fused_forward(&self, inputs: &Inputs<'_>) -> Result<Option<(Vec<Tensor>, Factors)>> {
        // With a bias there are three inputs.
        let &[input, weights] = inputs.tensors else { return Ok(None) };
        if !self.expects_norm || inputs.are_recorded {
            return Ok(None);
        }
        let problem = self.checked_problem(input, weights)?;
        let plan = problem.forward().src(input.desc()).plan()?;
        let recipe = DeferredConv {
            op: self.clone(),
            problem,
            input: input.evaluated()?,
            weights: weights.evaluated()?,
        };
        Ok(Some((vec![Tensor::deferred(Arc::new(recipe), plan.dst_desc())], Factors::default())))
    }
}

impl FusionRule<Normalized> for Norm {
    fn fused_forward(&self, inputs: &Inputs<'_>) -> Result<Option<(Vec<Tensor>, Normalized)>> {
        let norm = self.prepare(inputs)?;
        let folds = self.source == StatisticsSource::Running
            && !inputs.are_recorded
            && inputs[0].recipe::<DeferredConv>().is_some();
        let input = if folds { inputs[0].detach() } else { inputs[0].evaluated()? };
        let recipe = DeferredNorm { input: input.clone(), norm: norm.clone() };
        let result = Tensor::deferred(Arc::new(recipe), &norm.result_desc);
        Ok(Some(self.finish(input, norm, result)))
    }

    fn fused_backward(
        &self,
        saved: &Normalized,
        step: &BackwardStep<'_>,
    ) -> Result<Option<Gradients>> {
        let deferred = step.gradient().recipe::<DeferredGradient>().filter(|_| !is_recording());
        let Some(deferred) = deferred else { return Ok(None) };
        let DeferredGradient { function, input, gradient } = &*deferred;
        // An addition passes its gradient on unchanged, so this may be from another norm's activation.
        if input.storage().id != saved.result_id || *input.desc() != saved.norm.result_desc {
            return Ok(None);
        }
        saved.gradients(gradient, Some(*function), step.needed).map(Some)
    }
}

impl FusionRule<()> for Add {
    fn fused_forward(&self, inputs: &Inputs<'_>) -> Result<Option<(Vec<Tensor>, ())>> {
        let lhs = inputs[0];
        let rhs = inputs[1];
        if lhs.dims() != rhs.dims() || lhs.dtype() != rhs.dtype() {
            return Ok(None);
        }
        for (normalized, residual) in [(lhs, rhs), (rhs, lhs)] {
            if normalized.recipe::<DeferredNorm>().is_some() {
                let recipe = DeferredSum {
                    normalized: normalized.detach(),
                    residual: residual.evaluated()?,
                };
                return Ok(Some((vec![Tensor::deferred(Arc::new(recipe), normalized.desc())], ())));
            }
        }
        Ok(None)
    }
}

impl FusionRule<Activated> for Activate {
    /// A bare convolution is left alone: it may be read again, and costs too much to repeat.
    fn fused_forward(&self, inputs: &Inputs<'_>) -> Result<Option<(Vec<Tensor>, Activated)>> {
        let input = inputs[0];
        let run = |norm: &DeferredNorm, residual: Option<&Tensor>| {
            let epilogue = Epilogue { residual, activation: Some(self.function) };
            Tensor::written(input.desc(), |dst| norm.write_with(epilogue, dst))
        };
        if let Some(sum) = input.recipe_to_fuse::<DeferredSum>()
            && let Some(norm) = sum.normalized.recipe_to_fuse::<DeferredNorm>()
        {
            let result = run(&norm, Some(&sum.residual))?;
            let saved = self.save(input, &result);
            return Ok(Some((vec![result], saved)));
        }
        if input.recipe::<DeferredNorm>().is_none() {
            return Ok(None);
        }
        let result = match input.recipe_to_fuse::<DeferredNorm>() {
            Some(norm) => run(&norm, None)?,
            // Another operation has fused it already. The backward passes can still be fused.
            None => map(self.function.into(), input)?,
        };
        Ok(Some((vec![result], Activated { point: input.clone(), follows_norm: true })))
    }

    fn fused_backward(
        &self,
        saved: &Activated,
        step: &BackwardStep<'_>,
    ) -> Result<Option<Gradients>> {
        if !saved.follows_norm || is_recording() {
            return Ok(None);
        }
        let defer = |_| {
            let recipe = DeferredGradient {
                function: self.function,
                input: saved.point.detach(),
                gradient: step.gradient().evaluated()?,
            };
            Ok(Tensor::deferred(Arc::new(recipe), saved.point.desc()))
        };
        step.for_each_input(&defer).map(Some)
    }
}
