//! Normalization layers, and what they share.

mod batch;
mod per_sample;

use std::marker::PhantomData;

use super::Visitor;
use super::module::Usage;
use crate::autograd::Parameter;
use crate::error::ensure;
use crate::{Result, Tensor};
pub use batch::{BatchNorm1d, BatchNorm2d, BatchNorm3d, BatchNormNd};
pub use per_sample::{GroupNorm, InstanceNorm, LayerNorm, RmsNorm};

/// What all kinds have.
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
        visitor.parameter_for(Usage::AlwaysF32, "weight", self.weight.as_ref()).parameter_for(
            Usage::AlwaysF32,
            "bias",
            self.bias.as_ref(),
        )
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
    bias: bool,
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
            bias: true,
            layer: PhantomData,
        }
    }

    /// What is added to the variance. The default is 1e-5, but [`f32::EPSILON`] for [`RmsNorm`].
    pub fn epsilon(self, epsilon: f32) -> Self {
        NormBuilder { epsilon, ..self }
    }

    /// Whether there are a weight and a bias. The default is yes, but no for [`InstanceNorm`].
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
            bias: parameter(0.0)?.filter(|_| self.bias),
        })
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
use affine_methods;
