//! bfloat16, one value at a time. The vector versions give the same bits, except that AVX-512 BF16
//! rounds subnormal numbers to zero.

/// A bf16 number, for kernels that are generic over their element.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Bf16(pub u16);

/// The exact value of the bf16 number `bits`.
#[inline(always)]
pub fn widen(bits: u16) -> f32 {
    f32::from_bits(u32::from(bits) << 16)
}

/// The bf16 number nearest to `value`, ties to even. A NaN keeps its top half and becomes quiet.
#[inline(always)]
pub fn round(value: f32) -> u16 {
    let bits = value.to_bits();
    let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    (if value.is_nan() { bits | 0x0040_0000 } else { rounded } >> 16) as u16
}
