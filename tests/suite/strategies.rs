//! Random types, layouts and post-ops.

use anydnn::memory::{DType, MemoryDesc};
use anydnn::primitive::{Activation, BinaryOp, PostOps, UnaryOp};
use proptest::prelude::*;
use proptest::sample::select;

pub const ACTIVATIONS: [Activation; 13] = [
    Activation::Relu,
    Activation::LeakyRelu(0.25),
    Activation::Clip(-0.5, 0.75),
    Activation::GeluErf,
    Activation::GeluTanh,
    Activation::Silu,
    Activation::HardSwish,
    Activation::Sigmoid,
    Activation::Tanh,
    Activation::Elu(0.5),
    Activation::Softplus(2.0),
    Activation::Mish,
    Activation::HardSigmoid,
];

/// The other functions that have no parameters.
pub const FUNCTIONS: [UnaryOp; 14] = {
    use UnaryOp::*;
    [Abs, Exp, Log, Sqrt, Rsqrt, Log1p, Expm1, Erf, Sin, Cos, Round, Floor, Ceil, Trunc]
};

pub const BINARY_OPS: [BinaryOp; 8] = {
    use BinaryOp::*;
    [Add, Sub, Mul, Div, Max, Min, PRelu, Gate]
};

pub fn dtype() -> impl Strategy<Value = DType> {
    select(&[DType::F32, DType::F32, DType::Bf16, DType::F16][..])
}

/// Any order of `rank` axes, with up to three inner blocks.
pub fn tag(rank: usize) -> impl Strategy<Value = String> {
    let order = Just((0..rank as u8).collect::<Vec<_>>()).prop_shuffle();
    let blocks = prop::collection::vec((0..rank as u8, select(&[1, 2, 3, 4, 8, 16][..])), 0..=3);
    (order, blocks).prop_map(|(order, blocks)| {
        let letter = |axis: u8| {
            char::from(if blocks.iter().any(|block| block.0 == axis) { b'A' } else { b'a' } + axis)
        };
        let inner = blocks.iter().map(|&(axis, size)| format!("{size}{}", char::from(b'a' + axis)));
        order.into_iter().map(letter).collect::<String>() + &inner.collect::<String>()
    })
}

/// Post-ops before they know their destination: the kind, and for a binary one its axes and layout.
#[derive(Clone, Debug)]
pub struct Recipe(Vec<(usize, usize, DType, &'static str)>);

pub fn post_ops() -> impl Strategy<Value = Recipe> {
    let step =
        (0..ACTIVATIONS.len() + 6, 0..32usize, dtype(), select(&["abx", "axb", "Abx4a"][..]));
    let chain = prop::collection::vec(step, 1..=3);
    prop_oneof![2 => Just(vec![]), 1 => Just(vec![(2, 0, DType::F32, "")]), 2 => chain]
        .prop_map(Recipe)
}

impl Recipe {
    /// The post-ops for a destination of `dims`, their operands, and whether they read it.
    pub fn build(&self, dims: &[usize]) -> (PostOps, Vec<MemoryDesc>, bool) {
        let (mut steps, mut operands, mut sums) = (PostOps::new(), Vec::new(), false);
        for &(kind, mask, dtype, tag) in &self.0 {
            let own: Vec<_> = (0..dims.len())
                .map(|axis| if mask >> axis & 1 == 1 { dims[axis] } else { 1 })
                .collect();
            steps = match kind.checked_sub(ACTIVATIONS.len()) {
                None => steps.activation(ACTIVATIONS[kind]),
                Some(0 | 1) => {
                    sums = true;
                    steps.sum(0.5)
                }
                Some(binary) => {
                    operands.push(MemoryDesc::new(own, dtype, tag).unwrap());
                    let operand = &operands[operands.len() - 1];
                    if binary % 2 == 0 {
                        steps.binary_add(operand)
                    } else {
                        steps.binary_mul(operand)
                    }
                }
            };
        }
        (steps, operands, sums)
    }
}
