//! ResNet-18, with the names that timm and torchvision use.

use anydnn::autograd::Rng;
use anydnn::nn::{
    Activation, AdaptiveAvgPool2d, BatchNorm2d, Conv2d, Flatten, Layer, Linear, MaxPool2d, Module,
    Sequential, Visitor,
};
use anydnn::{Result, Tensor};

fn conv(inputs: usize, outputs: usize, kernel: usize, stride: usize, rng: &Rng) -> Result<Conv2d> {
    Conv2d::builder(inputs, outputs, kernel)
        .stride(stride)
        .padding(kernel / 2)
        .bias(false)
        .build(rng)
}

struct Block {
    conv1: Conv2d,
    bn1: BatchNorm2d,
    conv2: Conv2d,
    bn2: BatchNorm2d,
    downsample: Option<Sequential>,
}

impl Block {
    fn new(inputs: usize, outputs: usize, rng: &Rng) -> Result<Block> {
        let (stride, norm) = (outputs / inputs, || BatchNorm2d::builder(outputs).build());
        let downsample =
            || Ok(Sequential::new().then(conv(inputs, outputs, 1, stride, rng)?).then(norm()?));
        Ok(Block {
            conv1: conv(inputs, outputs, 3, stride, rng)?,
            bn1: norm()?,
            conv2: conv(outputs, outputs, 3, 1, rng)?,
            bn2: norm()?,
            downsample: (stride > 1).then(downsample).transpose()?,
        })
    }
}

impl Layer for Block {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let y = self.bn1.forward(&self.conv1.forward(x)?)?.relu()?;
        let y = self.bn2.forward(&self.conv2.forward(&y)?)?;
        (y + self.downsample.forward(x)?)?.relu()
    }
}

impl Module for Block {
    fn visit(&self, visitor: &mut Visitor) {
        visitor
            .module("conv1", &self.conv1)
            .module("bn1", &self.bn1)
            .module("conv2", &self.conv2)
            .module("bn2", &self.bn2);
        visitor.module("downsample", &self.downsample);
    }
}

pub fn resnet18(classes: usize, rng: &Rng) -> Result<Sequential> {
    let mut model = Sequential::new()
        .then_named("conv1", conv(3, 64, 7, 2, rng)?)
        .then_named("bn1", BatchNorm2d::builder(64).build()?)
        .then(Activation::Relu)
        .then(MaxPool2d::new(3).stride(2).padding(1));
    for (index, (inputs, outputs)) in (1..).zip([(64, 64), (64, 128), (128, 256), (256, 512)]) {
        let stage = Sequential::new()
            .then(Block::new(inputs, outputs, rng)?)
            .then(Block::new(outputs, outputs, rng)?);
        model = model.then_named(format!("layer{index}"), stage);
    }
    Ok(model
        .then(AdaptiveAvgPool2d::new(1))
        .then(Flatten::new())
        .then_named("fc", Linear::builder(512, classes).build(rng)?))
}
