//! Element types. A storage type is named only in this file, by a row of `data_types!` and an
//! `element!` for each Rust type that holds it. All other code asks a [`DType`] for its properties.

use std::fmt;
use std::str::FromStr;

use anydnn_kernels::{DataType, Slice, SliceMut};

use super::aligned::{self, AlignedVec};
use crate::error::{Error, Result, error};

struct Properties {
    dtype: DType,
    /// As oneDNN spells it.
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
}

impl DType {
    /// The size of one element in bytes.
    pub fn size_bytes(self) -> usize {
        self.for_kernels().bytes()
    }

    #[inline]
    pub(crate) fn for_kernels(self) -> DataType {
        TYPES[self as usize].for_kernels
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

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(TYPES[*self as usize].name)
    }
}

impl FromStr for DType {
    type Err = Error;

    /// Reads `f32` or `bf16`.
    fn from_str(name: &str) -> Result<DType> {
        TYPES.iter().find(|row| row.name == name).map(|row| row.dtype).ok_or_else(|| {
            let names = TYPES.iter().map(|row| row.name).collect::<Vec<_>>().join(" or ");
            error!(InvalidArgument, "data type", "{names}", "{name:?}")
        })
    }
}

/// A Rust type that holds elements: `f32`, and for bf16 either `u16` bits or, with the `half`
/// feature, `half::bf16`. It cannot be implemented outside this crate.
pub trait Element: sealed::Sealed + Copy + Send + Sync + 'static {
    /// The type of element that it holds.
    const DTYPE: DType;
}

pub(crate) mod sealed {
    use super::{Slice, SliceMut};

    #[doc(hidden)]
    pub trait Sealed: Sized {
        fn erase(data: &[Self]) -> Slice<'_>;
        fn erase_mut(data: &mut [Self]) -> SliceMut<'_>;
        fn recover(data: Slice<'_>) -> Option<&[Self]>;
        fn recover_mut(data: SliceMut<'_>) -> Option<&mut [Self]>;
    }
}

/// Lets slices of `$type` hold the [`DType`] `$variant`. The two casts turn such a slice into the one
/// that the kernels' [`Slice`] has for that variant, and back.
macro_rules! element {
    ($type:ty, $variant:ident, $cast:ident, $cast_mut:ident) => {
        impl Element for $type {
            const DTYPE: DType = DType::$variant;
        }

        impl sealed::Sealed for $type {
            #[inline]
            fn erase(data: &[Self]) -> Slice<'_> {
                Slice::$variant(data.$cast())
            }

            #[inline]
            fn erase_mut(data: &mut [Self]) -> SliceMut<'_> {
                SliceMut::$variant(data.$cast_mut())
            }

            fn recover(data: Slice<'_>) -> Option<&[Self]> {
                if let Slice::$variant(data) = data { Some(data.$cast()) } else { None }
            }

            fn recover_mut(data: SliceMut<'_>) -> Option<&mut [Self]> {
                if let SliceMut::$variant(data) = data { Some(data.$cast_mut()) } else { None }
            }
        }
    };
}

element!(f32, F32, as_ref, as_mut);
element!(u16, Bf16, as_ref, as_mut);

#[cfg(feature = "half")]
use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};
#[cfg(feature = "half")]
element!(half::bf16, Bf16, reinterpret_cast, reinterpret_cast_mut);
