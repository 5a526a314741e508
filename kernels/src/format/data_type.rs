//! Slices whose element type is known only at run time, so that drivers need no generics.

use super::{bf16, f16};

/// Defines [`DataType`], [`Slice`] and [`SliceMut`] from one list.
macro_rules! data_types {
    ($($(#[$doc:meta])* $name:ident($bits:ty, $to_f32:expr),)*) => {
        /// How elements are stored.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum DataType {
            $($(#[$doc])* $name,)*
        }

        /// Elements to read.
        #[derive(Clone, Copy, Debug)]
        pub enum Slice<'a> {
            $($(#[$doc])* $name(&'a [$bits]),)*
        }

        /// Elements to write.
        #[derive(Debug)]
        pub enum SliceMut<'a> {
            $($(#[$doc])* $name(&'a mut [$bits]),)*
        }

        impl DataType {
            /// The size of one element.
            #[inline]
            pub const fn bytes(self) -> usize {
                match self { $(DataType::$name => size_of::<$bits>(),)* }
            }
        }

        impl<'a> Slice<'a> {
            /// The element type.
            #[inline]
            pub fn dtype(self) -> DataType {
                match self { $(Slice::$name(_) => DataType::$name,)* }
            }

            /// The number of elements.
            #[inline]
            pub fn len(self) -> usize {
                match self { $(Slice::$name(data) => data.len(),)* }
            }

            /// The value at `index`.
            #[inline]
            pub fn get(self, index: usize) -> f32 {
                match self { $(Slice::$name(data) => ($to_f32)(data[index]),)* }
            }

            /// All but the first `count` elements; empty if there are no more.
            #[inline]
            pub fn skip(self, count: usize) -> Slice<'a> {
                match self {
                    $(Slice::$name(data) => Slice::$name(data.get(count..).unwrap_or_default()),)*
                }
            }

            /// The first `count` elements.
            #[inline]
            pub fn head(self, count: usize) -> Slice<'a> {
                match self { $(Slice::$name(data) => Slice::$name(&data[..count]),)* }
            }

            /// The address of the element at `index`, unchecked.
            #[inline]
            pub fn address(self, index: usize) -> *const u8 {
                match self { $(Slice::$name(data) => data.as_ptr().wrapping_add(index).cast(),)* }
            }

            /// # Safety
            /// As for [`std::slice::from_raw_parts`], with elements of `dtype`.
            #[inline]
            pub(crate) unsafe fn from_raw_parts(dtype: DataType, start: *const u8, len: usize) -> Self {
                use std::slice::from_raw_parts;
                // SAFETY: the same contract.
                unsafe {
                    match dtype { $(DataType::$name => Slice::$name(from_raw_parts(start.cast(), len)),)* }
                }
            }
        }

        impl<'a> SliceMut<'a> {
            /// The same elements, to read.
            #[inline]
            pub fn as_slice(&self) -> Slice<'_> {
                match self { $(SliceMut::$name(data) => Slice::$name(data),)* }
            }

            /// The same elements, to read from now on.
            #[inline]
            pub fn into_slice(self) -> Slice<'a> {
                match self { $(SliceMut::$name(data) => Slice::$name(data),)* }
            }

            /// The same elements, for a shorter time.
            #[inline]
            pub fn reborrow(&mut self) -> SliceMut<'_> {
                match self { $(SliceMut::$name(data) => SliceMut::$name(data),)* }
            }

            /// All but the first `count` elements; empty if there are no more.
            #[inline]
            pub fn skip(self, count: usize) -> SliceMut<'a> {
                match self {
                    $(SliceMut::$name(data) => SliceMut::$name(data.get_mut(count..).unwrap_or_default()),)*
                }
            }

            /// The first `count` elements.
            #[inline]
            pub fn head(self, count: usize) -> SliceMut<'a> {
                match self { $(SliceMut::$name(data) => SliceMut::$name(&mut data[..count]),)* }
            }

            #[inline]
            pub(crate) fn into_address(self) -> *mut u8 {
                match self { $(SliceMut::$name(data) => data.as_mut_ptr().cast(),)* }
            }

            /// # Safety
            /// As for [`std::slice::from_raw_parts_mut`], with elements of `dtype`.
            #[inline]
            pub(crate) unsafe fn from_raw_parts(dtype: DataType, start: *mut u8, len: usize) -> Self {
                use std::slice::from_raw_parts_mut;
                // SAFETY: the same contract.
                unsafe {
                    match dtype { $(DataType::$name => SliceMut::$name(from_raw_parts_mut(start.cast(), len)),)* }
                }
            }
        }
    };
}

// Any bits must be a value of each Rust type here.
data_types! {
    /// IEEE single precision.
    F32(f32, std::convert::identity),
    /// bfloat16, as its bits.
    Bf16(u16, bf16::widen),
    /// IEEE half precision, as its bits.
    F16(u16, f16::widen),
    /// Unsigned bytes.
    U8(u8, f32::from),
    /// Signed bytes.
    I8(i8, f32::from),
    /// 32-bit integers.
    I32(i32, |value| value as f32),
    /// 64-bit integers.
    I64(i64, |value| value as f32),
    /// Truth values: any byte but 0 is true.
    Bool(u8, |byte| f32::from(byte != 0)),
}

impl DataType {
    /// The types that arithmetic kernels take, in the order of their numbers. Others are only copied.
    pub const FLOATS: &[DataType] = &[DataType::F32, DataType::Bf16, DataType::F16];

    /// The types of quantized tensors, whose numbers follow. A float becomes one of them by rounding to nearest
    /// even and saturating, and NaN becomes the smallest value.
    pub const QUANTIZED: &[DataType] = &[DataType::U8, DataType::I8, DataType::I32];

    /// Whether it is one of [`QUANTIZED`](Self::QUANTIZED).
    #[inline]
    pub const fn is_quantized(self) -> bool {
        matches!(self, DataType::U8 | DataType::I8 | DataType::I32)
    }

    /// Whether it is one of [`FLOATS`](Self::FLOATS).
    #[inline]
    pub const fn is_float(self) -> bool {
        (self as usize) < DataType::FLOATS.len()
    }
}

impl<'a> Slice<'a> {
    /// The bytes of `values`.
    pub fn of_bools(values: &'a [bool]) -> Slice<'a> {
        // SAFETY: a `bool` is one byte, and these are only read.
        Slice::Bool(unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), values.len()) })
    }

    /// The elements, which the caller knows to be i64.
    #[inline]
    pub fn i64s(self) -> &'a [i64] {
        let Slice::I64(data) = self else { panic!("the elements are not i64") };
        data
    }

    /// The elements, which the caller knows to be booleans.
    #[inline]
    pub fn bools(self) -> &'a [u8] {
        let Slice::Bool(data) = self else { panic!("the elements are not booleans") };
        data
    }

    /// The bits of elements that the caller knows to be u8 or i8.
    #[inline]
    pub(crate) fn bytes(self) -> &'a [u8] {
        assert!(matches!(self, Slice::U8(_) | Slice::I8(_)), "the elements are not bytes");
        // SAFETY: both types are plain bytes.
        unsafe { std::slice::from_raw_parts(self.address(0), self.len()) }
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// The elements, if they are f32.
    #[inline]
    pub fn as_f32(self) -> Option<&'a [f32]> {
        if let Slice::F32(data) = self { Some(data) } else { None }
    }

    /// The elements, which the caller knows to be f32.
    #[inline]
    pub fn f32s(self) -> &'a [f32] {
        self.as_f32().expect("the elements are not f32")
    }
}

impl<'a> SliceMut<'a> {
    /// The element type.
    #[inline]
    pub fn dtype(&self) -> DataType {
        self.as_slice().dtype()
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.as_slice().len()
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The elements, which the caller knows to be f32.
    #[inline]
    pub fn f32s(self) -> &'a mut [f32] {
        let SliceMut::F32(data) = self else { panic!("the elements are not f32") };
        data
    }

    /// The elements, which the caller knows to be i64.
    #[inline]
    pub fn i64s(self) -> &'a mut [i64] {
        let SliceMut::I64(data) = self else { panic!("the elements are not i64") };
        data
    }

    /// The memory of `values`, as elements of `dtype`.
    #[inline]
    pub(crate) fn reinterpret(values: &'a mut [f32], dtype: DataType) -> SliceMut<'a> {
        let len = size_of_val(values) / dtype.bytes();
        assert!(values.as_ptr().addr() & (dtype.bytes() - 1) == 0);
        // SAFETY: the same bytes, which are aligned for the type and valid in it.
        unsafe { SliceMut::from_raw_parts(dtype, values.as_mut_ptr().cast(), len) }
    }
}
