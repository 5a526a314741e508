//! Cuts a batch of images into boxes.

use std::ops::Range;

use crate::ranges::{block, even_block};

/// A box of pixels.
pub(crate) struct PixelBox {
    pub images: Range<usize>,
    /// Along depth, height and width.
    pub axes: [Range<usize>; 3],
}

/// Boxes that tile a batch without overlap. Sizes are along images, depth, height and width.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grid {
    size: [usize; 4],
    box_size: [usize; 4],
}

impl Grid {
    /// Boxes of `box_size` in each of `batch` images of `size`.
    pub fn per_image(batch: usize, size: [usize; 3], box_size: [usize; 3]) -> Self {
        let [d, h, w] = size;
        let [box_d, box_h, box_w] = box_size;
        Grid { size: [batch, d, h, w], box_size: [1, box_d, box_h, box_w] }
    }

    /// Boxes of up to `pixels` pixels that are adjacent in memory, each a whole number of `unit`s.
    pub fn contiguous(batch: usize, size: [usize; 3], pixels: usize, unit: [usize; 3]) -> Self {
        let Grid { size, box_size: unit } = Grid::per_image(batch, size, unit);
        let mut box_size = unit;
        for axis in (0..4).rev() {
            let others = box_size.iter().product::<usize>() / unit[axis];
            box_size[axis] = even_block(size[axis], pixels / others, unit[axis]);
            if box_size[axis] < size[axis] {
                break;
            }
        }
        Grid { size, box_size }
    }

    /// The size of the largest box.
    pub fn box_size(&self) -> [usize; 4] {
        self.box_size
    }

    pub fn len(&self) -> usize {
        (0..4).map(|axis| self.size[axis].div_ceil(self.box_size[axis])).product()
    }

    pub fn get(&self, mut index: usize) -> PixelBox {
        let mut next_digit = |axis: usize| {
            let count = self.size[axis].div_ceil(self.box_size[axis]);
            let range = block(self.size[axis], self.box_size[axis], index % count);
            index /= count;
            range
        };
        let columns = next_digit(3);
        let rows = next_digit(2);
        let depths = next_digit(1);
        PixelBox { images: next_digit(0), axes: [depths, rows, columns] }
    }
}
