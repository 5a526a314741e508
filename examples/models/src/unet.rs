//! A small U-Net, for images of any size.

use anydnn::autograd::Rng;
use anydnn::nn::{Activation, BatchNorm2d, Conv2d, Layer, Module, Sequential, Visitor};
use anydnn::primitive::{Interpolation, PadMode};
use anydnn::{Result, Tensor};

const WIDTHS: [usize; 3] = [16, 32, 64];

fn double_conv(inputs: usize, outputs: usize, rng: &Rng) -> Result<Sequential> {
    [inputs, outputs].into_iter().try_fold(Sequential::new(), |block, inputs| {
        let conv =
            Conv2d::builder(inputs, outputs, 3).same_padding().padding_mode(PadMode::Reflect);
        Ok(block
            .then(conv.bias(false).build(rng)?)
            .then(BatchNorm2d::builder(outputs).build()?)
            .then(Activation::Relu))
    })
}

pub struct UNet {
    stem: Sequential,
    down: Vec<Sequential>,
    up: Vec<Sequential>,
    head: Conv2d,
}

impl UNet {
    pub fn new(channels: usize, classes: usize, rng: &Rng) -> Result<UNet> {
        let pairs = || WIDTHS.windows(2).map(|pair| (pair[0], pair[1]));
        Ok(UNet {
            stem: double_conv(channels, WIDTHS[0], rng)?,
            down: pairs()
                .map(|(narrow, wide)| double_conv(narrow, wide, rng))
                .collect::<Result<_>>()?,
            up: pairs()
                .map(|(narrow, wide)| double_conv(narrow + wide, narrow, rng))
                .collect::<Result<_>>()?,
            head: Conv2d::builder(WIDTHS[0], classes, 1).build(rng)?,
        })
    }
}

impl Layer for UNet {
    fn forward(&self, images: &Tensor) -> Result<Tensor> {
        let (mut x, mut skips) = (self.stem.forward(images)?, Vec::new());
        for block in &self.down {
            let pooled = x.max_pool([2, 2])?;
            skips.push(x);
            x = block.forward(&pooled)?;
        }
        for (block, skip) in self.up.iter().zip(&skips).rev() {
            let enlarged = x.interpolate(&skip.dims()[2..], Interpolation::Linear)?;
            x = block.forward(&Tensor::concat([skip, &enlarged], 1)?)?;
        }
        self.head.forward(&x)
    }
}

impl Module for UNet {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.module("stem", &self.stem).module("down", &self.down).module("up", &self.up);
        visitor.module("head", &self.head);
    }
}
