//! The converters of AVX2.

use std::arch::x86_64::*;

use super::vector::{Avx2, F32x8};
use crate::format::Bits16;
use crate::format::bf16::Bf16;
use crate::format::f16::F16;
use crate::simd::Access;

/// Gathers the bottom halves of four f32 values, and then their top halves.
// SAFETY: any bytes make a vector.
const BY_HALF: __m256i =
    unsafe { std::mem::transmute([[0u8, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15]; 2]) };

impl Avx2 {
    /// Up to eight 16-bit elements, and then zeros.
    #[inline(always)]
    unsafe fn load_words(self, from: *const i16, count: usize) -> __m128i {
        // SAFETY: the mask covers the whole pairs among `count` elements; an odd one comes alone.
        unsafe {
            let bits =
                _mm_maskload_epi32(from.cast(), _mm256_castsi256_si128(self.mask(count / 2)));
            if count.is_multiple_of(2) {
                return bits;
            }
            let lanes = _mm_setr_epi16(1, 2, 3, 4, 5, 6, 7, 8);
            let is_last = _mm_cmpeq_epi16(lanes, _mm_set1_epi16(count as i16));
            _mm_blendv_epi8(bits, _mm_set1_epi16(*from.add(count - 1)), is_last)
        }
    }

    /// Eight bf16 values, repeated in both halves of `bits`, as f32.
    #[inline(always)]
    fn widen(self, bits: __m256i) -> F32x8 {
        // SAFETY: the token proves AVX2.
        unsafe {
            let spread = _mm256_setr_epi8(
                -1, -1, 0, 1, -1, -1, 2, 3, -1, -1, 4, 5, -1, -1, 6, 7, //
                -1, -1, 8, 9, -1, -1, 10, 11, -1, -1, 12, 13, -1, -1, 14, 15,
            );
            F32x8(_mm256_castsi256_ps(_mm256_shuffle_epi8(bits, spread)))
        }
    }

    /// Sixteen values rounded to bf16. Gathering their top and bottom halves first lets the
    /// rounding work on 16-bit lanes, in half the operations.
    #[inline(always)]
    fn round(self, F32x8(mut low): F32x8, F32x8(mut high): F32x8) -> __m256i {
        // SAFETY: the token proves AVX2.
        unsafe {
            if _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_UNORD_Q>(low, high)) != 0 {
                low = self.truncate_nans(low);
                high = self.truncate_nans(high);
            }
            // If the optimizer knew this order, it would make seven shuffles of the next four.
            let by_half = std::ptr::read_volatile(&BY_HALF);
            let low = _mm256_shuffle_epi8(_mm256_castps_si256(low), by_half);
            let high = _mm256_shuffle_epi8(_mm256_castps_si256(high), by_half);
            let bottom = _mm256_unpacklo_epi64(low, high);
            let top = _mm256_unpackhi_epi64(low, high);
            // Round up when the bottom half, with the tie broken by the top's last bit, is over half.
            let one = _mm256_set1_epi16(1);
            let tie_broken = _mm256_or_si256(bottom, _mm256_and_si256(top, one));
            let carry = _mm256_srli_epi16::<15>(_mm256_subs_epu16(tie_broken, one));
            _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_add_epi16(top, carry))
        }
    }

    /// Makes NaNs quiet and clears their bottom halves, so that rounding leaves them NaN.
    #[inline(always)]
    fn truncate_nans(self, value: __m256) -> __m256 {
        // SAFETY: the token proves AVX2.
        unsafe {
            let top = _mm256_and_ps(value, _mm256_castsi256_ps(_mm256_set1_epi32(!0xffff)));
            let quiet = _mm256_or_ps(top, _mm256_castsi256_ps(_mm256_set1_epi32(0x0040_0000)));
            _mm256_blendv_ps(value, quiet, _mm256_cmp_ps::<_CMP_UNORD_Q>(value, value))
        }
    }

    /// The top halves of sixteen lanes.
    #[inline(always)]
    fn truncate(self, low: F32x8, high: F32x8) -> __m256i {
        // SAFETY: the token proves AVX2.
        unsafe {
            let low = _mm256_srli_epi32::<16>(_mm256_castps_si256(low.0));
            let high = _mm256_srli_epi32::<16>(_mm256_castps_si256(high.0));
            _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packus_epi32(low, high))
        }
    }
}

/// Implements [`Access`] for a type that is the top half of an f32, and that `$narrow` makes.
macro_rules! top_half {
    ($type:ty, $narrow:ident) => {
        impl Access<Avx2> for $type {
            #[inline(always)]
            unsafe fn load(simd: Avx2, from: *const Self) -> F32x8 {
                // SAFETY: the caller grants 8 elements.
                simd.widen(unsafe { _mm256_broadcastsi128_si256(_mm_loadu_si128(from.cast())) })
            }

            #[inline(always)]
            unsafe fn load_partial(simd: Avx2, from: *const Self, count: usize) -> F32x8 {
                // SAFETY: the caller grants `count` elements.
                simd.widen(unsafe {
                    _mm256_broadcastsi128_si256(simd.load_words(from.cast(), count))
                })
            }

            #[inline(always)]
            unsafe fn store(simd: Avx2, to: *mut Self, value: F32x8) {
                let bits = simd.$narrow(value, value);
                // SAFETY: the caller grants 8 elements.
                unsafe { _mm_storeu_si128(to.cast(), _mm256_castsi256_si128(bits)) }
            }

            #[inline(always)]
            unsafe fn store_partial(simd: Avx2, to: *mut Self, count: usize, value: F32x8) {
                // SAFETY: the caller grants `count` elements.
                unsafe { simd.store_bytes(to.cast(), count * 2, simd.$narrow(value, value)) }
            }

            #[inline(always)]
            unsafe fn store_two(simd: Avx2, to: *mut Self, low: F32x8, high: F32x8) {
                // SAFETY: the caller grants 16 elements.
                unsafe { _mm256_storeu_si256(to.cast(), simd.$narrow(low, high)) }
            }
        }
    };
}

top_half!(Bf16, round);
top_half!(Bits16, truncate);

impl Access<Avx2> for F16 {
    #[inline(always)]
    unsafe fn load(_: Avx2, from: *const F16) -> F32x8 {
        // SAFETY: the caller grants 8 elements.
        F32x8(unsafe { _mm256_cvtph_ps(_mm_loadu_si128(from.cast())) })
    }

    #[inline(always)]
    unsafe fn load_partial(simd: Avx2, from: *const F16, count: usize) -> F32x8 {
        // SAFETY: the caller grants `count` elements.
        F32x8(unsafe { _mm256_cvtph_ps(simd.load_words(from.cast(), count)) })
    }

    #[inline(always)]
    unsafe fn store(_: Avx2, to: *mut F16, value: F32x8) {
        // SAFETY: the caller grants 8 elements.
        unsafe {
            _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(value.0))
        }
    }

    #[inline(always)]
    unsafe fn store_partial(simd: Avx2, to: *mut F16, count: usize, value: F32x8) {
        // SAFETY: the caller grants `count` elements.
        unsafe {
            let bits = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(value.0);
            simd.store_bytes(to.cast(), count * 2, _mm256_zextsi128_si256(bits))
        }
    }
}
