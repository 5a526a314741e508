//! AVX2 with FMA: 16 registers of 8 lanes.

use std::arch::x86_64::*;

use super::doubled::Doubled;
use super::{Backend, LINE, Simd, Tiles, Transpose, Vector, arithmetic, tabulate};
use crate::{Cpu, Isa};

#[derive(Clone, Copy)]
pub(crate) struct Avx2(());

#[derive(Clone, Copy)]
pub(crate) struct F32x8(__m256);

arithmetic!(F32x8: Add add _mm256_add_ps, Sub sub _mm256_sub_ps, Mul mul _mm256_mul_ps,
    Div div _mm256_div_ps);

/// Gathers the bottom halves of four f32 values, and then their top halves.
// SAFETY: any bytes make a vector.
const BY_HALF: __m256i =
    unsafe { std::mem::transmute([[0u8, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15]; 2]) };

impl Avx2 {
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
                (low, high) = (self.truncate_nans(low), self.truncate_nans(high));
            }
            // If the optimizer knew this order, it would make seven shuffles of the next four.
            let by_half = std::ptr::read_volatile(&BY_HALF);
            let low = _mm256_shuffle_epi8(_mm256_castps_si256(low), by_half);
            let high = _mm256_shuffle_epi8(_mm256_castps_si256(high), by_half);
            let (bottom, top) =
                (_mm256_unpacklo_epi64(low, high), _mm256_unpackhi_epi64(low, high));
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

    /// All ones in the first `count` 32-bit lanes.
    #[inline(always)]
    fn mask(self, count: usize) -> __m256i {
        // SAFETY: the token proves AVX2.
        unsafe {
            let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
            _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), lanes)
        }
    }

    /// Stores the first `bytes` of each value, an even number below 32. Masked stores take tens of
    /// cycles on AMD cores, so this goes in pieces.
    #[inline(always)]
    unsafe fn store_pieces<const N: usize>(
        self,
        to: [*mut u8; N],
        bytes: usize,
        mut values: [__m256i; N],
    ) {
        macro_rules! piece {
            ($size:literal, $store:ident, $value:ident => $rest:expr) => {
                if bytes & $size != 0 {
                    for i in 0..N {
                        let $value = values[i];
                        // SAFETY: the pieces add up to `bytes`, which the caller grants.
                        unsafe {
                            $store(
                                to[i].add(bytes & !(2 * $size - 1)).cast(),
                                _mm256_castsi256_si128($value),
                            );
                            values[i] = $rest;
                        }
                    }
                }
            };
        }
        piece!(16, _mm_storeu_si128, value => _mm256_permute2x128_si256::<1>(value, value));
        piece!(8, _mm_storeu_si64, value => _mm256_bsrli_epi128::<8>(value));
        piece!(4, _mm_storeu_si32, value => _mm256_bsrli_epi128::<4>(value));
        piece!(2, _mm_storeu_si16, value => value);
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
    fn sum(self) -> f32 {
        // SAFETY: a vector exists only where its instructions do.
        unsafe {
            let four =
                _mm_add_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
    }
}

impl Simd for Avx2 {
    type V = F32x8;
    const LANES: usize = 8;

    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma")]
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
    unsafe fn load_bf16(self, from: *const u16) -> F32x8 {
        // SAFETY: the caller grants 8 elements.
        self.widen(unsafe { _mm256_broadcastsi128_si256(_mm_loadu_si128(from.cast())) })
    }

    #[inline(always)]
    unsafe fn load_f32_partial(self, from: *const f32, count: usize) -> F32x8 {
        // SAFETY: the mask covers the `count` elements that the caller grants.
        F32x8(unsafe { _mm256_maskload_ps(from, self.mask(count)) })
    }

    #[inline(always)]
    unsafe fn load_bf16_partial(self, from: *const u16, count: usize) -> F32x8 {
        // SAFETY: the mask covers the whole pairs among `count` elements; an odd one comes alone.
        unsafe {
            let pairs = _mm256_castsi256_si128(self.mask(count / 2));
            let mut bits = _mm_maskload_epi32(from.cast(), pairs);
            if count % 2 == 1 {
                let lanes = _mm_setr_epi16(1, 2, 3, 4, 5, 6, 7, 8);
                let is_last = _mm_cmpeq_epi16(lanes, _mm_set1_epi16(count as i16));
                bits = _mm_blendv_epi8(bits, _mm_set1_epi16(*from.add(count - 1) as i16), is_last);
            }
            self.widen(_mm256_broadcastsi128_si256(bits))
        }
    }

    #[inline(always)]
    unsafe fn store_f32(self, to: *mut f32, value: F32x8) {
        // SAFETY: the caller grants 8 elements.
        unsafe { _mm256_storeu_ps(to, value.0) }
    }

    #[inline(always)]
    unsafe fn store_bf16(self, to: *mut u16, value: F32x8) {
        // SAFETY: the caller grants 8 elements.
        unsafe { _mm_storeu_si128(to.cast(), _mm256_castsi256_si128(self.round(value, value))) }
    }

    #[inline(always)]
    unsafe fn store_f32_partial(self, to: *mut f32, count: usize, value: F32x8) {
        // SAFETY: the caller grants `count` elements.
        unsafe {
            match count {
                8 => self.store_f32(to, value),
                _ => self.store_pieces([to.cast()], count * 4, [_mm256_castps_si256(value.0)]),
            }
        }
    }

    #[inline(always)]
    unsafe fn store_f32_partials<const N: usize>(
        self,
        to: [*mut f32; N],
        count: usize,
        values: [F32x8; N],
    ) {
        debug_assert!(count < 8);
        // SAFETY: the caller grants `count` elements at each, and both vector types are plain bytes.
        unsafe {
            self.store_pieces::<N>(
                tabulate(|i| to[i].cast()),
                count * 4,
                tabulate(|i| std::mem::transmute::<__m256, __m256i>(values[i].0)),
            )
        }
    }

    #[inline(always)]
    unsafe fn store_bf16_partial(self, to: *mut u16, count: usize, value: F32x8) {
        // SAFETY: the caller grants `count` elements.
        unsafe { self.store_pieces([to.cast()], count * 2, [self.round(value, value)]) }
    }

    #[inline(always)]
    unsafe fn store_bf16_pair(self, to: *mut u16, low: F32x8, high: F32x8) {
        // SAFETY: the caller grants 16 elements.
        unsafe { _mm256_storeu_si256(to.cast(), self.round(low, high)) }
    }

    #[inline(always)]
    unsafe fn stream_f32(self, to: *mut f32, value: F32x8) {
        // SAFETY: the caller grants 8 aligned elements, and fences.
        unsafe { _mm256_stream_ps(to, value.0) }
    }
}

impl Backend for Avx2 {
    type Line = Doubled<Avx2>;
    const TILES: Tiles = Tiles::NARROW;

    #[inline(always)]
    fn new(cpu: Cpu) -> Self {
        assert!(cpu.isa() >= Isa::Avx2);
        Avx2(())
    }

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
                let (ab_low, ab_high) =
                    (_mm256_unpacklo_ps(a.0, b.0), _mm256_unpackhi_ps(a.0, b.0));
                let (cd_low, cd_high) =
                    (_mm256_unpacklo_ps(c.0, d.0), _mm256_unpackhi_ps(c.0, d.0));
                rows[first].0 = _mm256_shuffle_ps::<0x44>(ab_low, cd_low);
                rows[first + 1].0 = _mm256_shuffle_ps::<0xee>(ab_low, cd_low);
                rows[first + 2].0 = _mm256_shuffle_ps::<0x44>(ab_high, cd_high);
                rows[first + 3].0 = _mm256_shuffle_ps::<0xee>(ab_high, cd_high);
            }
        }
    }
}
