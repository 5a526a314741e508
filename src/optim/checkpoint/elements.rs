//! The element types that files have.

use safetensors::Dtype;

/// Turns little-endian bytes into as many f32 values.
type Decoder = fn(&[u8], &mut [f32]);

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
    let (sign, shifted) = (u32::from(bits & 0x8000) << 16, u32::from(bits & 0x7fff) << 13);
    // Scaling moves the exponent's bias, and makes subnormal numbers normal.
    let size = if bits & 0x7c00 == 0x7c00 {
        shifted | 0x7f80_0000
    } else {
        (f32::from_bits(shifted) * f32::from_bits(239 << 23)).to_bits()
    };
    f32::from_bits(sign | size)
}

#[cfg(all(test, feature = "half"))]
#[test]
fn every_f16_widens_exactly() {
    for bits in 0..=u16::MAX {
        let (ours, right) = (widen_f16(bits), half::f16::from_bits(bits).to_f32());
        assert!(ours.to_bits() == right.to_bits() || ours.is_nan() && right.is_nan(), "{bits:#x}");
    }
}
