//! Batch normalization, with its running statistics.

use super::{NormBuilder, ScaleAndShift, affine_methods};
use crate::autograd::ops::norm::Statistics;
use crate::autograd::{Parameter, Role};
use crate::error::ensure;
use crate::nn::pool::aliases;
use crate::nn::{Layer, Mode, Module, Visitor};
use crate::{Result, Tensor};

/// Normalizes each channel over the batch while training, and by running statistics otherwise.
/// [`nn`](crate::nn) has an example.
#[derive(Debug)]
pub struct BatchNormNd<const D: usize> {
    affine: ScaleAndShift,
    momentum: f32,
    running_mean: Parameter,
    running_var: Parameter,
    batches: Parameter,
    mode: Mode,
}

aliases!(BatchNormNd: BatchNorm1d BatchNorm2d BatchNorm3d);

impl<const D: usize> BatchNormNd<D> {
    /// Starts a layer for this many channels. With one spatial axis it also takes inputs `[N, C]`.
    pub fn builder(channels: usize) -> NormBuilder<Self> {
        NormBuilder::new(&[channels], 1)
    }

    affine_methods!();

    /// The mean of each channel over the batches so far.
    pub fn running_mean(&self) -> &Parameter {
        &self.running_mean
    }

    /// The unbiased variance of each channel over the batches so far.
    pub fn running_var(&self) -> &Parameter {
        &self.running_var
    }

    /// Moves a running statistic towards `measured` times `correction`.
    fn track(&self, running: &Parameter, measured: &Tensor, correction: f32) -> Result<()> {
        let measured = measured.memory()?;
        let kept = 1.0 - self.momentum;
        let share = self.momentum * correction;
        running.update(|running| {
            for (running, new) in running.iter_mut().zip(measured) {
                *running = kept * *running + share * new;
            }
        })
    }

    fn check(&self, dims: &[usize]) -> Result<usize> {
        let channels = self.affine.dims[0];
        let fits = (dims.len() == D + 2 || (D, dims.len()) == (1, 2)) && dims[1] == channels;
        ensure!(
            fits,
            ShapeMismatch,
            "input",
            "dims [N, {channels}] and {D} spatial one(s)",
            "{dims:?}"
        );
        let count = dims[0] * dims[2..].iter().product::<usize>();
        ensure!(
            count != 1 || !self.mode.is_training(),
            ShapeMismatch,
            "input",
            "more than one value in a channel, for training",
            "{dims:?}"
        );
        Ok(count)
    }
}

impl<const D: usize> NormBuilder<BatchNormNd<D>> {
    /// The share of the running statistics that each batch replaces. The default is 0.1.
    pub fn momentum(self, momentum: f32) -> Self {
        NormBuilder { momentum, ..self }
    }

    /// Makes the layer.
    pub fn build(self) -> Result<BatchNormNd<D>> {
        let momentum = self.momentum;
        ensure!(
            (0.0..=1.0).contains(&momentum),
            InvalidArgument,
            "momentum",
            "0 to 1",
            "{momentum}"
        );
        Ok(BatchNormNd {
            affine: self.build_affine()?,
            momentum,
            running_mean: Parameter::buffer(&Tensor::zeros(&self.dims)?)?,
            running_var: Parameter::buffer(&Tensor::ones(&self.dims)?)?,
            batches: Parameter::with_role(&Tensor::zeros([])?, Role::Counter)?,
            mode: Mode::default(),
        })
    }
}

impl<const D: usize> Layer for BatchNormNd<D> {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let count = self.check(input.dims()).map_err(|error| error.during("batch_norm"))? as f32;
        let [weight, bias] = self.affine.tensors();
        let running = (!self.mode.is_training()).then(|| Statistics {
            mean: self.running_mean.tensor(),
            variance: self.running_var.tensor(),
        });
        let (output, measured) = input.batch_norm(
            running.as_ref(),
            weight.as_ref(),
            bias.as_ref(),
            self.affine.epsilon,
        )?;
        if let Some(Statistics { mean, variance }) = measured.filter(|_| count > 0.0) {
            self.track(&self.running_mean, &mean, 1.0)?;
            // The running variance is the unbiased one.
            self.track(&self.running_var, &variance, count / (count - 1.0))?;
            self.batches.update(|batches| batches[0] += 1.0)?;
        }
        Ok(output)
    }
}

impl<const D: usize> Module for BatchNormNd<D> {
    fn visit(&self, visitor: &mut Visitor) {
        let visitor = self
            .affine
            .visit(visitor)
            .parameter("running_mean", &self.running_mean)
            .parameter("running_var", &self.running_var);
        visitor.parameter("num_batches_tracked", &self.batches).mode(&self.mode);
    }
}
