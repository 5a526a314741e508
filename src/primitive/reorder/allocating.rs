//! Reorders into new memory.

use super::reorder;
use crate::error::{Error, Result, ensure};
use crate::memory::{Buffer, DType, MemoryDesc, View, ViewMut};

impl View<'_> {
    /// A copy in the layout and type of `desc`.
    ///
    /// ```
    /// use anydnn::memory::{DType, MemoryDesc, View};
    ///
    /// let plain = MemoryDesc::row_major([20, 1, 3, 3], DType::F32)?;
    /// let blocked = MemoryDesc::new([20, 1, 1, 3, 3], DType::Bf16, "Goihw16g")?;
    /// let weights = View::new(&plain, &[0.5f32; 180])?.reorder_to(&blocked)?;
    /// assert_eq!(weights.view().get([19, 0, 0, 2, 2])?, 0.5);
    /// # Ok::<(), anydnn::Error>(())
    /// ```
    pub fn reorder_to(&self, desc: &MemoryDesc) -> Result<Buffer> {
        let mut buffer = Buffer::zeros(desc)?;
        reorder(*self, buffer.view_mut())?;
        Ok(buffer)
    }

    /// The elements as f32, in row-major order of the logical dims.
    pub fn to_values(&self) -> Result<Vec<f32>> {
        let plain = MemoryDesc::row_major(self.desc.dims(), DType::F32)?;
        let mut values = Vec::new();
        values
            .try_reserve_exact(plain.required_len())
            .map_err(|_| Error::out_of_memory("values", plain.size_bytes()))?;
        values.resize(plain.required_len(), 0.0);
        reorder(*self, ViewMut::new(&plain, &mut values)?)?;
        Ok(values)
    }
}

impl Buffer {
    /// A tensor in the layout and type of `desc`, from values in row-major order of its dims.
    pub fn from_values(desc: &MemoryDesc, values: &[f32]) -> Result<Buffer> {
        let needed = desc.element_count();
        let len = values.len();
        ensure!(len == needed, ShapeMismatch, "values", "{needed} of them for {desc}", "{len}");
        View::new(&MemoryDesc::row_major(desc.dims(), DType::F32)?, values)?.reorder_to(desc)
    }

    /// A copy in the layout and type of `desc`.
    pub fn reorder_to(&self, desc: &MemoryDesc) -> Result<Buffer> {
        self.view().reorder_to(desc)
    }

    /// The elements as f32, in row-major order of the logical dims.
    pub fn to_values(&self) -> Result<Vec<f32>> {
        self.view().to_values()
    }
}
