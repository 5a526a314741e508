//! The quantized types on AVX-512: their converters, and the ways to multiply them.

use std::arch::x86_64::*;
use std::marker::PhantomData;

use super::Base;
use super::vector::{F32x16, mask};
use crate::simd::{Access, DotIntegers, DotQuads, Simd, Vector};

impl F32x16 {
    #[inline(always)]
    fn bits(self) -> __m512i {
        // SAFETY: a vector exists only where its instructions do.
        unsafe { _mm512_castps_si512(self.0) }
    }
}

impl Base {
    #[inline(always)]
    fn of_bits(self, bits: __m512i) -> F32x16 {
        // SAFETY: the token proves AVX-512.
        F32x16(unsafe { _mm512_castsi512_ps(bits) })
    }

    /// Rounds for a byte. NaN and whatever is out of range give the smallest integer, so large values are capped first.
    #[inline(always)]
    fn round_for_byte(self, value: F32x16) -> __m512i {
        // SAFETY: the token proves AVX-512.
        unsafe { _mm512_cvtps_epi32(value.at_most(self.splat(255.0)).0) }
    }

    /// The bits of the nearest i32.
    #[inline(always)]
    fn round_to_i32(self, value: F32x16) -> F32x16 {
        // SAFETY: the token proves AVX-512.
        self.of_bits(unsafe {
            let is_large =
                _mm512_cmp_ps_mask::<_CMP_GE_OQ>(value.0, _mm512_set1_ps(i32::MAX as f32));
            _mm512_mask_set1_epi32(_mm512_cvtps_epi32(value.0), is_large, i32::MAX)
        })
    }
}

/// Implements [`Access`] for a byte, which `$extend` makes a lane, and which `$narrow` and `$pack` saturate to.
macro_rules! byte {
    ($type:ty, $extend:ident, $narrow:ident, $pack:ident) => {
        impl Access<Base> for $type {
            #[inline(always)]
            unsafe fn load(simd: Base, from: *const Self) -> F32x16 {
                // SAFETY: the caller grants 16 elements.
                simd.of_bits(unsafe { $extend(_mm_loadu_si128(from.cast())) }).integers_to_floats()
            }

            #[inline(always)]
            unsafe fn load_partial(simd: Base, from: *const Self, count: usize) -> F32x16 {
                // SAFETY: the mask covers the `count` elements that the caller grants.
                simd.of_bits(unsafe { $extend(_mm_maskz_loadu_epi8(mask(count), from.cast())) })
                    .integers_to_floats()
            }

            #[inline(always)]
            unsafe fn store(simd: Base, to: *mut Self, value: F32x16) {
                // SAFETY: the caller grants 16 elements.
                unsafe { Self::store_partial(simd, to, 16, value) }
            }

            #[inline(always)]
            unsafe fn store_partial(simd: Base, to: *mut Self, count: usize, value: F32x16) {
                // SAFETY: the mask covers the `count` elements that the caller grants.
                unsafe {
                    let mut lanes = simd.round_for_byte(value);
                    if Self::MIN == 0 {
                        // Unsigned narrowing would take a negative lane for a large one.
                        lanes = _mm512_max_epi32(lanes, _mm512_setzero_si512());
                    }
                    _mm_mask_storeu_epi8(to.cast(), mask(count), $narrow(lanes))
                }
            }

            #[inline(always)]
            unsafe fn store_four(simd: Base, to: *mut Self, [a, b, c, d]: [F32x16; 4]) {
                // SAFETY: the caller grants 64 elements.
                unsafe {
                    let low = _mm512_packs_epi32(simd.round_for_byte(a), simd.round_for_byte(b));
                    let high = _mm512_packs_epi32(simd.round_for_byte(c), simd.round_for_byte(d));
                    // Packing works within each quarter of a register.
                    let order =
                        _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
                    _mm512_storeu_si512(
                        to.cast(),
                        _mm512_permutexvar_epi32(order, $pack(low, high)),
                    )
                }
            }
        }
    };
}

byte!(u8, _mm512_cvtepu8_epi32, _mm512_cvtepi32_epi8, _mm512_packus_epi16);
byte!(i8, _mm512_cvtepi8_epi32, _mm512_cvtsepi32_epi8, _mm512_packs_epi16);

impl Access<Base> for i32 {
    #[inline(always)]
    unsafe fn load(simd: Base, from: *const i32) -> F32x16 {
        // SAFETY: the same contract.
        unsafe { simd.load_f32(from.cast()) }.integers_to_floats()
    }

    #[inline(always)]
    unsafe fn load_partial(simd: Base, from: *const i32, count: usize) -> F32x16 {
        // SAFETY: the same contract.
        unsafe { simd.load_f32_partial(from.cast(), count) }.integers_to_floats()
    }

    #[inline(always)]
    unsafe fn store(simd: Base, to: *mut i32, value: F32x16) {
        // SAFETY: the same contract.
        unsafe { simd.store_f32(to.cast(), simd.round_to_i32(value)) }
    }

    #[inline(always)]
    unsafe fn store_partial(simd: Base, to: *mut i32, count: usize, value: F32x16) {
        // SAFETY: the same contract.
        unsafe { simd.store_f32_partial(to.cast(), count, simd.round_to_i32(value)) }
    }
}

/// `vpmaddwd`, on weights that are stored as `B`.
pub(super) struct Words<B>(PhantomData<B>);

impl<B: Copy> DotIntegers<Base> for Words<B> {
    type A = i16;
    type B = B;
    const K_GROUP: usize = 2;

    #[inline(always)]
    unsafe fn load(simd: Base, b: *const B) -> F32x16 {
        // SAFETY: the caller grants 32 elements.
        unsafe {
            match size_of::<B>() {
                1 => simd.of_bits(_mm512_cvtepi8_epi16(_mm256_loadu_si256(b.cast()))),
                _ => simd.load_f32(b.cast()),
            }
        }
    }

    #[inline(always)]
    unsafe fn multiply_add(simd: Base, a: F32x16, b: F32x16, sum: F32x16) -> F32x16 {
        /// Keeps the compiler from gathering several products before it adds any, and so running out of registers.
        #[target_feature(enable = "avx512f")]
        #[inline]
        fn settled(mut value: __m512i) -> __m512i {
            // SAFETY: there is no instruction.
            unsafe {
                std::arch::asm!("/* {0} */", inout(zmm_reg) value, options(nostack, preserves_flags))
            };
            value
        }
        // SAFETY: the token proves AVX-512.
        simd.of_bits(unsafe {
            settled(_mm512_add_epi32(sum.bits(), _mm512_madd_epi16(a.bits(), b.bits())))
        })
    }
}

/// `vpdpbusd`.
pub(super) struct Vnni;

impl DotIntegers<Base> for Vnni {
    type A = u8;
    type B = i8;
    const K_GROUP: usize = 4;

    #[inline(always)]
    unsafe fn enter<R>(_: Base, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
        #[inline(never)]
        fn with_avx512_vnni<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: the caller's promise.
        unsafe { with_avx512_vnni(body) }
    }

    #[inline(always)]
    unsafe fn multiply_add(simd: Base, a: F32x16, b: F32x16, sum: F32x16) -> F32x16 {
        // SAFETY: the caller's promise.
        simd.of_bits(unsafe { _mm512_dpbusd_epi32(sum.bits(), a.bits(), b.bits()) })
    }
}

impl DotQuads<Base> for Vnni {
    #[inline(always)]
    unsafe fn shift_in(simd: Base, quads: F32x16, from: *const u8, flip: u8) -> F32x16 {
        // SAFETY: the caller grants 16 bytes.
        simd.of_bits(unsafe {
            let bytes = _mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast()));
            let bytes = _mm512_xor_si512(bytes, _mm512_set1_epi32(flip.into()));
            _mm512_or_si512(_mm512_slli_epi32::<8>(quads.bits()), bytes)
        })
    }
}
