//! Slices whose element type is known only at run time, so that entry points need no generics.

use std::marker::PhantomData;
use std::ops::Range;

use crate::bf16;

/// How elements are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// IEEE single precision.
    F32,
    /// bfloat16, held as `u16` bits.
    Bf16,
}

impl Kind {
    /// The size of one element.
    pub fn bytes(self) -> usize {
        match self {
            Kind::F32 => 4,
            Kind::Bf16 => 2,
        }
    }
}

/// Elements to read.
#[derive(Clone, Copy, Debug)]
pub enum Slice<'a> {
    /// f32 values.
    F32(&'a [f32]),
    /// bf16 bits.
    Bf16(&'a [u16]),
}

/// Elements to write.
#[derive(Debug)]
pub enum SliceMut<'a> {
    /// f32 values.
    F32(&'a mut [f32]),
    /// bf16 bits.
    Bf16(&'a mut [u16]),
}

/// Evaluates `$body` with `$data` bound to the typed slice inside a [`Slice`].
macro_rules! typed {
    ($slice:expr, $data:ident => $body:expr) => {
        match $slice {
            $crate::Slice::F32($data) => $body,
            $crate::Slice::Bf16($data) => $body,
        }
    };
}
pub(crate) use typed;

/// Evaluates `$body` with the type `$element` standing for a [`Kind`].
macro_rules! of_kind {
    ($kind:expr, $element:ident => $body:expr) => {
        match $kind {
            $crate::Kind::F32 => {
                type $element = f32;
                $body
            }
            $crate::Kind::Bf16 => {
                type $element = u16;
                $body
            }
        }
    };
}
pub(crate) use of_kind;

impl<'a> Slice<'a> {
    /// The element type.
    #[inline]
    pub fn kind(self) -> Kind {
        match self {
            Slice::F32(_) => Kind::F32,
            Slice::Bf16(_) => Kind::Bf16,
        }
    }

    /// The number of elements.
    #[inline]
    pub fn len(self) -> usize {
        typed!(self, data => data.len())
    }

    /// Whether there are no elements.
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// All but the first `count` elements; empty if there are no more.
    #[inline]
    pub fn skip(self, count: usize) -> Slice<'a> {
        match self {
            Slice::F32(data) => Slice::F32(data.get(count..).unwrap_or_default()),
            Slice::Bf16(data) => Slice::Bf16(data.get(count..).unwrap_or_default()),
        }
    }

    /// The first `count` elements.
    pub fn head(self, count: usize) -> Slice<'a> {
        match self {
            Slice::F32(data) => Slice::F32(&data[..count]),
            Slice::Bf16(data) => Slice::Bf16(&data[..count]),
        }
    }

    /// The elements if they are f32, and else none.
    pub fn f32s(self) -> &'a [f32] {
        if let Slice::F32(data) = self { data } else { &[] }
    }

    /// The value at `index`.
    #[inline]
    pub fn get(self, index: usize) -> f32 {
        match self {
            Slice::F32(data) => data[index],
            Slice::Bf16(data) => bf16::widen(data[index]),
        }
    }

    /// The address of the element at `index`, unchecked.
    #[inline]
    pub(crate) fn address(self, index: usize) -> *const u8 {
        typed!(self, data => data.as_ptr().wrapping_add(index).cast())
    }
}

impl<'a> SliceMut<'a> {
    /// The same elements, to read.
    #[inline]
    pub fn as_slice(&self) -> Slice<'_> {
        match self {
            SliceMut::F32(data) => Slice::F32(data),
            SliceMut::Bf16(data) => Slice::Bf16(data),
        }
    }

    /// The elements if they are f32, and else none.
    pub fn f32s(self) -> &'a mut [f32] {
        if let SliceMut::F32(data) = self { data } else { &mut [] }
    }

    /// The same elements, to read from now on.
    pub fn into_slice(self) -> Slice<'a> {
        match self {
            SliceMut::F32(data) => Slice::F32(data),
            SliceMut::Bf16(data) => Slice::Bf16(data),
        }
    }

    /// The first `count` elements.
    pub fn head(self, count: usize) -> SliceMut<'a> {
        match self {
            SliceMut::F32(data) => SliceMut::F32(&mut data[..count]),
            SliceMut::Bf16(data) => SliceMut::Bf16(&mut data[..count]),
        }
    }

    /// The same elements, for a shorter time.
    #[inline]
    pub fn reborrow(&mut self) -> SliceMut<'_> {
        match self {
            SliceMut::F32(data) => SliceMut::F32(data),
            SliceMut::Bf16(data) => SliceMut::Bf16(data),
        }
    }

    /// All but the first `count` elements; empty if there are no more.
    #[inline]
    pub fn skip(self, count: usize) -> SliceMut<'a> {
        match self {
            SliceMut::F32(data) => SliceMut::F32(data.get_mut(count..).unwrap_or_default()),
            SliceMut::Bf16(data) => SliceMut::Bf16(data.get_mut(count..).unwrap_or_default()),
        }
    }
}

/// An output that several tasks write at once, each to elements of its own.
pub(crate) struct Shared<'a> {
    start: *mut u8,
    len: usize,
    kind: Kind,
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: it stands for a `&mut` slice of plain numbers, and every access through it is `unsafe`
// and demands that no other thread touches the same elements.
unsafe impl Sync for Shared<'_> {}

impl<'a> Shared<'a> {
    #[inline]
    pub fn new(data: SliceMut<'a>) -> Self {
        let (kind, len) = (data.as_slice().kind(), data.as_slice().len());
        let start = match data {
            SliceMut::F32(data) => data.as_mut_ptr().cast(),
            SliceMut::Bf16(data) => data.as_mut_ptr().cast(),
        };
        Shared { start, len, kind, borrow: PhantomData }
    }

    #[inline(always)]
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The address of the element at `index`, unchecked.
    #[inline(always)]
    pub fn address(&self, index: usize) -> *mut u8 {
        self.start.wrapping_add(index * self.kind.bytes())
    }

    /// A pointer to the first element of `range`, after checking the range and the type's size.
    #[inline(always)]
    pub fn pointer<T>(&self, range: Range<usize>) -> *mut T {
        assert!(size_of::<T>() == self.kind.bytes());
        assert!(range.start <= range.end && range.end <= self.len, "output is too short");
        self.start.cast::<T>().wrapping_add(range.start)
    }

    /// Like [`part`](Self::part), for an output that is known to be f32.
    ///
    /// # Safety
    /// Nothing else may access the elements while the result lives.
    #[inline(always)]
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn f32_part(&self, range: Range<usize>) -> &mut [f32] {
        let len = range.len();
        // SAFETY: `pointer` checks the type and the bounds, and the caller grants exclusive access.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(range), len) }
    }

    /// The elements in `range`.
    ///
    /// # Safety
    /// Nothing else may access them while the result lives.
    #[inline(always)]
    pub unsafe fn part(&self, range: Range<usize>) -> SliceMut<'_> {
        use std::slice::from_raw_parts_mut as slice;
        let len = range.len();
        // SAFETY: `pointer` checks the bounds, and the caller grants exclusive access.
        unsafe {
            match self.kind {
                Kind::F32 => SliceMut::F32(slice(self.pointer(range), len)),
                Kind::Bf16 => SliceMut::Bf16(slice(self.pointer(range), len)),
            }
        }
    }
}
