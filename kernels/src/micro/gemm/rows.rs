//! Where the rows of a strip are.

use std::borrow::Cow;
use std::ops::Range;

use crate::ranges::reach;

/// The most rows in a *strip*, which is what a driver hands to the tiles at once. It is a multiple
/// of the MR of each width's tallest tile.
pub const STRIP: usize = 12;

/// The numbers of a strip's rows, counted from some first row. They never decrease, so one bounds
/// check covers them all.
///
/// A *long* strip is several whole strips whose rows are evenly spaced. Tiles go through it in one call,
/// which matters when the sum is short.
#[derive(Clone, Copy, Debug, Default)]
pub struct RowTable {
    /// The last number is there twice. So a tile may be one row taller than what is left of a strip:
    /// it computes that row twice, and stores the same values twice.
    numbers: [usize; STRIP + 1],
    len: usize,
    /// The last number, or 0 if there is none.
    last: usize,
    /// Whether the numbers are known to be evenly spaced.
    is_even: bool,
}

static COUNTING: [RowTable; STRIP + 1] = {
    let mut tables =
        [RowTable { numbers: [0; STRIP + 1], len: 0, last: 0, is_even: true }; STRIP + 1];
    let mut len = 1;
    while len <= STRIP {
        tables[len] = tables[len - 1];
        tables[len].numbers[len - 1] = len - 1;
        tables[len].numbers[len] = len - 1;
        tables[len].len = len;
        tables[len].last = len - 1;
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

    /// The same for a strip that may be long. Only such a one takes any work.
    #[inline]
    pub(crate) fn counting_long(len: usize) -> Cow<'static, RowTable> {
        match len > STRIP {
            true => Cow::Owned(RowTable::even(0, 1, len)),
            false => Cow::Borrowed(RowTable::counting(len)),
        }
    }

    /// `len` numbers that are `step` apart. If they are more than a strip, they must be whole strips.
    #[inline]
    pub fn even(first: usize, step: usize, len: usize) -> RowTable {
        let last = reach(len, step, first);
        assert!(len > 0 && last < usize::MAX && (len < STRIP || len.is_multiple_of(STRIP)));
        let numbers = std::array::from_fn(|index| first + index.min(len - 1) * step);
        RowTable { numbers, len, last, is_even: true }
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
        self.last = last;
        self.is_even = false;
    }

    #[inline]
    pub(crate) fn clear(&mut self) {
        self.len = 0;
        self.last = 0;
    }

    #[inline]
    pub(crate) fn is_long(&self) -> bool {
        self.len > STRIP
    }

    /// Whether each number is known to be one more than the one before.
    #[inline]
    pub(crate) fn is_adjacent(&self) -> bool {
        self.is_even && self.last + 1 == self.numbers[0] + self.len
    }

    /// Whether the numbers are `0..len`.
    #[inline]
    pub(crate) fn is_counting(&self) -> bool {
        self.is_adjacent() && self.numbers[0] == 0
    }

    #[inline]
    pub(crate) fn number(&self, index: usize) -> usize {
        match self.is_long() {
            true => self.numbers[0] + index * (self.numbers[1] - self.numbers[0]),
            false => self.numbers[index],
        }
    }

    /// Panics if the strip is long.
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
        self.last
    }

    /// The first number, and the last of the first strip.
    #[inline]
    pub(crate) fn first_strip(&self) -> (usize, usize) {
        (self.numbers[0], self.numbers[self.len.min(STRIP)])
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

    /// The same rows, `rows` further down a long strip.
    #[inline(always)]
    pub(crate) fn below(&self, rows: usize) -> Self {
        RowPointers { start: self.start.wrapping_add(self.distance(rows)), ..*self }
    }

    /// The distance that `rows` rows of a long strip span.
    #[inline(always)]
    pub(crate) fn distance(&self, rows: usize) -> usize {
        let step = self.table.numbers[1].wrapping_sub(self.table.numbers[0]);
        step.wrapping_mul(rows).wrapping_mul(self.pitch)
    }
}

/// Cuts `rows` into strips, which are long ones of up to `max_len` rows as far as that is possible.
/// `max_len` must be whole strips.
#[inline]
pub(crate) fn strips(mut rows: Range<usize>, max_len: usize) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let len = match rows.len() {
            0 => return None,
            len @ ..STRIP => len,
            len => len.min(max_len) / STRIP * STRIP,
        };
        rows.start += len;
        Some(rows.start - len..rows.start)
    })
}
