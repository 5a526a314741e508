//! Takes tiles of activations to the points and back.

use std::ops::Range;

use super::points::{self, INPUT_SIDE, OUTPUT_SIDE, POINTS, along_both_axes};
use crate::cpu::hints::prefetch;
use crate::format::{Image, LINE, Slice};
use crate::ranges::{inside, reach};
use crate::simd::{Access, Backend, Simd, Stored, entry};

/// Where the values of tiles at the points are, as the distances between neighbours.
#[derive(Clone, Copy)]
pub(crate) struct Spacing {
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
        POINTS * self.point
    }

    /// How far one tile's `channels` reach, in whole lines.
    #[inline(always)]
    fn reach(self, channels: usize) -> usize {
        reach(POINTS, self.point, reach(channels.div_ceil(LINE), self.line, LINE))
    }
}

/// Some channels of a square of pixels in a 2-D tensor. What is outside the image counts as zero.
pub(crate) struct Square<'a> {
    pub data: Slice<'a>,
    pub shape: Image,
    pub channels: Range<usize>,
    pub image: usize,
    pub top: isize,
    pub left: isize,
}

/// Evaluates a square at the points, as the first tile of `to`. Channels are padded to whole lines
/// with zeros.
pub(crate) type ToPointsFn = fn(&Square<'_>, Spacing, to: &mut [f32]);

pub(crate) struct TileKernels {
    /// For the 6 by 6 inputs of a tile.
    pub inputs: ToPointsFn,
    /// For the gradients of its 4 by 4 outputs.
    pub output_gradients: ToPointsFn,
}

impl TileKernels {
    pub const fn new<S: Backend, T: Stored<S>>() -> TileKernels {
        TileKernels {
            inputs: entry!(S, to_points::<S, T, INPUT_SIDE>, square, spacing, to),
            output_gradients: entry!(S, to_points::<S, T, OUTPUT_SIDE>, square, spacing, to),
        }
    }
}

/// Makes a tile's outputs from its `products` at the points, which are `pitch` apart, and adds `bias`,
/// which is whole lines. Output `(i, j)` goes to row `rows[i][j]` of `to`, whose 17 rows are as long as
/// the bias.
pub(crate) type OutputsFn = fn(
    products: &[f32],
    pitch: usize,
    bias: &[f32],
    rows: &[[u8; OUTPUT_SIDE]; OUTPUT_SIDE],
    to: &mut [f32],
);

pub(crate) const fn outputs_kernel<S: Simd>() -> OutputsFn {
    entry!(S, outputs::<S>, products, pitch, bias, rows, to)
}

#[inline(always)]
fn to_points<S: Backend, T: Stored<S>, const SIDE: usize>(
    simd: S,
    square: &Square<'_>,
    spacing: Spacing,
    to: &mut [f32],
) {
    let Square { shape, image, top, left, .. } = *square;
    let data = T::of(square.data);
    let channels = square.channels.len();
    assert!(shape.len() <= data.len() && shape.size[0] == 1);
    assert!(square.channels.end <= shape.channels && image < shape.batch);
    let to = to[..spacing.reach(channels)].as_mut_ptr();

    let across = shape.channels;
    let down = shape.row_len();
    let corner = data
        .as_ptr()
        .wrapping_add(image * shape.height() * down + square.channels.start)
        .wrapping_add((top as usize).wrapping_mul(down))
        .wrapping_add((left as usize).wrapping_mul(across));
    let bits = |inside: Range<usize>| (1u32 << inside.end) - (1 << inside.start);
    let rows = bits(inside(top, 1, SIDE, shape.height()));
    let columns = bits(inside(left, 1, SIDE, shape.width()));
    let is_inner = rows & columns == (1 << SIDE) - 1;

    for vector in 0..channels.next_multiple_of(LINE) / S::LANES {
        let channel = vector * S::LANES;
        let lanes = channels.saturating_sub(channel);
        let at = |i: usize, j: usize| corner.wrapping_add(channel + i * down + j * across);
        let to = to.wrapping_add(channel / LINE * spacing.line + channel % LINE);
        let mut pixels = [[simd.zero(); SIDE]; SIDE];
        // SAFETY: only pixels inside the image are read, at `channels`, and `to` was cut to this tile.
        unsafe {
            if is_inner && lanes >= S::LANES {
                for i in 0..SIDE {
                    for j in 0..SIDE {
                        pixels[i][j] = T::load(simd, at(i, j));
                    }
                }
            } else {
                for i in 0..SIDE {
                    for j in 0..SIDE {
                        if (rows >> i) & (columns >> j) & 1 == 1 {
                            pixels[i][j] = T::load_up_to(simd, at(i, j), lanes);
                        }
                    }
                }
            }
            // The next tile's pixels that no tile has read yet.
            for i in SIDE - OUTPUT_SIDE..SIDE {
                for j in SIDE..SIDE + OUTPUT_SIDE {
                    prefetch(at(i, j));
                }
            }
            if const { SIDE == INPUT_SIDE } {
                along_both_axes!(
                    simd,
                    points::inputs,
                    INPUT_SIDE => INPUT_SIDE,
                    |i, j| pixels[i][j],
                    |value| simd.store_f32(to.add((i * INPUT_SIDE + j) * spacing.point), value)
                );
            } else {
                along_both_axes!(
                    simd,
                    points::output_gradients,
                    OUTPUT_SIDE => INPUT_SIDE,
                    |i, j| pixels[i][j],
                    |value| simd.store_f32(to.add((i * INPUT_SIDE + j) * spacing.point), value)
                );
            }
        }
    }
}

#[inline(always)]
fn outputs<S: Simd>(
    simd: S,
    products: &[f32],
    pitch: usize,
    bias: &[f32],
    rows: &[[u8; OUTPUT_SIDE]; OUTPUT_SIDE],
    to: &mut [f32],
) {
    const LAST_ROW: usize = OUTPUT_SIDE * OUTPUT_SIDE;
    let width = bias.len();
    let from = products[..reach(POINTS, pitch, width)].as_ptr();
    let to = to[..(LAST_ROW + 1) * width].as_mut_ptr();
    let mut starts = [[to; OUTPUT_SIDE]; OUTPUT_SIDE];
    for i in 0..OUTPUT_SIDE {
        for j in 0..OUTPUT_SIDE {
            starts[i][j] = to.wrapping_add(usize::from(rows[i][j]).min(LAST_ROW) * width);
        }
    }
    for (vector, bias) in bias.chunks_exact(S::LANES).enumerate() {
        let channel = vector * S::LANES;
        let bias = f32::read(simd, bias);
        // SAFETY: both slices were cut to what this reaches.
        unsafe {
            along_both_axes!(
                simd,
                points::outputs,
                INPUT_SIDE => OUTPUT_SIDE,
                |i, j| simd.load_f32(from.add((i * INPUT_SIDE + j) * pitch + channel)),
                |value| simd.store_f32(starts[i][j].add(channel), value + bias)
            );
        }
    }
}
