//! From a problem and a request to a kernel and layouts.

use anydnn_kernels::ChannelLayout;
use anydnn_kernels::conv::{
    self as kernels, Candidate, DATA_KERNELS, Direction, GRADIENT_KERNELS, Geometry, Problem,
    WINOGRAD,
};

use super::engine::{Chunks, DataEngine, GradientEngine, GradientLayouts};
use super::layouts::{Activations, TensorLayouts, fixed_weights, native_weights};
use super::{Algorithm, Conv, ConvShape};
use crate::error::{Result, error};
use crate::memory::MemoryDesc;
use crate::primitive::common::layer::{LayerDescs, LayerNames, LayerTypes, layer_record};
use crate::primitive::plan::{
    Declined, Kernel, PassKind, Plan, PlanInfo, Planner, Primitive, Request,
};
use crate::runtime::log::Record;

/// Activations in a layout that does not suit are reordered about this many bytes at a time, so
/// that the kernel finds them in cache.
const CHUNK_BYTES: usize = 2 << 20;

impl Primitive for Conv {
    fn name(&self) -> &'static str {
        self.primitive_name()
    }

    fn negotiate(&self, mut planner: Planner<'_>) -> Result<Plan> {
        let shape = self.shape()?;
        let request = planner.request;
        let pass = request.pass;
        let names = LayerNames::of(pass);
        let types = LayerTypes::of(request)?;
        let dst_dims = shape.dst_dims();
        let src = Activations::new(names.src, &request.src, shape.src_dims(), types.src)?;
        let dst = Activations::new(names.dst, &request.dst, dst_dims.clone(), types.dst)?;
        let fixed_weights = fixed_weights(&shape, request, types.weights)?;
        let weights_for = |layout| {
            let native = native_weights(&shape, pass, layout, types.weights)?;
            let weights = TensorLayouts::new(names.weights, fixed_weights, native);
            // Each weight serves many pixels, so narrower ones than the source are widened first.
            let dtype = if pass == PassKind::Forward { types.input } else { types.weights };
            Ok(TensorLayouts { native: weights.native.with_dtype(dtype), ..weights })
        };
        let bias =
            request.bias.map(|dtype| MemoryDesc::row_major([dst_dims[1]], dtype)).transpose()?;

        // `geometry` is always a convolution's, so a deconvolution runs it from its output to its input.
        // The weight gradient reads both sides, and counts as going forward.
        let reads_dst = match pass {
            PassKind::BackwardWeights => shape.transposed,
            _ => pass == PassKind::BackwardData,
        };
        let (read, written) = if reads_dst { (&dst, &src) } else { (&src, &dst) };
        let is_forward = reads_dst == shape.transposed;
        let arrange = |(src_layout, dst_layout)| {
            let read = read.in_layout(src_layout)?;
            let written = written.in_layout(dst_layout)?;
            let chunks = chunks(&shape, [&read, &written]);
            // A staged tensor passes through the same scratch in each call.
            let calls =
                |tensor: &TensorLayouts| if tensor.is_staged() { 1 } else { chunks.count() };
            let problem = Problem {
                cpu: planner.cpu(),
                geometry: Geometry { batch: chunks.size.min(chunks.batch), ..shape.geometry },
                direction: if is_forward { Direction::Forward } else { Direction::Backward },
                dtype: types.input.for_kernels(),
                src_layout,
                dst_layout,
                algorithm: match self.algorithm {
                    Algorithm::Auto => kernels::Algorithm::Auto,
                    Algorithm::Direct => kernels::Algorithm::Direct,
                    Algorithm::Winograd => kernels::Algorithm::Winograd,
                },
                src_calls: calls(&read),
                dst_calls: calls(&written),
            };
            Ok(Arrangement { problem, chunks, read, written })
        };
        let arrangements = layouts_to_try(read, written, request).into_iter().map(arrange);
        let mut arrangements = arrangements.collect::<Result<Vec<_>>>()?;

        let weights;
        let arrangement;
        let engine: Box<dyn Kernel> = if pass == PassKind::BackwardWeights {
            let info = &mut planner.info;
            let kernel;
            (kernel, arrangement) = choose(GRADIENT_KERNELS, &mut arrangements, &shape, info)?;
            weights = weights_for(kernel.weights_layout())?;
            let Arrangement { chunks, read, written, .. } = &arrangement;
            let (src, diff_dst) = if reads_dst { (written, read) } else { (read, written) };
            let tensors = GradientLayouts { src, diff_dst, weights: &weights, bias: bias.as_ref() };
            Box::new(GradientEngine::new(kernel, shape.transposed, *chunks, tensors, info)?)
        } else {
            let kernel;
            (kernel, arrangement) =
                choose(DATA_KERNELS, &mut arrangements, &shape, &mut planner.info)?;
            weights = weights_for(kernel.weights_layout())?;
            let Arrangement { chunks, read, written, .. } = &arrangement;
            Box::new(DataEngine::new(kernel, *chunks, read, &weights, written, &mut planner)?)
        };

        let Arrangement { read, written, .. } = arrangement;
        let (src, dst) = if reads_dst { (written, read) } else { (read, written) };
        let weights = weights.given;
        let weights_alias = if shape.grouped { weights.without_groups().ok() } else { None };
        LayerDescs { src: src.given, weights, weights_alias, bias, dst: dst.given }
            .declare(&mut planner);
        planner.describe(move |plan| record(plan, &shape));
        Ok(planner.finish_unstaged(engine))
    }
}

/// One choice of the layouts in which a kernel has the activations.
struct Arrangement {
    problem: Problem,
    chunks: Chunks,
    read: TensorLayouts,
    written: TensorLayouts,
}

/// The layouts of the two sides, with the fewest reorders first. The last is channels-last on both.
fn layouts_to_try(
    read: &Activations,
    written: &Activations,
    request: &Request,
) -> Vec<(ChannelLayout, ChannelLayout)> {
    use ChannelLayout::{First, Last};
    let src = read.preferred();
    let dst = match written.preferred() {
        // A kernel's columns would be pixels, and those of an operand are channels.
        First if request.post_ops.has_operands() => Last,
        layout => layout,
    };
    let mut pairs = Vec::new();
    for pair in [(src, dst), (src, Last), (Last, dst), (Last, Last)].into_iter().rev() {
        if !pairs.contains(&pair) {
            pairs.insert(0, pair);
        }
    }
    pairs
}

/// The first kernel that takes any of the `arrangements`, and the first that it takes. `info` gets its
/// name, and the reasons of those before it.
fn choose<K>(
    candidates: &[Candidate<K>],
    arrangements: &mut Vec<Arrangement>,
    shape: &ConvShape,
    info: &mut PlanInfo,
) -> Result<(K, Arrangement)> {
    for candidate in candidates {
        let mut reason = "";
        for index in 0..arrangements.len() {
            match candidate.offer(&arrangements[index].problem) {
                Ok(kernel) => {
                    info.kernel = candidate.name;
                    return Ok((kernel, arrangements.swap_remove(index)));
                }
                Err(why) => reason = why,
            }
        }
        info.declined.push(Declined { kernel: candidate.name, reason });
    }
    let reasons = info.declined.iter().map(Declined::to_string).collect::<Vec<_>>().join("; ");
    Err(error!(Unsupported, "algorithm", "one that suits the problem", "{shape} ({reasons})"))
}

/// How many images a kernel gets at once: all, unless activations are staged. It depends only on the
/// problem, because the order of a sum over images does.
fn chunks(shape: &ConvShape, activations: [&TensorLayouts; 2]) -> Chunks {
    let batch = shape.geometry.batch.max(1);
    let mut staged_bytes_per_image = 0;
    // A chunk must be whole blocks of the batch axis in both layouts.
    let mut multiple = 1usize;
    for tensor in activations.into_iter().filter(|tensor| tensor.is_staged()) {
        staged_bytes_per_image += tensor.native.size_bytes() / batch;
        let block = tensor.given.block_size(0);
        if !multiple.is_multiple_of(block) {
            multiple = multiple.saturating_mul(block);
        }
    }
    // Each chunk passes over all the weights, so it should be at least as large as they are.
    let weights_bytes = shape.weights_dims(true).iter().product::<usize>() * size_of::<f32>();
    let images =
        CHUNK_BYTES.max(weights_bytes).checked_div(staged_bytes_per_image).unwrap_or(batch);
    let size = images.clamp(1, batch).checked_next_multiple_of(multiple).unwrap_or(batch);
    Chunks { batch: shape.geometry.batch, size }
}

fn record(plan: &Plan, shape: &ConvShape) -> Record {
    let algorithm = if plan.info.kernel == WINOGRAD { "winograd" } else { "direct" };
    let auxiliary = format!("alg:{}_{algorithm}", plan.name);
    Record { auxiliary, ..layer_record(plan, plan.name, shape.to_string()) }
}
