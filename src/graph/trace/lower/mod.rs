//! From a tape to ONNX's nodes.
//!
//! Each operation has a function here, which writes its nodes. Whatever may depend on a size must go into a constant
//! input, not into an attribute nor the choice of nodes: only constants can be made to follow a dynamic axis. The
//! results may have a wider type than the operation's, and are then cast.

mod elementwise;
mod indexing;
mod layers;
mod sequences;
mod spatial;

use std::any::Any;
use std::collections::{BTreeMap, HashMap, HashSet};

use super::builder::{Builder, Value, wide_type};
use super::runs::Run;
use crate::autograd::ops::{self, norm::StatisticsSource};
use crate::autograd::tape::{Source, Tape, TapedCall};
use crate::error::{Error, Result, ensure, error};
use crate::graph::ir::{Node, ValueId};

/// The graph of one run.
pub(super) struct Lowered {
    /// Each has the name of the operation that it is a part of.
    pub nodes: Vec<Node>,
    pub value_count: usize,
    pub inputs: Vec<Value>,
    pub outputs: Vec<Value>,
    /// The place of each in the module's state.
    pub parameters: BTreeMap<ValueId, usize>,
    /// Of the values that were tensors of the run.
    pub dims: HashMap<ValueId, Vec<usize>>,
}

/// A call on the tape, as the function that lowers it sees it.
#[derive(Clone, Copy)]
struct Call<'a> {
    graph: &'a Builder,
    tape: &'a Tape,
    number: usize,
    /// By their places on the tape.
    values: &'a HashMap<usize, Value>,
    runs: &'a [Run],
}

impl<'a> Call<'a> {
    fn taped(self) -> &'a TapedCall {
        &self.tape.calls[self.number]
    }

    fn input_count(self) -> usize {
        self.taped().inputs.len()
    }

    fn input(self, index: usize) -> Value {
        self.values[&self.taped().inputs[index]]
    }

    /// An input as f32 or i64.
    fn wide(self, index: usize) -> Value {
        let input = self.input(index);
        self.graph.cast(input, wide_type(input.dtype))
    }

    fn dims(self, input: usize) -> &'a [usize] {
        &self.tape.tensors[self.taped().inputs[input]].dims
    }

    fn result_count(self) -> usize {
        self.taped().results.len()
    }

    fn result_dims(self, result: usize) -> &'a [usize] {
        &self.tape.tensors[self.taped().results[result]].dims
    }

    /// Whether an axis of the first input has one size in all runs.
    fn is_fixed(self, axis: usize) -> bool {
        self.runs.iter().all(|Run { tape, .. }| {
            let input = tape.calls.get(self.number).and_then(|call| call.inputs.first());
            input.and_then(|&input| tape.tensors[input].dims.get(axis)) == self.dims(0).get(axis)
        })
    }

    /// The call that made the first input, if its operation is an `O`.
    fn after<O: Any>(self) -> Option<(&'a O, Call<'a>)> {
        let Source::Call(number) = self.tape.tensors[self.taped().inputs[0]].source else {
            return None;
        };
        Some((self.tape.calls[number].op.downcast_ref()?, Call { number, ..self }))
    }
}

/// What a function that lowers may return.
trait Results {
    fn into_values(self) -> Result<Vec<Value>>;
}

impl Results for Value {
    fn into_values(self) -> Result<Vec<Value>> {
        Ok(vec![self])
    }
}

impl Results for Vec<Value> {
    fn into_values(self) -> Result<Vec<Value>> {
        Ok(self)
    }
}

impl<R: Results> Results for Result<R> {
    fn into_values(self) -> Result<Vec<Value>> {
        self?.into_values()
    }
}

/// Adds the nodes of a call, and gives its results.
fn lower_call(call: Call<'_>) -> Result<Vec<Value>> {
    let op = &*call.taped().op;
    check_inference(op)?;
    // The type of a function's first argument says which operation it is for.
    macro_rules! first_that_applies {
        ($($module:ident: $($function:ident),*;)*) => {$($(
            if let Some(op) = op.downcast_ref() {
                return $module::$function(op, call.graph, call).into_values();
            }
        )*)*};
    }
    first_that_applies! {
        elementwise: add, sub, mul, div, div_by_number, extremum, modulo, relation, logic, logical_not, choose, affine,
            activate, unary, clamp, gated, loss_terms, dropout, to_dtype;
        indexing: reshape, permute, expand, to_layout, concat, slice, every, flip, split, unbind, gather, scatter,
            index_select, one_hot, nonzero, rank, triangle;
        layers: linear, matmul, addmm, norm, layer_norm, softmax, reduce, cumsum;
        sequences: attention, rotary, recurrence;
        spatial: convolution, pool, remap;
    }
    Err(not_exported())
}

fn not_exported() -> Error {
    error!(Unsupported, "trace", "an operation that can be exported", "one that cannot")
}

/// Refuses what only training does.
pub(super) fn check_inference(op: &dyn Any) -> Result<()> {
    use ops::{attention::Attention, dropout::Dropout, norm::Norm};
    let is_training = op.downcast_ref().is_some_and(|op: &Dropout| op.probability > 0.0)
        || op.downcast_ref().is_some_and(|op: &Attention| op.dropout > 0.0)
        || op.downcast_ref().is_some_and(|op: &Norm| op.source == StatisticsSource::Batch);
    ensure!(
        !is_training,
        Unsupported,
        "trace",
        "a model that is set to inference by `eval`",
        "one in training"
    );
    Ok(())
}

/// The numbers of the calls that the outputs depend on, in order.
fn live_calls(tape: &Tape) -> Vec<usize> {
    let mut needed: HashSet<usize> = tape.outputs.iter().copied().collect();
    let mut live = Vec::new();
    for (number, call) in tape.calls.iter().enumerate().rev() {
        if call.results.iter().any(|result| needed.contains(result)) {
            needed.extend(&call.inputs);
            live.push(number);
        }
    }
    live.reverse();
    live
}

/// `tape` is that of one of the `runs`. `state` has each parameter's place by its tensor's identity.
pub(super) fn lower(tape: &Tape, runs: &[Run], state: &HashMap<u64, usize>) -> Result<Lowered> {
    let graph = Builder::new(0);
    let inputs = tape.tensors.iter().take_while(|tensor| matches!(tensor.source, Source::Input));
    let inputs = Vec::from_iter(inputs.map(|input| graph.new_value(input.dtype)));
    let mut values: HashMap<usize, Value> = inputs.iter().copied().enumerate().collect();
    let mut parameters = BTreeMap::new();
    let mut add_constants = |places: &[usize], values: &mut HashMap<usize, Value>| {
        for &place in places {
            let Source::Constant(tensor) = &tape.tensors[place].source else { continue };
            values.entry(place).or_insert_with(|| match state.get(&tensor.identity()) {
                Some(&parameter) => {
                    let value = graph.new_value(tensor.dtype());
                    parameters.insert(value.id, parameter);
                    value
                }
                None => graph.tensor(tensor),
            });
        }
    };
    for number in live_calls(tape) {
        let TapedCall { name, inputs, results, .. } = &tape.calls[number];
        graph.set_operation(name);
        add_constants(inputs, &mut values);
        let call = Call { graph: &graph, tape, number, values: &values, runs };
        let lowered = lower_call(call).map_err(|error| error.during(name))?;
        for (&place, value) in results.iter().zip(lowered) {
            values.insert(place, graph.cast(value, tape.tensors[place].dtype));
        }
    }
    graph.set_operation("output");
    add_constants(&tape.outputs, &mut values);
    let outputs = Vec::from_iter(tape.outputs.iter().map(|output| values[output]));
    let dims = values.iter().map(|(&place, value)| (value.id, tape.tensors[place].dims.clone()));
    Ok(Lowered {
        value_count: graph.value_count(),
        nodes: without_dead(graph.into_nodes(), &outputs),
        dims: dims.collect(),
        inputs,
        outputs,
        parameters,
    })
}

/// Drops the nodes of a call that a later one has taken in.
fn without_dead(mut nodes: Vec<Node>, outputs: &[Value]) -> Vec<Node> {
    let mut needed: HashSet<_> = outputs.iter().map(|output| output.id).collect();
    nodes.reverse();
    nodes.retain(|node| {
        let is_live = node.outputs.iter().flatten().any(|output| needed.contains(output));
        if is_live {
            needed.extend(node.reads());
        }
        is_live
    });
    nodes.reverse();
    nodes
}
