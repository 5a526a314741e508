//! Scales a block of sums, and rounds it into an output.

use crate::format::{DataType, OutputRow};
use crate::micro::Clip;
use crate::simd::{Access, Simd, Vector, entry, unrolled};

/// `to[rows[i].offset + j] = clip(sums[i][j] * row_scales[i] * scales[j] + shifts[j])`, for `j` below `width`.
/// Those rows rise, and do not overlap.
///
/// The rows of `sums`, `scales` and `shifts` are read in whole vectors. `to` may be the sums themselves.
#[derive(Clone, Copy)]
pub(crate) struct Finish<'a> {
    pub sums: *const f32,
    /// Whether their bits are those of i32.
    pub are_integers: bool,
    pub pitch: usize,
    pub rows: &'a [OutputRow],
    /// For each row, the number of its row of sums, if that is not its own.
    pub slots: Option<*const u8>,
    /// One for each row.
    pub row_scales: Option<*const f32>,
    pub scales: *const f32,
    pub shifts: *const f32,
    pub clip: Option<Clip>,
    pub width: usize,
    /// In the kernel's type.
    pub to: *mut u8,
}

impl Finish<'_> {
    /// Moves all but the rows themselves on by `count` of them.
    #[inline]
    pub fn skip(&mut self, count: usize) {
        match &mut self.slots {
            Some(slots) => *slots = slots.wrapping_add(count),
            None => self.sums = self.sums.wrapping_add(count * self.pitch),
        }
        self.row_scales = self.row_scales.map(|scales| scales.wrapping_add(count));
    }

    /// Whether the rows come in fours, and follow one another in the output with no gap.
    #[inline(always)]
    fn is_one_run(&self) -> bool {
        let [first, .., last] = self.rows else { return false };
        self.rows.len().is_multiple_of(4)
            && last.offset - first.offset == (self.rows.len() - 1) * self.width
    }
}

/// Needs memory that is valid for all that the argument describes.
pub(crate) type FinishFn = unsafe fn(&Finish<'_>);

pub(super) const fn kernel<S: Simd, T: Access<S>>() -> FinishFn {
    entry!(unsafe S, finish::<S, T>, block)
}

#[inline(always)]
unsafe fn finish<S: Simd, T: Access<S>>(simd: S, block: &Finish<'_>) {
    let mut column = 0;
    // SAFETY: each call stays within the width, or reads the rest of its last vector.
    unsafe {
        // Bytes are packed four vectors at a time, so narrow rows that are adjacent go together.
        if size_of::<T>() == 1 && block.is_one_run() {
            if block.width == S::LANES {
                return finish_columns::<S, T, 1, 4>(simd, block, 0);
            } else if block.width == 2 * S::LANES {
                return finish_columns::<S, T, 2, 2>(simd, block, 0);
            }
        }
        while column + 4 * S::LANES <= block.width {
            finish_columns::<S, T, 4, 1>(simd, block, column);
            column += 4 * S::LANES;
        }
        while column < block.width {
            finish_columns::<S, T, 1, 1>(simd, block, column);
            column += S::LANES;
        }
    }
}

/// `VECTORS` of each of `ROWS` adjacent rows at a time. They make 4, or 1 that may be partial.
#[inline(always)]
unsafe fn finish_columns<S: Simd, T: Access<S>, const VECTORS: usize, const ROWS: usize>(
    simd: S,
    block: &Finish<'_>,
    column: usize,
) {
    let Finish { are_integers, pitch, rows, slots, row_scales, clip, width, to, .. } = *block;
    let count = VECTORS * ROWS;
    let mut scales = [simd.zero(); VECTORS];
    let mut shifts = [simd.zero(); VECTORS];
    // SAFETY: the caller grants these columns.
    unsafe {
        for v in 0..VECTORS {
            scales[v] = simd.load_f32(block.scales.add(column + v * S::LANES));
            shifts[v] = simd.load_f32(block.shifts.add(column + v * S::LANES));
        }
        let first = block.sums.wrapping_add(column);
        for (group, own) in rows.as_chunks::<ROWS>().0.iter().enumerate() {
            let row = |v: usize| group * ROWS + v / VECTORS;
            let mut values = [simd.zero(); 4];
            for v in 0..count {
                let slot = slots.map_or(row(v), |slots| usize::from(*slots.add(row(v))));
                values[v] =
                    simd.load_f32(first.wrapping_add(slot * pitch + v % VECTORS * S::LANES));
            }
            if are_integers {
                for v in 0..count {
                    values[v] = values[v].integers_to_floats();
                }
            }
            if let Some(row_scales) = row_scales {
                for v in 0..count {
                    values[v] = values[v] * simd.splat(*row_scales.add(row(v)));
                }
            }
            for v in 0..count {
                values[v] = values[v].mul_add(scales[v % VECTORS], shifts[v % VECTORS]);
            }
            if let Some(clip) = clip {
                for v in 0..count {
                    values[v] = clip.apply(simd, values[v]);
                }
            }
            let to = to.cast::<T>().add(own[0].offset + column);
            match count {
                4 => T::store_four(simd, to, values),
                _ => T::store_up_to(simd, to, width - column, values[0]),
            }
        }
    }
}

/// The same as a [`Finish`], for the sums in a tile's registers.
#[derive(Clone, Copy)]
pub struct TileFinish<'a> {
    /// A tile's rows past these are dropped.
    pub(crate) rows: &'a [OutputRow],
    /// One for each row.
    pub(crate) row_scales: Option<&'a [f32]>,
    /// Both are as wide as the tile.
    pub(crate) scales: *const f32,
    pub(crate) shifts: *const f32,
    pub(crate) clip: Option<Clip>,
    pub(crate) width: usize,
    /// One of [`TileFinish::TYPES`].
    pub(crate) dtype: DataType,
    pub(crate) to: *mut u8,
}

impl TileFinish<'_> {
    /// The outputs that tiles can write.
    pub(crate) const TYPES: [DataType; 3] = [DataType::U8, DataType::I8, DataType::F32];

    /// Drops up to `count` rows.
    #[inline(always)]
    pub(crate) fn skip(&mut self, count: usize) {
        let count = count.min(self.rows.len());
        self.rows = &self.rows[count..];
        if let Some(scales) = &mut self.row_scales {
            *scales = &scales[count..];
        }
    }

    /// Stores the results of the first rows, of which there is at least one.
    ///
    /// # Safety
    /// All that it describes must be valid, and the outputs the caller's.
    #[inline(always)]
    pub(super) unsafe fn store<S: Simd, const MR: usize, const VECTORS: usize>(
        &self,
        simd: S,
        mut sums: [[S::V; VECTORS]; MR],
    ) where
        u8: Access<S>,
        i8: Access<S>,
    {
        for i in 0..MR {
            for v in 0..VECTORS {
                sums[i][v] = sums[i][v].integers_to_floats();
            }
        }
        if let Some(row_scales) = self.row_scales {
            for i in 0..MR {
                let scale = simd.splat(row_scales[i.min(row_scales.len() - 1)]);
                for v in 0..VECTORS {
                    sums[i][v] = sums[i][v] * scale;
                }
            }
        }
        // SAFETY: the caller's promise.
        unsafe {
            for v in 0..VECTORS {
                let scale = simd.load_f32(self.scales.add(v * S::LANES));
                let shift = simd.load_f32(self.shifts.add(v * S::LANES));
                for i in 0..MR {
                    sums[i][v] = sums[i][v].mul_add(scale, shift);
                }
            }
            if let Some(clip) = self.clip {
                for i in 0..MR {
                    clip.apply_to_all(simd, &mut sums[i]);
                }
            }
            match self.dtype {
                DataType::U8 => self.store_as::<S, u8, MR, VECTORS>(simd, sums),
                DataType::I8 => self.store_as::<S, i8, MR, VECTORS>(simd, sums),
                _ => self.store_as::<S, f32, MR, VECTORS>(simd, sums),
            }
        }
    }

    #[inline(always)]
    unsafe fn store_as<S: Simd, T: Access<S>, const MR: usize, const VECTORS: usize>(
        &self,
        simd: S,
        results: [[S::V; VECTORS]; MR],
    ) {
        let TileFinish { rows, width, to, .. } = *self;
        let last = VECTORS - 1;
        unrolled!(i < MR => if let Some(row) = rows.get(i) {
            // SAFETY: the caller grants the row's columns, of which the last vector has at least one.
            unsafe {
                let to = to.cast::<T>().add(row.offset);
                match results[i].first_chunk::<4>() {
                    Some(&four) if VECTORS == 4 && width == 4 * S::LANES => T::store_four(simd, to, four),
                    _ => {
                        for v in 0..last {
                            T::store(simd, to.add(v * S::LANES), results[i][v]);
                        }
                        T::store_partial(simd, to.add(last * S::LANES), width - last * S::LANES, results[i][last]);
                    }
                }
            }
        });
    }
}
