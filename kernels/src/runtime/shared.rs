//! An output that several tasks write at once.

use std::marker::PhantomData;
use std::ops::Range;

use crate::format::{DataType, Element, SliceMut};

/// A mutable slice, of which each task may take elements of its own.
pub(crate) struct SharedOutput<'a> {
    start: *mut u8,
    len: usize,
    dtype: DataType,
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: it stands for a `&mut` slice of plain numbers, and every access through it is `unsafe`
// and demands that no other thread touches the same elements.
unsafe impl Sync for SharedOutput<'_> {}

impl<'a> SharedOutput<'a> {
    #[inline]
    pub fn new(data: SliceMut<'a>) -> Self {
        let dtype = data.dtype();
        let len = data.len();
        SharedOutput { start: data.into_address(), len, dtype, borrow: PhantomData }
    }

    #[inline(always)]
    pub fn dtype(&self) -> DataType {
        self.dtype
    }

    /// The address of the element at `index`, unchecked.
    #[inline(always)]
    pub fn address(&self, index: usize) -> *mut u8 {
        self.start.wrapping_add(index * self.dtype.bytes())
    }

    /// The address of the first element of `range`, after checking the range.
    #[inline(always)]
    pub fn checked_address(&self, range: Range<usize>) -> *mut u8 {
        assert!(range.start <= range.end && range.end <= self.len, "output is too short");
        self.address(range.start)
    }

    /// A pointer to the first element of `range`, after checking the range and the type.
    #[inline(always)]
    pub fn pointer<T: Element>(&self, range: Range<usize>) -> *mut T {
        assert!(self.dtype == T::DTYPE);
        self.checked_address(range).cast()
    }

    /// The elements in `range`.
    ///
    /// # Safety
    /// Nothing else may access them while the result lives.
    #[inline(always)]
    pub unsafe fn part(&self, range: Range<usize>) -> SliceMut<'_> {
        let len = range.len();
        // SAFETY: the bounds are checked, and the caller grants exclusive access.
        unsafe { SliceMut::from_raw_parts(self.dtype, self.checked_address(range), len) }
    }

    /// The elements in `range`, to read.
    ///
    /// # Safety
    /// Nothing may write them while the result lives.
    #[inline(always)]
    pub unsafe fn read<T: Element>(&self, range: Range<usize>) -> &[T] {
        let len = range.len();
        // SAFETY: `pointer` checks the type and the bounds, and the caller rules out writes.
        unsafe { std::slice::from_raw_parts(self.pointer(range), len) }
    }

    /// Like [`part`](Self::part), for an output whose type is known.
    ///
    /// # Safety
    /// Nothing else may access the elements while the result lives.
    #[inline(always)]
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn typed_part<T: Element>(&self, range: Range<usize>) -> &mut [T] {
        let len = range.len();
        // SAFETY: `pointer` checks the type and the bounds, and the caller grants exclusive access.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(range), len) }
    }
}
