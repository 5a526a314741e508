//! A kernel together with the reorders around it.

use std::ops::Range;

use anydnn_kernels::conv::{BiasSource, DataCall, DataKernel, GradientCall, GradientKernel};
use anydnn_kernels::epilogue::{Epilogue, Operand};
use anydnn_kernels::{Resources, Slice, SliceMut};

use super::ConvShape;
use crate::Result;
use crate::memory::{DType, MemoryDesc, View};
use crate::primitive::post_ops::Fused;
use crate::primitive::reorder::{BatchStaging, Staging};
use crate::primitive::{PlanInfo, PostOps};

/// A tensor as the caller has it, and as the kernel needs it.
pub(super) struct Side {
    pub name: &'static str,
    pub given: MemoryDesc,
    pub native: MemoryDesc,
}

impl Side {
    fn stage(
        &self,
        chunks: Chunks,
        accumulates: Option<bool>,
        info: &mut PlanInfo,
    ) -> Result<BatchStaging> {
        BatchStaging::new(self.name, &self.given, &self.native, chunks.size, accumulates, info)
    }
}

#[derive(Debug)]
#[allow(clippy::large_enum_variant)]
pub(super) enum Engine {
    Data(DataEngine),
    Gradient(GradientEngine),
}

/// The runs of images that a kernel gets. An empty batch is one empty run.
#[derive(Clone, Copy, Debug)]
struct Chunks {
    batch: usize,
    size: usize,
}

impl Chunks {
    fn iter(self) -> impl Iterator<Item = Range<usize>> {
        (0..self.batch.max(1))
            .step_by(self.size)
            .map(move |first| first..self.batch.min(first + self.size))
    }
}

/// The weights of a forward or backward-data pass.
#[derive(Clone, Copy)]
pub(super) enum Weights<'a> {
    /// In the plan's layout.
    Given(Slice<'a>),
    /// In the kernel's layout, with what it has made of them.
    Prepared(Slice<'a>, &'a [f32]),
}

/// Runs a forward or backward-data pass.
#[derive(Debug)]
pub(super) struct DataEngine {
    pub kernel: Box<dyn DataKernel>,
    pub native_weights: MemoryDesc,
    chunks: Chunks,
    input: BatchStaging,
    weights: Staging,
    output: BatchStaging,
    output_pixels: usize,
    pub post_ops: Fused,
}

impl DataEngine {
    pub fn new(
        kernel: Box<dyn DataKernel>,
        chunk: usize,
        [input, weights, output]: [&Side; 3],
        post_ops: &PostOps,
        info: &mut PlanInfo,
    ) -> Result<Self> {
        let chunks = Chunks { batch: input.given.dims()[0], size: chunk };
        info.scratch = kernel.scratch();
        Ok(DataEngine {
            kernel,
            native_weights: weights.native.clone(),
            chunks,
            input: input.stage(chunks, None, info)?,
            weights: Staging::input(weights.name, &weights.given, &weights.native, info)?,
            output: output.stage(chunks, Some(post_ops.reads_output()), info)?,
            output_pixels: output.given.dims()[2..].iter().product(),
            post_ops: Fused::new(post_ops, output.given.dims(), 1, info)?,
        })
    }

    pub fn run(
        &self,
        input: Slice<'_>,
        weights: Weights<'_>,
        bias: Option<Slice<'_>>,
        operands: &[View<'_>],
        mut output: SliceMut<'_>,
        resources: &mut Resources<'_>,
    ) {
        self.post_ops.with_operands(operands, resources, |operands, resources| {
            let resources = &mut resources.reborrow();
            let (weights, prepared) = match weights {
                Weights::Given(weights) => (self.weights.read(weights, resources), &[][..]),
                Weights::Prepared(weights, prepared) => (weights, prepared),
            };
            let addend = bias.map(|bias| (Operand::bias(bias), 1.0));
            for images in self.chunks.iter() {
                let first_row = images.start * self.output_pixels;
                let epilogue =
                    Epilogue { scale: 1.0, addend, ops: &self.post_ops.ops, operands, first_row };
                let resources = &mut resources.reborrow();
                let input = self.input.read(&images, input, resources);
                self.output.write(&images, output.reborrow(), resources, |output, resources| {
                    self.kernel.run(
                        DataCall {
                            batch: images.len(),
                            input,
                            weights,
                            prepared,
                            output,
                            epilogue,
                        },
                        resources,
                    );
                });
            }
        });
    }
}

/// Runs a backward-weights pass.
#[derive(Debug)]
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
        shape: &ConvShape,
        chunk: usize,
        [src, weights, diff_dst]: [&Side; 3],
        bias: Option<&MemoryDesc>,
        info: &mut PlanInfo,
    ) -> Result<Self> {
        let chunks = Chunks { batch: shape.geometry.batch, size: chunk };
        // Sums that go on from chunk to chunk stay in f32 until the end.
        let accumulates = chunk < chunks.batch;
        let summed = |desc: &MemoryDesc| {
            if accumulates { desc.with_dtype(DType::F32) } else { desc.clone() }
        };
        info.scratch = kernel.scratch(!accumulates && weights.native.dtype() == DType::F32);
        Ok(GradientEngine {
            kernel,
            transposed: shape.transposed,
            chunks,
            src: src.stage(chunks, None, info)?,
            diff_dst: diff_dst.stage(chunks, None, info)?,
            weights: Staging::output(
                weights.name,
                &weights.given,
                &summed(&weights.native),
                false,
                info,
            )?,
            bias: bias
                .map(|bias| Staging::output("diff_bias", bias, &summed(bias), false, info))
                .transpose()?,
        })
    }

    pub fn run(
        &self,
        inputs: [Slice<'_>; 2],
        weights: SliceMut<'_>,
        bias: Option<SliceMut<'_>>,
        resources: &mut Resources<'_>,
    ) {
        self.weights.write(weights, resources, |weights, resources| {
            match self.bias.as_ref().zip(bias) {
                None => self.sum_chunks(inputs, weights, None, resources),
                Some((staging, bias)) => {
                    staging.write(bias, resources, |bias, resources| {
                        self.sum_chunks(inputs, weights, Some(bias), resources)
                    });
                }
            }
        });
    }

    fn sum_chunks(
        &self,
        [src, diff_dst]: [Slice<'_>; 2],
        mut weights: SliceMut<'_>,
        mut bias: Option<SliceMut<'_>>,
        resources: &mut Resources<'_>,
    ) {
        for images in self.chunks.iter() {
            let resources = &mut resources.reborrow();
            let (src, diff_dst) = (
                self.src.read(&images, src, resources),
                self.diff_dst.read(&images, diff_dst, resources),
            );
            let (input, output, source) = match self.transposed {
                false => (src, diff_dst, BiasSource::Output),
                true => (diff_dst, src, BiasSource::Input),
            };
            let bias = bias.as_mut().map(|bias| (bias.reborrow(), source));
            let (weights, accumulate) = (weights.reborrow(), images.start > 0);
            self.kernel.run(
                GradientCall { batch: images.len(), input, output, weights, bias, accumulate },
                resources,
            );
        }
    }
}
