//! Normalization layers.

use std::marker::PhantomData;

use super::pool::aliases;
use super::{Layer, Mode, Module, Visitor};
use crate::autograd::ops::norm::Statistics;
use crate::autograd::{Parameter, Role};
use crate::error::{ensure, error};
use crate::{Result, Tensor};

/// What all three kinds have.
#[derive(Clone, Debug)]
struct ScaleAndShift {
    dims: Vec<usize>,
    epsilon: f32,
    weight: Option<Parameter>,
    bias: Option<Parameter>,
}

impl ScaleAndShift {
    fn tensors(&self) -> [Option<Tensor>; 2] {
        [&self.weight, &self.bias].map(|parameter| parameter.as_ref().map(Parameter::tensor))
    }

    fn visit<'a>(&self, visitor: &'a mut Visitor) -> &'a mut Visitor {
        visitor.parameter("weight", &self.weight).parameter("bias", &self.bias)
    }
}

/// The options of a normalization layer `L`.
#[derive(Debug)]
#[must_use]
pub struct NormBuilder<L> {
    dims: Vec<usize>,
    groups: usize,
    epsilon: f32,
    momentum: f32,
    affine: bool,
    layer: PhantomData<L>,
}

impl<L> NormBuilder<L> {
    fn new(dims: &[usize], groups: usize) -> Self {
        NormBuilder {
            dims: dims.into(),
            groups,
            epsilon: 1e-5,
            momentum: 0.1,
            affine: true,
            layer: PhantomData,
        }
    }

    /// What is added to the variance. The default is 1e-5.
    pub fn epsilon(self, epsilon: f32) -> Self {
        NormBuilder { epsilon, ..self }
    }

    /// Whether there are a weight and a bias. The default is yes.
    pub fn affine(self, affine: bool) -> Self {
        NormBuilder { affine, ..self }
    }

    fn build_affine(&self) -> Result<ScaleAndShift> {
        let epsilon = self.epsilon;
        let is_valid = self.epsilon >= 0.0;
        ensure!(is_valid, InvalidArgument, "epsilon", "0 or more", "{epsilon}");
        let parameter = |value: f32| {
            self.affine.then(|| Parameter::new(&Tensor::full(&self.dims, value)?)).transpose()
        };
        Ok(ScaleAndShift {
            dims: self.dims.clone(),
            epsilon,
            weight: parameter(1.0)?,
            bias: parameter(0.0)?,
        })
    }
}

/// Normalizes each channel over the batch while training, and by running statistics otherwise.
/// [`nn`](super) has an example.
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

/// Normalizes each group of channels of each image.
///
/// ```
/// use anydnn::{Tensor, nn::{GroupNorm, Layer}};
///
/// let norm = GroupNorm::builder(1, 2).epsilon(0.0).build()?;
/// assert_eq!(norm.forward(&Tensor::from_values([1, 2, 1], &[1.0, 5.0])?)?.to_values()?, [-1.0, 1.0]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct GroupNorm {
    affine: ScaleAndShift,
    groups: usize,
}

impl GroupNorm {
    /// Starts a layer for `channels` in `groups`.
    pub fn builder(groups: usize, channels: usize) -> NormBuilder<Self> {
        NormBuilder::new(&[channels], groups)
    }
}

impl NormBuilder<GroupNorm> {
    /// Makes the layer.
    pub fn build(self) -> Result<GroupNorm> {
        let groups = self.groups;
        let channels = self.dims[0];
        if groups == 0 || !channels.is_multiple_of(groups) {
            return Err(error!(
                InvalidArgument,
                "groups", "a divisor of the {channels} channels", "{groups}"
            )
            .during("group_norm"));
        }
        Ok(GroupNorm { affine: self.build_affine()?, groups })
    }
}

impl Layer for GroupNorm {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let [weight, bias] = self.affine.tensors();
        input.group_norm(self.groups, weight.as_ref(), bias.as_ref(), self.affine.epsilon)
    }
}

impl Module for GroupNorm {
    fn visit(&self, visitor: &mut Visitor) {
        self.affine.visit(visitor);
    }
}

/// Normalizes over the last axes.
///
/// ```
/// use anydnn::{Tensor, nn::{LayerNorm, Layer}};
///
/// let norm = LayerNorm::builder([2]).epsilon(0.0).build()?;
/// assert_eq!(norm.forward(&Tensor::from_values([1, 2], &[1.0, 5.0])?)?.to_values()?, [-1.0, 1.0]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct LayerNorm {
    affine: ScaleAndShift,
}

impl LayerNorm {
    /// Starts a layer for inputs whose last axes have the sizes `dims`.
    pub fn builder(dims: impl AsRef<[usize]>) -> NormBuilder<Self> {
        NormBuilder::new(dims.as_ref(), 1)
    }
}

impl NormBuilder<LayerNorm> {
    /// Makes the layer.
    pub fn build(self) -> Result<LayerNorm> {
        Ok(LayerNorm { affine: self.build_affine()? })
    }
}

impl Layer for LayerNorm {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let [weight, bias] = self.affine.tensors();
        input.layer_norm(&self.affine.dims, weight.as_ref(), bias.as_ref(), self.affine.epsilon)
    }
}

impl Module for LayerNorm {
    fn visit(&self, visitor: &mut Visitor) {
        self.affine.visit(visitor);
    }
}

macro_rules! affine_methods {
    () => {
        /// The factors, if the layer is affine.
        pub fn weight(&self) -> Option<&Parameter> {
            self.affine.weight.as_ref()
        }

        /// The addends, if the layer is affine.
        pub fn bias(&self) -> Option<&Parameter> {
            self.affine.bias.as_ref()
        }
    };
}

impl<const D: usize> BatchNormNd<D> {
    affine_methods!();
}

impl GroupNorm {
    affine_methods!();
}

impl LayerNorm {
    affine_methods!();
}
