//! Arithmetic on ranges of indices.

use std::ops::Range;

/// The number of elements that `count` items reach when they are `stride` apart and each spans
/// `inner`. Saturates, so that a bounds check fails instead of wrapping.
#[inline(always)]
pub(crate) fn reach(count: usize, stride: usize, inner: usize) -> usize {
    count.saturating_sub(1).saturating_mul(stride).saturating_add(inner)
}

/// Part `index` of `0..len` cut into `parts` runs whose lengths differ by at most one.
#[inline]
pub(crate) fn part(len: usize, parts: usize, index: usize) -> Range<usize> {
    let size = len / parts;
    let longer = len % parts;
    let start = index * size + index.min(longer);
    start..start + size + usize::from(index < longer)
}

/// Block `index` of `0..len` cut into runs of `size`.
#[inline]
pub(crate) fn block(len: usize, size: usize, index: usize) -> Range<usize> {
    (index * size).min(len)..((index + 1) * size).min(len)
}

/// `range` cut into runs of `size`.
#[inline]
pub(crate) fn blocks(range: Range<usize>, size: usize) -> Blocks {
    Blocks { rest: range, size }
}

/// See [`blocks`].
#[derive(Clone)]
pub(crate) struct Blocks {
    rest: Range<usize>,
    size: usize,
}

impl Iterator for Blocks {
    type Item = Range<usize>;

    #[inline(always)]
    fn next(&mut self) -> Option<Range<usize>> {
        let start = self.rest.start;
        let end = self.rest.end.min(start.saturating_add(self.size));
        self.rest.start = end;
        if start < end { Some(start..end) } else { None }
    }
}

/// The smallest multiple of `unit` that cuts `len` into as few blocks as `limit` does.
pub(crate) fn even_block(len: usize, limit: usize, unit: usize) -> usize {
    let units = len.div_ceil(unit).max(1);
    units.div_ceil(units.div_ceil((limit / unit).max(1))) * unit
}

/// Which of `first`, `first + step`, ... (`count` in all) lie in `0..size`.
#[inline]
pub(crate) fn inside(first: isize, step: usize, count: usize, size: usize) -> Range<usize> {
    let steps_to = |position: isize| {
        let distance = (position - first).max(0) as usize;
        if step == 1 { distance } else { distance.div_ceil(step) }.min(count)
    };
    steps_to(0)..steps_to(size as isize)
}

/// What two ranges have in common.
#[inline]
pub(crate) fn overlap(a: &Range<usize>, b: Range<usize>) -> Range<usize> {
    a.start.max(b.start)..a.end.min(b.end)
}

/// `range`, moved up by `offset`.
#[inline]
pub(crate) fn shifted(range: &Range<usize>, offset: usize) -> Range<usize> {
    range.start + offset..range.end + offset
}
