//! Tensors, layers, optimizers and checkpoints. `scripts/make_fixtures.py` made PyTorch's results.

#[cfg(feature = "rayon")]
mod callers;
mod cases;
#[cfg(feature = "safetensors")]
mod checkpoint;
mod corners;
mod decay;
mod fusion;
mod graph;
mod programs;
mod random;
mod slices;
#[cfg(feature = "safetensors")]
mod state_files;
mod training;

use std::sync::LazyLock;

use anydnn::autograd::{Profile, Rng};
use anydnn::nn::{
    Activation, AdaptiveAvgPool2d, BatchNorm2d, Conv2d, ConvTranspose2d, Flatten, GroupNorm,
    LayerNorm, Linear, MaxPool2d, Sequential,
};
use anydnn::{Result, Tensor};
use safetensors::SafeTensors;

static PYTORCH: LazyLock<SafeTensors> = LazyLock::new(|| {
    SafeTensors::deserialize(include_bytes!("../../fixtures/pytorch.safetensors")).unwrap()
});
const NETWORK: &[u8] = include_bytes!("../../fixtures/network.safetensors");

/// An f32 tensor of a file.
fn stored(file: &SafeTensors, name: &str) -> Option<Tensor> {
    let view = file.tensor(name).ok().filter(|view| view.dtype() == safetensors::Dtype::F32)?;
    let values: Vec<f32> =
        view.data().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
    Some(Tensor::from_values(view.shape(), &values).unwrap())
}

/// Within `tolerance` of the largest expected value, or of 1.
#[track_caller]
fn assert_close(actual: &Tensor, expected: &Tensor, tolerance: f32, context: &str) {
    assert_eq!(actual.dims(), expected.dims(), "{context}");
    let (actual, expected) = (actual.to_values().unwrap(), expected.to_values().unwrap());
    let slack =
        tolerance * expected.iter().fold(1.0, |largest: f32, value| largest.max(value.abs()));
    for (at, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!(
            (actual - expected).abs() <= slack,
            "{context}: element {at} is {actual}, not {expected}"
        );
    }
}

fn count(profile: &Profile, name: &str) -> usize {
    profile.events().iter().filter(|event| event.name() == name).count()
}

/// The network of the fixtures.
fn network(packed: bool, rng: &Rng) -> Result<Sequential> {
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
