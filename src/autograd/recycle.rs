//! Keeps the memory of dropped tensors for the next ones. Fresh pages cost more than most passes
//! over them.
//!
//! Tensors are cut from a few large allocations, each at the first place where it fits. So memory
//! that many small tensors had can serve a large one, and later pages stay untouched. Pages that
//! go unused for a [`Period`] go back to the system.

use std::cell::Cell;
use std::sync::Mutex;

use anydnn_kernels::{DataType, Region, Slice, SliceMut};

use crate::memory::{MemoryDesc, Storage, ViewMut};
use crate::runtime::{Period, lock};
use crate::{Error, Result};

/// Smaller tensors do not use the pool, as the allocator itself reuses such sizes well.
const MIN_POOLED_BYTES: usize = 32 << 10;

/// A new allocation doubles the pool, so that there are few. It has at least this size, so that many
/// small tensors share the first.
const MIN_GROWTH_BYTES: usize = 16 << 20;

/// And at most this size unless one tensor needs more, so that a large pool asks for little that it
/// will not use.
const MAX_GROWTH_BYTES: usize = 1 << 30;

/// A run of bytes that no tensor has.
struct Free {
    /// The number of its allocation.
    allocation: u64,
    region: Region,
    /// Its bytes beyond this many have no pages: they are untouched, or have been discarded.
    resident: usize,
    /// Its bytes beyond this many have not been used in this period.
    recent: usize,
}

impl Free {
    fn absorb(&mut self, next: &mut Free) {
        let len = self.region.bytes();
        self.region.absorb(&mut next.region);
        if self.region.bytes() > len {
            self.resident = if next.resident > 0 { len + next.resident } else { self.resident };
            self.recent = if next.recent > 0 { len + next.recent } else { self.recent };
        }
    }
}

struct BufferPool {
    /// By allocation, the oldest first, and then by offset.
    free: Vec<Free>,
    /// How many have ever been made.
    allocations: u64,
    total_bytes: usize,
    capacity: usize,
}

static POOL: Mutex<BufferPool> = Mutex::new(BufferPool::new());

/// Caps the bytes that are kept, after tensors are dropped, for the next ones. The default is 4 GiB.
///
/// Memory over the cap goes back to the system in large pieces, each once no live tensor is in it.
/// See also [`release_memory`](crate::release_memory).
///
/// ```
/// anydnn::autograd::set_buffer_pool_capacity(256 << 20);
/// ```
pub fn set_buffer_pool_capacity(bytes: usize) {
    let mut pool = lock(&POOL);
    pool.capacity = bytes;
    pool.release_above(bytes);
}

thread_local! {
    /// The bytes that this thread may still take from the pool, if there is a limit.
    static ALLOWANCE: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Runs `work`, and takes the large tensors that it makes off `allowance`. Past that, memory has run out.
#[cfg(feature = "onnx")]
pub fn with_allowance<R>(allowance: &Cell<usize>, work: impl FnOnce() -> R) -> R {
    let outer = ALLOWANCE.replace(Some(allowance.get()));
    let result = work();
    allowance.set(ALLOWANCE.replace(outer).unwrap_or(0));
    result
}

/// Takes `bytes` from this thread's allowance, if it has one.
pub fn charge(bytes: usize) -> Result<()> {
    if let Some(left) = ALLOWANCE.get() {
        let left = left.checked_sub(bytes).ok_or_else(|| Error::out_of_memory("tensor", bytes))?;
        ALLOWANCE.set(Some(left));
    }
    Ok(())
}

pub fn held_bytes() -> usize {
    lock(&POOL).held_bytes()
}

pub fn release() {
    let mut pool = lock(&POOL);
    pool.free.iter_mut().for_each(|free| free.recent = 0);
    pool.end_period();
}

impl BufferPool {
    const fn new() -> BufferPool {
        BufferPool { free: Vec::new(), allocations: 0, total_bytes: 0, capacity: u32::MAX as usize }
    }

    fn held_bytes(&self) -> usize {
        self.free.iter().map(|free| free.resident).sum()
    }

    /// Gives back what has not been used in this period.
    fn end_period(&mut self) {
        self.free.retain_mut(|free| {
            free.region.discard(free.recent, free.resident);
            free.resident = std::mem::take(&mut free.recent);
            let is_unused = free.resident == 0 && free.region.is_whole();
            self.total_bytes -= if is_unused { free.region.bytes() } else { 0 };
            !is_unused
        });
    }

    fn release_above(&mut self, limit: usize) {
        let mut kept: usize = self.free.iter().map(|free| free.region.bytes()).sum();
        while kept > limit
            && let Some(index) = self.free.iter().rposition(|free| free.region.is_whole())
        {
            let Free { mut region, resident, .. } = self.free.remove(index);
            // The allocator might keep the pages for itself.
            region.discard(0, resident);
            kept -= region.bytes();
            self.total_bytes -= region.bytes();
        }
    }

    fn take(&mut self, bytes: usize) -> Option<(u64, Region)> {
        let fitting = self.free.iter().position(|free| free.region.bytes() >= bytes);
        let index = fitting.or_else(|| self.grow(bytes))?;
        let free = &mut self.free[index];
        let allocation = free.allocation;
        let taken = free.region.split_front(bytes);
        free.resident = free.resident.saturating_sub(taken.bytes());
        free.recent = free.recent.saturating_sub(taken.bytes());
        if free.region.bytes() == 0 {
            self.free.remove(index);
        }
        Some((allocation, taken))
    }

    /// Adds an allocation, in place of those that are unused and have proved too small.
    fn grow(&mut self, bytes: usize) -> Option<usize> {
        let generous = self
            .total_bytes
            .clamp(MIN_GROWTH_BYTES, MAX_GROWTH_BYTES)
            .min(self.capacity)
            .max(bytes);
        self.release_above(0);
        let mut region = Region::allocate(generous).or_else(|| Region::allocate(bytes))?;
        region.prefer_huge_pages();
        self.total_bytes += region.bytes();
        self.allocations += 1;
        self.free.push(Free { allocation: self.allocations, region, resident: 0, recent: 0 });
        Some(self.free.len() - 1)
    }

    fn give_back(&mut self, allocation: u64, region: Region) {
        let place = (allocation, region.offset());
        let len = region.bytes();
        let index =
            self.free.partition_point(|free| (free.allocation, free.region.offset()) < place);
        self.free.insert(index, Free { allocation, region, resident: len, recent: len });
        self.free.dedup_by(|next, free| {
            free.absorb(next);
            next.region.bytes() == 0
        });
        self.release_above(self.capacity);
    }
}

/// The memory of a tensor. If it is from the pool, it goes back when it is dropped.
pub(super) enum TensorMemory {
    Own(Storage),
    /// A user's vector, as is the next.
    Floats(Vec<f32>),
    Integers(Vec<i64>),
    Pooled {
        dtype: DataType,
        allocation: u64,
        region: Region,
    },
}

impl TensorMemory {
    /// Enough for `desc`, with any values.
    pub fn new(desc: &MemoryDesc) -> Result<TensorMemory> {
        static PERIOD: Period = Period::new();
        if PERIOD.has_ended() {
            lock(&POOL).end_period();
        }
        let dtype = desc.dtype();
        let len = desc.required_len();
        let bytes = len * dtype.size_bytes();
        charge(bytes)?;
        if bytes < MIN_POOLED_BYTES {
            return Storage::zeros(dtype, len).map(TensorMemory::Own);
        }
        let too_large = || Error::out_of_memory("tensor", bytes);
        let (allocation, region) = lock(&POOL).take(bytes).ok_or_else(too_large)?;
        Ok(TensorMemory::Pooled { dtype: dtype.for_kernels(), allocation, region })
    }

    pub fn slice(&self) -> Slice<'_> {
        match self {
            TensorMemory::Own(storage) => storage.slice(),
            TensorMemory::Floats(values) => Slice::F32(values),
            TensorMemory::Integers(values) => Slice::I64(values),
            TensorMemory::Pooled { dtype, region, .. } => region.slice(*dtype),
        }
    }

    pub fn view_mut<'a>(&'a mut self, desc: &'a MemoryDesc) -> ViewMut<'a> {
        ViewMut { desc, data: self.slice_mut().head(desc.required_len()) }
    }

    fn slice_mut(&mut self) -> SliceMut<'_> {
        match self {
            TensorMemory::Own(storage) => storage.slice_mut(),
            TensorMemory::Floats(values) => SliceMut::F32(values),
            TensorMemory::Integers(values) => SliceMut::I64(values),
            TensorMemory::Pooled { dtype, region, .. } => region.slice_mut(*dtype),
        }
    }
}

impl Drop for TensorMemory {
    fn drop(&mut self) {
        if let TensorMemory::Pooled { allocation, region, .. } = self {
            lock(&POOL).give_back(*allocation, region.split_front(region.bytes()));
        }
    }
}

#[test]
fn a_huge_request_is_given_back_around_the_small_tensors_that_follow() {
    const MIB: usize = 1 << 20;
    let mut pool = BufferPool::new();
    let use_and_drop = |pool: &mut BufferPool, bytes: usize| {
        let (allocation, region) = pool.take(bytes).unwrap();
        pool.give_back(allocation, region);
    };
    use_and_drop(&mut pool, 64 * MIB);
    let (allocation, mut live) = pool.take(MIB).unwrap();
    live.as_bytes_mut().fill(7);
    let held = [2, 2, 0].map(|mebibytes| {
        (0..mebibytes.min(1)).for_each(|_| use_and_drop(&mut pool, mebibytes * MIB));
        pool.end_period();
        pool.held_bytes() / MIB
    });
    assert_eq!(held, [63, 2, 0]);
    assert!(live.as_bytes_mut().iter().all(|&byte| byte == 7));
    pool.give_back(allocation, live);
    (0..2).for_each(|_| pool.end_period());
    assert_eq!((pool.total_bytes, pool.free.len()), (0, 0));
}
