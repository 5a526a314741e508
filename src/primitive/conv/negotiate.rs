//! From a problem and a request to a kernel and layouts.

use anydnn_kernels::conv::{
    self as kernels, Candidate, DATA_KERNELS, Direction, GRADIENT_KERNELS, Geometry, Problem,
    WINOGRAD,
};

use super::engine::{Chunks, DataEngine, GradientEngine, GradientLayouts};
use super::layouts::{TensorLayouts, fixed_weights, native_weights};
use super::{Algorithm, Conv, ConvShape};
use crate::error::{Result, error};
use crate::memory::MemoryDesc;
use crate::primitive::common::layer::{LayerDescs, LayerNames, LayerTypes, layer_record};
use crate::primitive::plan::{Declined, Kernel, PassKind, Plan, PlanInfo, Planner, Primitive};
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
        let types = LayerTypes::of(request);
        let dst_dims = shape.dst_dims();
        let src =
            TensorLayouts::activations(names.src, &request.src, &shape.src_dims(), types.src)?;
        let dst = TensorLayouts::activations(names.dst, &request.dst, &dst_dims, types.dst)?;
        let fixed_weights = fixed_weights(&shape, request, types.weights)?;
        let weights_for = |layout| {
            let native = native_weights(&shape, pass, layout, types.weights)?;
            Ok(TensorLayouts::new(names.weights, fixed_weights, native))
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
        let chunks = chunks(&shape, [&src, &dst]);
        // A staged tensor passes through the same scratch in each call.
        let calls = |tensor: &TensorLayouts| if tensor.is_staged() { 1 } else { chunks.count() };
        let problem = Problem {
            cpu: planner.cpu(),
            geometry: Geometry { batch: chunks.size.min(chunks.batch), ..shape.geometry },
            direction: if is_forward { Direction::Forward } else { Direction::Backward },
            dtype: types.input.for_kernels(),
            algorithm: match self.algorithm {
                Algorithm::Auto => kernels::Algorithm::Auto,
                Algorithm::Direct => kernels::Algorithm::Direct,
                Algorithm::Winograd => kernels::Algorithm::Winograd,
            },
            src_calls: calls(read),
            dst_calls: calls(written),
        };

        let weights;
        let engine: Box<dyn Kernel> = if pass == PassKind::BackwardWeights {
            let info = &mut planner.info;
            let kernel = choose(GRADIENT_KERNELS, &problem, &shape, info)?;
            weights = weights_for(kernel.weights_layout())?;
            let tensors = GradientLayouts {
                src: &src,
                diff_dst: &dst,
                weights: &weights,
                bias: bias.as_ref(),
            };
            Box::new(GradientEngine::new(kernel, shape.transposed, chunks, tensors, info)?)
        } else {
            let kernel = choose(DATA_KERNELS, &problem, &shape, &mut planner.info)?;
            weights = weights_for(kernel.weights_layout())?;
            Box::new(DataEngine::new(kernel, chunks, read, &weights, written, &mut planner)?)
        };

        let weights = weights.given;
        let weights_alias = if shape.grouped { weights.without_groups().ok() } else { None };
        LayerDescs { src: src.given, weights, weights_alias, bias, dst: dst.given }
            .declare(&mut planner);
        planner.describe(move |plan| record(plan, &shape));
        Ok(planner.finish_unstaged(engine))
    }
}

/// The first kernel that takes the problem. `info` gets its name, and the reasons of those before it.
fn choose<K>(
    candidates: &[Candidate<K>],
    problem: &Problem,
    shape: &ConvShape,
    info: &mut PlanInfo,
) -> Result<K> {
    for candidate in candidates {
        match candidate.offer(problem) {
            Ok(kernel) => {
                info.kernel = candidate.name;
                return Ok(kernel);
            }
            Err(reason) => info.declined.push(Declined { kernel: candidate.name, reason }),
        }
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
