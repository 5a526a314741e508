//! The network of the fixtures.

use anydnn::Result;
use anydnn::autograd::Rng;
use anydnn::nn::{
    Activation, AdaptiveAvgPool2d, BatchNorm2d, Conv2d, ConvTranspose2d, Flatten, GroupNorm,
    LayerNorm, Linear, MaxPool2d, Sequential,
};

pub fn network(packed: bool, rng: &Rng) -> Result<Sequential> {
    Ok(Sequential::new()
        .then(Conv2d::builder(3, 18, 3).padding(1).bias(false).packed(packed).build(rng)?)
        .then(BatchNorm2d::builder(18).build()?)
        .then(Activation::Relu)
        .then(MaxPool2d::new(2))
        .then(
            Conv2d::builder(18, 18, 3)
                .padding(1)
                .groups(18)
                .bias(false)
                .packed(packed)
                .build(rng)?,
        )
        .then(BatchNorm2d::builder(18).build()?)
        .then(Activation::Silu)
        .then(ConvTranspose2d::builder(18, 8, 2).stride(2).groups(2).packed(packed).build(rng)?)
        .then(GroupNorm::builder(2, 8).build()?)
        .then(AdaptiveAvgPool2d::new(2))
        .then(Flatten::new())
        .then(LayerNorm::builder([32]).build()?)
        .then(Linear::builder(32, 5).packed(packed).build(rng)?))
}
