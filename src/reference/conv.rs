//! Convolution and deconvolution. Tensors are turned channels-last, so that the innermost loop is long.

use std::ops::Range;

use anydnn_kernels::conv::Axis;

use super::tensor::{add_scaled, check_len, dot, on_all_threads, transposed, zeros};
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

/// Where the channels of one group meet, in channels-last tensors.
struct Meeting {
    /// The group's channels in a pixel of the source.
    src: Range<usize>,
    /// Their weights for one tap and one destination channel.
    weights: Range<usize>,
    /// That channel in a pixel of the destination.
    dst: usize,
}

/// The meetings that one thread takes.
enum Share {
    SrcPixels(Range<usize>),
    DstPixels(Range<usize>),
    DstChannels(Range<usize>),
}

/// Calls `visit` for each tap, each pair of pixels that it joins, and each destination channel.
fn for_each_meeting(shape: &ConvShape, share: Share, mut visit: impl FnMut(Meeting)) {
    let axes = shape.geometry.axes;
    let src_size = axes.map(|axis| if shape.transposed { axis.output } else { axis.input });
    let dst_size = axes.map(|axis| if shape.transposed { axis.input } else { axis.output });
    let weights = shape.weights_dims(true);
    let groups = weights[0];
    let dst_per_group = weights[1];
    let src_per_group = weights[2];
    let dst_channels = groups * dst_per_group;
    let taps: usize = weights[3..].iter().product();
    for tap in 0..taps {
        let [depth, height, width] = axes;
        let depths = links(depth, tap / width.kernel / height.kernel, shape.transposed);
        let heights = links(height, tap / width.kernel % height.kernel, shape.transposed);
        let widths = links(width, tap % width.kernel, shape.transposed);
        for ((image, d), (h, w)) in
            pairs(pairs(0..shape.geometry.batch, depths), pairs(heights, widths))
        {
            let src_pixel =
                ((image * src_size[0] + d.src) * src_size[1] + h.src) * src_size[2] + w.src;
            let dst_pixel =
                ((image * dst_size[0] + d.dst) * dst_size[1] + h.dst) * dst_size[2] + w.dst;
            let Range { start: mut channel, end } = match &share {
                Share::SrcPixels(own) if !own.contains(&src_pixel) => continue,
                Share::DstPixels(own) if !own.contains(&dst_pixel) => continue,
                Share::DstChannels(own) => own.clone(),
                _ => 0..dst_channels,
            };
            while channel < end {
                let src = (src_pixel * groups + channel / dst_per_group) * src_per_group;
                let weights = (channel * taps + tap) * src_per_group;
                visit(Meeting {
                    src: src..src + src_per_group,
                    weights: weights..weights + src_per_group,
                    dst: dst_pixel * dst_channels + channel,
                });
                channel += 1;
            }
        }
    }
}

/// Every item of `outer` with every item of `inner`.
fn pairs<A: Copy, B>(
    outer: impl Iterator<Item = A> + Clone,
    inner: impl Iterator<Item = B> + Clone,
) -> impl Iterator<Item = (A, B)> + Clone {
    outer.flat_map(move |a| inner.clone().map(move |b| (a, b)))
}

/// A tensor as matrices of channels by positions.
#[derive(Clone, Copy)]
struct Planes {
    channels: usize,
    positions: usize,
}

impl Planes {
    fn new(dims: &[usize], channel_axis: usize) -> Planes {
        let positions =
            dims[channel_axis + 1..].iter().fold(1usize, |all, &size| all.saturating_mul(size));
        Planes { channels: dims[channel_axis], positions }
    }

    fn channels_first(self, values: &[f64]) -> Result<Vec<f64>> {
        transposed(values, self.positions, self.channels)
    }
}

/// Checks a tensor's length, and moves its `channel_axis` to the end.
fn channels_last(
    name: &'static str,
    values: &[f32],
    dims: &[usize],
    channel_axis: usize,
) -> Result<Vec<f64>> {
    check_len(name, values, dims)?;
    let Planes { channels, positions } = Planes::new(dims, channel_axis);
    transposed(values, channels, positions)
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
    let src = channels_last("src", src, &shape.src_dims(), 1)?;
    let weights = channels_last("weights", weights, &shape.weights_dims(true), 2)?;
    let mut dst = zeros(&dims)?;
    if let Some(bias) = bias {
        check_len("bias", bias, &dims[1..2])?;
        dst.iter_mut().zip(bias.iter().cycle()).for_each(|(sum, &bias)| *sum = bias.into());
    }
    on_all_threads(&mut dst, dims[1], &|pixels, dst| {
        let first = pixels.start * dims[1];
        for_each_meeting(&shape, Share::DstPixels(pixels), |at| {
            dst[at.dst - first] += dot(&src[at.src], &weights[at.weights])
        })
    });
    Planes::new(&dims, 1).channels_first(&dst)
}

/// The gradient of `conv`'s source.
pub fn conv_backward_data(conv: &Conv, diff_dst: &[f32], weights: &[f32]) -> Result<Vec<f64>> {
    let shape = conv.shape()?;
    let diff_dst = channels_last("diff_dst", diff_dst, &shape.dst_dims(), 1)?;
    let weights = channels_last("weights", weights, &shape.weights_dims(true), 2)?;
    let mut diff_src = zeros(&shape.src_dims())?;
    let channels = shape.src_dims()[1];
    on_all_threads(&mut diff_src, channels, &|pixels, diff_src| {
        let first = pixels.start * channels;
        for_each_meeting(&shape, Share::SrcPixels(pixels), |at| {
            add_scaled(
                &mut diff_src[at.src.start - first..at.src.end - first],
                diff_dst[at.dst],
                &weights[at.weights],
            )
        })
    });
    Planes::new(&shape.src_dims(), 1).channels_first(&diff_src)
}

/// The gradient of `conv`'s weights.
pub fn conv_backward_weights(conv: &Conv, src: &[f32], diff_dst: &[f32]) -> Result<Vec<f64>> {
    let shape = conv.shape()?;
    let src = channels_last("src", src, &shape.src_dims(), 1)?;
    let diff_dst = channels_last("diff_dst", diff_dst, &shape.dst_dims(), 1)?;
    let mut diff_weights = zeros(&shape.weights_dims(true))?;
    let filter_len = diff_weights.len() / shape.dst_dims()[1];
    on_all_threads(&mut diff_weights, filter_len, &|channels, filters| {
        let first = channels.start * filter_len;
        for_each_meeting(&shape, Share::DstChannels(channels), |at| {
            add_scaled(
                &mut filters[at.weights.start - first..at.weights.end - first],
                diff_dst[at.dst],
                &src[at.src],
            )
        })
    });
    Planes::new(&shape.weights_dims(true), 2).channels_first(&diff_weights)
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
