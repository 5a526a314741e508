//! Slices with their descriptors.

use std::fmt;

use anydnn_kernels::{Slice, SliceMut};

use super::dtype::sealed::Sealed;
use super::{DType, Element, Integer, MemoryDesc};
use crate::error::{Result, ensure};

/// A tensor to read: a descriptor and a slice that is long enough for it. It needs no alignment.
///
/// ```
/// use anydnn::memory::{DType, MemoryDesc, View};
///
/// let desc = MemoryDesc::new([2, 3], DType::F32, "ba")?;
/// let view = View::new(&desc, &[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
/// assert_eq!(view.get([1, 0])?, 2.0);
/// assert!(View::new(&desc, &[0.0f32; 5]).is_err());
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub(crate) desc: &'a MemoryDesc,
    pub(crate) data: Slice<'a>,
}

/// A tensor to write: a descriptor whose elements do not overlap, and a slice for it.
///
/// ```
/// use anydnn::memory::{DType, MemoryDesc, ViewMut};
///
/// let desc = MemoryDesc::row_major([2, 3], DType::Bf16)?;
/// let mut bits = [0u16; 6];
/// let view = ViewMut::new(&desc, &mut bits)?;
/// assert_eq!(view.desc().dims(), [2, 3]);
/// # Ok::<(), anydnn::Error>(())
/// ```
pub struct ViewMut<'a> {
    pub(crate) desc: &'a MemoryDesc,
    pub(crate) data: SliceMut<'a>,
}

#[inline]
fn check_slice(desc: &MemoryDesc, dtype: DType, len: usize) -> Result<()> {
    let needed = desc.required_len();
    ensure!(dtype == desc.dtype(), TypeMismatch, "data", "elements for {desc}", "{dtype}");
    ensure!(len >= needed, BufferTooSmall, "data", "{needed} elements for {desc}", "{len}");
    Ok(())
}

impl MemoryDesc {
    /// Fails if elements overlap.
    #[inline]
    pub(crate) fn check_writable(&self, name: &'static str) -> Result<()> {
        ensure!(
            !self.overlaps(),
            LayoutMismatch,
            name,
            "an output whose elements do not overlap",
            "{self}"
        );
        Ok(())
    }

    /// Fails, saying how, unless `self` equals the descriptor that a plan was made for.
    #[inline]
    pub(crate) fn check_is(&self, planned: &MemoryDesc, name: &'static str) -> Result<()> {
        if self != planned {
            ensure!(self.dims() == planned.dims(), ShapeMismatch, name, "{planned}", "{self}");
            ensure!(self.dtype() == planned.dtype(), TypeMismatch, name, "{planned}", "{self}");
            ensure!(false, LayoutMismatch, name, "{planned}", "{self}");
        }
        Ok(())
    }
}

impl<'a> View<'a> {
    /// Fails if `data` is of another type than `desc` says, or too short.
    #[inline]
    pub fn new<T: Element>(desc: &'a MemoryDesc, data: &'a [T]) -> Result<Self> {
        View::of_any(desc, data)
    }

    /// The same for integers.
    ///
    /// ```
    /// use anydnn::memory::{DType, MemoryDesc, View};
    ///
    /// let desc = MemoryDesc::row_major([2], DType::I8)?;
    /// assert_eq!(View::from_integers(&desc, &[3i8, -4])?.get([1])?, -4.0);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    #[inline]
    pub fn from_integers<T: Integer>(desc: &'a MemoryDesc, data: &'a [T]) -> Result<Self> {
        View::of_any(desc, data)
    }

    #[inline]
    pub(crate) fn of_any<T: Sealed>(desc: &'a MemoryDesc, data: &'a [T]) -> Result<Self> {
        check_slice(desc, T::dtype(desc.dtype()), data.len())?;
        Ok(View { desc, data: T::erase(data, desc.dtype()) })
    }

    /// Like [`new`](Self::new), for [`DType::Bool`].
    pub fn from_bools(desc: &'a MemoryDesc, data: &'a [bool]) -> Result<Self> {
        check_slice(desc, DType::Bool, data.len())?;
        Ok(View { desc, data: Slice::of_bools(data) })
    }

    /// The descriptor.
    pub fn desc(&self) -> &'a MemoryDesc {
        self.desc
    }

    /// The same slice through another descriptor, such as a permutation or a sub-view.
    pub fn with_desc(self, desc: &'a MemoryDesc) -> Result<Self> {
        check_slice(desc, self.desc.dtype(), self.data.len())?;
        Ok(View { desc, ..self })
    }

    /// The element at `index`.
    pub fn get(&self, index: impl AsRef<[usize]>) -> Result<f32> {
        let offset = self.desc.offset_of(index)?;
        ensure!(
            self.desc.required_len() > 0,
            InvalidArgument,
            "index",
            "an element",
            "an empty tensor"
        );
        Ok(self.data.get(offset))
    }

    /// The data from the first element on.
    #[inline]
    pub(crate) fn elements(&self) -> Slice<'a> {
        self.data.skip(self.desc.offset())
    }
}

impl<'a> ViewMut<'a> {
    /// Fails if `data` is of another type than `desc` says or too short, or if elements overlap.
    #[inline]
    pub fn new<T: Element>(desc: &'a MemoryDesc, data: &'a mut [T]) -> Result<Self> {
        ViewMut::of_any(desc, data)
    }

    /// The same for integers.
    #[inline]
    pub fn from_integers<T: Integer>(desc: &'a MemoryDesc, data: &'a mut [T]) -> Result<Self> {
        ViewMut::of_any(desc, data)
    }

    #[inline]
    fn of_any<T: Sealed>(desc: &'a MemoryDesc, data: &'a mut [T]) -> Result<Self> {
        check_slice(desc, T::dtype(desc.dtype()), data.len())?;
        desc.check_writable("desc")?;
        Ok(ViewMut { desc, data: T::erase_mut(data, desc.dtype()) })
    }

    /// The descriptor.
    pub fn desc(&self) -> &'a MemoryDesc {
        self.desc
    }

    /// The same slice through another descriptor, such as a permutation or a sub-view.
    pub fn with_desc(self, desc: &'a MemoryDesc) -> Result<Self> {
        check_slice(desc, self.desc.dtype(), self.data.as_slice().len())?;
        desc.check_writable("desc")?;
        Ok(ViewMut { desc, ..self })
    }

    /// The same tensor, to read.
    pub fn view(&self) -> View<'_> {
        View { desc: self.desc, data: self.data.as_slice() }
    }

    /// The same tensor for a shorter time, so that `self` can be used again afterwards.
    pub fn view_mut(&mut self) -> ViewMut<'_> {
        ViewMut { desc: self.desc, data: self.data.reborrow() }
    }

    /// The data from the first element on.
    #[inline]
    pub(crate) fn into_elements(self) -> SliceMut<'a> {
        self.data.skip(self.desc.offset())
    }
}

impl fmt::Debug for View<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "View({})", self.desc)
    }
}

impl fmt::Debug for ViewMut<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ViewMut({})", self.desc)
    }
}
