//! Depthwise layers on channels-first activations. A channel needs no other, so a task transposes a few, runs a
//! sliding kernel on those, and transposes its results back, all in its own core's caches. Reordering whole tensors
//! instead would have one core read what another has written.
//!
//! ```text
//! for each image, or each split of the images, and each block of channels:        a task
//!     transpose the block to channels-last f32; run the inner kernel; transpose its output back
//! ```

use std::ops::Range;

use super::{Sliding, SlidingGradient};
use crate::conv::geometry::{Geometry, Shapes};
use crate::conv::gradient::{GradientCall, GradientKernel, SplitKernel, SplitShape, Splits};
use crate::conv::problem::{DataCall, DataKernel, Offer, Problem, WeightsLayout};
use crate::copy::convert;

use crate::cpu::tuning;
use crate::epilogue::{Broadcast, Epilogue, Operand, PostOp};
use crate::format::Image;
use crate::micro::copy::{Loop, LoopNest};
use crate::ranges::{block, part, shifted};
use crate::runtime::SharedOutput;
use crate::{ChannelLayout, DataType, LINE, Resources, Scratch, ScratchSize, Slice, SliceMut};

/// The blocks of channels of a problem.
#[derive(Debug)]
struct Blocks {
    problem: Problem,
    /// The channels of each: whole lines. Those that the last one lacks count as zeros.
    width: usize,
}

impl Blocks {
    fn new(problem: &Problem) -> Offer<Blocks> {
        let Geometry { groups, inputs, outputs, .. } = problem.geometry;
        if inputs != 1 || outputs != 1 || groups < LINE {
            return Err("it is not depthwise on 16 channels or more");
        }
        let Shapes { src, dst } = problem.shapes();
        let pixels = src.pixels_per_image() + dst.pixels_per_image();
        if pixels > tuning::TRANSPOSED_MAX_PIXELS {
            return Err("a line of channels would leave the second-level cache");
        }
        let all_lines = groups.div_ceil(LINE);
        let max_lines =
            (tuning::TRANSPOSED_TASK_LINES / pixels).min(tuning::TRANSPOSED_MAX_WIDTH / LINE);
        let lines = (2..=max_lines).rfind(|&lines| all_lines.is_multiple_of(lines)).unwrap_or(1);
        Ok(Blocks { problem: *problem, width: lines * LINE })
    }

    /// One block of one image, once it is transposed.
    fn inner_problem(&self) -> Problem {
        Problem {
            geometry: Geometry { batch: 1, groups: self.width, ..self.problem.geometry },
            dtype: DataType::F32,
            src_layout: ChannelLayout::Last,
            dst_layout: ChannelLayout::Last,
            src_calls: 1,
            dst_calls: 1,
            ..self.problem
        }
    }

    fn count(&self) -> usize {
        self.problem.geometry.groups.div_ceil(self.width)
    }

    fn channels(&self, index: usize) -> Range<usize> {
        block(self.problem.geometry.groups, self.width, index)
    }

    /// The elements of the weights that a block has.
    fn weights(&self, index: usize) -> Range<usize> {
        let len = self.width * self.problem.geometry.taps();
        shifted(&(0..len), index * len)
    }

    /// Room for each worker's block of both sides, its bias, and the `inner` kernel's needs.
    fn scratch(&self, inner: ScratchSize) -> ScratchSize {
        let Shapes { src, dst } = self.inner_problem().shapes();
        let own = [src.len(), dst.len(), self.width];
        own.into_iter()
            .fold(ScratchSize::default(), ScratchSize::and_each::<f32>)
            .and_each_alone(inner)
    }

    fn buffers<'a>(&self, scratch: &mut Scratch<'a>) -> [&'a mut [f32]; 3] {
        let Shapes { src, dst } = self.inner_problem().shapes();
        [src.len(), dst.len(), self.width].map(|len| scratch.take(len))
    }

    /// The copy from some `channels` of an image to a buffer.
    fn transposition(&self, shape: Image, channels: &Range<usize>) -> LoopNest {
        let pixels = shape.pixels_per_image();
        let rows = Loop { count: pixels, from: 1, to: self.width };
        let columns = Loop { count: channels.len(), from: pixels, to: 1 };
        let is_near =
            shape.len() * self.problem.dtype.bytes() <= self.problem.cpu.tuning().near_bytes;
        LoopNest { is_near, ..LoopNest::matrix(rows, columns) }
    }

    /// Fills `buffer` with `channels` of an `image` of `data`.
    fn read(
        &self,
        data: Slice<'_>,
        shape: Image,
        image: usize,
        channels: &Range<usize>,
        buffer: &mut [f32],
    ) {
        if channels.len() < self.width {
            buffer.fill(0.0);
        }
        let from = data.skip(planes(shape, image, channels).start);
        self.transposition(shape, channels).copy(self.problem.cpu, from, SliceMut::F32(buffer));
    }

    fn workers(&self, batch: usize, resources: &Resources<'_>) -> usize {
        // The transpositions take about as long as the window.
        resources.workers_for(self.problem.with_batch(batch).cycles().saturating_mul(2))
    }
}

/// The elements that some `channels` of an `image` have.
fn planes(shape: Image, image: usize, channels: &Range<usize>) -> Range<usize> {
    let start = |channel: usize| (image * shape.channels + channel) * shape.pixels_per_image();
    start(channels.start)..start(channels.end)
}

#[derive(Debug)]
pub(super) struct ChannelsFirst {
    blocks: Blocks,
    inner: Box<dyn DataKernel>,
}

impl ChannelsFirst {
    pub fn offer(problem: &Problem) -> Offer<Box<dyn DataKernel>> {
        let blocks = Blocks::new(problem)?;
        Ok(Box::new(ChannelsFirst { inner: Sliding::offer(&blocks.inner_problem())?, blocks }))
    }
}

impl DataKernel for ChannelsFirst {
    fn weights_layout(&self) -> WeightsLayout {
        WeightsLayout::GroupLines
    }

    fn scratch(&self) -> ScratchSize {
        self.blocks.scratch(self.inner.scratch())
    }

    /// Panics if the epilogue has more than a bias and post-ops without operands.
    fn run(&self, call: DataCall<'_>, resources: &mut Resources<'_>) {
        let blocks = &self.blocks;
        let cpu = blocks.problem.cpu;
        let Shapes { src, dst } = blocks.problem.check(&call);
        let DataCall { batch, input, weights, output, epilogue, .. } = call;
        let (bias, epilogue) = epilogue.split_bias();
        assert!(epilogue.ignores_places());
        let reads_output = epilogue.ops.iter().any(|op| matches!(op, PostOp::Sum(_)));
        let output = SharedOutput::new(output);
        let workers = blocks.workers(batch, resources);
        resources.share(
            workers,
            batch * blocks.count(),
            self.scratch().per_worker(),
            &|tasks, mut scratch| {
                let [own_input, own_output, own_bias] = blocks.buffers(&mut scratch);
                for task in tasks {
                    let image = task / blocks.count();
                    let index = task % blocks.count();
                    let channels = blocks.channels(index);
                    // SAFETY: each task has some channels of an image to itself.
                    let results = unsafe { output.part(planes(dst, image, &channels)) };
                    blocks.read(input, src, image, &channels, own_input);
                    if reads_output {
                        blocks.read(results.as_slice(), dst, 0, &(0..channels.len()), own_output);
                    }
                    let addend = bias.map(|bias| {
                        own_bias[channels.len()..].fill(0.0);
                        convert(
                            cpu,
                            bias.skip(channels.start).head(channels.len()),
                            SliceMut::F32(own_bias),
                        );
                        (
                            Operand {
                                data: Slice::F32(own_bias),
                                broadcast: Broadcast::PER_COLUMN,
                            },
                            1.0,
                        )
                    });
                    let call = DataCall {
                        batch: 1,
                        input: Slice::F32(own_input),
                        weights: weights.skip(blocks.weights(index).start),
                        prepared: &[],
                        output: SliceMut::F32(own_output),
                        epilogue: Epilogue { addend, ..epilogue },
                    };

                    self.inner.run(call, &mut Resources::alone(scratch.reborrow()));
                    blocks.transposition(dst, &channels).reversed().copy(
                        cpu,
                        Slice::F32(own_output),
                        results,
                    );
                }
            },
        );
    }
}

#[derive(Debug)]
pub(super) struct ChannelsFirstGradient {
    blocks: Blocks,
    inner: GradientKernel,
}

impl ChannelsFirstGradient {
    pub fn offer(problem: &Problem) -> Offer<GradientKernel> {
        let blocks = Blocks::new(problem)?;
        let kernel = ChannelsFirstGradient {
            inner: SlidingGradient::offer(&blocks.inner_problem())?,
            blocks,
        };
        let count = kernel.blocks.count();
        let shape = SplitShape {
            layout: WeightsLayout::GroupLines,
            len: kernel.blocks.weights(count).start,
            splits: tuning::WANTED_TASKS.div_ceil(count).min(problem.geometry.batch).max(1),
            scratch: kernel.scratch(),
        };
        Ok(GradientKernel::new(problem, shape, Box::new(kernel)))
    }

    fn scratch(&self) -> ScratchSize {
        self.blocks.scratch(self.inner.scratch(false))
    }
}

impl SplitKernel for ChannelsFirstGradient {
    fn run(&self, splits: &Splits<'_>, resources: &mut Resources<'_>) {
        let blocks = &self.blocks;
        let Shapes { src, dst } = splits.shapes;
        let workers = blocks.workers(dst.batch, resources);
        resources.share(
            workers,
            splits.count * blocks.count(),
            self.scratch().per_worker(),
            &|tasks, mut scratch| {
                let [own_input, own_output, own_bias] = blocks.buffers(&mut scratch);
                for task in tasks {
                    let split = task / blocks.count();
                    let index = task % blocks.count();
                    let channels = blocks.channels(index);
                    // SAFETY: each task has a block of a split to itself.
                    let weights = unsafe { splits.weights_of(split, blocks.weights(index)) };
                    weights.fill(0.0);
                    own_bias.fill(0.0);
                    for image in part(dst.batch, splits.count, split) {
                        blocks.read(splits.input, src, image, &channels, own_input);
                        blocks.read(splits.output, dst, image, &channels, own_output);
                        let call = GradientCall {
                            batch: 1,
                            input: Slice::F32(own_input),
                            output: Slice::F32(own_output),
                            weights: SliceMut::F32(weights),
                            bias: splits
                                .bias_source
                                .map(|source| (SliceMut::F32(own_bias), source)),
                            accumulate: true,
                        };
                        self.inner.run(call, &mut Resources::alone(scratch.reborrow()));
                    }
                    // SAFETY: as above.
                    if let Some(bias) = unsafe { splits.bias_of(split, channels.clone()) } {
                        bias.copy_from_slice(&own_bias[..channels.len()]);
                    }
                }
            },
        );
    }
}
