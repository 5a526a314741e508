//! What every layer and model is.

use std::collections::HashSet;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::Result;
use crate::autograd::{Parameter, Role, Tensor};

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
        visitor.found
    }

    /// The weights, each once, for an optimizer.
    fn parameters(&self) -> Vec<Parameter> {
        let all = self.state().into_iter().map(|(_, parameter)| parameter);
        let mut seen = HashSet::new();
        all.filter(|parameter| parameter.role() == Role::Weight && seen.insert(parameter.id()))
            .collect()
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
    found: Vec<(String, Parameter)>,
    training: Option<bool>,
}

impl Visitor {
    fn new(training: Option<bool>) -> Visitor {
        Visitor { prefix: String::new(), found: Vec::new(), training }
    }

    /// A weight or a buffer, if there is one.
    pub fn parameter<'a>(
        &mut self,
        name: &str,
        parameter: impl Into<Option<&'a Parameter>>,
    ) -> &mut Self {
        self.found.extend(
            parameter.into().map(|parameter| (format!("{}{name}", self.prefix), parameter.clone())),
        );
        self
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
