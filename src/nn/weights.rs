//! The parameters of a linear layer or a convolution, which may be quantized after training.

use std::sync::{Arc, Mutex};

use super::module::{Usage, Visitor};
use crate::autograd::ops::quantized::{PreparedWeights, WeightUse};
use crate::autograd::{Parameter, Rng, no_grad};
use crate::memory::{DType, MemoryDesc};
use crate::primitive::Quantization;
use crate::runtime::lock;
use crate::{Result, Tensor};

/// A weight and perhaps a bias. Clones share them, and the state.
#[derive(Clone, Debug)]
pub(crate) struct WeightAndBias {
    pub weight: Parameter,
    pub bias: Option<Parameter>,
    pub usage: WeightUse,
    state: Arc<Mutex<State>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) enum State {
    #[default]
    Float,
    /// The same, while the range of the inputs is being noted. It is empty until one has come.
    Observing {
        min: f32,
        max: f32,
    },
    Quantized(Arc<QuantizedParameters>),
}

/// What takes the place of the weight.
#[derive(Debug)]
pub(crate) struct QuantizedParameters {
    weight: Parameter,
    /// `[outputs]`, or `[outputs, groups]` if the inputs stay floats.
    scales: Parameter,
    /// A convolution's scale and zero point for its input.
    input: Option<[Parameter; 2]>,
    prepared: Arc<PreparedWeights>,
}

impl QuantizedParameters {
    /// In the order of [`named`](Self::named).
    pub const NAMES: [&str; 4] = ["weight", "weight_scale", "input_scale", "input_zero_point"];

    pub fn new(
        weight: &Tensor,
        scales: &Tensor,
        input: Option<&Quantization>,
    ) -> Result<Arc<Self>> {
        let of_input = |input: &Quantization| -> Result<_> {
            let zero_point = Tensor::new(i64::from(input.zero_points()[0]))?.to_dtype(DType::U8)?;
            Ok([
                Parameter::buffer(&Tensor::new(input.scales()[0])?)?,
                Parameter::buffer(&zero_point)?,
            ])
        };
        Ok(Arc::new(QuantizedParameters {
            weight: Parameter::buffer(weight)?,
            scales: Parameter::buffer(scales)?,
            input: input.map(of_input).transpose()?,
            prepared: Arc::default(),
        }))
    }

    pub fn named(&self) -> impl Iterator<Item = (&'static str, &Parameter)> {
        Self::NAMES
            .into_iter()
            .zip([&self.weight, &self.scales].into_iter().chain(self.input.iter().flatten()))
    }
}

impl WeightAndBias {
    /// PyTorch's start: both are uniform within the reciprocal root of the weight's later axes.
    pub(super) fn new(
        usage: WeightUse,
        dims: &[usize],
        layout: Option<MemoryDesc>,
        bias: Option<usize>,
        rng: &Rng,
    ) -> Result<WeightAndBias> {
        let fan_in: f32 = dims[1..].iter().map(|&size| size as f32).product();
        let bound = if fan_in > 0.0 { fan_in.sqrt().recip() } else { 0.0 };
        let plain = rng.uniform(dims, -bound, bound)?;
        Ok(WeightAndBias {
            weight: Parameter::new(&plain.in_layout(layout.as_ref().unwrap_or(plain.desc()))?)?,
            bias: bias
                .map(|len| Parameter::new(&rng.uniform([len], -bound, bound)?))
                .transpose()?,
            usage,
            state: Arc::default(),
        })
    }

    /// The same for all clones, and for no other layer.
    pub fn id(&self) -> u64 {
        self.weight.id()
    }

    pub fn state(&self) -> State {
        lock(&self.state).clone()
    }

    pub fn set_state(&self, state: State) {
        *lock(&self.state) = state;
    }

    /// Frees the float weight of a quantized layer. Whoever still reads it gets what the integers stand for.
    pub fn release_float_weight(&self) {
        if let State::Quantized(quantized) = self.state() {
            self.weight.set_requires_grad(false);
            self.weight.zero_grad();
            self.weight.replace(self.usage.dequantized(
                quantized.weight.tensor(),
                quantized.scales.tensor(),
                self.weight.desc(),
            ));
        }
    }

    pub(super) fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let bias = self.bias.as_ref().map(Parameter::tensor);
        match self.state() {
            State::Float => {}
            State::Observing { .. } => self.observe(input)?,
            State::Quantized(quantized) => {
                let rounding = match &quantized.input {
                    Some([scale, zero_point]) => Quantization::new(
                        scale.tensor().item()?,
                        zero_point.tensor().item()? as i32,
                    ),
                    None => Quantization::default(),
                };
                let (weight, scales) = (quantized.weight.tensor(), quantized.scales.tensor());
                let operands = Vec::from_iter([&weight, &scales].into_iter().chain(&bias));
                return input.quantized_layer(
                    &self.usage,
                    rounding,
                    &operands,
                    &quantized.prepared,
                );
            }
        }
        let weight = self.weight.tensor();
        match &self.usage {
            WeightUse::Linear => input.linear(&weight, bias.as_ref()),
            WeightUse::Conv(op) => {
                input.convolve(op.transposed, &weight, bias.as_ref(), &op.options, op.expects_norm)
            }
        }
    }

    fn observe(&self, input: &Tensor) -> Result<()> {
        if input.desc().element_count() == 0 {
            return Ok(());
        }
        let (low, high) =
            no_grad(|| -> Result<_> { Ok((input.min()?.item()?, input.max()?.item()?)) })?;
        if let State::Observing { min, max } = &mut *lock(&self.state) {
            // A NaN stays, to be reported.
            *min = if low.is_nan() || low < *min { low } else { *min };
            *max = max.max(high);
        }
        Ok(())
    }

    pub(super) fn visit(&self, visitor: &mut Visitor) {
        visitor.quantizable(self);
        if let State::Quantized(quantized) = self.state() {
            quantized.named().for_each(|(name, parameter)| _ = visitor.parameter(name, parameter));
        } else {
            let usage = if matches!(self.usage, WeightUse::Linear) {
                Usage::Linear
            } else {
                Usage::Unknown
            };
            visitor.parameter_for(usage, "weight", Some(&self.weight));
        }
        visitor.parameter("bias", self.bias.as_ref());
    }
}
