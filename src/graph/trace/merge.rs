//! One graph from those of all the runs.

use std::collections::HashSet;

use super::builder::Builder;
use super::constants::{generalize, is_same};
use super::lower::Lowered;
use super::runs::Run;
use super::sizes::Sizes;
use crate::Tensor;
use crate::error::{Error, Result, ensure, error};
use crate::graph::attributes::Attribute;
use crate::graph::ir::{Node, ValueId};
use crate::graph::operators::OpType;

/// The first of `graphs`, in which the constants that differ between them are computed.
pub(super) fn merge(runs: &[Run], graphs: &[Lowered]) -> Result<Builder> {
    let example = &graphs[0];
    for (run, graph) in runs.iter().zip(graphs).skip(1) {
        check_same_nodes(example, graph, &run.change)?;
        let form = |run: &Run| {
            Vec::from_iter(
                run.outputs.iter().map(|output| (output.name.clone(), output.dims.len())),
            )
        };
        let change = &run.change;
        ensure!(
            example.outputs == graph.outputs
                && example.parameters == graph.parameters
                && form(&runs[0]) == form(run),
            Unsupported,
            "trace",
            "the same outputs and parameters in every run",
            "others {change}"
        );
    }

    let merged = Builder::new(example.value_count);
    let mut sizes = Sizes::default();
    let dims_of = |value: ValueId| -> Option<Vec<&[usize]>> {
        graphs.iter().map(|graph| graph.dims.get(&value).map(Vec::as_slice)).collect()
    };
    for input in &example.inputs {
        sizes.add_input(input.id, &dims_of(input.id).unwrap_or_default());
    }
    let reshapes = example.nodes.iter().filter(|node| node.op == OpType::Reshape);
    let reshape_dims: HashSet<_> = reshapes.filter_map(|node| node.input(1)).collect();
    for (place, node) in example.nodes.iter().enumerate() {
        merged.set_operation(&node.name);
        if node.op != OpType::Constant {
            merged.push(node.clone());
        } else {
            let versions = graphs.iter().map(|graph| constant_of(&graph.nodes[place]));
            let versions = versions.collect::<Result<Vec<_>>>()?;
            match first_change(&versions)? {
                None => {
                    let attributes = vec![("value".into(), versions[0].row_major()?.into())];
                    merged.push(Node { attributes, ..node.clone() });
                }
                Some(run) => {
                    let may_infer = node.output(0).is_some_and(|id| reshape_dims.contains(&id));
                    let value = generalize(&versions, may_infer, &sizes, &merged)?
                        .ok_or_else(|| unexplained(node, &runs[run].change))?;
                    let inputs = vec![Some(value.id)];
                    let op = OpType::Identity;
                    merged.push(Node { op, inputs, attributes: Vec::new(), ..node.clone() });
                }
            }
        }
        for &value in node.outputs.iter().flatten() {
            sizes.add(value, &dims_of(value).unwrap_or_default());
        }
    }
    Ok(merged)
}

fn check_same_nodes(example: &Lowered, other: &Lowered, change: &str) -> Result<()> {
    let are_alike = |a: &Node, b: &Node| {
        let are_same = |((a, left), (b, right)): (&(String, Attribute), &(String, Attribute))| {
            a == b && left.is_same(right)
        };
        let has_same_attributes = a.attributes.len() == b.attributes.len()
            && a.attributes.iter().zip(&b.attributes).all(are_same);
        a.op == b.op
            && a.inputs == b.inputs
            && a.outputs == b.outputs
            && (a.op == OpType::Constant || has_same_attributes)
    };
    let pairs = || example.nodes.iter().zip(&other.nodes);
    let place = pairs().position(|(a, b)| !are_alike(a, b)).unwrap_or(pairs().len());
    match example.nodes.get(place).or(other.nodes.get(place)) {
        None => Ok(()),
        Some(node) => Err(error!(
            Unsupported,
            "trace",
            "the same operations, with the same options, in every run",
            "a difference here {change}"
        )
        .within(node.name.clone())),
    }
}

fn constant_of(node: &Node) -> Result<Tensor> {
    match &node.attributes[0].1 {
        Attribute::Int(number) => Tensor::new(*number),
        Attribute::Ints(list) => Tensor::new(list),
        Attribute::Float(number) => Tensor::new(*number),
        Attribute::Floats(list) => Tensor::new(list),
        Attribute::Tensor(tensor, _) => Ok(tensor.clone()),
        _ => unreachable!("the builder makes no other constants"),
    }
}

/// The first run in which a constant is not what it was for the examples.
fn first_change(versions: &[Tensor]) -> Result<Option<usize>> {
    for (run, version) in versions.iter().enumerate() {
        if !is_same(&versions[0], version)? {
            return Ok(Some(run));
        }
    }
    Ok(None)
}

fn unexplained(node: &Node, change: &str) -> Error {
    error!(
        Unsupported,
        "trace",
        "constants that are not random, and are fixed or follow from sizes by simple arithmetic, `full` or `arange`",
        "one that changes in another way {change}"
    )
    .within(node.name.clone())
}
