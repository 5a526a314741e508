//! Attention, rotary embeddings and recurrent layers.

use super::{Builder, Call, Value};
use crate::autograd::ops::{
    attention, linear, recurrent::Recurrence, rotary::Rotate, views::Permute,
};
use crate::error::{Result, error};
use crate::graph::operators::OpType::*;
use crate::memory::DType;
use crate::primitive::{Causal, RecurrentCell};

pub(super) fn attention(op: &attention::Attention, graph: &Builder, call: Call<'_>) -> Value {
    let dims = call.dims(0);
    let rank = dims.len();
    let [keys, values] = [1, 2].map(|input| for_each_query_head(input, graph, call));
    let products = graph.op(MatMul, [call.wide(0), graph.swap_with_last(keys, rank - 2, rank)]);
    let scale = op.scale.unwrap_or((dims[rank - 1] as f32).sqrt().recip());
    let mut scores = graph.op(Mul, [products, graph.float(scale)]);

    let given = op.has_mask.then(|| match call.input(3) {
        mask if mask.dtype == DType::Bool => {
            graph.op(Where, [mask, graph.float(0.0), graph.float(f32::NEG_INFINITY)])
        }
        _ => call.wide(3),
    });
    let causal = op.causal.map(|causal| {
        let lengths = [dims[rank - 2], call.dims(1)[rank - 2]];
        let first_hidden = graph.integer(causal.diagonal(lengths[0], lengths[1]) as i64 + 1);
        graph.op(Trilu, [graph.full(&lengths, f32::NEG_INFINITY), first_hidden])
    });
    if let Some(mask) = given.into_iter().chain(causal).reduce(|a, b| graph.op(Add, [a, b])) {
        scores = graph.op(Add, [scores, mask]);
    }
    let mut weights = graph.op(Softmax, [scores]);
    if op.has_mask || op.causal == Some(Causal::LowerRight) {
        // A query that sees no key gets zeros.
        weights = graph.op(Where, [graph.op(IsNaN, [weights]), graph.float(0.0), weights]);
    }
    graph.op(MatMul, [weights, values])
}

/// The keys or the values, with each head repeated for the queries' heads that share it.
fn for_each_query_head(input: usize, graph: &Builder, call: Call<'_>) -> Value {
    let own = call.wide(input);
    let mut dims = call.dims(input).to_vec();
    let heads = dims.len().checked_sub(3);
    // A single head broadcasts.
    let Some(heads) = heads.filter(|&axis| dims[axis] > 1 && dims[axis] != call.dims(0)[axis])
    else {
        return own;
    };
    let copies = graph.sizes(&[call.dims(0)[heads] / dims[heads], 1, 1]);
    dims[heads] = call.dims(0)[heads];
    graph.reshape(graph.op(Expand, [graph.unsqueeze(own, heads + 1), copies]), &dims)
}

pub(super) fn rotary(op: &Rotate, graph: &Builder, call: Call<'_>) -> Value {
    let [x, cos, sin] = [0, 1, 2].map(|input| call.input(input));
    let sin = if op.sign < 0.0 { graph.op(Neg, [sin]) } else { sin };
    let mut dims = call.dims(0).to_vec();
    let last = dims.len() - 1;
    let pairs = call.dims(1)[call.dims(1).len() - 1];
    let has_rest = dims[last] > 2 * pairs;
    dims[last] = 2 * pairs;

    let end = dims[last] as i64;
    let [a, b] = match op.interleaved {
        true => [0, 1].map(|start| graph.slice(x, last, start, end, 2)),
        false => [0, end / 2].map(|start| graph.slice(x, last, start, start + end / 2, 1)),
    };
    let members = [
        graph.op(Sub, [graph.op(Mul, [a, cos]), graph.op(Mul, [b, sin])]),
        graph.op(Add, [graph.op(Mul, [b, cos]), graph.op(Mul, [a, sin])]),
    ];
    let turned = if op.interleaved {
        let columns = members.map(|member| graph.unsqueeze(member, last + 1));
        graph.reshape(graph.concat(columns, last + 1), &dims)
    } else {
        graph.concat(members, last)
    };
    if has_rest {
        graph.concat([turned, graph.slice(x, last, end, i64::MAX, 1)], last)
    } else {
        turned
    }
}

/// ONNX's operators take in the linear layer before the recurrence. A batch that comes first is swapped in between.
pub(super) fn recurrence(op: &Recurrence, graph: &Builder, call: Call<'_>) -> Result<Vec<Value>> {
    let swap = call.after::<Permute>();
    let Some((_, projection)) = swap.map_or(call, |(_, call)| call).after::<linear::Linear>()
    else {
        return Err(error!(Unsupported, "trace", "gates from a linear layer", "others"));
    };
    let x = projection.wide(0);
    let x = swap.map_or(x, |(swap, _)| graph.permute(x, swap.axes.clone()));

    // Our gates, in ONNX's order.
    let (operator, gates): (_, &[usize]) = match op.cell {
        RecurrentCell::Lstm => (LSTM, &[0, 3, 1, 2]),
        RecurrentCell::Gru => (GRU, &[1, 0, 2]),
        RecurrentCell::Tanh | RecurrentCell::Relu => (RNN, &[0]),
    };
    let size = call.dims(1)[1];
    let reordered = |rows: Value| {
        let parts = graph.node(Split, [rows]).with("num_outputs", gates.len()).outputs(gates.len());
        graph.unsqueeze(graph.concat(gates.iter().map(|&gate| parts[gate]), 0), 0)
    };
    let weights = [projection.wide(1), call.wide(1)].map(reordered);
    let bias =
        op.has_bias.then(|| graph.concat([projection.wide(2), call.wide(2)].map(reordered), 1));
    let lengths =
        op.has_lengths.then(|| graph.cast(call.input(call.input_count() - 1), DType::I32));
    let first_state = 2 + usize::from(op.has_bias);
    let state_count = if op.has_state { call.result_count() - 1 } else { 0 };
    let states =
        (0..state_count).map(|state| Some(graph.unsqueeze(call.wide(first_state + state), 0)));

    let inputs = [Some(x), Some(weights[0]), Some(weights[1]), bias, lengths];
    let results = graph
        .node(operator, inputs.into_iter().chain(states))
        .with("hidden_size", size)
        .with("direction", if op.is_reversed { "reverse" } else { "forward" })
        .with_optional("linear_before_reset", (operator == GRU).then_some(true))
        .with_optional(
            "activations",
            (op.cell == RecurrentCell::Relu).then(|| vec![String::from("Relu")]),
        )
        .outputs(call.result_count());
    // Each has an axis for the direction, which in the first follows the steps.
    let squeezed = |(index, result)| graph.squeeze(result, usize::from(index == 0));
    Ok(results.into_iter().enumerate().map(squeezed).collect())
}
