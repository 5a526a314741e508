//! A *patch*: the inputs of a box of outputs at one line of channels, dense, zero-padded and in f32.

use std::ops::Range;

use super::channels::Channels;
use crate::conv::grid::PixelBox;
use crate::conv::phase::Phase;
use crate::cpu::tuning;
use crate::format::Image;
use crate::micro::depthwise::PatchPrefetch;
use crate::micro::depthwise::gather::{Gather, PixelRun};
use crate::ranges::{even_block, inside, reach};
use crate::{LINE, Slice};

/// A dense window along depth, height and width, which reads some planes.
#[derive(Clone, Copy)]
pub(super) struct PatchWindow {
    pub taps: [usize; 3],
    pub strides: [usize; 3],
    pub planes: usize,
}

impl PatchWindow {
    /// The patch for a box of `outputs`.
    pub fn patch(&self, outputs: [usize; 3]) -> Patch {
        let size = std::array::from_fn(|axis| {
            reach(outputs[axis], self.strides[axis], self.taps[axis].max(1))
        });
        Patch { size, column_classes: 1, planes: self.planes }
    }

    /// The same, with its columns sorted so that neighbouring outputs read adjacent lines.
    pub fn destrided_patch(&self, outputs: [usize; 3]) -> Patch {
        let mut patch = self.patch(outputs);
        if outputs[2] > 1 {
            patch.column_classes = self.strides[2];
            patch.size[2] = patch.size[2].next_multiple_of(patch.column_classes);
        }
        patch
    }

    /// The largest box, within `outputs`, whose patch suits the first-level cache.
    pub fn best_box(&self, outputs: [usize; 3]) -> [usize; 3] {
        let lines = |size| self.patch(size).len() / LINE;
        let budget =
            tuning::PATCH_LINES.max(lines([1; 3]).saturating_mul(tuning::MIN_PATCH_WINDOWS));
        let mut size = outputs;
        while lines(size) > budget {
            // Cut the axis whose overlap with the next box is the smallest share of it. The width counts
            // half, as long rows fill the tiles.
            let slack = |axis: usize| {
                size[axis] * self.strides[axis] * 16
                    / self.taps[axis].max(1)
                    / if axis == 2 { 2 } else { 1 }
            };
            let Some(axis) = (0..3).filter(|&axis| size[axis] > 1).max_by_key(|&axis| slack(axis))
            else {
                break;
            };
            size[axis] = even_block(outputs[axis], size[axis] - size[axis].div_ceil(4), 1);
        }
        size
    }
}

/// The shape of a patch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Patch {
    /// Lines along depth, height and width.
    size: [usize; 3],
    /// In each row, the columns that are equal modulo this are adjacent.
    column_classes: usize,
    planes: usize,
}

impl Patch {
    pub fn len(&self) -> usize {
        self.size.iter().fold(self.planes * LINE, |len, &size| len.saturating_mul(size))
    }

    /// The most [`PixelRun`]s that filling it takes.
    pub fn max_runs(&self) -> usize {
        self.size[0] * self.size[1] * self.column_classes
    }

    /// The offset of a line.
    pub fn at(&self, plane: usize, [d, h, w]: [usize; 3]) -> usize {
        let column = match self.column_classes {
            1 => w,
            classes => w % classes * (self.size[2] / classes) + w / classes,
        };
        (((plane * self.size[0] + d) * self.size[1] + h) * self.size[2] + column) * LINE
    }
}

/// The part of an image that a patch holds.
pub(super) struct PatchSource<'a> {
    pub data: Slice<'a>,
    pub shape: Image,
    pub image: usize,
    /// Undilated.
    pub phases: [&'a Phase; 3],
    /// The box of outputs, in the phases' numbering.
    pub outputs: [Range<usize>; 3],
}

impl<'a> PatchSource<'a> {
    /// `None` if `phases` have no outputs in the box.
    pub fn new(
        data: Slice<'a>,
        shape: Image,
        phases: [&'a Phase; 3],
        outputs: PixelBox,
    ) -> Option<Self> {
        let PixelBox { images, axes: mut outputs } = outputs;
        for (outputs, phase) in outputs.iter_mut().zip(phases) {
            outputs.end = outputs.end.min(phase.dst.count);
        }
        let is_empty = outputs.iter().any(Range::is_empty);
        (!is_empty).then_some(PatchSource { data, shape, image: images.start, phases, outputs })
    }

    /// The lines that the outputs read along `axis`.
    fn extent(&self, axis: usize) -> usize {
        reach(self.outputs[axis].len(), self.phases[axis].stride(), self.phases[axis].taps)
    }

    /// Where one of those is in the image.
    fn position(&self, axis: usize, index: usize) -> isize {
        self.phases[axis].position(self.outputs[axis].start, index)
    }

    /// The pixel of the image that is nearest to a place in the patch.
    fn nearest_pixel(&self, place: [usize; 3]) -> usize {
        let at = std::array::from_fn(|axis| {
            self.position(axis, place[axis]).clamp(0, self.shape.size[axis] as isize - 1) as usize
        });
        self.shape.pixel(self.image, at)
    }

    /// What to prefetch for the patch of `line`. After the last line comes the first of the next box,
    /// which is likely the same one further on.
    pub fn prefetch(&self, channels: &Channels, mut line: usize) -> PatchPrefetch {
        let [_, height, width] = self.phases;
        let extents: [usize; 3] = std::array::from_fn(|axis| self.extent(axis));
        let mut first = self.nearest_pixel([0; 3]);
        let last = self.nearest_pixel(extents.map(|extent| extent.max(1) - 1));
        let spanned = last - first + 1;
        if line == channels.lines() {
            line = 0;
            let columns = &self.outputs[2];
            let row_goes_on = columns.end < width.dst.count;
            first = if row_goes_on { first + columns.len() * width.per_output } else { last + 1 };
        }
        // At most twice the lines that are needed may be fetched: as one run, or else as rows.
        let max_lines = 2 * extents.iter().product::<usize>();
        let (row_lines, rows) = match spanned <= max_lines {
            true => (spanned, 1),
            false => (extents[2] * width.per_tap, extents[1]),
        };
        let pitch = self.shape.pitch * self.data.dtype().bytes();
        PatchPrefetch {
            next: self.data.address(
                first * self.shape.pitch + self.shape.blocks.offset(channels.source(line * LINE)),
            ),
            pitch,
            row_lines,
            lines_left: row_lines,
            row_gap: (self.shape.width() * height.per_tap)
                .wrapping_sub(row_lines)
                .wrapping_mul(pitch),
            count: if row_lines * rows <= max_lines { row_lines * rows } else { 0 },
        }
    }

    /// Lists in `runs` what is to be copied into `to`, and zeroes its padding, which stays the same
    /// for every line. Rows whose height is in the padding are never read, and are left alone.
    pub fn lay_out<'r>(
        &self,
        patch: &Patch,
        to: &mut [f32],
        runs: &'r mut [PixelRun],
    ) -> Gather<'r> {
        let [depth, height, width] = self.phases;
        let depths = depth.inside(self.outputs[0].start, self.extent(0));
        let heights = height.inside(self.outputs[1].start, self.extent(1));
        let classes = patch.column_classes;
        let step = width.per_tap * classes;
        let plane_pitch = patch.len() / patch.planes;
        let mut run_count = 0;
        for class in 0..classes.min(width.taps) {
            let count = (self.extent(2) - class).div_ceil(classes);
            let unpadded = inside(self.position(2, class), step, count, width.src_size);
            let first = patch.at(0, [0, 0, class]);
            for d in 0..self.extent(0) {
                let columns = if depths.contains(&d) { unpadded.clone() } else { 0..0 };
                for h in heights.clone() {
                    let row = first + (d * patch.size[1] + h) * patch.size[2] * LINE;
                    if columns.len() < count {
                        for plane in to.chunks_exact_mut(plane_pitch) {
                            plane[row..][..columns.start * LINE].fill(0.0);
                            plane[row..][columns.end * LINE..count * LINE].fill(0.0);
                        }
                    }
                    if columns.is_empty() {
                        continue;
                    }
                    let w = class + columns.start * classes;
                    let at = [self.position(0, d), self.position(1, h), self.position(2, w)];
                    runs[run_count] = PixelRun {
                        from: self.shape.pixel(self.image, at.map(|at| at as usize))
                            * self.shape.pitch,
                        to: row + columns.start * LINE,
                        count: columns.len(),
                    };
                    run_count += 1;
                }
            }
        }
        let Image { pitch, blocks, .. } = self.shape;
        Gather { runs: &runs[..run_count], pitch: step * pitch, plane_pitch, blocks }
    }
}
