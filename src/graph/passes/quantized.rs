//! Finds the layers that can multiply bytes, among the nodes that quantize and dequantize around them.

use super::rewriter::Rewriter;
use crate::graph::attributes::AttributeValue;
use crate::graph::ir::{ElementType, Node, ValueId};
use crate::graph::operators::OpType;
use crate::graph::operators::quantized::layer::slot;
use crate::graph::operators::stage::Stage;
use crate::graph::operators::values::axis_of;
use crate::memory::DType;
use crate::primitive::Activation;
use crate::{Result, Tensor};

/// The most terms of a sum that the primitives take whatever the zero points are.
const MAX_TERMS: usize = i32::MAX as usize / (255 * 255);

pub(super) fn fuse(graph: &mut Rewriter<'_>) -> Result<()> {
    for place in 0..graph.len() {
        let Some(node) = graph.node(place) else { continue };
        let layer = match node.op {
            OpType::Conv | OpType::ConvTranspose | OpType::MatMul | OpType::Gemm => {
                layer_of_dequantized(graph, node)
            }
            OpType::Mul => layer_of_scaled_sums(graph, node),
            _ => None,
        };
        let outputs = node.outputs.clone();
        let fused = match layer {
            Some(layer) => Some(layer.into_node(graph)?),
            None if node.op == OpType::QuantizeLinear => without_floats(graph, place)?,
            None => None,
        };
        if let Some(fused) = fused {
            graph.replace(place, Node { outputs, ..fused });
        }
    }
    Ok(())
}

/// Integers with their scale and zero point.
#[derive(Clone, Copy)]
struct Quantized {
    integers: ValueId,
    scale: ValueId,
    zero_point: Option<ValueId>,
}

/// A layer that has been found.
struct Layer {
    /// The node that it was, for its operator, name and attributes.
    source: Node,
    input: Quantized,
    weights: Quantized,
    /// The axis of the weights that has the output channels.
    channel_axis: usize,
    bias: Option<ValueId>,
}

impl Layer {
    /// Its node, which gives floats.
    fn into_node(self, graph: &mut Rewriter<'_>) -> Result<Node> {
        let Layer { mut source, input, mut weights, channel_axis, bias } = self;
        let constant = |value| graph.constant(value).cloned().expect("the weights are constant");
        let [bytes, scales] = [weights.integers, weights.scale].map(constant);
        // Those of a convolution's sums have axes to broadcast with.
        let scales = scales.reshape([scales.desc().element_count()])?;
        weights.scale = graph.add_constant(scales, weights.scale);
        let op = match source.op {
            OpType::Conv | OpType::ConvInteger => OpType::QuantizedConv,
            OpType::ConvTranspose => {
                source = source.with("transposed", true);
                OpType::QuantizedConv
            }
            _ => {
                source.attributes.clear();
                if channel_axis == 1 {
                    weights.integers = graph.add_constant(bytes.transpose(0, 1)?, weights.integers);
                }
                OpType::QuantizedLinear
            }
        };
        let mut inputs = vec![None; slot::COUNT];
        for (first, side) in [(slot::INPUT, input), (slot::WEIGHTS, weights)] {
            let values = [Some(side.integers), Some(side.scale), side.zero_point];
            inputs[first..][..values.len()].copy_from_slice(&values);
        }
        inputs[slot::BIAS] = bias;
        Ok(Node { op, inputs, ..source })
    }

    /// The same, if the primitives take its weights.
    fn checked(self, graph: &Rewriter<'_>) -> Option<Layer> {
        let Quantized { integers, scale, zero_point } = self.weights;
        let weights = graph.constant(integers)?;
        let is_conv =
            matches!(self.source.op, OpType::Conv | OpType::ConvTranspose | OpType::ConvInteger);
        let has_rank = if is_conv { weights.rank() > 2 } else { weights.rank() == 2 };
        let channels = *weights.dims().get(self.channel_axis)?;
        let terms = weights.desc().element_count().checked_div(channels)?;
        if let Some(zero_point) = zero_point {
            graph.constant(zero_point).filter(|points| {
                points.dtype() == weights.dtype()
                    && (is_single(points) || points.dims() == [channels])
            })?;
        }
        let scales = graph.constant(scale).filter(|scales| {
            scales.dtype() == DType::F32
                && (is_single(scales) || scales.desc().element_count() == channels)
        })?;
        let fits = has_rank
            && is_byte(weights)
            && (1..=MAX_TERMS).contains(&terms)
            && scales.to_values().ok()?.iter().all(|scale| scale.is_finite());
        fits.then_some(self)
    }
}

fn is_single(tensor: &Tensor) -> bool {
    tensor.desc().element_count() == 1
}

fn is_byte(tensor: &Tensor) -> bool {
    tensor.dtype().byte_range().is_some()
}

/// Every node has been checked, so its attributes can be read.
fn attribute<T: AttributeValue>(
    graph: &Rewriter<'_>,
    node: &Node,
    name: &'static str,
) -> Option<T> {
    graph.setup(node).optional(name).ok().flatten()
}

fn has_type(graph: &Rewriter<'_>, node: &Node, name: &'static str, dtype: DType) -> bool {
    attribute(graph, node, name)
        .is_none_or(|element: ElementType| element.0 == 0 || element == ElementType::of(dtype))
}

/// The node that makes `value`, if it is an `op` and nothing else reads that.
fn only_for<'g>(graph: &'g Rewriter<'_>, op: OpType, value: ValueId) -> Option<&'g Node> {
    graph.made_by(op, value).filter(|_| graph.uses(value) == 1)
}

/// What `value` is the f32 form of, and the node that converts it.
fn dequantized<'g>(graph: &'g Rewriter<'_>, value: ValueId) -> Option<(Quantized, &'g Node)> {
    let node = graph.made_by(OpType::DequantizeLinear, value)?;
    let quantized =
        Quantized { integers: node.input(0)?, scale: node.input(1)?, zero_point: node.input(2) };
    has_type(graph, node, "output_dtype", DType::F32).then_some((quantized, node))
}

/// The constant parameters of a whole tensor of bytes.
#[derive(PartialEq)]
struct PerTensor {
    scale: f32,
    zero_point: f32,
    dtype: DType,
}

/// Those that a `QuantizeLinear` or a `DequantizeLinear` has, if its scale is a positive f32.
fn per_tensor(graph: &Rewriter<'_>, node: &Node) -> Option<PerTensor> {
    let scale = graph.constant(node.input(1)?).filter(|scale| scale.dtype() == DType::F32)?;
    let scale = scale.item().ok().filter(|scale| scale.is_normal() && *scale > 0.0)?;
    let Some(zero_point) = node.input(2) else {
        return Some(PerTensor { scale, zero_point: 0.0, dtype: bytes_of(graph, node)? });
    };
    let point = graph.constant(zero_point).filter(|point| is_byte(point))?;
    Some(PerTensor { scale, zero_point: point.item().ok()?, dtype: point.dtype() })
}

/// The type of the bytes that a `QuantizeLinear` gives or a `DequantizeLinear` takes, where it has no zero point.
fn bytes_of(graph: &Rewriter<'_>, node: &Node) -> Option<DType> {
    if node.op == OpType::QuantizeLinear {
        return Some(graph.setup(node).dtype("output_dtype").ok()?.unwrap_or(DType::U8));
    }
    let producer = graph.producer(node.input(0)?)?;
    match producer.op {
        OpType::QuantizeLinear => Some(per_tensor(graph, producer)?.dtype),
        OpType::QuantizedConv | OpType::QuantizedLinear => {
            Some(graph.constant(producer.input(slot::OUTPUT_SCALE + 1)?)?.dtype())
        }
        _ => None,
    }
}

/// Whether a `DynamicQuantizeLinear` gives all of it.
fn is_dynamic(graph: &Rewriter<'_>, input: Quantized) -> bool {
    graph.made_by(OpType::DynamicQuantizeLinear, input.integers).is_some_and(|node| {
        node.output(1) == Some(input.scale) && node.output(2) == input.zero_point
    })
}

/// A layer on floats whose input and weights are both dequantized for it.
fn layer_of_dequantized(graph: &Rewriter<'_>, node: &Node) -> Option<Layer> {
    let (input, of_input) = dequantized(graph, node.input(0)?)?;
    let (weights, of_weights) = dequantized(graph, node.input(1)?)?;
    let dims = graph.constant(weights.integers)?.dims();
    let channel_axis = match node.op {
        OpType::Conv => 0,
        OpType::Gemm if attribute(graph, node, "transB") == Some(true) => 0,
        _ => 1,
    };
    let channels = *dims.get(channel_axis)?;
    let axis = axis_of(attribute(graph, of_weights, "axis").unwrap_or(1), dims.len()).ok();
    let goes_by_channel = |parameter: ValueId| {
        graph.constant(parameter).is_some_and(|values| {
            is_single(values) || values.dims() == [channels] && axis == Some(channel_axis)
        })
    };
    let fits = (per_tensor(graph, of_input).is_some() || is_dynamic(graph, input))
        && goes_by_channel(weights.scale)
        && weights.zero_point.is_none_or(goes_by_channel)
        && (node.op != OpType::Gemm || is_linear(graph, node, channels));
    let bias = node.input(2);
    fits.then(|| Layer { source: node.clone(), input, weights, channel_axis, bias })?.checked(graph)
}

/// Whether a `Gemm` is a plain product, with at most a bias for each of its `channels`.
fn is_linear(graph: &Rewriter<'_>, gemm: &Node, channels: usize) -> bool {
    let is_one = |name| attribute(graph, gemm, name).unwrap_or(1.0f32) == 1.0;
    let is_bias = |addend: ValueId| {
        let stored = dequantized(graph, addend).map_or(addend, |(addend, _)| addend.integers);
        is_one("beta") && graph.constant(stored).is_some_and(|bias| bias.dims() == [channels])
    };
    is_one("alpha")
        && attribute(graph, gemm, "transA") != Some(true)
        && gemm.input(2).is_none_or(is_bias)
}

/// The first of what `find` gives for the two factors of a `Mul`, in either order.
fn either_way<T>(mul: &Node, find: impl Fn(ValueId, ValueId) -> Option<T>) -> Option<T> {
    let [left, right] = [mul.input(0)?, mul.input(1)?];
    find(left, right).or_else(|| find(right, left))
}

/// Dynamic quantization: integer sums that are cast, and multiplied by the product of their operands' scales.
fn layer_of_scaled_sums(graph: &Rewriter<'_>, mul: &Node) -> Option<Layer> {
    either_way(mul, |floats, scales| {
        let cast = only_for(graph, OpType::Cast, floats)
            .filter(|cast| has_type(graph, cast, "to", DType::F32))?;
        let sums = cast.input(0)?;
        let node = only_for(graph, OpType::MatMulInteger, sums)
            .or_else(|| only_for(graph, OpType::ConvInteger, sums))?;
        either_way(graph.made_by(OpType::Mul, scales)?, |input_scale, weights_scale| {
            let side = |number: usize, scale: ValueId| {
                let zero_point = node.input(number + 2);
                Some(Quantized { integers: node.input(number)?, scale, zero_point })
            };
            let [input, weights] = [side(0, input_scale)?, side(1, weights_scale)?];
            // The scales must broadcast along the channels of the sums, and add no axis to them.
            let is_conv = node.op == OpType::ConvInteger;
            let rank = graph.constant(weights.integers)?.rank();
            let spatial_axes = rank.checked_sub(2)?;
            let dims = graph.constant(weights.scale)?.dims();
            let goes_by_channel = dims.len() <= if is_conv { rank } else { 1 }
                && (dims.iter().rev().enumerate())
                    .all(|(from_end, &size)| size == 1 || from_end == spatial_axes);
            let channel_axis = usize::from(!is_conv);
            (goes_by_channel && is_dynamic(graph, input))
                .then(|| Layer { source: node.clone(), input, weights, channel_axis, bias: None })?
                .checked(graph)
        })
    })
}

/// A node that gives the bytes of the `QuantizeLinear` at `place` without the floats that this reads.
fn without_floats(graph: &mut Rewriter<'_>, place: usize) -> Result<Option<Node>> {
    let Some(quantize) = graph.node(place) else { return Ok(None) };
    let (Some(floats), Some(scale), Some(output)) =
        (quantize.input(0), quantize.input(1), per_tensor(graph, quantize))
    else {
        return Ok(None);
    };
    let Some(mut layer) = layer_before(graph, floats) else {
        return Ok(moving_bytes(graph, floats, &output));
    };
    // It says what type the bytes have, so it cannot be left out.
    let zero_point = Tensor::full([], output.zero_point)?.to_dtype(output.dtype)?;
    layer.inputs[slot::OUTPUT_SCALE] = Some(scale);
    layer.inputs[slot::OUTPUT_SCALE + 1] = Some(graph.add_constant(zero_point, scale));
    Ok(Some(layer))
}

/// The quantized layer that `floats` come from, with a `Relu` or a `Clip` between them as its stage.
fn layer_before(graph: &Rewriter<'_>, floats: ValueId) -> Option<Node> {
    let mut node = graph.producer(floats).filter(|_| graph.uses(floats) == 1)?;
    let mut stages = Vec::new();
    if let Some(function) = clipping(graph, node) {
        stages.push(Stage::Activation(function));
        node = graph.producer(node.input(0).filter(|&value| graph.uses(value) == 1)?)?;
    }
    let gives_floats = matches!(node.op, OpType::QuantizedConv | OpType::QuantizedLinear)
        && node.input(slot::OUTPUT_SCALE).is_none();
    gives_floats.then(|| Node { stages, ..node.clone() })
}

fn clipping(graph: &Rewriter<'_>, node: &Node) -> Option<Activation> {
    let bound = |number, default| node.input(number).map_or(Some(default), |id| graph.scalar(id));
    match node.op {
        OpType::Relu => Some(Activation::Relu),
        OpType::Clip => {
            let [low, high] = [bound(1, f32::NEG_INFINITY)?, bound(2, f32::INFINITY)?];
            (low <= high).then_some(Activation::Clip(low, high))
        }
        _ => None,
    }
}

/// The node that makes `floats`, on bytes, if it only picks among floats that stand for bytes like the `output`'s.
fn moving_bytes(graph: &Rewriter<'_>, floats: ValueId, output: &PerTensor) -> Option<Node> {
    use OpType::*;
    let node = graph.producer(floats).filter(|node| {
        matches!(node.op, MaxPool | Reshape | Flatten | Squeeze | Unsqueeze | Transpose)
            && node.outputs.len() == 1
            && graph.uses(floats) == 1
    })?;
    let (input, dequantize) = dequantized(graph, node.input(0)?)?;
    (per_tensor(graph, dequantize)? == *output).then(|| {
        let mut node = node.clone();
        node.inputs[0] = Some(input.integers);
        node
    })
}
