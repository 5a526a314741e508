//! The microkernel of the packed depthwise passes.

use crate::epilogue::Clip;
use crate::scratch::Plain;
use crate::simd::{Backend, Simd, Vector, prefetch_far, unrolled};
use crate::{LINE, reach};

/// A row of sums, which use the same terms at neighbouring places in the patch.
#[derive(Clone, Copy)]
pub(super) struct Strip {
    /// Added to the terms' offsets.
    pub patch: usize,
    /// The first term that is not padding, and the one after the last.
    pub terms: [usize; 2],
    /// Where the first sum goes.
    pub output: usize,
}

// SAFETY: four integers.
unsafe impl Plain for Strip {}

/// For each strip, `sums[j] = Σ_t factors[t] * patch[offsets[t] + j]`, where every item is a line.
///
/// In a data pass the factors are taps and the sums are pixels. In a weight gradient it is the
/// other way round.
pub(super) struct Correlation<'a> {
    offsets: &'a [usize],
    strips: &'a [Strip],
    /// The sums in a strip.
    width: usize,
    patch_len: usize,
}

/// Where the sums go.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    /// What strips' outputs are relative to.
    pub start: *mut f32,
    /// The distance between a strip's sums.
    pub pitch: usize,
    /// What every sum starts from. If `None`, the results are added to the target.
    pub bias: Option<&'a [f32; LINE]>,
    pub clip: Clip,
    /// Whether the sums go past the caches. They must then be aligned, and a fence must follow.
    pub streams: bool,
}

/// Lines to prefetch while the arithmetic runs.
#[derive(Clone, Copy)]
pub(super) struct ReadAhead {
    pub next: *const u8,
    pub pitch: usize,
    /// The lines in a row, those that are left of this one, and the further distance to the next.
    pub row: usize,
    pub left: usize,
    pub row_gap: usize,
    pub count: usize,
}

impl ReadAhead {
    #[inline(always)]
    fn fetch_share(&mut self) {
        for _ in 0..self.count {
            prefetch_far(self.next);
            (self.next, self.left) = match self.left {
                0 | 1 => (self.next.wrapping_add(self.pitch).wrapping_add(self.row_gap), self.row),
                left => (self.next.wrapping_add(self.pitch), left - 1),
            };
        }
    }
}

impl<'a> Correlation<'a> {
    pub fn new(offsets: &'a [usize], strips: &'a [Strip], width: usize) -> Self {
        let mut patch_len = 0;
        for &Strip { patch, terms: [first, end], .. } in strips {
            assert!(first <= end && end <= offsets.len());
            patch_len = patch_len.max(patch);
        }
        let largest = offsets.iter().copied().max().unwrap_or(0);
        Correlation {
            offsets,
            strips,
            width,
            patch_len: reach(width + 1, LINE, patch_len.saturating_add(largest)),
        }
    }

    /// # Safety
    /// The caller must own a line at each strip's outputs.
    pub unsafe fn run<S: Backend>(
        &self,
        simd: S,
        patch: &[f32],
        factors: &[f32],
        target: Target<'_>,
        mut ahead: ReadAhead,
    ) {
        assert!(self.offsets.len() * LINE <= factors.len() && self.patch_len <= patch.len());
        let tiles = self.width.div_ceil(S::TILES.line_sums);
        ahead.count = ahead.count.div_ceil((tiles * self.strips.len()).max(1));
        let (size, longer) = (self.width / tiles, self.width % tiles);
        for (first, size, tiles) in
            [(0, size + 1, longer), (longer * (size + 1), size, tiles - longer)]
        {
            let (patch, factors) = (patch.as_ptr().wrapping_add(first * LINE), factors.as_ptr());
            let target =
                Target { start: target.start.wrapping_add(first * target.pitch), ..target };
            macro_rules! tiles {
                ($($size:literal)*) => {
                    match size {
                        _ if tiles == 0 => {}
                        // SAFETY: the assertion covers all that is read, and the caller the rest.
                        $($size if const { $size <= S::TILES.line_sums } => unsafe {
                            self.tiles::<S, $size>(simd, tiles, [patch, factors], target, &mut ahead)
                        },)*
                        _ => unreachable!("no tile has this size"),
                    }
                };
            }
            tiles!(1 2 3 4 5 6 7 8 9 10 11 12 13 14);
        }
    }

    unsafe fn tiles<S: Backend, const SUMS: usize>(
        &self,
        simd: S,
        tiles: usize,
        [patch, factors]: [*const f32; 2],
        target: Target<'_>,
        ahead: &mut ReadAhead,
    ) {
        let line = simd.line();
        simd.enter(
            #[inline(always)]
            move || {
                let (mut own_ahead, offsets) = (*ahead, self.offsets.as_ptr());
                for strip in self.strips {
                    for tile in 0..tiles {
                        own_ahead.fetch_share();
                        // SAFETY: `new` checked the terms, `run` the patch and the factors, and its
                        // caller owns the outputs.
                        unsafe {
                            let mut sums = [line.read(target.bias.unwrap_or(&[0.0; LINE])); SUMS];
                            let patch = patch.add(strip.patch + tile * SUMS * LINE);
                            for term in strip.terms[0]..strip.terms[1] {
                                let (factor, from) = (
                                    line.load_f32(factors.add(term * LINE)),
                                    patch.add(*offsets.add(term)),
                                );
                                unrolled!(j < SUMS => {
                                    sums[j % SUMS] = line
                                        .load_f32(from.add(j * LINE))
                                        .mul_add(factor, sums[j % SUMS]);
                                });
                            }
                            let to = target.start.add(strip.output + tile * SUMS * target.pitch);
                            if target.bias.is_none() {
                                unrolled!(j < SUMS => {
                                    sums[j % SUMS] =
                                        sums[j % SUMS] + line.load_f32(to.add(j * target.pitch))
                                });
                            }
                            target.clip.apply(line, &mut sums);
                            match target.streams {
                                true => unrolled!(j < SUMS => {
                                    line.stream_f32(to.add(j * target.pitch), sums[j % SUMS])
                                }),
                                false => unrolled!(j < SUMS => {
                                    line.store_f32(to.add(j * target.pitch), sums[j % SUMS])
                                }),
                            }
                        }
                    }
                }
                *ahead = own_ahead;
            },
        );
    }
}
