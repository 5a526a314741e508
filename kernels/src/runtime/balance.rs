//! Cuts a matrix of work into blocks, so that the busiest worker finishes soonest.

use crate::cpu::tuning::TASKS_PER_WORKER;
use crate::ranges::even_block;

/// One side of the matrix.
#[derive(Clone, Copy)]
pub(crate) struct Side {
    pub len: usize,
    /// The most that a block may have of it.
    pub max: usize,
    /// A block has a multiple of this.
    pub unit: usize,
    /// What each block spends on each index of this side, such as on packing it, where an element of the matrix costs 1.
    pub overhead: usize,
}

impl Side {
    /// The sizes that cut it into ever more blocks.
    fn sizes(self) -> impl Iterator<Item = usize> {
        let smaller = move |&size: &usize| {
            (size > self.unit).then(|| even_block(self.len, size - self.unit, self.unit))
        };
        std::iter::successors(Some(even_block(self.len, self.max, self.unit)), smaller)
    }
}

/// The rows and the columns of a block, for `count` equal matrices. An equal number of blocks for each worker would not be
/// enough: 160 columns in units of 64 make two blocks, of which one has four fifths of the work.
pub(crate) fn balanced_block(
    [rows, columns]: [Side; 2],
    count: usize,
    workers: usize,
) -> [usize; 2] {
    let tasks = |[height, width]: [usize; 2]| {
        count * rows.len.div_ceil(height) * columns.len.div_ceil(width)
    };
    let time = |&block: &[usize; 2]| {
        let height = block[0].min(rows.len);
        let width = block[1].min(columns.len);
        tasks(block).div_ceil(workers)
            * (height * (width + rows.overhead) + width * columns.overhead)
    };
    let largest = [rows, columns].map(|side| even_block(side.len, side.max, side.unit));
    if workers == 1 || tasks(largest) >= TASKS_PER_WORKER * workers {
        return largest;
    }
    let is_few = |&block: &[usize; 2]| tasks(block) <= TASKS_PER_WORKER * workers;
    let blocks = rows
        .sizes()
        .flat_map(|height| columns.sizes().map(move |width| [height, width]).take_while(is_few));
    blocks.min_by_key(time).unwrap_or(largest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_side_that_its_unit_cuts_unevenly_stays_whole() {
        let side = |len, unit| Side { len, max: 512, unit, overhead: 16 };
        assert_eq!(balanced_block([side(192, 48), side(192, 64)], 1, 2), [96, 192]);
        assert_eq!(balanced_block([side(144, 48), side(128, 64)], 1, 2), [144, 64]);
        assert_eq!(balanced_block([side(144, 48), side(128, 64)], 2, 2), [144, 128]);
        assert_eq!(balanced_block([side(144, 48), side(128, 64)], 1, 64), [48, 64]);
    }
}
