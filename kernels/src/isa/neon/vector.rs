//! The vector type of NEON: two registers, so that a vector is half a line as on AVX2.

use std::arch::aarch64::*;

use crate::format::LINE;
use crate::simd::pieces::{read_bytes, write_bytes};
use crate::simd::{Backend, Doubled, Rounding, Simd, Transpose, Vector};

#[derive(Clone, Copy)]
pub(crate) struct Neon(());

#[derive(Clone, Copy)]
pub(crate) struct F32x8(pub(super) float32x4_t, pub(super) float32x4_t);

/// A vector whose halves are `$body`, with each of the named vectors standing for its own half.
macro_rules! halves {
    ($($name:ident),* => $body:expr) => {
        // SAFETY: a vector exists only where its instructions do.
        unsafe { F32x8({ $(let $name = $name.0;)* $body }, { $(let $name = $name.1;)* $body }) }
    };
}
pub(super) use halves;

macro_rules! arithmetic {
    ($($trait:ident $method:ident $intrinsic:ident),*) => {$(
        impl std::ops::$trait for F32x8 {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                let x = self;
                halves!(x, other => $intrinsic(x, other))
            }
        }
    )*};
}
arithmetic!(Add add vaddq_f32, Sub sub vsubq_f32, Mul mul vmulq_f32, Div div vdivq_f32);

impl Vector for F32x8 {
    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        let x = self;
        halves!(x, factor, addend => vfmaq_f32(addend, factor, x))
    }

    // `fmax` would also pass on a NaN of the bound, and prefer one zero to the other, as no other instruction set does.
    #[inline(always)]
    fn at_least(self, floor: Self) -> Self {
        self.if_less(floor, floor, self)
    }

    #[inline(always)]
    fn at_most(self, ceiling: Self) -> Self {
        ceiling.if_less(self, ceiling, self)
    }

    #[inline(always)]
    fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
        let x = self;
        halves!(x, other, then, otherwise => vbslq_f32(vcltq_f32(x, other), then, otherwise))
    }

    #[inline(always)]
    fn if_equal(self, other: Self, then: Self, otherwise: Self) -> Self {
        let x = self;
        halves!(x, other, then, otherwise => vbslq_f32(vceqq_f32(x, other), then, otherwise))
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        let x = self;
        halves!(x => vsqrtq_f32(x))
    }

    #[inline(always)]
    fn rounded(self, rounding: Rounding) -> Self {
        let x = self;
        match rounding {
            Rounding::Nearest => halves!(x => vrndnq_f32(x)),
            Rounding::Down => halves!(x => vrndmq_f32(x)),
            Rounding::Up => halves!(x => vrndpq_f32(x)),
            Rounding::Inwards => halves!(x => vrndq_f32(x)),
        }
    }

    #[inline(always)]
    fn split_exponent(self) -> (Self, Self) {
        let x = self;
        let mantissa = halves!(x => vbslq_f32(vdupq_n_u32(0x007f_ffff), x, vdupq_n_f32(1.0)));
        let biased = halves!(x => vcvtq_f32_u32(vshrq_n_u32::<23>(vreinterpretq_u32_f32(x))));
        (mantissa, halves!(biased => vsubq_f32(biased, vdupq_n_f32(127.0))))
    }

    #[inline(always)]
    fn low_bits_to_exponent(self) -> Self {
        let x = self;
        halves!(x => vreinterpretq_f32_u32(vshlq_n_u32::<23>(vreinterpretq_u32_f32(x))))
    }

    #[inline(always)]
    fn integers_to_floats(self) -> Self {
        let x = self;
        halves!(x => vcvtq_f32_s32(vreinterpretq_s32_f32(x)))
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        // SAFETY: a vector exists only where its instructions do.
        unsafe { vaddvq_f32(vaddq_f32(self.0, self.1)) }
    }
}

impl Neon {
    /// The first `count` bytes at `from`, at most 16, and then zeros.
    #[inline(always)]
    pub(super) unsafe fn load_bytes(self, from: *const u8, count: usize) -> uint8x16_t {
        // SAFETY: the pieces add up to `count`, which the caller grants.
        unsafe {
            let words = match count.checked_sub(8) {
                Some(rest) => [from.cast::<u64>().read_unaligned(), read_bytes(from.add(8), rest)],
                None => [read_bytes(from, count), 0],
            };
            vreinterpretq_u8_u64(vcombine_u64(vcreate_u64(words[0]), vcreate_u64(words[1])))
        }
    }

    /// Stores the first `count` bytes of `value`, at most 16.
    #[inline(always)]
    pub(super) unsafe fn store_bytes(self, mut to: *mut u8, mut count: usize, value: uint8x16_t) {
        // SAFETY: the pieces add up to `count`, which the caller grants.
        unsafe {
            let words = vreinterpretq_u64_u8(value);
            let mut rest = vgetq_lane_u64::<0>(words);
            if count > 8 {
                to.cast::<u64>().write_unaligned(rest);
                (to, count, rest) = (to.add(8), count - 8, vgetq_lane_u64::<1>(words));
            }
            write_bytes(to, count, rest)
        }
    }

    /// The first `count` of four lanes, and then zeros.
    #[inline(always)]
    unsafe fn load_lanes(self, from: *const f32, count: usize) -> float32x4_t {
        // SAFETY: the caller grants `count` elements.
        unsafe {
            let zero = vdupq_n_f32(0.0);
            match count {
                0 => zero,
                1 => vld1q_lane_f32::<0>(from, zero),
                2 => vcombine_f32(vld1_f32(from), vget_low_f32(zero)),
                3 => vld1q_lane_f32::<2>(
                    from.add(2),
                    vcombine_f32(vld1_f32(from), vget_low_f32(zero)),
                ),
                _ => vld1q_f32(from),
            }
        }
    }
}

impl Simd for Neon {
    type V = F32x8;
    const LANES: usize = 8;
    const REGISTERS: usize = 16;
    const MULTIPLIES_BY_LANE: bool = true;

    #[inline(always)]
    unsafe fn assume() -> Self {
        Neon(())
    }

    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "neon")]
        #[inline(never)]
        fn with_neon<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: the token proves this feature.
        unsafe { with_neon(body) }
    }

    #[inline(always)]
    fn splat(self, value: f32) -> F32x8 {
        halves!(=> vdupq_n_f32(value))
    }

    #[inline(always)]
    unsafe fn load_f32(self, from: *const f32) -> F32x8 {
        // SAFETY: the caller grants 8 elements, which need not be aligned.
        unsafe { from.cast::<[float32x4_t; 2]>().read_unaligned() }.into()
    }

    #[inline(always)]
    unsafe fn load_f32_partial(self, from: *const f32, count: usize) -> F32x8 {
        // SAFETY: the halves add up to the `count` elements that the caller grants.
        unsafe {
            match count.checked_sub(4) {
                Some(rest) => F32x8(vld1q_f32(from), self.load_lanes(from.add(4), rest)),
                None => F32x8(self.load_lanes(from, count), vdupq_n_f32(0.0)),
            }
        }
    }

    #[inline(always)]
    unsafe fn load_quad(self, from: *const f32) -> F32x8 {
        halves!(=> vld1q_f32(from))
    }

    #[inline(always)]
    fn splat_lane(self, F32x8(quad, _): F32x8, lane: usize) -> F32x8 {
        // The compiler folds this into the FMA that takes it.
        match lane {
            0 => halves!(=> vdupq_laneq_f32::<0>(quad)),
            1 => halves!(=> vdupq_laneq_f32::<1>(quad)),
            2 => halves!(=> vdupq_laneq_f32::<2>(quad)),
            _ => halves!(=> vdupq_laneq_f32::<3>(quad)),
        }
    }

    #[inline(always)]
    unsafe fn store_f32(self, to: *mut f32, value: F32x8) {
        // SAFETY: the caller grants 8 elements.
        unsafe { to.cast::<[float32x4_t; 2]>().write_unaligned([value.0, value.1]) }
    }

    #[inline(always)]
    unsafe fn store_f32_partial(self, mut to: *mut f32, count: usize, value: F32x8) {
        // SAFETY: the pieces add up to the `count` elements that the caller grants.
        unsafe {
            if count == 8 {
                return self.store_f32(to, value);
            }
            let mut rest = value.0;
            if count & 4 != 0 {
                vst1q_f32(to, rest);
                (to, rest) = (to.add(4), value.1);
            }
            if count & 2 != 0 {
                vst1_f32(to, vget_low_f32(rest));
                (to, rest) = (to.add(2), vextq_f32::<2>(rest, rest));
            }
            if count & 1 != 0 {
                vst1q_lane_f32::<0>(to, rest);
            }
        }
    }
}

impl From<[float32x4_t; 2]> for F32x8 {
    #[inline(always)]
    fn from([low, high]: [float32x4_t; 2]) -> F32x8 {
        F32x8(low, high)
    }
}

impl Backend for Neon {
    type Line = Doubled<Neon>;

    #[inline(always)]
    fn line(self) -> Self::Line {
        Doubled(self)
    }

    #[inline(always)]
    fn permute(self, value: F32x8, lanes: &[u32]) -> F32x8 {
        // SAFETY: the token proves NEON, and there are 8 indices.
        let (table, lanes) = unsafe {
            (
                uint8x16x2_t(vreinterpretq_u8_f32(value.0), vreinterpretq_u8_f32(value.1)),
                self.load_f32(lanes[..8].as_ptr().cast()),
            )
        };
        halves!(lanes => {
            // Lane `i` has the bytes from `4 i` to `4 i + 3`.
            let bytes = vmlaq_n_u32(vdupq_n_u32(0x0302_0100), vreinterpretq_u32_f32(lanes), 0x0404_0404);
            vreinterpretq_f32_u8(vqtbl2q_u8(table, vreinterpretq_u8_u32(bytes)))
        })
    }
}

impl Transpose for Neon {
    #[inline(always)]
    fn transpose(self, rows: &mut [F32x8; LINE]) {
        #[inline(always)]
        fn quarter([a, b, c, d]: [float32x4_t; 4]) -> [float32x4_t; 4] {
            // SAFETY: a vector exists only where its instructions do.
            unsafe {
                let [ac_low, ac_high] = [vzip1q_f32(a, c), vzip2q_f32(a, c)];
                let [bd_low, bd_high] = [vzip1q_f32(b, d), vzip2q_f32(b, d)];
                [
                    vzip1q_f32(ac_low, bd_low),
                    vzip2q_f32(ac_low, bd_low),
                    vzip1q_f32(ac_high, bd_high),
                    vzip2q_f32(ac_high, bd_high),
                ]
            }
        }
        let top_left = quarter([rows[0].0, rows[1].0, rows[2].0, rows[3].0]);
        let top_right = quarter([rows[0].1, rows[1].1, rows[2].1, rows[3].1]);
        let bottom_left = quarter([rows[4].0, rows[5].0, rows[6].0, rows[7].0]);
        let bottom_right = quarter([rows[4].1, rows[5].1, rows[6].1, rows[7].1]);
        for i in 0..4 {
            rows[i] = F32x8(top_left[i], bottom_left[i]);
            rows[i + 4] = F32x8(top_right[i], bottom_right[i]);
        }
    }
}
