//! Takes tiles of activations to the points and back.

use std::ops::Range;

use super::points::{self, along_both_axes};
use crate::conv::geometry::{Image, inside};
use crate::data::typed;
use crate::epilogue::Row;
use crate::simd::{Backend, Element, Simd, dispatch, prefetch};
use crate::{Cpu, LINE, Slice, reach};

/// The 4 by 4 tiles that cover a batch of images, numbered row by row.
#[derive(Clone, Copy)]
pub(super) struct Tiling {
    pub covered: Image,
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
        // Odd numbers of lines keep the rows, and the points, in different sets of the cache.
        let tile = (channels.div_ceil(LINE) | 1) * LINE;
        Spacing { point: (((tiles * tile) / LINE) | 1) * LINE, tile, line: LINE }
    }

    /// Each 16 channels are a panel of all the tiles.
    pub fn panels(tiles: usize, channels: usize) -> Spacing {
        let line = tiles * LINE;
        Spacing { point: ((channels.div_ceil(LINE) * tiles) | 1) * LINE, tile: LINE, line }
    }

    pub fn len(self) -> usize {
        36 * self.point
    }

    /// How far one tile's `channels` reach, in whole lines.
    fn reach(self, channels: usize) -> usize {
        reach(36, self.point, reach(channels.div_ceil(LINE), self.line, LINE))
    }
}

/// Some channels of a tensor whose squares go to the points.
pub(super) struct Source<'a> {
    pub data: Slice<'a>,
    pub shape: Image,
    pub channels: Range<usize>,
    /// Where the square of the first tile starts.
    pub origin: [isize; 2],
}

impl Tiling {
    fn counts(&self) -> [usize; 2] {
        [self.covered.size[1].div_ceil(4), self.covered.size[2].div_ceil(4)]
    }

    pub fn len(&self) -> usize {
        self.covered.batch * self.counts()[0] * self.counts()[1]
    }

    /// The image of a tile, and its first row and column.
    fn locate(&self, tile: usize) -> (usize, [usize; 2]) {
        let [down, across] = self.counts();
        (tile / across / down, [tile / across % down * 4, tile % across * 4])
    }

    /// Evaluates the 6 by 6 inputs of `tiles`. Channels are padded to whole lines with zeros.
    pub fn inputs(
        &self,
        cpu: Cpu,
        source: &Source<'_>,
        tiles: Range<usize>,
        spacing: Spacing,
        to: &mut [f32],
    ) {
        dispatch!(cpu, simd => typed!(source.data, data => self
            .evaluate::<_, _, 6>(simd, data, source, tiles, spacing, to)));
    }

    /// Likewise, the gradients of their 4 by 4 outputs.
    pub fn output_gradients(
        &self,
        cpu: Cpu,
        source: &Source<'_>,
        tiles: Range<usize>,
        spacing: Spacing,
        to: &mut [f32],
    ) {
        dispatch!(cpu, simd => typed!(source.data, data => self
            .evaluate::<_, _, 4>(simd, data, source, tiles, spacing, to)));
    }

    #[allow(clippy::needless_range_loop)]
    fn evaluate<S: Backend, T: Element, const SIDE: usize>(
        &self,
        simd: S,
        data: &[T],
        source: &Source<'_>,
        tiles: Range<usize>,
        spacing: Spacing,
        to: &mut [f32],
    ) {
        let (shape, channels) = (source.shape, source.channels.len());
        assert!(
            shape.len() <= data.len()
                && source.channels.end <= shape.channels
                && shape.size[0] == 1
        );
        for (index, tile) in tiles.enumerate() {
            let (image, corner) = self.locate(tile);
            assert!(image < shape.batch);
            let [top, left] = [0, 1].map(|axis| corner[axis] as isize + source.origin[axis]);
            let (rows, columns) =
                (inside(top, 1, SIDE, shape.size[1]), inside(left, 1, SIDE, shape.size[2]));
            let (across, down) = (shape.channels, shape.channels * shape.size[2]);
            let first = (image * shape.size[1] * down + source.channels.start)
                .wrapping_add((top as usize).wrapping_mul(down))
                .wrapping_add((left as usize).wrapping_mul(across));
            let (from, to) = (
                data.as_ptr().wrapping_add(first),
                to[index * spacing.tile..][..spacing.reach(channels)].as_mut_ptr(),
            );
            let [rows, columns] =
                [rows, columns].map(|inside| (1u32 << inside.end) - (1 << inside.start));
            let is_inner = rows & columns == (1 << SIDE) - 1;
            simd.enter(
                #[inline(always)]
                move || {
                    for channel in (0..channels.next_multiple_of(LINE)).step_by(S::LANES) {
                        let (from, to) = (
                            from.wrapping_add(channel),
                            to.wrapping_add(channel / LINE * spacing.line + channel % LINE),
                        );
                        let lanes = channels.saturating_sub(channel);
                        let mut square = [[simd.zero(); SIDE]; SIDE];
                        // SAFETY: only pixels inside the image are read, at `channels`, and `to` was
                        // cut to this tile.
                        unsafe {
                            let at = |i: usize, j: usize| from.wrapping_add(i * down + j * across);
                            if is_inner && lanes >= S::LANES {
                                for i in 0..SIDE {
                                    for j in 0..SIDE {
                                        square[i][j] = T::load(simd, at(i, j));
                                    }
                                }
                            } else {
                                for i in 0..SIDE {
                                    for j in 0..SIDE {
                                        if (rows >> i) & (columns >> j) & 1 == 1 {
                                            square[i][j] = T::load_up_to(simd, at(i, j), lanes);
                                        }
                                    }
                                }
                            }
                            for i in SIDE - 4..SIDE {
                                (SIDE..SIDE + 4).for_each(|j| prefetch(at(i, j)));
                            }
                            if SIDE == 6 {
                                along_both_axes!(
                                    simd,
                                    points::inputs,
                                    6 => 6,
                                    |i, j| square[i % SIDE][j % SIDE],
                                    |value| simd
                                        .store_f32(to.add((i * 6 + j) * spacing.point), value)
                                );
                            } else {
                                along_both_axes!(
                                    simd,
                                    points::output_gradients,
                                    4 => 6,
                                    |i, j| square[i % SIDE][j % SIDE],
                                    |value| simd
                                        .store_f32(to.add((i * 6 + j) * spacing.point), value)
                                );
                            }
                        }
                    }
                },
            );
        }
    }

    /// Makes the outputs of `tile` from its `products`, and adds `bias`, which is whole lines. Each
    /// pixel inside the image gets an entry of `rows`, and a row of `to` as long as `bias`.
    pub fn outputs<'r>(
        &self,
        cpu: Cpu,
        tile: usize,
        (products, spacing): (&[f32], Spacing),
        bias: &[f32],
        to: &mut [f32],
        rows: &'r mut [Row; 16],
    ) -> &'r [Row] {
        let ((image, [top, left]), shape, width) = (self.locate(tile), self.covered, bias.len());
        // Pixels outside the image go to a row after the others.
        let (mut places, mut count) = ([[16 * width; 4]; 4], 0);
        for (i, places) in places.iter_mut().enumerate().take(shape.size[1] - top) {
            for (j, place) in places.iter_mut().enumerate().take(shape.size[2] - left) {
                let index = shape.pixel(image, [0, top + i, left + j]);
                (rows[count], *place) =
                    (Row { index, offset: index * shape.channels }, count * width);
                count += 1;
            }
        }
        assert!(width % LINE == 0 && spacing.line == LINE);
        let (from, to) = (products[..spacing.reach(width)].as_ptr(), to[..17 * width].as_mut_ptr());
        dispatch!(cpu, simd => simd.enter(
            #[inline(always)]
            move || {
                for channel in (0..width).step_by(simd.lanes()) {
                    let bias = simd.read(&bias[channel..]);
                    // SAFETY: both slices were cut to what this reaches.
                    unsafe {
                        along_both_axes!(
                            simd,
                            points::outputs,
                            6 => 4,
                            |i, j| simd.load_f32(from.add((i * 6 + j) * spacing.point + channel)),
                            |value| simd
                                .store_f32(to.add(places[i % 4][j % 4] + channel), value + bias)
                        );
                    }
                }
            }
        ));
        &rows[..count]
    }
}
