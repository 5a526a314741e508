//! Networks with squeeze-and-excitation gates, with torchvision's names.

use anydnn::autograd::Rng;
use anydnn::nn::{
    Activation, AdaptiveAvgPool2d, Conv2d, Flatten, Layer, Linear, Module, Sequential, Visitor,
};
use anydnn::{Result, Tensor};

use crate::models::{Block, conv_norm};

/// Scales each channel by what a small network makes of all the channels' means.
struct SqueezeExcitation {
    fc1: Conv2d,
    fc2: Conv2d,
    activation: Activation,
    gate: Gate,
}

type Gate = fn(&Tensor) -> Result<Tensor>;

fn hard_sigmoid(x: &Tensor) -> Result<Tensor> {
    x.affine(1.0 / 6.0, 0.5)?.activation(Activation::Clip(0.0, 1.0))
}

impl SqueezeExcitation {
    fn new(
        channels: usize,
        squeezed: usize,
        activation: Activation,
        gate: Gate,
        rng: &Rng,
    ) -> Result<Self> {
        let fc1 = Conv2d::builder(channels, squeezed, 1).build(rng)?;
        let fc2 = Conv2d::builder(squeezed, channels, 1).build(rng)?;
        Ok(SqueezeExcitation { fc1, fc2, activation, gate })
    }
}

impl Layer for SqueezeExcitation {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let hidden =
            self.fc1.forward(&x.adaptive_avg_pool([1, 1])?)?.activation(self.activation)?;
        (self.gate)(&self.fc2.forward(&hidden)?)? * x
    }
}

impl Module for SqueezeExcitation {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.module("fc1", &self.fc1).module("fc2", &self.fc2);
    }
}

/// An inverted residual block.
struct Bottleneck {
    inputs: usize,
    hidden: usize,
    outputs: usize,
    kernel: usize,
    stride: usize,
    activation: Activation,
}

impl Bottleneck {
    fn build(self, gate: Option<SqueezeExcitation>, rng: &Rng) -> Result<Block> {
        let Bottleneck { inputs, hidden, outputs, kernel, stride, activation } = self;
        let mut inner = Sequential::new();
        if hidden != inputs {
            inner = inner.then(conv_norm(inputs, hidden, 1, 1, 1, rng)?.then(activation));
        }
        inner =
            inner.then(conv_norm(hidden, hidden, kernel, stride, hidden, rng)?.then(activation));
        if let Some(gate) = gate {
            inner = inner.then(gate);
        }
        let inner = inner.then(conv_norm(hidden, outputs, 1, 1, 1, rng)?);
        Ok(Block { name: "block", inner, gain: None, shortcut: stride == 1 && inputs == outputs })
    }
}

fn pooled(features: Sequential) -> Sequential {
    Sequential::new()
        .then_named("features", features)
        .then(AdaptiveAvgPool2d::new(1))
        .then(Flatten::new())
}

pub fn efficientnet_b0(rng: &Rng) -> Result<Sequential> {
    let activation = Activation::Silu;
    let mut features = Sequential::new().then(conv_norm(3, 32, 3, 2, 1, rng)?.then(activation));
    let mut inputs = 32;
    for (expansion, kernel, first_stride, outputs, count) in [
        (1, 3, 1, 16, 1),
        (6, 3, 2, 24, 2),
        (6, 5, 2, 40, 2),
        (6, 3, 2, 80, 3),
        (6, 5, 1, 112, 3),
        (6, 5, 2, 192, 4),
        (6, 3, 1, 320, 1),
    ] {
        let mut stage = Sequential::new();
        for index in 0..count {
            let hidden = inputs * expansion;
            let stride = if index == 0 { first_stride } else { 1 };
            let gate =
                SqueezeExcitation::new(hidden, inputs / 4, activation, Tensor::sigmoid, rng)?;
            let block = Bottleneck { inputs, hidden, outputs, kernel, stride, activation };
            stage = stage.then(block.build(Some(gate), rng)?);
            inputs = outputs;
        }
        features = features.then(stage);
    }
    let features = features.then(conv_norm(320, 1280, 1, 1, 1, rng)?.then(activation));
    Ok(pooled(features).then_named("classifier.1", Linear::builder(1280, 1000).build(rng)?))
}

pub fn mobilenet_v3_large(rng: &Rng) -> Result<Sequential> {
    use Activation::{HardSwish, Relu};
    let mut features = Sequential::new().then(conv_norm(3, 16, 3, 2, 1, rng)?.then(HardSwish));
    let mut inputs = 16;
    for (kernel, hidden, outputs, squeezed, activation, stride) in [
        (3, 16, 16, None, Relu, 1),
        (3, 64, 24, None, Relu, 2),
        (3, 72, 24, None, Relu, 1),
        (5, 72, 40, Some(24), Relu, 2),
        (5, 120, 40, Some(32), Relu, 1),
        (5, 120, 40, Some(32), Relu, 1),
        (3, 240, 80, None, HardSwish, 2),
        (3, 200, 80, None, HardSwish, 1),
        (3, 184, 80, None, HardSwish, 1),
        (3, 184, 80, None, HardSwish, 1),
        (3, 480, 112, Some(120), HardSwish, 1),
        (3, 672, 112, Some(168), HardSwish, 1),
        (5, 672, 160, Some(168), HardSwish, 2),
        (5, 960, 160, Some(240), HardSwish, 1),
        (5, 960, 160, Some(240), HardSwish, 1),
    ] {
        let gate = squeezed
            .map(|squeezed| SqueezeExcitation::new(hidden, squeezed, Relu, hard_sigmoid, rng));
        let block = Bottleneck { inputs, hidden, outputs, kernel, stride, activation };
        features = features.then(block.build(gate.transpose()?, rng)?);
        inputs = outputs;
    }
    let features = features.then(conv_norm(160, 960, 1, 1, 1, rng)?.then(HardSwish));
    Ok(pooled(features)
        .then_named("classifier.0", Linear::builder(960, 1280).build(rng)?)
        .then(HardSwish)
        .then_named("classifier.3", Linear::builder(1280, 1000).build(rng)?))
}

struct RegNetBlock {
    /// Empty if the shortcut changes nothing.
    proj: Sequential,
    f: Sequential,
}

impl Layer for RegNetBlock {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        (self.f.forward(x)? + self.proj.forward(x)?)?.relu()
    }
}

impl Module for RegNetBlock {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.module("proj", &self.proj).module("f", &self.f);
    }
}

pub fn regnet_y_400mf(rng: &Rng) -> Result<Sequential> {
    use Activation::Relu;
    const GROUP_WIDTH: usize = 8;
    let mut model =
        Sequential::new().then_named("stem", conv_norm(3, 32, 3, 2, 1, rng)?.then(Relu));
    let mut inputs = 32;
    for (stage, (width, count)) in (1..).zip([(48, 1), (104, 3), (208, 6), (440, 6)]) {
        for index in 0..count {
            let stride = if index == 0 { 2 } else { 1 };
            let proj = if index == 0 {
                conv_norm(inputs, width, 1, 2, 1, rng)?
            } else {
                Sequential::new()
            };
            let f = Sequential::new()
                .then_named("a", conv_norm(inputs, width, 1, 1, 1, rng)?.then(Relu))
                .then_named(
                    "b",
                    conv_norm(width, width, 3, stride, width / GROUP_WIDTH, rng)?.then(Relu),
                )
                .then_named(
                    "se",
                    SqueezeExcitation::new(width, inputs / 4, Relu, Tensor::sigmoid, rng)?,
                )
                .then_named("c", conv_norm(width, width, 1, 1, 1, rng)?);
            let name = format!("trunk_output.block{stage}.block{stage}-{index}");
            model = model.then_named(name, RegNetBlock { proj, f });
            inputs = width;
        }
    }
    Ok(model
        .then(AdaptiveAvgPool2d::new(1))
        .then(Flatten::new())
        .then_named("fc", Linear::builder(440, 1000).build(rng)?))
}
