//! The converters of AVX-512.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::vector::{Avx512, F32x16, mask};
use crate::format::bf16::Bf16;
use crate::format::f16::F16;
use crate::simd::Access;

impl<const BF16: bool> Avx512<BF16> {
    #[inline(always)]
    fn widen(self, bits: __m256i) -> F32x16 {
        // SAFETY: the token proves AVX-512.
        F32x16(unsafe { _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(bits))) })
    }

    #[inline(always)]
    fn round(self, F32x16(value): F32x16) -> __m256i {
        // SAFETY: the token proves AVX-512, and its BF16 extension where that is used.
        unsafe {
            if const { BF16 } {
                return transmute::<__m256bh, __m256i>(_mm512_cvtneps_pbh(value));
            }
            let bits = _mm512_castps_si512(value);
            let odd = _mm512_and_si512(_mm512_srli_epi32::<16>(bits), _mm512_set1_epi32(1));
            let rounded = _mm512_add_epi32(bits, _mm512_add_epi32(odd, _mm512_set1_epi32(0x7fff)));
            let nans = _mm512_cmp_ps_mask::<_CMP_UNORD_Q>(value, value);
            let kept = _mm512_mask_or_epi32(rounded, nans, bits, _mm512_set1_epi32(0x0040_0000));
            _mm512_cvtepi32_epi16(_mm512_srli_epi32::<16>(kept))
        }
    }
}

impl<const BF16: bool> Access<Avx512<BF16>> for Bf16 {
    #[inline(always)]
    unsafe fn load(simd: Avx512<BF16>, from: *const Bf16) -> F32x16 {
        // SAFETY: the caller grants 16 elements.
        simd.widen(unsafe { _mm256_loadu_si256(from.cast()) })
    }

    #[inline(always)]
    unsafe fn load_partial(simd: Avx512<BF16>, from: *const Bf16, count: usize) -> F32x16 {
        // SAFETY: the mask covers the `count` elements that the caller grants.
        simd.widen(unsafe { _mm256_maskz_loadu_epi16(mask(count), from.cast()) })
    }

    #[inline(always)]
    unsafe fn store(simd: Avx512<BF16>, to: *mut Bf16, value: F32x16) {
        // SAFETY: the caller grants 16 elements.
        unsafe { _mm256_storeu_si256(to.cast(), simd.round(value)) }
    }

    #[inline(always)]
    unsafe fn store_partial(simd: Avx512<BF16>, to: *mut Bf16, count: usize, value: F32x16) {
        // SAFETY: the mask covers the `count` elements that the caller grants.
        unsafe { _mm256_mask_storeu_epi16(to.cast(), mask(count), simd.round(value)) }
    }
}

impl Access<Avx512<false>> for F16 {
    #[inline(always)]
    unsafe fn load(_: Avx512<false>, from: *const F16) -> F32x16 {
        // SAFETY: the caller grants 16 elements.
        F32x16(unsafe { _mm512_cvtph_ps(_mm256_loadu_si256(from.cast())) })
    }

    #[inline(always)]
    unsafe fn load_partial(_: Avx512<false>, from: *const F16, count: usize) -> F32x16 {
        // SAFETY: the mask covers the `count` elements that the caller grants.
        F32x16(unsafe { _mm512_cvtph_ps(_mm256_maskz_loadu_epi16(mask(count), from.cast())) })
    }

    #[inline(always)]
    unsafe fn store(_: Avx512<false>, to: *mut F16, value: F32x16) {
        // SAFETY: the caller grants 16 elements.
        unsafe {
            _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(value.0))
        }
    }

    #[inline(always)]
    unsafe fn store_partial(_: Avx512<false>, to: *mut F16, count: usize, value: F32x16) {
        // SAFETY: the mask covers the `count` elements that the caller grants.
        unsafe {
            let bits = _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(value.0);
            _mm256_mask_storeu_epi16(to.cast(), mask(count), bits)
        }
    }
}
