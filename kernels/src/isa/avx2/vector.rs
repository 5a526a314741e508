//! The vector type of AVX2.

use std::arch::x86_64::*;

use crate::format::LINE;
use crate::simd::{Backend, Doubled, Rounding, Simd, Transpose, Vector, arithmetic};

#[derive(Clone, Copy)]
pub(crate) struct Avx2(());

#[derive(Clone, Copy)]
pub(crate) struct F32x8(pub(super) __m256);

arithmetic!(F32x8: Add add _mm256_add_ps, Sub sub _mm256_sub_ps, Mul mul _mm256_mul_ps,
    Div div _mm256_div_ps);

impl Avx2 {
    /// All ones in the first `count` 32-bit lanes.
    #[inline(always)]
    pub(super) fn mask(self, count: usize) -> __m256i {
        // SAFETY: the token proves AVX2.
        unsafe {
            let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
            _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), lanes)
        }
    }

    /// Stores the first `bytes` of `value`, an even number below 32. Masked stores take tens of
    /// cycles on AMD cores, so this goes in pieces.
    #[inline(always)]
    pub(super) unsafe fn store_bytes(self, to: *mut u8, bytes: usize, value: __m256i) {
        // SAFETY: the pieces add up to `bytes`, which the caller grants.
        unsafe {
            let mut rest = _mm256_castsi256_si128(value);
            if bytes & 16 != 0 {
                _mm_storeu_si128(to.cast(), rest);
                rest = _mm256_extracti128_si256::<1>(value);
            }
            if bytes & 8 != 0 {
                _mm_storeu_si64(to.add(bytes & 16), rest);
                rest = _mm_bsrli_si128::<8>(rest);
            }
            if bytes & 4 != 0 {
                _mm_storeu_si32(to.add(bytes & 24), rest);
                rest = _mm_bsrli_si128::<4>(rest);
            }
            if bytes & 2 != 0 {
                _mm_storeu_si16(to.add(bytes & 28), rest);
            }
        }
    }
}

impl Vector for F32x8 {
    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        // SAFETY: a vector exists only where its instructions do.
        F32x8(unsafe { _mm256_fmadd_ps(self.0, factor.0, addend.0) })
    }

    #[inline(always)]
    fn at_least(self, floor: Self) -> Self {
        // SAFETY: a vector exists only where its instructions do.
        F32x8(unsafe { _mm256_max_ps(floor.0, self.0) })
    }

    #[inline(always)]
    fn at_most(self, ceiling: Self) -> Self {
        // SAFETY: a vector exists only where its instructions do.
        F32x8(unsafe { _mm256_min_ps(ceiling.0, self.0) })
    }

    #[inline(always)]
    fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
        // SAFETY: a vector exists only where its instructions do.
        F32x8(unsafe {
            _mm256_blendv_ps(otherwise.0, then.0, _mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0))
        })
    }

    #[inline(always)]
    fn if_equal(self, other: Self, then: Self, otherwise: Self) -> Self {
        // SAFETY: a vector exists only where its instructions do.
        F32x8(unsafe {
            _mm256_blendv_ps(otherwise.0, then.0, _mm256_cmp_ps::<_CMP_EQ_OQ>(self.0, other.0))
        })
    }

    #[inline(always)]
    fn or_nan_of(self, other: Self) -> Self {
        // All ones are a NaN, and setting them is cheaper than a blend.
        // SAFETY: a vector exists only where its instructions do.
        F32x8(unsafe { _mm256_or_ps(self.0, _mm256_cmp_ps::<_CMP_UNORD_Q>(other.0, other.0)) })
    }

    #[inline(always)]
    fn rounded(self, rounding: Rounding) -> Self {
        // SAFETY: a vector exists only where its instructions do.
        F32x8(unsafe {
            match rounding {
                Rounding::Nearest => _mm256_round_ps::<_MM_FROUND_NINT>(self.0),
                Rounding::Down => _mm256_round_ps::<_MM_FROUND_FLOOR>(self.0),
                Rounding::Up => _mm256_round_ps::<_MM_FROUND_CEIL>(self.0),
                Rounding::Inwards => _mm256_round_ps::<_MM_FROUND_TRUNC>(self.0),
            }
        })
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        // SAFETY: a vector exists only where its instructions do.
        F32x8(unsafe { _mm256_sqrt_ps(self.0) })
    }

    #[inline(always)]
    fn split_exponent(self) -> (Self, Self) {
        // SAFETY: a vector exists only where its instructions do.
        unsafe {
            let fraction =
                _mm256_and_ps(self.0, _mm256_castsi256_ps(_mm256_set1_epi32(0x007f_ffff)));
            let exponent = _mm256_sub_epi32(
                _mm256_srli_epi32::<23>(_mm256_castps_si256(self.0)),
                _mm256_set1_epi32(127),
            );
            (
                F32x8(_mm256_or_ps(fraction, _mm256_set1_ps(1.0))),
                F32x8(_mm256_cvtepi32_ps(exponent)),
            )
        }
    }

    #[inline(always)]
    fn low_bits_to_exponent(self) -> Self {
        // SAFETY: a vector exists only where its instructions do.
        F32x8(unsafe { _mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(self.0))) })
    }

    #[inline(always)]
    fn integers_to_floats(self) -> Self {
        // SAFETY: a vector exists only where its instructions do.
        F32x8(unsafe { _mm256_cvtepi32_ps(_mm256_castps_si256(self.0)) })
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        // SAFETY: a vector exists only where its instructions do.
        unsafe {
            let four =
                _mm_add_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
    }

    #[inline(always)]
    fn settled(self) -> Self {
        #[target_feature(enable = "avx")]
        #[inline]
        fn settled(mut value: __m256) -> __m256 {
            // SAFETY: there is no instruction.
            unsafe {
                std::arch::asm!("/* {0} */", inout(ymm_reg) value, options(nostack, preserves_flags));
            }
            value
        }
        // SAFETY: a vector exists only where its instructions do.
        F32x8(unsafe { settled(self.0) })
    }
}

impl Simd for Avx2 {
    type V = F32x8;
    const LANES: usize = 8;
    const REGISTERS: usize = 16;

    #[inline(always)]
    unsafe fn assume() -> Self {
        Avx2(())
    }

    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c")]
        #[inline(never)]
        fn with_avx2<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: the token proves these features.
        unsafe { with_avx2(body) }
    }

    #[inline(always)]
    fn splat(self, value: f32) -> F32x8 {
        // SAFETY: the token proves AVX2.
        F32x8(unsafe { _mm256_set1_ps(value) })
    }

    #[inline(always)]
    unsafe fn load_f32(self, from: *const f32) -> F32x8 {
        // SAFETY: the caller grants 8 elements.
        F32x8(unsafe { _mm256_loadu_ps(from) })
    }

    #[inline(always)]
    unsafe fn load_f32_partial(self, from: *const f32, count: usize) -> F32x8 {
        // SAFETY: the mask covers the `count` elements that the caller grants.
        F32x8(unsafe { _mm256_maskload_ps(from, self.mask(count)) })
    }

    #[inline(always)]
    unsafe fn store_f32(self, to: *mut f32, value: F32x8) {
        // SAFETY: the caller grants 8 elements.
        unsafe { _mm256_storeu_ps(to, value.0) }
    }

    #[inline(always)]
    unsafe fn store_f32_partial(self, to: *mut f32, count: usize, value: F32x8) {
        // SAFETY: the caller grants `count` elements.
        unsafe {
            match count {
                8 => self.store_f32(to, value),
                _ => self.store_bytes(to.cast(), count * 4, _mm256_castps_si256(value.0)),
            }
        }
    }

    #[inline(always)]
    unsafe fn store_f32_tails<const N: usize>(
        self,
        to: [*mut f32; N],
        count: usize,
        values: [F32x8; N],
    ) {
        /// Shared by all tiles of one height, as its branches would double the size of each.
        #[target_feature(enable = "avx2,fma,f16c")]
        #[inline(never)]
        unsafe fn store_each<const N: usize>(
            simd: Avx2,
            to: &[*mut f32; N],
            count: usize,
            values: &[F32x8; N],
        ) {
            for (&to, value) in to.iter().zip(values) {
                // SAFETY: the caller grants `count` elements at each.
                unsafe { simd.store_bytes(to.cast(), count * 4, _mm256_castps_si256(value.0)) };
            }
        }
        // SAFETY: the same contract, and the token proves AVX2.
        unsafe { store_each(self, &to, count, &values) }
    }

    #[inline(always)]
    unsafe fn stream_f32(self, to: *mut f32, value: F32x8) {
        // SAFETY: the caller grants 8 aligned elements, and fences.
        unsafe { _mm256_stream_ps(to, value.0) }
    }
}

impl Backend for Avx2 {
    type Line = Doubled<Avx2>;

    #[inline(always)]
    fn line(self) -> Self::Line {
        Doubled(self)
    }

    #[inline(always)]
    fn permute(self, value: F32x8, lanes: &[u32]) -> F32x8 {
        let lanes = lanes[..8].as_ptr();
        // SAFETY: the token proves AVX2, and there are 8 indices.
        F32x8(unsafe { _mm256_permutevar8x32_ps(value.0, _mm256_loadu_si256(lanes.cast())) })
    }
}

impl Transpose for Avx2 {
    #[inline(always)]
    fn transpose(self, rows: &mut [F32x8; LINE]) {
        // SAFETY: the token proves AVX2.
        unsafe {
            // Swap the off-diagonal 4x4 quarters, then transpose each quarter within its half.
            let mut swapped = [self.zero(); 8];
            for i in 0..4 {
                swapped[i].0 = _mm256_permute2f128_ps::<0x20>(rows[i].0, rows[i + 4].0);
                swapped[i + 4].0 = _mm256_permute2f128_ps::<0x31>(rows[i].0, rows[i + 4].0);
            }
            for first in [0, 4] {
                let [a, b, c, d] =
                    [swapped[first], swapped[first + 1], swapped[first + 2], swapped[first + 3]];
                let ab_low = _mm256_unpacklo_ps(a.0, b.0);
                let ab_high = _mm256_unpackhi_ps(a.0, b.0);
                let cd_low = _mm256_unpacklo_ps(c.0, d.0);
                let cd_high = _mm256_unpackhi_ps(c.0, d.0);
                rows[first].0 = _mm256_shuffle_ps::<0x44>(ab_low, cd_low);
                rows[first + 1].0 = _mm256_shuffle_ps::<0xee>(ab_low, cd_low);
                rows[first + 2].0 = _mm256_shuffle_ps::<0x44>(ab_high, cd_high);
                rows[first + 3].0 = _mm256_shuffle_ps::<0xee>(ab_high, cd_high);
            }
        }
    }
}
