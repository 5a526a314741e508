//! Convolution layers.

use super::weights::WeightAndBias;
use super::{Layer, Module, Visitor};
use crate::autograd::ops::conv::{Convolution, packed_layout};
use crate::autograd::ops::quantized::WeightUse;
use crate::autograd::{ConvOptions, Parameter, Rng};
use crate::error::error;
use crate::primitive::{Algorithm, PadMode};
use crate::{Result, Tensor};

/// A size for each of `D` spatial axes, or one number for them all. It cannot be implemented outside
/// this crate.
pub trait PerAxis<const D: usize>: sealed::Sealed {
    /// The size along each axis.
    fn per_axis(self) -> [usize; D];
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for usize {}
    impl<const D: usize> Sealed for [usize; D] {}
}

impl<const D: usize> PerAxis<D> for usize {
    fn per_axis(self) -> [usize; D] {
        [self; D]
    }
}

impl<const D: usize> PerAxis<D> for [usize; D] {
    fn per_axis(self) -> [usize; D] {
        self
    }
}

/// A convolution, or a transposed one, over inputs `[N, C]` and `D` spatial axes. Clones share the
/// parameters.
///
/// ```
/// use anydnn::nn::{Conv2d, ConvTranspose2d, Layer};
/// use anydnn::{Tensor, autograd::Rng};
///
/// let rng = Rng::new(0);
/// let down = Conv2d::builder(3, 16, 3).stride(2).padding(1).build(&rng)?;
/// let up = ConvTranspose2d::builder(16, 3, [4, 4]).stride(2).padding(1).build(&rng)?;
/// assert_eq!(up.forward(&down.forward(&Tensor::ones([1, 3, 8, 8])?)?)?.dims(), [1, 3, 8, 8]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ConvNd<const D: usize, const TRANSPOSED: bool> {
    weights: WeightAndBias,
}

/// A convolution over `[N, C, W]`.
pub type Conv1d = ConvNd<1, false>;
/// A convolution over `[N, C, H, W]`.
pub type Conv2d = ConvNd<2, false>;
/// A convolution over `[N, C, D, H, W]`.
pub type Conv3d = ConvNd<3, false>;
/// A transposed convolution over `[N, C, W]`.
pub type ConvTranspose1d = ConvNd<1, true>;
/// A transposed convolution over `[N, C, H, W]`.
pub type ConvTranspose2d = ConvNd<2, true>;
/// A transposed convolution over `[N, C, D, H, W]`.
pub type ConvTranspose3d = ConvNd<3, true>;

/// The options of a [`ConvNd`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ConvNdBuilder<const D: usize, const TRANSPOSED: bool> {
    channels: [usize; 2],
    kernel: [usize; D],
    groups: usize,
    options: ConvOptions,
    bias: bool,
    packed: bool,
}

impl<const D: usize, const TRANSPOSED: bool> ConvNd<D, TRANSPOSED> {
    /// Starts a layer with these numbers of channels.
    pub fn builder(
        inputs: usize,
        outputs: usize,
        kernel: impl PerAxis<D>,
    ) -> ConvNdBuilder<D, TRANSPOSED> {
        ConvNdBuilder {
            channels: [inputs, outputs],
            kernel: kernel.per_axis(),
            groups: 1,
            options: ConvOptions::new(),
            bias: true,
            packed: true,
        }
    }

    /// The weight: `[out, in / groups, kernel…]`, or if transposed `[in, out / groups, kernel…]`.
    pub fn weight(&self) -> &Parameter {
        &self.weights.weight
    }

    /// The bias, if there is one.
    pub fn bias(&self) -> Option<&Parameter> {
        self.weights.bias.as_ref()
    }
}

impl<const D: usize, const TRANSPOSED: bool> ConvNdBuilder<D, TRANSPOSED> {
    /// The distance between windows. The default is 1.
    pub fn stride(self, stride: impl PerAxis<D>) -> Self {
        ConvNdBuilder { options: self.options.stride(stride.per_axis()), ..self }
    }

    /// The zeros on both sides. The default is 0.
    pub fn padding(self, padding: impl PerAxis<D>) -> Self {
        ConvNdBuilder { options: self.options.padding(padding.per_axis()), ..self }
    }

    /// The distance between taps. The default, 1, is dense.
    pub fn dilation(self, dilation: impl PerAxis<D>) -> Self {
        ConvNdBuilder { options: self.options.dilation(dilation.per_axis()), ..self }
    }

    /// The number of groups. The default is 1.
    pub fn groups(self, groups: usize) -> Self {
        ConvNdBuilder { groups, options: self.options.groups(groups), ..self }
    }

    /// How to multiply. The default is [`Algorithm::Auto`].
    pub fn algorithm(self, algorithm: Algorithm) -> Self {
        ConvNdBuilder { options: self.options.algorithm(algorithm), ..self }
    }

    /// Whether there is a bias. The default is yes.
    pub fn bias(self, bias: bool) -> Self {
        ConvNdBuilder { bias, ..self }
    }

    /// Whether the weight lives in the kernel's layout, which is the default, or is row-major and
    /// repacked when it has changed. Some grouped layouts have no such form, and stay row-major.
    pub fn packed(self, packed: bool) -> Self {
        ConvNdBuilder { packed, ..self }
    }

    /// Checks the options, and draws the parameters from `rng`.
    pub fn build(self, rng: &Rng) -> Result<ConvNd<D, TRANSPOSED>> {
        let ConvNdBuilder { channels: [inputs, outputs], kernel, groups, options, bias, packed } =
            self;
        if groups == 0 || inputs % groups > 0 || outputs % groups > 0 {
            return Err(error!(
                InvalidArgument,
                "groups", "a divisor of the channels {inputs} and {outputs}", "{groups}"
            )
            .during("conv"));
        }
        let channels =
            if TRANSPOSED { [inputs, outputs / groups] } else { [outputs, inputs / groups] };
        let dims = [&channels[..], &kernel].concat();
        let layout = packed_layout(TRANSPOSED, &dims, &options)?.filter(|_| packed);
        let usage =
            WeightUse::Conv(Convolution { transposed: TRANSPOSED, options, expects_norm: true });
        Ok(ConvNd {
            weights: WeightAndBias::new(usage, &dims, layout, bias.then_some(outputs), rng)?,
        })
    }
}

impl<const D: usize> ConvNdBuilder<D, false> {
    /// The padding that keeps the input's size. See [`ConvOptions::same_padding`].
    pub fn same_padding(self) -> Self {
        ConvNdBuilder { options: self.options.same_padding(), ..self }
    }

    /// What the padding holds. The default is zeros.
    pub fn padding_mode(self, mode: PadMode) -> Self {
        ConvNdBuilder { options: self.options.padding_mode(mode), ..self }
    }
}

impl<const D: usize> ConvNdBuilder<D, true> {
    /// What to add at the end of each axis of the output. The default is 0.
    pub fn output_padding(self, output_padding: impl PerAxis<D>) -> Self {
        ConvNdBuilder { options: self.options.output_padding(output_padding.per_axis()), ..self }
    }
}

impl<const D: usize, const TRANSPOSED: bool> Layer for ConvNd<D, TRANSPOSED> {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.weights.forward(input)
    }
}

impl<const D: usize, const TRANSPOSED: bool> Module for ConvNd<D, TRANSPOSED> {
    fn visit(&self, visitor: &mut Visitor) {
        self.weights.visit(visitor);
    }
}
