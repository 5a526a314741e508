//! Fuses activations, arithmetic and views into the node before them, as its [stages](Stage).

use super::Purpose;
use super::rewriter::Rewriter;
use crate::graph::ir::{Node, ValueId};
use crate::graph::operators::OpType;
use crate::graph::operators::arithmetic::Arithmetic;
use crate::graph::operators::quantized::slot;
use crate::graph::operators::stage::Stage;

/// The most that a node takes.
pub(super) const MAX_STAGES: usize = 8;

/// Gives a node a further input for a stage, and returns its number.
pub(super) fn push_input(node: &mut Node, value: Option<ValueId>) -> usize {
    let fixed = node.op.schema().max_inputs;
    node.inputs.resize(node.inputs.len().max(fixed), None);
    node.inputs.push(value);
    node.inputs.len() - 1
}

pub(super) fn arithmetic(op: OpType) -> Option<Arithmetic> {
    match op {
        OpType::Add => Some(Arithmetic::Add),
        OpType::Sub => Some(Arithmetic::Sub),
        OpType::Mul => Some(Arithmetic::Mul),
        OpType::Div => Some(Arithmetic::Div),
        OpType::PRelu => Some(Arithmetic::Prelu),
        _ => None,
    }
}

pub(super) fn fuse(graph: &mut Rewriter<'_>) {
    graph.rewrite(|graph, node| {
        let sides: &[usize] =
            if matches!(node.op, OpType::Add | OpType::Mul) { &[0, 1] } else { &[0] };
        let hosts = sides.iter().filter_map(|&side| {
            let value = node.input(side).filter(|&value| graph.uses(value) == 1)?;
            Some((
                graph.place_of(value)?,
                side,
                graph.producer(value).filter(|host| takes(graph, host, node))?,
            ))
        });
        // The earlier of two layers would have to wait, with its input in memory.
        let (_, side, host) = hosts.max_by_key(|(place, ..)| *place)?;
        let mut fused = host.clone();
        if is_view(host) {
            fused =
                Node { name: fused.name, ..Node::new(OpType::Elementwise, &[host.input(0)?], &[]) };
            append(graph, &mut fused, host, 0)?;
        }
        append(graph, &mut fused, node, side)?;
        (fused.stages.len() <= MAX_STAGES).then_some(fused)
    });
}

fn is_view(node: &Node) -> bool {
    matches!(node.op, OpType::Reshape | OpType::Transpose)
}

/// Whether `host` gains from having `node` as a stage.
fn takes(graph: &Rewriter<'_>, host: &Node, node: &Node) -> bool {
    match host.op {
        OpType::Normalization => {
            matches!(node.op, OpType::Mul | OpType::Add) && host.stages.len() < 2
        }
        _ if graph.compiler.purpose == Purpose::Training => false,
        OpType::Conv | OpType::ConvTranspose | OpType::Linear => true,
        OpType::QuantizedConv | OpType::QuantizedLinear => host.input(slot::OUTPUT_SCALE).is_none(),
        OpType::Reshape | OpType::Transpose => is_view(node),
        OpType::Elementwise => is_view(node) && host.stages.iter().all(Stage::is_view),
        _ => false,
    }
}

/// Makes `node`, whose input `side` is the result so far, the next stage of `fused`.
fn append(graph: &Rewriter<'_>, fused: &mut Node, node: &Node, side: usize) -> Option<()> {
    let setup = graph.setup(node);
    let stage = match node.op {
        // One with operands is a chain of views, and those came one by one.
        OpType::Elementwise if node.inputs.len() == 1 => {
            fused.stages.extend_from_slice(&node.stages);
            return Some(());
        }
        OpType::Transpose => Stage::Transpose(setup.required("perm").ok()?),
        OpType::Reshape => Stage::Reshape {
            allows_zero: setup.or("allowzero", false).ok()?,
            shape: push_input(fused, node.input(1)),
        },
        op => match arithmetic(op) {
            Some(function) => {
                Stage::Arithmetic { function, operand: push_input(fused, node.input(1 - side)) }
            }
            None => Stage::Activation(graph.activation(node)?),
        },
    };
    fused.stages.push(stage);
    Some(())
}
