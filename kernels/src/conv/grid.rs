//! Cuts a batch of images into boxes.

use std::ops::Range;

use crate::parallel::{block, even_block};

/// Boxes that tile images, depth, height and width without overlap.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grid {
    size: [usize; 4],
    pub cell: [usize; 4],
}

/// Ranges of images, depth, height and width.
pub(crate) type Cell = [Range<usize>; 4];

impl Grid {
    pub fn new(size: [usize; 4], cell: [usize; 4]) -> Self {
        Grid { size, cell }
    }

    /// Boxes of up to `pixels` pixels that are adjacent in memory, in whole `unit`s.
    pub fn contiguous(size: [usize; 4], pixels: usize, unit: [usize; 4]) -> Self {
        let mut cell = unit;
        for axis in (0..4).rev() {
            let others = cell.iter().product::<usize>() / unit[axis];
            cell[axis] = even_block(size[axis], pixels / others, unit[axis]);
            if cell[axis] < size[axis] {
                break;
            }
        }
        Grid { size, cell }
    }

    pub fn len(&self) -> usize {
        (0..4).map(|axis| self.size[axis].div_ceil(self.cell[axis])).product()
    }

    pub fn get(&self, mut index: usize) -> Cell {
        let mut cell = [0..0, 0..0, 0..0, 0..0];
        for axis in (0..4).rev() {
            let count = self.size[axis].div_ceil(self.cell[axis]);
            cell[axis] = block(self.size[axis], self.cell[axis], index % count);
            index /= count;
        }
        cell
    }
}
