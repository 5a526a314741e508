//! Views, and the other operations that move or pick elements.

use super::{Builder, Call, Value};
use crate::autograd::ops::slicing::{self, Pieces};
use crate::autograd::ops::{copies, flip, gather, index_select, masking, rank, stepping, views};
use crate::graph::operators::OpType::*;
use crate::memory::DType;

pub(super) fn reshape(op: &views::Reshape, graph: &Builder, call: Call<'_>) -> Value {
    let x = call.input(0);
    let rank = call.dims(0).len();
    // These forms name no size, so they suit any.
    match &op.replaced {
        Some(axes) if axes.is_empty() && op.dims.len() == rank + 1 => {
            graph.unsqueeze(x, axes.start)
        }
        Some(axes) if axes.len() == 1 && op.dims.len() + 1 == rank => graph.squeeze(x, axes.start),
        _ => graph.reshape(x, &op.dims),
    }
}

pub(super) fn permute(op: &views::Permute, graph: &Builder, call: Call<'_>) -> Value {
    if op.axes.is_sorted() { call.input(0) } else { graph.permute(call.input(0), op.axes.clone()) }
}

pub(super) fn expand(op: &views::Expand, graph: &Builder, call: Call<'_>) -> Value {
    // ONNX Runtime does not expand bf16.
    let x = if call.input(0).dtype == DType::Bf16 { call.wide(0) } else { call.input(0) };
    graph.op(Expand, [x, graph.sizes(&op.dims)])
}

pub(super) fn to_layout(_: &copies::ToLayout, _: &Builder, call: Call<'_>) -> Value {
    call.input(0)
}

pub(super) fn concat(op: &copies::Concat, graph: &Builder, call: Call<'_>) -> Value {
    graph.concat((0..call.input_count()).map(|index| call.input(index)), op.axis)
}

pub(super) fn slice(op: &slicing::Slice, graph: &Builder, call: Call<'_>) -> Value {
    let end = op.end.map_or(i64::MAX, |end| end as i64);
    graph.slice(call.input(0), op.axis, op.start as i64, end, 1)
}

pub(super) fn every(op: &stepping::Every, graph: &Builder, call: Call<'_>) -> Value {
    graph.slice(call.input(0), op.axis, 0, i64::MAX, op.step.try_into().unwrap_or(i64::MAX))
}

pub(super) fn flip(op: &flip::Flip, graph: &Builder, call: Call<'_>) -> Value {
    graph.slice(call.input(0), op.axis, -1, i64::MIN, -1)
}

pub(super) fn split(op: &slicing::Split, graph: &Builder, call: Call<'_>) -> Vec<Value> {
    let count = call.result_count();
    let is_even = matches!(op.pieces, Pieces::AtMost(chunks) if chunks == count);
    let node = if is_even && !call.is_fixed(op.axis) {
        graph.node(Split, [call.input(0)]).with("num_outputs", count)
    } else {
        let sizes = Vec::from_iter((0..count).map(|piece| call.result_dims(piece)[op.axis]));
        graph.node(Split, [call.input(0), graph.sizes(&sizes)])
    };
    node.with("axis", op.axis).outputs(count)
}

pub(super) fn unbind(op: &slicing::Unbind, graph: &Builder, call: Call<'_>) -> Vec<Value> {
    let sizes = vec![1; call.result_count()];
    let split = graph.node(Split, [call.input(0), graph.sizes(&sizes)]).with("axis", op.axis);
    split.outputs(sizes.len()).into_iter().map(|piece| graph.squeeze(piece, op.axis)).collect()
}

pub(super) fn gather(op: &gather::Gather, graph: &Builder, call: Call<'_>) -> Value {
    graph.node(GatherElements, [call.input(0), call.input(1)]).with("axis", op.axis).output()
}

pub(super) fn scatter(op: &gather::Scatter, graph: &Builder, call: Call<'_>) -> Value {
    graph
        .node(ScatterElements, [call.wide(0), call.input(2), call.wide(1)])
        .with("axis", op.axis)
        .with_optional("reduction", op.adds.then_some("add"))
        .output()
}

pub(super) fn index_select(
    op: &index_select::IndexSelect,
    graph: &Builder,
    call: Call<'_>,
) -> Value {
    graph.node(Gather, [call.input(0), call.input(1)]).with("axis", op.axis).output()
}

pub(super) fn one_hot(op: &index_select::OneHot, graph: &Builder, call: Call<'_>) -> Value {
    let classes = [0, op.classes as i64, 1].map(|number| graph.integer(number));
    graph.op(Equal, [graph.unsqueeze(call.wide(0), call.dims(0).len()), graph.op(Range, classes)])
}

pub(super) fn nonzero(_: &index_select::Nonzero, graph: &Builder, call: Call<'_>) -> Value {
    graph.permute(graph.op(NonZero, [graph.cast(call.input(0), DType::Bool)]), vec![1, 0])
}

pub(super) fn rank(op: &rank::Rank, graph: &Builder, call: Call<'_>) -> Value {
    let x = call.wide(0);
    if op.count == Some(1) && op.is_descending && x.dtype.is_float() {
        return graph.node(ArgMax, [x]).with("axis", op.axis).output();
    }
    let count = graph.sizes(&[call.result_dims(0)[op.axis]]);
    let node = graph.node(TopK, [x, count]).with("axis", op.axis).with("largest", op.is_descending);
    Value { dtype: DType::I64, ..node.outputs(2)[1] }
}

pub(super) fn triangle(
    masking::Keep(part): &masking::Keep,
    graph: &Builder,
    call: Call<'_>,
) -> Value {
    let diagonal = (part.diagonal as i64).saturating_sub(part.keeps_left.into());
    graph
        .node(Trilu, [call.wide(0), graph.integer(diagonal)])
        .with("upper", !part.keeps_left)
        .output()
}
