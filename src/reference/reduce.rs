//! Reductions and softmax.

use super::tensor::{Passes, broadcast_position};
use crate::primitive::ReduceOp;

/// For each result of a reduction along `axes`, the positions of the elements that it is made of.
fn members(dims: &[usize], axes: &[usize]) -> Vec<Vec<usize>> {
    let kept: Vec<usize> =
        (0..dims.len()).map(|axis| if axes.contains(&axis) { 1 } else { dims[axis] }).collect();
    let mut members = vec![Vec::new(); kept.iter().product()];
    for at in 0..dims.iter().product() {
        members[broadcast_position(at, dims, &kept)].push(at);
    }
    members
}

/// `op` along `axes` of a source that has no NaN.
pub fn reduce(
    op: ReduceOp,
    src: &[f32],
    dims: &[usize],
    axes: &[usize],
    diff_dst: &[f32],
) -> Passes {
    let mut dst = Vec::new();
    let mut diff_src = vec![0.0; src.len()];
    for (members, &gradient) in members(dims, axes).iter().zip(diff_dst) {
        let terms = members.iter().map(|&at| f64::from(src[at]));
        let count = members.len() as f64;
        let value = match op {
            ReduceOp::Sum => terms.clone().sum(),
            ReduceOp::Mean => terms.clone().sum::<f64>() / count,
            ReduceOp::SumOfSquares => terms.clone().map(|term| term * term).sum(),
            ReduceOp::Max => terms.clone().fold(f64::NEG_INFINITY, f64::max),
            ReduceOp::Min => terms.clone().fold(f64::INFINITY, f64::min),
        };
        let ties = terms.filter(|&term| term == value).count() as f64;
        for &at in members {
            let slope = match op {
                ReduceOp::Sum => 1.0,
                ReduceOp::Mean => 1.0 / count,
                ReduceOp::SumOfSquares => 2.0 * f64::from(src[at]),
                ReduceOp::Max | ReduceOp::Min => f64::from(f64::from(src[at]) == value) / ties,
            };
            diff_src[at] = slope * f64::from(gradient);
        }
        dst.push(value);
    }
    Passes { dst, diff_src }
}

/// Softmax along `axis`, or its logarithm, of a source whose exponentials f64 can hold.
pub fn softmax(src: &[f32], dims: &[usize], axis: usize, log: bool, diff_dst: &[f32]) -> Passes {
    let mut dst = vec![0.0; src.len()];
    let mut diff_src = vec![0.0; src.len()];
    let exp = |at: usize| f64::from(src[at]).exp();
    let gradient = |at: usize| f64::from(diff_dst[at]);
    for row in members(dims, &[axis]) {
        let total: f64 = row.iter().map(|&at| exp(at)).sum();
        let probability = |at: usize| exp(at) / total;
        // The gradient with respect to the logarithm of the result.
        let diff_log = |at: usize| if log { gradient(at) } else { gradient(at) * probability(at) };
        let diff_log_sum: f64 = row.iter().map(|&at| diff_log(at)).sum();
        for at in row {
            dst[at] = if log { probability(at).ln() } else { probability(at) };
            diff_src[at] = diff_log(at) - probability(at) * diff_log_sum;
        }
    }
    Passes { dst, diff_src }
}
