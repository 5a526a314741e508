//! The memory that the library keeps to make later calls faster.

#[cfg(feature = "autograd")]
use crate::autograd::{packed, recycle};
use crate::primitive::plan::cache;
use crate::runtime::scratch;

/// What [`held_memory`] found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HeldMemory {
    scratch_bytes: usize,
    buffer_pool_bytes: usize,
    packed_bytes: usize,
    plans: usize,
}

impl HeldMemory {
    /// The kernels' working memory, but for that of calls in flight.
    pub fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    /// The memory of dropped tensors, which is kept for the next ones.
    pub fn buffer_pool_bytes(&self) -> usize {
        self.buffer_pool_bytes
    }

    /// Copies of weights in a kernel's layout or type.
    pub fn packed_bytes(&self) -> usize {
        self.packed_bytes
    }

    /// The sum of those three.
    pub fn total_bytes(&self) -> usize {
        self.scratch_bytes + self.buffer_pool_bytes + self.packed_bytes
    }

    /// The number of cached plans. Each takes a few kilobytes.
    pub fn plans(&self) -> usize {
        self.plans
    }
}

/// Reports the memory that the library holds and no live tensor needs. [`release_memory`] has an
/// example.
pub fn held_memory() -> HeldMemory {
    #[cfg(feature = "autograd")]
    let (buffer_pool_bytes, packed_bytes) = (recycle::held_bytes(), packed::held_bytes());
    #[cfg(not(feature = "autograd"))]
    let (buffer_pool_bytes, packed_bytes) = (0, 0);
    let (scratch_bytes, plans) = (scratch::held_bytes(), cache::plan_count());
    HeldMemory { scratch_bytes, buffer_pool_bytes, packed_bytes, plans }
}

/// Gives back all that [`held_memory`] reports. Later calls make again what they need.
///
/// Any thread may call it at any time; calls in flight keep what they are using. Large tensors share
/// allocations, and only on Linux can the unused part of one go back while a tensor lives in it.
///
/// ```
/// use anydnn::primitive::blas::gemm;
///
/// let (a, mut c) = (vec![1.0f32; 64 * 64], vec![0.0f32; 64 * 64]);
/// gemm([64; 3], 1.0, (&a, [64, 1]), (&a, [64, 1]), 0.0, (&mut c, [64, 1]))?;
/// assert!(anydnn::held_memory().scratch_bytes() > 0);
///
/// anydnn::release_memory();
/// assert_eq!(anydnn::held_memory().total_bytes(), 0);
/// # Ok::<(), anydnn::Error>(())
/// ```
pub fn release_memory() {
    cache::release();
    scratch::release();
    #[cfg(feature = "autograd")]
    {
        // Packed copies go to the buffer pool, so that comes last.
        packed::release();
        recycle::release();
    }
}
