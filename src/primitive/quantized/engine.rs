//! From a quantized problem to a kernel, with the reorders around it.

use anydnn_kernels::Resources;
use anydnn_kernels::quantized::{Arithmetic, Call, Layer, PackedWeights, Problem};

use super::layer::{LayerShape, QuantizedLayer};
use super::{Accumulation, Quantization};
use crate::error::{Result, ensure};
use crate::memory::{DType, MemoryDesc};
use crate::primitive::common::fused::{Columns, FusedPostOps};
use crate::primitive::common::layer::{DataSlices, LayerDescs, layer_record};
use crate::primitive::plan::{
    Access, CheckedCall, Kernel, Plan, Planner, Primitive, Request, Staging,
};
use crate::runtime::log::Record;

/// The furthest that a byte of the source can be from its zero point.
const MAX_SRC_DISTANCE: usize = 255;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct QuantizedProblem {
    pub layer: QuantizedLayer,
    pub accumulation: Accumulation,
}

/// What an execution has besides views, checked.
pub(crate) struct QuantizedOperands<'a> {
    pub(super) src: &'a Quantization,
    pub(super) weights: &'a PackedWeights,
    pub(super) dst: &'a Quantization,
}

pub(super) struct Engine {
    pub shape: LayerShape,
    pub kernel: Layer,
    pub accumulation: Accumulation,
    src: Staging,
    dst: Staging,
    post_ops: FusedPostOps,
}

/// Fails if a sum of `terms` could leave the range of i32, with weights up to `distance` from their zero points.
pub(super) fn check_sum(terms: usize, distance: usize) -> Result<()> {
    let most = i32::MAX as usize / (MAX_SRC_DISTANCE * distance);
    ensure!(
        terms <= most,
        TooLarge,
        "weights",
        "sums of at most {most} terms, which cannot overflow an i32",
        "{terms}"
    );
    Ok(())
}

impl Primitive for QuantizedProblem {
    fn name(&self) -> &'static str {
        self.layer.name()
    }

    fn takes_quantized(&self, _: &Request) -> bool {
        true
    }

    fn negotiate(&self, mut planner: Planner<'_>) -> Result<Plan> {
        let request = planner.request;
        let weights_dtype = request.weights_dtype.unwrap_or(DType::I8);
        ensure!(
            weights_dtype.byte_range().is_some(),
            TypeMismatch,
            "weights_dtype",
            "i8 or u8",
            "{weights_dtype}"
        );
        ensure!(
            request.weights.is_any(),
            InvalidArgument,
            "weights",
            "any, as `prepare` packs them",
            "a fixed layout"
        );
        let shape = self.layer.shape(weights_dtype)?;
        let dtype = request.dtype.or(request.src.dtype()).unwrap_or_default();
        let arithmetic = match (self.accumulation, dtype.is_float()) {
            (Accumulation::Integer, false) => Arithmetic::Integers,
            (Accumulation::Integer, true) => Arithmetic::RoundedRows,
            (Accumulation::Float, _) => Arithmetic::Floats,
        };
        if shape.has_images || arithmetic == Arithmetic::Integers {
            ensure!(dtype.byte_range().is_some(), TypeMismatch, "src", "u8 or i8", "{dtype}");
        }
        match self.accumulation {
            Accumulation::Integer => check_sum(shape.terms(), 128)?,
            Accumulation::Float => dtype.check_float("src")?,
        }
        let default_dst = if dtype.is_float() { dtype } else { DType::F32 };
        let dst_dtype = request.output_dtype.or(request.dst.dtype()).unwrap_or(default_dst);
        let native_src = shape.native(&shape.src, dtype)?;
        let native_dst = shape.native(&shape.dst, dst_dtype)?;
        let src =
            request.src.fixed("src", &shape.src, dtype)?.unwrap_or_else(|| native_src.clone());
        let dst =
            request.dst.fixed("dst", &shape.dst, dst_dtype)?.unwrap_or_else(|| native_dst.clone());
        let axis = shape.channel_axis(&shape.dst);
        let bias = request
            .bias
            .map(|dtype| MemoryDesc::row_major([shape.dst[axis]], dtype))
            .transpose()?;

        let LayerShape { geometry, direction, matrices, .. } = shape;
        let kernel = Layer::new(Problem {
            cpu: planner.cpu(),
            geometry,
            direction,
            arithmetic,
            dtype: dtype.for_kernels(),
            matrices,
        });
        let info = &mut planner.info;
        info.kernel = kernel.name();
        info.scratch = kernel.scratch();
        let engine = Engine {
            src: Staging::new("src", &src, &native_src, Access::Read, info)?,
            dst: Staging::new(
                "dst",
                &dst,
                &native_dst,
                Access::output(request.post_ops.reads_output()),
                info,
            )?,
            post_ops: FusedPostOps::new(&mut planner, &shape.dst, Columns { axis, blocks: 1 })?,
            shape,
            kernel,
            accumulation: self.accumulation,
        };
        LayerDescs { src, weights: engine.shape.weights.clone(), weights_alias: None, bias, dst }
            .declare(&mut planner);
        planner.describe(|plan| {
            let (primitive, problem) = plan.kernel::<Engine>().shape.logged.clone();
            let record = layer_record(plan, primitive, problem);
            Record { pass: (primitive != "matmul").then_some("forward_inference"), ..record }
        });
        Ok(planner.finish_unstaged(Box::new(engine)))
    }
}

impl Kernel for Engine {
    fn run(&self, call: CheckedCall<'_>, resources: &mut Resources<'_>) {
        let quantized = call.quantized.expect("a quantized plan passes them");
        let DataSlices { input, bias, operands, output, .. } = DataSlices::of(call);
        self.post_ops.with_epilogue(bias, operands, resources, |epilogue, resources| {
            let resources = &mut resources.reborrow();
            let src = self.src.read(input, resources);
            let mut dst = self.dst.open(output, resources);
            let call = Call {
                batch: &self.shape.batch,
                src,
                src_scale: quantized.src.scales()[0],
                src_zero_points: quantized.src.zero_points(),
                weights: quantized.weights,
                epilogue,
                dst: dst.data(),
                dst_scales: quantized.dst.scales(),
                dst_zero_points: quantized.dst.zero_points(),
            };
            self.kernel.run(call, resources);
            dst.write_back(resources);
        });
    }
}
