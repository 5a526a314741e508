//! The microkernel of the packed depthwise passes. Every value in it is a line of f32 channels.
//!
//! ```text
//! for each row of sums, for each tile of a few accumulators:
//!     for each term: load its factor, and multiply it with adjacent lines of the patch
//! ```
//!
//! In a data pass the factors are taps and the sums are pixels. In a weight gradient it is the other
//! way round.

use crate::cpu::hints::prefetch_far;
use crate::format::LINE;
use crate::micro::activation::Clip;
use crate::runtime::Plain;
use crate::simd::{Access, Backend, Simd, Vector, entry};

/// A row of sums, which use the same terms at neighbouring places in the patch.
#[derive(Clone, Copy)]
pub struct SumRow {
    /// Added to the terms' offsets.
    pub patch: usize,
    /// The first term that is not padding.
    pub first_term: usize,
    /// The one after the last.
    pub end_term: usize,
    /// Where the first sum goes.
    pub output: usize,
}

// SAFETY: four integers.
unsafe impl Plain for SumRow {}

/// What one call computes: for each row, and each `j` below `tiles` times the tile's size,
/// `sums[j] = Σ_term factors[term] * patch[row.patch + offsets[term] + j]`.
pub struct CorrelationRows<'a> {
    /// The rows.
    pub rows: &'a [SumRow],
    /// The tiles in each.
    pub tiles: usize,
    /// Each term's place in the patch, in elements. It has all the rows' terms.
    pub offsets: &'a [usize],
    /// The lines that are read.
    pub patch: *const f32,
    /// A line for each term.
    pub factors: *const f32,
    /// Where the sums go.
    pub target: CorrelationTarget<'a>,
}

/// Where the sums go.
#[derive(Clone, Copy)]
pub struct CorrelationTarget<'a> {
    /// What the rows' outputs are relative to.
    pub start: *mut f32,
    /// The distance between a row's sums.
    pub pitch: usize,
    /// What every sum starts from. If `None`, the results are added to the target.
    pub bias: Option<&'a [f32; LINE]>,
    /// What limits the results.
    pub clip: Option<Clip>,
    /// Whether the sums go past the caches. They must then be aligned, and a fence must follow.
    pub streams: bool,
}

/// The pixels of the next patch, which are prefetched while this one is multiplied. Distances are in
/// bytes, and any addresses will do.
#[derive(Clone, Copy)]
pub struct PatchPrefetch {
    /// The next line to fetch.
    pub next: *const u8,
    /// From one line to the next in a row.
    pub pitch: usize,
    /// The lines in a row.
    pub row_lines: usize,
    /// Those that are left of this row.
    pub lines_left: usize,
    /// The further distance to the next row.
    pub row_gap: usize,
    /// The lines that each tile fetches.
    pub count: usize,
}

impl PatchPrefetch {
    #[inline(always)]
    fn fetch_share(&mut self) {
        for _ in 0..self.count {
            prefetch_far(self.next);
            self.next = self.next.wrapping_add(self.pitch);
            if self.lines_left > 1 {
                self.lines_left -= 1;
            } else {
                self.next = self.next.wrapping_add(self.row_gap);
                self.lines_left = self.row_lines;
            }
        }
    }
}

/// One instance of the microkernel.
#[derive(Clone, Copy)]
pub struct CorrelationTile {
    /// Its accumulators.
    pub sums: usize,
    /// Needs memory that is valid for all that the rows describe.
    pub run: unsafe fn(&CorrelationRows<'_>, &mut PatchPrefetch),
}

impl CorrelationTile {
    pub(crate) const fn new<S: Backend, const SUMS: usize>() -> CorrelationTile {
        CorrelationTile { sums: SUMS, run: entry!(unsafe S, correlate::<S, SUMS>, rows, prefetch) }
    }
}

/// The [`CorrelationTile`]s of an instruction set, with every number of accumulators from 1 on.
macro_rules! correlation_tiles {
    ($isa:ty; $($sums:literal)+) => {
        const { &[$($crate::micro::depthwise::CorrelationTile::new::<$isa, $sums>()),+] }
    };
}
pub(crate) use correlation_tiles;

#[inline(always)]
unsafe fn correlate<S: Backend, const SUMS: usize>(
    simd: S,
    work: &CorrelationRows<'_>,
    prefetch: &mut PatchPrefetch,
) {
    let CorrelationRows { rows, tiles, offsets, patch, factors, target } = *work;
    let line = simd.line();
    let mut ahead = *prefetch;
    for row in rows {
        for tile in 0..tiles {
            ahead.fetch_share();
            let mut sums = [f32::read(line, target.bias.unwrap_or(&[0.0; LINE])); SUMS];
            // SAFETY: the caller grants the terms, the patch, the factors and the outputs.
            unsafe {
                let patch = patch.add(row.patch + tile * SUMS * LINE);
                for term in row.first_term..row.end_term {
                    let factor = line.load_f32(factors.add(term * LINE));
                    let from = patch.add(*offsets.as_ptr().add(term));
                    for j in 0..SUMS {
                        sums[j] = line.load_f32(from.add(j * LINE)).mul_add(factor, sums[j]);
                    }
                }
                let to = target.start.add(row.output + tile * SUMS * target.pitch);
                if target.bias.is_none() {
                    for j in 0..SUMS {
                        sums[j] = sums[j] + line.load_f32(to.add(j * target.pitch));
                    }
                }
                if let Some(clip) = target.clip {
                    clip.apply_to_all(line, &mut sums);
                }
                if target.streams {
                    for j in 0..SUMS {
                        line.stream_f32(to.add(j * target.pitch), sums[j]);
                    }
                } else {
                    for j in 0..SUMS {
                        line.store_f32(to.add(j * target.pitch), sums[j]);
                    }
                }
            }
        }
    }
    *prefetch = ahead;
}
