//! Convolution and deconvolution.

use anydnn_kernels::conv::Axis;

use super::tensor::{check_len, zeros};
use crate::error::{Result, ensure};
use crate::primitive::{Conv, ConvShape};

/// A coordinate of the source and one of the destination, along one axis.
#[derive(Clone, Copy)]
struct Link {
    src: usize,
    dst: usize,
}

/// The coordinates that `tap` joins.
fn links(axis: Axis, tap: usize, transposed: bool) -> impl Iterator<Item = Link> + Clone {
    let reach = tap * axis.dilation;
    let windows_before = |position: usize| {
        (axis.padding + position).saturating_sub(reach).div_ceil(axis.stride).min(axis.output)
    };
    (windows_before(0)..windows_before(axis.input)).map(move |window| {
        let under = window * axis.stride + reach - axis.padding;
        if transposed { Link { src: window, dst: under } } else { Link { src: under, dst: window } }
    })
}

/// Every item of `outer` with every item of `inner`.
fn pairs<A: Copy, B>(
    outer: impl Iterator<Item = A>,
    inner: impl Iterator<Item = B> + Clone,
) -> impl Iterator<Item = (A, B)> {
    outer.flat_map(move |a| inner.clone().map(move |b| (a, b)))
}

/// Calls `visit` with the positions in the source, the weights and the destination of each product.
fn for_each_product(shape: &ConvShape, mut visit: impl FnMut(usize, usize, usize)) {
    let axes = shape.geometry.axes;
    let [depth_taps, height_taps, width_taps] = axes
        .map(|axis| Vec::from_iter((0..axis.kernel).map(|tap| links(axis, tap, shape.transposed))));
    let src = axes.map(|axis| if shape.transposed { axis.output } else { axis.input });
    let dst = axes.map(|axis| if shape.transposed { axis.input } else { axis.output });
    let weights = shape.weights_dims(true);
    let groups = weights[0];
    let dst_per_group = weights[1];
    let src_per_group = weights[2];
    for image in 0..shape.geometry.batch {
        let mut weight = 0;
        for (dst_channel, src_in_group) in pairs(0..groups * dst_per_group, 0..src_per_group) {
            let group = dst_channel / dst_per_group;
            let src_plane = (image * groups + group) * src_per_group + src_in_group;
            let dst_plane = image * groups * dst_per_group + dst_channel;
            for (depths, heights) in pairs(depth_taps.iter(), height_taps.iter()) {
                for widths in &width_taps {
                    for (d, h) in pairs(depths.clone(), heights.clone()) {
                        let src_row = ((src_plane * src[0] + d.src) * src[1] + h.src) * src[2];
                        let dst_row = ((dst_plane * dst[0] + d.dst) * dst[1] + h.dst) * dst[2];
                        widths
                            .clone()
                            .for_each(|w| visit(src_row + w.src, weight, dst_row + w.dst));
                    }
                    weight += 1;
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
