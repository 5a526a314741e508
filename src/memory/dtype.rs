//! Element types. A storage type is named only in this file, by a row of `data_types!` and an
//! `element!` for each Rust type that holds it. All other code asks a [`DType`] for its properties.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use anydnn_kernels::{DataType, Slice, SliceMut};

use super::aligned::{self, AlignedVec};
use crate::error::{Error, Result, ensure, error};

struct Properties {
    dtype: DType,
    name: &'static str,
    /// The kernels' name for it.
    for_kernels: DataType,
    /// The type in which its sums are kept until they are complete.
    accumulator: DType,
}

/// Defines all that has a case for each type. A row starts with the variant, which the kernels' [`DataType`]
/// and [`Slice`] must have too, and the Rust type of one element in such a slice.
macro_rules! data_types {
    ($(
        $(#[$attribute:meta])*
        $variant:ident($element:ty) { name: $name:literal, accumulator: $accumulator:ident }
    )*) => {
        /// The type of a tensor's elements.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $($(#[$attribute])* $variant,)*
        }

        /// In the order of [`DType`]'s variants.
        const TYPES: &[Properties] = &[$(
            Properties {
                dtype: DType::$variant,
                name: $name,
                for_kernels: DataType::$variant,
                accumulator: DType::$accumulator,
            },
        )*];

        /// Owned elements of one type.
        #[derive(Clone)]
        pub(crate) enum Storage {
            $($variant(AlignedVec<$element>),)*
        }

        impl Storage {
            pub fn zeros(dtype: DType, len: usize) -> Result<Storage> {
                match dtype {
                    $(DType::$variant => aligned::zeros(len).map(Storage::$variant),)*
                }
            }

            pub fn slice(&self) -> Slice<'_> {
                match self {
                    $(Storage::$variant(data) => Slice::$variant(data),)*
                }
            }

            pub fn slice_mut(&mut self) -> SliceMut<'_> {
                match self {
                    $(Storage::$variant(data) => SliceMut::$variant(data),)*
                }
            }
        }
    };
}

data_types! {
    /// IEEE single precision.
    #[default]
    F32(f32) { name: "f32", accumulator: F32 }
    /// bfloat16. It is storage only: sums are kept in f32 and rounded once, to nearest even.
    Bf16(u16) { name: "bf16", accumulator: F32 }
    /// IEEE half precision. It is storage only, like bfloat16. Numbers from 65520 on become infinite.
    F16(u16) { name: "f16", accumulator: F32 }
    /// Unsigned bytes, for quantized tensors. A float becomes one by rounding to nearest even and saturating, and NaN
    /// becomes the smallest. Only reorders, pooling and quantized plans take them.
    U8(u8) { name: "u8", accumulator: I32 }
    /// Signed bytes, likewise.
    I8(i8) { name: "i8", accumulator: I32 }
    /// 32-bit integers, for the sums of quantized plans. Floats become them as they do bytes.
    I32(i32) { name: "i32", accumulator: I32 }
    /// 64-bit integers, for indices and labels. Primitives that compute refuse them, but reorders take them:
    /// a float is rounded towards zero.
    I64(i64) { name: "i64", accumulator: I64 }
    /// Truth values of one byte, for masks. As numbers they are 0 and 1, and any number but 0 is true.
    Bool(u8) { name: "bool", accumulator: Bool }
}

impl DType {
    /// The size of one element in bytes.
    pub fn size_bytes(self) -> usize {
        self.for_kernels().bytes()
    }

    /// Whether it is a floating-point type.
    #[inline]
    pub fn is_float(self) -> bool {
        self.for_kernels().is_float()
    }

    /// Whether it is u8, i8 or i32.
    #[inline]
    pub(crate) fn is_quantized(self) -> bool {
        self.for_kernels().is_quantized()
    }

    /// The values of u8 or i8.
    pub(crate) fn byte_range(self) -> Option<RangeInclusive<i32>> {
        match self {
            DType::U8 => Some(0..=255),
            DType::I8 => Some(-128..=127),
            _ => None,
        }
    }

    /// Fails unless it is a floating-point type.
    #[inline]
    pub(crate) fn check_float(self, name: &'static str) -> Result<()> {
        ensure!(self.is_float(), TypeMismatch, name, "a floating-point type", "{self}");
        Ok(())
    }

    #[inline]
    pub(crate) fn for_kernels(self) -> DataType {
        TYPES[self as usize].for_kernels
    }

    fn onednn_name(self) -> &'static str {
        match self {
            DType::I8 => "s8",
            DType::I32 => "s32",
            _ => TYPES[self as usize].name,
        }
    }

    /// The type in which sums of this one are kept until they are complete.
    pub(crate) fn accumulator(self) -> DType {
        TYPES[self as usize].accumulator
    }

    /// The type for a kernel that reads one of the two and writes the other, but knows only one type.
    pub(crate) fn common(self, other: DType) -> DType {
        if self == other { self } else { DType::F32 }
    }
}

/// As Rust spells it. With `{:#}` it is as oneDNN does, which has `s8` and `s32` for `i8` and `i32`.
impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if f.alternate() { self.onednn_name() } else { TYPES[*self as usize].name })
    }
}

impl FromStr for DType {
    type Err = Error;

    /// Reads `f32`, `bf16`, `f16`, `u8`, `i8`, `i32`, `i64` or `bool`, and oneDNN's `s8` and `s32`.
    fn from_str(name: &str) -> Result<DType> {
        let is_named = |row: &&Properties| row.name == name || row.dtype.onednn_name() == name;
        TYPES.iter().find(is_named).map(|row| row.dtype).ok_or_else(|| {
            let names = TYPES.iter().map(|row| row.name).collect::<Vec<_>>().join(", ");
            error!(InvalidArgument, "data type", "one of {names}", "{name:?}")
        })
    }
}

/// A Rust type that holds floating-point elements: `f32`, and with the `half` feature `half::bf16` and `half::f16`. `u16`
/// holds the bits of either of those. It cannot be implemented outside this crate.
pub trait Element: sealed::Sealed + Copy + Send + Sync + 'static {
    /// The type of element that it holds, unless a descriptor says that a `u16` is f16.
    const DTYPE: DType;
}

/// A Rust type that holds integer elements: `u8`, `i8`, `i32` or `i64`. It cannot be implemented outside this crate.
///
/// It is apart from [`Element`], so that there a literal such as `[0; 4]` can only be `u16`.
pub trait Integer: sealed::Sealed + Copy + Send + Sync + 'static {
    /// The type of element that it holds.
    const DTYPE: DType;
}

pub(crate) mod sealed {
    use super::{DType, Slice, SliceMut};

    #[doc(hidden)]
    pub trait Sealed: Sized {
        /// The type that it holds where `wanted` is asked for.
        fn dtype(wanted: DType) -> DType;
        fn erase(data: &[Self], wanted: DType) -> Slice<'_>;
        fn erase_mut(data: &mut [Self], wanted: DType) -> SliceMut<'_>;
        fn recover(data: Slice<'_>) -> Option<&[Self]>;
        fn recover_mut(data: SliceMut<'_>) -> Option<&mut [Self]>;
    }
}

/// Lets slices of `$type` hold the [`DType`] `$variant`, and any `$other` that is asked for. The two casts turn such a
/// slice into the one that the kernels' [`Slice`] has for that variant, and back.
macro_rules! element {
    ($trait:ident for $type:ty: $variant:ident $(| $other:ident)?, $cast:ident, $cast_mut:ident) => {
        impl $trait for $type {
            const DTYPE: DType = DType::$variant;
        }

        impl sealed::Sealed for $type {
            #[inline]
            fn dtype(wanted: DType) -> DType {
                match wanted {
                    $(DType::$other => DType::$other,)?
                    _ => DType::$variant,
                }
            }

            #[inline]
            fn erase(data: &[Self], wanted: DType) -> Slice<'_> {
                match wanted {
                    $(DType::$other => Slice::$other(data.$cast()),)?
                    _ => Slice::$variant(data.$cast()),
                }
            }

            #[inline]
            fn erase_mut(data: &mut [Self], wanted: DType) -> SliceMut<'_> {
                match wanted {
                    $(DType::$other => SliceMut::$other(data.$cast_mut()),)?
                    _ => SliceMut::$variant(data.$cast_mut()),
                }
            }

            fn recover(data: Slice<'_>) -> Option<&[Self]> {
                if let Slice::$variant(data) $(| Slice::$other(data))? = data { Some(data.$cast()) } else { None }
            }

            fn recover_mut(data: SliceMut<'_>) -> Option<&mut [Self]> {
                if let SliceMut::$variant(data) $(| SliceMut::$other(data))? = data { Some(data.$cast_mut()) } else { None }
            }
        }
    };
}

element!(Element for f32: F32, as_ref, as_mut);
element!(Element for u16: Bf16 | F16, as_ref, as_mut);
element!(Integer for u8: U8, as_ref, as_mut);
element!(Integer for i8: I8, as_ref, as_mut);
element!(Integer for i32: I32, as_ref, as_mut);
element!(Integer for i64: I64, as_ref, as_mut);

#[cfg(feature = "half")]
use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};
#[cfg(feature = "half")]
element!(Element for half::bf16: Bf16, reinterpret_cast, reinterpret_cast_mut);
#[cfg(feature = "half")]
element!(Element for half::f16: F16, reinterpret_cast, reinterpret_cast_mut);
