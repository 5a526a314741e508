//! Linear layers and convolutions whose weights are i8. They have no derivative.

use std::sync::{Arc, Mutex};

use super::conv::Convolution;
use crate::autograd::ConvOptions;
use crate::autograd::apply::apply;
use crate::autograd::graph::{BackwardStep, Gradients, Tensor};
use crate::autograd::names::NameRule;
use crate::autograd::op::{Inputs, Op};
use crate::autograd::storage::Recipe;
use crate::error::{Result, error};
use crate::memory::{DType, MemoryDesc, ViewMut};
use crate::primitive::{
    self, Accumulation, Quantization, QuantizedPlan, QuantizedWeights, Reorder,
};
use crate::runtime::lock;

/// What a weight is for, which says where its output channels are.
#[derive(Clone, Debug)]
pub(crate) enum WeightUse {
    Linear,
    Conv(Convolution),
}

impl WeightUse {
    /// The weight with the primitive's axes, of which the first one or two are the output channels.
    fn lower(&self, desc: &MemoryDesc) -> Result<MemoryDesc> {
        match self {
            WeightUse::Linear => Ok(desc.clone()),
            WeightUse::Conv(op) => op.lower_weights(desc),
        }
    }

    /// The output channels of a weight.
    pub fn outputs(&self, desc: &MemoryDesc) -> Result<usize> {
        let lowered = self.lower(desc)?;
        Ok(lowered.dims()[..=lowered.rank() - desc.rank()].iter().product())
    }

    /// The primitive's form of `scales`, which are `[outputs]` or `[outputs, groups]`.
    fn quantization(&self, weight: &MemoryDesc, scales: &Tensor) -> Result<Quantization> {
        let lowered = self.lower(weight)?;
        let dims =
            if lowered.rank() > weight.rank() { &lowered.dims()[..2] } else { scales.dims() };
        Ok(Quantization::default().with_scales(dims, scales.to_values()?))
    }

    /// Rounds a weight to i8, with the largest magnitude of each channel, or of each of its `groups`, at 127. Gives the
    /// integers and the scales.
    pub fn quantize(&self, weight: &Tensor, groups: Option<usize>) -> Result<(Tensor, Tensor)> {
        let lowered = weight.detach().redescribed(|desc| self.lower(desc))?;
        let dims = Vec::from_iter([self.outputs(weight.desc())?].into_iter().chain(groups));
        let mut scales = vec![0.0; dims.iter().product()];
        let values = lowered.to_values()?;
        if let Some(value) = values.iter().find(|value| !value.is_finite()) {
            return Err(error!(InvalidArgument, "weight", "finite numbers", "{value}"));
        }
        let block_len = (values.len() / scales.len().max(1)).max(1);
        for (scale, block) in scales.iter_mut().zip(values.chunks(block_len)) {
            *scale = block.iter().fold(0.0, |largest, value| value.abs().max(largest)) / 127.0;
        }
        let scales = Tensor::from_vec(
            dims,
            Vec::from_iter(scales.into_iter().map(|scale| scale.max(f32::MIN_POSITIVE))),
        )?;
        let desc = MemoryDesc::row_major(weight.dims(), DType::I8)?;
        let (to, quantization) = (self.lower(&desc)?, self.quantization(&desc, &scales)?);
        let plan =
            Reorder::quantizing((lowered.desc(), &Quantization::default()), (&to, &quantization))?;
        Ok((
            Tensor::written(&desc, |dst| plan.execute(lowered.view()?, dst.with_desc(&to)?))?,
            scales,
        ))
    }

    /// What a quantized weight stands for, in `desc`. It takes memory only once it is read.
    pub fn dequantized(&self, weight: Tensor, scales: Tensor, desc: &MemoryDesc) -> Tensor {
        Tensor::deferred(Arc::new(Dequantized { usage: self.clone(), weight, scales }), desc)
    }
}

struct Dequantized {
    usage: WeightUse,
    weight: Tensor,
    scales: Tensor,
}

impl Recipe for Dequantized {
    fn write(&self, dst: ViewMut<'_>) -> Result<()> {
        let Dequantized { usage, weight, scales } = self;
        let (from, to) = (usage.lower(weight.desc())?, usage.lower(dst.desc())?);
        let plan = Reorder::quantizing(
            (&from, &usage.quantization(weight.desc(), scales)?),
            (&to, &Quantization::default()),
        )?;
        plan.execute(weight.view()?.with_desc(&from)?, dst.with_desc(&to)?)
    }
}

/// A layer's weights as its last plan wanted them, with the ids of the storages that they were made from.
#[derive(Debug, Default)]
pub(crate) struct PreparedWeights(Mutex<Option<([u64; 2], QuantizedWeights)>>);

/// Its inputs are the input, the weight, its scales, and perhaps a bias.
#[derive(Debug)]
struct Quantized {
    usage: WeightUse,
    /// How a convolution rounds its input to u8.
    input: Quantization,
    prepared: Arc<PreparedWeights>,
}

impl Tensor {
    /// Applies a layer whose `operands` are its weight, the scales, and perhaps a bias.
    pub(crate) fn quantized_layer(
        &self,
        usage: &WeightUse,
        input: Quantization,
        operands: &[&Tensor],
        prepared: &Arc<PreparedWeights>,
    ) -> Result<Tensor> {
        if let WeightUse::Conv(op) = usage
            && op.options.has_special_padding()
            && !op.transposed
        {
            let (padded, options): (Tensor, ConvOptions) =
                op.options.with_plain_padding(self, operands[0].dims())?;
            return padded.quantized_layer(
                &WeightUse::Conv(Convolution { options, ..*op }),
                input,
                operands,
                prepared,
            );
        }
        apply(
            Quantized { usage: usage.clone(), input, prepared: prepared.clone() },
            &[&[self], operands].concat(),
        )
    }
}

impl Quantized {
    fn weights(
        &self,
        plan: &QuantizedPlan,
        weight: &Tensor,
        scales: &Tensor,
    ) -> Result<QuantizedWeights> {
        let ids = [weight, scales].map(|tensor| tensor.storage().id);
        let mut kept = lock(&self.prepared.0);
        if let Some((_, weights)) =
            kept.as_ref().filter(|(own, weights)| *own == ids && plan.accepts(weights))
        {
            return Ok(weights.clone());
        }
        let lowered = self.usage.lower(weight.desc())?;
        let weights = plan.prepare(
            weight.view()?.with_desc(&lowered)?,
            &self.usage.quantization(weight.desc(), scales)?,
        )?;
        Ok(kept.insert((ids, weights)).1.clone())
    }
}

impl Op for Quantized {
    type Saved = ();

    fn name(&self) -> &'static str {
        match self.usage {
            WeightUse::Linear => "quantized linear",
            WeightUse::Conv(_) => "quantized conv",
        }
    }

    fn name_rule(&self) -> NameRule<'_> {
        match self.usage {
            WeightUse::Linear => NameRule::Linear,
            WeightUse::Conv(_) => NameRule::LikeInput,
        }
    }

    fn takes_quantized(&self) -> bool {
        true
    }

    fn forward(&self, inputs: &Inputs<'_>) -> Result<(Vec<Tensor>, ())> {
        let (input, weight, scales) = (inputs[0], inputs[1], inputs[2]);
        input.dtype().check_float("input")?;
        let bias = inputs.get(3).map(|bias| bias.view()).transpose()?;
        let floats = &Quantization::default();
        let (plan, src) = match &self.usage {
            WeightUse::Linear => {
                let builder =
                    primitive::Linear::new(input.dims(), weight.dims()).forward().src(input.desc());
                let builder =
                    bias.iter().fold(builder, |builder, bias| builder.bias(bias.desc().dtype()));
                (
                    builder.plan_quantized(if scales.rank() == 1 {
                        Accumulation::Integer
                    } else {
                        Accumulation::Float
                    })?,
                    input.clone(),
                )
            }
            WeightUse::Conv(op) => {
                let builder = op
                    .problem(input.dims(), weight.dims())?
                    .algorithm(primitive::Algorithm::Direct)
                    .forward();
                let builder =
                    bias.iter().fold(builder, |builder, bias| builder.bias(bias.desc().dtype()));
                let plan = builder
                    .dtype(DType::U8)
                    .output_dtype(input.dtype())
                    .plan_quantized(Accumulation::Integer)?;
                let rounding =
                    Reorder::quantizing((input.desc(), floats), (plan.src_desc(), &self.input))?;
                let src = Tensor::written(plan.src_desc(), |bytes| {
                    rounding.execute(input.view()?, bytes)
                })?;
                (plan, src)
            }
        };
        let weights = self.weights(&plan, weight, scales)?;
        let result = Tensor::written(plan.dst_desc(), |dst| {
            plan.execute((src.view()?, &self.input), &weights, bias, (dst, floats))
        })?;
        Ok((vec![result], ()))
    }

    fn backward(&self, _: &(), _: &BackwardStep<'_>) -> Result<Gradients> {
        Err(error!(NoGradient, "layer", "one that can be trained", "a quantized one"))
    }
}
