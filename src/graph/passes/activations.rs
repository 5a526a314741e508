//! Finds GELU, SiLU and their like in their formulas. Each is `x` times a gate, in whatever order the factors come.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::rewriter::Rewriter;
use crate::graph::ir::{Node, ValueId};
use crate::graph::operators::OpType;
use crate::graph::operators::stage::Stage;
use crate::primitive::Activation;

/// No formula has more nodes in a row between its ends and its gate.
const MAX_DEPTH: usize = 5;

/// The coefficients of a cubic, from that of the power 0.
type Cubic = [f64; 4];

const X: Cubic = [0.0, 1.0, 0.0, 0.0];

pub(super) fn fuse(graph: &mut Rewriter<'_>) {
    graph.rewrite(|graph, node| {
        let mut product = Product { coefficient: 1.0, factors: Vec::new() };
        if matches!(node.op, OpType::Mul | OpType::Div) {
            product.multiply(graph, node, MAX_DEPTH);
        }
        let &[a, b] = &product.factors[..] else { return None };
        [(a, b), (b, a)].into_iter().find_map(|(x, gate)| {
            Some(Node {
                stages: gated(graph, x, gate, product.coefficient)?,
                ..Node::new(OpType::Elementwise, &[x], &[])
            })
        })
    });
}

struct Product {
    coefficient: f64,
    factors: Vec<ValueId>,
}

impl Product {
    /// Takes in the factors of a `Mul` or a `Div`.
    fn multiply(&mut self, graph: &Rewriter<'_>, node: &Node, depth: usize) {
        let is_product = |node: &&Node| {
            node.op == OpType::Mul
                || node.op == OpType::Div
                    && node.input(1).is_some_and(|divisor| graph.scalar(divisor).is_some())
        };
        for (side, &value) in node.inputs.iter().flatten().enumerate() {
            let divides = node.op == OpType::Div && side == 1;
            match (graph.scalar(value), graph.producer(value).filter(is_product)) {
                (Some(number), _) => {
                    self.coefficient *= f64::from(number).powi(if divides { -1 } else { 1 })
                }
                // A quotient of tensors is no formula of ours.
                _ if divides => self.coefficient = f64::NAN,
                (None, Some(inner)) if graph.uses(value) == 1 && depth > 0 => {
                    self.multiply(graph, inner, depth - 1)
                }
                _ => self.factors.push(value),
            }
        }
    }
}

/// Files have constants in f32, and some were written with fewer digits.
fn is_near(a: Cubic, b: Cubic) -> bool {
    a.iter().zip(b).all(|(a, b)| (a - b).abs() <= 1e-5 * b.abs())
}

/// The stages that equal `coefficient * x * gate`.
fn gated(graph: &Rewriter<'_>, x: ValueId, gate: ValueId, coefficient: f64) -> Option<Vec<Stage>> {
    let core = core_of(graph, gate)?;
    let outer = cubic(graph, gate, core.output(0)?, MAX_DEPTH)?.map(|term| term * coefficient);
    let is_halfway = is_near(outer, [0.5, 0.5, 0.0, 0.0]);
    let argument = core.input(0)?;
    if core.op == OpType::Tanh
        && is_near(outer, X)
        && graph.made_by(OpType::Softplus, argument).is_some_and(|node| node.input(0) == Some(x))
    {
        return Some(vec![Stage::Activation(Activation::Mish)]);
    }
    let inner = cubic(graph, argument, x, MAX_DEPTH)?;
    let slope = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    let function = match core.op {
        OpType::Erf if is_halfway && is_near(inner, [0.0, FRAC_1_SQRT_2, 0.0, 0.0]) => {
            Activation::GeluErf
        }
        OpType::Tanh if is_halfway && is_near(inner, [0.0, slope, 0.0, 0.044_715 * slope]) => {
            Activation::GeluTanh
        }
        OpType::Sigmoid if is_near(outer, X) && is_near(inner, X) => Activation::Silu,
        // CLIP's quick GELU is such.
        OpType::Sigmoid
            if is_near(outer, X)
                && (0.5..2.0).contains(&inner[1])
                && is_near(inner, [0.0, inner[1], 0.0, 0.0]) =>
        {
            let factor = inner[1] as f32;
            return Some(vec![
                Stage::Scale(factor),
                Stage::Activation(Activation::Silu),
                Stage::Scale(factor.recip()),
            ]);
        }
        _ => match graph.activation(core)? {
            Activation::HardSigmoid if is_near(outer, X) && is_near(inner, X) => {
                Activation::HardSwish
            }
            Activation::Clip(0.0, 6.0)
                if is_near(outer, X.map(|term| term / 6.0))
                    && is_near(inner, [3.0, 1.0, 0.0, 0.0]) =>
            {
                Activation::HardSwish
            }
            _ => return None,
        },
    };
    Some(vec![Stage::Activation(function)])
}

/// The first node before `value` that is not arithmetic with a number.
fn core_of<'a>(graph: &'a Rewriter<'_>, mut value: ValueId) -> Option<&'a Node> {
    for _ in 0..MAX_DEPTH {
        let node = graph.producer(value)?;
        if !matches!(node.op, OpType::Add | OpType::Mul | OpType::Div) {
            return Some(node);
        }
        value =
            node.inputs.iter().flatten().copied().find(|&input| graph.scalar(input).is_none())?;
    }
    None
}

/// `value` as a polynomial in `x`.
fn cubic(graph: &Rewriter<'_>, value: ValueId, x: ValueId, depth: usize) -> Option<Cubic> {
    if value == x {
        return Some(X);
    } else if let Some(number) = graph.scalar(value) {
        return Some([number.into(), 0.0, 0.0, 0.0]);
    }
    let node = graph
        .producer(value)
        .filter(|node| matches!(node.op, OpType::Add | OpType::Mul | OpType::Div | OpType::Pow))?;
    let left = cubic(graph, node.input(0)?, x, depth.checked_sub(1)?)?;
    let right = node.input(1)?;
    match (node.op, graph.number(right)) {
        (OpType::Add, _) => cubic(graph, right, x, depth - 1)
            .map(|right| std::array::from_fn(|power| left[power] + right[power])),
        (OpType::Mul, _) => times(left, cubic(graph, right, x, depth - 1)?),
        (OpType::Div, Some(divisor)) => Some(left.map(|term| term / f64::from(divisor))),
        (OpType::Pow, Some(2.0)) => times(left, left),
        (OpType::Pow, Some(3.0)) => times(left, times(left, left)?),
        _ => None,
    }
}

/// `None` if the product has a higher degree.
fn times(a: Cubic, b: Cubic) -> Option<Cubic> {
    let mut product = [0.0; 4];
    for (first, a) in a.into_iter().enumerate().filter(|(_, term)| *term != 0.0) {
        for (second, b) in b.into_iter().enumerate().filter(|(_, term)| *term != 0.0) {
            *product.get_mut(first + second)? += a * b;
        }
    }
    Some(product)
}
