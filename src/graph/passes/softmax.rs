//! Finds softmax and its logarithm in their formulas.

use super::rewriter::Rewriter;
use crate::graph::ir::{Node, ValueId};
use crate::graph::operators::OpType;

pub(super) fn find_formulas(graph: &mut Rewriter<'_>) {
    graph.rewrite(|graph, node| {
        let [a, b] = [node.input(0)?, node.input(1)?];
        let (op, shifted, sum) = match node.op {
            OpType::Div => (OpType::Softmax, graph.made_by(OpType::Exp, a)?.input(0)?, b),
            OpType::Sub => (OpType::LogSoftmax, a, graph.made_by(OpType::Log, b)?.input(0)?),
            _ => return None,
        };
        let (x, axis) = unshifted(graph, shifted)?;
        let (powers, summed_axes) = graph.reduced(OpType::ReduceSum, sum)?;
        let is_formula =
            graph.made_by(OpType::Exp, powers)?.input(0)? == shifted && summed_axes == [axis];
        // Before opset 13, the operators would take all later axes too.
        let has_one_axis = axis == -1 || graph.setup(node).opset >= 13;
        (is_formula && has_one_axis).then(|| Node::new(op, &[x], &[]).with("axis", axis))
    });
}

/// `x` and an axis, if `value` is `x` less its maximum along that.
fn unshifted(graph: &Rewriter<'_>, value: ValueId) -> Option<(ValueId, i64)> {
    let sub = graph.made_by(OpType::Sub, value)?;
    let (x, axes) = graph.reduced(OpType::ReduceMax, sub.input(1)?)?;
    (sub.input(0) == Some(x) && axes.len() == 1).then(|| (x, axes[0]))
}
