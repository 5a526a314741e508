//! Rounding a trained model's weights to i8, for inference.
//!
//! The layers change in place, keep taking and giving floats, and can no longer be trained. Each function returns how many
//! it has changed, and changes none if it fails. A checkpoint of a quantized model has the integers, and loading it
//! quantizes a model that was just built.
//!
//! ```
//! use anydnn::nn::{Activation, Conv2d, Flatten, Layer, Linear, Sequential, quantize};
//! use anydnn::autograd::Rng;
//!
//! let rng = Rng::new(0);
//! let model = Sequential::new()
//!     .then(Conv2d::builder(8, 16, 3).build(&rng)?)
//!     .then(Activation::Relu)
//!     .then(Flatten::new())
//!     .then(Linear::builder(16 * 6 * 6, 10).build(&rng)?);
//! let images = rng.uniform([4, 8, 8, 8], 0.0, 1.0)?;
//! let exact = model.forward(&images)?;
//!
//! quantize::convolutions(&model, || model.forward(&images).map(drop))?;
//! quantize::linear_layers(&model)?;
//! assert!((model.forward(&images)? - exact)?.abs()?.max()?.item()? < 0.01);
//! # Ok::<(), anydnn::Error>(())
//! ```

use std::collections::HashSet;
use std::sync::Arc;

use super::Module;
use super::module::quantizable_layers;
use super::weights::{QuantizedParameters, State, WeightAndBias};
use crate::autograd::no_grad;
use crate::autograd::ops::quantized::WeightUse;
use crate::error::{Error, Result, ensure};
use crate::memory::DType;
use crate::primitive::{Accumulation, Linear, Quantization};

/// Quantizes every [`Linear`](super::Linear), with a scale for each output. At run time each row of the input is rounded
/// to i8 too, with a scale of its own, so the products are integers. No samples are needed.
pub fn linear_layers(model: &(impl Module + ?Sized)) -> Result<usize> {
    change(model, &float_layers(model, is_linear), &|layer| {
        let dims = layer.weight.desc().dims();
        Linear::new(&dims[1..], dims).forward().plan_quantized(Accumulation::Integer)?;
        let (weight, scales) = layer.usage.quantize(&layer.weight.tensor(), None)?;
        QuantizedParameters::new(&weight, &scales, None)
    })
}

/// Quantizes only the weights of every [`Linear`](super::Linear), with a scale for each `group_size` inputs of an output.
/// A layer whose inputs are no multiple of that has one for each output. The products stay f32, so this is more exact than
/// [`linear_layers`], and nearly as fast where reading the weights is the limit, as in decoding.
pub fn linear_weights(model: &(impl Module + ?Sized), group_size: usize) -> Result<usize> {
    ensure!(group_size > 0, InvalidArgument, "group_size", "at least 1", "0");
    change(model, &float_layers(model, is_linear), &|layer| {
        let inputs = layer.weight.desc().dims()[1];
        let groups =
            if inputs.is_multiple_of(group_size) { (inputs / group_size).max(1) } else { 1 };
        let (weight, scales) = layer.usage.quantize(&layer.weight.tensor(), Some(groups))?;
        QuantizedParameters::new(&weight, &scales, None)
    })
}

/// Calls `calibrate`, which should run the model on some typical batches, and quantizes each convolution that ran. From then
/// on its input is rounded to u8 over the range that it had. Put the model in [`eval`](Module::eval) first.
///
/// Layers that read one channel a group stay as they are: between tensors of floats they would only get slower.
pub fn convolutions(
    model: &(impl Module + ?Sized),
    calibrate: impl FnOnce() -> Result<()>,
) -> Result<usize> {
    /// Stops the observing, even after a panic.
    struct Observed(Vec<(String, WeightAndBias)>);
    impl Drop for Observed {
        fn drop(&mut self) {
            let unchanged =
                self.0.iter().filter(|(_, layer)| matches!(layer.state(), State::Observing { .. }));
            unchanged.for_each(|(_, layer)| layer.set_state(State::Float));
        }
    }
    let observed = Observed(float_layers(model, |layer| match &layer.usage {
        WeightUse::Conv(op) => op.inputs_per_group(layer.weight.desc().dims()) > 1,
        WeightUse::Linear => false,
    }));
    observed.0.iter().for_each(|(_, layer)| {
        layer.set_state(State::Observing { min: f32::INFINITY, max: f32::NEG_INFINITY })
    });
    no_grad(calibrate)?;
    let range = |layer: &WeightAndBias| match layer.state() {
        State::Observing { min, max } if min.is_nan() || min <= max => Some((min, max)),
        _ => None,
    };
    let reached =
        Vec::from_iter(observed.0.iter().filter(|(_, layer)| range(layer).is_some()).cloned());
    let is_reached = !reached.is_empty() || observed.0.is_empty();
    ensure!(
        is_reached,
        InvalidArgument,
        "calibrate",
        "a function that runs the model",
        "one that ran no convolution"
    );
    change(model, &reached, &|layer| {
        let (min, max) = range(layer).unwrap_or_default();
        let input =
            Quantization::from_range(min, max, DType::U8).map_err(|error| error.about("input"))?;
        let (weight, scales) = layer.usage.quantize(&layer.weight.tensor(), None)?;
        QuantizedParameters::new(&weight, &scales, Some(&input))
    })
}

fn is_linear(layer: &WeightAndBias) -> bool {
    matches!(layer.usage, WeightUse::Linear)
}

/// The `wanted` layers that are not quantized yet, each once, with the start of their parameters' names.
fn float_layers(
    model: &(impl Module + ?Sized),
    wanted: fn(&WeightAndBias) -> bool,
) -> Vec<(String, WeightAndBias)> {
    let mut seen = HashSet::new();
    let mut layers = quantizable_layers(model);
    layers.retain(|(_, layer)| {
        wanted(layer) && matches!(layer.state(), State::Float) && seen.insert(layer.id())
    });
    layers
}

fn change(
    model: &(impl Module + ?Sized),
    layers: &[(String, WeightAndBias)],
    quantize: &dyn Fn(&WeightAndBias) -> Result<Arc<QuantizedParameters>>,
) -> Result<usize> {
    let quantized = layers.iter().map(|(prefix, layer)| {
        let named = |error: Error| error.about_part(prefix).during("quantize");
        Ok((layer.clone(), quantize(layer).map_err(named)?))
    });
    install(model, quantized.collect::<Result<_>>()?);
    Ok(layers.len())
}

/// Switches layers to their quantized parameters.
pub(crate) fn install(
    model: &(impl Module + ?Sized),
    layers: Vec<(WeightAndBias, Arc<QuantizedParameters>)>,
) {
    layers
        .iter()
        .for_each(|(layer, quantized)| layer.set_state(State::Quantized(quantized.clone())));
    if layers.is_empty() {
        return;
    }
    // A weight that is tied to another part, such as an embedding, keeps its value for that.
    let still_used =
        HashSet::<u64>::from_iter(model.state().iter().map(|(_, parameter)| parameter.id()));
    layers
        .iter()
        .filter(|(layer, _)| !still_used.contains(&layer.id()))
        .for_each(|(layer, _)| layer.release_float_weight());
}
