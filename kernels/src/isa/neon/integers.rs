//! The ways in which NEON multiplies bytes. Both take signed ones on each side.

use std::arch::aarch64::*;
use std::arch::asm;

use super::vector::{F32x8, Neon, halves};
use crate::simd::{DotIntegers, DotQuads};

/// `smull` and `sadalp`: a product of two bytes always fits 16 bits, and pairs of them are added in 32.
pub(super) struct Pairs;

impl DotIntegers<Neon> for Pairs {
    type A = i8;
    type B = i8;
    const K_GROUP: usize = 2;

    #[inline(always)]
    unsafe fn broadcast(_: Neon, a: *const i8) -> F32x8 {
        let mut pairs;
        // SAFETY: the caller grants the pair. There is no instruction, but the compiler would otherwise load each byte apart.
        unsafe {
            pairs = vreinterpretq_f32_u16(vdupq_n_u16(a.cast::<u16>().read_unaligned()));
            asm!("/* {0:v} */", inout(vreg) pairs, options(pure, nomem, nostack));
        }
        F32x8(pairs, pairs)
    }

    /// One register has all eight pairs.
    #[inline(always)]
    unsafe fn load(_: Neon, b: *const i8) -> F32x8 {
        halves!(=> vreinterpretq_f32_s8(vld1q_s8(b)))
    }

    #[inline(always)]
    unsafe fn load_bytes(simd: Neon, a: *const u8) -> F32x8 {
        // SAFETY: the same contract.
        unsafe { Self::load(simd, a.cast()) }
    }

    #[inline(always)]
    unsafe fn multiply_add(_: Neon, a: F32x8, b: F32x8, sum: F32x8) -> F32x8 {
        // SAFETY: the token proves NEON.
        unsafe {
            let [a, b] = [vreinterpretq_s8_f32(a.0), vreinterpretq_s8_f32(b.0)];
            let low =
                vpadalq_s16(vreinterpretq_s32_f32(sum.0), vmull_s8(vget_low_s8(a), vget_low_s8(b)));
            let high = vpadalq_s16(vreinterpretq_s32_f32(sum.1), vmull_high_s8(a, b));
            F32x8(vreinterpretq_f32_s32(low), vreinterpretq_f32_s32(high))
        }
    }
}

/// `sdot`, for which stable Rust has no intrinsic.
pub(super) struct Dot;

#[target_feature(enable = "neon,dotprod")]
#[inline]
fn dot_by_first_lane(mut sum: float32x4_t, a: f32, b: float32x4_t) -> float32x4_t {
    // SAFETY: the function has the feature, and the instruction touches only its registers.
    unsafe {
        asm!("sdot {0:v}.4s, {1:v}.16b, {2:v}.4b[0]", inout(vreg) sum, in(vreg) b, in(vreg) a, options(pure, nomem, nostack))
    };
    sum
}

#[target_feature(enable = "neon,dotprod")]
#[inline]
fn dot(mut sum: float32x4_t, a: float32x4_t, b: float32x4_t) -> float32x4_t {
    // SAFETY: as above.
    unsafe {
        asm!("sdot {0:v}.4s, {1:v}.16b, {2:v}.16b", inout(vreg) sum, in(vreg) b, in(vreg) a, options(pure, nomem, nostack))
    };
    sum
}

impl DotIntegers<Neon> for Dot {
    type A = i8;
    type B = i8;
    const K_GROUP: usize = 4;

    #[inline(always)]
    unsafe fn enter<R>(_: Neon, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "neon,dotprod")]
        #[inline(never)]
        fn with_neon_dot<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: the caller's promise.
        unsafe { with_neon_dot(body) }
    }

    /// It takes only one lane of `a`, so that becomes a plain load, which needs no turn of the vector units.
    #[inline(always)]
    unsafe fn multiply_add(_: Neon, a: F32x8, b: F32x8, sum: F32x8) -> F32x8 {
        halves!(a, b, sum => dot_by_first_lane(sum, vgetq_lane_f32::<0>(a), b))
    }

    #[inline(always)]
    unsafe fn multiply_add_lanes(_: Neon, a: F32x8, b: F32x8, sum: F32x8) -> F32x8 {
        halves!(a, b, sum => dot(sum, a, b))
    }
}

impl DotQuads<Neon> for Dot {
    #[inline(always)]
    unsafe fn shift_in(_: Neon, quads: F32x8, from: *const u8, flip: u8) -> F32x8 {
        // SAFETY: the caller grants 8 bytes.
        let bytes = unsafe {
            let words = vmovl_u8(veor_u8(vld1_u8(from), vdup_n_u8(flip)));
            F32x8(
                vreinterpretq_f32_u32(vmovl_u16(vget_low_u16(words))),
                vreinterpretq_f32_u32(vmovl_high_u16(words)),
            )
        };
        halves!(quads, bytes => vreinterpretq_f32_u32(vsliq_n_u32::<8>(vreinterpretq_u32_f32(bytes), vreinterpretq_u32_f32(quads))))
    }
}
