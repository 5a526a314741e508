//! Walks the tiles of a batch, to take them to the points and back.

use std::ops::Range;

use crate::format::{Image, OutputRow};
use crate::micro::winograd::{OUTPUT_SIDE, Spacing, Square, ToPointsFn};
use crate::{Cpu, LINE, Slice};

/// The pixels of a tile.
pub(super) const TILE_PIXELS: usize = OUTPUT_SIDE * OUTPUT_SIDE;

/// The 4 by 4 tiles that cover a batch of images, numbered row by row.
#[derive(Clone, Copy)]
pub(super) struct Tiling {
    pub covered: Image,
}

/// Where a tile's first pixel is.
struct Corner {
    image: usize,
    top: usize,
    left: usize,
}

/// Some channels of a tensor whose squares go to the points.
pub(super) struct TileSource<'a> {
    pub data: Slice<'a>,
    pub shape: Image,
    pub channels: Range<usize>,
    /// Where the square of the first tile starts.
    pub top: isize,
    pub left: isize,
}

impl Tiling {
    fn down(&self) -> usize {
        self.covered.height().div_ceil(OUTPUT_SIDE)
    }

    fn across(&self) -> usize {
        self.covered.width().div_ceil(OUTPUT_SIDE)
    }

    pub fn len(&self) -> usize {
        self.covered.batch * self.down() * self.across()
    }

    fn corner(&self, tile: usize) -> Corner {
        let row = tile / self.across();
        Corner {
            image: row / self.down(),
            top: row % self.down() * OUTPUT_SIDE,
            left: tile % self.across() * OUTPUT_SIDE,
        }
    }

    /// Evaluates the squares of `tiles` at the points, with a `transform` for the source's type.
    pub fn to_points(
        self,
        transform: ToPointsFn,
        source: &TileSource<'_>,
        tiles: Range<usize>,
        spacing: Spacing,
        to: &mut [f32],
    ) {
        for (index, tile) in tiles.enumerate() {
            let Corner { image, top, left } = self.corner(tile);
            let square = Square {
                data: source.data,
                shape: source.shape,
                channels: source.channels.clone(),
                image,
                top: top as isize + source.top,
                left: left as isize + source.left,
            };
            transform(&square, spacing, &mut to[index * spacing.tile..]);
        }
    }

    /// Makes the outputs of `tile` from its `products`, and adds `bias`, which is whole lines. Each
    /// pixel inside the image gets an entry of `rows`, and a row of `to` as long as `bias`. `to` needs
    /// one row more than a tile has pixels.
    #[allow(clippy::too_many_arguments)]
    pub fn outputs<'r>(
        &self,
        cpu: Cpu,
        tile: usize,
        products: &[f32],
        spacing: Spacing,
        bias: &[f32],
        to: &mut [f32],
        rows: &'r mut [OutputRow; TILE_PIXELS],
    ) -> &'r [OutputRow] {
        assert!(bias.len().is_multiple_of(LINE) && spacing.line == LINE);
        let Corner { image, top, left } = self.corner(tile);
        let shape = self.covered;
        // Pixels outside the image go to the row after the others.
        let mut places = [[TILE_PIXELS as u8; OUTPUT_SIDE]; OUTPUT_SIDE];
        let mut count = 0;
        for (i, places) in places.iter_mut().enumerate().take(shape.height() - top) {
            for (j, place) in places.iter_mut().enumerate().take(shape.width() - left) {
                rows[count] =
                    OutputRow::at(shape.pixel(image, [0, top + i, left + j]), shape.channels);
                *place = count as u8;
                count += 1;
            }
        }
        (cpu.f32_passes().winograd_outputs)(products, spacing.point, bias, &places, to);
        &rows[..count]
    }
}
