//! Owned tensors.

use std::fmt;

use super::{DType, Element, Integer, MemoryDesc, Storage, View, ViewMut};
use crate::error::{Error, Result, error};

/// A descriptor with memory of its own, aligned to a cache line.
///
/// ```
/// use anydnn::memory::{Buffer, DType, MemoryDesc};
///
/// let desc = MemoryDesc::new([2, 2], DType::F32, "ba")?;
/// let buffer = Buffer::from_values(&desc, &[1.0, 2.0, 3.0, 4.0])?;
/// assert_eq!(buffer.as_slice::<f32>()?, [1.0, 3.0, 2.0, 4.0]);
/// assert_eq!(buffer.to_values()?, [1.0, 2.0, 3.0, 4.0]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone)]
pub struct Buffer {
    desc: MemoryDesc,
    storage: Storage,
}

impl Buffer {
    /// A tensor of zeros. Fails if the descriptor's elements overlap, or memory runs out.
    pub fn zeros(desc: &MemoryDesc) -> Result<Buffer> {
        desc.check_writable("desc")?;
        let storage = Storage::zeros(desc.dtype(), desc.required_len())?;
        Ok(Buffer { desc: desc.clone(), storage })
    }

    #[cfg(feature = "autograd")]
    pub(crate) fn into_parts(self) -> (MemoryDesc, Storage) {
        (self.desc, self.storage)
    }

    /// The descriptor.
    pub fn desc(&self) -> &MemoryDesc {
        &self.desc
    }

    /// The tensor, to read.
    pub fn view(&self) -> View<'_> {
        View { desc: &self.desc, data: self.storage.slice() }
    }

    /// The tensor, to write.
    pub fn view_mut(&mut self) -> ViewMut<'_> {
        ViewMut { desc: &self.desc, data: self.storage.slice_mut() }
    }

    /// The memory, in the order of its layout. Fails if `T` is not the element type.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        T::recover(self.view().data).ok_or_else(|| wrong_type(&self.desc, T::DTYPE))
    }

    /// The memory, in the order of its layout. Fails if `T` is not the element type.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        let ViewMut { desc, data } = self.view_mut();
        T::recover_mut(data).ok_or_else(|| wrong_type(desc, T::DTYPE))
    }

    /// Like [`as_slice`](Self::as_slice), for integers.
    pub fn as_integers<T: Integer>(&self) -> Result<&[T]> {
        T::recover(self.view().data).ok_or_else(|| wrong_type(&self.desc, T::DTYPE))
    }

    /// Like [`as_mut_slice`](Self::as_mut_slice), for integers.
    pub fn as_mut_integers<T: Integer>(&mut self) -> Result<&mut [T]> {
        let ViewMut { desc, data } = self.view_mut();
        T::recover_mut(data).ok_or_else(|| wrong_type(desc, T::DTYPE))
    }
}

fn wrong_type(desc: &MemoryDesc, asked: DType) -> Error {
    error!(TypeMismatch, "element type", "that of {desc}", "{asked}")
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({})", self.desc)
    }
}
