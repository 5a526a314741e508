//! The converters of NEON. Stable Rust has no intrinsics for f16, so those are single instructions in `asm!`.

use std::arch::aarch64::*;
use std::arch::asm;

use super::vector::{F32x8, Neon, halves};
use crate::format::Bits16;
use crate::format::bf16::Bf16;
use crate::format::f16::F16;
use crate::simd::{Access, Simd, Vector};

/// Each pair of methods turns eight elements, at the start of a register, into f32 and back.
impl Neon {
    #[inline(always)]
    fn widen_top_halves(self, bits: uint8x16_t) -> F32x8 {
        // SAFETY: the token proves NEON.
        unsafe {
            let bits = vreinterpretq_u16_u8(bits);
            F32x8(
                vreinterpretq_f32_u32(vshll_n_u16::<16>(vget_low_u16(bits))),
                vreinterpretq_f32_u32(vshll_high_n_u16::<16>(bits)),
            )
        }
    }

    #[inline(always)]
    fn top_halves(self, F32x8(low, high): F32x8) -> uint8x16_t {
        // SAFETY: the token proves NEON.
        unsafe {
            vreinterpretq_u8_u16(vuzp2q_u16(
                vreinterpretq_u16_f32(low),
                vreinterpretq_u16_f32(high),
            ))
        }
    }

    #[inline(always)]
    fn round_to_bf16(self, x: F32x8) -> uint8x16_t {
        self.top_halves(halves!(x => {
            let bits = vreinterpretq_u32_f32(x);
            let odd = vandq_u32(vshrq_n_u32::<16>(bits), vdupq_n_u32(1));
            let rounded = vaddq_u32(bits, vaddq_u32(odd, vdupq_n_u32(0x7fff)));
            vreinterpretq_f32_u32(vbslq_u32(vceqq_f32(x, x), rounded, vorrq_u32(bits, vdupq_n_u32(0x0040_0000))))
        }))
    }

    #[inline(always)]
    fn widen_f16(self, bits: uint8x16_t) -> F32x8 {
        let (low, high);
        // SAFETY: every AArch64 processor with NEON has these, and they touch only their registers.
        unsafe {
            asm!("fcvtl {0:v}.4s, {1:v}.4h", lateout(vreg) low, in(vreg) bits, options(pure, nomem, nostack));
            asm!("fcvtl2 {0:v}.4s, {1:v}.8h", lateout(vreg) high, in(vreg) bits, options(pure, nomem, nostack));
        }
        F32x8(low, high)
    }

    #[inline(always)]
    fn round_to_f16(self, F32x8(low, high): F32x8) -> uint8x16_t {
        let bits;
        // SAFETY: as above.
        unsafe {
            asm!(
                "fcvtn {0:v}.4h, {1:v}.4s",
                "fcvtn2 {0:v}.8h, {2:v}.4s",
                out(vreg) bits, in(vreg) low, in(vreg) high,
                options(pure, nomem, nostack),
            );
        }
        bits
    }

    /// The bits of the nearest i32. Conversion saturates, but would make NaN zero.
    #[inline(always)]
    fn round_to_i32(self, x: F32x8) -> F32x8 {
        halves!(x => {
            let smallest = vdupq_n_s32(i32::MIN);
            vreinterpretq_f32_s32(vbslq_s32(vceqq_f32(x, x), vcvtnq_s32_f32(x), smallest))
        })
    }

    #[inline(always)]
    fn round_to_i16(self, x: F32x8) -> int16x8_t {
        let F32x8(low, high) = self.round_to_i32(x);
        // SAFETY: the token proves NEON.
        unsafe {
            vqmovn_high_s32(vqmovn_s32(vreinterpretq_s32_f32(low)), vreinterpretq_s32_f32(high))
        }
    }

    #[inline(always)]
    fn widen_i16(self, words: int16x8_t) -> F32x8 {
        // SAFETY: the token proves NEON.
        unsafe {
            F32x8(
                vcvtq_f32_s32(vmovl_s16(vget_low_s16(words))),
                vcvtq_f32_s32(vmovl_high_s16(words)),
            )
        }
    }

    #[inline(always)]
    fn widen_u8(self, bytes: uint8x16_t) -> F32x8 {
        // SAFETY: the token proves NEON.
        self.widen_i16(unsafe { vreinterpretq_s16_u16(vmovl_u8(vget_low_u8(bytes))) })
    }

    #[inline(always)]
    fn round_to_u8(self, x: F32x8) -> uint8x16_t {
        // SAFETY: the token proves NEON.
        unsafe { vcombine_u8(vqmovun_s16(self.round_to_i16(x)), vdup_n_u8(0)) }
    }

    #[inline(always)]
    fn widen_i8(self, bytes: uint8x16_t) -> F32x8 {
        // SAFETY: the token proves NEON.
        self.widen_i16(unsafe { vmovl_s8(vreinterpret_s8_u8(vget_low_u8(bytes))) })
    }

    #[inline(always)]
    fn round_to_i8(self, x: F32x8) -> uint8x16_t {
        // SAFETY: the token proves NEON.
        unsafe { vcombine_u8(vreinterpret_u8_s8(vqmovn_s16(self.round_to_i16(x))), vdup_n_u8(0)) }
    }
}

/// Implements [`Access`] for a type of one or two bytes.
macro_rules! narrow {
    ($($type:ty: $widen:ident, $narrow:ident;)*) => {$(
        impl Access<Neon> for $type {
            #[inline(always)]
            unsafe fn load(simd: Neon, from: *const Self) -> F32x8 {
                // SAFETY: the caller grants 8 elements.
                simd.$widen(unsafe {
                    match size_of::<Self>() {
                        1 => vcombine_u8(vld1_u8(from.cast()), vdup_n_u8(0)),
                        _ => vld1q_u8(from.cast()),
                    }
                })
            }

            #[inline(always)]
            unsafe fn load_partial(simd: Neon, from: *const Self, count: usize) -> F32x8 {
                // SAFETY: the caller grants `count` elements.
                simd.$widen(unsafe { simd.load_bytes(from.cast(), count * size_of::<Self>()) })
            }

            #[inline(always)]
            unsafe fn store(simd: Neon, to: *mut Self, value: F32x8) {
                // SAFETY: the caller grants 8 elements.
                unsafe {
                    match size_of::<Self>() {
                        1 => vst1_u8(to.cast(), vget_low_u8(simd.$narrow(value))),
                        _ => vst1q_u8(to.cast(), simd.$narrow(value)),
                    }
                }
            }

            #[inline(always)]
            unsafe fn store_partial(simd: Neon, to: *mut Self, count: usize, value: F32x8) {
                // SAFETY: the caller grants `count` elements.
                unsafe { simd.store_bytes(to.cast(), count * size_of::<Self>(), simd.$narrow(value)) }
            }
        }
    )*};
}

narrow! {
    Bits16: widen_top_halves, top_halves;
    Bf16: widen_top_halves, round_to_bf16;
    F16: widen_f16, round_to_f16;
    u8: widen_u8, round_to_u8;
    i8: widen_i8, round_to_i8;
}

impl Access<Neon> for i32 {
    #[inline(always)]
    unsafe fn load(simd: Neon, from: *const i32) -> F32x8 {
        // SAFETY: the same contract.
        unsafe { simd.load_f32(from.cast()) }.integers_to_floats()
    }

    #[inline(always)]
    unsafe fn load_partial(simd: Neon, from: *const i32, count: usize) -> F32x8 {
        // SAFETY: the same contract.
        unsafe { simd.load_f32_partial(from.cast(), count) }.integers_to_floats()
    }

    #[inline(always)]
    unsafe fn store(simd: Neon, to: *mut i32, value: F32x8) {
        // SAFETY: the same contract.
        unsafe { simd.store_f32(to.cast(), simd.round_to_i32(value)) }
    }

    #[inline(always)]
    unsafe fn store_partial(simd: Neon, to: *mut i32, count: usize, value: F32x8) {
        // SAFETY: the same contract.
        unsafe { simd.store_f32_partial(to.cast(), count, simd.round_to_i32(value)) }
    }
}
