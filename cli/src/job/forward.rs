//! Jobs for the forward pass of a convolution, an inner product or a matmul.

use std::sync::OnceLock;

use anydnn::memory::{DType, Layout, MemoryDesc, View};
use anydnn::primitive::{
    Accumulation, BinaryOp, Conv, Extras, Linear, Matmul, PlanInfo, QuantizedPlan,
};
use anydnn::reference;
use anyhow::{Context, Result};

use super::planned::{Execute, Finish};
use super::quantized::{Attributes, Scaling};
use super::{Input, Job, Slot};
use crate::case::{Case, Direction};
use crate::lacking::need;
use crate::layout;
use crate::post_ops::{Chain, Destination};
use crate::quantization::Attribute;

#[derive(Clone)]
pub(super) enum Layer {
    Conv(Conv),
    Linear(Linear),
    Matmul,
}

/// A forward pass that has yet to be planned. Lists go by the source, the weights and the destination.
pub(super) struct Forward<'a> {
    pub case: &'a Case,
    pub layer: Layer,
    pub dims: [Vec<usize>; 3],
    pub layouts: [Layout; 3],
    /// The weights' layout as a descriptor, for a plan that packs them itself.
    pub fixed_weights: &'a dyn Fn() -> Result<Option<MemoryDesc>>,
    /// The dims of the bias, which broadcast to the destination's.
    pub bias_dims: Vec<usize>,
    pub products: f64,
}

/// Evaluates `$body` with the library's `$builder` for the layer, which has all but the weights' type and layout.
macro_rules! with_builder {
    ($forward:expr, $bias:expr, $chain:expr, $builder:ident => $body:expr) => {{
        let Forward { case, layer, dims, layouts: [src, _, dst], .. } = $forward;
        macro_rules! configured {
            ($start:expr) => {{
                let builder = $start
                    .dtype(case.dtypes[0])
                    .output_dtype(case.dtypes[2])
                    .post_ops($chain.steps.clone());
                let builder = builder.src(src.clone()).dst(dst.clone());
                let $builder =
                    $bias.into_iter().fold(builder, |builder, dtype| builder.bias(dtype));
                $body
            }};
        }
        match layer {
            Layer::Conv(conv) => configured!(conv.forward()),
            Layer::Linear(linear) => configured!(linear.forward()),
            Layer::Matmul => configured!(Matmul::new(&dims[0], &dims[1])),
        }
    }};
}

/// A plan of any of the layers.
struct Planned {
    descs: [MemoryDesc; 3],
    info: PlanInfo,
    execute: Execute,
}

/// Where a job's inputs are. The source and the weights come first.
#[derive(Clone, Copy)]
struct Places {
    has_bias: bool,
    operands: usize,
}

impl Places {
    fn bias<T>(self, inputs: &[T]) -> Option<&T> {
        inputs.get(2).filter(|_| self.has_bias)
    }

    fn operands<T>(self, inputs: &[T]) -> &[T] {
        &inputs[2 + usize::from(self.has_bias)..][..self.operands]
    }

    fn operand_views(self, inputs: &[Input]) -> Vec<View<'_>> {
        self.operands(inputs).iter().map(Input::view).collect()
    }
}

impl Forward<'_> {
    fn channel_axis(&self) -> usize {
        if matches!(self.layer, Layer::Matmul) { self.dims[2].len() - 1 } else { 1 }
    }

    /// Dims with a value for each channel of the destination.
    fn per_channel(&self) -> Vec<usize> {
        layout::masked(&self.dims[2], 1 << self.channel_axis())
    }

    pub fn job(&self) -> Result<Job> {
        let case = self.case;
        let is_quantized = !case.dtypes[1].is_float();
        // From here on, no product of a tensor's sizes overflows.
        for (dims, name) in self.dims.iter().zip(["src", "weights", "dst"]) {
            MemoryDesc::row_major(dims, DType::F32).context(name)?;
        }
        let attributes = Attributes::of(case, self.dims.each_ref().map(Vec::as_slice))?;
        let (chain, bias) = self.chain(&attributes, is_quantized)?;
        let places = Places { has_bias: bias.is_some(), operands: chain.operands.len() };

        // The descriptors of the first two are known once there is a plan.
        let scalar = MemoryDesc::row_major([], DType::F32)?;
        let mut inputs = vec![Slot::new("src", &scalar), Slot::new("weights", &scalar)];
        if let Some(dtype) = bias {
            let slot = Slot::new(
                "bias",
                &MemoryDesc::row_major([self.dims[2][self.channel_axis()]], dtype)?,
            );
            inputs.push(if is_quantized { slot.within(-20.0, 20.0) } else { slot });
        }
        inputs.extend(chain.operands.iter().cloned());
        let terms =
            (self.products / self.dims[2].iter().product::<usize>().max(1) as f64).max(1.0) as f32;
        let (typical_scale, spread) = made_up_sizes(case, &attributes, terms);
        let mut scalings = None;
        let planned = if is_quantized {
            if let Some(Attribute::Blocks { dims, .. }) = &attributes.scales[0] {
                need!(dims.iter().all(|&size| size == 1), "a source takes one scale");
            }
            let has_zero_point =
                !matches!(attributes.zero_points[0], None | Some(Attribute::Common(0.0)));
            need!(
                !(has_zero_point && case.dtypes[0].is_float()),
                "a source of floats takes no zero point"
            );
            let mut scaling = |tensor: usize, typical| {
                attributes.scaling(tensor, case.dtypes[tensor], typical, &mut inputs)
            };
            let own =
                scalings.insert([scaling(0, 1.0)?, scaling(1, typical_scale)?, scaling(2, 1.0)?]);
            self.plan_quantized(bias, &chain, places, own.clone())?
        } else {
            self.plan_floats(bias, &chain, places)?
        };
        for (slot, desc) in inputs.iter_mut().zip(&planned.descs[..2]) {
            *slot = Slot::new(&slot.name, desc);
            if let Some(spread) = spread.filter(|_| !desc.dtype().is_float()) {
                *slot = slot.clone().within(-spread, spread);
            }
        }

        let (layer, [src_dims, weights_dims, dst_dims]) = (self.layer.clone(), self.dims.clone());
        let (of_inputs, of_dst) = scalings.map(|[src, weights, dst]| ([src, weights], dst)).unzip();
        let is_bare = case.post_ops.is_empty() && case.bias().is_none() && case.scales.is_empty();
        let Chain { steps, reads_output, .. } = chain;
        let finish: Finish = Box::new(move |values, inputs, before| {
            let operands = Vec::from_iter(places.operands(inputs).iter().map(Vec::as_slice));
            reference::post_ops(&steps, values, &dst_dims, before, &operands)?;
            of_dst.iter().for_each(|scaling| scaling.quantize(inputs, values));
            Ok(())
        });
        Ok(Job {
            inputs,
            outputs: vec![Slot::new("dst", &planned.descs[2])],
            reads_output,
            tags: planned.descs.each_ref().map(|desc| Some(desc.tag())),
            info: planned.info,
            products: self.products,
            execute: planned.execute,
            reference: Box::new(move |inputs| {
                of_inputs
                    .iter()
                    .flatten()
                    .enumerate()
                    .for_each(|(index, scaling)| scaling.dequantize(inputs, index));
                let (src, weights, bias) =
                    (&inputs[0], &inputs[1], places.bias(inputs).map(Vec::as_slice));
                Ok(vec![match &layer {
                    Layer::Conv(conv) => reference::conv_forward(conv, src, weights, bias)?,
                    Layer::Linear(linear) => reference::linear_forward(linear, src, weights, bias)?,
                    Layer::Matmul => {
                        let mut sums = reference::matmul(src, &src_dims, weights, &weights_dims)?;
                        sums.iter_mut()
                            .zip(bias.into_iter().flatten().cycle())
                            .for_each(|(sum, &bias)| *sum += f64::from(bias));
                        sums
                    }
                }])
            }),
            finish: (!case.post_ops.is_empty() || places.operands > 0 || !attributes.is_empty())
                .then_some(finish),
            is_exact: is_bare
                && !case.dtypes[0].is_float()
                && case.dtypes[2] == DType::I32
                && attributes.zero_points[2].is_none(),
            next: None,
        })
    }

    /// The post-ops, and the type of the library's own bias. That has a value for each channel and comes first, so any other
    /// bias is a post-op, as are the scales of floats.
    fn chain(&self, attributes: &Attributes, is_quantized: bool) -> Result<(Chain, Option<DType>)> {
        let case = self.case;
        let mut chain = Chain::default();
        let scaled = |chain: Chain, tensor: usize, name: &str| -> Result<Chain> {
            let op = if tensor == 2 { BinaryOp::Div } else { BinaryOp::Mul };
            match &attributes.scales[tensor] {
                _ if is_quantized => Ok(chain),
                None => Ok(chain),
                Some(Attribute::Common(scale)) => {
                    Ok(chain.then_affine(if tensor == 2 { scale.recip() } else { *scale }, 0.0))
                }
                Some(Attribute::Blocks { dims, dtype }) => {
                    let (count, per_channel) = (dims.iter().product::<usize>(), self.per_channel());
                    let by_channel = count == per_channel.iter().product::<usize>()
                        && (tensor == 2 && *dims == per_channel
                            || tensor == 1 && self.has_only_channels(dims));
                    need!(
                        count == 1 || by_channel,
                        "floats take one scale, or one for each output channel"
                    );
                    let desc = MemoryDesc::row_major(
                        if count == 1 { &[][..] } else { &per_channel },
                        *dtype,
                    )?;
                    Ok(chain.then_binary(op, Slot::new(name, &desc).within(0.5, 2.0)))
                }
            }
        };
        need!(
            is_quantized || attributes.zero_points.iter().all(Option::is_none),
            "floats take no zero points"
        );
        chain = scaled(scaled(chain, 0, "src_scales")?, 1, "weights_scales")?;
        let mut bias = case.bias();
        let is_own = self.bias_dims == self.per_channel()
            && (is_quantized || attributes.is_empty() && bias.is_none_or(DType::is_float));
        if let Some(dtype) = bias.take_if(|_| !is_own) {
            chain = chain.then_binary(
                BinaryOp::Add,
                Slot::new("bias", &MemoryDesc::row_major(&self.bias_dims, dtype)?),
            );
        }
        let operand_tag = if matches!(self.layer, Layer::Matmul) { "abx" } else { "axb" };
        chain = chain.then(
            &case.post_ops,
            Destination { dims: &self.dims[2], dtype: case.dtypes[2], operand_tag },
        )?;
        Ok((scaled(chain, 2, "dst_scales")?, bias))
    }

    /// Whether `counts` of blocks of the weights cut only their output channels.
    fn has_only_channels(&self, counts: &[usize]) -> bool {
        let others = match self.layer {
            Layer::Matmul => &counts[..counts.len() - 1],
            _ => &counts[1 + counts.len() - self.dims[0].len()..],
        };
        others.iter().all(|&count| count == 1)
    }

    fn plan_floats(&self, bias: Option<DType>, chain: &Chain, places: Places) -> Result<Planned> {
        let (layout, dtype) = (self.layouts[1].clone(), self.case.dtypes[1]);
        if let (Layer::Conv(conv), Direction::Inference) = (&self.layer, self.case.direction) {
            let builder = conv
                .forward()
                .dtype(self.case.dtypes[0])
                .weights_dtype(dtype)
                .output_dtype(self.case.dtypes[2]);
            let builder =
                builder.src(self.layouts[0].clone()).weights(layout).dst(self.layouts[2].clone());
            let plan = bias
                .into_iter()
                .fold(builder, |builder, dtype| builder.bias(dtype))
                .post_ops(chain.steps.clone())
                .plan()?;
            let (descs, info) = (
                [plan.src_desc(), plan.weights_desc(), plan.dst_desc()].map(Clone::clone),
                plan.info().clone(),
            );
            // It keeps the weights of its first call.
            let prepared = OnceLock::new();
            let execute: Execute = Box::new(move |inputs, outputs| {
                let layer = prepared
                    .get_or_init(|| plan.prepare(inputs[1].view()))
                    .as_ref()
                    .map_err(Clone::clone)?;
                let (bias, operands) =
                    (places.bias(inputs).map(Input::view), places.operand_views(inputs));
                layer.execute_with(
                    inputs[0].view(),
                    bias,
                    outputs[0].view_mut(),
                    Extras::new().operands(&operands),
                )
            });
            return Ok(Planned { descs, info, execute });
        }
        with_builder!(self, bias, chain, builder => {
            let plan = builder.weights_dtype(dtype).weights(layout).plan()?;
            Ok(Planned {
                descs: [plan.src_desc(), plan.weights_desc(), plan.dst_desc()].map(Clone::clone),
                info: plan.info().clone(),
                execute: Box::new(move |inputs, outputs| {
                    let (bias, operands) = (places.bias(inputs).map(Input::view), places.operand_views(inputs));
                    plan.execute_with(inputs[0].view(), inputs[1].view(), bias, outputs[0].view_mut(), Extras::new().operands(&operands))
                }),
            })
        })
    }

    /// The job keeps the weights, the scales and the zero points of its first call.
    fn plan_quantized(
        &self,
        bias: Option<DType>,
        chain: &Chain,
        places: Places,
        scalings: [Scaling; 3],
    ) -> Result<Planned> {
        let [src_dtype, dtype, _] = self.case.dtypes;
        let sums = if src_dtype.is_float() { Accumulation::Float } else { Accumulation::Integer };
        let plan: QuantizedPlan = with_builder!(self, bias, chain, builder => builder.weights_dtype(dtype).plan_quantized(sums)?);
        let weights = (self.fixed_weights)()?
            .map_or_else(|| MemoryDesc::row_major(&self.dims[1], dtype), Ok)?;
        let (descs, info) =
            ([plan.src_desc().clone(), weights, plan.dst_desc().clone()], plan.info().clone());
        let prepared = OnceLock::new();
        let execute: Execute = Box::new(move |inputs, outputs| {
            let prepare = || {
                let [src, weights, dst] =
                    scalings.each_ref().map(|scaling| scaling.quantization(inputs));
                Ok((src?, plan.prepare(inputs[1].view(), &weights?)?, dst?))
            };
            let (src, weights, dst) =
                prepared.get_or_init(prepare).as_ref().map_err(anydnn::Error::clone)?;
            let (bias, operands) =
                (places.bias(inputs).map(Input::view), places.operand_views(inputs));
            plan.execute_with(
                (inputs[0].view(), src),
                weights,
                bias,
                (outputs[0].view_mut(), dst),
                Extras::new().operands(&operands),
            )
        });
        Ok(Planned { descs, info, execute })
    }
}

/// Made-up data should spread over a narrow destination, and not saturate it. Gives the size of made-up scales of the
/// weights, and if there are none, how far from zero the integers may be.
fn made_up_sizes(case: &Case, attributes: &Attributes, terms: f32) -> (f32, Option<f32>) {
    const WANTED_DEVIATION: f32 = 50.0;
    let given =
        attributes.common_scale(0) * attributes.common_scale(1) / attributes.common_scale(2);
    let wanted_term = WANTED_DEVIATION / (terms.sqrt() * given.abs());
    let full_term = if case.dtypes[0].is_float() { 40.0 } else { 1e4 };
    let is_narrow =
        matches!(case.dtypes[2], DType::U8 | DType::I8 | DType::F16) || !case.post_ops.is_empty();
    let makes_scales = matches!(attributes.scales[1], Some(Attribute::Blocks { .. }));
    (
        wanted_term / full_term,
        (is_narrow && !makes_scales).then(|| (3.0 * wanted_term).sqrt().round().max(1.0)),
    )
}
