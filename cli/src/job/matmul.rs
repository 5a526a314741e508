//! Jobs for `--matmul`.

use anyhow::Result;

use super::Job;
use super::forward::{Forward, Layer};
use crate::case::Case;
use crate::{layout, problem};

/// benchdnn's default: axis 1, which is that of the columns only if there is no batch axis.
const DEFAULT_BIAS_MASK: usize = 0b10;

pub(super) fn matmul(case: &Case) -> Result<Job> {
    let dims = problem::matmul_dims(&case.descriptor)?;
    let [src, weights, dst] = &dims;
    let forward = Forward {
        case,
        layer: Layer::Matmul,
        layouts: case.layouts([src, weights, dst])?,
        fixed_weights: &|| case.fixed_desc(1, weights),
        bias_dims: layout::masked(dst, case.bias_mask.unwrap_or(DEFAULT_BIAS_MASK)),
        products: dst.iter().chain(src.last()).map(|&size| size as f64).product(),
        dims: dims.clone(),
    };
    forward.job()
}
