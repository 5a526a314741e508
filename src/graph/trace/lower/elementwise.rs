//! Functions of each element, and of each pair of elements.

use super::{Builder, Call, Value};
use crate::autograd::ops::compare::{self, Logic, Relation};
use crate::autograd::ops::elementwise::{Activate, Affine, Clamp, Unary};
use crate::autograd::ops::{arithmetic, copies, dropout, masking};
use crate::autograd::ops::{gates::Gated, loss_terms::LossTerms, modulo::Modulo};
use crate::graph::operators::OpType::{self, *};
use crate::memory::DType;
use crate::primitive::{Activation, UnaryOp};

fn binary(op: OpType, graph: &Builder, call: Call<'_>) -> Value {
    graph.op(op, [call.wide(0), call.wide(1)])
}

pub(super) fn add(_: &arithmetic::Add, graph: &Builder, call: Call<'_>) -> Value {
    binary(Add, graph, call)
}

pub(super) fn sub(_: &arithmetic::Sub, graph: &Builder, call: Call<'_>) -> Value {
    binary(Sub, graph, call)
}

pub(super) fn mul(_: &arithmetic::Mul, graph: &Builder, call: Call<'_>) -> Value {
    binary(Mul, graph, call)
}

pub(super) fn div(_: &arithmetic::Div, graph: &Builder, call: Call<'_>) -> Value {
    binary(Div, graph, call)
}

pub(super) fn div_by_number(
    op: &arithmetic::DivByNumber,
    graph: &Builder,
    call: Call<'_>,
) -> Value {
    graph.op(Div, [call.wide(0), graph.float(op.divisor)])
}

pub(super) fn extremum(op: &arithmetic::Extremum, graph: &Builder, call: Call<'_>) -> Value {
    binary(if matches!(op, arithmetic::Extremum::Maximum) { Max } else { Min }, graph, call)
}

pub(super) fn modulo(op: &Modulo, graph: &Builder, call: Call<'_>) -> Value {
    let [dividend, divisor] = [call.wide(0), call.wide(1)];
    let is_float = dividend.dtype.is_float();
    let mut remainder = graph.node(Mod, [dividend, divisor]).with("fmod", is_float).output();
    if is_float {
        // ONNX gives a float the dividend's sign, and we the divisor's.
        let signs = graph.op(Mul, [graph.op(Sign, [remainder]), divisor]);
        let borrows = graph.op(Less, [signs, graph.float(0.0)]);
        remainder = graph.op(Where, [borrows, graph.op(Add, [remainder, divisor]), remainder]);
    }
    if matches!(op, Modulo::Remainder) {
        return remainder;
    }
    let quotient = graph.op(Div, [graph.op(Sub, [dividend, remainder]), divisor]);
    if is_float { graph.op(Round, [quotient]) } else { quotient }
}

pub(super) fn relation(op: &Relation, graph: &Builder, call: Call<'_>) -> Value {
    let compare = |op| binary(op, graph, call);
    match op {
        Relation::Equal => compare(Equal),
        Relation::NotEqual => graph.op(Not, [compare(Equal)]),
        Relation::Less => compare(Less),
        Relation::LessOrEqual => compare(LessOrEqual),
        Relation::Greater => compare(Greater),
        Relation::GreaterOrEqual => compare(GreaterOrEqual),
    }
}

pub(super) fn logic(op: &Logic, graph: &Builder, call: Call<'_>) -> Value {
    graph.op(if matches!(op, Logic::And) { And } else { Or }, [call.input(0), call.input(1)])
}

pub(super) fn logical_not(_: &compare::LogicalNot, graph: &Builder, call: Call<'_>) -> Value {
    graph.op(Not, [graph.cast(call.input(0), DType::Bool)])
}

pub(super) fn choose(_: &masking::Where, graph: &Builder, call: Call<'_>) -> Value {
    graph.op(Where, [call.input(2), call.wide(0), call.wide(1)])
}

pub(super) fn affine(&Affine { scale, shift }: &Affine, graph: &Builder, call: Call<'_>) -> Value {
    // A mere product has a shift of -0. Any other, even 0, may be a size.
    let is_product = shift == 0.0 && shift.is_sign_negative();
    let mut value = call.wide(0);
    if is_product || scale != 1.0 {
        value = graph.op(Mul, [value, graph.float(scale)]);
    }
    if is_product { value } else { graph.op(Add, [value, graph.float(shift)]) }
}

fn clip(graph: &Builder, x: Value, min: f32, max: f32) -> Value {
    graph.op(Clip, [x, graph.float(min), graph.float(max)])
}

pub(super) fn activate(op: &Activate, graph: &Builder, call: Call<'_>) -> Value {
    let x = call.wide(0);
    match op.function {
        Activation::Relu => graph.op(Relu, [x]),
        Activation::LeakyRelu(slope) => graph.node(LeakyRelu, [x]).with("alpha", slope).output(),
        Activation::Clip(min, max) => clip(graph, x, min, max),
        Activation::GeluErf => graph.op(Gelu, [x]),
        Activation::GeluTanh => graph.node(Gelu, [x]).with("approximate", "tanh").output(),
        Activation::Silu => graph.op(Mul, [x, graph.op(Sigmoid, [x])]),
        Activation::HardSwish => graph.op(HardSwish, [x]),
        Activation::Sigmoid => graph.op(Sigmoid, [x]),
        Activation::Tanh => graph.op(Tanh, [x]),
        Activation::Elu(factor) => graph.node(Elu, [x]).with("alpha", factor).output(),
        Activation::Softplus(1.0) => graph.op(Softplus, [x]),
        Activation::Softplus(beta) => {
            let beta = graph.float(beta);
            graph.op(Div, [graph.op(Softplus, [graph.op(Mul, [x, beta])]), beta])
        }
        Activation::Mish => graph.op(Mish, [x]),
        Activation::HardSigmoid => graph.node(HardSigmoid, [x]).with("alpha", 1.0 / 6.0).output(),
    }
}

pub(super) fn unary(op: &Unary, graph: &Builder, call: Call<'_>) -> Value {
    let x = call.wide(0);
    let of_x = |op| graph.op(op, [x]);
    match op.function {
        UnaryOp::Abs => of_x(Abs),
        UnaryOp::Exp => of_x(Exp),
        UnaryOp::Log => of_x(Log),
        UnaryOp::Sqrt => of_x(Sqrt),
        UnaryOp::Pow(exponent) => graph.op(Pow, [x, graph.float(exponent)]),
        UnaryOp::Rsqrt => graph.op(Reciprocal, [of_x(Sqrt)]),
        // ONNX lacks these two, so near zero they are accurate only absolutely.
        UnaryOp::Log1p => graph.op(Log, [graph.op(Add, [x, graph.float(1.0)])]),
        UnaryOp::Expm1 => graph.op(Sub, [of_x(Exp), graph.float(1.0)]),
        UnaryOp::Erf => of_x(Erf),
        UnaryOp::Sin => of_x(Sin),
        UnaryOp::Cos => of_x(Cos),
        UnaryOp::Round => of_x(Round),
        UnaryOp::Floor => of_x(Floor),
        UnaryOp::Ceil => of_x(Ceil),
        UnaryOp::Trunc => {
            graph.op(Where, [graph.op(Less, [x, graph.float(0.0)]), of_x(Ceil), of_x(Floor)])
        }
        UnaryOp::Activation(_) | UnaryOp::Affine(..) => {
            unreachable!("they are operations of their own")
        }
    }
}

pub(super) fn clamp(op: &Clamp, graph: &Builder, call: Call<'_>) -> Value {
    clip(graph, call.wide(0), op.min, op.max)
}

pub(super) fn gated(op: &Gated, graph: &Builder, call: Call<'_>) -> Value {
    match op {
        Gated::Prelu => binary(PRelu, graph, call),
        Gated::Sigmoid => graph.op(Mul, [call.wide(0), graph.op(Sigmoid, [call.wide(1)])]),
    }
}

pub(super) fn loss_terms(op: &LossTerms, graph: &Builder, call: Call<'_>) -> Value {
    let [x, target] = [call.wide(0), call.wide(1)];
    match *op {
        LossTerms::Huber { delta } => {
            let distance = graph.op(Abs, [graph.op(Sub, [x, target])]);
            let capped = graph.op(Min, [distance, graph.float(delta)]);
            let half = graph.op(Mul, [capped, graph.float(0.5)]);
            graph.op(Mul, [capped, graph.op(Sub, [distance, half])])
        }
        LossTerms::BinaryCrossEntropy => {
            let log = |x| graph.op(Max, [graph.op(Log, [x]), graph.float(-100.0)]);
            let of_false = log(graph.op(Sub, [graph.float(1.0), x]));
            let difference = graph.op(Sub, [of_false, log(x)]);
            graph.op(Sub, [graph.op(Mul, [target, difference]), of_false])
        }
    }
}

/// One that drops anything has been refused.
pub(super) fn dropout(_: &dropout::Dropout, _: &Builder, call: Call<'_>) -> Value {
    call.input(0)
}

pub(super) fn to_dtype(op: &copies::ToDType, graph: &Builder, call: Call<'_>) -> Value {
    graph.cast(call.input(0), op.dtype)
}
