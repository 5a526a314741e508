//! Where the rows of a strip are.

use crate::simd::tabulate;

/// The most rows in a strip: a whole number of tiles of any width.
pub(crate) const STRIP: usize = 12;

/// The numbers of a strip's rows, counted from some first row. They never decrease, so one bounds
/// check covers them all.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RowTable {
    numbers: [usize; STRIP],
    len: usize,
}

static COUNTING: [RowTable; STRIP + 1] = {
    let mut tables =
        [RowTable { numbers: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11], len: 0 }; STRIP + 1];
    let mut len = 0;
    while len <= STRIP {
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

    /// Appends `count` numbers that are `step` apart.
    #[inline]
    pub fn extend(&mut self, first: usize, step: usize, count: usize) {
        assert!(first >= self.last() && crate::reach(count, step, first) < usize::MAX);
        for (index, number) in self.numbers[self.len..][..count].iter_mut().enumerate() {
            *number = first + index * step;
        }
        self.len += count;
    }

    #[inline]
    pub fn clear(&mut self) {
        self.len = 0;
    }

    #[inline]
    pub fn numbers(&self) -> &[usize] {
        &self.numbers[..self.len]
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn last(&self) -> usize {
        self.numbers[self.len.saturating_sub(1) % STRIP] * usize::from(self.len > 0)
    }

    /// How far rows that are `pitch` apart and `width` long reach. Saturates.
    #[inline]
    pub fn reach(&self, pitch: usize, width: usize) -> usize {
        self.last().saturating_mul(pitch).saturating_add(width)
    }
}

/// The addresses of a strip's rows.
#[derive(Clone, Copy)]
pub(super) struct RowPointers<'a, T> {
    pub start: *mut T,
    pub table: &'a RowTable,
    pub pitch: usize,
}

impl<T> RowPointers<'_, T> {
    /// The starts of rows `first..first + N`.
    #[inline(always)]
    pub fn get<const N: usize>(&self, first: usize) -> [*mut T; N] {
        let numbers = &self.table.numbers[first..][..N];
        tabulate(|i| self.start.wrapping_add(numbers[i].wrapping_mul(self.pitch)))
    }
}
