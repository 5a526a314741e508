//! Batch, group and layer normalization. Scales and shifts are f32, whatever the input is.

use std::sync::Arc;

use super::Recipe;
use super::fusion::{PendingNorm, Tail};
use crate::autograd::graph::records;
use crate::autograd::tensor::Ingredients;
use crate::autograd::{Derivative, Tensor, operation};
use crate::error::{Result, ensure};
use crate::memory::{DType, MemoryDesc, View, ViewMut};
use crate::primitive::{Extras, LayerNorm, Norm};

/// Where batch normalization gets its mean and variance.
pub(crate) enum BatchStatistics<'a> {
    /// From the batch, to which they are set. The variance is biased.
    Measured(&'a mut Option<[Tensor; 2]>),
    Running([Tensor; 2]),
}

/// A batch or group normalization whose statistics are known.
pub(in crate::autograd) struct Normalization {
    problem: Norm,
    epsilon: f32,
    statistics: [Tensor; 2],
    affine: [Option<Tensor>; 2],
}

fn views(affine: &[Option<Tensor>; 2]) -> Result<[Option<View<'_>>; 2]> {
    let [scale, shift] =
        affine.each_ref().map(|tensor| tensor.as_ref().map(Tensor::view).transpose());
    Ok([scale?, shift?])
}

/// The scale and the shift in row-major f32, after checking that they have `dims`.
fn checked_affine(
    affine: [Option<&Tensor>; 2],
    dims: &[usize],
    input: &Tensor,
) -> Result<[Option<Tensor>; 2]> {
    let (desc, input) = (MemoryDesc::row_major(dims, DType::F32)?, input.dims());
    let [scale, shift] = [("weight", affine[0]), ("bias", affine[1])].map(|(name, tensor)| {
        let Some(tensor) = tensor else { return Ok(None) };
        let given = tensor.desc();
        ensure!(
            given.dims() == dims,
            ShapeMismatch,
            name,
            "dims {dims:?} for the input {input:?}",
            "{given}"
        );
        ensure!(given.dtype() == DType::F32, TypeMismatch, name, "f32 {dims:?}", "{given}");
        tensor.in_layout(&desc)?.evaluated().map(Some)
    });
    Ok([scale?, shift?])
}

/// Lets `write` write the gradients of the input, and of those of `affine` that are there, as `needed`.
fn gradients(
    input: &MemoryDesc,
    affine: &[Option<Tensor>; 2],
    needed: &[bool],
    write: impl FnOnce([Option<ViewMut<'_>>; 3]) -> Result<()>,
) -> Result<Vec<Option<Tensor>>> {
    let (wants_scale, wants_shift) =
        (affine[0].is_some() && needed[1], affine[1].is_some() && needed[needed.len() - 1]);
    let desc = affine.iter().flatten().next().map_or(input, Tensor::desc);
    let (mut of_scale, mut of_shift) = (None, None);
    let of_input = Tensor::written_if(needed[0], input, |input| {
        let scale = Tensor::written_if(wants_scale, desc, |scale| {
            Tensor::written_if(wants_shift, desc, |shift| write([input, scale, shift]))
                .map(|shift| of_shift = shift)
        });
        scale.map(|scale| of_scale = scale)
    })?;
    let present = [of_scale, of_shift]
        .into_iter()
        .zip(affine)
        .filter(|pair| pair.1.is_some())
        .map(|pair| pair.0);
    Ok([of_input].into_iter().chain(present).collect())
}

impl Normalization {
    fn statistics(&self) -> Result<[View<'_>; 2]> {
        Ok([self.statistics[0].view()?, self.statistics[1].view()?])
    }

    pub fn write(&self, input: &Tensor, tail: Tail<'_>, dst: ViewMut<'_>) -> Result<()> {
        let problem = tail
            .residual
            .iter()
            .fold(self.problem.clone(), |problem, residual| problem.residual(residual.desc()));
        let plan = tail.activation.into_iter().fold(problem, Norm::activation).forward().plan()?;
        let residual = tail.residual.map(Tensor::view).transpose()?;
        plan.execute_with(
            input.view()?,
            self.statistics()?,
            views(&self.affine)?,
            dst,
            Extras::new().operands(residual.as_slice()),
        )
    }

    pub fn ingredients(&self) -> Ingredients<'_> {
        let statistics = self.statistics.iter().map(Some);
        let tensors = statistics.chain(self.affine.iter().map(Option::as_ref)).collect();
        Ingredients { tensors, numbers: vec![self.epsilon.to_bits().into()] }
    }

    /// [`as_affine`](Self::as_affine) as tensors, which are kept with the statistics.
    pub fn as_affine_tensors(&self) -> Result<[Tensor; 2]> {
        let variance = &self.statistics[1];
        let kept = |index: usize| {
            let mut ingredients = self.ingredients();
            ingredients.numbers.push(index as u64);
            variance.kept_copy(variance, variance.desc(), &ingredients, || {
                Tensor::from_values(variance.dims(), &self.as_affine()?[index])
            })
        };
        Ok([kept(0)?, kept(1)?])
    }

    /// The factor and the addend of each channel of a batch normalization.
    pub fn as_affine(&self) -> Result<[Vec<f32>; 2]> {
        let (mean, variance) = (self.statistics[0].memory()?, self.statistics[1].memory()?);
        let values = |index: usize, absent: f32| {
            self.affine[index].as_ref().map_or(Ok(vec![absent; mean.len()]), Tensor::to_values)
        };
        let factors: Vec<f32> = values(0, 1.0)?
            .iter()
            .zip(variance)
            .map(|(scale, variance)| scale / (variance + self.epsilon).sqrt())
            .collect();
        let addends = values(1, 0.0)?
            .iter()
            .zip(mean)
            .zip(&factors)
            .map(|((shift, mean), factor)| shift - mean * factor)
            .collect();
        Ok([factors, addends])
    }
}

impl Tensor {
    /// `problem` is for this tensor.
    fn normalize(
        &self,
        name: &'static str,
        problem: Norm,
        epsilon: f32,
        affine: [Option<&Tensor>; 2],
        statistics: BatchStatistics<'_>,
    ) -> Result<Tensor> {
        let inputs: Vec<&Tensor> = [self].into_iter().chain(affine.into_iter().flatten()).collect();
        let (is_recorded, fixed) =
            (records(&inputs), matches!(statistics, BatchStatistics::Running(_)));
        operation(name, &inputs, || {
            let problem = problem.epsilon(epsilon).fixed_statistics(fixed);
            let (desc, dims) = (problem.forward().plan()?.dst_desc().clone(), self.dims());
            let affine = checked_affine(affine, &dims[1..2], self)?;
            let statistics = match statistics {
                BatchStatistics::Running(running) => running,
                BatchStatistics::Measured(measured) => {
                    measured.insert(self.statistics(&problem)?).clone()
                }
            };
            let channels = statistics[0].dims();
            ensure!(
                !fixed || channels == &dims[1..2],
                ShapeMismatch,
                "input",
                "{channels:?} channels",
                "{dims:?}"
            );
            let norm = Arc::new(Normalization { problem, epsilon, statistics, affine });
            let folds = fixed && !is_recorded && matches!(self.recipe(), Some(Recipe::Conv(_)));
            let input = if folds { self.detach() } else { self.evaluated()? };
            let pending = PendingNorm { input: input.clone(), norm: norm.clone() };
            let result = Tensor::deferred(Recipe::Norm(pending), &desc);
            let own = result.value().id;
            let derivative = Derivative::joint(move |gradient, needed| {
                let (problem, gradient) = match gradient.recipe() {
                    Some(Recipe::Gradient { function, input, gradient })
                        if input.value().id == own && *input.desc() == desc =>
                    {
                        (norm.problem.clone().activation(function), gradient)
                    }
                    _ => (norm.problem.clone(), gradient.clone()),
                };
                let plan = problem.backward().dst(gradient.desc()).plan()?;
                gradients(plan.diff_src_desc(), &norm.affine, needed, |outputs| {
                    plan.execute(
                        input.view()?,
                        gradient.view()?,
                        norm.statistics()?,
                        views(&norm.affine)?,
                        outputs,
                    )
                })
            });
            Ok((result, derivative))
        })
    }

    fn statistics(&self, problem: &Norm) -> Result<[Tensor; 2]> {
        let plan = problem.statistics().plan()?;
        let (mean, variance) =
            Tensor::written_pair(plan.dst_desc(), Some(plan.dst_desc()), |mean, variance| {
                plan.execute(self.view()?, mean, variance.expect("it was asked for"))
            })?;
        Ok([mean, variance.expect("it was asked for")])
    }

    pub(crate) fn batch_norm(
        &self,
        statistics: BatchStatistics<'_>,
        affine: [Option<&Tensor>; 2],
        epsilon: f32,
    ) -> Result<Tensor> {
        self.normalize("batch_norm", Norm::batch(self.desc()), epsilon, affine, statistics)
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
        self.normalize(
            "group_norm",
            Norm::group(self.desc(), groups),
            epsilon,
            [weight, bias],
            BatchStatistics::Measured(&mut None),
        )
    }

    /// Normalizes over the last axes, which have the sizes `dims`, as do the f32 weight and bias.
    pub fn layer_norm(
        &self,
        dims: impl AsRef<[usize]>,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        epsilon: f32,
    ) -> Result<Tensor> {
        let inputs: Vec<&Tensor> = [self].into_iter().chain(weight).chain(bias).collect();
        operation("layer_norm", &inputs, || {
            let (dims, own) = (dims.as_ref(), self.dims());
            ensure!(
                own.ends_with(dims),
                ShapeMismatch,
                "input",
                "dims that end with {dims:?}",
                "{own:?}"
            );
            let (problem, affine) = (
                LayerNorm::new(self.desc(), dims.len()).epsilon(epsilon),
                checked_affine([weight, bias], dims, self)?,
            );
            let (plan, input) = (problem.forward().plan()?, self.detach());
            let result = Tensor::written(plan.dst_desc(), |dst| {
                plan.execute(self.view()?, views(&affine)?, dst)
            })?;
            let derivative = Derivative::joint(move |gradient, needed| {
                let plan = problem.backward().dst(gradient.desc()).plan()?;
                gradients(plan.diff_src_desc(), &affine, needed, |outputs| {
                    plan.execute(input.view()?, gradient.view()?, views(&affine)?[0], outputs)
                })
            });
            Ok((result, derivative))
        })
    }
}
