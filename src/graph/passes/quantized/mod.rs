//! Finds the layers that can multiply bytes, among the nodes that quantize and dequantize around them.

mod layers;

use super::rewriter::Rewriter;
use crate::graph::ir::{Node, ValueId};
use crate::graph::operators::OpType;
use crate::graph::operators::quantized::slot;
use crate::graph::operators::stage::Stage;
use crate::memory::DType;
use crate::{Result, Tensor};
use layers::{layer_of_dequantized, layer_of_scaled_sums};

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

fn is_byte(tensor: &Tensor) -> bool {
    tensor.dtype().byte_range().is_some()
}

/// What `value` is the f32 form of, and the node that converts it.
fn dequantized<'g>(graph: &'g Rewriter<'_>, value: ValueId) -> Option<(Quantized, &'g Node)> {
    let node = graph.made_by(OpType::DequantizeLinear, value)?;
    let quantized =
        Quantized { integers: node.input(0)?, scale: node.input(1)?, zero_point: node.input(2) };
    let dtype = graph.setup(node).dtype("output_dtype").ok()?;
    dtype.is_none_or(|dtype| dtype == DType::F32).then_some((quantized, node))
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

/// The quantized layer that `floats` come from, with an activation between them as its stage.
fn layer_before(graph: &Rewriter<'_>, floats: ValueId) -> Option<Node> {
    let mut node = graph.producer(floats).filter(|_| graph.uses(floats) == 1)?;
    let mut stages = Vec::new();
    if let Some(function) = graph.activation(node) {
        stages.push(Stage::Activation(function));
        node = graph.producer(node.input(0).filter(|&value| graph.uses(value) == 1)?)?;
    }
    let gives_floats = matches!(node.op, OpType::QuantizedConv | OpType::QuantizedLinear)
        && node.input(slot::OUTPUT_SCALE).is_none();
    gives_floats.then(|| Node { stages, ..node.clone() })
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
