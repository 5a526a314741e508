//! Vectors that start on a cache line, if the `buffer` feature is on.

use crate::error::{Error, Result};

#[cfg(feature = "buffer")]
const CACHE_LINE_BYTES: usize = 64;

#[cfg(feature = "buffer")]
pub(crate) type AlignedVec<T> = aligned_vec::AVec<T, aligned_vec::ConstAlign<CACHE_LINE_BYTES>>;
#[cfg(not(feature = "buffer"))]
pub(crate) type AlignedVec<T> = Vec<T>;

/// Running out of memory is an error, and does not abort.
pub(super) fn zeros<T: Copy + Default>(len: usize) -> Result<AlignedVec<T>> {
    #[cfg(feature = "buffer")]
    let mut data = AlignedVec::new(CACHE_LINE_BYTES);
    #[cfg(not(feature = "buffer"))]
    let mut data = AlignedVec::new();
    data.try_reserve_exact(len)
        .map_err(|_| Error::out_of_memory("buffer", len.saturating_mul(size_of::<T>())))?;
    data.resize(len, T::default());
    Ok(data)
}
