//! What the passes of the flat kernel share: the boxes of outputs, and the copy of each box's inputs.

use crate::conv::geometry::Direction;
use crate::conv::grid::{Grid, PixelBox};
use crate::conv::problem::{Offer, Problem};
use crate::cpu::tuning;
use crate::format::Image;
use crate::micro::copy::{Loop, LoopNest};
use crate::micro::depthwise::flat::FlatTerms;
use crate::ranges::{even_block, inside};
use crate::{LINE, Slice, SliceMut};

#[derive(Debug)]
pub(super) struct FlatPlan {
    pub problem: Problem,
    pub channels: usize,
    pub period: usize,
    /// The most rows and columns in a box, which is one pixel deep.
    pub rows: usize,
    pub columns: usize,
    /// How far a window reaches beyond its first pixel, along each axis.
    halo: [usize; 3],
    /// Where each tap reads in the patch, in the order of the weights.
    offsets: Vec<usize>,
}

impl FlatPlan {
    pub fn new(problem: &Problem) -> Offer<FlatPlan> {
        let geometry = &problem.geometry;
        let channels = geometry.groups;
        if geometry.inputs != 1 || geometry.outputs != 1 || channels >= LINE {
            return Err("it is not depthwise with fewer than 16 channels");
        }
        if !problem.is_channels_last() {
            return Err("the activations are not channels-last");
        }
        if geometry.has_stride() {
            return Err("the stride is not 1");
        }

        let halo = geometry.axes.map(|axis| (axis.kernel - 1) * axis.dilation);
        let window =
            (halo[1] + 1).saturating_mul(halo[2] + 1).saturating_mul(geometry.axes[0].kernel);
        if window.saturating_mul(channels) > tuning::FLAT_MAX_WINDOW {
            return Err("the window is huge");
        }
        let lanes = problem.cpu.f32_passes().flat_depthwise.lanes;
        let period = channels * (lanes >> channels.trailing_zeros().min(lanes.ilog2()));

        // A box is at least twice its halo, which would otherwise be most of what is copied.
        let dst = problem.shapes().dst;
        let box_pixels = tuning::FLAT_BOX_ELEMENTS / channels;
        let min_rows = dst.height().min(2 * halo[1].max(1));
        let columns = even_block(dst.width(), box_pixels.max(2 * halo[2]), 1);
        let rows = even_block(dst.height(), (box_pixels / columns).max(min_rows), 1);
        let mut plan = FlatPlan {
            problem: *problem,
            channels,
            period,
            rows,
            columns,
            halo,
            offsets: Vec::new(),
        };
        plan.offsets = (0..geometry.taps()).map(|tap| plan.offset(tap)).collect();
        Ok(plan)
    }

    fn offset(&self, tap: usize) -> usize {
        let geometry = &self.problem.geometry;
        let [_, height, width] = geometry.axes;
        let place = if self.problem.direction == Direction::Forward {
            tap
        } else {
            geometry.taps() - 1 - tap
        };
        let row = place / width.kernel;
        row / height.kernel * self.plane_pitch()
            + row % height.kernel * height.dilation * self.row_pitch()
            + place % width.kernel * width.dilation * self.channels
    }

    /// The distance between the rows of a patch.
    pub fn row_pitch(&self) -> usize {
        (self.columns + self.halo[2]) * self.channels
    }

    /// The distance between the parts of a patch that the taps along the depth read.
    fn plane_pitch(&self) -> usize {
        (self.rows + self.halo[1]) * self.row_pitch()
    }

    /// With a spare period, as sums are computed in whole ones.
    pub fn patch_len(&self) -> usize {
        self.problem.geometry.axes[0].kernel * self.plane_pitch() + self.period
    }

    pub fn grid(&self, dst: Image) -> Grid {
        Grid::per_image(dst.batch, dst.size, [1, self.rows, self.columns])
    }

    /// Copies the inputs of a box to `patch`, with zeros for the padding.
    pub fn fill_patch<'a>(
        &'a self,
        data: Slice<'_>,
        src: Image,
        outputs: &PixelBox,
        patch: &'a mut [f32],
    ) -> FlatTerms<'a> {
        let axes = &self.problem.geometry.axes;
        let [front, top, left] = std::array::from_fn(|axis| {
            let padding = match self.problem.direction {
                Direction::Forward => axes[axis].padding as isize,
                Direction::Backward => self.halo[axis] as isize - axes[axis].padding as isize,
            };
            outputs.axes[axis].start as isize - padding
        });
        let height = outputs.axes[1].len() + self.halo[1];
        let rows = inside(top, 1, height, src.height());
        let columns = inside(left, 1, outputs.axes[2].len() + self.halo[2], src.width());
        let own = columns.start * self.channels..columns.end * self.channels;
        let pitch = self.row_pitch();
        for (tap, plane) in patch.chunks_mut(self.plane_pitch()).take(axes[0].kernel).enumerate() {
            let depth = (tap * axes[0].dilation).wrapping_add_signed(front);
            if depth >= src.size[0] || rows.is_empty() || own.is_empty() {
                plane.fill(0.0);
                continue;
            }
            plane[..rows.start * pitch + own.start].fill(0.0);
            for row in rows.start + 1..rows.end {
                plane[(row - 1) * pitch + own.end..row * pitch + own.start].fill(0.0);
            }
            plane[(rows.end - 1) * pitch + own.end..height * pitch].fill(0.0);
            let first = [
                depth,
                rows.start.wrapping_add_signed(top),
                columns.start.wrapping_add_signed(left),
            ];
            let from = data.skip(src.pixel(outputs.images.start, first) * self.channels);
            let to = SliceMut::F32(&mut plane[rows.start * pitch + own.start..]);
            let rows = Loop { count: rows.len(), from: src.row_len(), to: pitch };
            LoopNest::matrix(rows, Loop::adjacent(own.len())).copy(self.problem.cpu, from, to);
        }
        FlatTerms { patch, offsets: &self.offsets, period: self.period }
    }
}
