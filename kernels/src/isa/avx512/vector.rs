//! The vector type of AVX-512.

use std::arch::x86_64::*;
use std::mem::transmute;

use crate::format::LINE;
use crate::simd::{Backend, DotPairs, Rounding, Simd, Transpose, Vector, arithmetic};

/// With `BF16`, that extension too.
#[derive(Clone, Copy)]
pub(crate) struct Avx512<const BF16: bool>(());

#[derive(Clone, Copy)]
pub(crate) struct F32x16(pub(super) __m512);

arithmetic!(F32x16: Add add _mm512_add_ps, Sub sub _mm512_sub_ps, Mul mul _mm512_mul_ps,
    Div div _mm512_div_ps);

/// The first `count` of 16 lanes.
#[inline(always)]
pub(super) fn mask(count: usize) -> __mmask16 {
    ((1u32 << count) - 1) as __mmask16
}

impl Vector for F32x16 {
    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        // SAFETY: a vector exists only where its instructions do.
        F32x16(unsafe { _mm512_fmadd_ps(self.0, factor.0, addend.0) })
    }

    #[inline(always)]
    fn at_least(self, floor: Self) -> Self {
        // SAFETY: a vector exists only where its instructions do.
        F32x16(unsafe { _mm512_max_ps(floor.0, self.0) })
    }

    #[inline(always)]
    fn at_most(self, ceiling: Self) -> Self {
        // SAFETY: a vector exists only where its instructions do.
        F32x16(unsafe { _mm512_min_ps(ceiling.0, self.0) })
    }

    #[inline(always)]
    fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
        // SAFETY: a vector exists only where its instructions do.
        F32x16(unsafe {
            let less = _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0);
            _mm512_mask_blend_ps(less, otherwise.0, then.0)
        })
    }

    #[inline(always)]
    fn if_equal(self, other: Self, then: Self, otherwise: Self) -> Self {
        // SAFETY: a vector exists only where its instructions do.
        F32x16(unsafe {
            _mm512_mask_blend_ps(
                _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self.0, other.0),
                otherwise.0,
                then.0,
            )
        })
    }

    #[inline(always)]
    fn rounded(self, rounding: Rounding) -> Self {
        // SAFETY: a vector exists only where its instructions do.
        F32x16(unsafe {
            match rounding {
                Rounding::Nearest => _mm512_roundscale_ps::<_MM_FROUND_NINT>(self.0),
                Rounding::Down => _mm512_roundscale_ps::<_MM_FROUND_FLOOR>(self.0),
                Rounding::Up => _mm512_roundscale_ps::<_MM_FROUND_CEIL>(self.0),
                Rounding::Inwards => _mm512_roundscale_ps::<_MM_FROUND_TRUNC>(self.0),
            }
        })
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        // SAFETY: a vector exists only where its instructions do.
        F32x16(unsafe { _mm512_sqrt_ps(self.0) })
    }

    #[inline(always)]
    fn split_exponent(self) -> (Self, Self) {
        // SAFETY: a vector exists only where its instructions do.
        unsafe {
            (
                F32x16(_mm512_getmant_ps::<_MM_MANT_NORM_1_2, _MM_MANT_SIGN_ZERO>(self.0)),
                F32x16(_mm512_getexp_ps(self.0)),
            )
        }
    }

    #[inline(always)]
    fn low_bits_to_exponent(self) -> Self {
        // SAFETY: a vector exists only where its instructions do.
        F32x16(unsafe { _mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(self.0))) })
    }

    #[inline(always)]
    fn integers_to_floats(self) -> Self {
        // SAFETY: a vector exists only where its instructions do.
        F32x16(unsafe { _mm512_cvtepi32_ps(_mm512_castps_si512(self.0)) })
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        // SAFETY: a vector exists only where its instructions do.
        unsafe { _mm512_reduce_add_ps(self.0) }
    }
}

impl<const BF16: bool> Simd for Avx512<BF16> {
    type V = F32x16;
    const LANES: usize = 16;
    const REGISTERS: usize = 32;

    #[inline(always)]
    unsafe fn assume() -> Self {
        Avx512(())
    }

    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
        #[inline(never)]
        fn with_avx512<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512bf16")]
        #[inline(never)]
        fn with_avx512_bf16<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: the token proves these features.
        unsafe { if const { BF16 } { with_avx512_bf16(body) } else { with_avx512(body) } }
    }

    #[inline(always)]
    fn splat(self, value: f32) -> F32x16 {
        // SAFETY: the token proves AVX-512.
        F32x16(unsafe { _mm512_set1_ps(value) })
    }

    #[inline(always)]
    unsafe fn load_f32(self, from: *const f32) -> F32x16 {
        // SAFETY: the caller grants 16 elements.
        F32x16(unsafe { _mm512_loadu_ps(from) })
    }

    #[inline(always)]
    unsafe fn load_f32_partial(self, from: *const f32, count: usize) -> F32x16 {
        // SAFETY: the mask covers the `count` elements that the caller grants.
        F32x16(unsafe { _mm512_maskz_loadu_ps(mask(count), from) })
    }

    #[inline(always)]
    unsafe fn store_f32(self, to: *mut f32, value: F32x16) {
        // SAFETY: the caller grants 16 elements.
        unsafe { _mm512_storeu_ps(to, value.0) }
    }

    #[inline(always)]
    unsafe fn store_f32_partial(self, to: *mut f32, count: usize, value: F32x16) {
        // SAFETY: the mask covers the `count` elements that the caller grants.
        unsafe { _mm512_mask_storeu_ps(to, mask(count), value.0) }
    }

    #[inline(always)]
    unsafe fn stream_f32(self, to: *mut f32, value: F32x16) {
        // SAFETY: the caller grants 16 aligned elements, and fences.
        unsafe { _mm512_stream_ps(to, value.0) }
    }
}

impl<const BF16: bool> Backend for Avx512<BF16> {
    type Line = Self;

    #[inline(always)]
    fn line(self) -> Self {
        self
    }

    #[inline(always)]
    fn permute(self, value: F32x16, lanes: &[u32]) -> F32x16 {
        let lanes = lanes[..16].as_ptr();
        // SAFETY: the token proves AVX-512, and there are 16 indices.
        F32x16(unsafe { _mm512_permutexvar_ps(_mm512_loadu_si512(lanes.cast()), value.0) })
    }
}

impl DotPairs for Avx512<true> {
    #[inline(always)]
    fn half_of_pairs(self, pairs: F32x16, second: bool) -> F32x16 {
        // SAFETY: the token proves AVX-512.
        F32x16(unsafe {
            let bits = _mm512_castps_si512(pairs.0);
            _mm512_castsi512_ps(match second {
                true => _mm512_and_si512(bits, _mm512_set1_epi32(-0x1_0000)),
                false => _mm512_slli_epi32::<16>(bits),
            })
        })
    }

    #[inline(always)]
    fn dot_pairs(self, a: F32x16, b: F32x16, sum: F32x16) -> F32x16 {
        // SAFETY: the token proves the BF16 extension, and both types are 64 plain bytes.
        F32x16(unsafe {
            let a = transmute::<__m512, __m512bh>(a.0);
            let b = transmute::<__m512, __m512bh>(b.0);
            _mm512_dpbf16_ps(sum.0, a, b)
        })
    }
}

impl<const BF16: bool> Transpose for Avx512<BF16> {
    #[inline(always)]
    fn transpose(self, rows: &mut [F32x16; LINE]) {
        // SAFETY: the token proves AVX-512.
        unsafe {
            // Transpose each 4x4 square within its quarter of the vectors.
            for four in rows.as_chunks_mut::<4>().0 {
                let [a, b, c, d] = *four;
                let ab_low = _mm512_unpacklo_ps(a.0, b.0);
                let ab_high = _mm512_unpackhi_ps(a.0, b.0);
                let cd_low = _mm512_unpacklo_ps(c.0, d.0);
                let cd_high = _mm512_unpackhi_ps(c.0, d.0);
                four[0].0 = _mm512_shuffle_ps::<0x44>(ab_low, cd_low);
                four[1].0 = _mm512_shuffle_ps::<0xee>(ab_low, cd_low);
                four[2].0 = _mm512_shuffle_ps::<0x44>(ab_high, cd_high);
                four[3].0 = _mm512_shuffle_ps::<0xee>(ab_high, cd_high);
            }
            // Then move the squares to their places.
            for row in 0..4 {
                let [a, b, c, d] = [rows[row], rows[row + 4], rows[row + 8], rows[row + 12]];
                let ab_even = _mm512_shuffle_f32x4::<0x88>(a.0, b.0);
                let ab_odd = _mm512_shuffle_f32x4::<0xdd>(a.0, b.0);
                let cd_even = _mm512_shuffle_f32x4::<0x88>(c.0, d.0);
                let cd_odd = _mm512_shuffle_f32x4::<0xdd>(c.0, d.0);
                rows[row].0 = _mm512_shuffle_f32x4::<0x88>(ab_even, cd_even);
                rows[row + 4].0 = _mm512_shuffle_f32x4::<0x88>(ab_odd, cd_odd);
                rows[row + 8].0 = _mm512_shuffle_f32x4::<0xdd>(ab_even, cd_even);
                rows[row + 12].0 = _mm512_shuffle_f32x4::<0xdd>(ab_odd, cd_odd);
            }
        }
    }
}
