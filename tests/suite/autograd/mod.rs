//! Tensors, layers, optimizers and checkpoints. `scripts/make_fixtures.py` made PyTorch's results.

#[cfg(feature = "rayon")]
mod callers;
mod cases;
#[cfg(feature = "safetensors")]
pub mod checkpoint;
mod corners;
mod decay;
mod fine_tuning;
mod fusion;
mod graph;
mod habits;
#[cfg(feature = "safetensors")]
mod hub_files;
mod indexing;
mod layers;
mod names;
mod network;
mod operations;
mod programs;
mod quantized;
mod random;
mod slices;
#[cfg(feature = "safetensors")]
mod state_files;
mod training;

use std::sync::LazyLock;

use anydnn::Tensor;
use anydnn::autograd::Profile;
use network::network;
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
pub fn assert_close(actual: &Tensor, expected: &Tensor, tolerance: f32, context: &str) {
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
