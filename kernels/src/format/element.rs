//! The Rust types that microkernels are generic over.

use super::bf16::{self, Bf16};
use super::data_type::{DataType, Slice, SliceMut};
use super::f16::{self, F16};

/// What is loaded into an f32 lane, and stored from one.
pub(crate) trait Scalar: Copy + Send + Sync + 'static {
    fn to_f32(self) -> f32;
    fn from_f32(value: f32) -> Self;
}

/// Any scalar but f32 itself.
pub(crate) trait Narrow: Scalar {
    /// Whether converting one takes only a few plain operations.
    const IS_SIMPLE: bool = true;
}

/// The scalar of a [`DataType`].
///
/// # Safety
/// It must have the layout of that type's elements, and any bits must be a value of it.
pub(crate) unsafe trait Element: Scalar {
    const DTYPE: DataType;

    /// The elements of `slice`. Tables are searched by type, so another type is a bug, and panics.
    #[inline(always)]
    fn of(slice: Slice<'_>) -> &[Self] {
        assert!(slice.dtype() == Self::DTYPE, "operands differ in type");
        // SAFETY: the trait promises this type's layout.
        unsafe { std::slice::from_raw_parts(slice.address(0).cast(), slice.len()) }
    }

    /// Like [`of`](Self::of), to write.
    #[inline(always)]
    fn of_mut(slice: SliceMut<'_>) -> &mut [Self] {
        assert!(slice.dtype() == Self::DTYPE, "operands differ in type");
        let len = slice.len();
        // SAFETY: the trait promises this type's layout.
        unsafe { std::slice::from_raw_parts_mut(slice.into_address().cast(), len) }
    }
}

impl Scalar for f32 {
    #[inline(always)]
    fn to_f32(self) -> f32 {
        self
    }

    #[inline(always)]
    fn from_f32(value: f32) -> f32 {
        value
    }
}

// SAFETY: it is the element type itself.
unsafe impl Element for f32 {
    const DTYPE: DataType = DataType::F32;
}

impl Scalar for Bf16 {
    #[inline(always)]
    fn to_f32(self) -> f32 {
        bf16::widen(self.0)
    }

    #[inline(always)]
    fn from_f32(value: f32) -> Bf16 {
        Bf16(bf16::round(value))
    }
}

impl Narrow for Bf16 {}

// SAFETY: a transparent wrapper of `u16`.
unsafe impl Element for Bf16 {
    const DTYPE: DataType = DataType::Bf16;
}

impl Scalar for F16 {
    #[inline(always)]
    fn to_f32(self) -> f32 {
        f16::widen(self.0)
    }

    #[inline(always)]
    fn from_f32(value: f32) -> F16 {
        F16(f16::round(value))
    }
}

impl Narrow for F16 {
    const IS_SIMPLE: bool = false;
}

// SAFETY: a transparent wrapper of `u16`.
unsafe impl Element for F16 {
    const DTYPE: DataType = DataType::F16;
}

macro_rules! quantized {
    ($($type:ident: $dtype:ident),*) => {$(
        impl Scalar for $type {
            #[inline(always)]
            fn to_f32(self) -> f32 {
                self as f32
            }

            #[inline(always)]
            fn from_f32(value: f32) -> $type {
                value.max($type::MIN as f32).round_ties_even() as $type
            }
        }

        impl Narrow for $type {
            const IS_SIMPLE: bool = false;
        }

        // SAFETY: it is the element type itself.
        unsafe impl Element for $type {
            const DTYPE: DataType = DataType::$dtype;
        }
    )*};
}
quantized!(u8: U8, i8: I8, i32: I32);

/// Any 16-bit element that is only moved. It travels in the top half of a lane, and keeps its bits.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Bits16(u16);

impl Scalar for Bits16 {
    #[inline(always)]
    fn to_f32(self) -> f32 {
        f32::from_bits(u32::from(self.0) << 16)
    }

    #[inline(always)]
    fn from_f32(lane: f32) -> Bits16 {
        Bits16((lane.to_bits() >> 16) as u16)
    }
}

impl Narrow for Bits16 {}
