//! Owned elements.

use anydnn_kernels::{Slice, SliceMut};

use super::DType;
use crate::error::{Error, Result};

#[cfg(feature = "buffer")]
type Elements<T> = aligned_vec::AVec<T, aligned_vec::ConstAlign<64>>;
#[cfg(not(feature = "buffer"))]
type Elements<T> = Vec<T>;

/// Elements of one type. With the `buffer` feature they start on a cache line.
#[derive(Clone)]
pub(crate) enum Storage {
    F32(Elements<f32>),
    Bf16(Elements<u16>),
}

fn zeros<T: Copy + Default>(len: usize) -> Result<Elements<T>> {
    #[cfg(feature = "buffer")]
    let mut data = Elements::new(64);
    #[cfg(not(feature = "buffer"))]
    let mut data = Elements::new();
    data.try_reserve_exact(len)
        .map_err(|_| Error::out_of_memory("buffer", len.saturating_mul(size_of::<T>())))?;
    data.resize(len, T::default());
    Ok(data)
}

impl Storage {
    pub fn zeros(dtype: DType, len: usize) -> Result<Storage> {
        Ok(match dtype {
            DType::F32 => Storage::F32(zeros(len)?),
            DType::Bf16 => Storage::Bf16(zeros(len)?),
        })
    }

    pub fn slice(&self) -> Slice<'_> {
        match self {
            Storage::F32(data) => Slice::F32(data),
            Storage::Bf16(data) => Slice::Bf16(data),
        }
    }

    pub fn slice_mut(&mut self) -> SliceMut<'_> {
        match self {
            Storage::F32(data) => SliceMut::F32(data),
            Storage::Bf16(data) => SliceMut::Bf16(data),
        }
    }
}
