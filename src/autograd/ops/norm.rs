//! Batch and group normalization. Each first gets its statistics, and then applies them in a pass
//! that can take in a residual and an activation.

use std::sync::Arc;

use super::norm_gradient::NormFormula;
use super::scale_shift::{AffineInputs, ScaleShift};
use crate::autograd::apply::{apply, apply_multiple};
use crate::autograd::graph::{BackwardStep, Gradients, Tensor};
use crate::autograd::mode::is_recording;
use crate::autograd::names::NameRule;
use crate::autograd::op::{FusionRule, Inputs, Op};
use crate::autograd::tensor::Unwritten;
use crate::error::{Result, ensure};
use crate::memory::{MemoryDesc, View, ViewMut};
use crate::primitive::{self, Activation, Extras};

impl Tensor {
    /// Normalizes each channel by the `running` statistics. With none it uses the batch's, and
    /// returns those too.
    pub(crate) fn batch_norm(
        &self,
        running: Option<&Statistics>,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        epsilon: f32,
    ) -> Result<(Tensor, Option<Statistics>)> {
        let (affine, mut inputs) = AffineInputs::gather(self, weight, bias);
        if let Some(Statistics { mean, variance }) = running {
            inputs.extend([mean, variance]);
            let op = Norm { source: StatisticsSource::Running, epsilon, affine };
            return Ok((apply(op, &inputs)?, None));
        }
        let op = Norm { source: StatisticsSource::Batch, epsilon, affine };
        let [result, mean, variance] =
            apply_multiple(op, &inputs)?.try_into().expect("the statistics are results");
        Ok((result, Some(Statistics { mean, variance })))
    }

    /// Normalizes each of `groups` runs of channels in each image of `[N, C, …]`. The weight and the
    /// bias are f32 `[C]`.
    pub fn group_norm(
        &self,
        groups: usize,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        epsilon: f32,
    ) -> Result<Tensor> {
        let (affine, inputs) = AffineInputs::gather(self, weight, bias);
        apply(Norm { source: StatisticsSource::Groups(groups), epsilon, affine }, &inputs)
    }

    /// The same with a group for each channel.
    pub fn instance_norm(
        &self,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        epsilon: f32,
    ) -> Result<Tensor> {
        self.size(1)
            .and_then(|channels| self.group_norm(channels, weight, bias, epsilon))
            .map_err(|error| error.during("instance_norm"))
    }
}

#[derive(Debug)]
pub(crate) struct Norm {
    pub source: StatisticsSource,
    pub epsilon: f32,
    pub affine: AffineInputs,
}

/// Where a normalization gets its mean and variance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StatisticsSource {
    /// From each channel of the batch. They are its second and third results.
    Batch,
    /// From its last two inputs.
    Running,
    /// From each of this many groups of channels in each image.
    Groups(usize),
}

/// Both are dense and f32. A variance that was measured is the biased one.
pub(crate) struct Statistics {
    pub mean: Tensor,
    pub variance: Tensor,
}

impl Statistics {
    fn measure(input: &Tensor, problem: &primitive::Norm) -> Result<Statistics> {
        let plan = problem.statistics().plan()?;
        let mut mean = Unwritten::new(plan.dst_desc())?;
        let mut variance = Unwritten::new(plan.dst_desc())?;
        plan.execute(input.view()?, mean.view_mut(), variance.view_mut())?;
        Ok(Statistics { mean: mean.finish(), variance: variance.finish() })
    }

    fn views(&self) -> Result<[View<'_>; 2]> {
        Ok([self.mean.view()?, self.variance.view()?])
    }
}

/// What the pass of a normalization can do to its result before storing it, in this order.
#[derive(Clone, Copy, Default)]
pub(crate) struct Epilogue<'a> {
    pub residual: Option<&'a Tensor>,
    pub activation: Option<Activation>,
}

/// A normalization whose statistics are known.
pub(crate) struct PreparedNorm {
    problem: primitive::Norm,
    pub result_desc: MemoryDesc,
    pub epsilon: f32,
    pub statistics: Statistics,
    pub affine: ScaleShift,
}

impl PreparedNorm {
    pub fn write(&self, input: &Tensor, epilogue: Epilogue<'_>, dst: ViewMut<'_>) -> Result<()> {
        let mut problem = self.problem.clone();
        if let Some(residual) = epilogue.residual {
            problem = problem.residual(residual.desc());
        }
        if let Some(function) = epilogue.activation {
            problem = problem.activation(function);
        }
        let plan = problem.forward().dst(&self.result_desc).plan()?;
        let residual = epilogue.residual.map(Tensor::view).transpose()?;
        let extras = Extras::new().operands(residual.as_slice());
        plan.execute_with(
            input.view()?,
            self.statistics.views()?,
            self.affine.views()?,
            dst,
            extras,
        )
    }
}

pub(crate) struct Normalized {
    pub input: Tensor,
    pub norm: Arc<PreparedNorm>,
    /// Identifies the result's storage without keeping it.
    pub result_id: u64,
}

impl Normalized {
    /// The gradients that are `needed`. `gradient` is that of the result after `activation`.
    pub fn gradients(
        &self,
        gradient: &Tensor,
        activation: Option<Activation>,
        needed: &[bool],
    ) -> Result<Gradients> {
        let PreparedNorm { problem, statistics, affine, .. } = &*self.norm;
        let mut problem = problem.clone();
        if let Some(function) = activation {
            problem = problem.activation(function);
        }
        let plan = problem.backward().dst(gradient.desc()).plan()?;
        affine.gradients(plan.diff_src_desc(), needed, |outputs| {
            let input = self.input.view()?;
            plan.execute(input, gradient.view()?, statistics.views()?, affine.views()?, outputs)
        })
    }
}

impl Norm {
    /// The first half of the forward pass: it checks the inputs, and gets the statistics.
    pub fn prepare(&self, inputs: &Inputs<'_>) -> Result<Arc<PreparedNorm>> {
        let input = inputs[0];
        let is_running = self.source == StatisticsSource::Running;
        let problem = match self.source {
            StatisticsSource::Groups(groups) => primitive::Norm::group(input.desc(), groups),
            _ => primitive::Norm::batch(input.desc()),
        };
        let problem = problem.epsilon(self.epsilon).fixed_statistics(is_running);
        let result_desc = problem.forward().plan_for_images(input.desc())?.dst_desc().clone();
        let dims = input.dims();
        let affine = self.affine.checked(inputs, &dims[1..2])?;
        let statistics = match inputs.tensors {
            [.., mean, variance] if is_running => {
                let channels = mean.dims();
                ensure!(
                    channels == &dims[1..2],
                    ShapeMismatch,
                    "input",
                    "{channels:?} channels",
                    "{dims:?}"
                );
                Statistics { mean: mean.detach(), variance: variance.detach() }
            }
            _ => Statistics::measure(input, &problem)?,
        };
        Ok(Arc::new(PreparedNorm {
            problem,
            result_desc,
            epsilon: self.epsilon,
            statistics,
            affine,
        }))
    }

    fn formula<'a>(&self, saved: &'a Normalized) -> NormFormula<'a> {
        let dims = saved.input.dims();
        let Statistics { mean, variance } = &saved.norm.statistics;
        let (groups, axes) = match self.source {
            StatisticsSource::Groups(groups) => (groups, vec![2, 3]),
            _ => (dims[1], vec![0, 3]),
        };
        NormFormula {
            dims: vec![dims[0], groups, dims[1] / groups, dims[2..].iter().product()],
            axes,
            weight_dims: vec![groups, dims[1] / groups, 1],
            epsilon: self.epsilon,
            centres: true,
            fixed: (self.source == StatisticsSource::Running).then_some([mean, variance]),
        }
    }

    /// What the forward pass gives, when `result` is `norm` applied to `input`.
    pub fn finish(
        &self,
        input: Tensor,
        norm: Arc<PreparedNorm>,
        result: Tensor,
    ) -> (Vec<Tensor>, Normalized) {
        let result_id = result.storage().id;
        let Statistics { mean, variance } = &norm.statistics;
        let results = match self.source {
            StatisticsSource::Batch => vec![result, mean.clone(), variance.clone()],
            _ => vec![result],
        };
        (results, Normalized { input, norm, result_id })
    }
}

impl Op for Norm {
    type Saved = Normalized;

    fn name(&self) -> &'static str {
        if matches!(self.source, StatisticsSource::Groups(_)) { "group_norm" } else { "batch_norm" }
    }

    fn name_rule(&self) -> NameRule<'_> {
        NameRule::LikeInput
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, Normalized)> {
        let input = inputs[0].detach();
        let norm = self.prepare(inputs)?;
        let result =
            Tensor::written(&norm.result_desc, |dst| norm.write(&input, Epilogue::default(), dst))?;
        Ok(self.finish(input, norm, result))
    }

    fn backward(&self, saved: &Normalized, step: &BackwardStep<'_>) -> Result<Gradients> {
        if is_recording() {
            return self.formula(saved).gradients(&saved.input, &saved.norm.affine, step);
        }
        saved.gradients(step.gradient(), None, step.needed)
    }

    fn is_twice_differentiable(&self) -> bool {
        true
    }

    fn constant_inputs(&self) -> usize {
        if self.source == StatisticsSource::Running { 2 } else { 0 }
    }

    fn constant_results(&self) -> usize {
        if self.source == StatisticsSource::Batch { 2 } else { 0 }
    }

    fn fusion_rule(&self) -> Option<&dyn FusionRule<Normalized>> {
        Some(self)
    }
}
