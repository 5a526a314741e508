//! Where a tile's accumulators go.

use super::rows::{RowPointers, RowTable};
use crate::cpu::hints::prefetch;
use crate::format::LINE;
use crate::micro::activation::Clip;
use crate::simd::{Simd, Vector};

/// A strip of C, and what a tile does in its registers: `c = clip(scale * sums + addend)`.
pub struct Target<'a> {
    /// The rows of C.
    pub rows: RowPointers<'a, f32>,
    /// The distance from 16 columns to the next 16, in C and in the addend.
    pub panel_stride: usize,
    /// The factor of the sums.
    pub scale: f32,
    /// A bias, or C itself.
    pub addend: Option<Addend<'a>>,
    /// What limits the result.
    pub clip: Option<Clip>,
    /// How far away C is.
    pub traffic: Traffic,
}

/// Rows that are added to the sums. They are only read.
#[derive(Clone, Copy)]
pub struct Addend<'a> {
    /// One for each row of C.
    pub rows: RowPointers<'a, f32>,
    /// What they are multiplied by.
    pub scale: f32,
}

/// What to do about an output that is not in the nearest caches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    /// Nothing.
    Cached,
    /// A tile prefetches its rows before it starts.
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
        Target {
            rows,
            panel_stride,
            scale: 1.0,
            addend: accumulate.then_some(Addend { rows, scale: 1.0 }),
            clip: None,
            traffic: if accumulate { Traffic::Prefetched } else { Traffic::Cached },
        }
    }

    /// Where a column is in its row.
    #[inline(always)]
    fn offset(&self, column: usize) -> usize {
        column / LINE * self.panel_stride + column % LINE
    }
}

/// The rows of a [`Target`] that one row of tiles has.
pub(super) struct TileTarget<'a, const MR: usize> {
    target: &'a Target<'a>,
    rows: [*mut f32; MR],
    addends: [*mut f32; MR],
    /// How far the present row of tiles is below those, and the distance to the next one.
    descent: Descent,
    addend_descent: Descent,
}

#[derive(Clone, Copy)]
struct Descent {
    offset: usize,
    step: usize,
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
            descent: Descent { offset: 0, step: target.rows.distance(MR) },
            addend_descent: Descent { offset: 0, step: addends.distance(MR) },
        }
    }

    /// Goes on to the next row of tiles in a long strip.
    #[inline(always)]
    pub fn move_down(&mut self) {
        for descent in [&mut self.descent, &mut self.addend_descent] {
            descent.offset = descent.offset.wrapping_add(descent.step);
        }
    }

    /// Prefetches a tile of `width` columns in `panel` and after it, if C is far.
    #[inline(always)]
    pub fn prefetch(&self, panel: usize, width: usize) {
        if matches!(self.target.traffic, Traffic::Prefetched) {
            for line in 0..width.div_ceil(LINE) {
                let offset = self.descent.offset + (panel + line) * self.target.panel_stride;
                for i in 0..MR {
                    prefetch(self.rows[i].wrapping_add(offset));
                }
            }
        }
    }

    /// Finishes a tile that starts at `panel` and has up to `width` columns, of which its last vector
    /// has at least one. Only if `can_stream` does it have the code to store past the caches.
    ///
    /// # Safety
    /// Those columns of the rows, and of their addends, must be valid and the caller's.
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
        let mut offsets = [0; VECTORS];
        for v in 0..VECTORS {
            offsets[v] = panel * target.panel_stride + target.offset(v * S::LANES);
        }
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
            if let Some(addend) = &target.addend {
                let scale = simd.splat(addend.scale);
                let is_bias = addend.rows.pitch == 0;
                for v in 0..VECTORS {
                    let offset = self.addend_descent.offset + offsets[v];
                    // A masked load costs too little to be worth a branch.
                    let lanes = (v == last).then_some(last_lanes.min(S::LANES));
                    if is_bias {
                        let value = load(simd, self.addends[0].wrapping_add(offset), lanes);
                        for i in 0..MR {
                            sums[i][v] = value.mul_add(scale, sums[i][v]);
                        }
                    } else {
                        for i in 0..MR {
                            let value = load(simd, self.addends[i].wrapping_add(offset), lanes);
                            sums[i][v] = value.mul_add(scale, sums[i][v]);
                        }
                    }
                }
            }
            for offset in &mut offsets {
                *offset += self.descent.offset;
            }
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
