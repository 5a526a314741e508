//! Where a tile's accumulators go.

use super::rows::{RowPointers, RowTable};
use super::tile::Repeats;
use crate::cpu::hints::{opaque_offset, prefetch};
use crate::format::{ColumnStrides, LINE};
use crate::micro::activation::Clip;
use crate::simd::{Simd, Vector};

/// A strip of C, and what a tile does in its registers: `c = clip(scale * sums + bias + addend)`.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    /// The rows of C.
    pub rows: RowPointers<'a, f32>,
    /// Its columns.
    pub columns: ColumnStrides,
    /// The factor of the sums.
    pub scale: f32,
    /// A row that is added to every row.
    pub bias: Option<Bias>,
    /// Another matrix, or C itself.
    pub addend: Option<Addend<'a>>,
    /// What limits the result.
    pub clip: Option<Clip>,
    /// How far away C is.
    pub traffic: Traffic,
}

/// A value for each column.
#[derive(Clone, Copy)]
pub struct Bias {
    /// Where that of column 0 is. The others follow it.
    pub start: *const f32,
    /// What they are multiplied by.
    pub scale: f32,
}

/// Rows that are added to the sums. They are only read.
#[derive(Clone, Copy)]
pub struct Addend<'a> {
    /// One for each row of C.
    pub rows: RowPointers<'a, f32>,
    /// Their columns.
    pub columns: ColumnStrides,
    /// What they are multiplied by.
    pub scale: f32,
}

/// What to do about an output that is not in the nearest caches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    /// Nothing.
    Cached,
    /// A tile prefetches its rows, and its addend's, before it starts.
    Prefetched,
    /// Tiles may store past the caches. Rows must be whole, aligned lines, and a fence must follow.
    Streamed,
}

impl Target<'_> {
    /// Stores the sums in the rows of `table`, whose numbers are `pitch` apart from `start` on, or adds
    /// them if `accumulate`.
    #[inline]
    pub(crate) fn plain(
        start: *mut f32,
        table: &RowTable,
        pitch: usize,
        panel_stride: usize,
        accumulate: bool,
    ) -> Target<'_> {
        let rows = RowPointers { start, table, pitch };
        let columns = ColumnStrides::panels(panel_stride);
        Target {
            rows,
            columns,
            scale: 1.0,
            bias: None,
            addend: accumulate.then_some(Addend { rows, columns, scale: 1.0 }),
            clip: None,
            traffic: if accumulate { Traffic::Prefetched } else { Traffic::Cached },
        }
    }
}

/// The rows of a [`Target`] that one row of tiles has.
pub(super) struct TileTarget<'a, const MR: usize> {
    target: &'a Target<'a>,
    rows: [*mut f32; MR],
    addends: [*mut f32; MR],
    /// How far the repeats have moved on from those, and in the bias.
    offset: usize,
    addend_offset: usize,
    bias_offset: usize,
}

impl<'a, const MR: usize> TileTarget<'a, MR> {
    #[inline(always)]
    pub fn new(target: &'a Target<'a>, first_row: usize) -> Self {
        let addends = match &target.addend {
            Some(addend) => &addend.rows,
            None => &target.rows,
        };
        TileTarget {
            target,
            rows: target.rows.get(first_row),
            addends: addends.get(first_row),
            offset: 0,
            addend_offset: 0,
            bias_offset: 0,
        }
    }

    #[inline(always)]
    pub fn move_on(&mut self, repeats: &Repeats) {
        self.offset = self.offset.wrapping_add(repeats.c);
        self.addend_offset = self.addend_offset.wrapping_add(repeats.addend);
        self.bias_offset = self.bias_offset.wrapping_add(repeats.bias);
    }

    /// Prefetches a tile of `width` columns in `panel` and after it, `lead` elements on, if C is far. It prefetches
    /// this tile of a residual too.
    #[inline(always)]
    pub fn prefetch(&self, lead: usize, panel: usize, width: usize) {
        if matches!(self.target.traffic, Traffic::Prefetched) {
            if let Some(addend) = &self.target.addend
                && addend.rows.start != self.target.rows.start
            {
                prefetch_tile(&self.addends, self.addend_offset, addend.columns, panel, width);
            }
            prefetch_tile(
                &self.rows,
                self.offset.wrapping_add(lead),
                self.target.columns,
                panel,
                width,
            );
        }
    }

    /// Finishes a tile that starts at `panel` and has up to `width` columns, of which its last vector
    /// has at least one. Only if `can_stream` does it have the code to store past the caches.
    ///
    /// # Safety
    /// Those columns of the rows, of the bias and of the addend, must be valid and the caller's.
    #[inline(always)]
    pub unsafe fn store<S: Simd, const VECTORS: usize>(
        &self,
        simd: S,
        mut sums: [[S::V; VECTORS]; MR],
        panel: usize,
        width: usize,
        can_stream: bool,
    ) {
        let target = self.target;
        let last = VECTORS - 1;
        let last_lanes = width - last * S::LANES;
        if target.scale != 1.0 {
            let scale = simd.splat(target.scale);
            for i in 0..MR {
                for v in 0..VECTORS {
                    sums[i][v] = sums[i][v] * scale;
                }
            }
        }
        // SAFETY: the caller's promise. Only the last vector can be partial.
        unsafe {
            // A masked load costs too little to be worth a branch.
            let lanes = |v: usize| (v == last).then_some(last_lanes.min(S::LANES));
            if let Some(bias) = &target.bias {
                let scale = simd.splat(bias.scale);
                for v in 0..VECTORS {
                    let value = load(
                        simd,
                        bias.start.wrapping_add(self.bias_offset + panel * LINE + v * S::LANES),
                        lanes(v),
                    ) * scale;
                    // On AMD's processors, additions leave the multipliers to the next tile.
                    for i in 0..MR {
                        sums[i][v] = sums[i][v] + value;
                    }
                }
            }
            if let Some(addend) = &target.addend {
                let scale = simd.splat(addend.scale);
                let offsets =
                    vector_offsets::<S, VECTORS>(addend.columns, panel, self.addend_offset);
                for i in 0..MR {
                    for v in 0..VECTORS {
                        let from = self.addends[i].wrapping_add(offsets[v]);
                        sums[i][v] = load(simd, from, lanes(v)).mul_add(scale, sums[i][v]);
                    }
                }
            }
            let offsets = vector_offsets::<S, VECTORS>(target.columns, panel, self.offset);
            if let Some(clip) = target.clip {
                for i in 0..MR {
                    clip.apply_to_all(simd, &mut sums[i]);
                }
            }
            if can_stream && matches!(target.traffic, Traffic::Streamed) {
                for i in 0..MR {
                    for v in 0..VECTORS {
                        simd.stream_f32(self.rows[i].wrapping_add(offsets[v]), sums[i][v]);
                    }
                }
                return;
            }
            for i in 0..MR {
                for v in 0..last {
                    simd.store_f32(self.rows[i].wrapping_add(offsets[v]), sums[i][v]);
                }
            }
            if last_lanes >= S::LANES {
                for i in 0..MR {
                    simd.store_f32(self.rows[i].wrapping_add(offsets[last]), sums[i][last]);
                }
                return;
            }
            let mut to = self.rows;
            let mut tails = [simd.zero(); MR];
            for i in 0..MR {
                to[i] = to[i].wrapping_add(offsets[last]);
                tails[i] = sums[i][last];
            }
            simd.store_f32_tails(to, last_lanes, tails);
        }
    }
}

#[inline(always)]
fn prefetch_tile<const MR: usize>(
    rows: &[*mut f32; MR],
    start: usize,
    columns: ColumnStrides,
    panel: usize,
    width: usize,
) {
    for line in 0..width.div_ceil(LINE) {
        let offset = start.wrapping_add((panel + line) * columns.panel);
        // If the halves are apart, those of two rows share a cache line.
        let halves = [opaque_offset(offset), opaque_offset(offset.wrapping_add(columns.half))];
        for i in 0..MR {
            prefetch(rows[i].wrapping_add(halves[i % 2]));
        }
    }
}

/// Where the vectors of a tile that starts at `panel` are, in a row that starts at `start`.
#[inline(always)]
fn vector_offsets<S: Simd, const VECTORS: usize>(
    columns: ColumnStrides,
    panel: usize,
    start: usize,
) -> [usize; VECTORS] {
    let mut offsets = [start + panel * columns.panel; VECTORS];
    for v in 0..VECTORS {
        offsets[v] = opaque_offset(offsets[v] + columns.offset(v * S::LANES));
    }
    offsets
}

/// Loads all lanes, or only the first `lanes`.
#[inline(always)]
unsafe fn load<S: Simd>(simd: S, from: *const f32, lanes: Option<usize>) -> S::V {
    // SAFETY: the caller grants those elements.
    unsafe {
        match lanes {
            Some(lanes) => simd.load_f32_partial(from, lanes),
            None => simd.load_f32(from),
        }
    }
}
