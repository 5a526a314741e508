//! Products, normalizations and reductions.

use super::{Builder, Call, Value};
use crate::autograd::ops::norm::{Norm, StatisticsSource};
use crate::autograd::ops::scale_shift::AffineInputs;
use crate::autograd::ops::{cumsum, layer_norm, linear, matmul, reduce, softmax};
use crate::graph::operators::OpType::*;
use crate::memory::DType;
use crate::primitive::ReduceOp;

/// The inputs of a product, in one type. That is f16 if the first is, and else f32: ONNX's convolutions of this version
/// and ONNX Runtime's matrix products do not take bf16.
pub(super) fn factors(graph: &Builder, call: Call<'_>) -> Vec<Value> {
    let dtype = if call.input(0).dtype == DType::F16 { DType::F16 } else { DType::F32 };
    (0..call.input_count()).map(|index| graph.cast(call.input(index), dtype)).collect()
}

pub(super) fn linear(_: &linear::Linear, graph: &Builder, call: Call<'_>) -> Value {
    graph.node(Linear, factors(graph, call)).with("rank", call.dims(0).len()).output()
}

pub(super) fn matmul(_: &matmul::Matmul, graph: &Builder, call: Call<'_>) -> Value {
    graph.op(MatMul, factors(graph, call))
}

pub(super) fn addmm(op: &matmul::Addmm, graph: &Builder, call: Call<'_>) -> Value {
    let inputs = factors(graph, call);
    let addend = (op.beta != 0.0).then_some(inputs[0]);
    let node = graph.node(Gemm, inputs[1..].iter().copied().chain(addend));
    node.with("alpha", op.alpha).with("beta", op.beta).output()
}

/// The weight and the bias of a normalization.
fn weight_and_bias(affine: AffineInputs, call: Call<'_>) -> [Option<Value>; 2] {
    let bias = 1 + usize::from(affine.has_weight);
    [affine.has_weight.then(|| call.wide(1)), affine.has_bias.then(|| call.wide(bias))]
}

fn scaled_and_shifted(graph: &Builder, x: Value, [weight, bias]: [Option<Value>; 2]) -> Value {
    let scaled = weight.map_or(x, |weight| graph.op(Mul, [x, weight]));
    bias.map_or(scaled, |bias| graph.op(Add, [scaled, bias]))
}

pub(super) fn norm(op: &Norm, graph: &Builder, call: Call<'_>) -> Value {
    let x = call.wide(0);
    let dims = call.dims(0);
    let affine = weight_and_bias(op.affine, call);
    let StatisticsSource::Groups(groups) = op.source else {
        // The statistics of a batch have been refused.
        let weight = affine[0].unwrap_or_else(|| graph.full(&dims[1..2], 1.0));
        let bias = affine[1].unwrap_or_else(|| graph.full(&dims[1..2], 0.0));
        let [mean, variance] = [2, 1].map(|from_end| call.wide(call.input_count() - from_end));
        let node = graph.node(BatchNormalization, [x, weight, bias, mean, variance]);
        return node.with("epsilon", op.epsilon).output();
    };
    // This version's `GroupNormalization` has a weight for each group, and not for each channel.
    let grouped = graph.op(Reshape, [x, graph.integers([0, groups as i64, -1])]);
    let [ones, zeros] = [1.0, 0.0].map(|number| graph.full(&[groups], number));
    let node =
        graph.node(InstanceNormalization, [grouped, ones, zeros]).with("epsilon", op.epsilon);
    let normalized = graph.op(Reshape, [node.output(), graph.op(Shape, [x])]);
    let per_channel = [&dims[1..2], &vec![1; dims.len() - 2]].concat();
    let affine = affine.map(|vector| vector.map(|vector| graph.reshape(vector, &per_channel)));
    scaled_and_shifted(graph, normalized, affine)
}

pub(super) fn layer_norm(op: &layer_norm::LayerNorm, graph: &Builder, call: Call<'_>) -> Value {
    let x = call.wide(0);
    let [weight, bias] = weight_and_bias(op.affine, call);
    let first_axis = -(op.dims.len() as i64);
    if op.centres {
        let weight = weight.unwrap_or_else(|| graph.full(&op.dims, 1.0));
        let node = graph.node(LayerNormalization, [x, weight].into_iter().chain(bias));
        return node.with("axis", first_axis).with("epsilon", op.epsilon).output();
    }
    let squares = graph.op(Pow, [x, graph.float(2.0)]);
    let mean = graph.op(ReduceMean, [squares, graph.integers(first_axis..0)]);
    let root = graph.op(Sqrt, [graph.op(Add, [mean, graph.float(op.epsilon)])]);
    scaled_and_shifted(graph, graph.op(Div, [x, root]), [weight, bias])
}

pub(super) fn softmax(op: &softmax::Softmax, graph: &Builder, call: Call<'_>) -> Value {
    let node = graph.node(if op.is_log { LogSoftmax } else { Softmax }, [call.wide(0)]);
    node.with("axis", op.axis).output()
}

pub(super) fn reduce(op: &reduce::Reduce, graph: &Builder, call: Call<'_>) -> Value {
    let x = call.wide(0);
    let function = match op.function {
        // To ONNX, no axes are all of them.
        ReduceOp::SumOfSquares if op.axes.is_empty() => return graph.op(Mul, [x, x]),
        _ if op.axes.is_empty() => return x,
        ReduceOp::Sum => ReduceSum,
        ReduceOp::Mean => ReduceMean,
        ReduceOp::SumOfSquares => ReduceSumSquare,
        ReduceOp::Max => ReduceMax,
        ReduceOp::Min => ReduceMin,
    };
    graph.node(function, [x, graph.sizes(&op.axes)]).with("keepdims", op.keep_dims).output()
}

pub(super) fn cumsum(op: &cumsum::Cumsum, graph: &Builder, call: Call<'_>) -> Value {
    let node = graph.node(CumSum, [call.wide(0), graph.integer(op.axis as i64)]);
    node.with("reverse", op.is_reversed).output()
}
