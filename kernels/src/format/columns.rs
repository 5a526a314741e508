//! Where the columns of a row are, if they are kept in blocks.

use std::ops::Range;

use super::LINE;
use crate::ranges::reach;

/// How the channels of a dense tensor of images lie in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChannelLayout {
    /// `[image][pixel][channel]`.
    Last,
    /// `[image][channel][pixel]`.
    First,
    /// `[image][channel / 8][pixel][8]`.
    Blocks8,
    /// `[image][channel / 16][pixel][16]`.
    Blocks16,
}

impl ChannelLayout {
    /// The channels that are adjacent, unless all are.
    #[inline(always)]
    pub fn block(self) -> Option<usize> {
        match self {
            ChannelLayout::Last => None,
            ChannelLayout::First => Some(1),
            ChannelLayout::Blocks8 => Some(LINE / 2),
            ChannelLayout::Blocks16 => Some(LINE),
        }
    }
}

/// Columns in blocks of a power of two. Those of a block are adjacent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ColumnBlocks {
    log_size: u32,
    /// The distance from one block to the next.
    pub pitch: usize,
}

impl ColumnBlocks {
    /// One block that has them all.
    pub const ADJACENT: ColumnBlocks = ColumnBlocks { log_size: usize::BITS - 1, pitch: 0 };

    #[inline(always)]
    pub fn new(size: usize, pitch: usize) -> ColumnBlocks {
        ColumnBlocks { log_size: size.ilog2(), pitch }
    }

    #[inline(always)]
    pub fn size(self) -> usize {
        1 << self.log_size
    }

    #[inline(always)]
    pub fn are_adjacent(self) -> bool {
        self.log_size == ColumnBlocks::ADJACENT.log_size
    }

    /// Where a column is in its row.
    #[inline(always)]
    pub fn offset(self, column: usize) -> usize {
        (column >> self.log_size) * self.pitch + (column & (self.size() - 1))
    }

    /// `columns`, cut where a block ends.
    #[inline(always)]
    pub fn runs(self, columns: Range<usize>) -> ColumnRuns {
        ColumnRuns { rest: columns, last_in_block: self.size() - 1 }
    }

    /// The same from the start of a block on, for a tile whose vectors each lie in a block.
    #[inline(always)]
    pub fn strides(self) -> ColumnStrides {
        ColumnStrides { panel: self.offset(LINE), half: self.offset(LINE / 2) }
    }
}

/// See [`ColumnBlocks::runs`].
#[derive(Clone)]
pub(crate) struct ColumnRuns {
    rest: Range<usize>,
    last_in_block: usize,
}

impl Iterator for ColumnRuns {
    type Item = Range<usize>;

    #[inline(always)]
    fn next(&mut self) -> Option<Range<usize>> {
        let start = self.rest.start;
        self.rest.start = self.rest.end.min((start | self.last_in_block) + 1);
        if start < self.rest.start { Some(start..self.rest.start) } else { None }
    }
}

/// Where a tile finds the columns of a row. A vector of 16 lanes needs its halves adjacent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ColumnStrides {
    /// The distance from 16 columns to the next 16.
    pub panel: usize,
    /// The distance from the first 8 of those to the others.
    pub half: usize,
}

impl ColumnStrides {
    /// Each column follows the one before.
    pub const ADJACENT: ColumnStrides = ColumnStrides::panels(LINE);

    /// Lines of adjacent columns, which are `panel` apart.
    #[inline(always)]
    pub const fn panels(panel: usize) -> ColumnStrides {
        ColumnStrides { panel, half: LINE / 2 }
    }

    /// Where a column is in its row.
    #[inline(always)]
    pub fn offset(self, column: usize) -> usize {
        const HALF: usize = LINE / 2;
        column / LINE * self.panel + column / HALF % 2 * self.half + column % HALF
    }

    /// How far `columns` of a row reach, if the panels follow one another or are all one. Saturates.
    #[inline(always)]
    pub(crate) fn reach(self, columns: usize) -> usize {
        let in_panel = |columns: usize| match columns {
            0 => 0,
            _ => self.offset((columns - 1) % LINE) + 1,
        };
        reach(columns.div_ceil(LINE), self.panel, in_panel(columns))
            .max(in_panel(columns.min(LINE)))
    }
}
