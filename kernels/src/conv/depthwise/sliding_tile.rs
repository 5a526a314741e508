//! The microkernels of the sliding passes: a line of channels by a few pixels of one row.
//!
//! Each input is loaded once and meets all its taps.

use crate::conv::Problem;
use crate::epilogue::Clip;
use crate::simd::{Backend, Element, Simd, Vector, dispatch, keep_order, prefetch, unrolled};
use crate::{Cpu, Kind, LINE};

/// The pixels that a tile can have, from the most. Seven divides the sizes of most networks' images.
pub(super) const TILE_PIXELS: [usize; 4] = [7, 4, 2, 1];

/// How a data pass stores.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Store {
    F32,
    /// Aligned f32 lines, past the caches. The caller must fence.
    Streaming,
    /// Only for bf16 input.
    Bf16,
}

/// Where a tile's memory starts, or how far that moves from one tile to the next.
#[derive(Clone, Copy)]
pub(super) struct Places<P> {
    /// The first column of the window's first row. That column may be padding.
    pub input: P,
    /// The line's bias and then its weights, or their gradients.
    pub weights: P,
    /// The first output pixel, which a gradient only reads.
    pub output: P,
}

impl Places<*mut u8> {
    #[inline(always)]
    pub fn advanced(self, step: Places<usize>, times: usize) -> Self {
        Places {
            input: self.input.wrapping_add(step.input.wrapping_mul(times)),
            weights: self.weights.wrapping_add(step.weights * times),
            output: self.output.wrapping_add(step.output * times),
        }
    }
}

/// What a tile prefetches: for each of its pixels, a line. All distances are in bytes.
#[derive(Clone, Copy)]
pub(super) struct Ahead {
    /// From the tile to the first line, and what each tile adds to that.
    pub distance: usize,
    pub drift: usize,
    pub pitch: usize,
}

impl Ahead {
    /// Each `part` of a line's work fetches its share of the `lines`, as a burst would stall.
    #[inline(always)]
    fn prefetch<S: Simd>(self, tile: *const u8, lines: usize, part: usize) {
        let share = lines.div_ceil(LINE / S::LANES);
        for line in 0..share {
            let distance = (part * (lines - share) + line).wrapping_mul(self.pitch);
            prefetch(tile.wrapping_add(self.distance).wrapping_add(distance));
        }
    }

    #[inline(always)]
    fn advance(&mut self) {
        self.distance = self.distance.wrapping_add(self.drift);
    }
}

/// Evenly spaced tiles of one shape. All distances are in bytes.
///
/// A microkernel keeps nearly all of this in registers. With a busy sibling thread its speed
/// follows its instruction count, and one more level of loops or tables here costs 30%.
#[derive(Clone, Copy)]
pub(super) struct Tiles {
    pub start: Places<*mut u8>,
    pub step: Places<usize>,
    pub count: usize,
    /// The window's rows that are not padding, and the distance between them.
    pub rows: usize,
    pub row_pitch: usize,
    /// Where the taps of the first row are among the weights, and the distance to the next row's.
    pub first_tap: usize,
    pub tap_row_pitch: isize,
    /// A bit for each input column that is not padding.
    pub columns: u32,
    pub column_pitch: usize,
    pub output_pitch: usize,
    /// For the input and the output.
    pub ahead: Option<[Ahead; 2]>,
    /// Whether a data pass prefetches the output too.
    pub fetches_output: bool,
    pub store: Store,
    pub clip: Clip,
}

/// Needs memory that is valid for all that the tiles describe.
pub(super) type TileFn = unsafe fn(Cpu, &Tiles);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pass {
    Data,
    Gradient,
}

impl Pass {
    pub fn kernel(self, problem: &Problem, taps: usize, stride: usize, pixels: usize) -> TileFn {
        match (self, problem.kind) {
            (Pass::Data, Kind::F32) => {
                dispatch!(problem.cpu, simd => select::<_, f32, false>(simd, taps, stride, pixels))
            }
            (Pass::Data, Kind::Bf16) => {
                dispatch!(bf16: problem.cpu, simd => select::<_, u16, false>(
                    simd, taps, stride, pixels
                ))
            }
            (Pass::Gradient, Kind::F32) => {
                dispatch!(problem.cpu, simd => select::<_, f32, true>(simd, taps, stride, pixels))
            }
            (Pass::Gradient, Kind::Bf16) => {
                dispatch!(problem.cpu, simd => select::<_, u16, true>(simd, taps, stride, pixels))
            }
        }
    }
}

/// The columns on each side of a tile that may be padding.
pub(super) const fn edge(taps: usize) -> usize {
    if taps <= 3 { 1 } else { taps / 2 }
}

fn select<S: Backend, T: Element, const GRADIENT: bool>(
    _: S,
    taps: usize,
    stride: usize,
    pixels: usize,
) -> TileFn {
    macro_rules! by_pixels {
        ($taps:literal, $stride:literal) => {
            by_pixels!($taps, $stride, 7 4 2 1)
        };
        ($taps:literal, $stride:literal, $($pixels:literal)*) => {
            match pixels {
                $($pixels => run::<S, T, GRADIENT, $taps, $stride, $pixels>,)*
                _ => unreachable!("no tile has this size"),
            }
        };
    }
    match (taps, stride) {
        (1, 1) => by_pixels!(1, 1),
        (2, 1) => by_pixels!(2, 1),
        (2, 2) => by_pixels!(2, 2),
        (3, 1) => by_pixels!(3, 1),
        (3, 2) => by_pixels!(3, 2),
        (4, 1) if const { S::TILES.sliding_taps >= 4 } => by_pixels!(4, 1),
        (4, 2) if const { S::TILES.sliding_taps >= 4 } => by_pixels!(4, 2),
        (5, 1) if const { S::TILES.sliding_taps >= 5 } => by_pixels!(5, 1),
        (5, 2) if const { S::TILES.sliding_taps >= 5 } => by_pixels!(5, 2),
        (7, 1) if const { S::TILES.sliding_taps >= 7 } => by_pixels!(7, 1),
        _ => unreachable!("the kernel declines other windows"),
    }
}

#[allow(clippy::needless_range_loop)]
unsafe fn run<
    S: Backend,
    T: Element,
    const GRADIENT: bool,
    const TAPS: usize,
    const STRIDE: usize,
    const PIXELS: usize,
>(
    cpu: Cpu,
    tiles: &Tiles,
) {
    let simd = S::new(cpu);
    simd.enter(
        #[inline(always)]
        move || {
            let (mut at, mut ahead) = (tiles.start, tiles.ahead);
            let per_lane = Places { input: size_of::<T>(), weights: 4, output: size_of::<T>() };
            // A line of 7 pixels and a row of taps would not fit 16 registers, but half does. The
            // first half must wait in memory, or the optimizer spills the second's sums instead.
            let mut lines = [[0.0; LINE]; PIXELS];
            if const { !GRADIENT && PIXELS > 4 && S::LANES < LINE } {
                std::hint::black_box(&mut lines);
            }
            for _ in 0..tiles.count {
                let pixel = |index: usize| at.output.wrapping_add(index * tiles.output_pitch);
                // SAFETY: the caller grants a line of the window, of its weights and of the outputs.
                unsafe {
                    for part in 0..LINE / S::LANES {
                        if let Some([input, output]) = ahead {
                            for new_row in 0..STRIDE {
                                let row = at.input.wrapping_add(new_row * tiles.row_pitch);
                                input.prefetch::<S>(row, PIXELS * STRIDE, part);
                            }
                            if GRADIENT || tiles.fetches_output {
                                output.prefetch::<S>(at.output, PIXELS, part);
                            }
                        }
                        let (lane, at) = (part * S::LANES, at.advanced(per_lane, part * S::LANES));
                        let sums = window::<S, T, GRADIENT, TAPS, STRIDE, PIXELS>(simd, tiles, at);
                        for index in 0..if GRADIENT { 0 } else { PIXELS } {
                            simd.store_f32(lines[index].as_mut_ptr().add(lane), sums[index]);
                        }
                    }
                    if const { !GRADIENT } {
                        let line = simd.line();
                        let mut pixels = [line.zero(); PIXELS];
                        for index in 0..PIXELS {
                            pixels[index] = line.load_f32(lines[index].as_ptr());
                        }
                        tiles.clip.apply(line, &mut pixels);
                        match tiles.store {
                            Store::Bf16 if const { matches!(T::KIND, Kind::Bf16) } => {
                                unrolled!(index < PIXELS => {
                                    line.store_bf16(pixel(index).cast(), pixels[index % PIXELS])
                                })
                            }
                            Store::Streaming => unrolled!(index < PIXELS => {
                                line.stream_f32(pixel(index).cast(), pixels[index % PIXELS])
                            }),
                            _ => unrolled!(index < PIXELS => {
                                line.store_f32(pixel(index).cast(), pixels[index % PIXELS])
                            }),
                        }
                    }
                }
                at = at.advanced(tiles.step, 1);
                ahead.iter_mut().flatten().for_each(Ahead::advance);
            }
        },
    );
}

/// Multiplies one vector of a tile's channels, and returns its pixels. The two passes differ in
/// which side of a product is summed: the pixels in a data pass, and the taps in a gradient.
///
/// # Safety
/// `at` must be valid for a vector of the window's rows at the columns that are not padding, of
/// their weights, and of a gradient's outputs.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn window<
    S: Simd,
    T: Element,
    const GRADIENT: bool,
    const TAPS: usize,
    const STRIDE: usize,
    const PIXELS: usize,
>(
    simd: S,
    tiles: &Tiles,
    at: Places<*mut u8>,
) -> [S::V; PIXELS] {
    let Tiles { columns, column_pitch, output_pitch, .. } = *tiles;
    let last_column = (PIXELS - 1) * STRIDE + TAPS - 1;
    let (mut row, mut weights) = (at.input, at.weights.wrapping_add(tiles.first_tap).cast::<f32>());
    // SAFETY: the caller's promise.
    unsafe {
        let mut pixels = [simd.load_f32(at.weights.cast()); PIXELS];
        if const { GRADIENT } {
            let bias = pixels[0];
            for index in 0..PIXELS {
                pixels[index] = T::load(simd, at.output.wrapping_add(index * output_pitch).cast());
            }
            let mut sum = pixels[0];
            for index in 1..PIXELS {
                sum = sum + pixels[index];
            }
            simd.store_f32(at.weights.cast(), bias + sum);
        }
        for _ in 0..tiles.rows {
            let mut taps = [simd.zero(); TAPS];
            for tap in 0..TAPS {
                taps[tap] = simd.load_f32(weights.add(tap * LINE));
            }
            unrolled!(turn < (PIXELS - 1) * STRIDE + TAPS => {
                // The columns that may be padding go first. Otherwise the optimizer sinks the
                // products below their branches, and spills.
                let column = (turn + last_column + 1 - edge(TAPS)) % (last_column + 1);
                if PIXELS > 1 && turn >= 2 * edge(TAPS) || columns & 1 << column != 0 {
                    let value =
                        T::load(simd, row.wrapping_add(column.wrapping_mul(column_pitch)).cast());
                    for tap in 0..TAPS {
                        let offset = column.wrapping_sub(tap);
                        let index = offset / STRIDE;
                        if offset % STRIDE == 0 && index < PIXELS {
                            match const { GRADIENT } {
                                true => taps[tap] = value.mul_add(pixels[index], taps[tap]),
                                false => pixels[index] = value.mul_add(taps[tap], pixels[index]),
                            }
                        }
                    }
                    keep_order();
                }
            });
            for tap in 0..if GRADIENT { TAPS } else { 0 } {
                simd.store_f32(weights.add(tap * LINE), taps[tap]);
            }
            (row, weights) = (
                row.wrapping_add(tiles.row_pitch),
                weights.wrapping_byte_offset(tiles.tap_row_pitch),
            );
        }
        pixels
    }
}
