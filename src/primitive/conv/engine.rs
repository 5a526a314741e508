//! A kernel together with the reorders around it, and the loop over chunks of the batch.

use std::ops::Range;

use anydnn_kernels::Resources;
use anydnn_kernels::conv::{BiasSource, DataCall, DataKernel, GradientCall, GradientKernel};
use anydnn_kernels::epilogue::Epilogue;

use super::layouts::TensorLayouts;
use crate::Result;
use crate::memory::MemoryDesc;
use crate::primitive::common::fused::{Columns, FusedPostOps};
use crate::primitive::common::layer::{DataSlices, GradientSlices};
use crate::primitive::plan::{
    Access, BatchStaging, BlockPadding, CheckedCall, Kernel, PlanInfo, Planner, Staging,
};

/// The runs of images that a kernel gets, one in each call.
#[derive(Clone, Copy)]
pub(super) struct Chunks {
    pub batch: usize,
    pub size: usize,
}

impl Chunks {
    /// How many have an image.
    pub fn count(self) -> usize {
        self.batch.div_ceil(self.size)
    }

    /// An empty batch is one empty run, so that a weight gradient is still written.
    fn iter(self) -> impl Iterator<Item = Range<usize>> {
        (0..self.batch.max(1))
            .step_by(self.size)
            .map(move |first| first..self.batch.min(first + self.size))
    }

    fn stage(
        self,
        tensor: &TensorLayouts,
        access: Access,
        info: &mut PlanInfo,
    ) -> Result<BatchStaging> {
        BatchStaging::new(tensor.name, &tensor.given, &tensor.native, self.size, access, info)
    }
}

/// Runs a forward or backward-data pass.
pub(super) struct DataEngine {
    pub kernel: Box<dyn DataKernel>,
    pub native_weights: MemoryDesc,
    chunks: Chunks,
    input: BatchStaging,
    weights: Staging,
    output: BatchStaging,
    /// The kernel's row numbers in an image.
    rows_per_image: usize,
    /// That of an output that the kernel writes in place.
    padding: Option<BlockPadding>,
    post_ops: FusedPostOps,
}

impl DataEngine {
    pub fn new(
        kernel: Box<dyn DataKernel>,
        chunks: Chunks,
        input: &TensorLayouts,
        weights: &TensorLayouts,
        output: &TensorLayouts,
        planner: &mut Planner<'_>,
    ) -> Result<Self> {
        const CHANNEL_AXIS: usize = 1;
        let output_access = Access::output(planner.request.post_ops.reads_output());
        let native = &output.native;
        let blocks = match native.is_blocked() {
            true => native.dims()[CHANNEL_AXIS].div_ceil(native.block_size(CHANNEL_AXIS)),
            false => 1,
        };
        let columns = Columns { axis: CHANNEL_AXIS, blocks };
        let padding = (!output.is_staged())
            .then(|| BlockPadding::new(planner.cpu(), &output.given))
            .transpose()?;
        let info = &mut planner.info;
        info.scratch = kernel.scratch();
        Ok(DataEngine {
            kernel,
            native_weights: weights.native.clone(),
            chunks,
            input: chunks.stage(input, Access::Read, info)?,
            weights: Staging::new(
                weights.name,
                &weights.given,
                &weights.native,
                Access::Read,
                info,
            )?,
            output: chunks.stage(output, output_access, info)?,
            rows_per_image: blocks * native.dims()[2..].iter().product::<usize>(),
            padding,
            post_ops: FusedPostOps::new(planner, output.given.dims(), columns)?,
        })
    }

    /// If there is something `prepared`, it is what the kernel made of the weights, and those are in
    /// its layout already.
    pub fn convolve(
        &self,
        slices: DataSlices<'_>,
        prepared: Option<&[f32]>,
        resources: &mut Resources<'_>,
    ) {
        let DataSlices { input, weights, bias, operands, mut output } = slices;
        self.post_ops.with_epilogue(bias, operands, resources, |epilogue, resources| {
            let resources = &mut resources.reborrow();
            let weights =
                if prepared.is_some() { weights } else { self.weights.read(weights, resources) };
            for images in self.chunks.iter() {
                let resources = &mut resources.reborrow();
                let input = self.input.read(&images, input, resources);
                let mut output = self.output.open(&images, output.reborrow(), resources);
                let call = DataCall {
                    batch: images.len(),
                    input,
                    weights,
                    prepared: prepared.unwrap_or_default(),
                    output: output.data(),
                    epilogue: Epilogue {
                        first_row: images.start * self.rows_per_image,
                        ..epilogue
                    },
                };
                self.kernel.run(call, resources);
                output.write_back(resources);
            }
            if let Some(padding) = &self.padding {
                padding.clear(output, resources);
            }
        });
    }
}

impl Kernel for DataEngine {
    fn run(&self, call: CheckedCall<'_>, resources: &mut Resources<'_>) {
        self.convolve(DataSlices::of(call), None, resources);
    }
}

/// The tensors of a backward-weights pass.
pub(super) struct GradientLayouts<'a> {
    pub src: &'a TensorLayouts,
    pub diff_dst: &'a TensorLayouts,
    pub weights: &'a TensorLayouts,
    pub bias: Option<&'a MemoryDesc>,
}

/// Runs a backward-weights pass.
pub(super) struct GradientEngine {
    kernel: GradientKernel,
    transposed: bool,
    chunks: Chunks,
    src: BatchStaging,
    diff_dst: BatchStaging,
    weights: Staging,
    bias: Option<Staging>,
}

impl GradientEngine {
    pub fn new(
        kernel: GradientKernel,
        transposed: bool,
        chunks: Chunks,
        GradientLayouts { src, diff_dst, weights, bias }: GradientLayouts<'_>,
        info: &mut PlanInfo,
    ) -> Result<Self> {
        // Sums that go on from chunk to chunk are not rounded until the end.
        let accumulates = chunks.count() > 1;
        let stage_sums = |name, given: &MemoryDesc, native: &MemoryDesc, info: &mut PlanInfo| {
            let dtype = if accumulates { native.dtype().accumulator() } else { native.dtype() };
            Staging::new(name, given, &native.with_dtype(dtype), Access::Write, info)
        };
        let dtype = weights.native.dtype();
        info.scratch = kernel.scratch(!accumulates && dtype == dtype.accumulator());
        Ok(GradientEngine {
            kernel,
            transposed,
            chunks,
            src: chunks.stage(src, Access::Read, info)?,
            diff_dst: chunks.stage(diff_dst, Access::Read, info)?,
            weights: stage_sums(weights.name, &weights.given, &weights.native, info)?,
            bias: bias.map(|bias| stage_sums("diff_bias", bias, bias, info)).transpose()?,
        })
    }
}

impl Kernel for GradientEngine {
    fn run(&self, call: CheckedCall<'_>, resources: &mut Resources<'_>) {
        let GradientSlices { src, diff_dst, diff_weights, diff_bias } = GradientSlices::of(call);
        let resources = &mut resources.reborrow();
        let mut weights = self.weights.open(diff_weights, resources);
        let mut bias =
            self.bias.as_ref().zip(diff_bias).map(|(staging, bias)| staging.open(bias, resources));
        for images in self.chunks.iter() {
            let resources = &mut resources.reborrow();
            let src = self.src.read(&images, src, resources);
            let diff_dst = self.diff_dst.read(&images, diff_dst, resources);
            // To the kernel, a deconvolution's destination is the input of a convolution.
            let (input, output, bias_source) = match self.transposed {
                false => (src, diff_dst, BiasSource::Output),
                true => (diff_dst, src, BiasSource::Input),
            };
            let call = GradientCall {
                batch: images.len(),
                input,
                output,
                weights: weights.data(),
                bias: bias.as_mut().map(|bias| (bias.data(), bias_source)),
                accumulate: images.start > 0,
            };
            self.kernel.run(call, resources);
        }
        if let Some(bias) = &mut bias {
            bias.write_back(resources);
        }
        weights.write_back(resources);
    }
}
