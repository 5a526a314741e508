//! Matrix products and linear layers.

use super::tensor::{add_scaled, broadcast_position, check_len, on_all_threads, zeros};
use crate::Result;
use crate::primitive::{Linear, ProductShape};

/// The product of `a` and `b`, whose batch axes broadcast.
pub fn matmul(a: &[f32], a_dims: &[usize], b: &[f32], b_dims: &[usize]) -> Result<Vec<f64>> {
    let shape = ProductShape::of(a_dims, b_dims)?;
    check_len("a", a, a_dims)?;
    check_len("b", b, b_dims)?;
    let mut product = zeros(shape.dims())?;
    let (batch, size) = shape.dims().split_at(shape.dims().len() - 2);
    let a_batch = &a_dims[..a_dims.len() - 2];
    let b_batch = &b_dims[..b_dims.len() - 2];
    let m = size[0];
    let n = size[1];
    let k = a_dims[a_dims.len() - 1];
    on_all_threads(&mut product, n, &|rows, sums| {
        for (row, sums) in rows.zip(sums.chunks_mut(n.max(1))) {
            let a = &a[(broadcast_position(row / m, batch, a_batch) * m + row % m) * k..][..k];
            let b = &b[broadcast_position(row / m, batch, b_batch) * k * n..][..k * n];
            for (&factor, b) in a.iter().zip(b.chunks(n)) {
                add_scaled(sums, factor.into(), b);
            }
        }
    });
    Ok(product)
}

/// The rows of the source, and the sizes of its features and the destination's.
fn sizes(linear: &Linear) -> Result<[usize; 3]> {
    let dims = linear.dst_dims()?;
    let rows = dims[..dims.len() - 1].iter().fold(1usize, |rows, &size| rows.saturating_mul(size));
    Ok([rows, linear.weights[1], linear.weights[0]])
}

fn transposed(name: &'static str, matrix: &[f32], [rows, columns]: [usize; 2]) -> Result<Vec<f32>> {
    check_len(name, matrix, &[rows, columns])?;
    Ok((0..matrix.len()).map(|at| matrix[at % rows * columns + at / rows]).collect())
}

/// The destination of `linear`.
pub fn linear_forward(
    linear: &Linear,
    src: &[f32],
    weights: &[f32],
    bias: Option<&[f32]>,
) -> Result<Vec<f64>> {
    let [rows, inputs, outputs] = sizes(linear)?;
    let mut dst = matmul(
        src,
        &[rows, inputs],
        &transposed("weights", weights, [outputs, inputs])?,
        &[inputs, outputs],
    )?;
    if let Some(bias) = bias {
        check_len("bias", bias, &[outputs])?;
        dst.iter_mut().zip(bias.iter().cycle()).for_each(|(sum, &bias)| *sum += f64::from(bias));
    }
    Ok(dst)
}

/// The gradient of `linear`'s source.
pub fn linear_backward_data(
    linear: &Linear,
    diff_dst: &[f32],
    weights: &[f32],
) -> Result<Vec<f64>> {
    let [rows, inputs, outputs] = sizes(linear)?;
    matmul(diff_dst, &[rows, outputs], weights, &[outputs, inputs])
}

/// The gradient of `linear`'s weights.
pub fn linear_backward_weights(linear: &Linear, src: &[f32], diff_dst: &[f32]) -> Result<Vec<f64>> {
    let [rows, inputs, outputs] = sizes(linear)?;
    matmul(
        &transposed("diff_dst", diff_dst, [rows, outputs])?,
        &[outputs, rows],
        src,
        &[rows, inputs],
    )
}
