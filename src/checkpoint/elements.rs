//! The element types that files have.

use anydnn_kernels::{bf16, f16};
use safetensors::Dtype;

/// Turns little-endian bytes into as many values.
pub(super) type Decoder<T> = fn(&[u8], &mut [T]);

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

pub(super) fn integer_decoder(dtype: Dtype) -> Option<Decoder<i64>> {
    Some(match dtype {
        Dtype::I64 | Dtype::U64 => each!(i64, std::convert::identity),
        Dtype::I32 => each!(i32, i64::from),
        Dtype::I16 => each!(i16, i64::from),
        Dtype::I8 => each!(i8, i64::from),
        Dtype::U32 => each!(u32, i64::from),
        Dtype::U16 => each!(u16, i64::from),
        Dtype::U8 | Dtype::BOOL => each!(u8, i64::from),
        _ => return None,
    })
}

pub(super) fn decoder(dtype: Dtype) -> Option<Decoder<f32>> {
    Some(match dtype {
        Dtype::F32 => each!(u32, f32::from_bits),
        Dtype::F64 => each!(f64, |value| value as f32),
        Dtype::BF16 => each!(u16, bf16::widen),
        Dtype::F16 => each!(u16, f16::widen),
        Dtype::F8_E5M2 => each!(u8, |bits| f16::widen(u16::from(bits) << 8)),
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

/// An 8-bit type with no infinities, from the bits of its fraction and the bias of its exponent.
fn widen_f8(bits: u8, fraction_bits: u32, bias: u32, is_nan: bool) -> f32 {
    let shifted = u32::from(bits & 0x80) << 24 | u32::from(bits & 0x7f) << (23 - fraction_bits);
    // Scaling moves the exponent's bias, and makes subnormal numbers normal.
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
