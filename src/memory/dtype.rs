//! Element types.

use std::fmt;
use std::str::FromStr;

use anydnn_kernels::{Kind, Slice, SliceMut};

use crate::error::{Error, Result, error};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// IEEE single precision.
    #[default]
    F32,
    /// bfloat16. It is storage only: sums are kept in f32 and rounded once, to nearest even.
    Bf16,
}

impl DType {
    /// The size of one element in bytes.
    pub fn size_bytes(self) -> usize {
        self.kind().bytes()
    }

    #[inline]
    pub(crate) fn kind(self) -> Kind {
        match self {
            DType::F32 => Kind::F32,
            DType::Bf16 => Kind::Bf16,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            DType::F32 => "f32",
            DType::Bf16 => "bf16",
        })
    }
}

impl FromStr for DType {
    type Err = Error;

    /// Reads `f32` or `bf16`.
    fn from_str(name: &str) -> Result<DType> {
        match name {
            "f32" => Ok(DType::F32),
            "bf16" => Ok(DType::Bf16),
            _ => Err(error!(InvalidArgument, "data type", "f32 or bf16", "{name:?}")),
        }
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
