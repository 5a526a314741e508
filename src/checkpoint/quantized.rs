//! Finds the layers that a file has quantized.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use safetensors::Dtype;

use super::matching::Matcher;
use crate::autograd::Parameter;
use crate::autograd::ops::quantized::WeightUse;
use crate::memory::{Buffer, DType, MemoryDesc};
use crate::nn::Module;
use crate::nn::module::quantizable_layers;
use crate::nn::weights::{QuantizedParameters, WeightAndBias};
use crate::primitive::Quantization;
use crate::{Result, Tensor};

/// Gives each layer whose weight is I8 in the file, and has scales there, new parameters to load into. They take the place
/// of its own in `parameters`.
pub(super) fn substitute(
    model: &dyn Module,
    matcher: &mut Matcher<'_, '_>,
    parameters: &mut BTreeMap<String, Parameter>,
) -> Result<Vec<(WeightAndBias, Arc<QuantizedParameters>)>> {
    let [weight_name, scales_name, ..] = QuantizedParameters::NAMES;
    let layers = quantizable_layers(model);
    let mut found = HashMap::new();
    for (prefix, layer) in &layers {
        let mut stored = |name: &str| matcher.stored(&format!("{prefix}{name}"));
        let (Some(weight), Some(scales)) = (stored(weight_name)?, stored(scales_name)?) else {
            continue;
        };
        if weight.dtype != Dtype::I8 || found.contains_key(&layer.id()) {
            continue;
        }
        let desc = layer.weight.desc();
        let is_linear = matches!(layer.usage, WeightUse::Linear);
        // Any other dims are reported when the tensors are paired.
        let divides = |groups: &usize| {
            is_linear && *groups > 0 && desc.dims()[1].max(1).is_multiple_of(*groups)
        };
        let dims = Vec::from_iter(
            [layer.usage.outputs(desc)?]
                .into_iter()
                .chain(scales.dims.get(1).copied().filter(divides)),
        );
        let integers = Buffer::zeros(&MemoryDesc::row_major(desc.dims(), DType::I8)?)?.into();
        let input = (!is_linear).then(Quantization::default);
        found.insert(
            layer.id(),
            (
                layer.clone(),
                QuantizedParameters::new(&integers, &Tensor::zeros(dims)?, input.as_ref())?,
            ),
        );
    }
    for (prefix, layer) in &layers {
        if let Some((_, quantized)) = found.get(&layer.id()) {
            parameters.extend(
                quantized
                    .named()
                    .map(|(name, parameter)| (format!("{prefix}{name}"), parameter.clone())),
            );
        }
    }
    Ok(found.into_values().collect())
}
