//! The element types that files have.

use safetensors::Dtype;

/// Turns little-endian bytes into as many f32 values.
pub(super) type Decoder = fn(&[u8], &mut [f32]);

pub(super) fn decoder(dtype: Dtype) -> Option<Decoder> {
    macro_rules! each {
        ($type:ty, $widen:expr) => {
            |bytes, values| {
                values
                    .iter_mut()
                    .zip(bytes.as_chunks().0)
                    .for_each(|(value, &bytes)| *value = $widen(<$type>::from_le_bytes(bytes)))
            }
        };
    }
    Some(match dtype {
        Dtype::F32 => each!(u32, f32::from_bits),
        Dtype::F64 => each!(f64, |value| value as f32),
        Dtype::BF16 => each!(u16, anydnn_kernels::bf16::widen),
        Dtype::F16 => each!(u16, widen_f16),
        Dtype::F8_E5M2 => each!(u8, |bits| widen_f16(u16::from(bits) << 8)),
        Dtype::F8_E4M3 => each!(u8, |bits| widen_f8(bits, 3, 7, bits & 0x7f == 0x7f)),
        Dtype::F8_E4M3FNUZ => each!(u8, |bits| widen_f8(bits, 3, 8, bits == 0x80)),
        Dtype::F8_E5M2FNUZ => each!(u8, |bits| widen_f8(bits, 2, 16, bits == 0x80)),
        Dtype::F8_E8M0 => each!(u8, widen_e8m0),
        Dtype::I64 => each!(i64, |value| value as f32),
        Dtype::I32 => each!(i32, |value| value as f32),
        Dtype::I16 => each!(i16, f32::from),
        Dtype::I8 => each!(i8, f32::from),
        Dtype::U64 => each!(u64, |value| value as f32),
        Dtype::U32 => each!(u32, |value| value as f32),
        Dtype::U16 => each!(u16, f32::from),
        Dtype::U8 | Dtype::BOOL => each!(u8, f32::from),
        _ => return None,
    })
}

fn widen_f16(bits: u16) -> f32 {
    let sign = u32::from(bits & 0x8000) << 16;
    let shifted = u32::from(bits & 0x7fff) << 13;
    // Scaling moves the exponent's bias, and makes subnormal numbers normal.
    let size = if bits & 0x7c00 == 0x7c00 {
        shifted | 0x7f80_0000
    } else {
        (f32::from_bits(shifted) * f32::from_bits(239 << 23)).to_bits()
    };
    f32::from_bits(sign | size)
}

/// An 8-bit type with no infinities, from the bits of its fraction and the bias of its exponent.
fn widen_f8(bits: u8, fraction_bits: u32, bias: u32, is_nan: bool) -> f32 {
    let shifted = u32::from(bits & 0x80) << 24 | u32::from(bits & 0x7f) << (23 - fraction_bits);
    // As for f16, scaling moves the bias.
    if is_nan { f32::NAN } else { f32::from_bits(shifted) * f32::from_bits((254 - bias) << 23) }
}

/// A power of two, which is just the exponent field of an f32.
fn widen_e8m0(bits: u8) -> f32 {
    match bits {
        0 => f32::MIN_POSITIVE / 2.0,
        u8::MAX => f32::NAN,
        _ => f32::from_bits(u32::from(bits) << 23),
    }
}

#[cfg(all(test, feature = "half"))]
#[test]
fn every_f16_widens_exactly() {
    for bits in 0..=u16::MAX {
        let ours = widen_f16(bits);
        let right = half::f16::from_bits(bits).to_f32();
        assert!(ours.to_bits() == right.to_bits() || ours.is_nan() && right.is_nan(), "{bits:#x}");
    }
}
