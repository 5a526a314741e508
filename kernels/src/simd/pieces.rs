//! Fewer bytes than a register has, for instruction sets with no masks.

/// The first `count` bytes at `from`, at most 8, as the low ones of a word whose others are zero.
///
/// # Safety
/// They must be readable.
#[inline(always)]
pub(crate) unsafe fn read_bytes(from: *const u8, count: usize) -> u64 {
    // SAFETY: two pieces that may overlap, both within `count`.
    unsafe {
        if count >= 4 {
            let piece =
                |at: usize| u64::from(from.add(at).cast::<u32>().read_unaligned()) << (8 * at);
            return piece(0) | piece(count - 4);
        }
        let byte = |at: usize| u64::from(*from.add(at)) << (8 * at);
        if count == 0 { 0 } else { byte(0) | byte(count / 2) | byte(count - 1) }
    }
}

/// The reverse of [`read_bytes`].
///
/// # Safety
/// They must be writable.
#[inline(always)]
pub(crate) unsafe fn write_bytes(to: *mut u8, count: usize, word: u64) {
    // SAFETY: pieces that may overlap, all within `count`.
    unsafe {
        if count >= 4 {
            for at in [0, count - 4] {
                to.add(at).cast::<u32>().write_unaligned((word >> (8 * at)) as u32);
            }
        } else if count > 0 {
            for at in [0, count / 2, count - 1] {
                *to.add(at) = (word >> (8 * at)) as u8;
            }
        }
    }
}
