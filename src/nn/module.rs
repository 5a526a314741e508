//! What every layer and model is.

use std::collections::HashSet;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::weights::WeightAndBias;
use crate::autograd::{Parameter, Role, Tensor};
use crate::error::{Result, ensure};
use crate::memory::DType;
use crate::primitive;

/// Something with parameters: a layer or a model. If it takes one tensor and gives one, it can also be
/// a [`Layer`].
///
/// Implement only [`visit`](Self::visit): it is all that an outer module calls. A layer that acts
/// differently in training keeps a [`Mode`].
///
/// ```
/// use anydnn::autograd::{Parameter, Rng};
/// use anydnn::nn::{Layer, Linear, Module, Visitor};
/// use anydnn::{Result, Tensor};
///
/// struct Residual {
///     inner: Linear,
///     gain: Parameter,
/// }
///
/// impl Module for Residual {
///     fn visit(&self, visitor: &mut Visitor) {
///         visitor.module("inner", &self.inner).parameter("gain", &self.gain);
///     }
/// }
///
/// impl Layer for Residual {
///     fn forward(&self, x: &Tensor) -> Result<Tensor> {
///         // Parameters are f32, so the cast lets this run in bf16 too.
///         let gain = self.gain.tensor().to_dtype(x.dtype())?;
///         x + self.inner.forward(x)?.mul(&gain)?
///     }
/// }
///
/// let inner = Linear::builder(4, 4).build(&Rng::new(0))?;
/// let model = Residual { inner, gain: Parameter::new(&Tensor::ones([4])?)? };
/// let names: Vec<String> = model.state().into_iter().map(|(name, _)| name).collect();
/// assert_eq!(names, ["inner.weight", "inner.bias", "gain"]);
/// # Ok::<(), anydnn::Error>(())
/// ```
pub trait Module: Send + Sync {
    /// Tells `visitor` of each of its parameters, buffers and inner modules.
    fn visit(&self, visitor: &mut Visitor);

    /// Every weight and buffer with its dotted name, as in PyTorch's `state_dict`.
    fn state(&self) -> Vec<(String, Parameter)> {
        let mut visitor = Visitor::new(None);
        self.visit(&mut visitor);
        visitor.found.into_iter().map(|Found { name, parameter, .. }| (name, parameter)).collect()
    }

    /// The weights, each once, for an optimizer.
    fn parameters(&self) -> Vec<Parameter> {
        self.named_parameters().into_iter().map(|(_, weight)| weight).collect()
    }

    /// The same with their dotted names. One that is shared has the first of its names.
    fn named_parameters(&self) -> Vec<(String, Parameter)> {
        distinct_weights(self.state()).collect()
    }

    /// The weights of the part with this dotted `name`, such as `"layer4"`, `"encoder.layer.0"` or `"fc.bias"`.
    /// It is an error if there are none.
    fn parameters_of(&self, name: &str) -> Result<Vec<Parameter>> {
        let mut state = self.state();
        state.retain(|(own, _)| {
            own.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        });
        let weights = Vec::from_iter(distinct_weights(state).map(|(_, weight)| weight));
        ensure!(
            !weights.is_empty(),
            InvalidArgument,
            "name",
            "the whole dotted path of a part that has weights",
            "{name:?}"
        );
        Ok(weights)
    }

    /// Freezes all its weights, or thaws them. A frozen batch normalization still updates its running statistics,
    /// unless it is in [`eval`](Self::eval).
    ///
    /// ```
    /// use anydnn::nn::{Linear, Module, Sequential};
    ///
    /// let layer = || Linear::builder(4, 4).build(&anydnn::autograd::Rng::new(0));
    /// let model = Sequential::new().then_named("body", layer()?).then_named("head", layer()?);
    /// model.set_requires_grad(false);
    /// model.set_requires_grad_of("head", true)?;
    /// assert_eq!(model.parameters().iter().filter(|weight| weight.requires_grad()).count(), 2);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    fn set_requires_grad(&self, requires_grad: bool) {
        self.parameters().iter().for_each(|weight| weight.set_requires_grad(requires_grad));
    }

    /// The same for [the part with this name](Self::parameters_of).
    fn set_requires_grad_of(&self, name: &str, requires_grad: bool) -> Result<()> {
        self.parameters_of(name)?.iter().for_each(|weight| weight.set_requires_grad(requires_grad));
        Ok(())
    }

    /// Keeps its matrices and filters in f16 or bf16 from now on, for inference on inputs of that type or of f32. That halves
    /// their memory, and they can no longer be trained. Vectors, and the weights of normalizations, stay f32.
    ///
    /// ```
    /// use anydnn::nn::{Layer, Linear, Module};
    /// use anydnn::{Tensor, memory::DType};
    ///
    /// let layer = Linear::builder(4, 4).build(&anydnn::autograd::Rng::new(0))?;
    /// layer.cast_weights(DType::Bf16)?;
    /// assert_eq!(layer.weight().tensor().dtype(), DType::Bf16);
    /// layer.forward(&Tensor::ones([4])?.to_dtype(DType::Bf16)?)?;
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    fn cast_weights(&self, dtype: DType) -> Result<()> {
        let is_narrow = dtype.is_float() && dtype != DType::F32;
        ensure!(is_narrow, TypeMismatch, "dtype", "a float that is narrower than f32", "{dtype}");
        let mut visitor = Visitor::new(None);
        self.visit(&mut visitor);
        visitor.found.iter().try_for_each(|found| found.cast(dtype))
    }

    /// Makes dropout and batch normalization train, as they do at first.
    fn train(&self) {
        self.visit(&mut Visitor::new(Some(true)));
    }

    /// Turns dropout off, and makes batch normalization use its running statistics.
    fn eval(&self) {
        self.visit(&mut Visitor::new(Some(false)));
    }
}

/// The linear layers and the convolutions, each with the start of its parameters' names.
pub(crate) fn quantizable_layers(model: &(impl Module + ?Sized)) -> Vec<(String, WeightAndBias)> {
    let mut visitor = Visitor::new(None);
    model.visit(&mut visitor);
    visitor.quantizable
}

fn distinct_weights(state: Vec<(String, Parameter)>) -> impl Iterator<Item = (String, Parameter)> {
    let mut seen = HashSet::new();
    state.into_iter().filter(move |(_, parameter)| {
        parameter.role() == Role::Weight && seen.insert(parameter.id())
    })
}

/// A [`Module`] from one tensor to one, such as a [`Sequential`](super::Sequential) holds.
pub trait Layer: Module {
    /// Computes the output.
    fn forward(&self, input: &Tensor) -> Result<Tensor>;
}

macro_rules! through_pointer {
    ($($pointer:ty),*) => {$(
        impl<M: Module + ?Sized> Module for $pointer {
            fn visit(&self, visitor: &mut Visitor) {
                (**self).visit(visitor);
            }
        }

        impl<M: Layer + ?Sized> Layer for $pointer {
            fn forward(&self, input: &Tensor) -> Result<Tensor> {
                (**self).forward(input)
            }
        }
    )*};
}
through_pointer!(&M, &mut M, Box<M>, std::sync::Arc<M>);

impl<M: Module> Module for Option<M> {
    fn visit(&self, visitor: &mut Visitor) {
        self.iter().for_each(|module| module.visit(visitor));
    }
}

/// PyTorch's `ModuleList`: the modules are named by their places.
impl<M: Module> Module for [M] {
    fn visit(&self, visitor: &mut Visitor) {
        for (place, module) in self.iter().enumerate() {
            visitor.module(place, module);
        }
    }
}

/// As for a slice.
impl<M: Module> Module for Vec<M> {
    fn visit(&self, visitor: &mut Visitor) {
        self[..].visit(visitor);
    }
}

/// `None` passes its input through.
impl<M: Layer> Layer for Option<M> {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.as_ref().map_or_else(|| Ok(input.clone()), |layer| layer.forward(input))
    }
}

/// What a [`Module`] tells of its parts.
#[derive(Debug)]
pub struct Visitor {
    prefix: String,
    found: Vec<Found>,
    /// Each with its prefix.
    quantizable: Vec<(String, WeightAndBias)>,
    training: Option<bool>,
}

#[derive(Debug)]
struct Found {
    name: String,
    parameter: Parameter,
    usage: Usage,
}

/// What a built-in layer does with a parameter, as far as a cast must know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Usage {
    Unknown,
    /// The weight of a linear layer, whose kernel may want another layout in another type.
    Linear,
    AlwaysF32,
}

impl Found {
    fn cast(&self, dtype: DType) -> Result<()> {
        let desc = self.parameter.desc();
        if self.parameter.role() != Role::Weight
            || desc.rank() < 2
            || self.usage == Usage::AlwaysF32
        {
            return Ok(());
        } else if self.usage == Usage::Linear && desc.is_blocked() {
            let problem = primitive::Linear::new(&desc.dims()[1..], desc.dims());
            return self.parameter.cast(problem.forward().dtype(dtype).plan()?.weights_desc());
        }
        self.parameter.cast(&desc.with_dtype(dtype))
    }
}

impl Visitor {
    fn new(training: Option<bool>) -> Visitor {
        Visitor { prefix: String::new(), found: Vec::new(), quantizable: Vec::new(), training }
    }

    /// A weight or a buffer, if there is one.
    pub fn parameter<'a>(
        &mut self,
        name: &str,
        parameter: impl Into<Option<&'a Parameter>>,
    ) -> &mut Self {
        self.parameter_for(Usage::Unknown, name, parameter.into())
    }

    pub(super) fn parameter_for(
        &mut self,
        usage: Usage,
        name: &str,
        parameter: Option<&Parameter>,
    ) -> &mut Self {
        if let Some(parameter) = parameter.cloned() {
            self.found.push(Found { name: format!("{}{name}", self.prefix), parameter, usage });
        }
        self
    }

    pub(super) fn quantizable(&mut self, layer: &WeightAndBias) {
        self.quantizable.push((self.prefix.clone(), layer.clone()));
    }

    /// An inner module.
    pub fn module(
        &mut self,
        name: impl fmt::Display,
        module: &(impl Module + ?Sized),
    ) -> &mut Self {
        let len = self.prefix.len();
        self.prefix += &format!("{name}.");
        module.visit(self);
        self.prefix.truncate(len);
        self
    }

    /// The switch that [`Module::train`] and [`Module::eval`] set.
    pub fn mode(&mut self, mode: &Mode) -> &mut Self {
        self.training.into_iter().for_each(|training| mode.evaluates.store(!training, Relaxed));
        self
    }
}

/// Whether a layer is training, as it is by default.
#[derive(Debug, Default)]
pub struct Mode {
    evaluates: AtomicBool,
}

impl Mode {
    /// Whether the layer is training.
    pub fn is_training(&self) -> bool {
        !self.evaluates.load(Relaxed)
    }
}
