//! Convolution and deconvolution.

use anydnn_kernels::conv::Axis;

use super::{check_len, zeros};
use crate::error::{Result, ensure};
use crate::primitive::{Conv, ConvShape};

/// The pairs of a source and a destination coordinate that `tap` joins.
fn links(axis: Axis, tap: usize, transposed: bool) -> impl Iterator<Item = (usize, usize)> + Clone {
    let reach = tap * axis.dilation;
    let windows_before = |position: usize| {
        (axis.padding + position).saturating_sub(reach).div_ceil(axis.stride).min(axis.output)
    };
    (windows_before(0)..windows_before(axis.input)).map(move |window| {
        let under = window * axis.stride + reach - axis.padding;
        if transposed { (window, under) } else { (under, window) }
    })
}

/// Calls `visit` with the positions in the source, the weights and the destination of each product.
fn for_each_product(shape: &ConvShape, mut visit: impl FnMut(usize, usize, usize)) {
    let links = shape
        .geometry
        .axes
        .map(|axis| Vec::from_iter((0..axis.kernel).map(|tap| links(axis, tap, shape.transposed))));
    let [input, output] =
        [shape.geometry.axes.map(|axis| axis.input), shape.geometry.axes.map(|axis| axis.output)];
    let (src, dst) = if shape.transposed { (output, input) } else { (input, output) };
    let weights = shape.weights_dims(true);
    let (groups, per_dst, per_src) = (weights[0], weights[1], weights[2]);
    for image in 0..shape.geometry.batch {
        let mut weight = 0;
        for dst_channel in 0..groups * per_dst {
            for src_channel in (0..per_src).map(|within| dst_channel / per_dst * per_src + within) {
                let src_plane = image * groups * per_src + src_channel;
                let dst_plane = image * groups * per_dst + dst_channel;
                for (depths, heights) in
                    links[0].iter().flat_map(|d| links[1].iter().map(move |h| (d, h)))
                {
                    for widths in &links[2] {
                        for (d, h) in
                            depths.clone().flat_map(|d| heights.clone().map(move |h| (d, h)))
                        {
                            let src_row = ((src_plane * src[0] + d.0) * src[1] + h.0) * src[2];
                            let dst_row = ((dst_plane * dst[0] + d.1) * dst[1] + h.1) * dst[2];
                            widths
                                .clone()
                                .for_each(|w| visit(src_row + w.0, weight, dst_row + w.1));
                        }
                        weight += 1;
                    }
                }
            }
        }
    }
}

/// The destination of `conv`.
pub fn conv_forward(
    conv: &Conv,
    src: &[f32],
    weights: &[f32],
    bias: Option<&[f32]>,
) -> Result<Vec<f64>> {
    let shape = conv.shape()?;
    let dims = shape.dst_dims();
    check_len("src", src, &shape.src_dims())?;
    check_len("weights", weights, &shape.weights_dims(true))?;
    let mut dst = zeros(&dims)?;
    if let Some(bias) = bias {
        check_len("bias", bias, &dims[1..2])?;
        let planes = dst.chunks_mut(dims[2..].iter().product());
        planes.zip(bias.iter().cycle()).for_each(|(plane, &bias)| plane.fill(bias.into()));
    }
    for_each_product(&shape, |x, w, y| dst[y] += f64::from(src[x]) * f64::from(weights[w]));
    Ok(dst)
}

/// The gradient of `conv`'s source.
pub fn conv_backward_data(conv: &Conv, diff_dst: &[f32], weights: &[f32]) -> Result<Vec<f64>> {
    let shape = conv.shape()?;
    check_len("diff_dst", diff_dst, &shape.dst_dims())?;
    check_len("weights", weights, &shape.weights_dims(true))?;
    let mut diff_src = zeros(&shape.src_dims())?;
    for_each_product(&shape, |x, w, y| {
        diff_src[x] += f64::from(diff_dst[y]) * f64::from(weights[w])
    });
    Ok(diff_src)
}

/// The gradient of `conv`'s weights.
pub fn conv_backward_weights(conv: &Conv, src: &[f32], diff_dst: &[f32]) -> Result<Vec<f64>> {
    let shape = conv.shape()?;
    check_len("src", src, &shape.src_dims())?;
    check_len("diff_dst", diff_dst, &shape.dst_dims())?;
    let mut diff_weights = zeros(&shape.weights_dims(true))?;
    for_each_product(&shape, |x, w, y| {
        diff_weights[w] += f64::from(src[x]) * f64::from(diff_dst[y])
    });
    Ok(diff_weights)
}

/// The gradient of a bias that was added along `axis` of a destination of `dims`.
pub fn bias_gradient(diff_dst: &[f32], dims: &[usize], axis: usize) -> Result<Vec<f64>> {
    check_len("diff_dst", diff_dst, dims)?;
    ensure!(axis < dims.len(), InvalidArgument, "axis", "one of {dims:?}", "{axis}");
    let mut sums = zeros(&dims[axis..=axis])?;
    let inner = dims[axis + 1..].iter().fold(1usize, |count, &size| count.saturating_mul(size));
    for (index, run) in diff_dst.chunks(inner.max(1)).enumerate() {
        sums[index % dims[axis]] += run.iter().copied().map(f64::from).sum::<f64>();
    }
    Ok(sums)
}
