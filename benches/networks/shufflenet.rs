//! ShuffleNet V2, which splits, concatenates and interleaves odd numbers of channels.

use anydnn::autograd::Rng;
use anydnn::nn::Activation::Relu;
use anydnn::nn::{
    AdaptiveAvgPool2d, BatchNorm2d, Conv2d, Flatten, Layer, Linear, MaxPool2d, Module, Sequential,
    Visitor,
};
use anydnn::{Result, Tensor};

use crate::models::conv_norm;

struct Unit {
    /// Without it, half of the channels pass by.
    branch1: Option<Sequential>,
    branch2: Sequential,
}

impl Unit {
    fn new(inputs: usize, outputs: usize, rng: &Rng) -> Result<Unit> {
        let half = outputs / 2;
        let stride = if inputs == outputs { 1 } else { 2 };
        let then_conv =
            |layers: Sequential, inputs, outputs, kernel: usize| -> Result<Sequential> {
                let conv = Conv2d::builder(inputs, outputs, kernel).bias(false);
                let conv =
                    if kernel == 1 { conv } else { conv.stride(stride).padding(1).groups(inputs) };
                let layers =
                    layers.then(conv.build(rng)?).then(BatchNorm2d::builder(outputs).build()?);
                Ok(if kernel == 1 { layers.then(Relu) } else { layers })
            };
        let branch1 =
            || then_conv(then_conv(Sequential::new(), inputs, inputs, 3)?, inputs, half, 1);
        let branch2 =
            then_conv(Sequential::new(), if stride == 1 { half } else { inputs }, half, 1)?;
        let branch2 = then_conv(then_conv(branch2, half, half, 3)?, half, half, 1)?;
        Ok(Unit { branch1: (stride > 1).then(branch1).transpose()?, branch2 })
    }
}

impl Layer for Unit {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let (first, second) = match &self.branch1 {
            Some(branch1) => (branch1.forward(x)?, self.branch2.forward(x)?),
            None => {
                let halves = x.chunk(2, 1)?;
                (halves[0].clone(), self.branch2.forward(&halves[1])?)
            }
        };
        let joined = Tensor::concat([&first, &second], 1)?;
        let &[batch, channels, height, width] = joined.dims() else {
            unreachable!("it is an image")
        };
        joined
            .reshape([batch, 2, channels / 2, height, width])?
            .transpose(1, 2)?
            .reshape(joined.dims())
    }
}

impl Module for Unit {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.module("branch1", &self.branch1).module("branch2", &self.branch2);
    }
}

pub fn shufflenet_v2_x1_0(rng: &Rng) -> Result<Sequential> {
    let mut model = Sequential::new()
        .then_named("conv1", conv_norm(3, 24, 3, 2, 1, rng)?.then(Relu))
        .then(MaxPool2d::new(3).stride(2).padding(1));
    let mut inputs = 24;
    for (stage, (outputs, count)) in (2..).zip([(116, 4), (232, 8), (464, 4)]) {
        for index in 0..count {
            model =
                model.then_named(format!("stage{stage}.{index}"), Unit::new(inputs, outputs, rng)?);
            inputs = outputs;
        }
    }
    Ok(model
        .then_named("conv5", conv_norm(464, 1024, 1, 1, 1, rng)?.then(Relu))
        .then(AdaptiveAvgPool2d::new(1))
        .then(Flatten::new())
        .then_named("fc", Linear::builder(1024, 1000).build(rng)?))
}
