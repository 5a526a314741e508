//! Convolutions, pools, padding and resampling.

use super::layers::factors;
use super::{Builder, Call, Value, not_exported};
use crate::Result;
use crate::autograd::ops::pool::{Pooling, Windows};
use crate::autograd::ops::{conv::Convolution, remap::Remap};
use crate::graph::operators::OpType::{self, *};
use crate::graph::operators::resize::{ROUNDINGS, TRANSFORMATIONS};
use crate::graph::trace::builder::Draft;
use crate::memory::DType;
use crate::primitive::remap::resize::{Coordinates, Filter, Resizing};
use crate::primitive::remap::{Padding, Resampling, any::Rules};
use crate::primitive::{Interpolation, PadMode};

pub(super) fn convolution(op: &Convolution, graph: &Builder, call: Call<'_>) -> Value {
    let options = &op.options;
    let pads = options.padding.as_ref().map(|sides| [&sides.before[..], &sides.after].concat());
    graph
        .node(if op.transposed { ConvTranspose } else { Conv }, factors(graph, call))
        .with("kernel_shape", call.dims(1)[2..].to_vec())
        .with_optional("strides", options.stride.clone())
        .with_optional("pads", pads)
        .with_optional("dilations", options.dilation.clone())
        .with_optional("output_padding", options.output_padding.clone().filter(|_| op.transposed))
        .with_optional("group", options.groups)
        .output()
}

fn pool_node<'a>(op: OpType, windows: &Windows, graph: &'a Builder, x: Value) -> Draft<'a> {
    graph
        .node(op, [x])
        .with("kernel_shape", windows.kernel.clone())
        .with("strides", windows.stride.as_ref().unwrap_or(&windows.kernel).clone())
        .with_optional("pads", windows.padding.as_ref().map(|padding| padding.repeat(2)))
        .with("ceil_mode", windows.ceil_mode)
}

pub(super) fn pool(op: &Pooling, graph: &Builder, call: Call<'_>) -> Value {
    let x = call.wide(0);
    match op {
        Pooling::Max { windows, dilation } => pool_node(MaxPool, windows, graph, x)
            .with_optional("dilations", dilation.clone())
            .output(),
        Pooling::Average { windows, counts_padding } => pool_node(AveragePool, windows, graph, x)
            .with("count_include_pad", *counts_padding)
            .output(),
        Pooling::AdaptiveAverage { .. } => adaptive_average(x, graph, call),
    }
}

fn adaptive_average(x: Value, graph: &Builder, call: Call<'_>) -> Value {
    let [from, to] = [call.dims(0), call.result_dims(0)];
    let spatial = 2..from.len();
    if to[2..].iter().all(|&size| size == 1) {
        return graph.op(GlobalAveragePool, [x]);
    }
    if spatial.clone().all(|axis| call.is_fixed(axis) && from[axis].is_multiple_of(to[axis])) {
        let kernel = Vec::from_iter(spatial.map(|axis| from[axis] / to[axis]));
        return pool_node(AveragePool, &Windows::adjacent(&kernel), graph, x).output();
    }
    spatial.fold(x, |x, axis| {
        let rows = graph.swap_with_last(x, axis, from.len());
        let averages = graph.op(MatMul, [rows, averaging_matrix(from[axis], to[axis], graph)]);
        graph.swap_with_last(averages, axis, from.len())
    })
}

/// The share `[from, to]` of each input in each average. Input `i` is in window `w` if `i / from..(i + 1) / from`
/// overlaps `w / to..(w + 1) / to`.
fn averaging_matrix(from: usize, to: usize, graph: &Builder) -> Value {
    let [zero, one, from, to] = [0, 1, from, to].map(|number| graph.integer(number as i64));
    let starts = |count, length| graph.op(Mul, [graph.op(Range, [zero, count, one]), length]);
    let inputs = graph.unsqueeze(starts(from, to), 1);
    let windows = starts(to, from);
    let overlaps = [
        graph.op(Less, [inputs, graph.op(Add, [windows, from])]),
        graph.op(Less, [windows, graph.op(Add, [inputs, to])]),
    ];
    let members = graph.cast(graph.op(And, overlaps), DType::F32);
    graph.op(Div, [members, graph.op(ReduceSum, [members, graph.sizes(&[0])])])
}

pub(super) fn remap(Remap(rules): &Remap, graph: &Builder, call: Call<'_>) -> Result<Value> {
    match rules {
        Rules::Pad(padding) => Ok(pad(padding, graph, call)),
        Rules::Resample(resampling) => Ok(resample(resampling, graph, call)),
        Rules::Resize(resizing) => resize(resizing, graph, call),
    }
}

fn pad(padding: &Padding, graph: &Builder, call: Call<'_>) -> Value {
    let x = call.wide(0);
    let rank = call.dims(0).len();
    // We have a pair for each axis from the last, and ONNX all that go before and then all that go after.
    let amount = |axis: usize, side: usize| padding.amounts.get(2 * (rank - 1 - axis) + side);
    let amounts = (0..2).flat_map(|side| (0..rank).map(move |axis| amount(axis, side)));
    let amounts = graph.integers(amounts.map(|amount| amount.map_or(0, |&amount| amount as i64)));
    let mode = match padding.mode.0 {
        PadMode::Constant(fill) => {
            return graph.op(Pad, [x, amounts, graph.cast(graph.float(fill), x.dtype)]);
        }
        PadMode::Reflect => "reflect",
        PadMode::Replicate => "edge",
        PadMode::Circular => "wrap",
    };
    graph.node(Pad, [x, amounts]).with("mode", mode).output()
}

fn resample(resampling: &Resampling, graph: &Builder, call: Call<'_>) -> Value {
    use Interpolation::*;
    let (mode, coordinates, rounding) = match resampling.mode {
        Nearest => ("nearest", "asymmetric", Some("floor")),
        NearestExact => ("nearest", "half_pixel", Some("round_prefer_ceil")),
        Linear => ("linear", "half_pixel", None),
        LinearAligned => ("linear", "align_corners", None),
        Cubic => ("cubic", "half_pixel", None),
        CubicAligned => ("cubic", "align_corners", None),
    };
    // ONNX Runtime does not resize i64, and is cubic only in two dimensions.
    let mut x = graph.cast(call.input(0), DType::F32);
    let mut dims = call.result_dims(0).to_vec();
    let is_raised = mode == "cubic" && dims.len() == 3;
    // With aligned corners only the sizes count, and runtimes differ on a factor that gives no whole one.
    let are_usable = |scales: &Vec<f64>| {
        coordinates != "align_corners" || scales.iter().all(|scale| scale.fract() == 0.0)
    };
    let mut scales = resampling.scales().filter(are_usable).map(|scales| {
        let spatial = scales.into_iter().cycle().take(dims.len() - 2);
        Vec::from_iter([1.0, 1.0].into_iter().chain(spatial.map(|scale| scale as f32)))
    });
    if is_raised {
        x = graph.unsqueeze(x, 3);
        dims.push(1);
        if let Some(scales) = &mut scales {
            scales.push(1.0);
        }
    }
    let sizes = scales.is_none().then(|| graph.sizes(&dims));
    let resized = graph
        .node(Resize, [Some(x), None, scales.map(|scales| graph.floats(scales)), sizes])
        .with("mode", mode)
        .with("coordinate_transformation_mode", coordinates)
        .with_optional("nearest_mode", rounding)
        .output();
    if is_raised { graph.squeeze(resized, 3) } else { resized }
}

/// What a node of an imported model did.
fn resize(
    Resizing { method, axes, has_scales }: &Resizing,
    graph: &Builder,
    call: Call<'_>,
) -> Result<Value> {
    fn name_of<T: PartialEq>(value: T, names: &[(&'static str, T)]) -> &'static str {
        names.iter().find(|entry| entry.1 == value).expect("it was read by its name").0
    }
    let keeps_aspect_ratio = !has_scales
        && axes.iter().any(|axis| axis.scale.0 != axis.output as f32 / axis.input as f32);
    if keeps_aspect_ratio
        || matches!(
            method.coordinates,
            Coordinates::TfCropAndResize | Coordinates::TfHalfPixelForNearest
        )
    {
        return Err(not_exported());
    }
    let scales = has_scales.then(|| graph.floats(axes.iter().map(|axis| axis.scale.0).collect()));
    let sizes = (!has_scales).then(|| graph.sizes(call.result_dims(0)));
    let node = graph
        .node(Resize, [Some(graph.cast(call.input(0), DType::F32)), None, scales, sizes])
        .with("coordinate_transformation_mode", name_of(method.coordinates, &TRANSFORMATIONS))
        .with("antialias", method.antialiases)
        .with("exclude_outside", method.excludes_outside);
    let node = match method.filter {
        Filter::Nearest(rounding) => {
            node.with("mode", "nearest").with("nearest_mode", name_of(rounding, &ROUNDINGS))
        }
        Filter::Linear => node.with("mode", "linear"),
        Filter::Cubic(parameter) => node.with("mode", "cubic").with("cubic_coeff_a", parameter.0),
    };
    Ok(node.output())
}
