//! The microkernel of the sliding passes: a line of channels by a few pixels of one row.
//!
//! ```text
//! for each tile, for each vector of its line:
//!     registers: one for each pixel, and one for each tap in a row of the window
//!     for each plane and row of the window, for each input column:
//!         load the input once, and multiply it with every (pixel, tap) that meets there
//! ```
//!
//! Forward and backward-data passes accumulate in the pixels, and a weight gradient in the taps.

use crate::cpu::hints::{keep_order, prefetch};
use crate::format::{DataType, LINE};
use crate::micro::activation::Clip;
use crate::simd::{Access, Backend, Simd, Stored, Vector, entry, unrolled};

/// Evenly spaced tiles of one shape, which is what one call computes. All distances are in bytes.
///
/// A line's weights are f32: its bias, and then its taps. For each pixel `p` of a tile, with inputs of
/// the kernel's type that count as zero where `columns` has no bit, a data pass stores
///
/// ```text
/// output[p] = clip(bias + Σ_row Σ_tap weights[row][tap] * input[row][p * stride + tap])
/// ```
///
/// A gradient reads `output` in the kernel's type. It adds `Σ_p output[p]` to the bias, and
/// `Σ_p output[p] * input[row][p * stride + tap]` to each tap.
///
/// The rows are those of all the planes of a 3-D window.
///
/// A microkernel keeps nearly all of this in registers. With a busy sibling thread its speed
/// follows its instruction count, so a loop or a table that adds to each row can cost 30%.
#[derive(Clone, Copy)]
pub struct SlidingRun {
    /// Where the first tile's memory starts.
    pub start: Places<*mut u8>,
    /// How far that moves from one tile to the next.
    pub step: Places<usize>,
    /// The distance from the first half of a line to the second, in the input. Vectors of 16 lanes need
    /// them adjacent.
    pub input_half: usize,
    /// The same in the output. [`Store::Lines`] needs them adjacent too.
    pub output_half: usize,
    /// The number of tiles.
    pub count: usize,
    /// The rows of a plane that are not padding.
    pub rows: usize,
    /// The distance between those rows in the input.
    pub row_pitch: usize,
    /// Where the taps of the first of them are among the line's weights.
    pub first_tap: usize,
    /// The distance to the next row's taps.
    pub tap_row_pitch: isize,
    /// The planes that are not padding: at least one.
    pub planes: usize,
    /// The distance from where a further row of a plane would be to the first of the next plane. It may wrap.
    pub plane_gap: usize,
    /// The same among the taps.
    pub tap_plane_gap: isize,
    /// A bit for each input column that is not padding. In a tile of several pixels, only
    /// [`padded_columns`] at each end may lack theirs.
    pub columns: u32,
    /// The distance between the input's columns.
    pub column_pitch: usize,
    /// The distance between the output's pixels.
    pub output_pitch: usize,
    /// What to prefetch of the input.
    pub input_prefetch: Option<LinePrefetch>,
    /// What to prefetch of the output, if the input is prefetched too.
    pub output_prefetch: Option<LinePrefetch>,
    /// How a data pass stores.
    pub store: Store,
    /// What limits a data pass's results.
    pub clip: Option<Clip>,
}

/// How a data pass stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    /// As f32.
    F32,
    /// In the type of the input, a whole line at a time. If that is f32 they go past the caches: the lines
    /// must then be aligned, and a fence must follow.
    Lines,
}

/// An address, or a distance, in each operand of a tile.
#[derive(Clone, Copy)]
pub struct Places<P> {
    /// The first column of the window's first row. That column may be padding.
    pub input: P,
    /// The line's weights, or their gradients.
    pub weights: P,
    /// The first output pixel, which a gradient only reads.
    pub output: P,
}

impl Places<*mut u8> {
    #[inline(always)]
    pub(crate) fn advanced(self, step: Places<usize>, times: usize) -> Self {
        Places {
            input: self.input.wrapping_add(step.input.wrapping_mul(times)),
            weights: self.weights.wrapping_add(step.weights.wrapping_mul(times)),
            output: self.output.wrapping_add(step.output.wrapping_mul(times)),
        }
    }
}

/// What a tile prefetches: for each of its pixels, a line. All distances are in bytes.
#[derive(Clone, Copy)]
pub struct LinePrefetch {
    /// From the first tile to its first line.
    pub distance: usize,
    /// What each tile adds to that.
    pub drift: usize,
    /// From one line to the next.
    pub pitch: usize,
    /// What is added for the share that the second half of a line fetches.
    pub half: usize,
}

impl LinePrefetch {
    /// The work on each `vector` of a line fetches its share of the `lines`, as a burst would stall.
    #[inline(always)]
    fn fetch<S: Simd>(self, tile: *const u8, lines: usize, vector: usize) {
        let share = lines.div_ceil(LINE / S::LANES);
        let skipped = (vector * (lines - share)).div_ceil((LINE / S::LANES - 1).max(1));
        let mut line =
            tile.wrapping_add(self.distance).wrapping_add(skipped.wrapping_mul(self.pitch));
        line = line.wrapping_add(vector * self.half);
        for _ in 0..share {
            prefetch(line);
            line = line.wrapping_add(self.pitch);
        }
    }

    #[inline(always)]
    fn advance(this: &mut Option<LinePrefetch>) {
        if let Some(this) = this {
            this.distance = this.distance.wrapping_add(this.drift);
        }
    }
}

/// A row of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// Its adjacent taps.
    pub taps: usize,
    /// The columns from one pixel's window to the next.
    pub stride: usize,
}

/// The columns on each side of a tile of several pixels that may be padding.
pub const fn padded_columns(taps: usize) -> usize {
    if taps <= 3 { 1 } else { taps / 2 }
}

/// One instance of the microkernel.
#[derive(Clone, Copy, Debug)]
pub struct SlidingTile {
    /// The window that it is for. The tile of one pixel takes any.
    pub window: Option<Window>,
    /// Its pixels.
    pub pixels: usize,
    /// Needs memory that is valid for all that the run describes.
    pub run: unsafe fn(&SlidingRun),
}

impl SlidingTile {
    /// With no taps and one pixel, it is the tile for any window.
    pub(crate) const fn new<
        S: Backend,
        T: Stored<S>,
        const GRADIENT: bool,
        const TAPS: usize,
        const STRIDE: usize,
        const PIXELS: usize,
    >() -> SlidingTile {
        assert!((TAPS == 0) == (PIXELS == 1));
        SlidingTile {
            window: if TAPS == 0 { None } else { Some(Window { taps: TAPS, stride: STRIDE }) },
            pixels: PIXELS,
            run: entry!(unsafe S, slide::<S, T, GRADIENT, TAPS, STRIDE, PIXELS>, run),
        }
    }
}

/// The [`SlidingTile`]s of an instruction set, a type, and the `Data` passes or the `Gradient`. They are
/// listed as `taps / stride: [pixels pixels ...]`, the most pixels first, and the tile of one pixel is
/// added. The list may go on with another instruction set.
macro_rules! sliding_tiles {
    (@ Data) => { false };
    (@ Gradient) => { true };
    (
        $isa:ty, $element:ty, $pass:ident; $($taps:literal / $stride:literal: [$($pixels:literal)+]),+
        $(; $isa2:ty; $($taps2:literal / $stride2:literal: [$($pixels2:literal)+]),+)?
    ) => {
        const {
            use $crate::micro::depthwise::SlidingTile;
            const GRADIENT: bool = sliding_tiles!(@ $pass);
            &[
                $($(SlidingTile::new::<$isa, $element, GRADIENT, $taps, $stride, $pixels>(),)+)+
                $($($(SlidingTile::new::<$isa2, $element, GRADIENT, $taps2, $stride2, $pixels2>(),)+)+)?
                SlidingTile::new::<$isa, $element, GRADIENT, 0, 1, 1>(),
            ]
        }
    };
}
pub(crate) use sliding_tiles;

/// See [`SlidingRun`].
#[inline(always)]
unsafe fn slide<
    S: Backend,
    T: Stored<S>,
    const GRADIENT: bool,
    const TAPS: usize,
    const STRIDE: usize,
    const PIXELS: usize,
>(
    simd: S,
    run: &SlidingRun,
) {
    let SlidingRun { start: mut at, mut input_prefetch, mut output_prefetch, .. } = *run;
    let half = Places { input: run.input_half, weights: S::LANES * 4, output: run.output_half };
    // A line of 7 pixels and a row of taps would not fit 16 registers, but half does. The
    // first half must wait in memory, or the optimizer spills the second's sums instead.
    let mut lines = [[0.0; LINE]; PIXELS];
    if const { !GRADIENT && PIXELS > 4 && S::LANES < LINE } {
        std::hint::black_box(&mut lines);
    }
    for _ in 0..run.count {
        // SAFETY: the caller grants a line of the window, of its weights and of the outputs.
        unsafe {
            for vector in 0..LINE / S::LANES {
                if let Some(ahead) = input_prefetch {
                    for new_row in 0..STRIDE {
                        let row = at.input.wrapping_add(new_row * run.row_pitch);
                        ahead.fetch::<S>(row, PIXELS * STRIDE, vector);
                    }
                    if let Some(ahead) = output_prefetch {
                        ahead.fetch::<S>(at.output, PIXELS, vector);
                    }
                }
                let lane = vector * S::LANES;
                let own = at.advanced(half, vector);
                let mut sums = window::<S, T, GRADIENT, TAPS, STRIDE, PIXELS>(simd, run, own);
                if const { !GRADIENT } && matches!(run.store, Store::F32) {
                    if let Some(clip) = run.clip {
                        clip.apply_to_all(simd, &mut sums);
                    }
                    for pixel in 0..PIXELS {
                        simd.store_f32(
                            own.output.wrapping_add(pixel * run.output_pitch).cast(),
                            sums[pixel],
                        );
                    }
                } else if const { !GRADIENT } {
                    for pixel in 0..PIXELS {
                        simd.store_f32(lines[pixel].as_mut_ptr().add(lane), sums[pixel]);
                    }
                }
            }
            if const { !GRADIENT } && !matches!(run.store, Store::F32) {
                store_lines::<S, T, PIXELS>(simd, run, &lines, at.output);
            }
        }
        at = at.advanced(run.step, 1);
        LinePrefetch::advance(&mut input_prefetch);
        LinePrefetch::advance(&mut output_prefetch);
    }
}

/// Streams or rounds whole lines.
///
/// # Safety
/// `output` must be valid for a line at each pixel, as the run's [`Store`] asks.
#[inline(always)]
unsafe fn store_lines<S: Backend, T: Stored<S>, const PIXELS: usize>(
    simd: S,
    run: &SlidingRun,
    lines: &[[f32; LINE]; PIXELS],
    output: *mut u8,
) {
    let line = simd.line();
    let mut pixels = [line.zero(); PIXELS];
    // SAFETY: the caller's promise.
    unsafe {
        for pixel in 0..PIXELS {
            pixels[pixel] = line.load_f32(lines[pixel].as_ptr());
        }
        if let Some(clip) = run.clip {
            clip.apply_to_all(line, &mut pixels);
        }
        for pixel in 0..PIXELS {
            let to = output.wrapping_add(pixel * run.output_pitch);
            match const { matches!(T::DTYPE, DataType::F32) } {
                true => line.stream_f32(to.cast(), pixels[pixel]),
                false => T::store(line, to.cast(), pixels[pixel]),
            }
        }
    }
}

/// Multiplies one vector of a tile's channels, and returns its pixels.
///
/// # Safety
/// `at` must be valid for a vector of the window's rows at the columns that are not padding, of
/// their weights, and of the outputs that it reads.
#[inline(always)]
unsafe fn window<
    S: Simd,
    T: Access<S>,
    const GRADIENT: bool,
    const TAPS: usize,
    const STRIDE: usize,
    const PIXELS: usize,
>(
    simd: S,
    run: &SlidingRun,
    at: Places<*mut u8>,
) -> [S::V; PIXELS] {
    let SlidingRun { columns, column_pitch, output_pitch, .. } = *run;
    let mut row = InputRow { start: at.input, column_pitch, columns };
    let mut weights = at.weights.wrapping_add(run.first_tap).cast::<f32>();
    // SAFETY: the caller's promise.
    unsafe {
        let bias = simd.load_f32(at.weights.cast());
        let mut pixels = [bias; PIXELS];
        if const { GRADIENT } {
            for pixel in 0..PIXELS {
                pixels[pixel] = T::load(simd, at.output.wrapping_add(pixel * output_pitch).cast());
            }
            let mut sum = pixels[0];
            for pixel in 1..PIXELS {
                sum = sum + pixels[pixel];
            }
            simd.store_f32(at.weights.cast(), bias + sum);
        }
        let mut planes = run.planes;
        loop {
            for _ in 0..run.rows {
                if const { PIXELS == 1 } {
                    lone_pixel::<S, T, GRADIENT>(simd, row, weights, &mut pixels[0]);
                } else {
                    let mut taps = [simd.zero(); TAPS];
                    for tap in 0..TAPS {
                        taps[tap] = simd.load_f32(weights.add(tap * LINE));
                    }
                    unrolled!(turn < (PIXELS - 1) * STRIDE + TAPS => {
                        column::<S, T, GRADIENT, TAPS, STRIDE, PIXELS>(simd, row, turn, &mut taps, &mut pixels)
                    });
                    if const { GRADIENT } {
                        for tap in 0..TAPS {
                            simd.store_f32(weights.add(tap * LINE), taps[tap]);
                        }
                    }
                }
                row.start = row.start.wrapping_add(run.row_pitch);
                weights = weights.wrapping_byte_offset(run.tap_row_pitch);
            }
            planes -= 1;
            if planes == 0 {
                return pixels;
            }
            row.start = row.start.wrapping_add(run.plane_gap);
            weights = weights.wrapping_byte_offset(run.tap_plane_gap);
        }
    }
}

/// A row of a tile's input. The fields are as in [`SlidingRun`].
#[derive(Clone, Copy)]
struct InputRow {
    start: *mut u8,
    column_pitch: usize,
    columns: u32,
}

impl InputRow {
    #[inline(always)]
    fn column<T>(self, column: usize) -> *const T {
        self.start.wrapping_add(column.wrapping_mul(self.column_pitch)).cast()
    }
}

/// Multiplies the input column whose `turn` it is.
#[inline(always)]
unsafe fn column<
    S: Simd,
    T: Access<S>,
    const GRADIENT: bool,
    const TAPS: usize,
    const STRIDE: usize,
    const PIXELS: usize,
>(
    simd: S,
    row: InputRow,
    turn: usize,
    taps: &mut [S::V; TAPS],
    pixels: &mut [S::V; PIXELS],
) {
    // The columns that may be padding go first. Otherwise the optimizer sinks the products below
    // their branches, and spills.
    let width = const { (PIXELS - 1) * STRIDE + TAPS };
    let edge = const { padded_columns(TAPS) };
    let column = (turn + width - edge) % width;
    if turn < 2 * edge && row.columns & 1 << column == 0 {
        return;
    }
    // SAFETY: the caller grants the columns that are not padding.
    let value = unsafe { T::load(simd, row.column(column)) };
    for tap in 0..TAPS {
        let offset = column.wrapping_sub(tap);
        let pixel = offset / STRIDE;
        if offset.is_multiple_of(STRIDE) && pixel < PIXELS {
            if const { GRADIENT } {
                taps[tap] = value.mul_add(pixels[pixel], taps[tap]);
            } else {
                pixels[pixel] = value.mul_add(taps[tap], pixels[pixel]);
            }
        }
    }
    keep_order();
}

/// Multiplies a row of one pixel's window, in which each column that is not padding has its own tap.
#[inline(always)]
unsafe fn lone_pixel<S: Simd, T: Access<S>, const GRADIENT: bool>(
    simd: S,
    row: InputRow,
    weights: *mut f32,
    pixel: &mut S::V,
) {
    let mut columns = row.columns;
    while columns != 0 {
        let column = columns.trailing_zeros() as usize;
        columns &= columns - 1;
        // SAFETY: the caller grants these columns, and their taps.
        unsafe {
            let value = T::load(simd, row.column(column));
            let tap = weights.add(column * LINE);
            if const { GRADIENT } {
                simd.store_f32(tap, value.mul_add(*pixel, simd.load_f32(tap)));
            } else {
                *pixel = value.mul_add(simd.load_f32(tap), *pixel);
            }
        }
    }
}
