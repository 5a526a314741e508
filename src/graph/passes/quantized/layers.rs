//! The two ways in which files write a quantized layer as several nodes.

use super::{Quantized, dequantized, is_byte, per_tensor};
use crate::Result;
use crate::graph::attributes::AttributeValue;
use crate::graph::ir::{Node, ValueId};
use crate::graph::operators::OpType;
use crate::graph::operators::quantized::{is_single, slot};
use crate::graph::operators::values::axis_of;
use crate::graph::passes::rewriter::Rewriter;
use crate::memory::DType;

/// The most terms of a sum that the primitives take whatever the zero points are.
const MAX_TERMS: usize = i32::MAX as usize / (255 * 255);

/// A layer that has been found.
pub(super) struct Layer {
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
    pub fn into_node(self, graph: &mut Rewriter<'_>) -> Result<Node> {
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

/// Every node has been checked, so its attributes can be read.
fn attribute<T: AttributeValue>(
    graph: &Rewriter<'_>,
    node: &Node,
    name: &'static str,
) -> Option<T> {
    graph.setup(node).optional(name).ok().flatten()
}

/// The node that makes `value`, if it is an `op` and nothing else reads that.
fn only_for<'g>(graph: &'g Rewriter<'_>, op: OpType, value: ValueId) -> Option<&'g Node> {
    graph.made_by(op, value).filter(|_| graph.uses(value) == 1)
}

/// Whether a `DynamicQuantizeLinear` gives all of it.
fn is_dynamic(graph: &Rewriter<'_>, input: Quantized) -> bool {
    graph.made_by(OpType::DynamicQuantizeLinear, input.integers).is_some_and(|node| {
        node.output(1) == Some(input.scale) && node.output(2) == input.zero_point
    })
}

/// A layer on floats whose input and weights are both dequantized for it.
pub(super) fn layer_of_dequantized(graph: &Rewriter<'_>, node: &Node) -> Option<Layer> {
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
pub(super) fn layer_of_scaled_sums(graph: &Rewriter<'_>, mul: &Node) -> Option<Layer> {
    either_way(mul, |floats, scales| {
        let cast =
            only_for(graph, OpType::Cast, floats).filter(|cast| graph.is_cast_to_f32(cast))?;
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
