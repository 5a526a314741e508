//! Max and average pooling of dense channels-last tensors. Vectors run across the channels, if those
//! are enough.

mod backward;
mod forward;

use std::ops::Range;

use crate::cpu::tuning::{POOL_BACKWARD_FLAT_MAX_CHANNELS, POOL_BACKWARD_FLAT_MIN_OUTPUTS};
use crate::format::{Axis, ChannelLayout, Image, LINE, Slice, SliceMut};
use crate::ranges::inside;
use crate::simd::{Backend, Stored, entry};

/// Where the windows along one axis are.
#[derive(Clone, Copy, Debug)]
pub struct PoolAxis {
    /// The sizes, and unless the axis is adaptive the windows.
    pub axis: Axis,
    /// Whether the windows are whatever shares the input evenly between the outputs.
    pub adaptive: bool,
    /// The padded size, if an average counts the padding.
    pub counted: Option<usize>,
}

/// The taps of one window, along one axis, that are not padding.
#[derive(Clone, Copy)]
pub(crate) struct Taps {
    first: usize,
    step: usize,
    count: usize,
    /// What an average divides by.
    divisor: usize,
}

impl Taps {
    /// The input position of a tap.
    #[inline(always)]
    fn at(self, tap: usize) -> usize {
        self.first + tap * self.step
    }

    /// The tap that reads `position`, if any does.
    pub fn find(self, position: usize) -> Option<usize> {
        (0..self.count).find(|&tap| self.at(tap) == position)
    }
}

/// What an average multiplies its sum by.
#[inline(always)]
fn share(depths: Taps, heights: Taps, columns: Taps) -> f32 {
    (depths.divisor as f32 * heights.divisor as f32 * columns.divisor as f32).recip()
}

impl PoolAxis {
    #[inline(always)]
    pub(crate) fn taps(&self, at: usize) -> Taps {
        let Axis { input, output, kernel, stride, dilation, padding } = self.axis;
        if self.adaptive {
            let first = at * input / output;
            let count = ((at + 1) * input).div_ceil(output) - first;
            return Taps { first, step: 1, count, divisor: count };
        }
        let start = (at * stride) as isize - padding as isize;
        let taps = inside(start, dilation, kernel, input);
        Taps {
            first: (taps.start * dilation).wrapping_add_signed(start),
            step: dilation,
            count: taps.len(),
            divisor: self.counted.map_or(taps.len(), |padded| kernel.min(padded - at * stride)),
        }
    }
}

/// A pooling problem. Its tensors have one type.
#[derive(Clone, Copy, Debug)]
pub struct Pooling {
    /// The number of images.
    pub batch: usize,
    /// The number of channels.
    pub channels: usize,
    /// Depth, height and width.
    pub axes: [PoolAxis; 3],
    /// Whether it takes the largest, and not the average.
    pub max: bool,
}

impl Pooling {
    /// The distance between the pixels of the backward pass's sums. A load waits for a partial store
    /// that it overlaps, so a few channels get a whole line, unless their windows go side by side.
    pub(crate) fn sums_pitch(&self) -> usize {
        let is_flat = self.channels <= POOL_BACKWARD_FLAT_MAX_CHANNELS
            && forward::flat_outputs(self).len() >= POOL_BACKWARD_FLAT_MIN_OUTPUTS;
        if is_flat { self.channels } else { self.channels.max(LINE) }
    }

    #[inline(always)]
    pub(crate) fn src(&self) -> Image {
        let [d, h, w] = &self.axes;
        let size = [d.axis.input, h.axis.input, w.axis.input];
        Image::new(self.batch, size, self.channels, ChannelLayout::Last)
    }

    #[inline(always)]
    pub(crate) fn dst(&self) -> Image {
        let [d, h, w] = &self.axes;
        let size = [d.axis.output, h.axis.output, w.axis.output];
        Image::new(self.batch, size, self.channels, ChannelLayout::Last)
    }
}

/// One row of windows, whose gradients go to some rows of one plane of the input.
pub(crate) struct WindowRow<'a> {
    /// From the windows' image on. Only a maximum reads it.
    pub src: Slice<'a>,
    /// The row's gradients.
    pub diff_dst: Slice<'a>,
    pub depths: Taps,
    pub heights: Taps,
    /// The tap along the depth that reads the plane.
    pub depth_tap: usize,
    /// The plane's rows that get gradients.
    pub rows: Range<usize>,
    /// The distance between the sums of neighbouring pixels.
    pub pitch: usize,
}

/// Computes as many rows of the output as `dst` has, from `first_row` on.
pub(crate) type ForwardFn = fn(&Pooling, src: Slice<'_>, first_row: usize, dst: SliceMut<'_>);

pub(crate) const fn forward_kernel<S: Backend, T: Stored<S>>() -> ForwardFn {
    entry!(S, forward::forward::<S, T>, problem, src, first_row, dst)
}

pub(crate) struct Kernels {
    pub forward: ForwardFn,
    /// Adds to `sums`, which has the input's rows. The first of equal maxima gets the gradient.
    pub backward: fn(&Pooling, &WindowRow<'_>, sums: &mut [f32]),
}

impl Kernels {
    pub const fn new<S: Backend, T: Stored<S>>() -> Kernels {
        Kernels {
            forward: forward_kernel::<S, T>(),
            backward: entry!(S, backward::backward::<S, T>, problem, windows, sums),
        }
    }
}
