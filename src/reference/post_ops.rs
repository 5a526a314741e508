//! Activations and post-ops.

use std::f64::consts::{FRAC_2_SQRT_PI, SQRT_2};

use super::elementwise::{binary_with_slopes, unary};
use super::tensor::{broadcast_position, check_len};
use crate::error::{Result, ensure, error};
use crate::memory::MemoryDesc;
use crate::primitive::{Activation, ByBits, PostOps, Step};

/// The error function, by a series whose terms are all positive.
pub(super) fn erf(x: f64) -> f64 {
    if x.abs() > 6.0 {
        return x.signum();
    }
    let terms = (1..200).scan(x, |term, n| {
        Some(std::mem::replace(term, *term * 2.0 * x * x / f64::from(2 * n + 1)))
    });
    FRAC_2_SQRT_PI
        * (-x * x).exp()
        * terms.take_while(|term| term.abs() > 1e-18 * x.abs()).sum::<f64>()
}

/// `function` at `x`.
pub fn activation(function: Activation, x: f64) -> f64 {
    let sigmoid = 1.0 / (1.0 + (-x).exp());
    let clip = |x: f64, low: f64, high: f64| {
        if x < low {
            low
        } else if x > high {
            high
        } else {
            x
        }
    };
    let softplus = |x: f64| if x > 40.0 { x } else { x.exp().ln_1p() };
    match function {
        Activation::Relu => clip(x, 0.0, f64::INFINITY),
        Activation::LeakyRelu(slope) => x * if x < 0.0 { slope.into() } else { 1.0 },
        Activation::Clip(low, high) => clip(x, low.into(), high.into()),
        Activation::GeluErf => 0.5 * x * (1.0 + erf(x / SQRT_2)),
        Activation::GeluTanh => {
            0.5 * x * (1.0 + (FRAC_2_SQRT_PI / SQRT_2 * (x + 0.044715 * x.powi(3))).tanh())
        }
        Activation::Silu => x * sigmoid,
        Activation::HardSwish => x * clip(x / 6.0 + 0.5, 0.0, 1.0),
        Activation::Sigmoid => sigmoid,
        Activation::Tanh => x.tanh(),
        Activation::Elu(_) if x > 0.0 => x,
        Activation::Elu(alpha) => f64::from(alpha) * x.exp_m1(),
        Activation::Softplus(beta) => softplus(x * f64::from(beta)) / f64::from(beta),
        Activation::Mish => x * softplus(x).tanh(),
        Activation::HardSigmoid => clip(x / 6.0 + 0.5, 0.0, 1.0),
    }
}

/// Applies `steps` to `values`, a result of `dims`. `before` is what the destination held, which
/// only a sum needs, and `operands` are those of the binary steps.
pub fn post_ops(
    steps: &PostOps,
    values: &mut [f64],
    dims: &[usize],
    before: &[f32],
    operands: &[&[f32]],
) -> Result<()> {
    check_len("values", values, dims)?;
    // A trial on no values finds every mistake before anything is written.
    apply(steps, &mut [], dims, before, operands)?;
    apply(steps, values, dims, before, operands)
}

fn apply(
    steps: &PostOps,
    values: &mut [f64],
    dims: &[usize],
    before: &[f32],
    operands: &[&[f32]],
) -> Result<()> {
    let mut operands = operands.iter();
    let mut next_operand = |desc: &MemoryDesc| {
        let operand = operands.next().ok_or_else(|| {
            error!(InvalidArgument, "operands", "one for each binary post-op", "fewer")
        })?;
        check_len("operand", operand, desc.dims())?;
        ensure!(
            desc.broadcasts_to(dims),
            ShapeMismatch,
            "operand",
            "dims that broadcast to {dims:?}",
            "{desc}"
        );
        let own = desc.dims().to_vec();
        Ok(move |at: usize| f64::from(operand[broadcast_position(at, dims, &own)]))
    };
    for step in &steps.0 {
        match step {
            Step::Unary(ByBits(function)) => {
                values.iter_mut().for_each(|x| *x = unary(*function, *x))
            }
            Step::HardSwish([ByBits(alpha), ByBits(beta)]) => values
                .iter_mut()
                .for_each(|x| *x *= (f64::from(*alpha) * *x + f64::from(*beta)).clamp(0.0, 1.0)),
            Step::Sum(ByBits(scale)) => {
                check_len("before", before, dims)?;
                values
                    .iter_mut()
                    .zip(before)
                    .for_each(|(x, &old)| *x += f64::from(*scale) * f64::from(old));
            }
            Step::Binary(op, desc) => {
                let operand = next_operand(desc)?;
                values
                    .iter_mut()
                    .enumerate()
                    .for_each(|(at, x)| *x = binary_with_slopes(*op, *x, operand(at))[0]);
            }
            Step::Compare([less, equal, greater], desc) => {
                let operand = next_operand(desc)?;
                for (at, x) in values.iter_mut().enumerate() {
                    let y = operand(at);
                    *x = f64::from(if *x < y {
                        *less
                    } else if *x == y {
                        *equal
                    } else {
                        *greater
                    });
                }
            }
            Step::Select(descs) => {
                let condition = next_operand(&descs[0])?;
                let other = next_operand(&descs[1])?;
                values
                    .iter_mut()
                    .enumerate()
                    .filter(|(at, _)| condition(*at) == 0.0)
                    .for_each(|(at, x)| *x = other(at));
            }
        }
    }
    Ok(())
}
