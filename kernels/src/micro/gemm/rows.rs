//! Where the rows of a strip are.

use crate::ranges::reach;

/// The most rows in a *strip*, which is what a driver hands to the tiles at once. It is a multiple
/// of the MR of each width's tallest tile.
pub const STRIP: usize = 12;

/// The numbers of a strip's rows, counted from some first row. They never decrease, so one bounds
/// check covers them all.
#[derive(Clone, Copy, Debug, Default)]
pub struct RowTable {
    /// The last number is there twice. So a tile may be one row taller than what is left of a strip:
    /// it computes that row twice, and stores the same values twice.
    numbers: [usize; STRIP + 1],
    len: usize,
}

static COUNTING: [RowTable; STRIP + 1] = {
    let mut tables = [RowTable { numbers: [0; STRIP + 1], len: 0 }; STRIP + 1];
    let mut len = 1;
    while len <= STRIP {
        tables[len] = tables[len - 1];
        tables[len].numbers[len - 1] = len - 1;
        tables[len].numbers[len] = len - 1;
        tables[len].len = len;
        len += 1;
    }
    tables
};

impl RowTable {
    /// The numbers `0..len`.
    #[inline]
    pub fn counting(len: usize) -> &'static RowTable {
        &COUNTING[len]
    }

    /// Appends `count` numbers, at least one, that are `step` apart.
    #[inline]
    pub(crate) fn extend(&mut self, first: usize, step: usize, count: usize) {
        let last = reach(count, step, first);
        assert!(count > 0 && first >= self.last() && last < usize::MAX);
        for (index, number) in self.numbers[self.len..][..count].iter_mut().enumerate() {
            *number = first + index * step;
        }
        self.len += count;
        self.numbers[self.len] = last;
    }

    #[inline]
    pub(crate) fn clear(&mut self) {
        self.len = 0;
        self.numbers[0] = 0;
    }

    #[inline]
    pub(crate) fn numbers(&self) -> &[usize] {
        &self.numbers[..self.len]
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The last number, or 0 if there is none.
    #[inline]
    pub(crate) fn last(&self) -> usize {
        self.numbers[self.len]
    }

    /// How far rows that are `pitch` apart and `width` long reach. Saturates.
    #[inline]
    pub(crate) fn reach(&self, pitch: usize, width: usize) -> usize {
        self.last().saturating_mul(pitch).saturating_add(width)
    }
}

/// The addresses of a strip's rows: `start + table[i] * pitch`.
#[derive(Clone, Copy)]
pub struct RowPointers<'a, T> {
    /// Where row number 0 is.
    pub start: *mut T,
    /// The rows' numbers.
    pub table: &'a RowTable,
    /// The distance from one number to the next, in `T`s.
    pub pitch: usize,
}

impl<T> RowPointers<'_, T> {
    /// The starts of rows `first..first + N`, which may go one past the strip's last.
    #[inline(always)]
    pub(crate) fn get<const N: usize>(&self, first: usize) -> [*mut T; N] {
        let numbers = &self.table.numbers[first..][..N];
        let mut rows = [self.start; N];
        for i in 0..N {
            rows[i] = self.start.wrapping_add(numbers[i].wrapping_mul(self.pitch));
        }
        rows
    }
}
