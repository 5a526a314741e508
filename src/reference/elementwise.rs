//! Functions of each element, and of two tensors that broadcast.

use super::post_ops::{activation, erf};
use super::tensor::broadcast_position;
use crate::primitive::{BinaryOp, UnaryOp};

/// `op` at `x`.
pub fn unary(op: UnaryOp, x: f64) -> f64 {
    match op {
        UnaryOp::Activation(function) => activation(function, x),
        UnaryOp::Affine(scale, shift) => x * f64::from(scale) + f64::from(shift),
        UnaryOp::Abs => x.abs(),
        UnaryOp::Exp => x.exp(),
        UnaryOp::Log => x.ln(),
        UnaryOp::Sqrt => x.sqrt(),
        UnaryOp::Pow(exponent) => x.powf(exponent.into()),
        UnaryOp::Rsqrt => x.sqrt().recip(),
        UnaryOp::Log1p => x.ln_1p(),
        UnaryOp::Expm1 => x.exp_m1(),
        UnaryOp::Erf if x.is_nan() || x == 0.0 => x,
        UnaryOp::Erf => erf(x),
        UnaryOp::Sin => x.sin(),
        UnaryOp::Cos => x.cos(),
        UnaryOp::Round => x.round_ties_even(),
        UnaryOp::Floor => x.floor(),
        UnaryOp::Ceil => x.ceil(),
        UnaryOp::Trunc => x.trunc(),
    }
}

/// `op` at `a` and `b`, followed by its slopes along each of them.
pub fn binary_with_slopes(op: BinaryOp, a: f64, b: f64) -> [f64; 3] {
    let above = if a == b { 0.5 } else { f64::from(a > b) };
    match op {
        BinaryOp::Add => [a + b, 1.0, 1.0],
        BinaryOp::Sub => [a - b, 1.0, -1.0],
        BinaryOp::Mul => [a * b, b, a],
        BinaryOp::Div => [a / b, 1.0 / b, -a / (b * b)],
        BinaryOp::Max | BinaryOp::Min if a.is_nan() || b.is_nan() => [f64::NAN, 1.0, 1.0],
        BinaryOp::Max => [a.max(b), above, 1.0 - above],
        BinaryOp::Min => [a.min(b), 1.0 - above, above],
        BinaryOp::PRelu if a > 0.0 => [a, 1.0, 0.0],
        BinaryOp::PRelu => [a * b, b, a],
        BinaryOp::Gate => {
            let gate = 1.0 / (1.0 + (-b).exp());
            [a * gate, gate, a * gate * (1.0 - gate)]
        }
    }
}

/// Both passes of a [`Binary`](crate::primitive::Binary).
#[derive(Clone, Debug)]
pub struct BinaryPasses {
    /// The result of the forward pass.
    pub dst: Vec<f64>,
    /// The gradient of the left side.
    pub diff_lhs: Vec<f64>,
    /// The gradient of the right side.
    pub diff_rhs: Vec<f64>,
}

/// `op` of two tensors that broadcast to `dst_dims`.
pub fn binary(
    op: BinaryOp,
    lhs: &[f32],
    lhs_dims: &[usize],
    rhs: &[f32],
    rhs_dims: &[usize],
    diff_dst: &[f32],
    dst_dims: &[usize],
) -> BinaryPasses {
    let mut dst = Vec::new();
    let mut diff_lhs = vec![0.0; lhs.len()];
    let mut diff_rhs = vec![0.0; rhs.len()];
    for (at, &gradient) in diff_dst.iter().enumerate() {
        let left = broadcast_position(at, dst_dims, lhs_dims);
        let right = broadcast_position(at, dst_dims, rhs_dims);
        let [value, left_slope, right_slope] =
            binary_with_slopes(op, lhs[left].into(), rhs[right].into());
        dst.push(value);
        diff_lhs[left] += left_slope * f64::from(gradient);
        diff_rhs[right] += right_slope * f64::from(gradient);
    }
    BinaryPasses { dst, diff_lhs, diff_rhs }
}
