//! The tiles that cover a batch of images, and where their values at the points are kept.

use std::ops::Range;

use crate::LINE;
use crate::conv::geometry::Direction;
use crate::conv::problem::Problem;
use crate::format::Axis;
use crate::micro::winograd::Scheme;

/// How one axis is cut into tiles.
#[derive(Clone, Copy, Debug)]
pub(super) struct TileAxis {
    pub scheme: Scheme,
    /// The distance between the pixels of a tile, and of its window.
    pub step: usize,
    /// The taps that stay direct, and the distance between them.
    planes: usize,
    plane_step: usize,
    /// Where the window of output 0 starts.
    origin: isize,
    /// The tiles in a row that are not interleaved.
    per_phase: usize,
    count: usize,
}

impl TileAxis {
    fn new(axis: Axis, direction: Direction, scheme: Scheme) -> TileAxis {
        let (size, origin) = match direction {
            Direction::Forward => (axis.output, -(axis.padding as isize)),
            Direction::Backward => {
                (axis.input, axis.padding as isize - ((axis.kernel - 1) * axis.dilation) as isize)
            }
        };
        let step = if scheme == Scheme::DIRECT { 1 } else { axis.dilation };
        let per_phase = size.div_ceil(step).div_ceil(scheme.outputs);
        let planes = axis.kernel / scheme.taps;
        let count = step.min(size) * per_phase;
        TileAxis { scheme, step, planes, plane_step: axis.dilation, origin, per_phase, count }
    }

    #[inline]
    fn first_output(&self, tile: usize) -> usize {
        tile / self.per_phase + tile % self.per_phase * self.scheme.outputs * self.step
    }
}

/// Tiles are numbered row by row.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tiling {
    /// Depth, height and width.
    pub axes: [TileAxis; 3],
}

/// Tiles that are side by side.
pub(super) struct TileRun {
    /// Counted from the first of all those that were asked for.
    pub tiles: Range<usize>,
    pub image: usize,
    /// The first tile's first output.
    pub corner: [usize; 3],
}

/// One choice of the direct taps.
#[derive(Clone, Copy, Default)]
pub(super) struct Plane {
    /// From a tile's first output to its first input.
    pub offsets: [isize; 3],
    /// The number of its first tap, among all those of a filter.
    pub first_tap: usize,
}

impl Tiling {
    /// The problem's strides must be 1.
    pub fn new(problem: &Problem, height: Scheme, width: Scheme) -> Tiling {
        let schemes = [Scheme::DIRECT, height, width];
        let axis = |index: usize| {
            TileAxis::new(problem.geometry.axes[index], problem.direction, schemes[index])
        };
        Tiling { axes: std::array::from_fn(axis) }
    }

    pub fn len(&self, batch: usize) -> usize {
        self.axes.iter().fold(batch, |tiles, axis| tiles.saturating_mul(axis.count))
    }

    #[inline]
    pub fn height(&self) -> Scheme {
        self.axes[1].scheme
    }

    #[inline]
    pub fn width(&self) -> Scheme {
        self.axes[2].scheme
    }

    #[inline]
    pub fn points(&self) -> usize {
        self.height().points() * self.width().points()
    }

    #[inline]
    pub fn planes(&self) -> usize {
        self.axes.iter().map(|axis| axis.planes).product()
    }

    /// The taps in a row of a filter.
    #[inline]
    pub fn kernel_width(&self) -> usize {
        self.axes[2].planes * self.width().taps
    }

    /// A pass that goes backward meets the taps in the opposite order.
    pub fn plane(&self, mut index: usize, direction: Direction) -> Plane {
        let mut plane = Plane::default();
        let mut inner_taps = 1;
        for (axis, offset) in self.axes.iter().zip(&mut plane.offsets).rev() {
            let tap = index % axis.planes;
            index /= axis.planes;
            let place = if direction == Direction::Forward { tap } else { axis.planes - 1 - tap };
            *offset = axis.origin + (place * axis.plane_step) as isize;
            plane.first_tap += tap * inner_taps;
            inner_taps *= axis.planes * axis.scheme.taps;
        }
        plane
    }

    /// Cuts `tiles` into runs of at most `max_len`.
    pub fn runs(&self, tiles: Range<usize>, max_len: usize) -> impl Iterator<Item = TileRun> {
        let [depth, height, width] = &self.axes;
        let mut next = tiles.start;
        std::iter::from_fn(move || {
            let column = next % width.count;
            let row = next / width.count;
            let slice = row / height.count;
            let len =
                (tiles.end - next).min(width.per_phase - column % width.per_phase).min(max_len);
            next += len;
            (len > 0).then(|| TileRun {
                tiles: next - len - tiles.start..next - tiles.start,
                image: slice / depth.count,
                corner: [
                    slice % depth.count,
                    height.first_output(row % height.count),
                    width.first_output(column),
                ],
            })
        })
    }
}

/// Where the values of tiles at the points are, as the distances between neighbours.
#[derive(Clone, Copy)]
pub(super) struct Spacing {
    pub point: usize,
    pub tile: usize,
    /// From 16 channels to the next 16.
    pub line: usize,
}

impl Spacing {
    /// Each tile is a row of `channels`.
    pub fn rows(tiles: usize, channels: usize) -> Spacing {
        // Odd numbers of lines keep the rows, and the points, in different sets of the cache. Short rows
        // are spread without that.
        let lines = channels.div_ceil(LINE);
        let tile = if lines <= 4 { lines } else { lines | 1 } * LINE;
        Spacing { point: (((tiles * tile) / LINE) | 1) * LINE, tile, line: LINE }
    }

    /// Each 16 channels are a panel of all the tiles.
    pub fn panels(tiles: usize, channels: usize) -> Spacing {
        let line = tiles.max(1) * LINE;
        Spacing { point: ((channels.div_ceil(LINE) * tiles.max(1)) | 1) * LINE, tile: LINE, line }
    }
}
