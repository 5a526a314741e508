//! The windows of a convolution as the rows of a matrix, which is copied a few columns at a time or
//! read in place.

use std::ops::Range;

use crate::conv::geometry::Geometry;
use crate::format::Image;
use crate::micro::gemm::Segment;
use crate::micro::windows::WindowValues;
use crate::ranges::{inside, overlap, shifted};
use crate::{Cpu, LINE, Slice};

/// The windows of one group. Their values are numbered by tap and then by channel.
pub(super) struct Windows<'a> {
    pub cpu: Cpu,
    pub geometry: &'a Geometry,
    pub input: Slice<'a>,
    pub shape: Image,
    pub group: usize,
}

impl Windows<'_> {
    /// A tap's place along depth, height and width.
    fn locate(&self, tap: usize) -> [usize; 3] {
        let [_, height, width] = self.geometry.kernel();
        [tap / width / height, tap / width % height, tap % width]
    }

    /// Gives each of `pixels` a row of `to` that starts with `values` of its window: see
    /// [`CopyWindowsFn`](crate::micro::windows::CopyWindowsFn).
    pub fn copy(
        &self,
        pixels: Range<usize>,
        values: Range<usize>,
        prefetch_distance: usize,
        to: &mut [f32],
    ) {
        let Geometry { groups, inputs, axes: [_, _, width], .. } = *self.geometry;
        let kernel = self.cpu.typed_passes(self.input.dtype()).copy_windows;
        let Image { pitch, blocks, .. } = self.shape;
        let are_taps_adjacent = groups == 1 && width.dilation == 1 && pitch == inputs;
        let adjacent = if are_taps_adjacent { width.kernel * inputs } else { inputs };
        let mut at = values.start;
        while at < values.end {
            let [depth_tap, height_tap, width_tap] = self.locate(at / inputs);
            let channel = self.group * inputs + at % inputs;
            let lane = channel & (blocks.size() - 1);
            let run = WindowValues {
                input: self.input.skip(blocks.offset(channel - lane)),
                shape: self.shape,
                axes: &self.geometry.axes,
                depth_tap,
                height_tap,
                offset: width_tap * width.dilation * pitch + lane,
                len: (adjacent - at % adjacent).min(values.end - at).min(blocks.size() - lane),
                prefetch_distance,
            };
            kernel(&run, pixels.clone(), &mut to[at - values.start..]);
            at += run.len;
        }
    }

    /// Lists the runs of `pixels` for which `tap` is not padding, as segments over the input's first channel
    /// and over panels of those pixels.
    pub fn segments<'s>(
        &self,
        pixels: Range<usize>,
        tap: usize,
        list: &'s mut [Segment],
    ) -> &'s mut [Segment] {
        let [depth, height, width] = self.geometry.axes;
        let [kd, kh, kw] = self.locate(tap);
        let columns =
            inside(width.position(0, kw) as isize, width.stride, width.output, width.input);
        let mut count = 0;
        for row in pixels.start / width.output..pixels.end.div_ceil(width.output) {
            let plane = row / height.output;
            let d = depth.position(plane % depth.output, kd);
            let h = height.position(row % height.output, kh);
            let row_start = row * width.output;
            let own = overlap(&pixels, shifted(&columns, row_start));
            if d < depth.input && h < height.input && !own.is_empty() {
                let w = width.position(own.start - row_start, kw);
                let pixel = self.shape.pixel(plane / depth.output, [d, h, w]);
                let segment = Segment {
                    a: pixel * self.shape.pitch,
                    b: (own.start - pixels.start) * LINE,
                    len: own.len(),
                };
                count = segment.join(list, count, self.step(), LINE);
            }
        }
        &mut list[..count]
    }

    /// The distance between the windows of a row.
    pub fn step(&self) -> usize {
        self.geometry.axes[2].stride * self.shape.pitch
    }
}
