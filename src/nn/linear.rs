//! The linear layer.

use super::weights::WeightAndBias;
use super::{Layer, Module, Visitor};
use crate::autograd::ops::quantized::WeightUse;
use crate::autograd::{Parameter, Rng};
use crate::{Result, Tensor, primitive};

/// `x weightᵀ + bias`, for inputs `[…, in]`. Clones share the parameters.
///
/// ```
/// use anydnn::nn::{Linear, Layer};
/// use anydnn::{Tensor, autograd::Rng};
///
/// let layer = Linear::builder(20, 30).bias(false).build(&Rng::new(0))?;
/// assert_eq!(layer.forward(&Tensor::ones([4, 5, 20])?)?.dims(), [4, 5, 30]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Linear(WeightAndBias);

/// The options of a [`Linear`].
#[derive(Clone, Debug)]
#[must_use]
pub struct LinearBuilder {
    dims: [usize; 2],
    bias: bool,
    packed: bool,
}

impl Linear {
    /// Starts a layer with these numbers of features.
    pub fn builder(inputs: usize, outputs: usize) -> LinearBuilder {
        LinearBuilder { dims: [outputs, inputs], bias: true, packed: true }
    }

    /// The weight, `[out, in]`.
    pub fn weight(&self) -> &Parameter {
        &self.0.weight
    }

    /// The bias, if there is one.
    pub fn bias(&self) -> Option<&Parameter> {
        self.0.bias.as_ref()
    }
}

impl LinearBuilder {
    /// Whether there is a bias. The default is yes.
    pub fn bias(self, bias: bool) -> Self {
        LinearBuilder { bias, ..self }
    }

    /// Whether the weight lives in the kernel's layout, which is the default, or is row-major and
    /// repacked when it has changed.
    pub fn packed(self, packed: bool) -> Self {
        LinearBuilder { packed, ..self }
    }

    /// Draws the parameters from `rng`.
    pub fn build(self, rng: &Rng) -> Result<Linear> {
        let plan = primitive::Linear::new([self.dims[1]], self.dims).forward().plan()?;
        WeightAndBias::new(
            WeightUse::Linear,
            &self.dims,
            self.packed.then(|| plan.weights_desc().clone()),
            self.bias.then_some(self.dims[0]),
            rng,
        )
        .map(Linear)
    }
}

impl Layer for Linear {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.0.forward(input)
    }
}

impl Module for Linear {
    fn visit(&self, visitor: &mut Visitor) {
        self.0.visit(visitor);
    }
}
