//! Activations and post-ops.

use std::f64::consts::{FRAC_2_SQRT_PI, SQRT_2};

use super::tensor::{broadcast_position, check_len};
use crate::error::{Result, ensure, error};
use crate::primitive::{Activation, ByBits, PostOps, Step};

/// The error function, by a series whose terms are all positive.
fn erf(x: f64) -> f64 {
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
    for step in &steps.0 {
        match step {
            Step::Activation(ByBits(function)) => {
                values.iter_mut().for_each(|x| *x = activation(*function, *x))
            }
            Step::Sum(ByBits(scale)) => {
                check_len("before", before, dims)?;
                values
                    .iter_mut()
                    .zip(before)
                    .for_each(|(x, &old)| *x += f64::from(*scale) * f64::from(old));
            }
            Step::Add(desc) | Step::Mul(desc) => {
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
                for (at, x) in values.iter_mut().enumerate() {
                    let value = f64::from(operand[broadcast_position(at, dims, desc.dims())]);
                    *x = if matches!(step, Step::Add(_)) { *x + value } else { *x * value };
                }
            }
        }
    }
    Ok(())
}
