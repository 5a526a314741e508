//! Finds layer and RMS normalization in their formulas, and folds batch normalization into the layer before it.

use super::rewriter::Rewriter;
use crate::autograd::recycle::with_allowance;
use crate::graph::ir::{Node, ValueId};
use crate::graph::operators::{OpType, norms};
use crate::memory::DType;
use crate::{INFER, Result, Tensor};

pub(super) fn find_formulas(graph: &mut Rewriter<'_>) {
    graph.rewrite(|graph, node| {
        let [a, b] = [node.input(0)?, node.input(1)?];
        match node.op {
            OpType::Div => normalization(graph, a, graph.made_by(OpType::Sqrt, b)?.input(0)?),
            OpType::Mul => [(a, b), (b, a)].into_iter().find_map(|(x, factor)| {
                normalization(graph, x, under_inverse_root(graph, factor)?)
            }),
            _ => None,
        }
    });
}

/// `v`, if `value` is `1 / sqrt(v)`.
fn under_inverse_root(graph: &Rewriter<'_>, value: ValueId) -> Option<ValueId> {
    let node = graph.producer(value)?;
    let root = match node.op {
        OpType::Pow if graph.number(node.input(1)?) == Some(-0.5) => return node.input(0),
        OpType::Div if graph.number(node.input(0)?) == Some(1.0) => node.input(1)?,
        OpType::Reciprocal => node.input(0)?,
        _ => return None,
    };
    graph.made_by(OpType::Sqrt, root)?.input(0)
}

/// The node for `x / sqrt(sum)`, if `sum` is a mean of the squares of `x`, plus a number.
fn normalization(graph: &Rewriter<'_>, x: ValueId, sum: ValueId) -> Option<Node> {
    let add = graph.made_by(OpType::Add, sum)?;
    let [a, b] = [add.input(0)?, add.input(1)?];
    let (mean_square, epsilon) = [(a, b), (b, a)]
        .into_iter()
        .find_map(|(mean, epsilon)| Some((mean, graph.scalar(epsilon)?)))?;
    let (squares, axes) = graph.reduced(OpType::ReduceMean, mean_square)?;
    let square = graph.producer(squares)?;
    let base = square.input(0)?;
    let is_square = match square.op {
        OpType::Pow => graph.number(square.input(1)?) == Some(2.0),
        OpType::Mul => square.input(1) == Some(base),
        _ => false,
    };
    // Some exporters widen what they square.
    let widened = graph.producer(base).filter(|node| graph.is_cast_to_f32(node));
    if !is_square || base != x && widened?.input(0) != Some(x) || epsilon.is_sign_negative() {
        return None;
    }
    let uncentred = graph.made_by(OpType::Sub, x).and_then(|sub| {
        sub.input(0).filter(|&input| {
            sub.input(1).and_then(|mean| graph.reduced(OpType::ReduceMean, mean))
                == Some((input, axes.clone()))
        })
    });
    Some(
        Node::new(OpType::Normalization, &[uncentred.unwrap_or(x)], &[])
            .with("axes", axes)
            .with("centres", uncentred.is_some())
            .with("epsilon", epsilon),
    )
}

pub(super) fn fold_into_layers(graph: &mut Rewriter<'_>) {
    for place in 0..graph.len() {
        if let Some((mut layer, [weights, bias])) =
            graph.node(place).and_then(|norm| folded(graph, norm))
        {
            let like = layer.inputs[1].expect("a layer has weights");
            let shift = graph.node(place).and_then(|norm| norm.input(2)).unwrap_or(like);
            layer.inputs = vec![
                layer.inputs[0],
                Some(graph.add_constant(weights, like)),
                Some(graph.add_constant(bias, shift)),
            ];
            graph.replace(place, layer);
        }
    }
}

/// The layer that can take the place of a batch normalization, and its new weights and bias.
fn folded(graph: &Rewriter<'_>, norm: &Node) -> Option<(Node, [Tensor; 2])> {
    let input = norm
        .input(0)
        .filter(|&input| norm.op == OpType::BatchNormalization && graph.uses(input) == 1)?;
    let layer = graph.producer(input)?;
    let [setup, of_layer] = [graph.setup(norm), graph.setup(layer)];
    let groups = match layer.op {
        OpType::Conv => None,
        OpType::Linear if of_layer.required::<usize>("rank").ok()? == 2 => None,
        OpType::ConvTranspose => Some(of_layer.or("group", 1).ok()?),
        _ => return None,
    };
    // Rounding scaled weights to a narrow type would undo what cancels between them.
    let constant = |node: &Node, index: usize| {
        graph.constant(node.input(index)?).filter(|tensor| tensor.dtype() == DType::F32)
    };
    let weights = constant(layer, 1).filter(|weights| weights.rank() >= 2)?;
    let bias = if layer.input(2).is_some() { Some(constant(layer, 2)?) } else { None };
    let [scale, shift, mean, variance] =
        [constant(norm, 1)?, constant(norm, 2)?, constant(norm, 3)?, constant(norm, 4)?];
    let channels =
        groups.map_or(weights.dims()[0], |groups: usize| weights.dims()[1].saturating_mul(groups));
    if norms::is_training(&setup).ok()?
        || norm.outputs.iter().skip(1).any(Option::is_some)
        || [scale, shift, mean, variance]
            .into_iter()
            .chain(bias)
            .any(|tensor| tensor.dims() != [channels])
    {
        return None;
    }
    let fold = || -> Result<[Tensor; 2]> {
        let factors = scale.div(&variance.affine(1.0, norms::epsilon(&setup)?)?.sqrt()?)?;
        let scaled = match groups {
            None => weights.reshape([channels, INFER])?.mul(&factors.unsqueeze(1)?)?,
            // A deconvolution's are `[groups × in, out, …]`.
            Some(groups) => weights
                .reshape([groups, weights.dims()[0] / groups.max(1), weights.dims()[1], INFER])?
                .mul(&factors.reshape([groups, 1, INFER, 1])?)?,
        };
        let centred = bias.map_or_else(|| mean.neg(), |bias| bias - mean);
        Ok([
            scaled.reshape(weights.dims())?.in_layout(&weights.desc().densified()?)?,
            (centred * factors + shift)?,
        ])
    };
    Some((
        Node { outputs: norm.outputs[..1].into(), ..layer.clone() },
        with_allowance(&graph.compiler.allowance, fold).ok()?,
    ))
}
