//! candle's storage as anydnn's views.

use anydnn::memory::{DType, Element, MemoryDesc, View, ViewMut};
use candle_core::{CpuStorage, Error, Layout, Result, Shape, Tensor, bail};

/// Whether the operations take `tensor`.
pub fn is_supported(tensor: &Tensor) -> bool {
    tensor.device().is_cpu()
        && matches!(tensor.dtype(), candle_core::DType::F32 | candle_core::DType::BF16)
}

/// An argument of a custom operation.
pub struct Operand<'a> {
    storage: &'a CpuStorage,
    pub desc: MemoryDesc,
}

impl<'a> Operand<'a> {
    pub fn new(storage: &'a CpuStorage, layout: &Layout) -> Result<Self> {
        let dtype = match storage {
            CpuStorage::F32(_) => DType::F32,
            CpuStorage::BF16(_) => DType::Bf16,
            _ => bail!(
                "anydnn takes f32 and bf16 tensors, and this one of {:?} is neither",
                layout.shape()
            ),
        };
        let desc =
            MemoryDesc::strided(layout.dims(), dtype, layout.stride(), layout.start_offset());
        Ok(Operand { storage, desc: desc.map_err(Error::wrap)? })
    }

    pub fn view(&self) -> anydnn::Result<View<'_>> {
        match self.storage {
            CpuStorage::F32(data) => View::new(&self.desc, data),
            CpuStorage::BF16(data) => View::new(&self.desc, data),
            _ => unreachable!("`new` checked the type"),
        }
    }
}

/// The row-major tensor that `write` writes.
pub fn written(
    dims: &[usize],
    dtype: DType,
    write: impl FnOnce(ViewMut<'_>) -> anydnn::Result<()>,
) -> anydnn::Result<(CpuStorage, Shape)> {
    fn typed<T: Element + Default>(
        desc: &MemoryDesc,
        write: impl FnOnce(ViewMut<'_>) -> anydnn::Result<()>,
    ) -> anydnn::Result<Vec<T>> {
        let mut data = vec![T::default(); desc.required_len()];
        write(ViewMut::new(desc, &mut data)?).map(|()| data)
    }
    let desc = MemoryDesc::row_major(dims, dtype)?;
    let storage = if dtype == DType::F32 {
        CpuStorage::F32(typed(&desc, write)?)
    } else {
        CpuStorage::BF16(typed::<half::bf16>(&desc, write)?)
    };
    Ok((storage, dims.into()))
}
