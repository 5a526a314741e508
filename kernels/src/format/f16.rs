//! IEEE half precision, one value at a time. The vector versions give the same bits.

/// An f16 number, for kernels that are generic over their element.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct F16(pub u16);

/// The difference between the two types' exponent biases, in an f32's exponent field.
const REBIAS: u32 = (127 - 15) << 23;

/// The bits of the smallest normal f16, as an f32.
const MIN_NORMAL: u32 = REBIAS + (1 << 23);

/// The exact value of the f16 number `bits`. A NaN becomes quiet.
#[inline(always)]
pub fn widen(bits: u16) -> f32 {
    let magnitude = u32::from(bits & 0x7fff);
    let shifted = magnitude << 13;
    let wide = match magnitude {
        // Lending it a leading one, and taking that away again, makes a subnormal number normal.
        ..0x0400 => (f32::from_bits(shifted + MIN_NORMAL) - f32::from_bits(MIN_NORMAL)).to_bits(),
        0x0400..0x7c00 => shifted + REBIAS,
        0x7c00 => 0x7f80_0000,
        _ => shifted | 0x7fc0_0000,
    };
    f32::from_bits(u32::from(bits & 0x8000) << 16 | wide)
}

/// The f16 number nearest to `value`, ties to even. A NaN keeps its top bits and becomes quiet.
#[inline(always)]
pub fn round(value: f32) -> u16 {
    const OVERFLOW: u32 = 65520f32.to_bits();
    let magnitude = value.abs().to_bits();
    let narrow = match magnitude {
        // The last bit of a half is the subnormal numbers' step, so the addition does the rounding.
        ..MIN_NORMAL => (value.abs() + 0.5).to_bits() - 0.5f32.to_bits(),
        MIN_NORMAL..OVERFLOW => (magnitude - REBIAS + 0xfff + (magnitude >> 13 & 1)) >> 13,
        OVERFLOW..=0x7f80_0000 => 0x7c00,
        _ => 0x7e00 | (magnitude >> 13 & 0x3ff),
    };
    (value.to_bits() >> 16 & 0x8000 | narrow) as u16
}
