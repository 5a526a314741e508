//! Every element-wise function at the edges of f32, against f64, on every instruction set.
//!
//! Where the definition is 0 times infinity, or has a corner, the right value is PyTorch's.

use std::f64::consts::{FRAC_2_SQRT_PI, SQRT_2};

use anydnn::primitive::{
    Activation, Binary, BinaryOp, Conv, Eltwise, Matmul, PostOps, Softmax, UnaryOp,
};
use anydnn::{Isa, reference};

use super::run;
use crate::common::{Guarded, desc, isas};
use crate::strategies::{ACTIVATIONS, BINARY_OPS, FUNCTIONS};

const SMALLEST: f32 = f32::from_bits(1);

/// The ends of the subnormal, normal and finite numbers, and a few between them.
const EXTREMES: [f32; 12] = [
    0.0,
    SMALLEST,
    1e-40,
    f32::MIN_POSITIVE.next_down(),
    f32::MIN_POSITIVE,
    1e-20,
    1.0,
    3.0,
    1e20,
    f32::MAX,
    f32::INFINITY,
    f32::NAN,
];

/// Where a function has a corner or changes its formula, or it or a term of it leaves the normal or the
/// finite numbers.
const THRESHOLDS: [f32; 38] = [
    // Clips, hard-swish, tanh and the logarithm.
    0.5,
    0.6,
    0.75,
    1.0,
    std::f32::consts::SQRT_2,
    2.0,
    3.0,
    6.0,
    9.0,
    44.4,
    // Both GELUs.
    10.0,
    10.09,
    10.2,
    13.1,
    13.2,
    14.5,
    // The exponential, the sigmoid and SiLU.
    87.0,
    87.336_54,
    87.68,
    88.0,
    88.722_84,
    90.0,
    91.8,
    100.0,
    103.972_08,
    200.0,
    // Rounding, and the reduction of angles.
    0.499_999_97,
    2.5,
    8_388_607.5,
    8_388_609.0,
    std::f32::consts::FRAC_PI_2,
    std::f32::consts::PI,
    355.0,
    1e5,
    // Squares and cubes.
    1.084_202_2e-19,
    1e-13,
    6.981_463_6e12,
    1.844_674_4e19,
];

const EXPONENTS: [f32; 20] = [
    0.0,
    SMALLEST,
    1e-10,
    0.3,
    0.5,
    1.0,
    1.5,
    2.0,
    2.5,
    3.0,
    7.3,
    16.0,
    17.0,
    18.0,
    100.5,
    16_777_215.0,
    16_777_218.0,
    f32::MAX,
    f32::INFINITY,
    f32::NAN,
];

fn both_signs(values: impl IntoIterator<Item = f32>) -> Vec<f32> {
    values.into_iter().flat_map(|x| [x, -x]).collect()
}

fn inputs() -> Vec<f32> {
    let around = THRESHOLDS.into_iter().flat_map(|x| [x.next_down(), x, x.next_up()]);
    both_signs(EXTREMES.into_iter().chain(around))
}

fn activations() -> impl Iterator<Item = Activation> {
    let more = [Activation::LeakyRelu(0.0), Activation::Clip(f32::NEG_INFINITY, 6.0)];
    ACTIVATIONS.into_iter().chain(more)
}

fn unary_ops() -> impl Iterator<Item = UnaryOp> {
    let others = [
        UnaryOp::Affine(-1.0, -0.0),
        UnaryOp::Affine(0.0, 1.0),
        UnaryOp::Affine(1.0, f32::INFINITY),
    ];
    let powers = both_signs(EXPONENTS).into_iter().map(UnaryOp::Pow);
    activations().map(UnaryOp::Activation).chain(FUNCTIONS).chain(others).chain(powers)
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn normal_density(x: f64) -> f64 {
    (-0.5 * x * x).exp() * FRAC_2_SQRT_PI / (2.0 * SQRT_2)
}

/// The reference's `1 + erf` cancels in the lower tail, where Laplace's continued fraction takes over.
fn normal_cdf(x: f64) -> f64 {
    match x {
        0.0 => 0.5,
        f64::INFINITY => 1.0,
        ..-3.0 => normal_density(x) / (1..200).rev().fold(-x, |rest, n| f64::from(n) / rest - x),
        _ => reference::activation(Activation::GeluErf, x) / x,
    }
}

/// The value at `x`, and the slope there.
fn unary(op: UnaryOp, x: f64) -> [f64; 2] {
    match op {
        UnaryOp::Activation(function) => activation(function, x),
        UnaryOp::Affine(scale, shift) => [x * f64::from(scale) + f64::from(shift), scale.into()],
        UnaryOp::Abs => [x.abs(), f64::from(x > 0.0) - f64::from(x < 0.0)],
        UnaryOp::Exp => [x.exp(); 2],
        UnaryOp::Log => [x.ln(), 1.0 / x],
        UnaryOp::Sqrt => [x.sqrt(), 0.5 / x.sqrt()],
        UnaryOp::Pow(0.0) => [1.0, 0.0],
        UnaryOp::Pow(exponent) => {
            let exponent = f64::from(exponent);
            // As in PyTorch, the power is an f32 before the exponent multiplies it.
            [x.powf(exponent), exponent * f64::from(x.powf(exponent - 1.0) as f32)]
        }
        UnaryOp::Rsqrt => [x.sqrt().recip(), -0.5 * x.sqrt().recip().powi(3)],
        UnaryOp::Log1p => [x.ln_1p(), 1.0 / (1.0 + x)],
        UnaryOp::Expm1 => [x.exp_m1(), x.exp()],
        UnaryOp::Erf => [reference::elementwise::unary(op, x), FRAC_2_SQRT_PI * (-x * x).exp()],
        UnaryOp::Sin => [x.sin(), x.cos()],
        UnaryOp::Cos => [x.cos(), -x.sin()],
        _ => [reference::elementwise::unary(op, x), 0.0],
    }
}

fn activation(function: Activation, x: f64) -> [f64; 2] {
    let value = reference::activation(function, x);
    let gated = |gate: f64, gate_slope: f64| [x * gate, gate + x * gate_slope];
    let sigmoid_slope = |x: f64| sigmoid(x) * sigmoid(-x);
    match function {
        Activation::Relu => [value, f64::from(x > 0.0 || x.is_nan())],
        Activation::LeakyRelu(slope) => [value, if x > 0.0 { 1.0 } else { slope.into() }],
        Activation::Clip(low, high) => [value, f64::from(!(x <= low.into() || x >= high.into()))],
        Activation::GeluErf => gated(normal_cdf(x), normal_density(x)),
        Activation::GeluTanh => {
            let scale = FRAC_2_SQRT_PI * SQRT_2;
            let inner = scale * (x + 0.044715 * x.powi(3));
            gated(sigmoid(inner), sigmoid_slope(inner) * scale * (1.0 + 3.0 * 0.044715 * x * x))
        }
        Activation::Silu => gated(sigmoid(x), sigmoid_slope(x)),
        Activation::HardSwish if x.abs() >= 3.0 => [value, f64::from(x > 0.0)],
        Activation::HardSwish => [value, x / 3.0 + 0.5],
        Activation::Sigmoid => [value, sigmoid_slope(x)],
        Activation::Tanh => [value, 1.0 - value * value],
        Activation::Elu(alpha) => [value, if x > 0.0 { 1.0 } else { f64::from(alpha) * x.exp() }],
        Activation::Softplus(beta) => [value, sigmoid(x * f64::from(beta))],
        Activation::Mish => {
            let gate = reference::activation(Activation::Softplus(1.0), x).tanh();
            gated(gate, (1.0 - gate * gate) * sigmoid(x))
        }
        Activation::HardSigmoid => [value, f64::from(x.abs() < 3.0) / 6.0],
        _ => unreachable!(),
    }
}

/// The error that a result may have.
#[derive(Clone, Copy)]
struct Tolerance {
    relative: f64,
    absolute: f64,
}

impl Tolerance {
    /// A few units in the last place, of normal and of subnormal numbers.
    const TIGHT: Tolerance = Tolerance { relative: 3e-7, absolute: 2.0 * SMALLEST as f64 };

    fn of_value(op: UnaryOp, x: f32) -> Tolerance {
        let is_subnormal = unary(op, x.into())[0].abs() < f32::MIN_POSITIVE.into();
        let flushed = if is_subnormal { f32::MIN_POSITIVE.into() } else { 0.0 };
        match op {
            UnaryOp::Activation(Activation::Sigmoid | Activation::Softplus(_)) => {
                Tolerance { absolute: flushed, ..Tolerance::TIGHT }
            }
            // In the lower tail, the exponential magnifies the rounding of its argument.
            UnaryOp::Activation(Activation::GeluErf | Activation::GeluTanh | Activation::Silu) => {
                Tolerance { relative: if x < -2.0 { 1.5e-5 } else { 1e-6 }, absolute: flushed }
            }
            // Its gate is flushed to zero before `x` multiplies it.
            UnaryOp::Activation(Activation::Mish) => Tolerance { relative: 5e-7, absolute: 2e-36 },
            // The gate cancels near its foot.
            UnaryOp::Activation(Activation::HardSwish | Activation::HardSigmoid)
                if (-3.0..-2.0).contains(&x) =>
            {
                Tolerance { absolute: 2e-7, ..Tolerance::TIGHT }
            }
            UnaryOp::Pow(exponent) => {
                let relative = (3e-7 + 1e-7 * f64::from(exponent.abs())).min(2e-5);
                Tolerance { relative, ..Tolerance::TIGHT }
            }
            _ => Tolerance::TIGHT,
        }
    }

    fn of_slope(op: UnaryOp, x: f32) -> Tolerance {
        match op {
            // These have a term `1 - gate`, as in PyTorch, which leaves only an absolute accuracy.
            UnaryOp::Activation(_) => Tolerance { relative: 1e-6, absolute: 1e-6 },
            // The exponential magnifies the rounding of the square.
            UnaryOp::Erf => Tolerance { relative: 6e-6, absolute: f32::MIN_POSITIVE.into() },
            UnaryOp::Pow(exponent) => Tolerance {
                absolute: Tolerance::TIGHT.absolute * f64::from(exponent.abs()).clamp(1.0, 1e8),
                ..Tolerance::of_value(op, x)
            },
            _ => Tolerance::TIGHT,
        }
    }

    fn admits(self, actual: f32, expected: f64) -> bool {
        if !expected.is_finite() || actual.is_nan() {
            return f64::from(actual) == expected || actual.is_nan() && expected.is_nan();
        }
        // Infinity is what follows the largest number, so a result that close may round either way.
        let bounded = |x: f64| x.clamp(-(2f64.powi(128)), 2f64.powi(128));
        let error = (bounded(actual.into()) - bounded(expected)).abs();
        let must_overflow = expected.abs() > 2f64.powi(129);
        error <= self.relative * bounded(expected).abs() + self.absolute
            && (actual.is_infinite() || !must_overflow)
    }
}

/// Whether a result that should be zero is, with its sign.
fn keeps_zero(actual: f32, expected: f64) -> bool {
    expected != 0.0 || actual.to_bits() == (expected as f32).to_bits()
}

fn vector(values: &[f32]) -> Guarded {
    Guarded::new(&desc(&[values.len()], "a"), values)
}

fn forward(op: UnaryOp, x: &[f32], isa: Isa) -> Vec<f32> {
    let src = vector(x);
    let plan = Eltwise::new(op, &src.desc).forward().max_isa(isa).plan().unwrap();
    let mut dst = Guarded::poisoned(&src.desc);
    run!(plan(src.view(), dst.view_mut()));
    dst.values()
}

#[test]
fn unary_values() {
    let inputs = inputs();
    for (op, isa) in unary_ops().flat_map(|op| isas().into_iter().map(move |isa| (op, isa))) {
        for (&x, actual) in inputs.iter().zip(forward(op, &inputs, isa)) {
            let [expected, _] = unary(op, x.into());
            assert!(
                Tolerance::of_value(op, x).admits(actual, expected) && keeps_zero(actual, expected),
                "{op:?} of {x:e} is {actual:e}, not {expected:e}, on {isa}"
            );
        }
    }
}

#[test]
fn unary_slopes() {
    let inputs = inputs();
    let (src, diff_dst) = (vector(&inputs), vector(&vec![-1.0; inputs.len()]));
    for (op, isa) in unary_ops().flat_map(|op| isas().into_iter().map(move |isa| (op, isa))) {
        let plan = Eltwise::new(op, &src.desc).backward().max_isa(isa).plan().unwrap();
        let mut diff_src = Guarded::poisoned(&src.desc);
        run!(plan(src.view(), diff_dst.view(), diff_src.view_mut()));
        for (&x, actual) in inputs.iter().zip(diff_src.values()) {
            let [_, slope] = unary(op, x.into());
            assert!(
                Tolerance::of_slope(op, x).admits(actual, -slope),
                "the slope of {op:?} at {x:e} is {:e}, not {slope:e}, on {isa}",
                -actual
            );
        }
    }
}

#[test]
fn post_ops_give_the_values_of_eltwise() {
    let inputs = inputs();
    let len = inputs.len();
    for (function, isa) in activations().flat_map(|f| isas().into_iter().map(move |isa| (f, isa))) {
        let post_ops = PostOps::new().activation(function);
        // Each sum is one input times 1.
        let conv = Conv::new([1, len, 1], [len, 1, 1]).groups(len);
        let conv = conv.forward().post_ops(post_ops.clone()).max_isa(isa).plan().unwrap();
        let mut of_conv = Guarded::poisoned(conv.dst_desc());
        run!(conv(
            Guarded::new(conv.src_desc(), &inputs).view(),
            Guarded::new(conv.weights_desc(), &vec![1.0; len]).view(),
            None,
            of_conv.view_mut()
        ));
        let matmul = Matmul::new([7, 1], [1, len]).post_ops(post_ops).max_isa(isa).plan().unwrap();
        let mut of_matmul = Guarded::poisoned(matmul.dst_desc());
        run!(matmul(
            Guarded::new(matmul.src_desc(), &[1.0; 7]).view(),
            Guarded::new(matmul.weights_desc(), &inputs).view(),
            None,
            of_matmul.view_mut()
        ));
        let expected = forward(function.into(), &inputs, isa);
        for (at, actual) in of_conv.values().into_iter().chain(of_matmul.values()).enumerate() {
            let (x, expected) = (inputs[at % len], expected[at % len]);
            assert!(
                actual == expected || actual.is_nan() && expected.is_nan(),
                "{function:?} of {x:e} is {actual:e}, not {expected:e}, on {isa}"
            );
        }
    }
}

/// The value, and the slopes along both sides.
fn binary(op: BinaryOp, a: f64, b: f64) -> [f64; 3] {
    match op {
        // As in PyTorch, the quotient is an f32 before it is divided again.
        BinaryOp::Div => [a / b, 1.0 / b, -f64::from((a / b) as f32) / b],
        _ => reference::elementwise::binary_with_slopes(op, a, b),
    }
}

#[test]
fn binary_values_and_slopes() {
    use BinaryOp::{Max, Min};
    let values = both_signs(EXTREMES);
    let (left, right): (Vec<f32>, Vec<f32>) =
        values.iter().flat_map(|&a| values.iter().map(move |&b| (a, b))).unzip();
    let (lhs, rhs, ones) = (vector(&left), vector(&right), vector(&vec![1.0; left.len()]));
    for (isa, op) in isas().into_iter().flat_map(|isa| BINARY_OPS.map(|op| (isa, op))) {
        let problem = Binary::new(op, &lhs.desc, &rhs.desc);
        let forward = problem.forward().max_isa(isa).plan().unwrap();
        let backward = problem.backward().max_isa(isa).plan().unwrap();
        let [mut dst, mut diff_lhs, mut diff_rhs] = [&lhs.desc; 3].map(Guarded::poisoned);
        run!(forward(lhs.view(), rhs.view(), dst.view_mut()));
        run!(backward(
            lhs.view(),
            rhs.view(),
            ones.view(),
            Some(diff_lhs.view_mut()),
            Some(diff_rhs.view_mut())
        ));
        let results = [dst, diff_lhs, diff_rhs].map(|result| result.values());
        for (at, (&a, &b)) in left.iter().zip(&right).enumerate() {
            let actual = results.each_ref().map(|result| result[at]);
            let expected = binary(op, a.into(), b.into());
            // Either zero is the larger of the two.
            let has_sign = keeps_zero(actual[0], expected[0]) || matches!(op, Max | Min);
            assert!(
                has_sign
                    && actual.iter().zip(expected).all(|(&x, y)| Tolerance::TIGHT.admits(x, y)),
                "{op:?} of {a:e} and {b:e} gives {actual:?}, not {expected:?}, on {isa}"
            );
        }
    }
}

#[test]
fn softmax_keeps_the_smallest_normal_results() {
    let logits = [0.0, -87.0, -87.33, -200.0, f32::MIN, f32::NEG_INFINITY];
    let src = vector(&logits);
    for isa in isas() {
        let plan = Softmax::new(&src.desc, 0).forward().max_isa(isa).plan().unwrap();
        let mut dst = Guarded::poisoned(&src.desc);
        run!(plan(src.view(), dst.view_mut()));
        for (logit, actual) in logits.into_iter().zip(dst.values()) {
            let expected = f64::from(logit).exp();
            assert!(Tolerance::TIGHT.admits(actual, expected), "{logit} gives {actual:e} on {isa}");
        }
    }
}
