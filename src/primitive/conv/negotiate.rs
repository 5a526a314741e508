//! From a request to a kernel and layouts.

use anydnn_kernels::conv::{
    self as kernels, Candidate, DATA_KERNELS, Direction, GRADIENT_KERNELS, Geometry, Problem,
    WeightsLayout,
};
use anydnn_kernels::{Cpu, LINE};

use super::engine::{DataEngine, Engine, GradientEngine, Side};
use super::plan::Plan;
use super::{Algorithm, Conv, ConvShape};
use crate::error::{Result, error};
use crate::memory::{DType, Layout, MemoryDesc};
use crate::primitive::layer::{LayerDescs, LayerRequest};
use crate::primitive::pass::PassKind;
use crate::primitive::reorder::Staging;
use crate::primitive::{Declined, PlanInfo, verbose};

/// Activations in a layout that does not suit are reordered about this many bytes at a time, so
/// that the kernel finds them in cache.
const CHUNK_BYTES: usize = 2 << 20;

pub(super) fn negotiate(conv: &Conv, request: &LayerRequest, cpu: Cpu) -> Result<Plan> {
    let shape = conv.shape()?;
    let (pass, names) = (request.pass, request.pass.tensor_names());
    let (input_dtype, [src_dtype, weights_dtype, dst_dtype]) = request.dtypes();
    let side = |name, layout: &Layout, dims: Vec<usize>, dtype| -> Result<Side> {
        let native = MemoryDesc::channels_last(&dims, dtype)?;
        Ok(Side {
            name,
            given: layout.fixed(name, &dims, dtype)?.unwrap_or_else(|| native.clone()),
            native,
        })
    };
    let src = side(names[0], &request.src, shape.src_dims(), src_dtype)?;
    let dst = side(names[3], &request.dst, shape.dst_dims(), dst_dtype)?;
    let fixed_weights = fixed_weights(&shape, request, weights_dtype)?;
    let weights = |layout: WeightsLayout| -> Result<Side> {
        let native = native_weights(&shape, pass, layout, weights_dtype)?;
        Ok(Side {
            name: names[1],
            given: fixed_weights.clone().unwrap_or_else(|| native.clone()),
            native,
        })
    };
    let bias = request
        .bias
        .map(|dtype| MemoryDesc::row_major([dst.given.dims()[1]], dtype))
        .transpose()?;

    let chunk = images_per_chunk(&shape, &src, &dst);
    let backward =
        pass != PassKind::BackwardWeights && (pass == PassKind::BackwardData) != shape.transposed;
    let mut calls = [&src, &dst].map(|side| {
        if Staging::is_needed(&side.given, &side.native) {
            1
        } else {
            shape.geometry.batch.div_ceil(chunk)
        }
    });
    if backward != shape.transposed {
        calls.reverse();
    }
    let problem = Problem {
        calls,
        cpu,
        geometry: Geometry { batch: chunk.min(shape.geometry.batch), ..shape.geometry },
        direction: if backward { Direction::Backward } else { Direction::Forward },
        kind: input_dtype.kind(),
        algorithm: match conv.algorithm {
            Algorithm::Auto => kernels::Algorithm::Auto,
            Algorithm::Direct => kernels::Algorithm::Direct,
            Algorithm::Winograd => kernels::Algorithm::Winograd,
        },
    };
    let (engine, weights, info) = if pass == PassKind::BackwardWeights {
        let (kernel, mut info) = choose(GRADIENT_KERNELS, &problem, &shape)?;
        let weights = weights(kernel.weights_layout())?;
        let engine = GradientEngine::new(
            kernel,
            &shape,
            chunk,
            [&src, &weights, &dst],
            bias.as_ref(),
            &mut info,
        )?;
        (Engine::Gradient(engine), weights, info)
    } else {
        let (kernel, mut info) = choose(DATA_KERNELS, &problem, &shape)?;
        let weights = weights(kernel.weights_layout())?;
        let [input, output] = if pass == PassKind::Forward { [&src, &dst] } else { [&dst, &src] };
        let engine = DataEngine::new(
            kernel,
            chunk,
            [input, &weights, output],
            &request.post_ops,
            &mut info,
        )?;
        (Engine::Data(engine), weights, info)
    };
    let flat_weights = shape.grouped.then(|| weights.given.without_groups().ok()).flatten();
    let descs = LayerDescs { src: src.given, weights: weights.given, bias, dst: dst.given };
    let plan = Plan { shape, request: request.clone(), descs, flat_weights, info, engine };
    verbose::dispatch(&plan.info.declined, || plan.fields());
    Ok(plan)
}

/// The first kernel that takes the problem.
fn choose<K>(
    candidates: &[Candidate<K>],
    problem: &Problem,
    shape: &ConvShape,
) -> Result<(K, PlanInfo)> {
    let mut declined = Vec::new();
    for candidate in candidates {
        match candidate.offer(problem) {
            Ok(kernel) => {
                return Ok((
                    kernel,
                    PlanInfo { declined, ..PlanInfo::new(candidate.name, problem.cpu) },
                ));
            }
            Err(reason) => declined.push(Declined { kernel: candidate.name, reason }),
        }
    }
    let reasons = declined.iter().map(Declined::to_string).collect::<Vec<_>>().join("; ");
    Err(error!(Unsupported, "algorithm", "one that suits the problem", "{shape} ({reasons})"))
}

/// The weights that the caller fixed, with or without their group axis. *Any* stays `None`.
fn fixed_weights(
    shape: &ConvShape,
    request: &LayerRequest,
    dtype: DType,
) -> Result<Option<MemoryDesc>> {
    let flat_rank = shape.spatial_rank + 2;
    let grouped = shape.grouped && request.weights.rank() != Some(flat_rank);
    let fixed = request.weights.fixed(
        request.pass.tensor_names()[1],
        &shape.weights_dims(grouped),
        dtype,
    )?;
    let regroup = |desc: MemoryDesc| match (grouped, shape.grouped) {
        (false, true) => desc.with_groups(shape.geometry.groups),
        _ => Ok(desc),
    };
    fixed.map(regroup).transpose().map_err(|error| error.about(request.pass.tensor_names()[1]))
}

/// A kernel's weights layout as a descriptor of the problem's weights.
fn native_weights(
    shape: &ConvShape,
    pass: PassKind,
    layout: WeightsLayout,
    dtype: DType,
) -> Result<MemoryDesc> {
    let dims = shape.weights_dims(true);
    let (group, dst_channel, src_channel, taps) = (0, 1, 2, 3..dims.len());
    let writes_src = match pass {
        PassKind::Forward => false,
        PassKind::BackwardData => true,
        PassKind::BackwardWeights => shape.transposed,
    };
    let (written, read) =
        if writes_src { (src_channel, dst_channel) } else { (dst_channel, src_channel) };
    let panels = [(written, LINE as u32), (read, 2)];
    let (outer, inner, blocks): (&[usize], &[usize], &[(usize, u32)]) = match layout {
        WeightsLayout::GroupLines => {
            (&[group, dst_channel, src_channel], &[], &[(group, LINE as u32)])
        }
        WeightsLayout::ChannelsLast => (&[read], &[group, written], &[]),
        WeightsLayout::Panels { pairs } => {
            (&[group, written], &[read], &panels[..1 + usize::from(pairs)])
        }
        WeightsLayout::Rows => (&[group, written], &[read], &[]),
    };
    let order = outer.iter().copied().chain(taps).chain(inner.iter().copied());
    if shape.grouped {
        return MemoryDesc::ordered(&dims, dtype, order, blocks);
    }
    // With one group, its axis can go, and the destination channel stands in where it is blocked.
    let blocks: Vec<_> = blocks.iter().map(|&(axis, size)| (axis.max(1) - 1, size)).collect();
    MemoryDesc::ordered(
        &dims[1..],
        dtype,
        order.filter(|&axis| axis != group).map(|axis| axis - 1),
        &blocks,
    )
}

/// How many images a kernel gets at once. It depends only on the problem, as sums over images do.
fn images_per_chunk(shape: &ConvShape, src: &Side, dst: &Side) -> usize {
    let batch = shape.geometry.batch.max(1);
    let staged =
        [src, dst].into_iter().filter(|side| Staging::is_needed(&side.given, &side.native));
    let (bytes, unit) = staged.fold((0, 1usize), |(bytes, unit), side| {
        let block = side.given.block_size(0);
        (
            bytes + side.native.size_bytes() / batch,
            if unit % block == 0 { unit } else { unit.saturating_mul(block) },
        )
    });
    // Each chunk passes over all the weights, so it should be at least as large as they are.
    let weights_bytes = shape.weights_dims(true).iter().product::<usize>() * 4;
    let images = CHUNK_BYTES.max(weights_bytes).checked_div(bytes).unwrap_or(batch);
    images.clamp(1, batch).checked_next_multiple_of(unit).unwrap_or(batch)
}
