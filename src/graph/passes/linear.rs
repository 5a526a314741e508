//! Makes linear layers of the products whose right side is constant, so that it is packed once.

use super::rewriter::Rewriter;
use crate::Tensor;
use crate::graph::ir::Node;
use crate::graph::operators::OpType;

pub(super) fn find(graph: &mut Rewriter<'_>) {
    for place in 0..graph.len() {
        let Some((mut layer, operands)) = graph.node(place).and_then(|node| as_layer(graph, node))
        else {
            continue;
        };
        for (input, operand) in layer.inputs[1..].iter_mut().zip(operands) {
            *input = input.map(|like| graph.add_constant(operand, like));
        }
        graph.replace(place, layer);
    }
}

/// The layer, still with the node's inputs, and the weights and the bias that are to replace those.
fn as_layer(graph: &Rewriter<'_>, node: &Node) -> Option<(Node, Vec<Tensor>)> {
    let matrix = graph
        .constant(node.input(1)?)
        .filter(|matrix| matrix.rank() == 2 && matrix.dtype().is_float())?;
    let layer = Node { op: OpType::Linear, attributes: Vec::new(), ..node.clone() };
    let setup = graph.setup(node);
    match node.op {
        OpType::MatMul => Some((layer, vec![matrix.transpose(0, 1).ok()?])),
        OpType::Gemm
            if !setup.or("transA", false).ok()?
                && [setup.or("alpha", 1.0).ok()?, setup.or("beta", 1.0).ok()?] == [1.0f32; 2] =>
        {
            let mut operands = vec![if setup.or("transB", false).ok()? {
                matrix.clone()
            } else {
                matrix.transpose(0, 1).ok()?
            }];
            if let Some(addend) = node.input(2) {
                let outputs = operands[0].dims()[0];
                let bias = graph
                    .constant(addend)
                    .filter(|bias| bias.dims() == [outputs] || bias.dims() == [1, outputs])?;
                operands.push(bias.reshape([outputs]).ok()?);
            }
            Some((layer.with("rank", 2usize), operands))
        }
        _ => None,
    }
}
