//! Brings operands into the form that integer tiles read. Most of it is plain loops, which the compiler vectorizes.

use crate::micro::math;
use crate::ranges::reach;
use crate::simd::{Access, IntegerOperand, Simd, Vector, entry};

/// The bytes that a copy moves at a time, and so the elements that it may write past its last.
pub(crate) const COPY_SLACK: usize = 32;

/// Runs of bytes, of which each of some evenly spaced pixels has several in a row.
#[derive(Clone, Copy)]
pub(crate) struct ByteRuns {
    pub pixels: usize,
    /// The distance between the source's pixels.
    pub pitch: usize,
    pub runs: usize,
    pub len: usize,
    /// The room that each run takes up in the destination, where they follow one another. What pads it is arbitrary.
    pub padded_len: usize,
    /// The bits to invert, which turns signed bytes into unsigned ones or back.
    pub flip: u8,
}

/// Copies the runs into elements of the kernel's type. `to` needs [`COPY_SLACK`] spare ones.
pub(crate) type CopyBytesFn = fn(&ByteRuns, from: &[u8], to: &mut [u8]);

pub(super) const fn copy_kernel<S: Simd, A: IntegerOperand>() -> CopyBytesFn {
    entry!(S, copy_bytes::<S, A>, runs, from, to)
}

#[inline(always)]
fn copy_bytes<S: Simd, A: IntegerOperand>(_: S, runs: &ByteRuns, from: &[u8], to: &mut [u8]) {
    let ByteRuns { pixels, pitch, runs, len, padded_len, flip } = *runs;
    let elements =
        pixels.saturating_mul(runs).saturating_mul(padded_len).saturating_add(COPY_SLACK);
    assert!(len <= padded_len && elements <= to.len() / size_of::<A>());
    assert!(pixels == 0 || reach(pixels, pitch, runs * len) <= from.len());
    let mut to = to.as_mut_ptr().cast::<A>();
    for pixel in 0..pixels {
        for run in 0..runs {
            let start = pixel * pitch + run * len;
            let mut at = 0;
            // SAFETY: whole chunks are read only where `from` has them, and `to` has room for one past its end.
            unsafe {
                let source = from.as_ptr().add(start);
                let whole_chunks = len.min((from.len() - start).saturating_sub(COPY_SLACK - 1));
                while at < whole_chunks {
                    let bytes = source.add(at).cast::<[u8; COPY_SLACK]>().read();
                    let mut chunk = [A::from_byte(0); COPY_SLACK];
                    for i in 0..COPY_SLACK {
                        chunk[i] = A::from_byte(bytes[i] ^ flip);
                    }
                    to.add(at).cast::<[A; COPY_SLACK]>().write_unaligned(chunk);
                    at += COPY_SLACK;
                }
                if at < len {
                    copy_singly(source.add(at), to.add(at), len - at, flip);
                }
                to = to.add(padded_len);
            }
        }
    }
}

/// For the last bytes of a tensor.
#[cold]
#[inline(never)]
unsafe fn copy_singly<A: IntegerOperand>(from: *const u8, to: *mut A, len: usize, flip: u8) {
    for at in 0..len {
        // SAFETY: the caller grants `len` elements on both sides.
        unsafe { to.add(at).write_unaligned(A::from_byte(*from.add(at) ^ flip)) };
    }
}

pub(crate) struct Kernels {
    /// Rounds a row to bytes from -127 to 127, and returns what 1 stands for. NaN and infinity make that NaN or infinite.
    pub quantize_row: fn(from: &[f32], to: &mut [u8]) -> f32,
    /// Turns signed bytes into the bytes of as many i16.
    pub widen: fn(from: &[u8], to: &mut [u8]),
    /// `to += factor * from`, wrapping around.
    pub add_multiple: fn(from: &[i32], factor: i32, to: &mut [i32]),
}

impl Kernels {
    pub const fn new<S: Simd>() -> Kernels
    where
        i8: Access<S>,
    {
        Kernels {
            quantize_row: entry!(S, quantize_row::<S>, from, to),
            widen: entry!(S, widen::<S>, from, to),
            add_multiple: entry!(S, add_multiple::<S>, from, factor, to),
        }
    }
}

#[inline(always)]
fn quantize_row<S: Simd>(simd: S, from: &[f32], to: &mut [u8]) -> f32
where
    i8: Access<S>,
{
    let len = from.len();
    let whole = len / (4 * S::LANES) * (4 * S::LANES);
    let to = to[..len].as_mut_ptr().cast::<i8>();
    let from = from.as_ptr();
    let mut largest = [simd.zero(); 4];
    // SAFETY: both have `len` elements.
    unsafe {
        for at in (0..whole).step_by(4 * S::LANES) {
            for v in 0..4 {
                largest[v] = math::max(
                    largest[v],
                    math::abs(simd, simd.load_f32(from.add(at + v * S::LANES))),
                );
            }
        }
        for at in (whole..len).step_by(S::LANES) {
            largest[0] = math::max(
                largest[0],
                math::abs(simd, f32::load_up_to(simd, from.add(at), len - at)),
            );
        }
        let largest =
            math::max(math::max(largest[0], largest[1]), math::max(largest[2], largest[3]));
        // The floor keeps the reciprocal finite.
        let step = (math::largest_lane(simd, largest) / 127.0).max(f32::MIN_POSITIVE);
        let factor = simd.splat(step.recip());
        for at in (0..whole).step_by(4 * S::LANES) {
            let mut four = [factor; 4];
            for v in 0..4 {
                four[v] = simd.load_f32(from.add(at + v * S::LANES)) * factor;
            }
            i8::store_four(simd, to.add(at), four);
        }
        for at in (whole..len).step_by(S::LANES) {
            i8::store_up_to(
                simd,
                to.add(at),
                len - at,
                f32::load_up_to(simd, from.add(at), len - at) * factor,
            );
        }
        if largest.sum().is_nan() { f32::NAN } else { step }
    }
}

#[inline(always)]
fn widen<S: Simd>(_: S, from: &[u8], to: &mut [u8]) {
    let to = to[..2 * from.len()].as_mut_ptr().cast::<i16>();
    for at in 0..from.len() {
        // SAFETY: `to` was cut to two bytes for each.
        unsafe { to.add(at).write_unaligned((from[at] as i8).into()) };
    }
}

#[inline(always)]
fn add_multiple<S: Simd>(_: S, from: &[i32], factor: i32, to: &mut [i32]) {
    let from = &from[..to.len()];
    for at in 0..to.len() {
        to[at] = to[at].wrapping_add(from[at].wrapping_mul(factor));
    }
}
