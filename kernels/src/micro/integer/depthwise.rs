//! Depthwise convolution of bytes. A row of the input is first spread to a 32-bit lane for each channel of each
//! pixel. Where an instruction multiplies four bytes, the lane holds those of the pixel and of the three before it, so
//! that one instruction does four taps. Elsewhere it is an f32, in which short sums are exact too.

use std::ops::Range;

use crate::cpu::hints::{keep_order, opaque, prefetch_far};
use crate::format::LINE;
use crate::simd::{Access, DotQuads, IntegerOperand, Simd, Vector, entry, unrolled};

/// The outputs of a tile. A row is computed in whole halves of one.
pub(crate) const TILE_WIDTH: usize = 8;

/// A row of pixels, to be spread into `[pixel][vector]`.
pub(crate) struct ByteRow<'a> {
    /// From the first channel of the first pixel that is inside the image, on. Whole vectors are read as far as it goes.
    pub from: &'a [u8],
    pub is_signed: bool,
    /// The distance between its pixels.
    pub pitch: usize,
    pub pixels: usize,
    /// Those that are not padding.
    pub inside: Range<usize>,
    /// Only this pixel and every `stored_step`th after it need be stored.
    pub first_stored: usize,
    pub stored_step: usize,
    pub vectors: usize,
    /// For each channel, as the input's bytes.
    pub zero_points: &'a [u8],
    /// How far away a row to prefetch is.
    pub ahead: usize,
}

/// For each output `x` and each vector `v`, `sums[x][v] = start[v] + Σ_terms lanes[term.lanes + x * step][v] * weights[term.weights][v]`.
/// Distances count lanes.
pub(crate) struct Correlation<'a> {
    pub lanes: *const f32,
    pub step: usize,
    pub terms: &'a [Term],
    /// The terms of a row of the window. With one tap in each, they are adjacent pixels from the last to the first.
    pub row_terms: usize,
    /// The pixels in a step.
    pub stride: usize,
    pub weights: *const f32,
    pub start: *const f32,
    /// It is rounded up to half a tile.
    pub outputs: usize,
    pub vectors: usize,
    pub sums: *mut f32,
    pub sums_pitch: usize,
}

/// The taps that one instruction multiplies.
#[derive(Clone, Copy)]
pub(crate) struct Term {
    pub lanes: usize,
    pub weights: usize,
}

// SAFETY: two integers.
unsafe impl crate::runtime::Plain for Term {}

#[derive(Debug)]
pub(crate) struct Kernels {
    /// The taps in a lane. With one, the zero point has been subtracted and all is f32. With four, all is integers.
    pub taps: usize,
    pub spread: fn(&ByteRow<'_>, to: &mut [f32]),
    /// Needs memory that is valid for all that the argument describes.
    pub correlate: unsafe fn(&Correlation<'_>),
}

impl Kernels {
    pub const fn of_floats<S: Simd>() -> Kernels
    where
        u8: Access<S>,
        i8: Access<S>,
    {
        Kernels {
            taps: 1,
            spread: entry!(S, spread_floats::<S>, row, to),
            correlate: entry!(unsafe S, correlate_floats::<S>, row),
        }
    }

    #[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), allow(dead_code))]
    pub const fn of_quads<S: Simd, D: DotQuads<S>>() -> Kernels {
        Kernels {
            taps: 4,
            // SAFETY: a table is handed out only by a `Cpu`, which has checked its features. `spread` gives whole vectors.
            spread: |row, to| unsafe {
                let simd = S::assume();
                let flip = if row.is_signed == D::A::IS_SIGNED { 0 } else { 0x80 };
                D::enter(
                    simd,
                    #[inline(always)]
                    move || {
                        spread(
                            simd,
                            row,
                            to,
                            #[inline(always)]
                            |before, from, _| D::shift_in(simd, before, from, flip),
                        )
                    },
                )
            },
            // SAFETY: likewise, and the pointer's caller keeps the contract.
            correlate: |row| unsafe {
                let simd = S::assume();
                D::enter(
                    simd,
                    #[inline(always)]
                    move || {
                        correlate(
                            simd,
                            row,
                            #[inline(always)]
                            |a, b, sum| D::multiply_add_lanes(simd, a, b, sum),
                        )
                    },
                )
            },
        }
    }
}

#[inline(always)]
fn spread_floats<S: Simd>(simd: S, row: &ByteRow<'_>, to: &mut [f32])
where
    u8: Access<S>,
    i8: Access<S>,
{
    #[inline(always)]
    fn of<S: Simd, T: Access<S>>(simd: S, row: &ByteRow<'_>, to: &mut [f32]) {
        // SAFETY: `spread` gives whole vectors.
        spread(
            simd,
            row,
            to,
            #[inline(always)]
            |_, from, zero_points| unsafe {
                T::load(simd, from.cast()) - T::load(simd, zero_points.cast())
            },
        )
    }
    if row.is_signed { of::<S, i8>(simd, row, to) } else { of::<S, u8>(simd, row, to) }
}

/// `next` gets the lanes of the pixel before, and the addresses of a vector of bytes and of their zero points.
#[inline(always)]
fn spread<S: Simd>(
    simd: S,
    row: &ByteRow<'_>,
    to: &mut [f32],
    next: impl Fn(S::V, *const u8, *const u8) -> S::V + Copy,
) {
    let ByteRow { pixels, ref inside, vectors, .. } = *row;
    let to_pitch = vectors * S::LANES;
    let to = to[..pixels.saturating_mul(to_pitch)].as_mut_ptr();
    assert!(inside.start <= inside.end && inside.end <= pixels);
    assert!(to_pitch <= row.zero_points.len());
    let mut channel = 0;
    // SAFETY: both lists were checked to hold every vector.
    unsafe {
        while channel + 4 * S::LANES <= to_pitch {
            spread_vectors::<S, 4>(simd, row, to, channel, next);
            channel += 4 * S::LANES;
        }
        while channel < to_pitch {
            spread_vectors::<S, 1>(simd, row, to, channel, next);
            channel += S::LANES;
        }
    }
}

/// Spreads `VECTORS` from `channel` on, for which `to` and the zero points must have room.
#[inline(always)]
unsafe fn spread_vectors<S: Simd, const VECTORS: usize>(
    simd: S,
    row: &ByteRow<'_>,
    to: *mut f32,
    channel: usize,
    next: impl Fn(S::V, *const u8, *const u8) -> S::V,
) {
    let ByteRow { from, pitch, pixels, ref inside, vectors, ahead, .. } = *row;
    let zero_points = row.zero_points.as_ptr().wrapping_add(channel);
    let mut lanes = [simd.zero(); VECTORS];
    let mut to = to.wrapping_add(channel);
    let mut until_stored = row.first_stored;
    let mut put = std::convert::identity(
        #[inline(always)]
        |from: *const u8| {
            for v in 0..VECTORS {
                let own = v * S::LANES;
                lanes[v] = next(lanes[v], from.wrapping_add(own), zero_points.wrapping_add(own));
            }
            if until_stored == 0 {
                until_stored = row.stored_step;
                for v in 0..VECTORS {
                    // SAFETY: it is called once for each pixel.
                    unsafe { simd.store_f32(to.add(v * S::LANES), lanes[v]) };
                }
            }
            until_stored -= 1;
            to = to.wrapping_add(vectors * S::LANES);
        },
    );
    for _ in 0..inside.start {
        put(zero_points);
    }
    // The last pixels of a tensor may not have whole vectors.
    let mut at = channel;
    let mut left = inside.len();
    let end = (from.len() + 1).saturating_sub(VECTORS * S::LANES);
    while left > 0 && at < end {
        prefetch_far(from.as_ptr().wrapping_add(at + ahead));
        put(from.as_ptr().wrapping_add(at));
        at = at.wrapping_add(pitch);
        left -= 1;
    }
    for pixel in 0..left + pixels - inside.end {
        let last;
        let mut bytes = zero_points;
        if pixel < left {
            last = last_bytes(from, at + pixel * pitch);
            bytes = last.as_ptr();
        }
        put(bytes);
    }
}

#[cold]
#[inline(never)]
fn last_bytes(from: &[u8], start: usize) -> [u8; 4 * LINE] {
    std::array::from_fn(|index| from.get(start + index).copied().unwrap_or(0))
}

#[inline(always)]
unsafe fn correlate_floats<S: Simd>(simd: S, row: &Correlation<'_>) {
    // SAFETY: the same contract.
    unsafe {
        match (row.row_terms, row.stride) {
            (3, 1) => slide::<S, 3, 1>(simd, row),
            (3, 2) => slide::<S, 3, 2>(simd, row),
            (5, 1) => slide::<S, 5, 1>(simd, row),
            _ => correlate(
                simd,
                row,
                #[inline(always)]
                |a, b, sum| a.mul_add(b, sum),
            ),
        }
    }
}

/// Loads each pixel of a row once, for all the taps that meet it.
#[inline(always)]
unsafe fn slide<S: Simd, const TAPS: usize, const STRIDE: usize>(simd: S, row: &Correlation<'_>) {
    let mut output = 0;
    // SAFETY: the caller grants the outputs up to a multiple of half a tile.
    unsafe {
        while output + TILE_WIDTH / 2 < row.outputs {
            sliding_tile::<S, TILE_WIDTH, TAPS, STRIDE>(simd, row, output);
            output += TILE_WIDTH;
        }
        if output < row.outputs {
            sliding_tile::<S, { TILE_WIDTH / 2 }, TAPS, STRIDE>(simd, row, output);
        }
    }
}

#[inline(always)]
unsafe fn sliding_tile<S: Simd, const WIDTH: usize, const TAPS: usize, const STRIDE: usize>(
    simd: S,
    row: &Correlation<'_>,
    output: usize,
) {
    let Correlation { step, terms, sums_pitch, .. } = *row;
    for vector in 0..row.vectors {
        let channel = vector * S::LANES;
        // SAFETY: the caller grants these outputs. Each pixel that is loaded is one of a term's.
        unsafe {
            let mut sums = [simd.load_f32(row.start.add(channel)); WIDTH];
            for terms in terms.as_chunks::<TAPS>().0 {
                let mut weights = [simd.zero(); TAPS];
                for tap in 0..TAPS {
                    weights[tap] =
                        simd.load_f32(row.weights.add(terms[TAPS - 1 - tap].weights + channel));
                }
                let mut lanes = row.lanes.add(terms[TAPS - 1].lanes + output * step + channel);
                unrolled!(pixel < (WIDTH - 1) * STRIDE + TAPS => {
                    let input = simd.load_f32(lanes);
                    lanes = opaque(lanes.wrapping_add(step / STRIDE));
                    for tap in 0..TAPS {
                        let x = pixel.wrapping_sub(tap) / STRIDE;
                        if x < WIDTH && x * STRIDE + tap == pixel {
                            sums[x] = input.mul_add(weights[tap], sums[x]);
                        }
                    }
                    keep_order();
                });
            }
            for x in 0..WIDTH {
                simd.store_f32(row.sums.add((output + x) * sums_pitch + channel), sums[x]);
            }
        }
    }
}

#[inline(always)]
unsafe fn correlate<S: Simd>(
    simd: S,
    row: &Correlation<'_>,
    multiply_add: impl Fn(S::V, S::V, S::V) -> S::V + Copy,
) {
    let mut output = 0;
    // SAFETY: the caller grants the outputs up to a multiple of half a tile.
    unsafe {
        while output + TILE_WIDTH / 2 < row.outputs {
            tile::<S, TILE_WIDTH>(simd, row, output, multiply_add);
            output += TILE_WIDTH;
        }
        if output < row.outputs {
            tile::<S, { TILE_WIDTH / 2 }>(simd, row, output, multiply_add);
        }
    }
}

#[inline(always)]
unsafe fn tile<S: Simd, const WIDTH: usize>(
    simd: S,
    row: &Correlation<'_>,
    output: usize,
    multiply_add: impl Fn(S::V, S::V, S::V) -> S::V,
) {
    let Correlation { step, terms, sums_pitch, .. } = *row;
    for vector in 0..row.vectors {
        let channel = vector * S::LANES;
        // SAFETY: the caller grants these outputs.
        unsafe {
            let mut sums = [simd.load_f32(row.start.add(channel)); WIDTH];
            for term in terms {
                let weights = simd.load_f32(row.weights.add(term.weights + channel));
                let lanes = row.lanes.add(term.lanes + output * step + channel);
                for x in 0..WIDTH {
                    sums[x] = multiply_add(simd.load_f32(lanes.add(x * step)), weights, sums[x]);
                }
            }
            for x in 0..WIDTH {
                simd.store_f32(row.sums.add((output + x) * sums_pitch + channel), sums[x]);
            }
        }
    }
}
