//! Runs of the inner dimension.

use crate::runtime::Plain;

/// A run of K. Offsets and lengths count elements.
#[derive(Clone, Copy, Debug, Default)]
pub struct Segment {
    /// Added to each row's offset in A.
    pub a: usize,
    /// Its offset in B.
    pub b: usize,
    /// At least 1.
    pub len: usize,
}

// SAFETY: three integers.
unsafe impl Plain for Segment {}

impl Segment {
    /// Appends it to the first `count` of `list`, or joins it to the last of those if it continues
    /// that with these steps. Returns the new count.
    #[inline]
    pub(crate) fn join(
        self,
        list: &mut [Segment],
        count: usize,
        a_step: usize,
        b_step: usize,
    ) -> usize {
        if let Some(last) = list[..count].last_mut()
            && self.a == last.a + last.len * a_step
            && self.b == last.b + last.len * b_step
        {
            last.len += self.len;
            return count;
        }
        list[count] = self;
        count + 1
    }

    /// Itself as a list, which is empty if it is.
    #[inline]
    pub(crate) fn as_list(&self) -> &[Segment] {
        if self.len == 0 { &[] } else { std::slice::from_ref(self) }
    }
}
