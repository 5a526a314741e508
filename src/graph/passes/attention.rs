//! Finds attention in its formula: a product, factors and masks, a softmax, and another product.

use super::rewriter::{Dependence, Rewriter};
use super::stages::{MAX_STAGES, arithmetic, push_input};
use crate::graph::ir::{Node, ValueId};
use crate::graph::operators::OpType;

use crate::graph::operators::stage::Stage;

pub(super) fn fuse(graph: &mut Rewriter<'_>) {
    // Some masks are expanded to the shape of the scores, which must not keep those in memory.
    graph.rewrite(|graph, node| {
        let mut value =
            node.input(0).filter(|_| node.op == OpType::Shape && node.attributes.is_empty())?;
        if let Some(scaled) = graph.producer(value).filter(|node| {
            matches!(node.op, OpType::Mul | OpType::Div)
                && node.input(1).and_then(|factor| graph.scalar(factor)).is_some()
        }) {
            value = scaled.input(0)?;
        }
        let product = graph.made_by(OpType::MatMul, value).filter(|product| {
            product.input(1).is_some_and(|right| graph.constant(right).is_none())
        })?;
        let gives_scores = softmax_before(graph, product.input(0)?).is_none();
        gives_scores.then(|| Node {
            inputs: product.inputs.clone(),
            ..Node::new(OpType::ProductShape, &[], &[])
        })
    });
    let dependences = graph.dependences();
    graph.rewrite(|graph, node| {
        if node.op == OpType::MatMul { attention(graph, node, &dependences) } else { None }
    });
}

/// The node for `second`, if that is the last product of attention.
fn attention(graph: &Rewriter<'_>, second: &Node, dependences: &[Dependence]) -> Option<Node> {
    let (softmax, zeroes_nan) = softmax_before(graph, second.input(0)?)?;

    let setup = graph.setup(softmax);
    let axis: i64 = setup.or("axis", if setup.opset < 13 { 1 } else { -1 }).ok()?;
    let mut fused = Node::new(OpType::FusedAttention, &[], &[])
        .with("axis", axis)
        .with("joins_axes", setup.opset < 13)
        .with("zeroes_nan", zeroes_nan);
    fused.inputs = vec![None, None, second.input(1), None, None];
    let first = scores_before(graph, softmax.input(0)?, &mut fused, MAX_STAGES)?;
    for side in 0..2 {
        let factor = first.input(side)?;
        fused.inputs[side] = Some(factor);
        // PyTorch gives each side the root of the scale, which it may compute from a shape.
        if let Some(scaled) = graph.made_by(OpType::Mul, factor).filter(|_| graph.uses(factor) == 1)
            && scaled.input(1).is_some_and(|scale| dependences[scale] == Dependence::Dims)
        {
            fused.inputs[side] = scaled.input(0);
            fused.inputs[3 + side] = scaled.input(1);
        }
    }
    Some(fused)
}

/// The softmax that gives `value` and nothing else, and whether NaN is replaced by zero in between.
fn softmax_before<'a>(graph: &'a Rewriter<'_>, value: ValueId) -> Option<(&'a Node, bool)> {
    let only_use = |value: ValueId| graph.producer(value).filter(|_| graph.uses(value) == 1);
    let mut node = only_use(value)?;

    for _ in 0..2 {
        if is_idle_cast(graph, node) {
            node = only_use(node.input(0)?)?;
        }
    }
    if node.op != OpType::Where {
        return (node.op == OpType::Softmax).then_some((node, false));
    }
    let weights = node.input(2)?;
    let zero = graph.constant(node.input(1)?).filter(|zero| zero.rank() <= 1)?;
    let is_guard = graph.made_by(OpType::IsNaN, node.input(0)?)?.input(0) == Some(weights)
        && zero.item().ok()? == 0.0
        && graph.uses(weights) == 2;
    Some((graph.made_by(OpType::Softmax, weights).filter(|_| is_guard)?, true))
}

/// Models ask for a softmax in f32, and exporters keep the conversions even if all is f32.
fn is_idle_cast(graph: &Rewriter<'_>, node: &Node) -> bool {
    graph.is_cast_to_f32(node) && graph.compiler.has_only_f32
}

/// The product that `value` comes from. `fused` gets the nodes in between as stages, only if there is one.
fn scores_before<'a>(
    graph: &'a Rewriter<'_>,
    value: ValueId,
    fused: &mut Node,
    depth: usize,
) -> Option<&'a Node> {
    let node = graph.producer(value).filter(|_| graph.uses(value) == 1)?;
    let depth = depth.checked_sub(1)?;
    let sides: &[usize] = match node.op {
        OpType::MatMul => return Some(node),
        OpType::Cast if is_idle_cast(graph, node) => {
            return scores_before(graph, node.input(0)?, fused, depth);
        }
        OpType::Add | OpType::Mul => &[0, 1],
        OpType::Div => &[0],
        OpType::Where => &[1, 2],
        _ => return None,
    };
    let (side, product) = sides
        .iter()
        .find_map(|&side| Some((side, scores_before(graph, node.input(side)?, fused, depth)?)))?;
    let stage = match arithmetic(node.op) {
        Some(function) => {
            Stage::Arithmetic { function, operand: push_input(fused, node.inputs[1 - side]) }
        }
        None => Stage::Fill {
            mask: push_input(fused, node.inputs[0]),
            value: push_input(fused, node.inputs[3 - side]),
            fills_where: side == 2,
        },
    };
    fused.stages.push(stage);
    Some(product)
}
