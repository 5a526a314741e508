//! The microkernel of the packed depthwise passes.

use crate::simd::{Backend, Simd, Vector, prefetch_far, unrolled};
use crate::{LINE, reach};

/// Offsets into a patch, with their largest, so that each use needs just one bounds check.
#[derive(Clone, Copy)]
pub(super) struct Offsets<'a> {
    list: &'a [usize],
    largest: usize,
}

impl<'a> Offsets<'a> {
    pub fn new(list: &'a [usize]) -> Self {
        Offsets { list, largest: list.iter().copied().max().unwrap_or(0) }
    }

    pub fn part(self, range: std::ops::Range<usize>) -> Self {
        Offsets { list: &self.list[range], ..self }
    }
}

/// `sums[j] = start + Σ_t factors[t] * patch[offsets[t] + j]`, where every item is a line.
///
/// In a data pass the factors are taps and the sums are pixels. In a weight gradient it is the
/// other way round.
pub(super) struct Correlation<'a> {
    pub patch: &'a [f32],
    pub offsets: Offsets<'a>,
    pub factors: &'a [f32],
    /// What every sum starts from. If `None`, the results are added to the sums instead.
    pub start: Option<&'a [f32; LINE]>,
}

/// Lines to prefetch while the arithmetic runs: one more with every term.
#[derive(Clone, Copy)]
pub(super) struct ReadAhead {
    pub next: *const u8,
    pub pitch: usize,
    pub left: usize,
}

impl Correlation<'_> {
    /// Computes the lines of `sums`.
    pub fn run<S: Backend>(&self, simd: S, sums: &mut [f32], ahead: &mut ReadAhead) {
        let count = sums.len() / LINE;
        assert!(self.offsets.list.len() * LINE <= self.factors.len());
        assert!(reach(count + 1, LINE, self.offsets.largest) <= self.patch.len());
        let mut done = 0;
        for tiles_left in (1..=count.div_ceil(S::TILES.line_sums)).rev() {
            let size = (count - done).div_ceil(tiles_left);
            let (patch, sums) = (&self.patch[done * LINE..], &mut sums[done * LINE..]);
            macro_rules! tile {
                ($($size:literal)*) => {
                    match size {
                        // SAFETY: the assertions cover `count` lines at every offset.
                        $($size if const { $size <= S::TILES.line_sums } => unsafe {
                            self.tile::<S, $size>(simd, patch.as_ptr(), sums, ahead)
                        },)*
                        _ => unreachable!(),
                    }
                };
            }
            tile!(1 2 3 4 5 6 7 8 9 10 11 12 13 14);
            done += size;
        }
    }

    /// # Safety
    /// `patch` must have `SUMS` lines at each offset, and the factors a line for each offset.
    unsafe fn tile<S: Backend, const SUMS: usize>(&self, simd: S, patch: *const f32, sums: &mut [f32], ahead: &mut ReadAhead) {
        let (line, sums) = (simd.line(), &mut sums[..SUMS * LINE]);
        simd.enter(
            #[inline(always)]
            move || {
                let mut totals = [line.read(self.start.unwrap_or(&[0.0; LINE])); SUMS];
                for _ in 0..ahead.left.min(SUMS * 2) {
                    prefetch_far(ahead.next);
                    (ahead.next, ahead.left) = (ahead.next.wrapping_add(ahead.pitch), ahead.left - 1);
                }
                for (term, &offset) in self.offsets.list.iter().enumerate() {
                    // SAFETY: the caller's promise.
                    unsafe {
                        let factor = line.load_f32(self.factors.as_ptr().add(term * LINE));
                        let from = patch.add(offset);
                        unrolled!(j < SUMS => {
                            totals[j % SUMS] = line.load_f32(from.add(j * LINE)).mul_add(factor, totals[j % SUMS]);
                        });
                    }
                }
                unrolled!(j < SUMS => {
                    let (sum, total) = (&mut sums[j * LINE..][..LINE], totals[j % SUMS]);
                    line.write(sum, if self.start.is_some() { total } else { total + line.read(sum) });
                });
            },
        );
    }
}
