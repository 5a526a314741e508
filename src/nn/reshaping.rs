//! Layers that have no parameters, and change their input's dims.

use super::{Interpolation, Layer, Module, PadMode, Visitor};
use crate::{Result, Tensor};

/// [`Tensor::interpolate`] as a layer.
///
/// ```
/// use anydnn::nn::{Glu, Interpolation, Layer, PadMode, Pad, PixelShuffle, Sequential, Upsample};
///
/// let model = Sequential::new()
///     .then(Upsample::by_scale([2.0], Interpolation::Linear))
///     .then(Pad::new([1, 1, 0, 0], PadMode::Reflect))
///     .then(PixelShuffle::new(2))
///     .then(Glu::new(1));
/// assert_eq!(model.forward(&anydnn::Tensor::ones([1, 8, 3, 3])?)?.dims(), [1, 1, 12, 16]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Upsample {
    target: Target,
    mode: Interpolation,
}

#[derive(Clone, Debug)]
enum Target {
    Size(Vec<usize>),
    Scale(Vec<f64>),
}

impl Upsample {
    /// To a size for each spatial axis, or one for them all.
    pub fn to_size(size: impl AsRef<[usize]>, mode: Interpolation) -> Upsample {
        Upsample { target: Target::Size(size.as_ref().into()), mode }
    }

    /// By a factor for each spatial axis, or one for them all.
    pub fn by_scale(scale: impl AsRef<[f64]>, mode: Interpolation) -> Upsample {
        Upsample { target: Target::Scale(scale.as_ref().into()), mode }
    }
}

impl Layer for Upsample {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        match &self.target {
            Target::Size(size) => input.interpolate(size, self.mode),
            Target::Scale(scale) => input.interpolate_by(scale, self.mode),
        }
    }
}

/// [`Tensor::pad`] as a layer, such as PyTorch's `ReflectionPad2d`. [`Upsample`] has an example.
#[derive(Clone, Debug)]
pub struct Pad {
    amounts: Vec<isize>,
    mode: PadMode,
}

impl Pad {
    /// With the amounts before and after the last axis, then those of the axis before it, and so on.
    pub fn new(amounts: impl AsRef<[isize]>, mode: PadMode) -> Pad {
        Pad { amounts: amounts.as_ref().into(), mode }
    }
}

impl Layer for Pad {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.pad(&self.amounts, self.mode)
    }
}

/// [`Tensor::pixel_shuffle`] as a layer. [`Upsample`] has an example.
#[derive(Clone, Copy, Debug)]
pub struct PixelShuffle {
    factor: usize,
}

impl PixelShuffle {
    /// Makes images this many times as high and as wide.
    pub fn new(factor: usize) -> PixelShuffle {
        PixelShuffle { factor }
    }
}

impl Layer for PixelShuffle {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.pixel_shuffle(self.factor)
    }
}

/// [`Tensor::glu`] as a layer. [`Upsample`] has an example.
#[derive(Clone, Copy, Debug)]
pub struct Glu {
    axis: usize,
}

impl Glu {
    /// Halves this axis.
    pub fn new(axis: usize) -> Glu {
        Glu { axis }
    }
}

impl Layer for Glu {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.glu(self.axis)
    }
}

macro_rules! without_parameters {
    ($($layer:ty),*) => {$(
        impl Module for $layer {
            fn visit(&self, _: &mut Visitor) {}
        }
    )*};
}
without_parameters!(Upsample, Pad, PixelShuffle, Glu);
