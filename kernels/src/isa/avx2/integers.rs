//! The quantized types on AVX2: their converters, and the ways to multiply them.

use std::arch::x86_64::*;
use std::marker::PhantomData;

use super::vector::{Avx2, F32x8};
use crate::simd::pieces::{read_bytes, write_bytes};
use crate::simd::{Access, DotIntegers, DotQuads, Simd, Vector};

impl F32x8 {
    #[inline(always)]
    fn bits(self) -> __m256i {
        // SAFETY: a vector exists only where its instructions do.
        unsafe { _mm256_castps_si256(self.0) }
    }
}

impl Avx2 {
    #[inline(always)]
    fn of_bits(self, bits: __m256i) -> F32x8 {
        // SAFETY: the token proves AVX2.
        F32x8(unsafe { _mm256_castsi256_ps(bits) })
    }

    /// Rounds for a byte. NaN and whatever is out of range give the smallest integer, so large values are capped first.
    #[inline(always)]
    fn round_for_byte(self, value: F32x8) -> __m256i {
        // SAFETY: the token proves AVX2.
        unsafe { _mm256_cvtps_epi32(value.at_most(self.splat(255.0)).0) }
    }

    /// The bits of the nearest i32.
    #[inline(always)]
    fn round_to_i32(self, value: F32x8) -> F32x8 {
        // SAFETY: the token proves AVX2.
        unsafe {
            // Too large a value gives the smallest integer, whose complement is the largest.
            let is_large = _mm256_cmp_ps::<_CMP_GE_OQ>(value.0, _mm256_set1_ps(i32::MAX as f32));
            F32x8(_mm256_xor_ps(self.of_bits(_mm256_cvtps_epi32(value.0)).0, is_large))
        }
    }
}

/// Implements [`Access`] for a byte, which `$extend` makes a lane and `$pack` saturates to.
macro_rules! byte {
    ($type:ty, $extend:ident, $pack:ident) => {
        impl Access<Avx2> for $type {
            #[inline(always)]
            unsafe fn load(simd: Avx2, from: *const Self) -> F32x8 {
                // SAFETY: the caller grants 8 elements.
                simd.of_bits(unsafe { $extend(_mm_loadl_epi64(from.cast())) }).integers_to_floats()
            }

            #[inline(always)]
            unsafe fn load_partial(simd: Avx2, from: *const Self, count: usize) -> F32x8 {
                // SAFETY: the caller grants `count` elements, and the copy has 8.
                unsafe {
                    Self::load(simd, read_bytes(from.cast(), count).to_le_bytes().as_ptr().cast())
                }
            }

            #[inline(always)]
            unsafe fn store(simd: Avx2, to: *mut Self, value: F32x8) {
                // SAFETY: the caller grants 8 elements.
                unsafe {
                    let lanes = simd.round_for_byte(value);
                    let words =
                        _mm256_packs_epi32(lanes, _mm256_permute2x128_si256::<1>(lanes, lanes));
                    _mm_storeu_si64(to.cast(), _mm256_castsi256_si128($pack(words, words)))
                }
            }

            #[inline(always)]
            unsafe fn store_partial(simd: Avx2, to: *mut Self, count: usize, value: F32x8) {
                let mut bytes = [0u8; 8];
                // SAFETY: the copy has 8 elements, and the caller grants `count`.
                unsafe {
                    Self::store(simd, bytes.as_mut_ptr().cast(), value);
                    write_bytes(to.cast(), count, u64::from_le_bytes(bytes))
                }
            }

            #[inline(always)]
            unsafe fn store_four(simd: Avx2, to: *mut Self, [a, b, c, d]: [F32x8; 4]) {
                // SAFETY: the caller grants 32 elements.
                unsafe {
                    let low = _mm256_packs_epi32(simd.round_for_byte(a), simd.round_for_byte(b));
                    let high = _mm256_packs_epi32(simd.round_for_byte(c), simd.round_for_byte(d));
                    // Packing works within each half of a register.
                    let order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
                    _mm256_storeu_si256(
                        to.cast(),
                        _mm256_permutevar8x32_epi32($pack(low, high), order),
                    )
                }
            }
        }
    };
}

byte!(u8, _mm256_cvtepu8_epi32, _mm256_packus_epi16);
byte!(i8, _mm256_cvtepi8_epi32, _mm256_packs_epi16);

impl Access<Avx2> for i32 {
    #[inline(always)]
    unsafe fn load(simd: Avx2, from: *const i32) -> F32x8 {
        // SAFETY: the same contract.
        unsafe { simd.load_f32(from.cast()) }.integers_to_floats()
    }

    #[inline(always)]
    unsafe fn load_partial(simd: Avx2, from: *const i32, count: usize) -> F32x8 {
        // SAFETY: the same contract.
        unsafe { simd.load_f32_partial(from.cast(), count) }.integers_to_floats()
    }

    #[inline(always)]
    unsafe fn store(simd: Avx2, to: *mut i32, value: F32x8) {
        // SAFETY: the same contract.
        unsafe { simd.store_f32(to.cast(), simd.round_to_i32(value)) }
    }

    #[inline(always)]
    unsafe fn store_partial(simd: Avx2, to: *mut i32, count: usize, value: F32x8) {
        // SAFETY: the same contract.
        unsafe { simd.store_f32_partial(to.cast(), count, simd.round_to_i32(value)) }
    }
}

/// `vpmaddwd`, on weights that are stored as `B`. `vpmaddubsw` would be faster, but saturates.
pub(super) struct Words<B>(PhantomData<B>);

impl<B: Copy> DotIntegers<Avx2> for Words<B> {
    type A = i16;
    type B = B;
    const K_GROUP: usize = 2;

    #[inline(always)]
    unsafe fn load(simd: Avx2, b: *const B) -> F32x8 {
        // SAFETY: the caller grants 16 elements.
        unsafe {
            match size_of::<B>() {
                1 => simd.of_bits(_mm256_cvtepi8_epi16(_mm_loadu_si128(b.cast()))),
                _ => simd.load_f32(b.cast()),
            }
        }
    }

    #[inline(always)]
    unsafe fn multiply_add(simd: Avx2, a: F32x8, b: F32x8, sum: F32x8) -> F32x8 {
        // SAFETY: the token proves AVX2.
        let sum = unsafe { _mm256_add_epi32(sum.bits(), _mm256_madd_epi16(a.bits(), b.bits())) };
        // Or the compiler would gather several products before it adds any, and run out of registers.
        simd.of_bits(sum).settled()
    }

    /// With the products side by side, a Zen 3 less often gives a multiplier's port to a sum. That gains 5%.
    #[inline(always)]
    unsafe fn multiply_add_row<const N: usize>(
        simd: Avx2,
        a: F32x8,
        mut b: [F32x8; N],
        sums: &mut [F32x8; N],
    ) {
        // SAFETY: the token proves AVX2.
        unsafe {
            for b in &mut b {
                *b = simd.of_bits(_mm256_madd_epi16(a.bits(), b.bits())).settled();
            }
            for v in 0..N {
                sums[v] = simd.of_bits(_mm256_add_epi32(sums[v].bits(), b[v].bits())).settled();
            }
        }
    }
}

/// `vpdpbusd` of AVX-VNNI.
pub(super) struct Vnni;

impl DotIntegers<Avx2> for Vnni {
    type A = u8;
    type B = i8;
    const K_GROUP: usize = 4;

    #[inline(always)]
    unsafe fn enter<R>(_: Avx2, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
        #[inline(never)]
        fn with_avx2_vnni<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: the caller's promise.
        unsafe { with_avx2_vnni(body) }
    }

    #[inline(always)]
    unsafe fn multiply_add(simd: Avx2, a: F32x8, b: F32x8, sum: F32x8) -> F32x8 {
        // SAFETY: the caller's promise.
        simd.of_bits(unsafe { _mm256_dpbusd_avx_epi32(sum.bits(), a.bits(), b.bits()) })
    }
}

impl DotQuads<Avx2> for Vnni {
    #[inline(always)]
    unsafe fn shift_in(simd: Avx2, quads: F32x8, from: *const u8, flip: u8) -> F32x8 {
        // SAFETY: the caller grants 8 bytes.
        simd.of_bits(unsafe {
            let bytes = _mm256_cvtepu8_epi32(_mm_loadl_epi64(from.cast()));
            let bytes = _mm256_xor_si256(bytes, _mm256_set1_epi32(flip.into()));
            _mm256_or_si256(_mm256_slli_epi32::<8>(quads.bits()), bytes)
        })
    }
}
