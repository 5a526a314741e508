//! Activations, dropout, and other small layers.

use super::{Activation, Layer, Mode, Module, Visitor};
use crate::autograd::{Parameter, Rng};
use crate::{Result, Tensor};

impl Layer for Activation {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.activation(*self)
    }
}

impl Module for Activation {
    fn visit(&self, _: &mut Visitor) {}
}

/// A leaky ReLU whose slopes are learned. Clones share them.
///
/// ```
/// use anydnn::{Tensor, nn::{Layer, PRelu}};
///
/// let layer = PRelu::builder(1).init(0.5).build()?;
/// assert_eq!(layer.forward(&Tensor::new([-4.0, 4.0])?)?.to_values()?, [-2.0, 4.0]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct PRelu {
    weight: Parameter,
}

impl PRelu {
    /// With a slope for each of this many channels, or with one for them all.
    pub fn builder(channels: usize) -> PReluBuilder {
        PReluBuilder { channels, init: 0.25 }
    }

    /// The slopes.
    pub fn weight(&self) -> &Parameter {
        &self.weight
    }
}

/// The options of a [`PRelu`].
#[derive(Clone, Debug)]
#[must_use]
pub struct PReluBuilder {
    channels: usize,
    init: f32,
}

impl PReluBuilder {
    /// The first value of each slope. The default is 0.25.
    pub fn init(self, init: f32) -> Self {
        PReluBuilder { init, ..self }
    }

    /// Makes the layer.
    pub fn build(self) -> Result<PRelu> {
        Ok(PRelu { weight: Parameter::new(&Tensor::full([self.channels], self.init)?)? })
    }
}

impl Layer for PRelu {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.prelu(&self.weight.tensor())
    }
}

impl Module for PRelu {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.parameter("weight", &self.weight);
    }
}

/// Joins all the axes but the first.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Flatten;

impl Flatten {
    /// The layer. [`nn`](super) has an example.
    pub fn new() -> Flatten {
        Flatten
    }
}

impl Layer for Flatten {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.flatten(1)
    }
}

impl Module for Flatten {
    fn visit(&self, _: &mut Visitor) {}
}

/// Zeroes elements at random while training, and scales the others to keep the mean.
///
/// ```
/// use anydnn::nn::{Dropout, Layer, Module};
/// use anydnn::{Tensor, autograd::Rng};
///
/// let dropout = Dropout::new(0.5, &Rng::new(0));
/// assert!(dropout.forward(&Tensor::ones([9])?)?.to_values()?.iter().all(|&x| x == 0.0 || x == 2.0));
/// dropout.eval();
/// assert_eq!(dropout.forward(&Tensor::ones([9])?)?.sum()?.item()?, 9.0);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Debug)]
pub struct Dropout {
    probability: f32,
    rng: Rng,
    mode: Mode,
}

impl Dropout {
    /// Drops each element with `probability`, drawing from `rng`'s stream.
    pub fn new(probability: f32, rng: &Rng) -> Dropout {
        Dropout { probability, rng: rng.clone(), mode: Mode::default() }
    }
}

impl Layer for Dropout {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        if self.mode.is_training() && self.probability != 0.0 {
            input.dropout(self.probability, &self.rng)
        } else {
            Ok(input.clone())
        }
    }
}

impl Module for Dropout {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.mode(&self.mode);
    }
}

/// A function with no parameters, as a layer.
///
/// ```
/// use anydnn::{Tensor, nn::{Layer, from_fn}};
///
/// let to_last = from_fn(|x| x.permute([0, 2, 3, 1]));
/// assert_eq!(to_last.forward(&Tensor::ones([1, 3, 8, 8])?)?.dims(), [1, 8, 8, 3]);
/// # Ok::<(), anydnn::Error>(())
/// ```
pub fn from_fn(function: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync) -> impl Layer {
    struct FromFn<F>(F);

    impl<F: Fn(&Tensor) -> Result<Tensor> + Send + Sync> Layer for FromFn<F> {
        fn forward(&self, input: &Tensor) -> Result<Tensor> {
            (self.0)(input)
        }
    }

    impl<F: Fn(&Tensor) -> Result<Tensor> + Send + Sync> Module for FromFn<F> {
        fn visit(&self, _: &mut Visitor) {}
    }

    FromFn(function)
}
