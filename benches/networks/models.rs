//! The networks, with the names that `pytorch.py` gives their parameters.

use anydnn::autograd::{Parameter, Rng};
use anydnn::nn::{
    Activation, AdaptiveAvgPool2d, BatchNorm2d, Conv2d, ConvTranspose2d, Flatten, Layer, LayerNorm,
    Linear, Module, Sequential, Visitor, from_fn,
};
use anydnn::{Result, Tensor};

/// `gain * inner(x) + x`, or just `inner(x)` if it has no `shortcut`.
pub struct Block {
    pub name: &'static str,
    pub inner: Sequential,
    pub gain: Option<Parameter>,
    pub shortcut: bool,
}

impl Layer for Block {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let mut y = self.inner.forward(x)?;
        if let Some(gain) = &self.gain {
            y = (y * gain.tensor().to_dtype(x.dtype())?)?;
        }
        if self.shortcut { y + x } else { Ok(y) }
    }
}

impl Module for Block {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.parameter("layer_scale", &self.gain).module(self.name, &self.inner);
    }
}

/// A convolution that keeps the size but for its stride, and a batch normalization.
pub fn conv_norm(
    inputs: usize,
    outputs: usize,
    kernel: usize,
    stride: usize,
    groups: usize,
    rng: &Rng,
) -> Result<Sequential> {
    let conv = Conv2d::builder(inputs, outputs, kernel)
        .stride(stride)
        .padding(kernel / 2)
        .groups(groups)
        .bias(false);
    Ok(Sequential::new().then(conv.build(rng)?).then(BatchNorm2d::builder(outputs).build()?))
}

pub fn mobilenet_v2(rng: &Rng) -> Result<Sequential> {
    let unit = |inputs, outputs, kernel, stride, groups| -> Result<Sequential> {
        Ok(conv_norm(inputs, outputs, kernel, stride, groups, rng)?
            .then(Activation::Clip(0.0, 6.0)))
    };
    let (mut features, mut inputs) = (Sequential::new().then(unit(3, 32, 3, 2, 1)?), 32);
    for (expansion, outputs, count, first_stride) in [
        (1, 16, 1, 1),
        (6, 24, 2, 2),
        (6, 32, 3, 2),
        (6, 64, 4, 2),
        (6, 96, 3, 1),
        (6, 160, 3, 2),
        (6, 320, 1, 1),
    ] {
        for index in 0..count {
            let (hidden, stride) = (inputs * expansion, if index == 0 { first_stride } else { 1 });
            let expanded = if expansion > 1 {
                Sequential::new().then(unit(inputs, hidden, 1, 1, 1)?)
            } else {
                Sequential::new()
            };
            let inner = expanded
                .then(unit(hidden, hidden, 3, stride, hidden)?)
                .then(Conv2d::builder(hidden, outputs, 1).bias(false).build(rng)?)
                .then(BatchNorm2d::builder(outputs).build()?);
            features =
                features.then(Block { name: "conv", inner, gain: None, shortcut: index > 0 });
            inputs = outputs;
        }
    }
    Ok(Sequential::new()
        .then_named("features", features.then(unit(320, 1280, 1, 1, 1)?))
        .then(AdaptiveAvgPool2d::new(1))
        .then(Flatten::new())
        .then_named("classifier.1", Linear::builder(1280, 1000).build(rng)?))
}

/// The first stage of ConvNeXt-T: three blocks of 96 channels.
pub fn convnext_stage(rng: &Rng) -> Result<Sequential> {
    (0..3).try_fold(Sequential::new(), |stage, _| {
        let inner = Sequential::new()
            .then(Conv2d::builder(96, 96, 7).padding(3).groups(96).build(rng)?)
            .then(from_fn(|x| x.permute([0, 2, 3, 1])))
            .then(LayerNorm::builder([96]).epsilon(1e-6).build()?)
            .then(Linear::builder(96, 384).build(rng)?)
            .then(Activation::GeluErf)
            .then(Linear::builder(384, 96).build(rng)?)
            .then(from_fn(|x| x.permute([0, 3, 1, 2])));
        Ok(stage.then(Block {
            name: "block",
            inner,
            gain: Some(Parameter::new(&Tensor::ones([96, 1, 1])?)?),
            shortcut: true,
        }))
    })
}

/// From 100 numbers to a 64x64 image.
pub fn dcgan_generator(rng: &Rng) -> Result<Sequential> {
    let mut model = Sequential::new();
    for (inputs, outputs) in [(100, 512), (512, 256), (256, 128), (128, 64), (64, 3)] {
        let stride = if inputs == 100 { 1 } else { 2 };
        model = model.then(
            ConvTranspose2d::builder(inputs, outputs, 4)
                .stride(stride)
                .padding(stride - 1)
                .bias(false)
                .build(rng)?,
        );
        model = if outputs == 3 {
            model.then(Activation::Tanh)
        } else {
            model.then(BatchNorm2d::builder(outputs).build()?).then(Activation::Relu)
        };
    }
    Ok(model)
}

pub fn headline(rng: &Rng) -> Result<Sequential> {
    Ok(Sequential::new().then(Conv2d::builder(960, 960, 3).padding(1).groups(960).build(rng)?))
}
