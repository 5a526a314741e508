//! Keeps the memory of dropped tensors for the next ones. Fresh pages cost more than most passes
//! over them.
//!
//! Tensors are cut from a few large allocations, each at the first place where it fits. So memory
//! that many small tensors had can serve a large one, and later pages stay untouched.

use std::sync::Mutex;

use anydnn_kernels::{Kind, Region, Slice, SliceMut};

use super::value::{lock, next_id};
use crate::memory::{DType, Storage};
use crate::{Error, Result};

/// The allocator itself reuses smaller blocks well.
const SMALLEST_BYTES: usize = 32 << 10;

/// A new allocation doubles the pool, within these bounds, unless one tensor needs more.
const GROWTH_BYTES: [usize; 2] = [16 << 20, 1 << 30];

struct Pool {
    /// Each with the number of its allocation, the oldest first, and then by offset.
    free: Vec<(u64, Region)>,
    total_bytes: usize,
    capacity: usize,
}

static POOL: Mutex<Pool> =
    Mutex::new(Pool { free: Vec::new(), total_bytes: 0, capacity: u32::MAX as usize });

/// Caps the bytes that are kept, after tensors are dropped, for the next ones. The default is 4 GiB.
///
/// Memory goes back to the system in large pieces, each once no live tensor is in it.
///
/// ```
/// anydnn::autograd::set_buffer_pool_capacity(256 << 20);
/// ```
pub fn set_buffer_pool_capacity(bytes: usize) {
    let mut pool = lock(&POOL);
    pool.capacity = bytes;
    pool.release_above(bytes);
}

impl Pool {
    fn release_above(&mut self, limit: usize) {
        let mut kept: usize = self.free.iter().map(|(_, region)| region.bytes()).sum();
        while kept > limit
            && let Some(index) = self.free.iter().rposition(|(_, region)| region.is_whole())
        {
            let bytes = self.free.remove(index).1.bytes();
            (kept, self.total_bytes) = (kept - bytes, self.total_bytes - bytes);
        }
    }

    fn take(&mut self, bytes: usize) -> Option<(u64, Region)> {
        let index = self
            .free
            .iter()
            .position(|(_, region)| region.bytes() >= bytes)
            .or_else(|| self.grow(bytes))?;
        let (number, region) = &mut self.free[index];
        let taken = (*number, region.split_front(bytes));
        self.free.retain(|(_, region)| region.bytes() > 0);
        Some(taken)
    }

    /// Adds an allocation, in place of those that are unused and have proved too small.
    fn grow(&mut self, bytes: usize) -> Option<usize> {
        let generous =
            self.total_bytes.clamp(GROWTH_BYTES[0], GROWTH_BYTES[1]).min(self.capacity).max(bytes);
        self.release_above(0);
        let region = Region::allocate(generous).or_else(|| Region::allocate(bytes))?;
        self.total_bytes += region.bytes();
        self.free.push((next_id(), region));
        Some(self.free.len() - 1)
    }

    fn give_back(&mut self, number: u64, region: Region) {
        let index = self
            .free
            .partition_point(|(other, free)| (*other, free.offset()) < (number, region.offset()));
        self.free.insert(index, (number, region));
        self.free.dedup_by(|(_, next), (_, region)| {
            region.absorb(next);
            next.bytes() == 0
        });
        self.release_above(self.capacity);
    }
}

/// The elements of a tensor.
pub(super) enum Block {
    Own(Storage),
    Pooled { kind: Kind, allocation: u64, region: Region },
}

impl Block {
    /// At least `len` elements, with any values.
    pub fn new(dtype: DType, len: usize) -> Result<Block> {
        let bytes = len * dtype.size_bytes();
        if bytes < SMALLEST_BYTES {
            return Storage::zeros(dtype, len).map(Block::Own);
        }
        let (allocation, region) =
            lock(&POOL).take(bytes).ok_or_else(|| Error::out_of_memory("tensor", bytes))?;
        Ok(Block::Pooled { kind: dtype.kind(), allocation, region })
    }

    pub fn slice(&self) -> Slice<'_> {
        match self {
            Block::Own(storage) => storage.slice(),
            Block::Pooled { kind, region, .. } => region.slice(*kind),
        }
    }

    pub fn slice_mut(&mut self) -> SliceMut<'_> {
        match self {
            Block::Own(storage) => storage.slice_mut(),
            Block::Pooled { kind, region, .. } => region.slice_mut(*kind),
        }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Block::Pooled { allocation, region, .. } = self {
            lock(&POOL).give_back(*allocation, region.split_front(region.bytes()));
        }
    }
}
