//! What to prefetch while some rows are multiplied.

use std::ops::Range;

/// A run of memory. Any addresses will do.
#[derive(Clone, Copy)]
pub(super) struct Lookahead {
    pub start: *const u8,
    pub bytes: usize,
}

impl Lookahead {
    /// `bytes` from `offset` past the start of `data`, wherever that ends.
    #[inline]
    pub fn after(data: &[u8], offset: usize, bytes: usize) -> Lookahead {
        Lookahead { start: data.as_ptr().wrapping_add(offset), bytes }
    }

    /// The share of those who have `part` of some work, of which there is `whole`.
    #[inline]
    pub fn share(self, part: Range<usize>, whole: usize) -> Lookahead {
        let each = self.bytes.div_ceil(whole);
        Lookahead { start: self.start.wrapping_add(part.start * each), bytes: part.len() * each }
    }
}
