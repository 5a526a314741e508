//! What all weight-gradient kernels share: the sum over pixels is cut into splits that the problem
//! alone decides, each split gets a copy of the gradient, and the copies are added in order.

use std::fmt::Debug;
use std::ops::Range;

use super::geometry::{Direction, Sides};
use super::{Problem, WeightsLayout};
use crate::data::Shared;
use crate::parallel::part;
use crate::partials::{add_rows, add_up};
use crate::{Cpu, Resources, ScratchSize, Slice, SliceMut};

/// Splits aim to make this many tasks, so that a large machine has work for every core.
pub(super) const WANTED_TASKS: usize = 64;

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
    pub sides: Sides,
    pub input: Slice<'a>,
    pub output: Slice<'a>,
    pub count: usize,
    /// `count` f32 copies of the weights, end to end.
    pub weights: Shared<'a>,
    bias: Option<(Shared<'a>, BiasSource)>,
}

pub(super) trait SplitKernel: Debug + Send + Sync {
    /// Writes every element of each copy, and calls [`Splits::sum_bias`] so that the shares of each
    /// split and channel start with number 0 and cover the pixels between them.
    fn run(&self, splits: &Splits<'_>, resources: &mut Resources<'_>);
}

/// The columns of a bias gradient that are summed at a time.
const BIAS_COLUMNS: usize = 256;

impl Splits<'_> {
    /// Adds a `share` of the pixels to the `columns` of a split's bias gradient, or starts those with
    /// them if `first`. Kernels call it for pixels that they have just had in cache.
    ///
    /// # Safety
    /// Nothing else may be summing the same split and share of the channels.
    pub unsafe fn sum_bias(&self, split: usize, share: Share, columns: Share, first: bool) {
        let Some((sums, source)) = &self.bias else { return };
        let (data, image) = match source {
            BiasSource::Input => (self.input, self.sides.read),
            BiasSource::Output => (self.output, self.sides.written),
        };
        let (pixels, columns) = (share.of(image.pixels()), columns.of(image.channels));
        let at = split * image.channels;
        // SAFETY: the caller's promise; different shares are disjoint.
        let sums = unsafe { sums.f32_part(at + columns.start..at + columns.end) };
        if first {
            sums.fill(0.0);
        }
        let data = data.skip(pixels.start * image.channels + columns.start);
        // A share is summed from zero, which keeps the chains of additions short.
        for (index, sums) in sums.chunks_mut(BIAS_COLUMNS).enumerate() {
            let own = &mut [0.0; BIAS_COLUMNS][..sums.len()];
            add_rows(self.cpu, data.skip(index * BIAS_COLUMNS), pixels.len(), image.channels, own);
            sums.iter_mut().zip(own).for_each(|(sum, own)| *sum += *own);
        }
    }

    pub fn bias_source(&self) -> Option<BiasSource> {
        self.bias.as_ref().map(|bias| bias.1)
    }

    /// Some `channels` of a split's bias gradient, if that is the output's, for a kernel that sums
    /// them itself.
    ///
    /// # Safety
    /// Nothing else may access them while the result lives.
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn output_bias(&self, split: usize, channels: Range<usize>) -> Option<&mut [f32]> {
        let Some((sums, BiasSource::Output)) = &self.bias else { return None };
        let at = split * self.sides.written.channels;
        // SAFETY: the caller's promise.
        Some(unsafe { sums.f32_part(at + channels.start..at + channels.end) })
    }

    /// The elements `range` of a split's copy of the weights, which has `len` in all.
    ///
    /// # Safety
    /// Nothing else may access them while the result lives.
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn copy(&self, split: usize, len: usize, range: Range<usize>) -> &mut [f32] {
        // SAFETY: the caller's promise.
        unsafe { self.weights.f32_part(split * len + range.start..split * len + range.end) }
    }
}

/// The fraction from `part.start / whole` to `part.end / whole` of something.
#[derive(Clone, Debug)]
pub(super) struct Share {
    pub part: Range<usize>,
    pub whole: usize,
}

impl Share {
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
        let Sides { read, written } = Direction::Forward.sides(&self.problem.geometry);
        let copies = if splits == 1 && overwrites_f32 { 0 } else { splits };
        scratch
            .and_shared::<f32>(copies.saturating_mul(len))
            .and_shared::<f32>(splits * read.channels.max(written.channels))
    }

    /// Computes the pass.
    pub fn run(&self, call: GradientCall<'_>, resources: &mut Resources<'_>) {
        let GradientCall { batch, input, output, mut weights, bias, accumulate } = call;
        let (cpu, SplitShape { len, splits: count, .. }) = (self.problem.cpu, self.shape);
        let sides = Direction::Forward.sides(&self.problem.with_batch(batch));
        assert!(input.len() >= sides.read.len() && output.len() >= sides.written.len());
        assert!(input.kind() == self.problem.kind && output.kind() == self.problem.kind);

        assert!(weights.as_slice().len() >= len);

        let resources = &mut resources.reborrow();
        let direct = count == 1 && !accumulate && matches!(weights, SliceMut::F32(_));
        let copies = resources.scratch.take::<f32>(if direct { 0 } else { count * len });
        let channels = match bias {
            None => 0,
            Some((_, BiasSource::Input)) => sides.read.channels,
            Some((_, BiasSource::Output)) => sides.written.channels,
        };
        let bias_copies = resources.scratch.take::<f32>(count * channels);
        let splits = Splits {
            cpu,
            sides,
            input,
            output,
            count,
            weights: Shared::new(if direct { weights.reborrow() } else { SliceMut::F32(copies) }),
            bias: bias.as_ref().map(|bias| (Shared::new(SliceMut::F32(bias_copies)), bias.1)),
        };
        self.kernel.run(&splits, resources);
        if !direct {
            add_up(cpu, copies, [count, len, len], weights, accumulate, resources);
        }
        if let Some((bias, _)) = bias {
            add_up(cpu, bias_copies, [count, channels, channels], bias, accumulate, resources);
        }
    }
}
