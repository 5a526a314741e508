//! Slices whose element type is known only at run time, so that drivers need no generics.

use super::bf16;

/// Defines [`DataType`], [`Slice`] and [`SliceMut`] from one list.
macro_rules! data_types {
    ($($(#[$doc:meta])* $name:ident($bits:ty, $to_f32:path),)*) => {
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
            /// Every type, in the order of its number.
            pub const ALL: &[DataType] = &[$(DataType::$name),*];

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
                match self { $(Slice::$name(data) => $to_f32(data[index]),)* }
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

// Any bits must be a value of each Rust type here, and none may be aligned to more than an f32.
data_types! {
    /// IEEE single precision.
    F32(f32, std::convert::identity),
    /// bfloat16, as its bits.
    Bf16(u16, bf16::widen),
}

impl<'a> Slice<'a> {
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

    /// The memory of `values`, as elements of `dtype`.
    #[inline]
    pub(crate) fn reinterpret(values: &'a mut [f32], dtype: DataType) -> SliceMut<'a> {
        let len = size_of_val(values) / dtype.bytes();
        // SAFETY: the same bytes, which are aligned for every type and valid in each.
        unsafe { SliceMut::from_raw_parts(dtype, values.as_mut_ptr().cast(), len) }
    }
}
