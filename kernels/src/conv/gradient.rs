//! What all weight-gradient kernels share: the sum over pixels is cut into splits that the problem
//! alone decides, each split gets a copy of the gradient, and the copies are added in order.

use std::fmt::Debug;
use std::ops::Range;

use super::geometry::{Direction, Shapes};
use super::problem::{Problem, WeightsLayout};
use crate::ranges::{part, shifted};
use crate::reduce::{add_rows, add_splits};
use crate::runtime::SharedOutput;
use crate::{Cpu, DataType, LINE, Resources, ScratchSize, Slice, SliceMut};

/// The tensor whose pixels add up to the bias gradient.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BiasSource {
    /// [`GradientCall::input`], for a deconvolution.
    Input,
    /// [`GradientCall::output`], for a convolution.
    Output,
}

/// The operands of a backward-weights pass.
pub struct GradientCall<'a> {
    /// The number of images.
    pub batch: usize,
    /// The tensor on the convolution's input side.
    pub input: Slice<'a>,
    /// The tensor on the convolution's output side.
    pub output: Slice<'a>,
    /// Receives the gradient, in the kernel's layout.
    pub weights: SliceMut<'a>,
    /// Receives the bias gradient.
    pub bias: Option<(SliceMut<'a>, BiasSource)>,
    /// Whether to add to the gradients instead of replacing them.
    pub accumulate: bool,
}

/// The sizes that a [`SplitKernel`] has chosen.
#[derive(Clone, Copy, Debug)]
pub(super) struct SplitShape {
    pub layout: WeightsLayout,
    /// The elements of the weights, padding included.
    pub len: usize,
    pub splits: usize,
    pub scratch: ScratchSize,
}

/// The inputs of a call, whose lengths have been checked, and the copies to fill.
pub(super) struct Splits<'a> {
    pub cpu: Cpu,
    pub shapes: Shapes,
    pub input: Slice<'a>,
    pub output: Slice<'a>,
    pub count: usize,
    /// `count` f32 copies of the weights, end to end.
    pub weights: SharedOutput<'a>,
    /// The elements in each.
    pub weights_len: usize,
    /// Likewise for the bias. They are empty if it has no source.
    bias: SharedOutput<'a>,
    pub bias_source: Option<BiasSource>,
}

pub(super) trait SplitKernel: Debug + Send + Sync {
    /// Writes every element of each copy. For each split and channel it calls [`Splits::sum_bias`] with
    /// fractions of the pixels, of which the first says so; all the splits' fractions make the whole.
    fn run(&self, splits: &Splits<'_>, resources: &mut Resources<'_>);
}

/// The channels of a bias gradient that are summed at a time, on the stack.
const BIAS_CHANNELS: usize = 256;

/// Adds `rows` adjacent rows of up to a line to `sums`. Several of them side by side fill the vectors.
pub(super) fn add_short_rows(cpu: Cpu, data: Slice<'_>, rows: usize, sums: &mut [f32]) {
    const JOINED: usize = 4 * LINE;
    let width = sums.len();
    let abreast = JOINED / width;
    let joined = &mut [0.0; JOINED][..abreast * width];
    add_rows(cpu, data, rows / abreast, joined.len(), joined);
    let rest = rows % abreast * width;
    add_rows(cpu, data.skip(rows * width - rest), 1, 0, &mut joined[..rest]);
    for row in joined.chunks_exact(width) {
        sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
    }
}

impl Splits<'_> {
    /// Adds some `pixels` to some `channels` of a split's bias gradient, or starts those with them if
    /// `is_first`. Kernels call it for pixels that they have just had in cache.
    ///
    /// # Safety
    /// Nothing else may be summing the same split and fraction of the channels.
    pub unsafe fn sum_bias(
        &self,
        split: usize,
        pixels: Fraction,
        channels: Fraction,
        is_first: bool,
    ) {
        let (data, image) = match self.bias_source {
            None => return,
            Some(BiasSource::Input) => (self.input, self.shapes.src),
            Some(BiasSource::Output) => (self.output, self.shapes.dst),
        };
        let pixels = pixels.of(image.pixels());
        let channels = channels.of(image.channels);
        // SAFETY: the caller's promise; different fractions are disjoint.
        let sums =
            unsafe { self.bias.typed_part::<f32>(shifted(&channels, split * image.channels)) };
        if is_first {
            sums.fill(0.0);
        }
        if !image.is_channels_last() {
            for run in image.blocks.runs(channels.clone()) {
                // The whole block is summed, so that the order does not depend on the fraction.
                let first_lane = run.start % image.pitch;
                let block = data.skip(image.blocks.offset(run.start - first_lane));
                let lanes = &mut [0.0; LINE][..image.pitch];
                for (pixels, first) in image.adjacent_pixels(pixels.clone()) {
                    add_short_rows(self.cpu, block.skip(first * image.pitch), pixels.len(), lanes);
                }
                let own = &mut sums[run.start - channels.start..run.end - channels.start];
                own.iter_mut().zip(&lanes[first_lane..]).for_each(|(sum, lane)| *sum += lane);
            }
            return;
        }
        let data = data.skip(pixels.start * image.channels + channels.start);
        if channels.len() == image.channels && image.channels < LINE {
            return add_short_rows(self.cpu, data, pixels.len(), sums);
        }
        // These pixels are summed from zero, which keeps the chains of additions short.
        for (index, sums) in sums.chunks_mut(BIAS_CHANNELS).enumerate() {
            let own = &mut [0.0; BIAS_CHANNELS][..sums.len()];
            add_rows(self.cpu, data.skip(index * BIAS_CHANNELS), pixels.len(), image.channels, own);
            sums.iter_mut().zip(own).for_each(|(sum, own)| *sum += *own);
        }
    }

    /// Some `channels` of a split's bias gradient, if that is the output's, for a kernel that sums
    /// them itself.
    ///
    /// # Safety
    /// Nothing else may access them while the result lives.
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn output_bias(&self, split: usize, channels: Range<usize>) -> Option<&mut [f32]> {
        self.bias_source.filter(|&source| source == BiasSource::Output)?;
        // SAFETY: the caller's promise.
        unsafe { self.bias_of(split, channels) }
    }

    /// Likewise whichever tensor the bias gradient is the sum of, if it has one and both have the same channels.
    ///
    /// # Safety
    /// Nothing else may access them while the result lives.
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn bias_of(&self, split: usize, channels: Range<usize>) -> Option<&mut [f32]> {
        let own = shifted(&channels, split * self.shapes.dst.channels);
        // SAFETY: the caller's promise.
        self.bias_source.map(|_| unsafe { self.bias.typed_part(own) })
    }

    /// The elements `range` of a split's copy of the weights.
    ///
    /// # Safety
    /// Nothing else may access them while the result lives.
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn weights_of(&self, split: usize, range: Range<usize>) -> &mut [f32] {
        // SAFETY: the caller's promise.
        unsafe { self.weights.typed_part(shifted(&range, split * self.weights_len)) }
    }
}

/// The fraction from `part.start / whole` to `part.end / whole` of something.
#[derive(Clone, Debug)]
pub(super) struct Fraction {
    pub part: Range<usize>,
    pub whole: usize,
}

impl Fraction {
    fn of(&self, len: usize) -> Range<usize> {
        let boundary = |index| part(len, self.whole.max(1), index).start;
        boundary(self.part.start)..boundary(self.part.end)
    }
}

/// A kernel for a backward-weights pass, tuned to one problem.
#[derive(Debug)]
pub struct GradientKernel {
    problem: Problem,
    shape: SplitShape,
    kernel: Box<dyn SplitKernel>,
}

impl GradientKernel {
    pub(super) fn new(problem: &Problem, shape: SplitShape, kernel: Box<dyn SplitKernel>) -> Self {
        assert!(problem.direction == Direction::Forward);
        GradientKernel { problem: *problem, shape, kernel }
    }

    /// The layout of [`GradientCall::weights`].
    pub fn weights_layout(&self) -> WeightsLayout {
        self.shape.layout
    }

    /// The scratch that `run` needs. `overwrites_f32` promises an f32 gradient that is not
    /// accumulated, which a lone split can write directly.
    pub fn scratch(&self, overwrites_f32: bool) -> ScratchSize {
        let SplitShape { len, splits, scratch, .. } = self.shape;
        let Shapes { src, dst } = self.problem.shapes();
        let copies = if splits == 1 && overwrites_f32 { 0 } else { splits };
        scratch
            .and_shared::<f32>(copies.saturating_mul(len))
            .and_shared::<f32>(splits * src.channels.max(dst.channels))
    }

    /// Computes the pass.
    pub fn run(&self, call: GradientCall<'_>, resources: &mut Resources<'_>) {
        let GradientCall { batch, input, output, mut weights, bias, accumulate } = call;
        let Problem { cpu, dtype, .. } = self.problem;
        let SplitShape { len, splits: count, .. } = self.shape;
        let shapes = self.problem.shapes_of(batch);
        assert!(input.len() >= shapes.src.len() && output.len() >= shapes.dst.len());
        assert!(input.dtype() == dtype && output.dtype() == dtype && weights.len() >= len);

        let resources = &mut resources.reborrow();
        let is_direct = count == 1 && !accumulate && weights.dtype() == DataType::F32;
        let copies = resources.scratch.take::<f32>(if is_direct { 0 } else { count * len });
        let bias_source = bias.as_ref().map(|&(_, source)| source);
        let channels = match bias_source {
            None => 0,
            Some(BiasSource::Input) => shapes.src.channels,
            Some(BiasSource::Output) => shapes.dst.channels,
        };
        let bias_copies = resources.scratch.take::<f32>(count * channels);
        let splits = Splits {
            cpu,
            shapes,
            input,
            output,
            count,
            weights: SharedOutput::new(if is_direct {
                weights.reborrow()
            } else {
                SliceMut::F32(copies)
            }),
            weights_len: len,
            bias: SharedOutput::new(SliceMut::F32(bias_copies)),
            bias_source,
        };
        self.kernel.run(&splits, resources);
        if !is_direct {
            add_splits(cpu, copies, count, weights.head(len), accumulate, resources);
        }
        if let Some((bias, _)) = bias {
            add_splits(cpu, bias_copies, count, bias.head(channels), accumulate, resources);
        }
    }
}
