//! A 3x3 window with a stride and a padding of 1, over one vector of channels. All nine taps stay in
//! registers, and two rows of outputs go from left to right together.
//!
//! ```text
//! for each two rows, for each input column:
//!     load its four rows; they finish the outputs to its left, add to its own, and start those to its right
//! ```

use std::ops::Range;

use crate::cpu::hints::{keep_order, prefetch};
use crate::format::LINE;
use crate::micro::activation::Clip;
use crate::simd::{Simd, Vector, entry};

/// Some rows of one image, at one vector of its channels. Distances count elements.
pub(crate) struct RollingRows<'a> {
    /// The image's first pixel.
    pub input: *const f32,
    pub output: *mut f32,
    /// The distances between pixels.
    pub input_pitch: usize,
    pub output_pitch: usize,
    pub height: usize,
    /// At least 1.
    pub width: usize,
    pub rows: Range<usize>,
    /// A vector of the bias, and then one for each tap, each a line after the one before.
    pub weights: &'a [f32],
    /// Whether the rows of taps are from the bottom up.
    pub is_flipped: bool,
    pub clip: Option<Clip>,
    /// How far ahead to prefetch both sides, or 0.
    pub prefetch_distance: usize,
}

/// Needs a vector at each pixel of the input, and of the output's rows, which must be the caller's.
pub(crate) type RollingFn = unsafe fn(&RollingRows<'_>);

pub(crate) const fn kernel<S: Simd>() -> RollingFn {
    entry!(unsafe S, roll::<S>, rows)
}

/// A place that moves along a row. One that stands for a row outside the image stays where it is.
#[derive(Clone, Copy)]
struct Cursor {
    at: *mut f32,
    step: usize,
}

impl Cursor {
    #[inline(always)]
    fn next(&mut self) -> *mut f32 {
        let at = self.at;
        self.at = at.wrapping_add(self.step);
        at
    }
}

#[inline(always)]
unsafe fn roll<S: Simd>(simd: S, job: &RollingRows<'_>) {
    let RollingRows { height, width, clip, prefetch_distance, .. } = *job;
    let weights = job.weights[..9 * LINE + S::LANES].as_ptr();
    let [zeros, unused] = &mut [[0.0; LINE]; 2];
    let (zeros, unused) = (zeros.as_mut_ptr(), unused.as_mut_ptr());
    // SAFETY: the weights were cut to these vectors. The cursors go through `width` pixels of rows that
    // the caller grants, or stay on a line of the stack.
    unsafe {
        let mut taps = [[simd.zero(); 3]; 3];
        for row in 0..3 {
            let stored = if job.is_flipped { 2 - row } else { row };
            for column in 0..3 {
                taps[row][column] = simd.load_f32(weights.add((1 + stored * 3 + column) * LINE));
            }
        }
        for top in job.rows.clone().step_by(2) {
            let cursor = |start: *mut f32, pitch: usize, row: usize, end: usize, otherwise| {
                match row < end {
                    true => Cursor { at: start.add(row * width * pitch), step: pitch },
                    false => Cursor { at: otherwise, step: 0 },
                }
            };
            let mut inputs: [Cursor; 4] = std::array::from_fn(|index| {
                cursor(
                    job.input.cast_mut(),
                    job.input_pitch,
                    (top + index).wrapping_sub(1),
                    height,
                    zeros,
                )
            });
            let mut outputs: [Cursor; 2] = std::array::from_fn(|index| {
                cursor(job.output, job.output_pitch, top + index, job.rows.end, unused)
            });
            // For each row, the sums to the left of the column, at it, and to its right.
            let mut sums = [[simd.load_f32(weights); 3]; 2];
            add_column::<S, 2>(simd, &mut inputs, &taps, &mut sums);
            for _ in 1..width {
                if prefetch_distance > 0 {
                    for cursor in [inputs[2], inputs[3], outputs[0], outputs[1]] {
                        prefetch(cursor.at.wrapping_add(prefetch_distance));
                    }
                }
                for sums in &mut sums {
                    *sums = [sums[1], sums[2], simd.load_f32(weights)];
                }
                add_column::<S, 3>(simd, &mut inputs, &taps, &mut sums);
                store(simd, &mut outputs, [sums[0][0], sums[1][0]], clip);
            }
            store(simd, &mut outputs, [sums[0][1], sums[1][1]], clip);
        }
    }
}

/// Adds the next input column to the last `TAPS` sums of both rows.
#[inline(always)]
unsafe fn add_column<S: Simd, const TAPS: usize>(
    simd: S,
    inputs: &mut [Cursor; 4],
    taps: &[[S::V; 3]; 3],
    sums: &mut [[S::V; 3]; 2],
) {
    for input_row in 0..4 {
        // SAFETY: the caller grants the cursors' vectors.
        let value = unsafe { simd.load_f32(inputs[input_row].next()) };
        for row in 0..2 {
            if let Some(taps) = taps.get(input_row.wrapping_sub(row)) {
                for tap in 0..TAPS {
                    sums[row][2 - tap] = value.mul_add(taps[tap], sums[row][2 - tap]);
                }
            }
        }
        keep_order();
    }
}

#[inline(always)]
unsafe fn store<S: Simd>(
    simd: S,
    outputs: &mut [Cursor; 2],
    mut sums: [S::V; 2],
    clip: Option<Clip>,
) {
    if let Some(clip) = clip {
        clip.apply_to_all(simd, &mut sums);
    }
    for row in 0..2 {
        // SAFETY: the caller grants the cursors' vectors.
        unsafe { simd.store_f32(outputs[row].next(), sums[row]) };
    }
}
