//! Computes the nodes whose inputs are constant, and removes those that repeat another or do nothing.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::iter::successors;

use super::rewriter::Rewriter;
use crate::Tensor;
use crate::autograd::recycle::with_allowance;
use crate::error::{Error, ErrorKind, Result, error};
use crate::graph::ir::{Node, ValueId};
use crate::graph::operators::OpType;
use crate::graph::operators::values::{Value, integers};
use crate::graph::program::check_output_count;
use crate::memory::{DType, MAX_RANK};

/// The bytes that folding may write in a model whose initializers have `bytes`. Dequantizing those takes four times as
/// many, and more on the way.
pub(super) fn allowance(bytes: usize) -> usize {
    bytes.saturating_mul(16).saturating_add(1 << 30)
}

/// Whether constant weights are dequantized. They must not be until the layers that take them have been found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Dequantizing {
    Stays,
    IsFolded,
}

/// Nodes with the same operator and inputs are compared with at most this many, so that the time stays linear.
const MAX_COMPARED: usize = 8;

const MAX_FOLDED_TERMS: usize = 256;

pub(super) fn simplify(graph: &mut Rewriter<'_>, dequantizing: Dequantizing) -> Result<()> {
    // What stands for each value from now on.
    let mut names = Vec::from_iter(0..graph.values.len());
    // Chains of the nodes that stay, by the hash of their operator and inputs.
    let hasher = RandomState::new();
    let mut latest = HashMap::with_capacity(graph.len());
    let mut earlier = vec![None; graph.len()];
    let mut small_constants = HashMap::new();
    for place in 0..graph.len() {
        graph.rename(place, &names);
        let Some(node) = graph.node(place) else { continue };
        let outputs = node.outputs.clone();
        let mut equivalents = Vec::new();
        if does_nothing(graph, node) {
            equivalents.push(node.input(0));
        } else if let Some(results) =
            folded(graph, node, dequantizing).map_err(|error| error.within(node.place()))?
        {
            for (output, result) in outputs.iter().zip(results) {
                let Some(output) = *output else {
                    equivalents.push(None);
                    continue;
                };
                // Exporters write each number anew, which would hide that the nodes that read them are equal.
                let first = contents(&result)
                    .map(|contents| small_constants.entry(contents).or_insert(output));
                let first = first.map_or(output, |first| {
                    *first = if graph.constant(*first).is_some() { *first } else { output };
                    *first
                });
                graph.values[first].constant = Some(result);
                equivalents.push(Some(first));
            }
        } else if node.op.schema().is_repeatable {
            let hash = hasher.hash_one((node.op, &node.inputs));
            match successors(latest.get(&hash).copied(), |&other: &usize| earlier[other])
                .take(MAX_COMPARED)
                .filter_map(|other| graph.node(other))
                .find(|other| gives_all_of(other, node))
            {
                Some(other) => equivalents.clone_from(&other.outputs),
                None => earlier[place] = latest.insert(hash, place),
            }
        }
        if !equivalents.is_empty() {
            for (old, new) in
                outputs.into_iter().zip(equivalents).filter_map(|(old, new)| old.zip(new))
            {
                graph.transfer_uses(old, new);
                names[old] = new;
            }
            graph.remove(place);
        }
    }
    graph.outputs.iter_mut().for_each(|value| *value = names[*value]);
    Ok(())
}

/// What tells a short constant from every other.
fn contents(tensor: &Tensor) -> Option<(DType, Vec<usize>, Vec<i64>)> {
    let bits = match tensor.dtype() {
        _ if tensor.desc().element_count() > MAX_RANK => return None,
        dtype if dtype.is_float() => {
            tensor.to_values().ok()?.into_iter().map(|value| value.to_bits().into()).collect()
        }
        _ => integers(tensor).ok()?,
    };
    Some((tensor.dtype(), tensor.dims().into(), bits))
}

fn does_nothing(graph: &Rewriter<'_>, node: &Node) -> bool {
    let has_one_output = node.outputs.iter().skip(1).flatten().all(|&value| graph.uses(value) == 0);
    let is_off = |mode: ValueId| {
        graph.constant(mode).is_some_and(|mode| mode.item().is_ok_and(|mode| mode == 0.0))
    };
    has_one_output
        && (node.op == OpType::Identity
            || node.op == OpType::Dropout && node.input(2).is_none_or(is_off))
}

/// Whether `first` computes each output of `second`.
fn gives_all_of(first: &Node, second: &Node) -> bool {
    let has_outputs =
        first.outputs.iter().map(Option::is_some).eq(second.outputs.iter().map(Option::is_some));
    let mut pairs = first.attributes.iter().zip(&second.attributes);
    has_outputs
        && first.op == second.op
        && first.inputs == second.inputs
        && first.stages == second.stages
        && first.attributes.len() == second.attributes.len()
        && pairs.all(|(a, b)| a.0 == b.0 && a.1.is_same(&b.1))
}

/// The outputs of a node, if they can be computed now.
fn folded(
    graph: &Rewriter<'_>,
    node: &Node,
    dequantizing: Dequantizing,
) -> Result<Option<Vec<Tensor>>> {
    let schema = node.op.schema();
    let stays = node.op == OpType::DequantizeLinear && dequantizing == Dequantizing::Stays;
    // The product of an adapter's two thin matrices, as in LoRA, costs little more than writing it.
    let is_thin =
        |left: &Tensor| left.dims().last().is_some_and(|&terms| terms <= MAX_FOLDED_TERMS);
    let is_thin_product = node.op == OpType::MatMul
        && node.input(0).and_then(|left| graph.constant(left)).is_some_and(is_thin);
    if stays
        || schema.is_costly && !is_thin_product
        || !schema.is_repeatable
        || node.inputs.iter().flatten().any(|&input| graph.constant(input).is_none())
    {
        return Ok(None);
    }
    let inputs = Vec::from_iter(
        node.inputs.iter().map(|input| graph.constant((*input)?).cloned().map(Value::Tensor)),
    );
    let allowance = &graph.compiler.allowance;
    let too_large = || -> Error {
        error!(
            TooLarge,
            "constants",
            "ones that take at most 1 GiB and 16 times the initializers to compute",
            "more"
        )
    };
    // Reading counts too, as it takes time. A view takes no memory, however large it is.
    let reads_little = matches!(
        node.op,
        OpType::Shape
            | OpType::Size
            | OpType::Gather
            | OpType::Slice
            | OpType::Reshape
            | OpType::Transpose
            | OpType::Squeeze
            | OpType::Unsqueeze
            | OpType::CastLike
    );
    let bytes = |tensor: &Tensor| tensor.desc().element_count() * tensor.dtype().size_bytes();
    let read = inputs
        .iter()
        .flatten()
        .filter_map(|value| value.tensor().ok())
        .filter(|tensor| !reads_little || tensor.desc().overlaps());
    allowance
        .set(read.map(bytes).try_fold(allowance.get(), usize::checked_sub).ok_or_else(too_large)?);
    let kernel = graph.kernel(node)?;
    let mut results = Vec::new();
    let run = || kernel.run(inputs.iter().map(Option::as_ref), |_, result| results.push(result));
    match with_allowance(allowance, run) {
        Err(error) if error.kind() == ErrorKind::OutOfMemory => return Err(too_large()),
        // Exporters write branches that are never taken, and could not be.
        Err(_) if graph.is_inner => return Ok(None),
        outcome => outcome?,
    }
    check_output_count(results.len(), &node.outputs)?;
    let tensors: Option<Vec<Tensor>> =
        results.iter().map(|result| result.tensor().ok().cloned()).collect();
    if tensors.iter().flatten().any(|tensor| bytes(tensor) > allowance.get()) {
        return Err(too_large());
    }
    Ok(tensors)
}
